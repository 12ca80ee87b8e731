"""Sorting the open nodes into work lists, drawing their features, and choosing the bins of each pair."""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import NOT_BINNED, OUTER_BIN_COUNT, BinnedNode, Pair, Plan, Wave
from xptree.backends.cuda.compiler.intrinsics import divide, maximum, minimum, shuffle, square_root
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Boolean, Int32
from xptree.backends.cuda.matrix import get_infinity
from xptree.backends.cuda.specialization import MAX_SMALL_NODE_SIZE, RANDOM, SumType
from xptree.backends.cuda.state import NO_RANK, Level, Node, Split
from xptree.backends.cuda.warp import (
    compute_bit_length,
    get_lane,
    get_thread_index,
    get_warp_index,
    maximize_lanes,
    minimize_lanes,
    reserve_range,
)
from xptree.kernels.constraints import has_min_gain
from xptree.kernels.rng import draw_swap_index

(
    SMALL_NODES,
    BINNED_NODES,
    BINS_PER_RANK,
    HISTOGRAM_BLOCKS,
    LARGE_ENTRIES,
    ACCEPTED_SPLITS,
    SPLIT_ENTRIES,
    LISTED_CATEGORIES,
    COUNTER_COUNT,
) = range(9)
"""The elements of `Plan.counters`. The last three count the splits that the previous round found."""

BINS_PER_ROOT = 2.0
"""A pair has this many bins times the square root of its entries. On pure noise about 1% are then live."""
MAX_SHARED_BINS = 2048
"""Only a node of more than ``MAX_SHARED_BINS**2`` entries has more bins, and then one per square root."""
MAX_SUMS_PER_ENTRY = 16
"""With many classes a pair gets fewer bins, so that the histograms stay in proportion to the entries."""
MIN_BINS = 8
MAX_SHARED_CATEGORIES = 256
MAX_GROUP_SIZE = 32
MIN_HISTOGRAM_TILE = 4096
ENTRIES_PER_FLUSHED_SUM = 8


def draw_features(level: Level, node_index: Any, first_rank: Any, stop_rank: Any) -> Any:
    """Return the feature of rank ``first_rank + lane`` in the node's draw; lanes from `stop_rank` repeat one.

    The element that step ``rank`` of a Fisher-Yates shuffle selects is found by undoing the earlier swaps.
    """
    table = level.table
    rank = minimum(first_rank + get_lane(), stop_rank - 1)
    position = rank
    if level.parameters.is_shuffled:
        seed = level.frontier.seeds[node_index]
        position = np.int32(draw_swap_index(seed, np.int64(rank), np.int64(table.feature_count)))
        for chunk_stop in range(minimum(first_rank + 32, stop_rank) - 1, 0, -32):
            chunk_start = maximum(chunk_stop - 32, 0)
            lane_step = np.int64(minimum(chunk_start + get_lane(), chunk_stop))
            swapped = np.int32(draw_swap_index(seed, lane_step, np.int64(table.feature_count)))
            for step in range(chunk_stop - 1, chunk_start - 1, -1):
                is_swapped = shuffle(swapped, step - chunk_start) == position
                if is_swapped & (step < rank):
                    position = step
    return table.features[position]


def choose_numeric_bin_count(size: Any, channel_count: Any) -> Any:
    if RANDOM:
        return OUTER_BIN_COUNT
    else:
        root = square_root(np.float64(size))
        bin_count = np.int32(maximum(minimum(BINS_PER_ROOT * root, MAX_SHARED_BINS), root))
        max_bin_count = np.int32(minimum(divide(np.int64(size) * MAX_SUMS_PER_ENTRY, channel_count), 1 << 30))
        bin_count = maximum(minimum((bin_count + 31) & -32, max_bin_count), MIN_BINS)
        return bin_count if size > MAX_SMALL_NODE_SIZE else 0


def count_category_bins(category_count: Any, size: Any) -> Any:
    """A bin per category and one for missing values, or else a hash table that is at most half full."""
    return np.int32(minimum(np.int64(category_count) + 1, 2 * np.int64(size)))


def accept_split(level: Level, plan: Plan, node_index: Any, has_split: Any) -> None:
    """Close the node if `has_split`, and count its split if it is accepted. All lanes call this."""
    is_accepted = has_split
    size = np.int32(0)
    category_count = np.int32(0)
    if has_split:
        node = level.statistics.nodes[node_index]
        gain = level.splits.get_best_gain(node_index)
        root_weight = level.frontier.root_weights[level.frontier.tree_indices[node_index]]
        is_accepted = has_min_gain(level.parameters, gain, node.tolerance, node.impurity_scale, root_weight)
        level.statistics.is_open[node_index] = False
        if is_accepted:
            level.splits.is_accepted[node_index] = 1
            size = node.size
            category_count = level.splits.records[node_index].category_count
    reserve_range(plan.counters, ACCEPTED_SPLITS, np.int32(is_accepted))
    reserve_range(plan.counters, SPLIT_ENTRIES, size)
    reserve_range(plan.counters, LISTED_CATEGORIES, category_count)


