"""Conversion to and from fixed point. Sums are int64, so they do not depend on the order of addition.

Each node has two scales, both powers of two. A weight is quantized as ``weight / weight_scale``, and a target
as ``(target - target_min) / target_scale``, which lies in ``[0, target_range]``. An integer count multiplies
the rounded values, so it equals repeated rows. `count` is a node's sum of counts, and `weighted` is whether
samples have fractional weights; otherwise `weight_scale` is 1.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.kernels.criteria import compute_row_loss
from xptree.kernels.logarithm import LN2

xp: Any = np
REGRESSION = False
LOGARITHMIC = False
ABSOLUTE = False

SUM_LIMIT = 2.0**61
"""The maximum of any sum in a node. It leaves one bit for rounding."""


def next_power_of_two(x: Array) -> Array:
    """Return the smallest power of two above `x`. The lower limit keeps scales from being subnormal."""
    return xp.ldexp(1.0, xp.frexp(xp.maximum(x, 2.0**-950))[1])


def compute_weight_scale(max_weight: Array, count: Array) -> Array:
    return next_power_of_two(max_weight) / SUM_LIMIT * next_power_of_two(count)


def compute_target_scale(max_target: Array, count: Array, weighted: bool) -> Array:
    """Fractional weights already use the int64 range, so their targets are scaled to below 1."""
    if weighted:
        return next_power_of_two(max_target)
    return compute_weight_scale(max_target, count)


def quantize_weight(weight: Array, weight_scale: Array) -> Array:
    return xp.maximum(xp.round(weight / weight_scale), 1.0)


def quantize_target(weight: Array, target: Array) -> Array:
    """A positive target never rounds to 0, so that Poisson can detect a side with only zeros."""
    return xp.where(target > 0.0, xp.maximum(xp.round(weight * target), 1.0), 0.0)


def compute_max_loss(mean: Array, target_range: Array, offset: Array) -> Array:
    loss_at_min = compute_row_loss(target_range * 0.0, mean, offset)
    return xp.maximum(xp.maximum(loss_at_min, compute_row_loss(target_range, mean, offset)), 2.0**-900)


def compute_loss_scale(max_loss: Array, target_range: Array, weighted: bool) -> Array:
    if weighted:
        return max_loss
    return max_loss / xp.maximum(target_range, 1.0)


def compute_mean(target_sum: Array, weight: Array, target_range: Array) -> Array:
    return xp.minimum(target_sum / weight, target_range)


def compute_target_offset(target_min: Array, target_range: Array, scale: Array) -> Array:
    """Return the scaled `target_min`, for Poisson. If all targets are equal, only its sign matters."""
    if LOGARITHMIC:
        return xp.where(target_range > 0.0, target_min, xp.where(target_min > 0.0, scale, 0.0)) / scale
    return target_range * 0.0


def dequantize_loss(loss: Array, max_loss: Array, target_range: Array, weighted: bool) -> Array:
    if ABSOLUTE:
        return loss
    return loss * compute_loss_scale(max_loss, target_range, weighted)


def dequantize_mean(target_min: Array, mean: Array, target_scale: Array) -> Array:
    return target_min + mean * target_scale


def dequantize_impurity(impurity: Array, weight: Array, target_scale: Array) -> Array:
    """Return the impurity per unit of weight, in scikit-learn's units."""
    return impurity / weight * compute_impurity_scale(1.0, target_scale)


def compute_side_value(weight: Array, target_sum: Array, target_min: Array, target_scale: Array) -> Array:
    """Return a side's mean target, or with `target_min` 0 and scale 1, its probability of class 1."""
    return dequantize_mean(target_min, target_sum / xp.maximum(weight, 1.0), target_scale)


def compute_output_scale(target_scale: Array, common_scale: Array, n_outputs: int) -> Array:
    """Return the factor on one output's impurity in the mean over outputs, which is in `common_scale`."""
    return (compute_impurity_scale(1.0, target_scale / common_scale) if REGRESSION else 1.0) / n_outputs


def compute_impurity_scale(weight_scale: Array, target_scale: Array) -> Array:
    """Return the factor from a quantized impurity to weight x scikit-learn's impurity."""
    if REGRESSION and (LOGARITHMIC or ABSOLUTE):
        return weight_scale * target_scale
    if REGRESSION:
        return weight_scale * target_scale * target_scale
    if LOGARITHMIC:
        return weight_scale / LN2
    return weight_scale
