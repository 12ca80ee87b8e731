"""Adding the entries of each binned node to the bins of its pairs.

Adjacent threads read different features of one row, so the codes of a row take one memory transaction.
"""

from typing import Any

import numpy as np

from xptree.backends.cuda.bins import Pair, Plan, Wave
from xptree.backends.cuda.compiler.intrinsics import (
    declare_local_array,
    divide,
    get_shared_memory,
    jit,
    maximum,
    minimum,
    sync_block,
    view_as,
)
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Int32
from xptree.backends.cuda.random_split import MISSING_BIN, draw_numeric_threshold
from xptree.backends.cuda.specialization import RANDOM, REGRESSION, SumType
from xptree.backends.cuda.state import Entry, Level, Parameters
from xptree.backends.cuda.sums import add_to_global_sum, add_to_shared_sum
from xptree.backends.cuda.warp import get_lane, get_thread_in_block, get_warp_index

BLOCK_SIZE = 512
LOADS_IN_FLIGHT = 4
"""A thread loads this many codes before it uses one, to cover the latency of the gather."""
HASH_MULTIPLIER = np.uint32(0x9E3779B1)


def find_category_bin(wave: Wave, pair: Pair, category: Any) -> Any:
    """Return the bin of `category`, which is claimed by linear probing if the bins are a hash table."""
    if pair.bin_count > pair.category_count:
        return category
    bin_index = np.int32((np.uint64(np.uint32(category) * HASH_MULTIPLIER) * np.uint32(pair.bin_count)) >> 32)
    owner = jit.atomic_cas(wave.cursors, pair.first_bin + bin_index, -1, category)
    while (owner != -1) & (owner != category):
        bin_index = bin_index + 1 if bin_index + 1 < pair.bin_count else 0
        owner = jit.atomic_cas(wave.cursors, pair.first_bin + bin_index, -1, category)
    return bin_index


def load_code(level: Level, pair: Pair, row: Any, threshold: Any) -> Any:
    """The random splitter reads values, and its code of a numeric value is the bin."""
    if RANDOM:
        value = level.table.matrix.read_value(row, pair.feature)
        if pair.category_count > 0:
            return np.int32(value) if value == value else pair.category_count
        return np.int32(value > threshold) if value == value else MISSING_BIN
    else:
        return level.table.read_code(row, pair.feature)


def find_bin(level: Level, wave: Wave, pair: Pair, code: Any) -> Any:
    if pair.category_count > 0:
        return find_category_bin(wave, pair, minimum(code, pair.category_count))
    if RANDOM:
        return code
    else:
        return pair.find_numeric_bin(code, level.table.missing_code)


def add_to_sum(sums: Any, index: Any, addend: Any, is_shared: Any) -> None:
    if is_shared:
        add_to_shared_sum(sums, index, addend)
    else:
        add_to_global_sum(sums, index, addend)


def add_entry(sums: Any, bin_count: Any, entry: Entry, parameters: Parameters, is_shared: Any) -> None:
    """`sums` points at the entry's bin in channel 0."""
    add_to_sum(sums, entry.label * bin_count, entry.weight, is_shared)
    if REGRESSION:
        add_to_sum(sums, (2 + entry.label) * bin_count, entry.target_sum, is_shared)
    if parameters.counts_rows:
        add_to_sum(sums, (parameters.channel_count - 1) * bin_count, SumType(1), is_shared)


def add_entries(
    level: Level, wave: Wave, pair_index: Any, start: Any, stop: Any, step: Any, sums: Any, is_shared: Any
) -> None:
    """Add the entries ``range(start, stop, step)`` to the (channels, bins) `sums` of one pair."""
    pair = wave.pairs[pair_index]
    threshold = np.float64(0)
    if RANDOM:
        threshold = draw_numeric_threshold(level, wave, pair_index)
    entries = declare_local_array(Entry, LOADS_IN_FLIGHT)
    codes = declare_local_array(np.int32, LOADS_IN_FLIGHT)
    for first_index in range(start, stop, LOADS_IN_FLIGHT * step):
        for load in jit.range(LOADS_IN_FLIGHT, unroll=True):
            entries[load] = level.frontier.entries.load(minimum(first_index + load * step, stop - 1))
        for load in jit.range(LOADS_IN_FLIGHT, unroll=True):
            codes[load] = load_code(level, pair, entries[load].row, threshold)
        for load in jit.range(LOADS_IN_FLIGHT, unroll=True):
            if first_index + load * step < stop:
                bin_sums = sums + find_bin(level, wave, pair, codes[load])
                add_entry(bin_sums, pair.bin_count, entries[load], level.parameters, is_shared)


