"""Frequent values of a feature with estimated codes, such as zeros, sentinels and clipped readings.

Each gets a code of its own, in the middle of a range of unused codes that grows with its frequency. Its
histogram bin then usually holds no other value, so it has no threshold inside and is never refined.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, as_int64s
from xptree.backends.numba.intrinsics.simd_ops import float64_to_bits, load, maximum, reduce_max, where
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.state import MISSING
from xptree.backends.numba.state.data import Feature
from xptree.backends.numba.state.search import Histogram

xp: Any = np

MAX_FREQUENT_VALUES = 8
MIN_FREQUENCY = 1 / 64
"""A value this frequent gets more than 2 * `EXACT_BITS` unused codes."""
MAX_UNUSED_FRACTION = 0.75
HASH_BITS = 10
EXACT_BITS = 0xFF
"""An estimated code has all these bits set only if it stands for one value: a frequent one, or NaN."""


@inline
def is_exact_code(code: Any) -> Any:
    return code & EXACT_BITS == EXACT_BITS


@inline
def is_single_value(info: Feature, code: int) -> Any:
    """Return whether all entries with `code` have the same value."""
    return info.is_exact or code == MISSING or (info.n_frequent > 0 and is_exact_code(code))


@inline
def hash_value(value: float, n_bits: int) -> Any:
    bits = float64_to_bits(value)
    return (xp.multiply(bits ^ (bits >> 32), -0x61C8864680B583EB) >> (64 - n_bits)) & ((1 << n_bits) - 1)


def find_frequent_values(
    info: Feature, sample: Float64s, n: int, counts: Int32s, candidates: Float64s
) -> int:
    """Fill ``info.frequent`` in ascending order, except for the codes. Return the number of unused codes."""
    for slot in range(1 << HASH_BITS):
        counts[slot] = 0
    # A majority vote per hash slot. A frequent value far outnumbers the others in its slot.
    for i in range(n):
        slot, bits = hash_value(sample[i] + 0.0, HASH_BITS), float64_to_bits(sample[i] + 0.0)
        candidate = as_int64s(candidates)[slot] = where(counts[slot] == 0, bits, as_int64s(candidates)[slot])
        counts[slot] += where(candidate == bits, 1, -1)
    min_count, n_frequent, total_count = max(n * MIN_FREQUENCY, 2.0), MAX_FREQUENT_VALUES + 1, 0
    while n_frequent > MAX_FREQUENT_VALUES:
        n_frequent, total_count = 0, 0
        for slot in range(1 << HASH_BITS):
            if counts[slot] >= min_count:
                counts[n_frequent], candidates[n_frequent] = counts[slot], candidates[slot]
                n_frequent, total_count = n_frequent + 1, total_count + counts[slot]
        for slot in range(n_frequent, 1 << HASH_BITS if n_frequent > MAX_FREQUENT_VALUES else 0):
            counts[slot] = 0
        min_count *= 1.5
    codes_per_count, n_unused = MISSING / max(n, total_count / MAX_UNUSED_FRACTION, 1), 0
    for i in range(n_frequent):
        rank = 0
        for j in range(n_frequent):
            rank += candidates[j] < candidates[i]
        frequent = info.frequent[rank]
        frequent.value, frequent.n_codes = candidates[i], int(counts[i] * codes_per_count)
        n_unused += frequent.n_codes
    info.n_frequent = n_frequent
    return n_unused


@inline
def insert_frequent_codes(info: Feature, value: Any, estimate: Any) -> Any:
    """Return the codes of a vector of values, given an `estimate` that ignores the frequent values."""
    code = estimate
    for i in range(info.n_frequent):
        code += where(value > info.frequent[i].value, estimate * 0 + info.frequent[i].n_codes, 0)
    code = where(is_exact_code(code), code - 1, code)
    for i in range(info.n_frequent):
        code = where(value == info.frequent[i].value, info.frequent[i].code, code)
    return where(value != value, MISSING, code)


@inline
def get_frequent_value(info: Feature, code: int) -> float:
    """Return the frequent value that has `code`, or NaN."""
    value = np.nan
    for i in range(info.n_frequent):
        value = where(info.frequent[i].code == code, info.frequent[i].value, value)
    return value


def clear_frequent_bounds(info: Feature, histogram: Histogram) -> None:
    """Set the bound of each bin of a `SHIFTED` histogram that holds only a frequent value to -inf."""
    min_code, max_code, shift = histogram.min_code, histogram.max_code, histogram.shift
    for i in range(info.n_frequent):
        frequent = info.frequent[i]
        index = (frequent.code - min_code) >> shift
        low, high = min_code + (index << shift), min(min_code + ((index + 1) << shift) - 1, max_code)
        # The next higher value may have been moved down by one, off an exact code.
        is_alone = low > frequent.first_code and high < frequent.first_code + frequent.n_codes - 1
        if is_alone and min_code <= frequent.code <= max_code:
            histogram.bounds[index] = -np.inf
    max_bound = load(histogram.bounds)
    for start in range(LANES, histogram.n_bins, LANES):
        max_bound = maximum(max_bound, load(histogram.bounds + start))
    histogram.max_bound = reduce_max(max_bound)
