"""The prediction methods of classifiers and of regressors."""

from typing import Any, ClassVar

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metadata_routing import UNUSED

from xptree.array_ops import Array, get_array_ops
from xptree.estimators import dask
from xptree.estimators.base import average_leaves
from xptree.estimators.devices import use_device
from xptree.estimators.docstrings import document
from xptree.estimators.fit_inputs import join_outputs
from xptree.estimators.scores import compute_accuracy
from xptree.table import convert_like_input, is_non_numpy_array, read_weights, to_host
from xptree.tree.outputs import ClassCounts, select_prediction, split_probabilities

BATCH_PROBABILITIES = 1 << 21
"""The maximum number of (row, class) probabilities that `predict` holds at a time."""
DEVICE_BATCH_PROBABILITIES = 1 << 25
PROBABILITIES = "array of shape (n_samples, n_classes), or a list with one per output"
PREDICTIONS = "array of shape (n_samples,) or (n_samples, n_outputs)"


def decode_classes(classes: Any, indices: NDArray[Any]) -> NDArray[Any]:
    """Return the labels of class `indices`: (n_rows,), or (n_rows, n_outputs) with a list of `classes`."""
    if indices.ndim == 1:
        return np.asarray(classes.take(indices))
    return join_outputs([labels.take(column) for labels, column in zip(classes, indices.T, strict=True)])


def select_classes(proba: Array, n_classes_per_output: ClassCounts) -> Array:
    """Return the index of the most probable class per row and output, on the device of `proba`."""
    if type(proba) is np.ndarray:
        return select_prediction(proba, True, n_classes_per_output)
    xp = array_namespace(proba)
    if n_classes_per_output:
        outputs = split_probabilities(proba, n_classes_per_output)
        return xp.stack([select_classes(output, ()) for output in outputs], axis=1)
    if proba.shape[1] == 2:
        return xp.astype(proba[:, 1] > proba[:, 0], xp.int64)
    return xp.argmax(proba, axis=1)


class Classifier(ClassifierMixin):
    """A mixin for `Estimator`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list with one per output
        The sorted class labels.
    n_classes_ : int, or a list with one per output
        Number of classes.
    """

    _is_classifier: ClassVar[bool] = True

    __metadata_request__predict: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    @document(returns=PROBABILITIES)
    def predict_proba(self, X: Any, check_input: bool = True) -> Array:
        """Predict class probabilities, in the order of ``classes_``."""
        return self._split_outputs(self._predict_flat_proba(X))

    @document(returns=PROBABILITIES)
    def predict_log_proba(self, X: Any) -> Array:
        """Predict the natural logarithms of the class probabilities."""
        return self._split_outputs(self._predict_flat_log_proba(X))

    @document(returns=PREDICTIONS)
    @dask.dispatch(dask.predict_lazily)
    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict the most probable class; on a tie, the first in ``classes_``."""
        indices = self._predict_indices(X)
        if not is_non_numpy_array(indices):
            return convert_like_input(decode_classes(self.classes_, indices), X)
        if not is_non_numpy_array(X) or indices.ndim > 1 or self.classes_.dtype.kind not in "biuf":
            return convert_like_input(decode_classes(self.classes_, to_host(indices)), X)
        with use_device(indices):
            ops = get_array_ops(indices)
            return convert_like_input(ops.xp.take(ops.to_device(self.classes_), indices), X)

    @document(returns="float")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy. A sample is correct if all its outputs are."""
        indices, y, sample_weight = dask.materialize(self._predict_indices(X), y, sample_weight)
        indices, n_rows = to_host(indices), indices.shape[0]
        return compute_accuracy(self._encode_targets(y, n_rows), indices, read_weights(sample_weight, n_rows))

    def _split_outputs(self, proba: Array) -> Array:
        return split_probabilities(proba, self._n_classes_per_output) if self.n_outputs_ > 1 else proba

    @dask.dispatch(dask.predict_lazily)
    def _predict_flat_proba(self, X: Any) -> Array:
        return convert_like_input(self._traverse(self._read_for_prediction(X), average_leaves), X)

    @dask.dispatch(dask.predict_lazily)
    def _predict_flat_log_proba(self, X: Any) -> Array:
        proba = self._predict_flat_proba(X)
        with np.errstate(divide="ignore"), use_device(proba):
            return array_namespace(proba).log(proba)

    @dask.dispatch(dask.predict_lazily)
    def _predict_indices(self, X: Any) -> Array:
        """Return the class indices, on the prediction device."""
        values, width = self._read_for_prediction(X), self._predictors_.trees[0].value.shape[1]
        batch_size = DEVICE_BATCH_PROBABILITIES if is_non_numpy_array(values) else BATCH_PROBABILITIES
        n_rows, step = values.shape[0], max(batch_size // width, 1)
        if n_rows <= step:
            return self._predict_batch(values)
        starts = range(0, n_rows, step)
        indices = [self._predict_batch(values[start : min(start + step, n_rows), :]) for start in starts]
        with use_device(values):
            return array_namespace(indices[0]).concat(indices)

    def _predict_batch(self, values: Array) -> Array:
        with use_device(values):
            return select_classes(self._traverse(values, average_leaves), self._n_classes_per_output)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._multi_output
        return tags


class Regressor(RegressorMixin):
    """A mixin for `Estimator`."""

    _is_classifier: ClassVar[bool] = False

    __metadata_request__predict: ClassVar = {"check_input": UNUSED}

    @document(returns=PREDICTIONS)
    @dask.dispatch(dask.predict_lazily)
    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict the regression target."""
        means = self._traverse(self._read_for_prediction(X), average_leaves)
        return convert_like_input(select_prediction(means, False), X)

    @document(returns="float")
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted R², averaged over the outputs."""
        from sklearn.metrics import r2_score  # It imports scipy.stats, which would double the import time.

        predicted, y, sample_weight = dask.materialize(self.predict(X), y, sample_weight)
        predicted = to_host(predicted)
        weights = read_weights(sample_weight, len(predicted))
        with np.errstate(under="ignore"):
            return float(r2_score(self._encode_targets(y, len(predicted)), predicted, sample_weight=weights))
