"""Scoring the bin edges of numeric pairs, bounding the gain inside each bin, and listing the live bins."""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import BinEdge, Histogram, LiveBins, LiveRun, Pair, Wave
from xptree.backends.cuda.compiler.intrinsics import jit, maximum, minimum, shuffle, sync_warp
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.gains import compute_bin_bound, compute_gain
from xptree.backends.cuda.matrix import encode_float, get_infinity
from xptree.backends.cuda.specialization import SumType
from xptree.backends.cuda.state import ROWS, WEIGHT, Level, Node, Table
from xptree.backends.cuda.warp import (
    add_atomically,
    get_lane,
    get_warp_index,
    is_true_in_any_lane,
    maximize_lanes,
    reserve_range,
    scan_lanes,
)

LIVE_RUNS, LONG_RUNS, LIVE_KEYS, COUNTER_COUNT = range(4)
"""The elements of `LiveBins.counters`."""
MAX_SHORT_RUN = 256
"""A longer run is sorted by a thread block, and not by the warp that scores it."""


def has_missing_values(histogram: Histogram, node: Node) -> Any:
    return histogram.read(WEIGHT, histogram.bin_count - 1, node) != 0


def sum_bin(histogram: Histogram, channel: Any, bin_index: Any, node: Node) -> Any:
    """Return the sum of one bin, from a histogram of prefix sums."""
    through = BinEdge(histogram, bin_index, False).sum_left(channel, node)
    return through - BinEdge(histogram, bin_index - 1, False).sum_left(channel, node)


def may_hold_several_values(table: Table, pair: Pair, bin_index: Any) -> Any:
    min_code = pair.get_max_code(bin_index - 1, table.missing_code) + 1
    lookup_index = minimum(min_code >> table.lookup_shift, table.lookup_size - 1)
    second_code = table.second_codes[np.int64(pair.feature) * table.lookup_size + lookup_index]
    return second_code <= pair.get_max_code(bin_index, table.missing_code)


def record_gain(level: Level, wave: Wave, pair_index: Any, node_index: Any, gain: Any) -> None:
    """Raise the best gains of a pair and of its node to the highest `gain` in the warp."""
    key = encode_float(maximize_lanes(gain))
    if get_lane() == 0:
        jit.atomic_max(wave.pair_gains, pair_index, key)
        jit.atomic_max(level.splits.best_gains, node_index, key)


def convert_to_prefix_sums(histogram: Histogram) -> None:
    """The bin of the missing values is left as it is."""
    for channel in range(histogram.channel_count):
        sums = histogram.sums + channel * histogram.bin_count
        carry = SumType(0)
        for chunk_start in range(0, histogram.bin_count - 1, 32):
            bin_index = chunk_start + get_lane()
            is_bin = bin_index < histogram.bin_count - 1
            prefix_sum = carry + scan_lanes(sums[bin_index] if is_bin else SumType(0), 32)
            if is_bin:
                sums[bin_index] = prefix_sum
            carry = shuffle(prefix_sum, 31)
    sync_warp()


@rawkernel(128, min_blocks=1)
def scan_histograms(level: Level, wave: Wave) -> None:
    """A warp scans one pair."""
    pair_index = get_warp_index()
    if pair_index >= wave.binned_count * wave.rank_count:
        return
    pair = wave.pairs[pair_index]
    if (pair.category_count > 0) | (pair.bin_count == 0):
        return
    node = level.statistics.nodes[pair.node_index]
    histogram = wave.get_histogram(pair, level.parameters)
    convert_to_prefix_sums(histogram)
    side_count = level.parameters.side_count
    scored_side_count = 2 if has_missing_values(histogram, node) else 1
    best_gain = -get_infinity()
    best_bound = -get_infinity()
    for bin_index in range(get_lane(), pair.bin_count - 1, 32):
        is_occupied = sum_bin(histogram, WEIGHT, bin_index, node) != 0
        needs_bound = may_hold_several_values(level.table, pair, bin_index)
        bound = -get_infinity()
        for side in range(side_count):
            gain = -get_infinity()
            if is_occupied & (side < scored_side_count):
                edge = BinEdge(histogram, bin_index, side)
                gain = compute_gain(edge, node)
                if needs_bound:
                    previous_edge = BinEdge(histogram, bin_index - 1, side)
                    bound = maximum(bound, compute_bin_bound(previous_edge, edge, node))
            wave.edge_gains[(pair.first_bin + bin_index) * side_count + side] = gain
            best_gain = maximum(best_gain, gain)
        wave.bounds[pair.first_bin + bin_index] = bound
        best_bound = maximum(best_bound, bound)
    record_gain(level, wave, pair_index, pair.node_index, best_gain)
    best_bound = maximize_lanes(best_bound)
    if get_lane() == 0:
        wave.pair_bounds[pair_index] = best_bound


def is_live(bound: Any, level: Level, node_index: Any) -> Any:
    cutoff = level.splits.get_best_gain(node_index) - level.statistics.nodes[node_index].slack
    return (bound >= cutoff) & (bound > -get_infinity())


@rawkernel(128)
def mark_live_bins(level: Level, wave: Wave, live: LiveBins) -> None:
    """A warp reserves keys for the live bins of one pair. Without `counts_rows`, the weight bounds them."""
    pair_index = get_warp_index()
    if pair_index >= wave.binned_count * wave.rank_count:
        return
    pair = wave.pairs[pair_index]
    if not is_true_in_any_lane(is_live(wave.pair_bounds[pair_index], level, pair.node_index)):
        if get_lane() == 0:
            wave.pair_bounds[pair_index] = -get_infinity()
        return
    node = level.statistics.nodes[pair.node_index]
    histogram = wave.get_histogram(pair, level.parameters)
    for chunk_start in range(0, pair.bin_count, 32):
        bin_index = chunk_start + get_lane()
        capacity = np.int32(0)
        if bin_index < pair.bin_count - 1:
            if is_live(wave.bounds[pair.first_bin + bin_index], level, pair.node_index):
                channel = ROWS if level.parameters.counts_rows else WEIGHT
                capacity = np.int32(minimum(sum_bin(histogram, channel, bin_index, node), SumType(node.size)))
        cursor = np.int32(-1)
        if is_true_in_any_lane(capacity > 1):
            start = np.int32(reserve_range(live.counters, LIVE_KEYS, capacity if capacity > 1 else 0))
            run_index = np.int32(reserve_range(live.counters, LIVE_RUNS, np.int32(capacity > 1)))
            if capacity > 1:
                cursor = start
                live.runs[run_index] = LiveRun(pair_index, bin_index, start)
            if capacity > MAX_SHORT_RUN:
                live.long_runs[add_atomically(live.counters, LONG_RUNS, 1)] = run_index
        if bin_index < pair.bin_count:
            wave.cursors[pair.first_bin + bin_index] = cursor
