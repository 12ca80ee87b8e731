"""The queue of small nodes. Rows are copied in once, and each descendant selects its rows by a bit mask."""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import as_int64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import leading_zeros, load, load_codes, store, where
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.row_blocks import (
    gather_entries,
    gather_rows,
    gather_values,
    get_feature_codes,
    is_constant,
)
from xptree.backends.numba.state import RANDOM, REGRESSION
from xptree.backends.numba.state.small_nodes import SmallNode, SmallNodeQueue
from xptree.backends.numba.state.thread import ThreadState


@inline
def choose_batch_size(n_rows: int) -> int:
    """Round up to 1, 2, 3, 4, 6, 8, 12..."""
    shift = max(62 - leading_zeros(n_rows - 1), 0)
    return (((n_rows - 1) >> shift) + 1) << shift


@inline
def append_node(queue: SmallNodeQueue, n_rows: int) -> Any:
    """Return a new, uninitialized node in the list for `n_rows`."""
    size = choose_batch_size(n_rows)
    queue.ends[size] += 1
    return queue.nodes[queue.ends[size] - 1]


@inline
def copy_node(source: SmallNode, target: SmallNode) -> None:
    store(as_int64s(target), load(as_int64s(source)))


@inline
def is_small_node(state: ThreadState) -> bool:
    """Call after `prepare_search`. Categories that need several orderings or all subsets are excluded."""
    is_supported = RANDOM or not state.max_categories or state.stats.outputs.n_classes == 2
    return state.node.size <= state.queue.max_node_rows and is_supported


def enqueue_node(state: ThreadState, index: int, depth: int) -> None:
    queue, node, block = state.queue, state.node, state.node.block
    n, rows = state.node.size, gather_rows(state)
    first, queued = queue.n_rows, append_node(queue, n)
    queued.index, queued.seed, queued.depth, queued.root_weight = index, node.seed, depth, node.root_weight
    queued.first_position, queued.row_mask, queue.n_rows = first, (1 << n) - 1, first + n
    queue.n_reserved_nodes += min(2 * n, 2 << min(state.params.max_depth - depth, 8)) - 2
    for i in range(0, n, LANES):
        store(queue.rows + (first + i), load(rows + optimization_barrier(i)))
    if REGRESSION:
        gather_entries(node, block.targets, queue.targets + first)
    else:
        gather_entries(node, block.labels, queue.labels + first)
        for i in range(0, n, LANES):
            classes = load(queue.labels + (first + i)) << 8 | load(state.stats.outputs.classes + i)
            store(queue.classes + (first + i), classes)
    if state.stats.counts:
        gather_entries(node, block.counts, queue.counts + first)
    if state.stats.unit_weights:
        gather_entries(node, block.weights, queue.weights + first)
    if not RANDOM and queue.copies_codes:
        copy_codes(state, first)


@inline
def copy_codes(state: ThreadState, first: int) -> None:
    """A block's codes of a constant feature may be stale, so they are replaced by 0."""
    node, block, codes, stride = state.node, state.node.block, state.queue.codes + first, state.queue.stride
    is_contiguous = node.is_contiguous and bool(block.rows)
    for index in range(state.n_features):
        feature = state.feature_order[index]
        source, target = get_feature_codes(block, feature), codes + feature * stride
        if not is_contiguous:
            gather_values(source, node.positions, node.size, target)
            source = target
        if is_contiguous or is_constant(state, feature):
            store(target, where(is_constant(state, feature), 0, load_codes(source)))
