"""The gains and bounds of eight bins at a time, by the shared formulas, inlined into `scan_histogram`.

`inner`, `left` and `right` are the weights inside a bin, and left and right of its upper edge. With two local
classes, a side's *target sum* is its sum of the regression target, or its weight of the second class.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s, as_float64s
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    broadcast_integer,
    get_last_lane,
    load,
    mask_to_bits,
    maximum,
    prefix_sum,
    shift_lanes,
    store,
    to_float64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.state import ABSOLUTE, LOGARITHMIC, MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.state.search import Histogram, OutputStats, ScanState
from xptree.backends.numba.state.thread import ThreadState, count_outputs
from xptree.kernels.bounds import (
    approximate_grown_impurity,
    approximate_impurity,
    approximate_term,
    compute_binary_bound,
    compute_class_bound_term,
    compute_regression_bound,
)
from xptree.kernels.constraints import both_at_least, has_positive_sums, is_monotonic
from xptree.kernels.criteria import (
    combine_class_terms,
    compute_binary_impurity,
    compute_class_term,
    compute_regression_gain,
)
from xptree.kernels.quantization import compute_side_value


@inline
def advance_channel(scan: ScanState, channel: int, inner: Any, channel_total: int) -> tuple[Any, Any]:
    """Return a channel's sums left and right of the upper edges of the next bins."""
    left = prefix_sum(inner) + scan.running_sums[channel]
    scan.running_sums[channel] = get_last_lane(left)
    return left, channel_total - left


@inline
def score_bins(state: ThreadState, histogram: Histogram, sums: Int64s) -> tuple[Any, ...]:
    """Return `inner`, `left`, `right`, the edges' gains and the bins' bounds, summed over the outputs."""
    inner, left, right, gains, bounds = score_output(state, state.stats.outputs, histogram, sums)
    for index in range(1, count_outputs(state.stats)):
        output = state.stats.outputs[index]
        scores = score_output(state, output, histogram, sums + output.first_channel * histogram.stride)
        gains, bounds = gains + scores[3], bounds + scores[4]
    return inner, left, right, gains, bounds


@inline
def score_output(state: ThreadState, output: OutputStats, histogram: Histogram, sums: Int64s) -> Any:
    stride, needs_bounds = histogram.stride, histogram.needs_bounds and not ABSOLUTE
    if REGRESSION:
        scores = score_regression(state.scan, output, sums, stride, needs_bounds)
    elif output.n_classes == 2:
        scores = score_binary(state.scan, output, sums, stride, needs_bounds)
    else:
        scores = score_multiclass(state.scan, output, sums, stride, needs_bounds)
    inner, left, right, left_sum, right_sum, gain, bound = scores
    if needs_bounds:
        bound = maximum(maximum(gain, shift_lanes(broadcast_float(output.last_gain), gain)), bound)
        output.last_gain = get_last_lane(gain)
    if MULTI_OUTPUT:
        gain = output.scale * gain
        bound = output.scale * bound if output.scale * output.impurity > 0.0 else broadcast_float(0.0)
    gain = require_positive_sums(gain, left_sum, right_sum, output.offset)
    if state.is_monotonic and state.features[histogram.feature].direction != 0.0:
        node, direction = state.node, broadcast_float(state.features[histogram.feature].direction)
        target_min, scale = output.target_min, output.target_scale
        left_value = compute_side_value(to_float64(left), to_float64(left_sum), target_min, scale)
        right_value = compute_side_value(to_float64(right), to_float64(right_sum), target_min, scale)
        is_allowed = is_monotonic(direction, left_value, right_value, node.min_value, node.max_value)
        gain = where(is_allowed, gain, -np.inf)
    return inner, left, right, gain, bound


@inline
def compute_binary_loss(left0: Any, left1: Any, right0: Any, right1: Any) -> Any:
    left_loss = compute_binary_impurity(to_float64(left0), to_float64(left1))
    return left_loss + compute_binary_impurity(to_float64(right0), to_float64(right1))


@inline
def compute_gain(impurity: Any, offset: Any, left: Any, left_sum: Any, right: Any, right_sum: Any) -> Any:
    """Return the gain for two local classes, from each side's weight and target sum."""
    if not REGRESSION:
        return impurity - compute_binary_loss(left - left_sum, left_sum, right - right_sum, right_sum)
    gain = compute_regression_gain(
        to_float64(left), to_float64(left_sum), to_float64(right), to_float64(right_sum), offset
    )
    return require_positive_sums(gain, left_sum, right_sum, offset)


@inline
def is_valid_split(state: ThreadState, left: Any, left_rows: Any) -> Any:
    """Return which candidates leave enough of the node's weight and rows on both sides."""
    has_rows = both_at_least(left_rows, state.node.size - left_rows, state.params.min_samples_leaf)
    right = state.stats.weight - left
    return both_at_least(to_float64(left), to_float64(right), state.stats.min_weight) & has_rows


@inline
def require_positive_sums(gain: Any, left_sum: Any, right_sum: Any, offset: Any) -> Any:
    if REGRESSION and LOGARITHMIC:
        return where(has_positive_sums(to_float64(left_sum), to_float64(right_sum), offset), gain, -np.inf)
    return gain


