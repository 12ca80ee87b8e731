"""The histogram scan: score each bin's upper edge and bound the gain inside it, eight bins at a time."""

from typing import Any

import numpy as np

from xptree.backends.numba.best_split import get_min_tied_gain, select_best_edge
from xptree.backends.numba.frequent_values import clear_frequent_bounds
from xptree.backends.numba.gains import advance_channel, look_up_gains, score_bins
from xptree.backends.numba.histogram import pad_to_vector
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_float64,
    broadcast_float,
    count_bits,
    float64_to_bits,
    load,
    mask_to_bits,
    maximum,
    minimum,
    reduce_max,
    store,
    to_float64,
    to_int64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.node_statistics import compute_bin_impurity, get_bin_weight
from xptree.backends.numba.state import ABSOLUTE, REGRESSION
from xptree.backends.numba.state.search import SHIFTED, Histogram
from xptree.backends.numba.state.thread import ThreadState, count_outputs
from xptree.kernels.constraints import both_at_least, compute_min_side_weight


@inline
def reset_scan(state: ThreadState) -> None:
    """Prepare to scan a feature without a separate bin for missing values."""
    scan, stats = state.scan, state.stats
    scan.totals, scan.n_passes, scan.min_weight = stats.totals, 1, stats.min_weight
    for index in range(count_outputs(stats)):
        stats.outputs[index].parent_impurity = stats.outputs[index].impurity


def set_missing_sums(state: ThreadState, sums: Int64s, stride: int) -> None:
    """Try the missing bin at `sums` on both sides, or exclude it under `fractional_missing`."""
    scan, stats = state.scan, state.stats
    for channel in range(stats.n_channels):
        scan.missing[channel] = sums[channel * stride]
        scan.non_missing[channel] = stats.totals[channel] - sums[channel * stride]
    if state.params.fractional_missing:
        scan.totals = scan.non_missing
        stats.outputs.parent_impurity = compute_bin_impurity(stats, stats.outputs, scan.non_missing, 1)
    else:
        scan.n_passes = 2


@inline
def prepare_numeric_scan(state: ThreadState, root: Histogram) -> None:
    reset_scan(state)
    if root.has_missing:
        set_missing_sums(state, root.sums + pad_to_vector(root.n_bins), root.stride)
    if state.params.min_branch_weight > 0.0:
        weight = to_float64(get_bin_weight(state.stats, state.scan.totals, 1))
        state.scan.min_weight = compute_min_side_weight(state.params, weight, state.node.record.weight_scale)


def scan_histogram(state: ThreadState, histogram: Histogram) -> None:
    """Update the best split with the histogram's best edge, and compute its ``bounds`` and ``max_bound``."""
    scan, sums, stride, needs_bounds = state.scan, histogram.sums, histogram.stride, histogram.needs_bounds
    max_bound, min_weight = broadcast_float(-np.inf), find_min_integer(scan.min_weight)
    for missing_left in range(scan.n_passes):
        start_pass(state, histogram, missing_left)
        max_gain = broadcast_float(-np.inf)
        for start in range(0, histogram.n_bins, LANES):
            inner, left, right, gain, bound = score_bins(state, histogram, sums + start)
            is_valid, may_be_valid = check_sides(inner, left, right, right + inner, min_weight)
            if state.counts_rows:
                channel = state.stats.n_channels - 1
                inner_rows = load(sums + (channel * stride + start))
                left_rows, right_rows = advance_channel(scan, channel, inner_rows, scan.totals[channel])
                has_rows, may_have_rows = check_sides(
                    inner, left_rows, right_rows, right_rows + inner_rows, state.params.min_samples_leaf
                )
                is_valid, may_be_valid = is_valid & has_rows, may_be_valid & may_have_rows
                if ABSOLUTE:
                    gain, bound = look_up_gains(state, missing_left, inner_rows, left_rows, needs_bounds)
            score = where(is_valid, gain, -np.inf)
            max_gain = maximum(max_gain, score)
            store(scan.gains + start, score)
            if scan.is_scoring:
                store(scan.left_weights + start, left)
                scan.n_thresholds += count_bits(mask_to_bits(is_valid))
            if needs_bounds:
                bound = where(may_be_valid, bound, -np.inf)
                if missing_left:
                    bound = maximum(load(histogram.bounds + start), bound)
                store(histogram.bounds + start, bound)
                max_bound = maximum(max_bound, bound)
        if mask_to_bits(max_gain >= get_min_tied_gain(state)):
            select_best_edge(state, histogram, reduce_max(max_gain), missing_left)
    histogram.max_bound = reduce_max(max_bound) if needs_bounds else -np.inf
    if needs_bounds and histogram.kind == SHIFTED and state.features[histogram.feature].n_frequent:
        clear_frequent_bounds(state.features[histogram.feature], histogram)


@inline
def find_min_integer(limit: float) -> int:
    """Return the smallest weight that reaches `limit` after its conversion to float."""
    if limit <= 2.0**53:
        return int(to_int64(limit) + (to_int64(limit) < limit))
    limit = minimum(limit, 2.0**62)
    midpoint = (to_int64(bits_to_float64(float64_to_bits(limit) - 1)) >> 1) + (to_int64(limit) >> 1)
    return int(midpoint + (to_float64(midpoint) < limit))


@inline
def start_pass(state: ThreadState, histogram: Histogram, missing_left: int) -> None:
    stats, sums = state.stats, state.scan.running_sums
    for channel in range(stats.n_channels):
        sums[channel] = histogram.base_sums[channel] + (state.scan.missing[channel] if missing_left else 0)
    for channel in range(0, 4 * count_outputs(stats) if REGRESSION else 0, 2):
        sums[channel] += sums[channel + 1]
    # The gain of the first bin's lower edge is unknown, unless no entry is left of it.
    is_first = not missing_left and (
        not histogram.entries or get_bin_weight(stats, histogram.base_sums, 1) == 0
    )
    for index in range(count_outputs(stats)):
        stats.outputs[index].last_gain = 0.0 if is_first else np.inf


@inline
def check_sides(inner: Any, left: Any, right: Any, max_right: Any, min_size: Any) -> tuple[Any, Any]:
    """Return which upper edges leave `min_size` on both sides, and which bins may hold such a threshold."""
    is_valid = (inner != 0) & both_at_least(left, right, min_size)
    return is_valid, (inner != 0) & both_at_least(left, max_right, min_size)
