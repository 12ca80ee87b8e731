"""Out-of-bag (OOB) predictions and permutation importances."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from xptree.array_ops import Array, get_array_ops
from xptree.backends.dispatch import PredictorCache, UseCompiled
from xptree.kernels.rng import splitmix64
from xptree.table import is_sparse
from xptree.threads import ThreadPool
from xptree.tree import LEAF, Tree
from xptree.tree.outputs import ClassCounts, select_prediction

OobRowsFunction = Callable[[int], Array]
"""Maps a tree index to its OOB rows."""


def sum_oob_predictions(
    trees: Sequence[Tree],
    get_oob_rows: OobRowsFunction,
    X: Any,
    use_compiled: UseCompiled,
    thread_pool: ThreadPool,
    requires_self_test: bool = False,
) -> Array:
    """Return each row's sum of values over the trees for which it is OOB, with their number appended.

    The result is on the device of `X`.
    """
    ops = get_array_ops(X)
    xp, counts = ops.xp, ops.full(X.shape[0], 0.0)
    sums = xp.zeros((X.shape[0], trees[0].value.shape[1]), dtype=xp.float64, device=ops.device)

    def predict_tree(index: int, _: int) -> tuple[Array, Array]:
        rows, predictors = get_oob_rows(index), PredictorCache([trees[index]])
        predictor = predictors.get_predictor(use_compiled, X, requires_self_test)
        if not rows.shape[0]:
            return rows, 0.0
        oob_values = X[rows] if xp is np else xp.take(X, rows, axis=0)
        return rows, predictor.predict_mean(oob_values, thread_pool.make_serial())

    for start in range(0, len(trees), thread_pool.size):
        batch = range(start, min(start + thread_pool.size, len(trees)))
        for rows, values in thread_pool.map(predict_tree, batch):
            sums = ops.assign(sums, rows, xp.take(sums, rows, axis=0) + values)
            counts = ops.assign(counts, rows, xp.take(counts, rows) + 1.0)
    return xp.concat([sums, counts[:, None]], axis=1)


def compute_permutation_importances(
    trees: Sequence[Tree],
    get_oob_rows: OobRowsFunction,
    is_included: NDArray[np.bool_],
    X: Any,
    column_indices: NDArray[np.intp],
    target: NDArray[Any],
    class_counts: ClassCounts,
    use_compiled: UseCompiled,
    thread_pool: ThreadPool,
) -> NDArray[np.float64]:
    """Return per tree and column the decrease in the OOB score when the column is permuted, or NaN.

    The score is accuracy, or R² relative to the variance of all included targets, averaged over the outputs.
    `column_indices` is `Schema.column_indices`.
    """
    is_classifier, deviation = target.dtype.kind != "f", target[is_included].std(axis=0)
    scale = np.where(deviation > 0, deviation, 1.0)
    ranks = is_included.cumsum() - 1
    shuffle_columns: Any = _shuffle_sparse if is_sparse(X) else partial(_shuffle_dense, column_indices)

    def score_tree(index: int, _: int) -> NDArray[np.float64]:
        tree, rows, increases = trees[index], get_oob_rows(index), np.zeros(column_indices.max() + 1)
        if not len(rows := rows[is_included[rows]]):
            return increases * np.nan
        predictor, oob_values = PredictorCache([tree]).get_predictor(use_compiled), X[rows]
        oob_target, predictions = target[rows], select_prediction(tree.value, is_classifier, class_counts)

        def compute_losses(values: Any, indices: Any) -> Any:
            predicted = predictions[predictor.find_leaves(values, thread_pool.make_serial())[:, 0]]
            expected = oob_target[indices]
            return predicted != expected if is_classifier else ((predicted - expected) / scale) ** 2

        baseline = compute_losses(oob_values, slice(None))
        order = np.argsort(splitmix64(np.array([index]), ranks[rows]))
        features = np.unique(column_indices[tree.feature[tree.feature != LEAF]])
        for feature, values, indices in shuffle_columns(oob_values, features, order):
            thread_pool.check_cancelled()
            increase = compute_losses(values, indices).sum() - baseline[indices].sum()
            increases[feature] = increase / oob_target.size
        return increases

    return np.array(thread_pool.map(score_tree, range(len(trees))))


Shuffles = Iterator[tuple[int, Any, Any]]
"""(feature, values, indices): the rows that may change when the feature is permuted, and their indices."""


def _shuffle_dense(
    column_indices: NDArray[np.intp], X: NDArray[Any], features: NDArray[Any], order: NDArray[Any]
) -> Shuffles:
    shuffled = np.asfortranarray(X)
    for feature in features.tolist():
        group = np.flatnonzero(column_indices == feature)
        original = shuffled[:, group]
        shuffled[:, group] = original[order]
        yield feature, shuffled, slice(None)
        shuffled[:, group] = original


def _shuffle_sparse(X: Any, features: NDArray[Any], order: NDArray[Any]) -> Shuffles:
    csc = X.tocsc()
    for feature in features.tolist():
        stored, column = slice(*csc.indptr[feature : feature + 2]), np.zeros(X.shape[0], X.dtype)
        column[csc.indices[stored]] = csc.data[stored]
        if n_changed := len(indices := np.flatnonzero(column[order] != column)):
            shuffled = X[indices]
            shuffled.data[shuffled.indices == feature] = 0
            csr_arrays = column[order[indices]], np.full(n_changed, feature), np.arange(n_changed + 1)
            yield feature, shuffled + csr_array(csr_arrays, shape=shuffled.shape), indices
