"""Stable sorts of int32 items by float64 key or 16-bit code, and of a node's entries by a feature."""

import numpy as np

from xptree.backends.numba.frequent_values import is_exact_code
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int32s,
    Int64s,
    Uint16s,
    as_int64s,
    as_uint16s,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_code,
    broadcast_integer,
    get_lane_indices,
    load,
    load_codes,
    store,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.row_blocks import get_code, get_value
from xptree.backends.numba.state import MISSING
from xptree.backends.numba.state.search import Histogram
from xptree.backends.numba.state.thread import ThreadState

MAX_RANK_SORTED = 320
"""Up to this many codes, comparing all pairs is faster than a radix sort."""
RUN_LENGTH = 32
"""Runs of this length are sorted without branches, by counting the smaller keys, and then merged."""


def sort_by_key(keys: Float64s, items: Int32s, n: int, temp_keys: Float64s, temp_items: Int32s) -> None:
    for start in range(0, n, RUN_LENGTH):
        sort_run(keys + start, items + start, min(RUN_LENGTH, n - start), temp_keys, temp_items)
    width = RUN_LENGTH
    while width < n:
        for start in range(0, n - width, 2 * width):
            merge_runs(keys + start, items + start, width, min(2 * width, n - start), temp_keys, temp_items)
        width *= 2


@inline
def sort_run(keys: Float64s, items: Int32s, n: int, temp_keys: Float64s, temp_items: Int32s) -> None:
    ranks = temp_items + RUN_LENGTH
    for start in range(0, n, LANES):
        key, index, rank = load(keys + start), get_lane_indices() + start, broadcast_integer(0)
        for j in range(n):
            rank = where((key > keys[j]) | ((key == keys[j]) & (index > j)), rank + 1, rank)
        store(ranks + start, rank)
        store(temp_keys + start, key)
        store(temp_items + start, load(items + start))
    for i in range(n):
        keys[ranks[optimization_barrier(i)]], items[ranks[i]] = temp_keys[i], temp_items[i]


def merge_runs(
    keys: Float64s, items: Int32s, middle: int, n: int, temp_keys: Float64s, temp_items: Int32s
) -> None:
    if keys[middle - 1] <= keys[middle]:
        return
    for i in range(middle):
        temp_keys[i], temp_items[i] = keys[i], items[i]
    low, high = 0, middle
    while low < middle and high < n:
        index, takes_high = low + high - middle, keys[high] < temp_keys[low]
        keys[index] = where(takes_high, keys[high], temp_keys[low])
        items[index] = where(takes_high, items[high], temp_items[low])
        low, high = low + 1 - takes_high, high + takes_high
    for i in range(low, middle):
        keys[i + n - middle], items[i + n - middle] = temp_keys[i], temp_items[i]


def sort_by_code(codes: Int32s, items: Int32s, n: int, temp: Int32s, counts: Int64s) -> None:
    """Sort `items` by ``codes[item]``. `temp` and `counts` are scratch."""
    if n <= MAX_RANK_SORTED:
        return rank_sort_by_code(codes, items, n, temp, as_uint16s(counts))
    for shift in range(0, 16, 8):
        for digit in range(257):
            counts[digit] = 0
        for i in range(n):
            counts[(codes[items[i]] >> shift & 255) + 1] += 1
        for digit in range(256):
            counts[digit + 1] += counts[digit]
        for i in range(n):
            digit = codes[items[i]] >> shift & 255
            temp[counts[digit]] = items[i]
            counts[digit] += 1
        items, temp = temp, items


@inline
def rank_sort_by_code(codes: Int32s, items: Int32s, n: int, temp: Int32s, keys: Uint16s) -> None:
    ranks, n_ties = keys + MAX_RANK_SORTED, keys + 2 * MAX_RANK_SORTED
    for i in range(n):
        keys[i], temp[i], n_ties[i] = codes[items[optimization_barrier(i)]], items[i], 0
    for start in range(0, n, CODE_LANES):
        key, rank = load_codes(keys + start), broadcast_code(0)
        for j in range(n):
            rank = where(key > keys[j], rank + 1, rank)
        store(ranks + start, rank)
    for i in range(n):
        items[ranks[i] + n_ties[ranks[i]]] = temp[i]
        n_ties[ranks[i]] += 1


def sort_entries(state: ThreadState, root: Histogram) -> int:
    """Sort the entries by value into ``sort.entries``, missing last, and return the non-missing count.

    ``state.branches`` receives each entry's code, and ``sort.keys`` the sorted values, inf for a unique code.
    """
    order, codes, keys, n_non_missing = state.sort.entries, state.branches, state.sort.keys, 0
    for i in range(state.node.size):
        code = get_code(state, root, i)
        order[i], codes[i], keys[i] = i, code, np.inf
        n_non_missing += code != MISSING
    sort_by_code(codes, order, state.node.size, state.scratch, as_int64s(state.sort.temp_keys))
    if not state.features[root.feature].is_exact:
        sort_equal_codes(state, root.feature, n_non_missing)
    append_non_missing(state, n_non_missing)
    return n_non_missing


@inline
def sort_equal_codes(state: ThreadState, feature: int, n: int) -> None:
    """Sort each run of equal codes by value. All values are read first, so that cache misses overlap."""
    order, codes, keys = state.sort.entries, state.branches, state.sort.keys
    has_frequent = state.features[feature].n_frequent > 0
    code, ties, n_ties = codes[order[0]], order + state.node.size, 0
    for i in range(n - 1):
        previous, code, ties[n_ties] = code, codes[order[i + 1]], i
        n_ties += (code == previous) & (not has_frequent or not is_exact_code(code))
    for k in range(n_ties):
        i = ties[optimization_barrier(k)]
        keys[i], keys[i + 1] = get_value(state, order[i], feature), get_value(state, order[i + 1], feature)
    k = 0
    while k < n_ties:
        i, size, k = ties[k], 2, k + 1
        while k < n_ties and ties[k] == i + size - 1:
            size, k = size + 1, k + 1
        if size > 2:
            sort_by_key(keys + i, order + i, size, state.sort.temp_keys, state.scratch)
        else:
            low, high = i + (keys[i + 1] < keys[i]), i + (keys[i + 1] >= keys[i])
            keys[i], keys[i + 1], order[i], order[i + 1] = keys[low], keys[high], order[low], order[high]


def append_non_missing(state: ThreadState, n_non_missing: int) -> None:
    """Extend ``sort.entries``, so that from index `n_non_missing` it lists the missing entries first."""
    for i in range(n_non_missing if n_non_missing < state.node.size else 0):
        state.sort.entries[state.node.size + i] = state.sort.entries[i]
