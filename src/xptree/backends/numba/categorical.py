"""The search of categorical splits, binary or multiway. Missing values are the category `n_categories`.

Binary candidates are laid out as the bins of a histogram, so that `scan_histogram` scores them.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.absolute_error import tabulate_bin_gains
from xptree.backends.numba.best_split import (
    compute_branch_information,
    get_min_tied_gain,
    update_best_split,
    update_max_gain,
)
from xptree.backends.numba.histogram import pad_to_vector, set_bin_count, sum_by_bin
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s, as_int32s
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    load,
    mask_to_bits,
    minimum,
    reduce_sum,
    to_float64,
    to_int64,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.node_statistics import compute_bin_impurity, get_bin_weight
from xptree.backends.numba.row_blocks import get_feature_codes, get_value, mark_constant
from xptree.backends.numba.scan import reset_scan, scan_histogram, set_missing_sums
from xptree.backends.numba.sorting import sort_by_key
from xptree.backends.numba.state import ABSOLUTE, LOGARITHMIC, MISSING, MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.state.search import CATEGORICAL, Histogram, NodeStats
from xptree.backends.numba.state.thread import ThreadState, count_outputs
from xptree.kernels.constraints import (
    MAX_SUBSET_CATEGORIES,
    compute_gray_code,
)
from xptree.kernels.criteria import compute_between_term


def read_categories(state: ThreadState, feature: int) -> None:
    """Write each entry's category to ``state.branches``."""
    n_categories, categories, node = state.features[feature].n_categories, state.branches, state.node
    if n_categories < MISSING:
        codes, positions = get_feature_codes(node.block, feature), node.positions
        for i in range(node.size):
            categories[i] = to_int64(minimum(codes[positions[i]], n_categories))
    else:
        for i in range(node.size):
            categories[i] = to_int64(minimum(get_value(state, i, feature), n_categories))


def list_categories(state: ThreadState, feature: int) -> None:
    """List the distinct categories in ``present``; write each entry's index in it to ``state.branches``."""
    read_categories(state, feature)
    categorical, categories, n_present = state.categorical, state.branches, 0
    lookup, present = categorical.lookup, categorical.present
    for i in range(state.node.size):
        present[n_present] = categories[i]
        n_present += 1 - lookup[categories[i]]
        lookup[categories[i]] = 1
    for i in range(n_present):
        lookup[present[i]] = i
    for i in range(state.node.size):
        categories[i] = lookup[categories[i]]
    for i in range(n_present):
        lookup[present[i]], categorical.bins[i] = 0, i
    categorical.n_present, categorical.is_sorted = n_present, False


def sort_categories(state: ThreadState) -> None:
    categorical, keys = state.categorical, state.sort.keys
    if not categorical.is_sorted:
        for i in range(categorical.n_present):
            keys[i] = categorical.present[i]
        sort_by_key(keys, categorical.bins, categorical.n_present, state.sort.temp_keys, state.scratch)
        for i in range(categorical.n_present):
            categorical.present[i] = keys[i]


def sum_categories(state: ThreadState, root: Histogram) -> None:
    """Fill ``state.categorical`` from the root histogram, or from the entries if that has no bins."""
    categorical = state.categorical
    if not root.n_bins:
        list_categories(state, root.feature)
        categorical.sums, categorical.n_bins = categorical.sum_buffer, categorical.n_present
        categorical.stride = pad_to_vector(categorical.n_bins)
        sum_by_bin(state, categorical.sums, categorical.stride, state.branches, as_int32s(0), state.node.size)
        return
    sums, stride, present, bins, n_present = root.sums, root.stride, categorical.present, categorical.bins, 0
    for start in range(0, root.n_bins, LANES):
        occupied = mask_to_bits(load_bin_weights(state.stats, sums + start, stride) > 0)
        for lane in range(LANES):
            present[n_present] = bins[n_present] = start + lane
            n_present += occupied >> lane & 1
    categorical.sums, categorical.stride, categorical.n_bins = sums, stride, root.n_bins
    categorical.n_present, categorical.is_sorted = n_present, True


def search_categories(state: ThreadState, root: Histogram, is_refining: bool) -> float:
    """Search the feature and return -inf, or defer the search and return an upper bound on its gain.

    Ordering many categories is slow, and another feature's gain often exceeds the bound.
    """
    sum_categories(state, root)
    n_present = state.categorical.n_present
    if n_present < 2:
        mark_constant(state, root.feature)
        return -np.inf
    histogram = state.histograms.nested
    histogram.rank, histogram.feature, histogram.kind = root.rank, root.feature, CATEGORICAL
    reset_scan(state)
    if not REGRESSION:  # noqa: SIM102 (pruned at compile time)
        if state.params.multiway:
            sort_categories(state)
            score_multiway_split(state, histogram)
            return -np.inf
    if n_present > 4 and not (is_refining or LOGARITHMIC or ABSOLUTE):
        return float(sum_between_squares(state))
    sort_categories(state)
    is_exhaustive = tries_all_subsets(state)
    set_bin_count(histogram, (1 << (n_present - 1)) - 1 if is_exhaustive else n_present)
    for ordering in range(1 if is_exhaustive else count_orderings(state)):
        histogram.ordering = ordering
        build_candidate_histogram(state, histogram, is_exhaustive)
        if ABSOLUTE:
            tabulate_category_gains(state, root.feature)
        scan_histogram(state, histogram)
    return -np.inf


@inline
def tries_all_subsets(state: ThreadState) -> bool:
    limit = MAX_SUBSET_CATEGORIES if MULTI_OUTPUT or state.stats.outputs.n_classes > 2 else 2
    return not ABSOLUTE and state.categorical.n_present <= limit


