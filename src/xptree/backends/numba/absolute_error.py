"""Absolute error has no additive statistics, so the gain of every prefix of the sorted entries is tabulated.

Entries are added one by one to a *rank tree*, while the median is tracked. Its nodes at height h hold the
(weight, target sum) of 16**h consecutive target ranks, so moving the median takes logarithmic time.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Int64s, as_int64s
from xptree.backends.numba.intrinsics.simd_ops import float64_to_bits, to_float64, to_int64
from xptree.backends.numba.sorting import append_non_missing, sort_by_key
from xptree.backends.numba.state.search import OutputStats
from xptree.backends.numba.state.thread import ThreadState, count_outputs
from xptree.kernels.constraints import is_monotonic
from xptree.kernels.criteria import compute_absolute_loss
from xptree.kernels.nodes import LOSS, MEDIAN, SUM

xp: Any = np

FANOUT_BITS = 4


def rank_targets(state: ThreadState, output: OutputStats) -> None:
    """Sort ``sort.entries`` by target, and rank them. ``output.values`` must not be quantized yet."""
    keys, order, n, n_ranks = state.sort.keys, state.sort.entries, state.node.size, 0
    for i in range(n):
        keys[i], order[i] = output.values[i], i
    sort_by_key(keys, order, n, state.sort.temp_keys, state.scratch)
    for i in range(n):
        n_ranks += i == 0 or keys[i] != keys[i - 1]
        output.ranks[order[i]], output.distinct_targets[n_ranks - 1] = n_ranks - 1, keys[i]
    output.n_ranks = n_ranks


def sum_absolute_loss(state: ThreadState, output: OutputStats, sums: Int64s) -> None:
    """Compute the node's median and loss, from the entries as `rank_targets` sorted them."""
    stats, order, ranks, targets = state.stats, state.sort.entries, output.ranks, as_int64s(output.values)
    below, below_sum, i = 0, 0, 0
    while i < state.node.size and (2 * below < stats.weight or ranks[order[i]] == ranks[order[i - 1]]):
        below += stats.weights[order[i]] if stats.weights else 1
        below_sum, i = below_sum + targets[order[i]], i + 1
    rank = ranks[order[i - 1]]
    low, high = output.distinct_targets[rank], output.distinct_targets[rank + (2 * below == stats.weight)]
    median = (low - output.target_min) / output.target_scale
    loss = compute_absolute_loss(stats.weight, sums[SUM], below, below_sum, median)
    sums[LOSS], sums[MEDIAN] = to_int64(xp.round(max(loss, 0.0))), float64_to_bits((low + high) * 0.5)
    output.impurity = to_float64(sums[LOSS])


def tabulate_bin_gains(state: ThreadState, feature: int, bins: Any, missing_bin: int) -> None:
    """Tabulate the gains with the entries sorted by `bins`."""
    sort, n_non_missing = state.sort, 0
    for i in range(state.node.size):
        sort.keys[i], sort.entries[i] = bins[i], i
        n_non_missing += bins[i] != missing_bin
    sort_by_key(sort.keys, sort.entries, state.node.size, sort.temp_keys, state.scratch)
    append_non_missing(state, n_non_missing)
    tabulate_gains(state, feature, n_non_missing)


def tabulate_gains(state: ThreadState, feature: int, n_non_missing: int) -> None:
    """Set ``prefix.gains[missing_left * (size + 1) + i]`` to the gain with i of ``sort.entries`` left."""
    node, prefix, n, info = state.node, state.prefix, state.node.size, state.features[feature]
    left_losses, left_medians = state.sort.temp_keys, state.sort.keys
    for missing_left in range(1 + (n_non_missing < n)):
        gains = prefix.gains + missing_left * (n + 1)
        order = state.sort.entries + missing_left * n_non_missing
        for i in range(n + 1):
            gains[i] = 0.0
        for index in range(count_outputs(state.stats)):
            output = state.stats.outputs[index]
            if output.target_range > 0.0:
                track_median(state, output, order, 1, left_losses, left_medians)
                track_median(state, output, order + (n - 1), -1, prefix.right_losses, prefix.right_medians)
                for i in range(1, n):
                    loss = left_losses[i - 1] + prefix.right_losses[n - i - 1]
                    gains[i] += (output.impurity - loss) * output.scale
        for i in range(1, n if state.is_monotonic else 0):
            left, right = left_medians[i - 1], prefix.right_medians[n - i - 1]
            if not is_monotonic(info.direction, left, right, node.min_value, node.max_value):
                gains[i] = -np.inf


