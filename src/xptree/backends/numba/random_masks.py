"""Drawing the random thresholds of eight features, between their minima and maxima in the node.

An entry's 16-bit *mask* has bit ``lane`` set if that feature's threshold sends it left, and bit ``8 + lane``
if its value is missing. A value is read only where its code does not decide the comparison.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.binning import compute_log_code
from xptree.backends.numba.category_bitset import MAX_BITSET_CATEGORIES, build_bitset, is_in_bitset
from xptree.backends.numba.frequent_values import get_frequent_value
from xptree.backends.numba.histogram import find_code_range
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Uint16s
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_mask,
    broadcast_code,
    get_lane_indices,
    load,
    load_codes,
    mask_first_code_lanes,
    mask_to_bits,
    maximum,
    minimum,
    store,
    to_float64,
    to_int64,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.node_statistics import find_min_max
from xptree.backends.numba.row_blocks import (
    gather_codes,
    get_feature_codes,
    get_value,
    is_constant,
    mark_constant,
)
from xptree.backends.numba.state import MISSING
from xptree.backends.numba.state.data import Feature
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.rng import (
    MISSING_CATEGORY,
    derive_threshold_seed,
    interpolate_threshold,
    splitmix64,
    uniform_mantissa,
)


@inline
def draw_category_keys(seed: Any, categories: Any, missing: int) -> Any:
    """Return a random key per category, `missing` included. A threshold on the keys gives a random subset."""
    streams = where(categories == missing, MISSING_CATEGORY, categories)
    return to_float64(uniform_mantissa(splitmix64(seed, streams)))


@inline
def draw_value_keys(seed: Any, values: Any) -> Any:
    """`draw_category_keys` for categories as floats, where NaN is missing."""
    return draw_category_keys(seed, to_int64(maximum(values, MISSING_CATEGORY)), MISSING_CATEGORY)


@inline
def draw_threshold(seed: Any, low: Any, high: Any) -> Any:
    return interpolate_threshold(low, high, to_float64(uniform_mantissa(seed)))


@inline
def get_mask_stride(n_entries: int) -> int:
    """Round up to full vectors, with at least one vector past the last entry."""
    return (n_entries + 2 * CODE_LANES - 1) & -CODE_LANES


def draw_masks(state: ThreadState, features: Int32s, n_features: int, masks: Uint16s) -> Any:
    """Fill `masks`. Return the thresholds, the maxima and a bit per numeric feature with missing values.

    All ranges are found first, so that the cache misses of their values overlap.
    """
    node, n, buffer, lows = state.node, state.node.size, state.random.codes, state.random.ranges
    highs, thresholds, stride, numeric, missing = lows + LANES, lows + 2 * LANES, get_mask_stride(n), 0, 0
    for i in range(0, n, CODE_LANES):
        store(masks + i, broadcast_code(0))
    for lane in range(n_features):
        feature = features[lane]
        lows[lane], highs[lane] = np.inf, -np.inf
        if is_constant(state, feature):
            continue
        codes = gather_codes(state, feature, buffer + lane * stride)
        if state.features[feature].n_categories:
            lows[lane], highs[lane] = set_category_bits(state, feature, codes, 1 << lane, masks)
            continue
        min_code, max_code, has_missing = find_code_range(codes, n)
        if min_code <= max_code:
            lows[lane], highs[lane] = find_value_range(state, feature, codes, min_code, max_code)
            numeric, missing = numeric | 1 << lane, missing | has_missing << lane
    seeds = derive_threshold_seed(node.seed, load(features))
    store(thresholds, draw_threshold(seeds, load(lows), load(highs)))
    for lane in range(n_features):
        feature = features[lane]
        if lows[lane] >= highs[lane] and not missing >> lane & 1:
            mark_constant(state, feature)
        elif numeric >> lane & 1:
            codes = get_feature_codes(node.block, feature) if node.is_contiguous else buffer + lane * stride
            set_numeric_bits(state, feature, codes, thresholds[lane], 1 << lane, masks)
    return load(thresholds), load(highs), missing


@inline
def find_value_range(state: ThreadState, feature: int, codes: Uint16s, min_code: int, max_code: int) -> Any:
    info, n = state.features[feature], state.node.size
    if info.values:
        return info.values[min_code], info.values[max_code]
    # A frequent value need not be read, which leaves the entries of the other code, or none.
    first, last = get_frequent_value(info, min_code), get_frequent_value(info, max_code)
    low, high = minimum(first, minimum(last, np.inf)), maximum(first, maximum(last, -np.inf))
    min_code, max_code = where(first == first, max_code, min_code), where(last == last, min_code, max_code)
    for start in range(0, 0 if first == first and last == last else n, CODE_LANES):
        code = load_codes(codes + start)
        found = mask_to_bits(((code == min_code) | (code == max_code)) & mask_first_code_lanes(n - start))
        while found:
            value, found = get_value(state, start + trailing_zeros(found), feature), found & (found - 1)
            low, high = minimum(value, low), maximum(value, high)
    return low, high


@inline
def find_threshold_code(info: Feature, threshold: float) -> int:
    """Entries with a lower code go left, and those with a higher code go right."""
    if not info.values:
        return int(compute_log_code(info, threshold))
    code, n = 0, info.n_values
    while n > 1:
        half = n >> 1
        code, n = code + half * (info.values[code + half] <= threshold), n - half
    return code


@inline
def set_numeric_bits(
    state: ThreadState, feature: int, codes: Uint16s, threshold: float, bit: int, masks: Uint16s
) -> None:
    info, n = state.features[feature], state.node.size
    threshold_code, is_exact = find_threshold_code(info, threshold), bool(info.values)
    for start in range(0, n, CODE_LANES):
        code = load_codes(codes + start)
        bits = where(code == MISSING, bit << LANES, where(code <= threshold_code, broadcast_code(bit), 0))
        store(masks + start, load_codes(masks + start) | bits)
        tied = 0 if is_exact else mask_to_bits((code == threshold_code) & mask_first_code_lanes(n - start))
        while tied:
            entry, tied = start + trailing_zeros(tied), tied & (tied - 1)
            masks[entry] ^= bit * (get_value(state, entry, feature) > threshold)


@inline
def set_category_bits(state: ThreadState, feature: int, codes: Uint16s, bit: int, masks: Uint16s) -> Any:
    """Return the minimum and maximum random key."""
    n, keys, n_categories = state.node.size, state.sort.keys, state.features[feature].n_categories
    seed = derive_threshold_seed(state.node.seed, feature)
    if n_categories <= MAX_BITSET_CATEGORIES:
        return set_bitset_bits(state, n_categories, seed, codes, bit, masks)
    if n_categories < MISSING:
        for i in range(0, n, LANES):
            store(keys + i, draw_category_keys(seed, load(codes + i), MISSING))
    else:
        for i in range(n):
            keys[i] = draw_value_keys(seed, get_value(state, i, feature))
    low, high = find_min_max(keys, n)
    threshold = draw_threshold(seed, low, high)
    for i in range(0, n, LANES):
        store(masks + i, load(masks + i) | where(load(keys + i) <= threshold, bit, 0))
    return low, high


@inline
def set_bitset_bits(
    state: ThreadState, n_categories: int, seed: int, codes: Uint16s, bit: int, masks: Uint16s
) -> Any:
    """`set_category_bits` with a key per present category instead of per entry."""
    keys, present, left = state.sort.keys, build_bitset(codes, state.node.size, n_categories), 0
    for i in range(0, n_categories + 1, LANES):
        key = draw_category_keys(seed, get_lane_indices() + i, n_categories)
        store(keys + i, where(bits_to_mask(present >> i), key, np.nan))
    low, high = find_min_max(keys, n_categories + 1)
    threshold = draw_threshold(seed, low, high)
    for i in range(0, n_categories + 1, LANES):
        left |= mask_to_bits(load(keys + i) <= threshold) << i
    for i in range(0, state.node.size, CODE_LANES):
        bits = where(is_in_bitset(codes + i, n_categories, left), broadcast_code(bit), 0)
        store(masks + i, load_codes(masks + i) | bits)
    return low, high