@rawkernel(128)
def plan_round(level: Level, plan: Plan, is_first_round: Boolean, shared_sum_capacity: Int32) -> None:
    """A thread closes its node if the previous round split it, and else adds it to the work lists."""
    parameters = level.parameters
    node_index = np.int32(get_thread_index())
    is_node = node_index < level.frontier.node_count
    is_open = level.statistics.is_open[node_index] if is_node else False
    if is_first_round:
        if is_node:
            level.splits.best_gains[node_index] = np.uint64(0)
            level.splits.records[node_index] = Split(NO_RANK, 0, 0, 0, 0, 0)
    else:
        has_split = level.splits.records[node_index].rank != NO_RANK if is_open else False
        accept_split(level, plan, node_index, has_split)
        is_open &= not has_split
    size = level.frontier.sizes[node_index] if is_open else 0
    is_large = size > MAX_SMALL_NODE_SIZE
    is_small = is_open & (not is_large)
    small_index = reserve_range(plan.counters, SMALL_NODES, np.int32(is_small))
    if is_small:
        plan.small_nodes[small_index] = node_index

    numeric_bin_count = choose_numeric_bin_count(size, parameters.channel_count) if is_open else 0
    category_bin_count = 0
    if parameters.max_category_count > 0:
        category_bin_count = count_category_bins(parameters.max_category_count, size)
    bin_capacity = maximum(numeric_bin_count, category_bin_count)
    shared_bin_capacity = maximum(numeric_bin_count, minimum(category_bin_count, MAX_SHARED_CATEGORIES))
    sums_per_pair = maximum(shared_bin_capacity * parameters.channel_count, 1)
    max_group_size = minimum(divide(shared_sum_capacity, sums_per_pair), MAX_GROUP_SIZE)
    tile_size = maximum(ENTRIES_PER_FLUSHED_SUM * sums_per_pair, MIN_HISTOGRAM_TILE)
    if max_group_size == 0:
        shared_bin_capacity = 0
        max_group_size = MAX_GROUP_SIZE
        tile_size = MIN_HISTOGRAM_TILE
    group_count = divide(plan.rank_count + max_group_size - 1, max_group_size)
    block_count = group_count * divide(size + tile_size - 1, tile_size) if is_large else 0
    binned_index = np.int32(reserve_range(plan.counters, BINNED_NODES, np.int32(bin_capacity > 0)))
    first_bin = reserve_range(plan.counters, BINS_PER_RANK, bin_capacity)
    first_block = reserve_range(plan.counters, HISTOGRAM_BLOCKS, block_count)
    reserve_range(plan.counters, LARGE_ENTRIES, size if is_large else 0)
    if is_node:
        plan.binned_indices[node_index] = binned_index if bin_capacity > 0 else NOT_BINNED
    if bin_capacity > 0:
        group_size = divide(plan.rank_count + group_count - 1, maximum(group_count, 1))
        plan.binned_nodes[binned_index] = BinnedNode(
            node_index,
            numeric_bin_count,
            bin_capacity,
            shared_bin_capacity,
            first_bin,
            first_block,
            block_count,
            group_size,
            tile_size,
        )


def describe_numeric_pair(level: Level, binned: BinnedNode, node: Node, feature: Any, first_bin: Any) -> Any:
    """The bins span the code range of a sample of one entry per bin. Other codes go to the outer bins."""
    table = level.table
    sample_size = minimum(binned.numeric_bin_count, node.size)
    stride = divide(node.size, sample_size)
    min_code = table.missing_code
    max_code = np.int32(0)
    for index in range(get_lane(), sample_size, 32):
        offset = index * stride + divide(index * (node.size - sample_size * stride), sample_size)
        code = table.read_code(level.frontier.entries.get_row(node.start + offset), feature)
        min_code = minimum(min_code, code)
        max_code = maximum(max_code, code if code != table.missing_code else 0)
    max_code = maximize_lanes(max_code)
    min_code = minimum(minimize_lanes(min_code), max_code)
    bin_width = divide(max_code - min_code, binned.numeric_bin_count - OUTER_BIN_COUNT) + 1
    bin_count = divide(max_code - min_code, bin_width) + 1 + OUTER_BIN_COUNT
    shift = 31 + compute_bit_length(bin_width - 1)
    reciprocal = divide(np.uint64(1) << np.uint32(shift), np.uint64(bin_width)) + 1
    return Pair(binned.node_index, feature, 0, bin_count, first_bin, min_code, bin_width, reciprocal, shift)


@rawkernel(128)
def describe_pairs(level: Level, wave: Wave) -> None:
    """A warp draws the feature of one pair, chooses its bins and clears them."""
    pair_index = get_warp_index()
    binned_index = divide(pair_index, wave.rank_count)
    if binned_index >= wave.binned_count:
        return
    rank_offset = pair_index - binned_index * wave.rank_count
    binned = wave.binned_nodes[binned_index]
    node = level.statistics.nodes[binned.node_index]
    rank = wave.first_rank + rank_offset
    feature = draw_features(level, binned.node_index, rank, rank + 1)
    first_bin = binned.first_bin * wave.rank_count + np.int64(rank_offset) * binned.bin_capacity
    category_count = level.table.category_counts[feature]
    bin_count = (
        count_category_bins(category_count, node.size) if category_count > 0 else binned.numeric_bin_count
    )
    pair = Pair(binned.node_index, feature, category_count, bin_count, first_bin, 0, 0, 0, 0)
    if not RANDOM:
        if (category_count == 0) & (bin_count > 0):
            pair = describe_numeric_pair(level, binned, node, feature, first_bin)
    histogram = wave.get_histogram(pair, level.parameters)
    for index in range(get_lane(), pair.bin_count * histogram.channel_count, 32):
        histogram.sums[index] = SumType(0)
    if pair.bin_count <= category_count:
        for index in range(get_lane(), pair.bin_count, 32):
            wave.cursors[first_bin + index] = -1
    if rank_offset == 0:
        for index in range(get_lane(), binned.block_count, 32):
            wave.block_owners[binned.first_block + index] = binned_index
    if get_lane() == 0:
        wave.pairs[pair_index] = pair
        wave.pair_gains[pair_index] = np.uint64(0)
        wave.pair_bounds[pair_index] = -get_infinity()
