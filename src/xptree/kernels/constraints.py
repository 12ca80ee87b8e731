"""Stopping rules, monotonic constraints and the tie tolerance, for every backend.

`params` is a `GrowthParameters`. A monotonic `direction` is 1, -1 or 0 (unconstrained), and `min_value` and
`max_value` are the bounds on its value that a node inherits from constrained splits above it.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.kernels.logarithm import LN2

xp: Any = np

TIE_TOLERANCE = 2.0**-46
"""Gains tie within this fraction of the node's impurity: 64 rounding errors."""

C45_TOLERANCE = 1e-6
"""C4.5's absolute tolerance for weights, and for gains in bits."""

MAX_SUBSET_CATEGORIES = 10
"""With three or more classes, the subset search is exhaustive up to this many categories."""


def may_split(
    params: Any, depth: Array, n_rows: Array, weight: Array, root_weight: Array, purity: Array
) -> Array:
    """Return whether the limits allow splitting an impure node. Weights are not quantized."""
    has_rows = (n_rows >= params.min_samples_split) & (n_rows >= 2 * params.min_samples_leaf)
    has_fraction = weight >= 2.0 * params.min_weight_fraction_leaf * root_weight
    has_weight = weight >= 2.0 * params.min_branch_weight - C45_TOLERANCE
    return (depth < params.max_depth) & has_rows & has_fraction & has_weight & (purity < params.max_purity)


def compute_min_branch_weight(params: Any, root_weight: Array, weight_scale: Array) -> Array:
    """Return the minimum quantized weight of a branch."""
    min_leaf_weight = params.min_weight_fraction_leaf * root_weight
    min_weight = xp.maximum(min_leaf_weight, params.min_branch_weight - C45_TOLERANCE)
    return xp.maximum(min_weight / weight_scale, 1.0)


def compute_min_side_weight(params: Any, non_missing_weight: Array, weight_scale: Array) -> Array:
    """Return C4.5's minimum quantized weight on each side of a numeric split."""
    weight = 0.1 * non_missing_weight * weight_scale / params.n_classes
    is_small = weight < params.min_branch_weight + C45_TOLERANCE
    weight = xp.where(is_small, params.min_branch_weight, xp.minimum(weight, 25.0))
    return xp.maximum((weight - C45_TOLERANCE) / weight_scale, 1.0)


def both_at_least(left: Array, right: Array, minimum: Array) -> Array:
    return (left >= minimum) & (right >= minimum)


def has_positive_sums(left_sum: Array, right_sum: Array, offset: Array) -> Array:
    """Poisson deviance requires a positive target sum on each side."""
    return both_at_least(left_sum + offset, right_sum + offset, 2.0**-1000)


def is_monotonic(direction: Array, left: Array, right: Array, min_value: Array, max_value: Array) -> Array:
    """Return whether the children's values are ordered and in bounds. Unconstrained splits always pass."""
    in_bounds = (xp.minimum(left, right) >= min_value) & (xp.maximum(left, right) <= max_value)
    return (direction == 0.0) | (in_bounds & xp.where(direction > 0.0, left <= right, left >= right))


def compute_middle_bound(left: Array, right: Array, min_value: Array, max_value: Array) -> Array:
    """Return the mean of the children's values, after clipping them to the parent's bounds."""
    clipped_left = xp.minimum(xp.maximum(left, min_value), max_value)
    return clipped_left / 2 + xp.minimum(xp.maximum(right, min_value), max_value) / 2


def compute_child_bounds(
    direction: Array, branch: Array, middle: Array, min_value: Array, max_value: Array
) -> Any:
    """Return (min_value, max_value) for the child at `branch`, given `compute_middle_bound`."""
    increase = direction * (2 * branch - 1)
    return xp.where(increase > 0, middle, min_value), xp.where(increase < 0, middle, max_value)


def has_min_gain(params: Any, gain: Array, tolerance: Array, scale: Array, root_weight: Array) -> Array:
    return (gain + tolerance) * scale >= params.min_impurity_decrease * root_weight


def compute_tie_tolerance(params: Any, impurity: Array, weight: Array) -> Array:
    """The first candidate whose gain is within this tolerance of the best is selected."""
    return TIE_TOLERANCE * impurity + params.gain_tolerance * LN2 * weight


def compute_gray_code(subset_index: Array) -> Array:
    """Return the bit mask of the categories that go left. The last category always goes right."""
    return (subset_index + 1) ^ ((subset_index + 1) >> 1)
