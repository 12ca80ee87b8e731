"""Feature contributions (Saabas): the changes of value along a row's path, summed by split feature."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.array_api.contributions import compute_fractional_contributions
from xptree.backends.dispatch import PredictorCache, UseCompiled
from xptree.threads import ThreadPool

TRAVERSALS_PER_BATCH = 2_000_000
"""The (row, tree) pairs whose leaves one thread holds at a time."""
MAX_FRACTIONAL_VISITS = 1 << 22
"""A fractionally routed row may reach every leaf, so batches of such rows are bounded by rows x nodes."""


def compute_contributions(
    predictors: PredictorCache,
    X: NDArray[Any],
    outputs: slice,
    use_compiled: UseCompiled,
    thread_pool: ThreadPool,
) -> NDArray[np.float64]:
    """Return (rows, features, outputs) means over the trees. `outputs` indexes columns of `Tree.value`."""
    trees, predictor = predictors.trees, predictors.get_predictor(use_compiled)
    kernel = predictors.get_contribution_kernel(use_compiled, outputs)
    out = np.zeros((*X.shape, outputs.stop - outputs.start))

    def accumulate_batch(rows: slice, _: int) -> None:
        kernel.accumulate(predictor.find_leaves(X[rows], thread_pool.make_serial()), out[rows])

    n_traversals = len(X) * len(trees)
    n_threads = thread_pool.size if n_traversals > TRAVERSALS_PER_BATCH // 64 else 1
    size = -(-len(X) // (n_threads * -(-n_traversals // (n_threads * TRAVERSALS_PER_BATCH))))
    thread_pool.map(accumulate_batch, [slice(start, start + size) for start in range(0, len(X), size)])
    # Only multiway trees route fractionally, and forests have none.
    if trees[0].has_fractional_routing:
        rows = np.flatnonzero(np.isnan(X).any(axis=1))
        size = max(MAX_FRACTIONAL_VISITS // trees[0].node_count, 1)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            out[batch] = compute_fractional_contributions(trees, outputs, X[batch])
    if len(trees) > 1:
        out /= len(trees)
    return out
