"""The search of a small node's numeric features by one warp, which sorts each of them in shared memory."""

from typing import Any

import numpy as np

from xptree.backends.cuda.best_split import compute_cutoff, get_missing_branch, store_numeric_split
from xptree.backends.cuda.compiler.intrinsics import divide, maximum, minimum, shuffle, sync_warp, view_as
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Int32, Int32Array
from xptree.backends.cuda.gains import clear_carry, count_carry_words
from xptree.backends.cuda.matrix import encode_float, get_infinity
from xptree.backends.cuda.planning import draw_features
from xptree.backends.cuda.sorted_scan import NO_POSITION, SortedRun
from xptree.backends.cuda.sorting import count_keys_below, merge_chunks, sort_lanes
from xptree.backends.cuda.specialization import MAX_SMALL_NODE_SIZE, SMALL_NODE_BITS, SortKeyType, SumType
from xptree.backends.cuda.state import Level, Node, Split
from xptree.backends.cuda.warp import (
    compute_bit_length,
    get_lane,
    get_warp_index,
    get_warp_memory,
    is_true_in_any_lane,
    maximize_lanes,
    minimize_lanes,
)


def count_warp_words(side_count: Any, label_count: Any) -> Any:
    """Return the int64 words of shared memory for a warp's keys, gains and carry."""
    return (1 + side_count) * MAX_SMALL_NODE_SIZE + count_carry_words(label_count)


def sort_feature(level: Level, node: Node, feature: Any, keys: Any, width: Any) -> None:
    """Fill `keys` with the node's codes in ascending order, each above the offset of its entry."""
    sync_warp()
    for chunk_start in range(0, node.size, 32):
        offset = chunk_start + (get_lane() & (width - 1))
        key = ~SortKeyType(0)
        if offset < node.size:
            code = level.table.read_code(level.frontier.entries.get_row(node.start + offset), feature)
            key = (SortKeyType(code) << SMALL_NODE_BITS) | SortKeyType(offset)
        keys[offset] = sort_lanes(key, width)
    sync_warp()
    merge_chunks(keys, node.size, get_lane(), 32)


@rawkernel(64, min_blocks=1)
def search_small_nodes(
    level: Level, small_nodes: Int32Array, small_count: Int32, first_rank: Int32, stop_rank: Int32
) -> None:
    """A node of at most 16 entries takes several features at a time, each in a group of lanes.

    The ranks are searched in descending order, for the reason that `best_split` gives.
    """
    if get_warp_index() >= small_count:
        return
    node_index = small_nodes[get_warp_index()]
    node = level.statistics.nodes[node_index]
    side_count = level.parameters.side_count
    width = 1 << minimum(compute_bit_length(node.size - 1), 5)
    group_count = divide(32, width)
    group = divide(get_lane(), width)
    memory = get_warp_memory(count_warp_words(side_count, level.parameters.label_count))
    keys = view_as(memory, SortKeyType) + group * width
    gains = view_as(memory + MAX_SMALL_NODE_SIZE, np.float64) + group * width * side_count
    carry = view_as(memory + (1 + side_count) * MAX_SMALL_NODE_SIZE, SumType)
    run = SortedRun(node.size, width, SMALL_NODE_BITS, node.start, gains, side_count)
    best_gain = level.splits.get_best_gain(node_index)
    for chunk_rank in range(first_rank + ((stop_rank - first_rank - 1) & -32), first_rank - 1, -32):
        features = draw_features(level, node_index, chunk_rank, stop_rank)
        rank_count = minimum(stop_rank - chunk_rank, 32)
        for first_offset in range((rank_count - 1) & -group_count, -1, -group_count):
            feature = shuffle(features, first_offset + group)
            is_searched = (first_offset + group < rank_count) & (level.table.category_counts[feature] == 0)
            if not is_true_in_any_lane(is_searched):
                continue
            sort_feature(level, node, feature, keys, width)
            missing_key = SortKeyType(level.table.missing_code) << SMALL_NODE_BITS
            has_missing = keys[node.size - 1] >= missing_key
            scored_side_count = 2 if is_true_in_any_lane(has_missing) else 1
            gain = -get_infinity()
            for side in range(scored_side_count):
                first_position = count_keys_below(keys, node.size, missing_key) if side == 1 else 0
                clear_carry(carry, node)
                gain = maximum(gain, run.score_side(keys, side, first_position, carry, level, node))
            gain = maximize_lanes(gain if is_searched else -get_infinity())
            best_gain = maximum(best_gain, gain)
            cutoff = compute_cutoff(best_gain, node)
            if gain >= cutoff:
                sync_warp()
                position = run.find_first_split(cutoff, scored_side_count) if is_searched else NO_POSITION
                order = (group << 16) + position if position != NO_POSITION else NO_POSITION
                if minimize_lanes(order) == order:
                    code = np.int32(keys[position >> 1] >> SMALL_NODE_BITS)
                    rank = chunk_rank + first_offset + group
                    missing_branch = get_missing_branch(position & 1, has_missing)
                    store_numeric_split(level, node_index, Split(rank, feature, missing_branch, code, 0, 0))
    sync_warp()
    if get_lane() == 0:
        level.splits.best_gains[node_index] = encode_float(best_gain)
