"""The split search of one node: scan every drawn feature, then refine those whose bound can still win."""

import numpy as np

from xptree.backends.numba.absolute_error import tabulate_gains
from xptree.backends.numba.best_split import NO_GAIN, is_perfect_split, reset_best_split
from xptree.backends.numba.categorical import search_categories
from xptree.backends.numba.dominant_code import load_root_codes
from xptree.backends.numba.histogram import (
    MAX_INTERLEAVED,
    assign_bins,
    assign_category_bins,
    build_histogram,
    build_interleaved_histograms,
    clear_sums,
)
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Int64s, as_int32s, as_int64s
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.many_classes import scan_screened_feature, screen_feature, should_screen
from xptree.backends.numba.node_statistics import choose_bin_count
from xptree.backends.numba.random_split import find_random_splits, scan_sparse_threshold
from xptree.backends.numba.refine import get_min_live_bound, refine_splits
from xptree.backends.numba.row_blocks import get_feature_codes, is_constant, mark_constant
from xptree.backends.numba.scan import prepare_numeric_scan, scan_histogram
from xptree.backends.numba.sorting import sort_entries
from xptree.backends.numba.sparse import group_stored_values, load_sparse_feature
from xptree.backends.numba.state import ABSOLUTE, RANDOM, SPARSE
from xptree.backends.numba.state.search import NO_PROXY, Histogram
from xptree.backends.numba.state.thread import ThreadState, count_outputs

MAX_ROOT_HISTOGRAMS = 256
GROUP_SIZE = 8
"""Each step runs on this many features of a small node, so that it does not stall on the previous stores."""
L1_SUMS = 8192
"""Histograms are interleaved up to this many sums, which is about the L1 cache."""

SCAN, REFINE = 1, 2
"""The stages. Threads that share a node run them separately, and exchange their maximum gain in between."""


def find_best_split(state: ThreadState, features: Int32s, n_features: int, stages: int) -> None:
    """Update ``state.best`` with the candidates of `features`."""
    while True:
        if SPARSE:
            if stages & SCAN:
                search_sparse_features(state, features, n_features)
        elif RANDOM:
            find_random_splits(state, features, n_features if stages & SCAN else 0)
        else:
            if stages & SCAN:
                scan_features(state, features, n_features)
            if stages & REFINE:
                refine_features(state, features)
        if not (stages & REFINE and state.best.needs_rescan):
            return
        reset_best_split(state.best, state.best.max_gain)
        stages, state.scan.n_thresholds = SCAN | REFINE, 0


@inline
def prepare_root_scan(state: ThreadState, root: Histogram) -> None:
    if ABSOLUTE:
        tabulate_gains(state, root.feature, sort_entries(state, root))
    prepare_numeric_scan(state, root)


@inline
def scan_root_histogram(state: ThreadState, root: Histogram) -> None:
    prepare_root_scan(state, root)
    scan_histogram(state, root)


@inline
def search_sparse_features(state: ThreadState, features: Int32s, n_features: int) -> None:
    """Visit only the features with a stored value in the node, and refine each directly after its scan."""
    histograms, sparse, stats, root = state.histograms, state.sparse, state.stats, state.histograms.roots
    root.bins, root.sums = histograms.bin_buffer, histograms.sum_buffer
    for index in range(count_outputs(stats)):
        # The proxy entry needs a valid class; `add_proxy_sums` compensates for whatever it adds.
        stats.outputs[index].classes[state.node.size] = 0
    for group in range(group_stored_values(state, features, n_features)):
        root.rank, root.feature = sparse.ranks[group], features[sparse.ranks[group]]
        if root.rank > state.best.rank and is_perfect_split(state):
            continue
        load_sparse_feature(state, root, group, False)
        if RANDOM:
            scan_sparse_threshold(state, root)
        else:
            for i in range(root.size):
                root.bins[i] = sparse.entry_codes[root.entries[i] if root.entries else i]
            histograms.max_exact_bins = min(root.size + 16, state.max_bins)
            assign_bins(state, root, root.bins, min(stats.resolution, choose_bin_count(root.size)))
            if root.n_bins:
                state.element_counts[2 * state.node.depth + 1] += root.size
                build_histogram(state, root)
                scan_root_histogram(state, root)
                if root.max_bound >= get_min_live_bound(state):
                    refine_splits(state, root)


@inline
def scan_features(state: ThreadState, features: Int32s, n_features: int) -> None:
    """Score the bin edges of all features, and keep the last root histograms for `refine_features`."""
    histograms, n = state.histograms, state.node.size
    n_roots, state.prefix.max_gain = plan_root_histograms(state, n_features), NO_GAIN
    rank, first, histograms.n_scanned, histograms.has_reused_roots = 0, 0, 0, n_roots < n_features
    while rank < n_features and not is_perfect_split(state):
        size, max_size = 0, min(1 if n == 2 else GROUP_SIZE if n < 1024 else MAX_INTERLEAVED, n_roots - first)
        while size < max_size and rank < n_features:
            histograms.max_bounds[rank] = -np.inf
            if is_constant(state, features[rank]):
                pass
            elif should_screen(state, features[rank]):
                histograms.nested.feature = features[rank]
                histograms.max_bounds[rank] = screen_feature(state, histograms.nested)
                state.prefix.max_gain = max(state.prefix.max_gain, histograms.max_bounds[rank])
            else:
                root = histograms.roots[first + size]
                root.rank, root.feature, histograms.root_indices[rank] = rank, features[rank], first + size
                size += 1
            rank += 1
        build_root_histograms(state, first, size)
        # A group's sums are interleaved, so a short group also overwrites the rest of the previous group.
        for i in range(first + size, first + max_size if size else 0):
            histograms.roots[i].rank = -1
        for i in range(first, first + size):
            root = histograms.roots[i]
            if state.features[root.feature].n_categories:
                histograms.max_bounds[root.rank] = search_categories(state, root, False)
            elif root.n_bins:
                state.element_counts[2 * state.node.depth + 1] += n
                scan_root_histogram(state, root)
                histograms.max_bounds[root.rank] = root.max_bound
            else:
                mark_constant(state, root.feature)
        first, histograms.n_scanned = first + size if first + size < n_roots else 0, rank


