"""The allocation of `SmallNodeQueue` and `SmallNodeBatch`."""

from functools import cache, partial
from itertools import accumulate

import numpy as np

from xptree.backends.numba.binned_data import PADDING, BinnedData
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.state import MISSING
from xptree.backends.numba.state.small_nodes import IS_CATEGORICAL, IS_INEXACT

BATCH_SIZES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32
"""The results of `choose_batch_size`."""
MAX_NODE_ROWS, MAX_RANDOM_NODE_ROWS = 16, 32
"""The exact search of a small node is quadratic in its rows."""
QUEUE_ROWS = 2048
"""Enough to fill most batches, and few enough to stay in the L2 cache."""
MANY_FEATURES = 256
"""A table with more features gets a smaller queue."""


@cache
def _compute_list_starts(n_rows: int) -> list[int]:
    """The nodes in a list have disjoint rows, which bounds its length."""
    min_rows = dict(zip(BATCH_SIZES, [1, *(size + 1 for size in BATCH_SIZES)], strict=False))
    lengths = (n_rows // min_rows[size] if size in min_rows else 0 for size in range(BATCH_SIZES[-1] + 1))
    return [0, *accumulate(lengths)]


def allocate_small_nodes(state: StructBuffer, binned: BinnedData, weighted: bool, is_narrow: bool) -> None:
    """`is_narrow`: the table has so few features beyond the drawn ones that copying all codes is faster."""
    params, data, queue, batch = binned.params, binned.data, state.fields.queue, state.fields.batch
    if params.multiway or params.n_classes_per_output or params.criterion == "absolute_error":
        return
    if binned.sparse or data.directions is not None or binned.max_categories >= MISSING:
        return
    allocate_queue, allocate_batch = (partial(state.allocate, embedded=name) for name in ("queue", "batch"))
    max_rows = MAX_RANDOM_NODE_ROWS if params.random_splitter else MAX_NODE_ROWS
    n_features, n_elements = len(binned.feature_indices), LANES * max_rows
    n = QUEUE_ROWS if n_features <= MANY_FEATURES else QUEUE_ROWS // 4
    starts = np.array(_compute_list_starts(n))
    flags = IS_CATEGORICAL * (data.n_categories > 0) + IS_INEXACT * (binned.features["is_exact"] == 0)
    queue.max_node_rows, queue.capacity = max_rows, n - max_rows
    state.set("queue", starts=starts, ends=starts.copy(), feature_flags=flags.astype(np.uint8))
    allocate_queue(int(starts[max_rows + 1]), "nodes")
    allocate_queue(n, "active")
    allocate_queue(n + PADDING, "rows", "counts", "weights", "targets", "labels", "classes")
    state.set("batch", features=np.repeat(binned.feature_indices.astype(np.int64), LANES))
    allocate_batch(n_elements, "row_bits", "positions", "row_offsets", "counts", "class_weights", "labels")
    allocate_batch(n_elements, "classes", "scratch", "best_features", "indices", "values", "ranks", "temp")
    allocate_batch(n_elements, "thresholds", "category_ranks", "categories", "n_categories")
    allocate_batch(2 * n_elements, "gains")
    allocate_batch((max_rows + 1) * n_elements, "targets")
    allocate_batch(LANES * n_features, "swaps", "feature_gains")
    if weighted:
        allocate_batch(n_elements, "unit_weights", "weights")
    else:
        batch.weights = batch.counts
    if is_narrow and not params.random_splitter:
        queue.copies_codes, queue.stride, batch.row_offsets = True, n + CODE_LANES, batch.positions
        allocate_queue(queue.stride * binned.n_features, "codes")
    else:
        state.set("queue", codes=binned.codes, stride=binned.stride)
