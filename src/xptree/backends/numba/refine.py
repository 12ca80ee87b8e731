"""The exact search inside a numeric feature's live bins: subdivide them, and finally sort their entries.

A bin is *live* if its bound allows a threshold inside it to tie with the maximum gain.
"""

import numpy as np

from xptree.backends.numba.best_split import NO_GAIN
from xptree.backends.numba.histogram import assign_bins, build_histogram, set_bin_count
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import as_int64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    load,
    load_codes,
    mask_first_code_lanes,
    mask_to_bits,
    to_float64,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.row_blocks import get_code, get_value
from xptree.backends.numba.scan import scan_histogram
from xptree.backends.numba.sorting import sort_by_code, sort_by_key
from xptree.backends.numba.state.search import SHIFTED, SORTED, Histogram
from xptree.backends.numba.state.thread import ThreadState

MIN_PRESORTED = 48
"""From this many entries, sorting by code first is faster: it leaves the values nearly sorted."""
MAX_REFINEMENT_DEPTH = 3
"""The last refinement sorts, which bounds the work where no bin can be pruned."""


@inline
def get_min_live_bound(state: ThreadState) -> float:
    return NO_GAIN if state.params.counts_thresholds else state.best.max_gain - state.stats.slack


def refine_splits(state: ThreadState, root: Histogram) -> None:
    """Search the live bins of `root`, which has been scanned. Call `prepare_numeric_scan` first."""
    depth, root.next_bin = 0, 0
    while depth >= 0:
        parent = state.histograms.nested[depth] if depth else root
        can_subdivide = parent.kind == SHIFTED and 0 < parent.shift < 16 and depth + 1 < MAX_REFINEMENT_DEPTH
        first, last = find_live_range(state, parent, max(parent.n_bins >> 4, 4) if can_subdivide else 1)
        if first > last:
            depth -= 1
            continue
        nested = state.histograms.nested[depth + 1]
        gather_bin_range(state, parent, first, last, nested)
        state.element_counts[2 * state.node.depth] += 0 if depth else nested.size
        if not has_inner_threshold(state, nested, first, last):
            continue
        if not can_subdivide:
            scan_sorted_entries(state, nested)
            continue
        for i in range(nested.size):
            nested.bins[i] = get_code(state, nested, nested.entries[i])
        assign_bins(state, nested, nested.bins, state.stats.resolution)
        if nested.n_bins:
            build_histogram(state, nested)
            scan_histogram(state, nested)
            nested.next_bin = 0
            depth += nested.needs_bounds


@inline
def find_live_range(state: ThreadState, histogram: Histogram, width: int) -> tuple[int, int]:
    """Return the next live bin and the last live bin within `width` of it, or (1, 0) if there is none."""
    min_bound, bounds, first, live = get_min_live_bound(state), histogram.bounds, histogram.next_bin, 0
    while first < histogram.n_bins and not live:
        live = mask_to_bits(load(bounds + first) >= min_bound)
        first += trailing_zeros(live) if live else LANES
    if first >= histogram.n_bins:
        return 1, 0
    histogram.next_bin = min(first + width, histogram.n_bins)
    last = histogram.next_bin - 1
    while bounds[last] < min_bound:
        last -= 1
    return first, last


@inline
def gather_bin_range(state: ThreadState, parent: Histogram, first: int, last: int, nested: Histogram) -> None:
    """Initialize `nested` with the entries in bins `first` to `last` of `parent`, and those bins."""
    bins, n, parent_entries, entries, size = parent.bins, parent.size, parent.entries, nested.entries, 0
    for start in range(0, n, CODE_LANES):
        in_range = load_codes(bins + start) - first <= last - first
        inside = mask_to_bits(in_range & mask_first_code_lanes(n - start))
        while inside:
            index = start + trailing_zeros(inside)
            entries[size], nested.bins[size] = parent_entries[index] if parent_entries else index, bins[index]
            size, inside = size + 1, inside & (inside - 1)
    nested.size, nested.rank, nested.feature, nested.codes = size, parent.rank, parent.feature, parent.codes
    nested.proxy_entry, nested.proxy_sums, nested.has_proxy_sums = parent.proxy_entry, parent.proxy_sums, True
    for channel in range(state.stats.n_channels):
        sums, base_sum = parent.sums + channel * parent.stride, parent.base_sums[channel]
        for i in range(first):
            base_sum += sums[i]
        nested.base_sums[channel] = base_sum


