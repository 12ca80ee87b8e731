"""Device functions for thread indices, and for reductions and scans across the 32 lanes of a warp."""

from typing import Any

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import (
    ballot,
    count_bits,
    count_leading_zeros,
    get_shared_memory,
    jit,
    maximum,
    minimum,
    shuffle,
    shuffle_up,
    shuffle_xor,
    view_as,
)


def get_thread_in_block() -> Any:
    return np.int32(jit.threadIdx.x)


def get_thread_index() -> Any:
    return np.int64(jit.blockIdx.x) * np.int64(jit.blockDim.x) + np.int64(jit.threadIdx.x)


def get_lane() -> Any:
    return get_thread_in_block() & 31


def get_warp_index() -> Any:
    return np.int32(get_thread_index() >> 5)


def get_warp_memory(word_count: Any) -> Any:
    """Return this warp's `word_count` int64 words of the block's shared memory."""
    return get_shared_memory() + (get_thread_in_block() >> 5) * word_count


def pack_words(high_word: Any, low_word: Any) -> Any:
    """Return a uint64 that orders by `high_word` and then by `low_word`, both non-negative."""
    return (np.uint64(high_word) << 32) | np.uint32(low_word)


def compute_bit_length(value: Any) -> Any:
    return 32 - count_leading_zeros(np.int32(value))


def is_true_in_any_lane(condition: Any) -> Any:
    return ballot(condition) != 0


def count_lower_lanes(lane_mask: Any) -> Any:
    """Return the number of lanes below this one that are set in `lane_mask`."""
    return count_bits(lane_mask & ((np.uint32(1) << np.uint32(get_lane())) - np.uint32(1)))


def scan_lanes(value: Any, width: Any) -> Any:
    """Return the inclusive prefix sum within aligned groups of `width` lanes, a power of two."""
    position = get_lane() & (width - 1)
    for step in jit.range(5, unroll=True):
        if (1 << step) < width:
            lower_value = shuffle_up(value, 1 << step)
            if position >= (1 << step):
                value += lower_value
    return value


def sum_lanes(value: Any) -> Any:
    for step in jit.range(5, unroll=True):
        value += shuffle_xor(value, 1 << step)
    return value


def maximize_lanes(value: Any) -> Any:
    for step in jit.range(5, unroll=True):
        value = maximum(value, shuffle_xor(value, 1 << step))
    return value


def minimize_lanes(value: Any) -> Any:
    for step in jit.range(5, unroll=True):
        value = minimum(value, shuffle_xor(value, 1 << step))
    return value


def add_atomically(array: Any, index: Any, addend: Any) -> Any:
    """Add to an int64 element and return its old value. CUDA's 64-bit atomic addition is unsigned."""
    return np.int64(jit.atomic_add(view_as(array, np.uint64), index, np.uint64(addend)))


def reserve_range(counters: Any, counter_index: Any, length: Any) -> Any:
    """Advance an int64 counter by the `length` of every lane, and return the start of this lane's range."""
    stop = scan_lanes(np.int64(length), 32)
    start = np.int64(0)
    if (get_lane() == 31) & (stop > 0):
        start = add_atomically(counters, counter_index, stop)
    return shuffle(start, 31) + stop - length
