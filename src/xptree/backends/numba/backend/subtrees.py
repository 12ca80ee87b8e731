"""Growing subtrees depth-first, which keeps a node's rows in cache for its children."""

from typing import Any

import numpy as np

from xptree.backends.numba.best_split import NO_GAIN, reset_best_split
from xptree.backends.numba.block_partition import partition_block
from xptree.backends.numba.finalize_split import finalize_split
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s
from xptree.backends.numba.intrinsics.simd_ops import bits_to_float64, to_float64
from xptree.backends.numba.node_search import REFINE, SCAN, find_best_split
from xptree.backends.numba.node_statistics import compute_node_statistics, prepare_search
from xptree.backends.numba.partition import get_binary_branches, partition_binary, partition_multiway
from xptree.backends.numba.row_blocks import MAX_CACHED_ROWS, compact_rows, should_compact, warm_row_cache
from xptree.backends.numba.small_nodes.grow import grow_small_nodes
from xptree.backends.numba.small_nodes.queue import enqueue_node, is_small_node
from xptree.backends.numba.state import ABSOLUTE, MULTI_OUTPUT, RANDOM, REGRESSION, SPARSE, Node
from xptree.backends.numba.state.search import NO_END
from xptree.backends.numba.state.thread import PendingNode, Results, ThreadState
from xptree.kernels.constraints import compute_child_bounds, compute_middle_bound, may_split
from xptree.kernels.nodes import MEDIAN, SUM
from xptree.kernels.quantization import compute_mean, dequantize_mean
from xptree.kernels.rng import draw_swap_index, splitmix64
from xptree.kernels.types import COUNTED_DEPTHS

DONE, PAUSED, FULL, DONATING = range(4)
"""A task's status. `FULL`: the result buffers must grow. `DONATING`: an idle thread can take a node."""

MIN_DONATED_ELEMENTS = 60_000
"""Below this value of rows x features x depth, donating a subtree costs more than growing it."""
INTERRUPT_CHECK_ELEMENTS = 8_000_000
"""Elements searched between returns to Python, which then handles interrupts."""


def load_frontier_node(state: ThreadState, index: int) -> None:
    """A row occurs once in a node, so the first block stores the entries' counts and weights by row."""
    job, table, node = state.task.job, state.blocks.stack, state.node
    start, size = job.offsets[index], job.offsets[index + 1] - job.offsets[index]
    node.block, node.positions = table, job.rows + start
    node.size, node.is_contiguous = size, size == table.size
    node.seed, node.root_weight = job.seeds[index], job.root_weights[index]
    node.end, node.depth = NO_END, min(job.depths[index], COUNTED_DEPTHS - 1)
    rows, counts, weights = node.positions, table.counts, table.weights
    for i in range(size if counts else 0):
        counts[rows[i]] = job.counts[start + i]
    for i in range(size if weights else 0):
        weights[rows[i]] = job.weights[start + i]


@inline
def can_store_split(state: ThreadState, n_entries: int) -> bool:
    n_categories = min(n_entries, state.max_categories + 1)
    return has_capacity(state.results, n_categories + 2, n_categories)


@inline
def has_capacity(results: Results, n_nodes: int, n_categories: int) -> bool:
    """Also store `n_nodes` and `n_categories`, by which `Workspace.run_task` grows the buffers."""
    results.n_required_nodes, results.n_required_categories = n_nodes, n_categories
    fits_nodes = results.n_nodes + n_nodes <= results.node_capacity
    return fits_nodes and results.n_categories + n_categories <= results.category_capacity


@inline
def grow_subtrees(state: ThreadState) -> int:
    subtree, task, queue, n_elements = state.subtree, state.task, state.queue, 0
    while n_elements < INTERRUPT_CHECK_ELEMENTS:
        is_last = subtree.stop_pending == subtree.first_pending and task.next_node == task.stop_node
        if not (MULTI_OUTPUT or SPARSE or ABSOLUTE):  # noqa: SIM102 (pruned at compile time)
            if queue.n_rows > (0 if is_last else queue.capacity):
                n_categories = queue.n_rows * min(queue.max_node_rows, state.max_categories) + 1
                if not has_capacity(state.results, queue.n_reserved_nodes, n_categories):
                    return FULL
                n_elements += queue.n_rows * subtree.elements_per_row * 8
                grow_small_nodes(state)
        if subtree.stop_pending == subtree.first_pending:
            if task.next_node == task.stop_node:
                return DONE
            if not can_store_split(state, 0):
                return FULL
            push_next_root(state)
        pending = subtree.pending[subtree.stop_pending - 1]
        if not can_store_split(state, pending.size):
            return FULL
        n_elements += (pending.size + 16) * subtree.elements_per_row
        subtree.stop_pending -= 1
        grow_node(state, pending)
        if subtree.n_idle[0] > 0 and subtree.stop_pending - subtree.first_pending > 1 and can_donate(state):
            return DONATING
    return PAUSED


