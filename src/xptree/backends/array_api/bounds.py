"""Upper bounds on the gain of the splits in a bin, including those at both of its edges.

`before`, `inside` and `after` are the sums left of each bin, in it, and right of it.
"""

from functools import partial

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch
from xptree.backends.array_api.histogram import Bins
from xptree.backends.array_api.scan import SplitScanner
from xptree.kernels.custom_criterion import BOUND_SLACK
from xptree.kernels.nodes import TARGET_FIELDS

VALUE_MARGIN = 2.0**-40
"""Relative; more than the rounding error of a child's value."""


def compute_slack(batch: NodeBatch) -> Array:
    """Return, per node, how far below the best gain a bin's bound may be while the bin stays live."""
    xp, slack = batch.xp, batch.tolerance if batch.outputs else 0.0
    if batch.params.custom_criterion is not None:
        return BOUND_SLACK * xp.abs(batch.statistics.impurity)
    counts = batch.ops.as_float64(batch.sum_counts()) if batch.is_regression else None
    for scale, output in zip(batch.output_scales, batch.outputs or [batch], strict=True):
        statistics = output.statistics
        rounding = 0.0 if counts is None else counts / _get_target_range(output)
        output_slack = batch.formulas.compute_bound_slack(
            output.tolerance, statistics.weight, rounding, statistics.max_loss
        )
        slack = slack + scale * xp.where(statistics.is_impure, output_slack, 0.0)
    return slack


def bound_gains(scanner: SplitScanner, bins: Bins, left: Array) -> Array:
    """`left` holds the sums of the non-missing values before each bin."""
    batch, xp, pair, bounds = scanner.batch, scanner.xp, bins.pair, []
    if not batch.params.has_bounds:
        return batch.ops.full(pair.shape[0], np.inf)
    inside = batch.collapse_sums(bins.sums)
    for before in scanner.assign_missing(pair, left):
        after = batch.ops.take(scanner.totals, pair, axis=1) - before - inside
        is_valid = scanner.satisfies_limits(pair, before + inside, after + inside)
        if batch.data.directions is not None:
            is_valid &= _may_be_monotonic(scanner, pair, before, inside, after)
        bound = _bound_outputs if scanner.outputs else _bound_output
        bounds.append(xp.where(is_valid, bound(scanner, pair, bins.sums, before, inside, after), -np.inf))
    return xp.maximum(*bounds) if len(bounds) > 1 else bounds[0]


def _get_target_range(batch: NodeBatch) -> Array:
    """Return the target range as a divisor: 1 for a constant output, whose bound is discarded."""
    target_range = batch.nodes.records["target_range"]
    return batch.xp.where(target_range > 0, target_range, 1.0)


def _bound_outputs(scanner: SplitScanner, pair: Array, histogram_sums: Array, *all_sums: Array) -> Array:
    """No split gains more than the sum of the outputs' separate bounds."""
    batch, total = scanner.batch, 0.0
    for index, (output, scale, *sums) in enumerate(scanner.split_outputs(*all_sums)):
        output_sums = histogram_sums[4 * index : 4 * index + 4, :] if batch.is_regression else None
        is_impure = scanner.take_from_node(output.batch.statistics.is_impure, pair)
        bound = batch.xp.where(is_impure, _bound_output(output, pair, output_sums, *sums), 0.0)
        total = total + scanner.take_from_node(scale, pair) * bound
    return total


def _bound_output(
    scanner: SplitScanner, pair: Array, histogram_sums: Array, before: Array, inside: Array, after: Array
) -> Array:
    batch, xp, formulas, unpack = scanner.batch, scanner.xp, scanner.batch.formulas, scanner.unpack_sums
    if batch.params.custom_criterion is not None:
        return batch.ops.take(scanner.impurity, pair) - _bound_custom_impurity(
            scanner, pair, before, inside, after
        )
    if batch.n_weight_channels > 2:
        return batch.ops.take(scanner.impurity, pair) - _bound_multiclass_impurity(
            batch, before, inside, after
        )
    if batch.is_regression:
        interior = formulas.compute_regression_bound(
            unpack(before, after),
            unpack(histogram_sums[0::2, :], histogram_sums[1::2, :]),
            scanner.take_from_node(batch.statistics.mean, pair),
            scanner.take_from_node(_get_target_range(batch), pair),
            batch.ops.take(scanner.offset, pair),
        )
    else:
        min_impurity = formulas.compute_binary_bound(*unpack(before, inside, after))
        interior = batch.ops.take(scanner.impurity, pair) - min_impurity
    lower_edge = scanner.compute_gain(pair, before, after + inside)
    return xp.maximum(interior, xp.maximum(lower_edge, scanner.compute_gain(pair, before + inside, after)))


