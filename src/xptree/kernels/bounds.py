"""Bounds on the best split inside a histogram bin, from its sums alone.

No threshold inside a bin is better than both the bin's bound and its two edges. A bin is *live*, and is
searched exactly, only if its bound reaches the best gain at any edge. `left*` and `right*` describe the
samples on either side of the bin. Units are those of `criteria`.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.kernels.criteria import compute_binary_impurity, compute_regression_gain

xp: Any = np
LOGARITHMIC = False


def compute_binary_bound(
    left0: Array, left1: Array, bin0: Array, bin1: Array, right0: Array, right1: Array
) -> Array:
    """Return a lower bound on the children's impurity, from the weights of classes 0 and 1.

    Impurity is concave, so the best case is a threshold that separates the bin's two classes.
    """
    class0_left = compute_binary_impurity(left0 + bin0, left1)
    class0_left = class0_left + compute_binary_impurity(right0, right1 + bin1)
    class0_right = compute_binary_impurity(left0, left1 + bin1)
    class0_right = class0_right + compute_binary_impurity(right0 + bin0, right1)
    return xp.minimum(class0_left, class0_right)


def approximate_term(weight: Array) -> Array:
    """Return a class's summand without the other classes' weight. Sums cancel, so only bounds use it."""
    if LOGARITHMIC:
        return weight * xp.log(xp.maximum(weight, 1.0))
    return weight * weight


def approximate_impurity(terms: Array, weight: Array) -> Array:
    if LOGARITHMIC:
        return approximate_term(weight) - terms
    return weight - terms / xp.maximum(weight, 1.0)


def approximate_grown_impurity(class_weight: Array, added: Array, terms: Array, weight: Array) -> Array:
    """Return a side's impurity after adding the weight `added` to one of its classes."""
    grown_terms = terms - approximate_term(class_weight) + approximate_term(class_weight + added)
    return approximate_impurity(grown_terms, weight + added)


def compute_class_bound_term(
    class_weight: Array, grown_left: Array, left: Array, grown_right: Array, right: Array
) -> Array:
    """Return one class's term. Their sum, divided by the bin's weight, bounds the children's impurity below.

    `left` and `right` are impurities; `grown_*` are those after adding the bin's total weight to this class.
    """
    return class_weight * xp.minimum(grown_left + right, left + grown_right)


def compute_regression_bound(
    side_sums: tuple[Array, Array, Array, Array],
    bin_sums: tuple[Array, Array, Array, Array],
    mean: Array,
    target_range: Array,
    offset: Array,
) -> Array:
    """Return an upper bound on the gain. Each tuple is (weight, target sum, weight, target sum).

    `side_sums` cover the left and right sides, and `bin_sums` the bin's targets up to `mean` and above it.
    Each target is a convex combination of `mean` and the minimum or maximum. So the sums of any subset of the
    bin lie in the hexagon spanned by those three components, and the convex gain peaks at a vertex.
    """
    left, left_sum, right, right_sum = side_sums
    below, below_sum, above, above_sum = bin_sums
    return compute_hexagon_bound(
        left, left_sum, right, right_sum, below, below_sum, above, above_sum, mean, target_range, offset
    )


def compute_hexagon_bound(
    left: Array,
    left_sum: Array,
    right: Array,
    right_sum: Array,
    below: Array,
    below_sum: Array,
    above: Array,
    above_sum: Array,
    mean: Array,
    target_range: Array,
    offset: Array,
) -> Array:
    """`compute_regression_bound` without tuple arguments, which `cupyx.jit` cannot pass."""
    # The bin's weight at the minimum target (0), at the maximum (`target_range`) and at the mean.
    lo = xp.maximum(below - below_sum / xp.maximum(mean, 2.0**-200), 0.0)
    max_deviation = xp.maximum(target_range - mean, target_range * 2.0**-52)
    hi = xp.minimum(xp.maximum(above_sum - mean * above, 0.0) / max_deviation, above)
    mid = (below - lo) + (above - hi)
    hi_sum = hi * target_range
    mid_sum = mid * mean
    upper = hi + mid
    lower = lo + mid
    # The four vertices that are not bin edges: `hi` or `lo` alone goes left or right.
    gain0 = compute_regression_gain(left + hi, left_sum + hi_sum, right + lower, right_sum + mid_sum, offset)
    gain1 = compute_regression_gain(left + lower, left_sum + mid_sum, right + hi, right_sum + hi_sum, offset)
    gain2 = compute_regression_gain(left + lo, left_sum, right + upper, right_sum + hi_sum + mid_sum, offset)
    gain3 = compute_regression_gain(left + upper, left_sum + hi_sum + mid_sum, right + lo, right_sum, offset)
    return xp.maximum(xp.maximum(gain0, gain1), xp.maximum(gain2, gain3))


def compute_bound_slack(tolerance: Array, weight: Array, weight_error: Array, max_loss: Array) -> Array:
    """Return how far below the best gain the bound of a live bin may be. It far exceeds the rounding errors.

    `max_loss` is per unit of weight, and `weight_error` is the quantization error of the node's sums.
    """
    return tolerance + (weight * 2.0**-36 + 64.0 * weight_error) * max_loss
