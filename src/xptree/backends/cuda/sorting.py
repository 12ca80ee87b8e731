"""A bitonic sort of integer keys in shared or global memory, by one warp or one block.

Every comparison of this network is ascending, so padding to a power of two needs no storage.
"""

from typing import Any

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import jit, maximum, minimum, shuffle_xor, sync_block, sync_warp
from xptree.backends.cuda.warp import get_lane


def exchange_lanes(key: Any, partner_mask: Any, direction_bit: Any) -> Any:
    partner_key = shuffle_xor(key, partner_mask)
    return minimum(key, partner_key) if (get_lane() & direction_bit) == 0 else maximum(key, partner_key)


def sort_lanes(key: Any, width: Any) -> Any:
    """Sort the keys in the registers of aligned groups of `width` lanes, a power of two."""
    for stage in jit.range(5, unroll=True):
        if (1 << stage) < width:
            key = exchange_lanes(key, (2 << stage) - 1, 1 << stage)
            for step in jit.range(3, -1, -1, unroll=True):
                if step < stage:
                    key = exchange_lanes(key, 1 << step, 1 << step)
    return key


def load_padded_key(keys: Any, index: Any, count: Any) -> Any:
    """Return ``keys[index]``, or the largest key if `index` is past `count`. Keys are unsigned."""
    key = keys[minimum(index, count - 1)]
    return key if index < count else key | ~key


def synchronize_threads(thread_count: Any) -> None:
    if thread_count > 32:
        sync_block()
    else:
        sync_warp()


def exchange_in_memory(
    keys: Any, count: Any, distance: Any, partner_mask: Any, thread: Any, thread_count: Any
) -> None:
    """Order each key whose index has the bit `distance` clear with the key at ``index ^ partner_mask``."""
    pair = thread
    low = ((pair & -distance) << 1) | (pair & (distance - 1))
    while low < count:
        high = low ^ partner_mask
        if high < count:
            low_key = keys[low]
            high_key = keys[high]
            keys[low] = minimum(low_key, high_key)
            keys[high] = maximum(low_key, high_key)
        pair += thread_count
        low = ((pair & -distance) << 1) | (pair & (distance - 1))
    synchronize_threads(thread_count)


def merge_chunks(keys: Any, count: Any, thread: Any, thread_count: Any) -> None:
    """Finish sorting `keys`, whose chunks of 32 are sorted and visible to all threads."""
    sorted_length = np.int32(32)
    while sorted_length < count:
        exchange_in_memory(keys, count, sorted_length, 2 * sorted_length - 1, thread, thread_count)
        distance = sorted_length >> 1
        while distance >= 32:
            exchange_in_memory(keys, count, distance, distance, thread, thread_count)
            distance >>= 1
        for chunk_start in range(thread & -32, count, thread_count):
            index = chunk_start + get_lane()
            key = load_padded_key(keys, index, count)
            for step in jit.range(4, -1, -1, unroll=True):
                key = exchange_lanes(key, 1 << step, 1 << step)
            if index < count:
                keys[index] = key
        synchronize_threads(thread_count)
        sorted_length <<= 1


def sort_keys(keys: Any, count: Any, thread: Any, thread_count: Any) -> None:
    """Sort ``keys[:count]`` with the 32 threads of a warp, or with all the threads of a block."""
    synchronize_threads(thread_count)
    for chunk_start in range(thread & -32, count, thread_count):
        index = chunk_start + get_lane()
        key = sort_lanes(load_padded_key(keys, index, count), 32)
        if index < count:
            keys[index] = key
    synchronize_threads(thread_count)
    merge_chunks(keys, count, thread, thread_count)


def count_keys_below(keys: Any, count: Any, limit: Any) -> Any:
    """Return the number of elements of the ascending ``keys[:count]`` that are less than `limit`."""
    low = np.int32(0)
    high = np.int32(count)
    while low < high:
        middle = low + ((high - low) >> 1)
        if keys[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low