@inline
def count_orderings(state: ThreadState) -> int:
    """There is an ordering by each output's mean or each class's fraction, unless one suffices."""
    stats = state.stats
    if REGRESSION:
        return 1 if ABSOLUTE else count_outputs(stats)
    return stats.n_channels - state.counts_rows if MULTI_OUTPUT or stats.outputs.n_classes > 2 else 1


def tabulate_category_gains(state: ThreadState, feature: int) -> None:
    """Absolute error: tabulate the gains with the entries in the order of their categories."""
    categorical, lookup, ranks = state.categorical, state.categorical.lookup, state.branches
    read_categories(state, feature)
    for i in range(categorical.n_present):
        lookup[categorical.present[categorical.order[i]]] = i
    for i in range(state.node.size):
        ranks[i] = lookup[ranks[i]]
    for i in range(categorical.n_present):
        lookup[categorical.present[i]] = 0
    tabulate_bin_gains(state, feature, ranks, -1)


@inline
def build_candidate_histogram(state: ThreadState, histogram: Histogram, is_exhaustive: bool) -> None:
    """Consecutive candidates differ in one category, so each bin is plus or minus that category's sums."""
    categorical = state.categorical
    if not is_exhaustive:
        order_categories(state, histogram.ordering)
    for channel in range(state.stats.n_channels):
        source = categorical.sums + channel * categorical.stride
        sums = histogram.sums + channel * histogram.stride
        if is_exhaustive:
            for i in range(histogram.stride):
                changed = trailing_zeros(i + 1)
                sign = 2 * ((compute_gray_code(i) >> changed) & 1) - 1
                sums[i] = sign * source[categorical.bins[changed]] if i < histogram.n_bins else 0
        else:
            for i in range(histogram.stride):
                sums[i] = source[categorical.bins[categorical.order[i]]] if i < histogram.n_bins else 0


@inline
def get_category_weight(state: ThreadState, index: int) -> int:
    categorical = state.categorical
    return get_bin_weight(state.stats, categorical.sums + categorical.bins[index], categorical.stride)


def order_categories(state: ThreadState, ordering: int) -> None:
    """Sort ``categorical.order`` by the output's mean or the class's fraction that `ordering` selects."""
    categorical, keys, stride = state.categorical, state.sort.keys, state.categorical.stride
    channel = 4 * ordering if REGRESSION else ordering if count_orderings(state) > 1 else 1
    for i in range(categorical.n_present):
        sums = categorical.sums + (categorical.bins[i] + channel * stride)
        target_sum = sums[2 * stride] + sums[3 * stride] if REGRESSION else sums[0]
        keys[i], categorical.order[i] = to_float64(target_sum) / to_float64(get_category_weight(state, i)), i
    sort_by_key(keys, categorical.order, categorical.n_present, state.sort.temp_keys, state.scratch)


@inline
def sum_between_squares(state: ThreadState) -> Any:
    """Return the Gini or squared-error gain of a branch per category. Absent categories have weight 0."""
    stats, between, stride = state.stats, broadcast_float(0.0), state.categorical.stride
    for start in range(0, state.categorical.n_bins, LANES):
        weight = to_float64(load_bin_weights(stats, state.categorical.sums + start, stride))
        for index in range(count_outputs(stats)):
            output, first = stats.outputs[index], stats.outputs[index].first_channel
            for channel in range(first, first + (1 if REGRESSION else output.n_classes)):
                sums = state.categorical.sums + (start + channel * stride)
                target_sum = load(sums + 2 * stride) + load(sums + 3 * stride) if REGRESSION else load(sums)
                totals = stats.totals + channel
                mean = (totals[2] + totals[3] if REGRESSION else totals[0]) / stats.weight
                term = output.scale * compute_between_term(to_float64(target_sum), weight, mean)
                between += where(weight > 0.0, term, 0.0)
    return reduce_sum(between)


@inline
def load_bin_weights(stats: NodeStats, sums: Int64s, stride: int) -> Any:
    weights = load(sums) + load(sums + stride)
    for channel in range(2, stats.outputs.n_classes):
        weights += load(sums + channel * stride)
    return weights


def score_multiway_split(state: ThreadState, histogram: Histogram) -> None:
    """Every branch must reach the minimum size, or with `min_branch_weight` two branches must."""
    categorical, stats, params, best = state.categorical, state.stats, state.params, state.best
    n_branches, stride, n_valid, loss, compensation = categorical.n_present, categorical.stride, 0, 0.0, 0.0
    has_missing = categorical.present[n_branches - 1] == state.features[histogram.feature].n_categories
    if params.fractional_missing and has_missing:
        n_branches -= 1
        set_missing_sums(state, categorical.sums + categorical.bins[n_branches], stride)
    for i in range(n_branches):
        sums = categorical.sums + categorical.bins[i]
        has_rows = not state.counts_rows or sums[(stats.n_channels - 1) * stride] >= params.min_samples_leaf
        n_valid += has_rows and to_float64(get_category_weight(state, i)) >= stats.min_weight
        # Kahan summation: the rounding error of thousands of terms would exceed the tie tolerance.
        term = compute_bin_impurity(stats, stats.outputs, sums, stride) - compensation
        compensation, loss = (loss + term - loss) - term, loss + term
    if n_valid < (2 if params.min_branch_weight > 0.0 else n_branches):
        return
    gain = stats.outputs.parent_impurity - loss
    update_max_gain(state, gain)
    is_best = gain >= get_min_tied_gain(state) and update_best_split(best, histogram, gain, 0, 0.0, 0)
    if is_best and state.scan.is_scoring:
        best.information = 0.0
        for i in range(categorical.n_present):
            best.information += compute_branch_information(stats, get_category_weight(state, i))
