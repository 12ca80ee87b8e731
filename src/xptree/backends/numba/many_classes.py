"""Screening for many classes, where a bin costs a channel per class and its bound is loose.

The entries are sorted, and an approximate formula scores each threshold in constant time. Only the thresholds
near the maximum become bin edges for the exact scan.
"""

import numpy as np

from xptree.backends.numba.gains import is_valid_split
from xptree.backends.numba.histogram import sum_by_bin
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, as_float64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    get_lane_indices,
    load,
    mask_first_lanes,
    maximum,
    reduce_max,
    store,
    to_float64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.refine import scan_windows
from xptree.backends.numba.row_blocks import get_feature_codes
from xptree.backends.numba.scan import reset_scan, set_missing_sums
from xptree.backends.numba.sorting import sort_entries
from xptree.backends.numba.state import MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.state.search import NO_PROXY, Histogram
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.bounds import approximate_impurity, approximate_term

MIN_SCREENED_CLASSES = 10


@inline
def should_screen(state: ThreadState, feature: int) -> bool:
    if REGRESSION or MULTI_OUTPUT:
        return False
    info, n_classes, n = state.features[feature], state.stats.outputs.n_classes, state.node.size
    if n_classes < MIN_SCREENED_CLASSES or info.n_categories or state.params.counts_thresholds:
        return False
    if info.is_exact:
        return min(info.n_values, n) * n_classes > 25 * n
    return n < 60 * n_classes


def screen_feature(state: ThreadState, root: Histogram) -> float:
    """Write the approximate gain after each sorted entry to ``prefix.gains``, and return the maximum."""
    prefix, sort, stats, n = state.prefix, state.sort, state.stats, state.node.size
    root.codes = get_feature_codes(state.node.block, root.feature)
    n_non_missing = prefix.n_non_missing = sort_entries(state, root)
    order, keys, codes, is_edge = sort.entries, sort.keys, state.branches, state.scratch
    gains, left_terms, right_terms = prefix.gains, sort.temp_keys, prefix.right_losses
    for i in range(n_non_missing):
        is_edge[i] = codes[order[optimization_barrier(i)]]
    for i in range(0, n_non_missing - 1, LANES):
        differs = (load(is_edge + i) != load(is_edge + (i + 1))) | (load(keys + i) < load(keys + (i + 1)))
        store(is_edge + i, where(differs, 1, 0))
    is_edge[max(n_non_missing - 1, 0)] = True
    max_gain = broadcast_float(-np.inf)
    for missing_left in range(1 + (n_non_missing < n) if n_non_missing else 0):
        entries, n_before = order + missing_left * n_non_missing, missing_left * (n - n_non_missing)
        compute_prefix_terms(state, entries, n - 1, -1, right_terms)
        compute_prefix_terms(state, entries, 0, 1, left_terms)
        for i in range(0, n_non_missing, LANES):
            last, left = n_before + i, load(prefix.sums + (n_before + i))
            loss = approximate_impurity(load(left_terms + last), to_float64(left))
            loss += approximate_impurity(load(right_terms + (last + 1)), to_float64(stats.weight - left))
            is_valid = is_valid_split(state, left, get_lane_indices() + (last + 1))
            is_valid &= mask_first_lanes(n_non_missing - i) & (load(is_edge + i) != 0)
            gain = where(is_valid, stats.impurity - loss, -np.inf)
            store(gains + i, maximum(gain, load(gains + i)) if missing_left else gain)
            max_gain = maximum(gain, max_gain)
    return float(reduce_max(max_gain))


@inline
def compute_prefix_terms(state: ThreadState, order: Int32s, first: int, step: int, terms: Float64s) -> None:
    """Store the approximate terms and the weight of each prefix of ``order[first::step]``.

    `terms` and ``prefix.sums`` are indexed like `order`. Sums only grow, so there is little cancellation.
    """
    class_weights, class_terms = state.scan.running_sums, as_float64s(state.scan.left_sums)
    classes, weights, sums = state.stats.outputs.classes, state.stats.weights, state.prefix.sums
    weight_sum, term_sum = 0, 0.0
    for k in range(state.stats.outputs.n_classes):
        class_weights[k], class_terms[k] = 0, 0.0
    for i in range(first, first + state.node.size * step, step):
        k, weight = classes[order[i]], weights[order[i]] if weights else 1
        class_weights[k] += weight
        term = approximate_term(to_float64(class_weights[k]))
        weight_sum, term_sum, class_terms[k] = weight_sum + weight, term_sum + (term - class_terms[k]), term
        terms[i], sums[i] = term_sum, weight_sum


def scan_screened_feature(state: ThreadState, root: Histogram, min_gain: float) -> None:
    """Scan the thresholds whose approximate gain reaches `min_gain`."""
    screen_feature(state, root)
    nested, n = state.histograms.nested[1], state.prefix.n_non_missing
    entries, bins, n_missing = nested.entries, nested.bins, state.node.size - n
    nested.rank, nested.feature, nested.codes, nested.proxy_entry = (
        root.rank,
        root.feature,
        root.codes,
        NO_PROXY,
    )
    reset_scan(state)
    if n_missing:
        for i in range(n_missing):
            bins[i] = 0
        sum_by_bin(state, nested.sums, LANES, bins, state.sort.entries + n, n_missing)
        set_missing_sums(state, nested.sums, LANES)
    for channel in range(state.stats.n_channels):
        nested.base_sums[channel] = 0
    for i in range(n):
        entries[i] = state.sort.entries[i]
    scan_windows(state, nested, n, min_gain, True)
