"""Gathering the entries of the live bins, sorting each bin, and scoring the splits inside it."""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import NOT_BINNED, BinEdge, LiveBins, LiveRun, Wave
from xptree.backends.cuda.compiler.intrinsics import (
    ballot,
    count_bits,
    count_leading_zeros,
    declare_local_array,
    divide,
    jit,
    maximum,
    minimum,
    sync_warp,
)
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Int32
from xptree.backends.cuda.gains import count_channels, get_carry, get_channel
from xptree.backends.cuda.histogram import LOADS_IN_FLIGHT
from xptree.backends.cuda.matrix import get_infinity
from xptree.backends.cuda.scan import MAX_SHORT_RUN, has_missing_values, record_gain
from xptree.backends.cuda.sorted_scan import SortedRun
from xptree.backends.cuda.sorting import sort_keys
from xptree.backends.cuda.state import Level, Tile
from xptree.backends.cuda.warp import (
    get_lane,
    get_thread_in_block,
    get_warp_index,
    maximize_lanes,
    pack_words,
)

SORT_BLOCK_SIZE = 512


def find_set_bit(mask: Any, skipped_count: Any) -> Any:
    """Return the position of the lowest set bit of `mask` after `skipped_count` lower ones."""
    for _ in range(skipped_count):
        mask &= mask - np.uint32(1)
    return 31 - count_leading_zeros(np.int32(mask & ~(mask - np.uint32(1))))


def gather_pair(level: Level, wave: Wave, live: LiveBins, pair_index: Any, tile: Tile, step: Any) -> None:
    pair = wave.pairs[pair_index]
    cursors = wave.cursors + pair.first_bin
    codes = declare_local_array(np.int32, LOADS_IN_FLIGHT)
    for first_index in range(tile.start, tile.stop, LOADS_IN_FLIGHT * step):
        for load in jit.range(LOADS_IN_FLIGHT, unroll=True):
            row = level.frontier.entries.get_row(minimum(first_index + load * step, tile.stop - 1))
            codes[load] = level.table.read_code(row, pair.feature)
        for load in jit.range(LOADS_IN_FLIGHT, unroll=True):
            index = first_index + load * step
            bin_index = pair.find_numeric_bin(codes[load], level.table.missing_code)
            if (index < tile.stop) & (cursors[bin_index] >= 0):
                live.keys[jit.atomic_add(cursors, bin_index, 1)] = pack_words(codes[load], index)


@rawkernel(256)
def gather_live_entries(level: Level, wave: Wave, live: LiveBins) -> None:
    """A warp reads one tile. Adjacent lanes read different live features of one row."""
    tile = level.frontier.get_tile()
    binned_index = wave.binned_indices[tile.node_index]
    if (tile.start == tile.stop) | (binned_index == NOT_BINNED):
        return
    for first_offset in range(0, wave.rank_count, 32):
        first_pair = binned_index * wave.rank_count + first_offset
        is_pair = first_offset + get_lane() < wave.rank_count
        live_pairs = ballot(wave.pair_bounds[first_pair + get_lane()] > -get_infinity() if is_pair else False)
        if live_pairs != 0:
            live_count = count_bits(live_pairs)
            step = divide(32, live_count)
            entry_offset = divide(get_lane(), live_count)
            if entry_offset < step:
                pair_index = first_pair + find_set_bit(live_pairs, get_lane() - entry_offset * live_count)
                lane_tile = Tile(tile.node_index, tile.start + entry_offset, tile.stop)
                gather_pair(level, wave, live, pair_index, lane_tile, step)


def count_run_keys(wave: Wave, run: LiveRun) -> Any:
    return wave.cursors[wave.pairs[run.pair_index].first_bin + run.bin_index] - run.start


def describe_live_run(level: Level, wave: Wave, live: LiveBins, run: LiveRun) -> Any:
    side_count = level.parameters.side_count
    gains = live.gains + np.int64(run.start) * side_count
    return SortedRun(count_run_keys(wave, run), 32, 32, 0, gains, side_count)


@rawkernel(SORT_BLOCK_SIZE)
def sort_long_runs(wave: Wave, live: LiveBins) -> None:
    run = live.runs[live.long_runs[jit.blockIdx.x]]
    if count_run_keys(wave, run) > MAX_SHORT_RUN:
        sort_keys(live.keys + run.start, count_run_keys(wave, run), get_thread_in_block(), SORT_BLOCK_SIZE)


@rawkernel(128, min_blocks=1)
def score_live_runs(level: Level, wave: Wave, live: LiveBins, run_count: Int32) -> None:
    """A warp scores one run, and replaces the bound of its bin with its best gain."""
    run_index = get_warp_index()
    if run_index >= run_count:
        return
    run = live.runs[run_index]
    pair = wave.pairs[run.pair_index]
    node = level.statistics.nodes[pair.node_index]
    histogram = wave.get_histogram(pair, level.parameters)
    sorted_run = describe_live_run(level, wave, live, run)
    keys = live.keys + run.start
    if sorted_run.count <= MAX_SHORT_RUN:
        sort_keys(keys, sorted_run.count, get_lane(), 32)
    carry = get_carry(level.parameters)
    best_gain = -get_infinity()
    for side in range(2 if has_missing_values(histogram, node) else 1):
        for index in range(get_lane(), count_channels(node), 32):
            channel = get_channel(index, node)
            carry[channel] = BinEdge(histogram, run.bin_index - 1, side).sum_left(channel, node)
        sync_warp()
        best_gain = maximum(best_gain, sorted_run.score_side(keys, side, 0, carry, level, node))
    record_gain(level, wave, run.pair_index, pair.node_index, best_gain)
    best_gain = maximize_lanes(best_gain)
    if get_lane() == 0:
        wave.bounds[pair.first_bin + run.bin_index] = best_gain
        wave.run_indices[pair.first_bin + run.bin_index] = run_index