@inline
def can_donate(state: ThreadState) -> bool:
    """A `Frontier` has no monotonic bounds, and the row of a one-row node may not have been partitioned."""
    subtree, pending = state.subtree, state.subtree.pending[state.subtree.first_pending]
    n_elements = pending.size * subtree.elements_per_row * min(state.params.max_depth - pending.depth, 8)
    return n_elements >= MIN_DONATED_ELEMENTS and pending.size > 1 and not state.is_monotonic


@inline
def donate_node(state: ThreadState) -> None:
    """Remove the shallowest pending node, and convert its positions to table rows."""
    pending = state.subtree.pending[state.subtree.first_pending]
    block, positions = state.blocks.stack[pending.block], state.subtree.positions + pending.start
    for i in range(pending.size if block.rows else 0):
        positions[i] = block.rows[i if block.is_exclusive else positions[i]]
    state.subtree.first_pending += 1


@inline
def push_next_root(state: ThreadState) -> None:
    subtree, task, node = state.subtree, state.task, state.node
    results, root = state.results, state.subtree.pending
    load_frontier_node(state, task.next_node)
    for i in range(node.size):
        subtree.positions[i] = node.positions[i]
    subtree.position_base += state.blocks.stack.size
    root.index = root.parent = results.roots[task.next_node] = results.n_nodes
    root.start, root.size, root.block, root.sibling, root.seed = 0, node.size, 0, -1, node.seed
    root.depth, root.min_value, root.max_value = task.job.depths[task.next_node], -np.inf, np.inf
    subtree.first_pending, subtree.stop_pending = 0, 1
    task.next_node, results.n_nodes = task.next_node + 1, results.n_nodes + 1


@inline
def load_pending_node(state: ThreadState, pending: PendingNode) -> tuple[Node, Int64s]:
    node, block = state.node, state.blocks.stack[pending.block]
    node.size, node.seed, node.block = pending.size, pending.seed, block
    node.positions = state.blocks.identity if block.is_exclusive else state.subtree.positions + pending.start
    node.is_contiguous = block.is_exclusive or node.size == state.blocks.stack.size
    return state.results.nodes[pending.index], state.results.sums + pending.index * state.n_sums


@inline
def grow_node(state: ThreadState, pending: PendingNode) -> None:
    node, params, subtree = state.node, state.params, state.subtree
    index, start, depth, block = pending.index, pending.start, pending.depth, pending.block
    record, sums = load_pending_node(state, pending)
    node.end, node.depth = subtree.position_base + start + node.size, min(depth, COUNTED_DEPTHS - 1)
    node.min_value, node.max_value = pending.min_value, pending.max_value
    purity = compute_node_statistics(state, record, sums, subtract_sibling(state, pending))
    weight = to_float64(state.stats.weight) * record.weight_scale
    if may_split(params, depth, node.size, weight, node.root_weight, purity):
        prepare_search(state, sums)
        if RANDOM and not SPARSE:
            parent = state.results.nodes[pending.parent]
            if node.size <= MAX_CACHED_ROWS < parent.n_rows and params.max_depth - depth > 5:
                warm_row_cache(state)
        if not (MULTI_OUTPUT or SPARSE or ABSOLUTE):  # noqa: SIM102 (pruned at compile time)
            if is_small_node(state):
                enqueue_node(state, index, depth)
                subtree.n_leaf_entries += node.size
                return
        if not SPARSE and should_compact(state, depth):
            compact_rows(state)
            block += 1
        search_drawn_features(state)
        finalize_split(state)
    if record.n_children:
        create_children(state, index, start, depth + 1, block)
        if not MULTI_OUTPUT and state.is_monotonic:
            set_child_bounds(state, state.features[record.feature].direction, record.first_child)
    else:
        subtree.n_leaf_entries += node.size