def track_median(
    state: ThreadState, output: OutputStats, order: Int32s, step: int, losses: Any, medians: Any
) -> None:
    """Store the absolute error and the median of each prefix of ``order[0], order[step], ...``."""
    tree, starts = state.prefix.sums, state.scan.running_sums
    n_heights = clear_rank_tree(state, output.n_ranks)
    ranks, weights, targets = output.ranks, state.stats.weights, as_int64s(output.values)
    inverse_scale = 1.0 / output.target_scale
    weight_sum, target_sum, median, below, below_sum = 0, 0, 0, 0, 0
    for i in range(state.node.size - 1):
        entry = order[i * step]
        rank, weight, target = ranks[entry], weights[entry] if weights else 1, targets[entry]
        for height in range(n_heights):
            sums = get_tree_node(tree, starts, rank, height)
            sums[0], sums[1] = sums[0] + weight, sums[1] + target
        weight_sum, target_sum = weight_sum + weight, target_sum + target
        below, below_sum = below + weight * (rank < median), below_sum + target * (rank < median)
        while 2 * below >= weight_sum:
            height = 0
            while (
                is_aligned(median, height + 1, n_heights)
                and 2 * (below - get_tree_node(tree, starts, median - 1, height + 1)[0]) >= weight_sum
            ):
                height += 1
            median -= 1 << FANOUT_BITS * height
            sums = get_tree_node(tree, starts, median, height)
            below, below_sum = below - sums[0], below_sum - sums[1]
        while 2 * (below + tree[2 * median]) < weight_sum:
            height = 0
            while (
                is_aligned(median, height + 1, n_heights)
                and 2 * (below + get_tree_node(tree, starts, median, height + 1)[0]) < weight_sum
            ):
                height += 1
            sums = get_tree_node(tree, starts, median, height)
            below, below_sum = below + sums[0], below_sum + sums[1]
            median += 1 << FANOUT_BITS * height
        left, left_sum = below + tree[2 * median], below_sum + tree[2 * median + 1]
        value = medians[i] = output.distinct_targets[median]
        if state.is_monotonic and 2 * left == weight_sum:
            next_rank = find_next_rank(tree, starts, median, n_heights)
            medians[i] = (value + output.distinct_targets[next_rank]) * 0.5
        scaled_median = (value - output.target_min) * inverse_scale
        losses[i] = compute_absolute_loss(weight_sum, target_sum, left, left_sum, scaled_median)


def find_next_rank(tree: Int64s, starts: Int64s, rank: int, n_heights: int) -> int:
    """Return the first rank above `rank` with a positive weight, which must exist."""
    rank += 1
    while get_tree_node(tree, starts, rank, 0)[0] == 0:
        height = 1
        while is_aligned(rank, height, n_heights) and get_tree_node(tree, starts, rank, height)[0] == 0:
            height += 1
        rank += 1 << FANOUT_BITS * (height - 1)
    return rank


@inline
def clear_rank_tree(state: ThreadState, n_ranks: int) -> int:
    """Return the number of heights, and write the first node of each to ``scan.running_sums``."""
    n_heights, n_nodes, width = 0, 0, n_ranks
    while n_heights == 0 or width > 2:
        state.scan.running_sums[n_heights] = n_nodes
        n_heights, n_nodes, width = n_heights + 1, n_nodes + width, (width >> FANOUT_BITS) + 1
    for i in range(2 * n_nodes):
        state.prefix.sums[i] = 0
    return n_heights


@inline
def is_aligned(rank: int, height: int, n_heights: int) -> bool:
    return height < n_heights and rank & ((1 << FANOUT_BITS * height) - 1) == 0


@inline
def get_tree_node(tree: Int64s, starts: Int64s, rank: int, height: int) -> Int64s:
    return tree + 2 * (starts[height] + (rank >> FANOUT_BITS * height))
