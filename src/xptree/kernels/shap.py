"""The elementwise formulas of path-dependent TreeSHAP, for arrays, SIMD vectors and CUDA threads.

Let each column be known, independently, with probability ``t``. A row follows its value at a split of a
known column, and the training weights at any other. A column's Shapley value is the integral, over ``t``
from 0 to 1, of the derivative of the expected prediction by that column's probability. With ``d`` distinct
columns on a path the integrand has degree ``d - 1``, so a Gauss-Legendre rule of ``d / 2`` points is exact
(Quadrature-TreeSHAP; Wettenstein, Mitchell and Yu, 2026).

At each point, a pass from the root computes each split's *reach*, the probability of arriving there, and a
pass from the leaves the *expectation* of the prediction below it. Both only multiply by probabilities, so no
error is amplified with depth. These terms describe a two-way split:

fraction
    The part of the split's training weight in one child, by default the left.
cover
    The product of the fractions on the path to the split, over the ancestors that test the same column.
side
    1.0 if a row goes left and -1.0 if it goes right. It is 0.0 if the row leaves the path at an ancestor
    that tests the same column, or is routed fractionally. A fitted tree that routes a value fractionally
    does so at all descendants that test its column.
"""

from typing import Any


def compute_posterior(point: Any, cover: Any) -> Any:
    """Return the probability that the column is known, given that a row of nonzero side is at the split."""
    return point / (point + (1.0 - point) * cover)


def compute_slope(scaled_weight: Any, cover: Any, posterior: Any) -> Any:
    """Return the derivative of `posterior` times the point's weight. `scaled_weight` is weight / point²."""
    return scaled_weight * cover * posterior * posterior


def compute_shift(side: Any, fraction: Any) -> Any:
    """Return by how much knowing the column changes the probability of the left child."""
    return side * (0.5 + side * (0.5 - fraction))


def compute_probability(fraction: Any, shift: Any, posterior: Any) -> Any:
    """Return the probability of a child. The right child has its own `fraction`, and the negated `shift`."""
    return fraction + shift * posterior


def compute_expectation(right_expectation: Any, difference: Any, left_probability: Any) -> Any:
    """`difference` is the left child's expectation minus the right child's."""
    return right_expectation + left_probability * difference


def compute_term(slope: Any, reach: Any, difference: Any) -> Any:
    """A split adds to its column the shift times the sum of these terms, in the order of the points."""
    return slope * reach * difference
