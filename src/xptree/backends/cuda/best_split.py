"""The tie rule: the split is the first candidate within the node's tolerance of its best gain.

Ranks are searched in descending order, and a rank replaces the node's split whenever it has a candidate
within the tolerance of the best gain so far. The last rank to do so is at or before the rank of the best
gain, so it was compared with the final cutoff. No list of candidates has to be kept.
"""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import LiveBins, Pair, Wave
from xptree.backends.cuda.compiler.intrinsics import maximum
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.matrix import decode_float, get_infinity
from xptree.backends.cuda.random_split import LEFT_BIN, draw_numeric_threshold
from xptree.backends.cuda.refine import describe_live_run
from xptree.backends.cuda.scan import has_missing_values
from xptree.backends.cuda.sorted_scan import NO_POSITION
from xptree.backends.cuda.specialization import RANDOM
from xptree.backends.cuda.state import NO_RANK, Level, Node, Split
from xptree.backends.cuda.warp import get_lane, get_warp_index, minimize_lanes
from xptree.table.midpoint import MAX_FLOAT64
from xptree.tree import ALL_BRANCHES


def compute_cutoff(best_gain: Any, node: Node) -> Any:
    """The cutoff is finite, so that an invalid candidate never reaches it."""
    return maximum(best_gain - node.tolerance, -MAX_FLOAT64)


def store_numeric_split(level: Level, node_index: Any, split: Split) -> None:
    if split.rank < level.splits.records[node_index].rank:
        level.splits.records[node_index] = split


def get_missing_branch(side: Any, has_missing: Any) -> Any:
    """`side` is 1 if missing values go left."""
    return 1 - side if has_missing else ALL_BRANCHES


def find_first_pair(level: Level, wave: Wave, binned_index: Any) -> Any:
    """Return the index of the node's first pair that reaches the cutoff and precedes its split, or -1."""
    if binned_index >= wave.binned_count:
        return -1
    node_index = wave.binned_nodes[binned_index].node_index
    cutoff = compute_cutoff(level.splits.get_best_gain(node_index), level.statistics.nodes[node_index])
    first_offset = np.int32(NO_RANK)
    for rank_offset in range(get_lane(), wave.rank_count, 32):
        if decode_float(wave.pair_gains[binned_index * wave.rank_count + rank_offset]) >= cutoff:
            first_offset = rank_offset
            break
    is_earlier = first_offset < level.splits.records[node_index].rank - wave.first_rank
    first_offset = minimize_lanes(first_offset if is_earlier else NO_RANK)
    return binned_index * wave.rank_count + first_offset if first_offset != NO_RANK else -1


def find_first_edge(level: Level, wave: Wave, pair: Pair, cutoff: Any) -> Any:
    """Return the minimum ``bin * 2 + side`` among the bin edges that reach `cutoff`."""
    side_count = level.parameters.side_count
    first_edge = np.int32(NO_POSITION)
    for bin_index in range(get_lane(), pair.bin_count - 1, 32):
        for side in range(side_count):
            gain = wave.edge_gains[(pair.first_bin + bin_index) * side_count + side]
            if (gain >= cutoff) & (first_edge == NO_POSITION):
                first_edge = bin_index * 2 + side
    return minimize_lanes(first_edge)


def find_first_live_bin(wave: Wave, pair: Pair, cutoff: Any) -> Any:
    first_bin = np.int32(NO_POSITION)
    for bin_index in range(get_lane(), pair.bin_count - 1, 32):
        index = pair.first_bin + bin_index
        if (wave.cursors[index] >= 0) & (wave.bounds[index] >= cutoff):
            first_bin = bin_index
            break
    return minimize_lanes(first_bin)


@rawkernel(128)
def select_numeric_splits(level: Level, wave: Wave, live: LiveBins) -> None:
    """A warp finds the first candidate of one binned node, among the bin edges and inside the live bins."""
    pair_index = find_first_pair(level, wave, get_warp_index())
    if pair_index < 0:
        return
    pair = wave.pairs[pair_index]
    if pair.category_count > 0:
        return
    node = level.statistics.nodes[pair.node_index]
    cutoff = compute_cutoff(level.splits.get_best_gain(pair.node_index), node)
    has_missing = has_missing_values(wave.get_histogram(pair, level.parameters), node)
    first_edge = find_first_edge(level, wave, pair, cutoff)
    side = first_edge & 1
    code = np.int32(0)
    threshold = np.float64(0)
    if RANDOM:
        is_drawn = first_edge >> 1 == LEFT_BIN
        threshold = draw_numeric_threshold(level, wave, pair_index) if is_drawn else get_infinity()
    else:
        if first_edge != NO_POSITION:
            code = pair.get_max_code(first_edge >> 1, level.table.missing_code)
        if wave.pair_bounds[pair_index] > -get_infinity():
            live_bin = find_first_live_bin(wave, pair, cutoff)
            if live_bin <= first_edge >> 1:
                run = live.runs[wave.run_indices[pair.first_bin + live_bin]]
                sorted_run = describe_live_run(level, wave, live, run)
                position = minimize_lanes(sorted_run.find_first_split(cutoff, 2 if has_missing else 1))
                code = np.int32(live.keys[run.start + (position >> 1)] >> 32)
                side = position & 1
    if get_lane() == 0:
        rank = wave.first_rank + pair_index - get_warp_index() * wave.rank_count
        split = Split(rank, pair.feature, get_missing_branch(side, has_missing), code, 0, threshold)
        store_numeric_split(level, pair.node_index, split)