@inline
def subtract_sibling(state: ThreadState, pending: PendingNode) -> bool:
    """Compute multiclass sums as parent minus sibling, and return whether that was possible."""
    if REGRESSION or MULTI_OUTPUT:
        return False
    n, all_sums = state.n_sums, state.results.sums
    if n == 2 or pending.sibling < 0 or state.stats.unit_weights:  # Fractional weights have a scale per node.
        return False
    sums, parent = all_sums + pending.index * n, all_sums + pending.parent * n
    sibling = all_sums + pending.sibling * n
    for label in range(n):
        sums[label] = parent[label] - sibling[label]
    return True


@inline
def create_children(state: ThreadState, index: int, start: int, depth: int, block: int) -> None:
    """Partition the entries and push the children, whose ranges of positions are in the order of growth."""
    node, record, subtree, ends = state.node, state.results.nodes[index], state.subtree, state.child_ends
    is_exclusive, first_branch = node.block.is_exclusive, 0
    if not (SPARSE or MULTI_OUTPUT) and is_exclusive:
        first_branch = partition_block(state, depth < state.params.max_depth and node.size > 2)
    elif record.n_children == 2:
        partition_binary(state, node.positions, get_binary_branches(state), node.size)
    else:
        partition_multiway(state, node.positions, state.branches, node.size, record.n_children)
    record.first_child = state.results.n_nodes
    state.results.n_nodes += record.n_children
    for i in range(record.n_children - 1, -1, -1):
        child = subtree.pending[subtree.stop_pending]
        offset, branch = ends[i - 1] if i else 0, i ^ first_branch
        child.index, child.start, child.size = record.first_child + branch, start + offset, ends[i] - offset
        child.depth, child.seed, child.parent = depth, splitmix64(node.seed, branch), index
        child.block = block + (is_exclusive and not i)
        child.sibling = record.first_child + first_branch if i and record.n_children == 2 else -1
        subtree.stop_pending += 1


def set_child_bounds(state: ThreadState, direction: float, first_child: int) -> None:
    """Set the monotonic bounds of the last two pending nodes. Under a constraint, they need both values."""
    children, left, right = state.subtree.pending[state.subtree.stop_pending - 2], 0.0, 0.0
    low, high = state.node.min_value, state.node.max_value
    for i in range(2 if direction != 0.0 else 0):
        record, sums = load_pending_node(state, children[i])
        compute_node_statistics(state, record, sums, False)
        if children[i].index == first_child:
            left = compute_node_value(state, record, sums)
        else:
            right = compute_node_value(state, record, sums)
    middle = compute_middle_bound(left, right, low, high)
    for i in range(2):
        child, branch = children[i], children[i].index - first_child
        child.min_value, child.max_value = compute_child_bounds(direction, branch, middle, low, high)


@inline
def compute_node_value(state: ThreadState, record: Node, sums: Int64s) -> Any:
    """Return the median, the mean or the fraction of the second class."""
    if ABSOLUTE:
        return bits_to_float64(sums[MEDIAN])
    if REGRESSION:
        mean = compute_mean(to_float64(sums[SUM]), to_float64(state.stats.weight), record.target_range)
        return dequantize_mean(record.target_min, mean, record.target_scale)
    return to_float64(sums[state.n_sums - 1]) / to_float64(state.stats.weight)


@inline
def search_drawn_features(state: ThreadState) -> None:
    """Draw `max_features` features at a time, until one has a valid split."""
    features, swaps, n_drawn = state.feature_order, state.subtree.swaps, 0
    reset_best_split(state.best, NO_GAIN)
    while n_drawn < state.n_features and state.best.gain == -np.inf:
        first, n_drawn = n_drawn, min(n_drawn + state.params.max_features, state.n_features)
        for rank in range(first, n_drawn if state.params.sample_features else 0):
            other = swaps[rank] = draw_swap_index(state.node.seed, rank, state.n_features)
            features[rank], features[other] = features[other], features[rank]
        find_best_split(state, features + first, n_drawn - first, SCAN | REFINE)
    for rank in range(n_drawn - 1 if state.params.sample_features else -1, -1, -1):
        features[rank], features[swaps[rank]] = features[swaps[rank]], features[rank]
