"""The predictions and SHAP values that `describe` shows for held-out rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from xptree.estimators.base import average_leaves
from xptree.estimators.prediction_mixins import BATCH_PROBABILITIES
from xptree.export.export_model import ExportModel
from xptree.export.plotting.held_out import (
    HeldOut,
    render_results,
    render_shap,
    sample_rows,
    select_roc_classes,
)
from xptree.table import is_non_numpy_array, is_sparse, read_weights, to_host

MIN_SHAP_ROWS, MAX_SHAP_ROWS = 50, 1000
SHAP_VALUE_VISITS = 2 * 10**8
"""The default sample size is this divided by nodes x classes, to which the time per row is proportional."""
SHAP_BATCH_VALUES = 1 << 24


def render_held_out(
    estimator: Any, model: ExportModel, X: Any, y: Any, sample_weight: Any, shap_rows: int | None
) -> list[str]:
    """Return the page's sections about `X` and `y`. Rows of weight 0 are left out."""
    values = estimator._read_on_host(X)
    # `_safe_indexing` supports neither every sparse format nor every array library.
    X = values if is_sparse(X) else to_host(X) if is_non_numpy_array(X) else X
    rows = np.arange(values.shape[0])
    actual, weights = estimator._encode_targets(y, len(rows)), read_weights(sample_weight, len(rows))
    if weights is not None:
        rows = np.flatnonzero(weights)
        values, actual, weights = values[rows], actual[rows], weights[rows]
    if model.classes is None:
        data = HeldOut(actual, estimator._traverse(values, average_leaves)[:, 0], weights, {})
    else:
        data = _predict_classes(estimator, values, actual, weights)
    with np.errstate(under="ignore"):
        sections = [render_results(model, data)]
    if shap_rows is None:
        value_count = sum(tree.value.size for tree in model.trees)
        shap_rows = min(max(SHAP_VALUE_VISITS // value_count, MIN_SHAP_ROWS), MAX_SHAP_ROWS)
    if shap_rows:
        sample = sample_rows(len(rows), shap_rows)
        magnitudes = _compute_shap_magnitudes(estimator, model, X, rows[sample])
        means = np.average(magnitudes, axis=0, weights=None if weights is None else weights[sample])
        sections.append(render_shap(model, means, len(sample), len(rows)))
    return sections


def _predict_classes(estimator: Any, values: Any, actual: NDArray[Any], weights: Any) -> HeldOut:
    """Predict in batches, and keep only the probabilities that the page shows."""
    if actual.max() < 0:
        raise ValueError(f"y contains none of the model's classes, {estimator.classes_[:20].tolist()}.")
    class_count, predicted, kept = len(estimator.classes_), [], []
    classes, step = (
        select_roc_classes(actual, weights, class_count),
        max(BATCH_PROBABILITIES // class_count, 1),
    )
    for start in range(0, len(actual), step):
        proba = estimator._traverse(values[start : start + step], average_leaves)
        predicted.append(proba.argmax(axis=1))
        kept.append(proba[:, classes])
    probabilities = dict(zip(classes, np.concatenate(kept).T, strict=True))
    return HeldOut(actual, np.concatenate(predicted), weights, probabilities)


def _compute_shap_magnitudes(estimator: Any, model: ExportModel, X: Any, rows: NDArray[Any]) -> NDArray[Any]:
    """Return the (rows, columns) absolute SHAP values, averaged over the classes."""
    column_count, magnitudes = len(model.schema.columns), []
    step = max(SHAP_BATCH_VALUES // (column_count * model.tree.value.shape[1]), 1)
    for batch in np.split(rows, range(step, len(rows), step)):
        values = to_host(estimator.predict_shap(_safe_indexing(X, batch)).values)
        magnitudes.append(np.abs(values).reshape(len(batch), column_count, -1).mean(axis=2))
    return np.concatenate(magnitudes)
