"""Impurities and gains, as elementwise functions of quantized sums (see `quantization`).

An impurity is a total, weight x impurity, with natural logarithms. For class weights ``w_k`` with sum
``w``, Gini is ``sum(w_k * (w - w_k)) / w`` and entropy is ``sum(w_k * log(w / w_k))``; in this form nothing
cancels in a nearly pure node. A weight is 0 or at least 1. `offset` is the node's minimum target, which has
been subtracted from all targets; only Poisson deviance depends on it.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.kernels.logarithm import compute_atanh_tail, reproducible_log, reproducible_log1p

xp: Any = np
LOGARITHMIC = False

MIN_SIDE_WEIGHT = 2.0**-30
"""Replaces a zero weight in a divisor. It is below 1 because `bounds` evaluates fractions of a sample."""

CRITERIA = {
    "gini": {"REGRESSION": False, "LOGARITHMIC": False, "ABSOLUTE": False},
    "entropy": {"REGRESSION": False, "LOGARITHMIC": True, "ABSOLUTE": False},
    "squared_error": {"REGRESSION": True, "LOGARITHMIC": False, "ABSOLUTE": False},
    "poisson": {"REGRESSION": True, "LOGARITHMIC": True, "ABSOLUTE": False},
    "absolute_error": {"REGRESSION": True, "LOGARITHMIC": False, "ABSOLUTE": True},
}


def compute_information(weight: Array, other_weight: Array) -> Array:
    return weight * xp.log1p(other_weight / xp.maximum(weight, 1.0))


def compute_class_term(class_weight: Array, other_weight: Array) -> Array:
    """Return one class's summand. The caller computes `other_weight`, ``w - w_k``, in integers."""
    if LOGARITHMIC:
        return compute_information(class_weight, other_weight)
    return class_weight * other_weight


def combine_class_terms(terms: Array, weight: Array) -> Array:
    """Return the impurity, given the sum of `compute_class_term` over the classes."""
    if LOGARITHMIC:
        return terms
    return terms / xp.maximum(weight, 1.0)


def reproducible_class_term(class_weight: Array, other_weight: Array) -> Array:
    """Like `compute_class_term`, but bit-identical on every backend, for stored impurities."""
    if LOGARITHMIC:
        return class_weight * reproducible_log1p(other_weight / xp.maximum(class_weight, 1.0))
    return compute_class_term(class_weight, other_weight)


def compute_binary_impurity(weight0: Array, weight1: Array) -> Array:
    terms = compute_class_term(weight0, weight1) + compute_class_term(weight1, weight0)
    return combine_class_terms(terms, weight0 + weight1)


def compute_deviance(delta: Array, log_ratio: Array) -> Array:
    """Return ``r log r - r + 1`` for ``r = 1 + delta``, by a series near 1, where the terms cancel."""
    z = xp.minimum(xp.maximum(delta / (2.0 + delta), -0.17), 0.17)
    series = delta * z + 2.0 * (1.0 + delta) * compute_atanh_tail(z)
    return xp.where(xp.abs(z) < 0.17, series, (1.0 + delta) * log_ratio - delta)


def compute_row_loss(target: Array, mean: Array, offset: Array) -> Array:
    """Return one sample's squared error or half Poisson deviance."""
    if LOGARITHMIC:
        rate = xp.maximum(mean + offset, 2.0**-64)
        delta = (target - mean) / rate
        return rate * compute_deviance(delta, reproducible_log(xp.maximum(1.0 + delta, 2.0**-100)))
    return (target - mean) * (target - mean)


def compute_absolute_loss(
    weight: Array, target_sum: Array, low_weight: Array, low_sum: Array, median: Array
) -> Array:
    """Return the total absolute error. The sums are int64; `low_*` cover the targets up to `median`."""
    sum_difference = xp.astype(target_sum - 2 * low_sum, xp.float64)
    return sum_difference - median * xp.astype(weight - 2 * low_weight, xp.float64)


def compute_side_deviance(weight: Array, excess_weight: Array) -> Array:
    """Return the deviance of one side, whose mean is ``1 + excess_weight / weight`` times the node's."""
    delta = xp.maximum(excess_weight / xp.maximum(weight, MIN_SIDE_WEIGHT), 2.0**-53 - 1.0)
    return weight * compute_deviance(delta, xp.log1p(delta))


def compute_regression_gain(
    left: Array, left_sum: Array, right: Array, right_sum: Array, offset: Array
) -> Array:
    """Return the impurity decrease of a split with side weights `left` and `right` and these target sums."""
    weight = left + right
    cross = left_sum * right - right_sum * left
    if LOGARITHMIC:
        total = xp.maximum(left_sum + right_sum + offset * weight, 2.0**-64)
        deviance = compute_side_deviance(left, cross / total) + compute_side_deviance(right, -cross / total)
        return total / weight * deviance
    return cross * cross / (xp.maximum(left, MIN_SIDE_WEIGHT) * xp.maximum(right, MIN_SIDE_WEIGHT) * weight)


def compute_between_term(target_sum: Array, weight: Array, mean: Array) -> Array:
    """Return one category's summand in the between-category sum of squares."""
    return (target_sum - mean * weight) * (target_sum - mean * weight) / weight