def _bound_multiclass_impurity(batch: NodeBatch, before: Array, inside: Array, after: Array) -> Array:
    xp, formulas, as_float64 = batch.xp, batch.formulas, batch.ops.as_float64
    n_classes, bin_weight, impurities = batch.n_weight_channels, as_float64(batch.sum_weights(inside)), []
    for sums in before, after:
        classes, weight = as_float64(sums[:n_classes, :]), as_float64(batch.sum_weights(sums))
        terms = xp.sum(formulas.approximate_term(classes), axis=0)
        impurities += [
            formulas.approximate_grown_impurity(classes, bin_weight, terms, weight),
            formulas.approximate_impurity(terms, weight),
        ]
    terms = formulas.compute_class_bound_term(as_float64(inside[:n_classes, :]), *impurities)
    return xp.sum(terms, axis=0) / bin_weight


def _bound_custom_impurity(
    scanner: SplitScanner, pair: Array, before: Array, inside: Array, after: Array
) -> Array:
    """The bounds of `kernels.bounds`, from whole impurities, since a custom criterion has no class terms."""
    batch, xp, ops = scanner.batch, scanner.xp, scanner.ops
    compute_impurity, channels = partial(scanner.compute_impurity, pair), ops.arange(inside.shape[0])[:, None]
    if batch.n_weight_channels == 2:
        subsets = (
            inside * ops.as_int64(mask)
            for mask in (channels < 0, channels == 0, channels == 1, channels >= 0)
        )
        impurities = [
            compute_impurity(before + left) + compute_impurity(after + inside - left) for left in subsets
        ]
        return xp.min(xp.stack(impurities), axis=0)
    left, right = compute_impurity(before), compute_impurity(after)
    bin_weight, total = batch.sum_weights(inside), 0.0
    for channel in range(batch.n_weight_channels):
        added = bin_weight * ops.as_int64(channels == channel)
        impurities = [compute_impurity(before + added), left, compute_impurity(after + added), right]
        total = total + batch.formulas.compute_class_bound_term(
            ops.as_float64(inside[channel, :]), *impurities
        )
    return total / ops.as_float64(bin_weight)


def _may_be_monotonic(
    scanner: SplitScanner, pair: Array, before: Array, inside: Array, after: Array
) -> Array:
    """A child's value lies between those it would have with the entire bin at either extreme target."""
    batch, xp, as_float64 = scanner.batch, scanner.xp, scanner.batch.ops.as_float64
    target_min, target_range, scale = scanner.take_fields(pair, *TARGET_FIELDS)
    # Quantization adds at most 1 to a row's target.
    max_target = target_range + 1.0 if batch.is_regression else 1.0
    margin, bin_weight = VALUE_MARGIN * (xp.abs(target_min) + max_target * scale), batch.sum_weights(inside)

    def bound_value(sums: Array) -> tuple[Array, Array]:
        weight, total = batch.sum_weights(sums) + bin_weight, as_float64(sums[1, :])
        high = scanner.compute_value(pair, weight, total + max_target * as_float64(bin_weight))
        return scanner.compute_value(pair, weight, total) - margin, high + margin

    (left_low, left_high), (right_low, right_high) = bound_value(before), bound_value(after)
    direction, low, high = batch.get_constraints(scanner.pairs, pair)
    is_within = (xp.minimum(left_high, right_high) >= low) & (xp.maximum(left_low, right_low) <= high)
    is_ordered = xp.where(direction > 0, left_low <= right_high, left_high >= right_low)
    return (direction == 0) | is_within & is_ordered