@inline
def has_inner_threshold(state: ThreadState, nested: Histogram, first: int, last: int) -> bool:
    """Return whether one of the bins `first` to `last` holds different values.

    The bins of duplicated rows do not, and are often live. Codes are cached, so they are compared first.
    """
    info, entries, first_entries = state.features[nested.feature], nested.entries, state.sort.bin_ends
    for i in range(first, last + 1):
        first_entries[optimization_barrier(i)] = -1
    for i in range(nested.size):
        other = first_entries[nested.bins[i]]
        other = first_entries[nested.bins[i]] = where(other < 0, entries[i], other)
        if get_code(state, nested, entries[i]) != get_code(state, nested, other):
            return True
    for i in range(0 if info.is_exact else nested.size):
        other = first_entries[nested.bins[i]]
        if get_value(state, entries[i], nested.feature) != get_value(state, other, nested.feature):
            return True
    return False


def scan_sorted_entries(state: ThreadState, histogram: Histogram) -> None:
    """Sort the entries, and scan them with a bin per distinct value."""
    info, sort = state.features[histogram.feature], state.sort
    keys, entries, n = sort.keys, histogram.entries, histogram.size
    if n >= MIN_PRESORTED:
        for i in range(n):
            state.branches[entries[i]] = get_code(state, histogram, entries[i])
        sort_by_code(state.branches, entries, n, state.scratch, as_int64s(sort.temp_keys))
    for i in range(n):
        if info.is_exact:
            keys[i] = to_float64(get_code(state, histogram, entries[i]))
        else:
            keys[i] = get_value(state, entries[i], histogram.feature)
    sort_by_key(keys, entries, n, sort.temp_keys, state.scratch)
    keys[n] = np.inf
    scan_windows(state, histogram, n, 0.0 if info.is_exact else info.min_gap, False)


@inline
def scan_windows(state: ThreadState, histogram: Histogram, n: int, limit: float, is_screened: bool) -> None:
    """Scan `n` sorted entries, at most `max_bins` bins at a time.

    A bin ends where ``sort.keys`` rise by more than `limit`, or if `is_screened`, ``prefix.gains`` reach it.
    """
    keys, gains, bins, ends = state.sort.keys, state.prefix.gains, histogram.bins, state.sort.bin_ends
    histogram.kind, histogram.has_missing, histogram.needs_bounds, start = SORTED, False, False, 0
    while start < n:
        n_bins, stop = 0, start
        while stop < n and n_bins < state.max_bins:
            bins[stop - start], ends[n_bins] = n_bins, stop
            is_edge = gains[stop] >= limit if is_screened else keys[stop] + limit < keys[stop + 1]
            n_bins, stop = n_bins + (is_edge | (stop + 1 == n)), stop + 1
        scan_window(state, histogram, start, stop, n_bins, n)
        start = stop


def scan_window(state: ThreadState, histogram: Histogram, start: int, stop: int, n_bins: int, n: int) -> None:
    """Scan a range of the `n` sorted entries, whose bins are assigned, and add it to ``base_sums``."""
    entries = histogram.entries
    set_bin_count(histogram, n_bins)
    histogram.entries, histogram.size = entries + start, stop - start
    build_histogram(state, histogram)
    histogram.entries = entries
    scan_histogram(state, histogram)
    for channel in range(state.stats.n_channels if stop < n else 0):
        for i in range(n_bins):
            histogram.base_sums[channel] += histogram.sums[channel * histogram.stride + i]