@rawkernel(BLOCK_SIZE, min_blocks=2)
def build_large_histograms(level: Level, wave: Wave, plan: Plan) -> None:
    """A block sums one tile of a large node for one group of ranks, in shared memory where the bins fit."""
    binned_index = wave.block_owners[jit.blockIdx.x]
    binned = wave.binned_nodes[binned_index]
    group_count = divide(plan.rank_count + binned.group_size - 1, binned.group_size)
    block_offset = np.int32(jit.blockIdx.x) - binned.first_block
    tile_index = divide(block_offset, group_count)
    group_rank = plan.first_rank + (block_offset - tile_index * group_count) * binned.group_size
    first_rank = maximum(group_rank, wave.first_rank)
    rank_count = minimum(group_rank + binned.group_size, wave.first_rank + wave.rank_count) - first_rank
    if rank_count <= 0:
        return
    thread = get_thread_in_block()
    shared_sums = view_as(get_shared_memory(), SumType)
    sums_per_pair = binned.shared_bin_capacity * level.parameters.channel_count
    for index in range(thread, rank_count * sums_per_pair, BLOCK_SIZE):
        shared_sums[index] = SumType(0)
    sync_block()  # cleared

    step = divide(BLOCK_SIZE, rank_count)
    entry_offset = divide(thread, rank_count)
    rank_offset = thread - entry_offset * rank_count
    first_pair = binned_index * wave.rank_count + first_rank - wave.first_rank
    pair_index = first_pair + rank_offset
    pair = wave.pairs[pair_index]
    node_start = level.frontier.starts[binned.node_index]
    start = node_start + tile_index * binned.tile_size + entry_offset
    stop = node_start + minimum((tile_index + 1) * binned.tile_size, level.frontier.sizes[binned.node_index])
    if entry_offset < step:
        if pair.bin_count <= binned.shared_bin_capacity:
            pair_sums = shared_sums + rank_offset * sums_per_pair
            add_entries(level, wave, pair_index, start, stop, step, pair_sums, True)
        else:
            global_sums = wave.get_histogram(pair, level.parameters).sums
            add_entries(level, wave, pair_index, start, stop, step, global_sums, False)
    sync_block()  # summed

    for rank_offset in range(rank_count):
        histogram = wave.get_histogram(wave.pairs[first_pair + rank_offset], level.parameters)
        if histogram.bin_count <= binned.shared_bin_capacity:
            for index in range(thread, histogram.bin_count * histogram.channel_count, BLOCK_SIZE):
                add_to_global_sum(histogram.sums, index, shared_sums[rank_offset * sums_per_pair + index])


@rawkernel(128)
def build_small_histograms(level: Level, wave: Wave, plan: Plan, small_count: Int32) -> None:
    """A warp sums one small node in global memory, for its categorical or random pairs."""
    if get_warp_index() >= small_count:
        return
    node_index = plan.small_nodes[get_warp_index()]
    start = level.frontier.starts[node_index]
    stop = start + level.frontier.sizes[node_index]
    width = minimum(wave.rank_count, 32)
    step = divide(32, width)
    entry_offset = divide(get_lane(), width)
    if entry_offset < step:
        for rank_offset in range(get_lane() - entry_offset * width, wave.rank_count, width):
            pair_index = plan.binned_indices[node_index] * wave.rank_count + rank_offset
            histogram = wave.get_histogram(wave.pairs[pair_index], level.parameters)
            if histogram.bin_count > 0:
                add_entries(level, wave, pair_index, start + entry_offset, stop, step, histogram.sums, False)
