"""Growing the queued nodes in descending batch size, since a child is never larger than its parent."""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    get_lane_indices,
    load,
    mask_to_bits,
    maximum,
    store,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.small_nodes.finalize_split import finalize_splits
from xptree.backends.numba.small_nodes.gains import score_feature
from xptree.backends.numba.small_nodes.gather import compute_row_offsets
from xptree.backends.numba.small_nodes.node_statistics import (
    BatchStats,
    load_batch,
    write_leaves,
    write_single_row_leaves,
)
from xptree.backends.numba.small_nodes.queue import copy_node
from xptree.backends.numba.state import REGRESSION
from xptree.backends.numba.state.small_nodes import SmallNode
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.rng import draw_swap_index


def grow_small_nodes(state: ThreadState) -> None:
    queue = state.queue
    for size in range(queue.max_node_rows, 0, -1):
        state.batch.n_elements = size * LANES
        while queue.ends[size] > queue.starts[size]:
            nodes, n = queue.nodes[queue.starts[size]], queue.ends[size] - queue.starts[size]
            queue.ends[size] = queue.starts[size]
            if size == 1 and not state.stats.unit_weights:
                write_single_row_leaves(state, nodes, n)
            else:
                grow_node_list(state, nodes, n)
    queue.n_rows = queue.n_reserved_nodes = 0


@inline
def grow_node_list(state: ThreadState, nodes: SmallNode, n: int) -> None:
    """Split `n` nodes or make them leaves. Their children may overwrite `nodes`.

    Many classification nodes are pure, so a first round without a search removes them, to keep lanes full.
    """
    for i in range(n):
        copy_node(nodes[optimization_barrier(i)], state.queue.active[i])
    n_drawn, is_first = 0 if REGRESSION else -state.params.max_features, True
    while n and n_drawn < state.n_features:
        n = process_active_nodes(state, n, n_drawn, is_first)
        n_drawn, is_first = n_drawn + state.params.max_features, False


@inline
def process_active_nodes(state: ThreadState, n: int, n_drawn: int, is_first: bool) -> int:
    """Run one round on `n` active nodes. Keep those that need more features, and return their number."""
    n_active = 0
    for start in range(0, n, LANES):
        nodes, n_nodes = state.queue.active[start], min(n - start, LANES)
        stats = load_batch(state, nodes, n_nodes)
        lanes = (1 << n_nodes) - 1
        if is_first:
            lanes &= write_leaves(state, nodes, n_nodes, stats)
        if lanes and n_drawn >= 0:
            lanes = search_batch(state, nodes, lanes, stats, n_drawn)
        while lanes:
            copy_node(nodes[trailing_zeros(lanes)], state.queue.active[n_active])
            lanes, n_active = lanes & (lanes - 1), n_active + 1
    return n_active


@inline
def search_batch(state: ThreadState, nodes: SmallNode, lanes: int, stats: BatchStats, n_drawn: int) -> int:
    """Split on each node's next `max_features` features. Return the `lanes` without a valid split."""
    batch, stop = state.batch, min(n_drawn + state.params.max_features, state.n_features)
    compute_row_offsets(state)
    shuffle_features(state, stats.seed, stop)
    rank, max_gain = n_drawn, broadcast_float(-np.inf)
    while rank < stop and lanes & ~mask_to_bits(are_perfect_splits(state, max_gain, stats)):
        gain = score_feature(state, stats, batch.features + rank * LANES)
        store(batch.feature_gains + (rank - n_drawn) * LANES, gain)
        max_gain, rank = maximum(max_gain, gain), rank + 1
    min_gain, best_features = max_gain - stats.target.tolerance, load(batch.features)
    for earlier in range(rank - 1, n_drawn - 1, -1):
        is_tied = load(batch.feature_gains + (earlier - n_drawn) * LANES) >= min_gain
        best_features = where(is_tied, load(batch.features + earlier * LANES), best_features)
    unshuffle_features(state, stop)
    found = lanes & mask_to_bits(max_gain > -np.inf)
    if found:
        # The best features are scored again: keeping every feature's candidates would cost as much.
        store(batch.best_features, best_features)
        if rank > n_drawn + 1:
            score_feature(state, stats, batch.best_features)
        finalize_splits(state, nodes, found, stats, min_gain)
    return int(lanes & ~found)


@inline
def are_perfect_splits(state: ThreadState, gain: Any, stats: BatchStats) -> Any:
    """See `is_perfect_split`."""
    if REGRESSION:
        return gain > (0.0 if state.batch.n_elements == 2 * LANES else np.inf)
    return gain >= stats.target.impurity


@inline
def shuffle_features(state: ThreadState, seed: Any, n: int) -> None:
    """Apply the first `n` swaps of each lane's Fisher-Yates shuffle."""
    swaps, features = state.batch.swaps, state.batch.features
    for rank in range(n if state.params.sample_features else 0):
        other_ranks = draw_swap_index(seed, rank, state.n_features)
        store(swaps + rank * LANES, other_ranks * LANES + get_lane_indices())
    for i in range(n * LANES if state.params.sample_features else 0):
        other = swaps[optimization_barrier(i)]
        features[i], features[other] = features[other], features[i]


@inline
def unshuffle_features(state: ThreadState, n: int) -> None:
    swaps, features = state.batch.swaps, state.batch.features
    for i in range(n * LANES - 1 if state.params.sample_features else -1, -1, -1):
        other = swaps[optimization_barrier(i)]
        features[i], features[other] = features[other], features[i]