@inline
def score_binary(scan: ScanState, output: OutputStats, sums: Int64s, stride: int, needs_bounds: bool) -> Any:
    """Return `inner`, `left`, `right`, the two target sums, the gains and the bounds."""
    inner0, inner1, channel = load(sums), load(sums + stride), output.first_channel if MULTI_OUTPUT else 0
    left0, right0 = advance_channel(scan, channel, inner0, scan.totals[channel])
    left1, right1 = advance_channel(scan, channel + 1, inner1, scan.totals[channel + 1])
    min_loss = loss = compute_binary_loss(left0, left1, right0, right1)
    if needs_bounds:
        bin0, bin1 = to_float64(inner0), to_float64(inner1)
        before0, before1 = to_float64(left0) - bin0, to_float64(left1) - bin1
        min_loss = compute_binary_bound(before0, before1, bin0, bin1, to_float64(right0), to_float64(right1))
    gain, bound = output.parent_impurity - loss, output.parent_impurity - min_loss
    return inner0 + inner1, left0 + left1, right0 + right1, left1, right1, gain, bound


@inline
def score_regression(
    scan: ScanState, output: OutputStats, sums: Int64s, stride: int, needs_bounds: bool
) -> Any:
    below, above, channel = load(sums), load(sums + stride), output.first_channel if MULTI_OUTPUT else 0
    below_sum, above_sum, totals = load(sums + 2 * stride), load(sums + 3 * stride), scan.totals + channel
    inner, inner_sum = below + above, below_sum + above_sum
    left, right = advance_channel(scan, channel, inner, totals[0] + totals[1])
    left_sum, right_sum = advance_channel(scan, channel + 2, inner_sum, totals[2] + totals[3])
    after, after_sum, offset = to_float64(right), to_float64(right_sum), output.offset
    gain = bound = compute_regression_gain(to_float64(left), to_float64(left_sum), after, after_sum, offset)
    if needs_bounds:
        outside = to_float64(left - inner), to_float64(left_sum - inner_sum), after, after_sum
        inside = to_float64(below), to_float64(below_sum), to_float64(above), to_float64(above_sum)
        bound = compute_regression_bound(outside, inside, output.mean, output.target_range, offset)
    return inner, left, right, left_sum, right_sum, gain, bound


@inline
def score_multiclass(
    scan: ScanState, output: OutputStats, sums: Int64s, stride: int, needs_bounds: bool
) -> Any:
    inner = left = right = broadcast_integer(0)
    left_sums, totals = scan.left_sums, scan.totals + output.first_channel
    for k in range(output.n_classes):
        class_inner = load(sums + k * stride)
        class_left, class_right = advance_channel(scan, output.first_channel + k, class_inner, totals[k])
        store(left_sums + k * LANES, class_left)
        inner, left, right = inner + class_inner, left + class_left, right + class_right
    gain = bound = output.parent_impurity - compute_multiclass_loss(scan, output, totals, left, right)
    if needs_bounds:
        weights = to_float64(inner), to_float64(left - inner), to_float64(right)
        bound = output.parent_impurity - bound_multiclass_loss(scan, output, sums, stride, weights)
    return inner, left, right, left, right, gain, bound


@inline
def compute_multiclass_loss(
    scan: ScanState, output: OutputStats, totals: Int64s, left: Any, right: Any
) -> Any:
    """Return the impurity of both sides, from each class's left weights in ``scan.left_sums``."""
    left_sums, left_terms, right_terms = scan.left_sums, broadcast_float(0.0), broadcast_float(0.0)
    for k in range(output.n_classes):
        class_left = load(left_sums + k * LANES)
        class_right = totals[k] - class_left
        left_terms += compute_class_term(to_float64(class_left), to_float64(left - class_left))
        right_terms += compute_class_term(to_float64(class_right), to_float64(right - class_right))
    left_loss = combine_class_terms(left_terms, to_float64(left))
    return left_loss + combine_class_terms(right_terms, to_float64(right))


@inline
def bound_multiclass_loss(
    scan: ScanState, output: OutputStats, sums: Int64s, stride: int, weights: Any
) -> Any:
    """Return a lower bound on the loss inside each bin, from the `weights` inside, before and after it."""
    (inner, before, after), left_sums, totals = weights, scan.left_sums, scan.totals + output.first_channel
    left_terms = right_terms = bound = broadcast_float(0.0)
    for k in range(output.n_classes):
        class_left = load(left_sums + k * LANES)
        left_terms += approximate_term(to_float64(class_left - load(sums + k * stride)))
        right_terms += approximate_term(to_float64(totals[k] - class_left))
    left_loss, right_loss = approximate_impurity(left_terms, before), approximate_impurity(right_terms, after)
    for k in range(output.n_classes):
        class_inner, class_left = load(sums + k * stride), load(left_sums + k * LANES)
        if mask_to_bits(class_inner != 0):
            weight, class_before = to_float64(class_inner), to_float64(class_left - class_inner)
            class_after = to_float64(totals[k] - class_left)
            grown_left = approximate_grown_impurity(class_before, inner, left_terms, before)
            grown_right = approximate_grown_impurity(class_after, inner, right_terms, after)
            bound += compute_class_bound_term(weight, grown_left, left_loss, grown_right, right_loss)
    return bound / maximum(inner, 1.0)


@inline
def look_up_gains(
    state: ThreadState, missing_left: int, inner_rows: Any, left_rows: Any, needs_bounds: bool
) -> tuple[Any, Any]:
    """Absolute error: return the tabulated gain of each edge, and the maximum inside each bin."""
    gains, rows = state.prefix.gains + missing_left * (state.node.size + 1), state.scan.left_sums
    results = as_float64s(rows + 2 * LANES)
    store(rows, left_rows)
    store(rows + LANES, left_rows - inner_rows)
    for lane in range(LANES):
        bound = -np.inf
        for n_left in range(rows[LANES + lane] + 1, rows[lane] if needs_bounds else 0):
            bound = maximum(gains[n_left], bound)
        results[lane], results[LANES + lane] = gains[rows[lane]], bound
    return load(results), load(results + LANES)
