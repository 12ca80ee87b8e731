"""The random splitter on numeric features: one threshold per pair, drawn between the node's extremes."""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import NOT_BINNED, BinEdge, Pair, Wave
from xptree.backends.cuda.compiler.intrinsics import divide, jit, maximum, minimum, shuffle_xor
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.gains import compute_gain
from xptree.backends.cuda.matrix import decode_float, encode_float, get_infinity
from xptree.backends.cuda.state import Level
from xptree.backends.cuda.warp import compute_bit_length, get_lane, get_thread_index
from xptree.kernels.rng import derive_threshold_seed, interpolate_threshold, uniform_mantissa

LEFT_BIN, RIGHT_BIN, MISSING_BIN = range(3)


def get_pair_seed(level: Level, pair: Pair) -> Any:
    return derive_threshold_seed(level.frontier.seeds[pair.node_index], np.int64(pair.feature))


def draw_threshold(seed: Any, min_value: Any, max_value: Any) -> Any:
    return interpolate_threshold(min_value, max_value, np.float64(uniform_mantissa(seed)))


def draw_numeric_threshold(level: Level, wave: Wave, pair_index: Any) -> Any:
    """Return inf if the pair has fewer than two distinct values: only missing values can then go right."""
    max_value = decode_float(wave.extremes[2 * np.int64(pair_index)])
    min_value = -decode_float(wave.extremes[2 * np.int64(pair_index) + 1])
    threshold = draw_threshold(get_pair_seed(level, wave.pairs[pair_index]), min_value, max_value)
    return threshold if min_value < max_value else get_infinity()


@rawkernel(128)
def find_pair_extremes(level: Level, wave: Wave) -> None:
    """A warp reads one tile. Adjacent lanes read different features of one row."""
    tile = level.frontier.get_tile()
    binned_index = wave.binned_indices[tile.node_index]
    if (tile.start == tile.stop) | (binned_index == NOT_BINNED):
        return
    width = 1 << minimum(compute_bit_length(wave.rank_count - 1), 5)
    for first_offset in range(0, wave.rank_count, width):
        rank_offset = first_offset + (get_lane() & (width - 1))
        pair_index = binned_index * wave.rank_count + minimum(rank_offset, wave.rank_count - 1)
        feature = wave.pairs[pair_index].feature
        max_value = -get_infinity()
        min_value = get_infinity()
        for index in range(tile.start + divide(get_lane(), width), tile.stop, divide(32, width)):
            # CUDA's minimum and maximum ignore NaN.
            value = level.table.matrix.read_value(level.frontier.entries.get_row(index), feature)
            max_value = maximum(max_value, value)
            min_value = minimum(min_value, value)
        for step in jit.range(5, unroll=True):
            if (1 << step) >= width:
                max_value = maximum(max_value, shuffle_xor(max_value, 1 << step))
                min_value = minimum(min_value, shuffle_xor(min_value, 1 << step))
        if get_lane() < width:
            jit.atomic_max(wave.extremes, 2 * np.int64(pair_index), encode_float(max_value))
            jit.atomic_max(wave.extremes, 2 * np.int64(pair_index) + 1, encode_float(-min_value))


@rawkernel(128, min_blocks=1)
def score_random_splits(level: Level, wave: Wave) -> None:
    """A thread scores the edges of the three bins of one pair, as `scan_histograms` does for many."""
    pair_index = get_thread_index()
    if pair_index >= np.int64(wave.binned_count) * wave.rank_count:
        return
    pair = wave.pairs[pair_index]
    if pair.category_count > 0:
        return
    node = level.statistics.nodes[pair.node_index]
    histogram = wave.get_histogram(pair, level.parameters)
    for channel in range(histogram.channel_count):
        histogram.sums[channel * pair.bin_count + RIGHT_BIN] += histogram.read_stored(channel, LEFT_BIN)
    best_gain = -get_infinity()
    side_count = level.parameters.side_count
    for index in range(MISSING_BIN * side_count):
        bin_index = divide(index, side_count)
        gain = compute_gain(BinEdge(histogram, bin_index, index > bin_index * side_count), node)
        wave.edge_gains[pair.first_bin * side_count + index] = gain
        best_gain = maximum(best_gain, gain)
    wave.pair_gains[pair_index] = encode_float(best_gain)
    jit.atomic_max(level.splits.best_gains, pair.node_index, encode_float(best_gain))