@inline
def plan_root_histograms(state: ThreadState, n_features: int) -> int:
    """Set the size of the node's root histograms, and return how many fit in the buffers."""
    histograms, n, n_roots = state.histograms, state.node.size, n_features
    n_bins = 16 * n if state.params.counts_thresholds else max(n + 16, state.stats.resolution)
    histograms.max_exact_bins = min(n_bins, state.max_bins)
    histograms.bin_step = (n + 2 * CODE_LANES - 1) & -CODE_LANES
    histograms.sum_step = state.stats.n_channels * (histograms.max_exact_bins + 3 * LANES)
    while (
        n_roots > MAX_ROOT_HISTOGRAMS
        or n_roots * histograms.bin_step > histograms.bin_capacity
        or n_roots * histograms.sum_step > histograms.sum_capacity
    ):
        n_roots >>= 1
    return n_roots


@inline
def assign_root_buffers(state: ThreadState, root: Histogram, index: int) -> None:
    histograms = state.histograms
    root.entries, root.size, root.proxy_entry, root.n_bins = as_int32s(0), state.node.size, NO_PROXY, 0
    root.bins = histograms.bin_buffer + index * histograms.bin_step
    root.bounds = histograms.bound_buffer + index * histograms.sum_step
    root.proxy_sums = as_int64s(root.bounds) + (histograms.sum_step - state.stats.n_channels)


def build_root_histograms(state: ThreadState, first: int, size: int) -> None:
    """Build `size` root histograms from index `first`. A feature with too many categories gets no bins."""
    histograms, roots = state.histograms, state.histograms.roots[first]
    for i in range(size):
        root = roots[i]
        assign_root_buffers(state, root, first + i)
        if state.features[root.feature].n_categories < histograms.max_exact_bins:
            root.codes = load_root_codes(state, root)
    # The interleaved histograms take the group's slots from the start, and the others from the end.
    slots, step, n_selected, last_slot = histograms.sum_buffer, histograms.sum_step, 0, first + size - 1
    for i in range(size):
        root = roots[i]
        n_categories = state.features[root.feature].n_categories
        if not n_categories:
            assign_bins(state, root, root.codes, state.stats.resolution)
        elif n_categories < histograms.max_exact_bins:
            assign_category_bins(root, root.codes, n_categories)
        root.codes = get_feature_codes(state.node.block, root.feature)
        if root.n_bins and root.entries:
            root.sums, last_slot = slots + last_slot * step, last_slot - 1
            build_histogram(state, root)
        elif root.n_bins:
            histograms.selected[n_selected], n_selected = first + i, n_selected + 1
    index = 0
    while index < n_selected:
        sums = slots + (first + index) * step
        index += build_next_histograms(state, histograms.selected + index, n_selected - index, sums)


@inline
def build_next_histograms(state: ThreadState, selected: Int32s, n_selected: int, sums: Int64s) -> int:
    """Build the first of the `selected` root histograms that fit in one pass, and return their number."""
    roots, n, stride = state.histograms.roots, 0, 0
    while n < min(n_selected, MAX_INTERLEAVED):
        root = roots[selected[n]]
        if n and (stride + root.stride) * state.stats.n_channels > L1_SUMS:
            break
        root.sums, n, stride = sums + stride, n + 1, stride + root.stride
    for i in range(n):
        roots[selected[i]].stride = stride
    clear_sums(sums, state.stats.n_channels * stride)
    build_interleaved_histograms(state, roots, selected, n)
    return n


@inline
def refine_features(state: ThreadState, features: Int32s) -> None:
    histograms = state.histograms
    # In reverse, so that each kept histogram is used before an earlier feature's replaces it.
    for rank in range(histograms.n_scanned - 1, -1, -1):
        if histograms.max_bounds[rank] < get_min_live_bound(state):
            continue
        if should_screen(state, features[rank]):
            histograms.nested.rank, histograms.nested.feature = rank, features[rank]
            min_gain = max(state.best.max_gain, state.prefix.max_gain) - 2.0 * state.stats.slack
            if histograms.max_bounds[rank] >= min_gain:
                scan_screened_feature(state, histograms.nested, min_gain)
        else:
            root = histograms.roots[histograms.root_indices[rank]]
            is_kept = root.rank == rank
            if not is_kept:
                root.rank, root.feature = rank, features[rank]
                build_root_histograms(state, histograms.root_indices[rank], 1)
            if state.features[root.feature].n_categories:
                search_categories(state, root, True)
            else:
                prepare_root_scan(state, root)
                if not is_kept:
                    scan_histogram(state, root)
                refine_splits(state, root)
