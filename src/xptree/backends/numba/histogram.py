"""Building a `Histogram`: assign each entry a bin, then accumulate the channels of each bin."""

from typing import Any

from xptree.backends.numba.frequent_values import is_single_value
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Int64s, Uint16s, as_address, as_int64s
from xptree.backends.numba.intrinsics.simd_ops import (
    add_pair,
    broadcast_code,
    broadcast_integer,
    count_bits,
    even_lanes,
    leading_zeros,
    load,
    load_codes,
    mask_first_code_lanes,
    mask_to_bits,
    maximum,
    minimum,
    odd_lanes,
    reduce_max,
    reduce_min,
    reduce_sum,
    store,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.state import MISSING, MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.state.data import Feature
from xptree.backends.numba.state.search import NO_PROXY, RANKED, SHIFTED, Histogram, OutputStats
from xptree.backends.numba.state.thread import ThreadState, count_outputs

MAX_INTERLEAVED = 4
"""Histograms built in one pass. With few bins each addition depends on the last, so they must overlap."""
MIN_PAIRED_PER_BIN = 4
"""Above this many additions per bin, `accumulate_paired` saves more than deinterleaving costs."""


@inline
def pad_to_vector(n_bins: int) -> int:
    return (n_bins + LANES - 1) & -LANES


@inline
def set_bin_count(histogram: Histogram, n_bins: int) -> None:
    histogram.n_bins, histogram.stride = n_bins, pad_to_vector(n_bins) + LANES * histogram.has_missing


@inline
def find_code_range(codes: Uint16s, n: int) -> tuple[int, int, bool]:
    """Return the minimum and maximum non-missing code, or `MISSING` and -1, and whether any is missing."""
    low, high, missing = broadcast_code(MISSING), broadcast_code(0), 0
    for i in range(0, n, CODE_LANES):
        code = where(mask_first_code_lanes(n - i), load_codes(codes + i), codes[0])
        low, high = minimum(low, code), maximum(high, code + 1)
        missing |= mask_to_bits(code == MISSING)
    return reduce_min(low), reduce_max(high) - 1, missing != 0


@inline
def assign_bins(state: ThreadState, histogram: Histogram, codes: Uint16s, resolution: int) -> None:
    """Compute ``histogram.bins`` from the entries' `codes`. ``n_bins`` is 0 if there is no candidate."""
    n, info = histogram.size, state.features[histogram.feature]
    if n <= LANES and not state.params.counts_thresholds:
        return assign_rank_bins(histogram, codes, info)
    min_code, max_code, has_missing = find_code_range(codes, n)
    histogram.min_code, histogram.max_code, histogram.has_missing = min_code, max_code, has_missing
    code_range = max_code - min_code
    is_exact = info.is_exact or (code_range == 0 and is_single_value(info, min_code))
    if code_range < 0 or (code_range == 0 and is_exact and not has_missing):
        histogram.n_bins = 0
        return None
    if is_exact and code_range < state.histograms.max_exact_bins:
        shift = 0
    elif state.params.counts_thresholds:
        shift = 16  # one bin, which is then sorted: a bound cannot count thresholds
    elif n <= CODE_LANES:
        return assign_rank_bins(histogram, codes, info)
    else:
        shift = max(leading_zeros(resolution - 1) - leading_zeros(code_range), 0)
    histogram.kind, histogram.shift, histogram.needs_bounds = SHIFTED, shift, shift > 0 or not is_exact
    set_bin_count(histogram, (code_range >> shift) + 1)
    bins, missing_bin = histogram.bins, pad_to_vector(histogram.n_bins)
    for i in range(0, n, CODE_LANES):
        code = load_codes(codes + i)
        bin_index = (code - min_code) >> shift if shift < 16 else broadcast_code(0)
        store(bins + i, where(code == MISSING, missing_bin, bin_index))


@inline
def assign_rank_bins(histogram: Histogram, codes: Uint16s, info: Feature) -> None:
    """For one vector of entries, a bin is the number of smaller codes, which is a branchless sort."""
    n, code, ranks = histogram.size, load_codes(codes), broadcast_code(0)
    for i in range(n):
        ranks += where(code > codes[i], broadcast_code(1), 0)
    is_entry = mask_first_code_lanes(n)
    is_missing, rank_sum = (code == MISSING) & is_entry, reduce_sum(where(is_entry, ranks, 0))
    histogram.kind, histogram.has_missing = RANKED, mask_to_bits(is_missing) != 0
    n_tied_pairs = 0 if info.is_exact else n * (n - 1) // 2 - rank_sum
    for i in range(info.n_frequent):
        count = count_bits(mask_to_bits((code == info.frequent[i].code) & is_entry))
        n_tied_pairs -= count * (count - 1) // 2
    histogram.needs_bounds = n_tied_pairs > 0
    set_bin_count(histogram, 0 if rank_sum == n_tied_pairs == 0 else n)
    store(histogram.bins, where(is_missing, pad_to_vector(n), ranks))


@inline
def assign_category_bins(histogram: Histogram, codes: Uint16s, n_categories: int) -> None:
    """Give each category a bin. Missing values get bin `n_categories`."""
    histogram.has_missing, bins = False, histogram.bins
    set_bin_count(histogram, n_categories + 1)
    for i in range(0, histogram.size, CODE_LANES):
        store(bins + i, minimum(load_codes(codes + i), n_categories))


def build_histogram(state: ThreadState, histogram: Histogram) -> None:
    sum_by_bin(state, histogram.sums, histogram.stride, histogram.bins, histogram.entries, histogram.size)
    if histogram.proxy_entry != NO_PROXY:
        add_proxy_sums(state, histogram)


@inline
def sum_by_bin(state: ThreadState, sums: Int64s, stride: int, bins: Any, entries: Int32s, n: int) -> None:
    """Overwrite `sums` with the histogram of `n` entries. Null `entries` are 0, 1, 2..."""
    stats = state.stats
    clear_sums(sums, stats.n_channels * stride)
    for index in range(count_outputs(stats)):
        output, weights = stats.outputs[index], stats.weights
        output_sums = sums + output.first_channel * stride
        classes, targets = output.classes, as_int64s(output.values)
        for i in range(n):
            entry = entries[i] if entries else i
            weight, target = weights[entry] if weights else 1, targets[entry] if REGRESSION else 0
            add_to_bin(output_sums, bins[i] + classes[entry] * stride, stride, weight, target, False)
    if state.counts_rows:
        count_rows(sums + (stats.n_channels - 1) * stride, bins, n)


@inline
def add_proxy_sums(state: ThreadState, histogram: Histogram) -> None:
    """Complete the bin of the proxy entry. A root histogram determines `proxy_sums` by subtraction."""
    index = histogram.size - 1
    while index >= 0 and histogram.entries[index] != histogram.proxy_entry:
        index -= 1
    for channel in range(state.stats.n_channels if index >= 0 else 0):
        sums = histogram.sums + channel * histogram.stride
        if not histogram.has_proxy_sums:
            listed = broadcast_integer(0)
            for start in range(0, histogram.stride, LANES):
                listed += load(sums + start)
            histogram.proxy_sums[channel] = state.stats.totals[channel] - reduce_sum(listed)
        sums[histogram.bins[index]] += histogram.proxy_sums[channel]
    histogram.has_proxy_sums = True


def build_interleaved_histograms(state: ThreadState, roots: Histogram, selected: Int32s, n: int) -> None:
    """Accumulate `n` <= `MAX_INTERLEAVED` of `roots`, which are cleared and have the same stride."""
    stats = state.stats
    for index in range(count_outputs(stats)):
        # Each call is inlined with its constants, so that no branch remains in the loop over entries.
        if n == 4:
            accumulate_output(state, stats.outputs[index], roots, selected, 4)
        elif n == 3:
            accumulate_output(state, stats.outputs[index], roots, selected, 3)
        elif n == 2:
            accumulate_output(state, stats.outputs[index], roots, selected, 2)
        else:
            accumulate_output(state, stats.outputs[index], roots, selected, 1)
    for i in range(n if state.counts_rows else 0):
        root = roots[selected[i]]
        count_rows(root.sums + (stats.n_channels - 1) * root.stride, root.bins, state.node.size)


@inline
def accumulate_output(
    state: ThreadState, output: OutputStats, roots: Histogram, selected: Int32s, n: int
) -> None:
    a, b, c = roots[selected[0]], roots[selected[min(1, n - 1)]], roots[selected[min(2, n - 1)]]
    group = a, b, c, roots[selected[n - 1]]
    if not MULTI_OUTPUT and REGRESSION:  # noqa: SIM102 (pruned at compile time)
        if state.node.size * n > MIN_PAIRED_PER_BIN * a.stride:
            return accumulate_paired(state, output, group, n)
    if state.stats.weights:
        return accumulate_entries(state, output, group, n, True, False)
    return accumulate_entries(state, output, group, n, False, False)


@inline
def accumulate_paired(state: ThreadState, output: OutputStats, group: Any, n: int) -> None:
    """Accumulate adjacent (weight, target sum) pairs with one addition each, then deinterleave them."""
    pairs, sums, n_pairs = state.histograms.pairs, group[0].sums, 2 * group[0].stride
    clear_sums(pairs, 2 * n_pairs)
    if state.stats.weights:
        accumulate_entries(state, output, group, n, True, True)
    else:
        accumulate_entries(state, output, group, n, False, True)
    for i in range(0, n_pairs, LANES):
        first, second = load(pairs + 2 * i), load(pairs + (2 * i + LANES))
        store(sums + i, even_lanes(first, second))
        store(sums + (n_pairs + i), odd_lanes(first, second))


@inline
def accumulate_entries(
    state: ThreadState, output: OutputStats, group: Any, n: int, has_weights: bool, is_paired: bool
) -> None:
    """The histogram kernel: add every entry to the first `n` of the four histograms in `group`."""
    a, b, c, d = group
    classes, weights = output.classes, state.stats.weights
    targets, stride = as_int64s(output.values), a.stride
    start, bins = output.first_channel * stride if MULTI_OUTPUT else 0, (a.bins, b.bins, c.bins, d.bins)
    sums = a.sums + start, b.sums + start, c.sums + start, d.sums + start
    if is_paired:
        pairs = state.histograms.pairs
        sums = pairs, locate_pairs(pairs, a, b), locate_pairs(pairs, a, c), locate_pairs(pairs, a, d)
    for i in range(state.node.size):
        offset = classes[i] * stride
        weight, target = weights[i] if has_weights else 1, targets[i] if REGRESSION else 0
        indices = offset + bins[0][i], offset + bins[1][i], offset + bins[2][i], offset + bins[3][i]
        add_to_bin(sums[0], indices[0], stride, weight, target, is_paired)
        if n > 1:
            add_to_bin(sums[1], indices[1], stride, weight, target, is_paired)
        if n > 2:
            add_to_bin(sums[2], indices[2], stride, weight, target, is_paired)
        if n > 3:
            add_to_bin(sums[3], indices[3], stride, weight, target, is_paired)


@inline
def locate_pairs(pairs: Int64s, first: Histogram, histogram: Histogram) -> Any:
    return pairs + ((as_address(histogram.sums) - as_address(first.sums)) >> 2)


@inline
def add_to_bin(sums: Int64s, index: int, stride: int, weight: int, target: int, is_paired: bool) -> None:
    if is_paired:
        add_pair(sums + 2 * index, weight, target)
    else:
        bin_sums = sums + index
        bin_sums[0] += weight
        if REGRESSION:
            bin_sums[2 * stride] += target


@inline
def clear_sums(sums: Int64s, n: int) -> None:
    for i in range(0, n, LANES):
        store(sums + i, broadcast_integer(0))


@inline
def count_rows(row_counts: Int64s, bins: Any, n: int) -> None:
    for i in range(n):
        row_counts[bins[i]] += 1
