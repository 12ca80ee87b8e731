"""The target as a few numeric *components*, whose means order the categories of a column.

A regression output, or an output with two classes, is one component. More classes give an indicator each.
Above `MAX_COMPONENTS`, the components are sums of those with pseudorandom signs, which approximately preserve
the distances between categories.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.rng import splitmix64
from xptree.kernels.summation import sum_values
from xptree.tree.outputs import ClassCounts

MAX_COMPONENTS = 16
QUANTILE_SAMPLE_SIZE = 4096
OUTLIER_RANGES = 10
"""A target is clipped at this multiple of the range from its 1st to its 99th percentile, beyond those."""


class Component(NamedTuple):
    weighted_values: Array
    """Per row, its weight times the centered component; between -1 and 1."""
    deviation: float
    """The weighted standard deviation."""


class TargetComponents:
    """All results have the same bits on every device."""

    def __init__(self, target: Array, weights: Array | None, class_counts: ClassCounts) -> None:
        """`class_counts` has an element per output, which is 0 in a regression. `weights` are positive."""
        self.ops = ops = get_array_ops(target)
        self.row_count = int(target.shape[0])
        self.weights = None if weights is None else weights / ops.xp.max(weights)
        self._total_weight = self.row_count if weights is None else sum_values(self.weights)
        self.row_weight = 1.0 if weights is None else self._average(self.weights)
        """The weight that counts as one row."""
        self._outputs = ops.xp.reshape(target, (self.row_count, -1))
        self._class_counts, self._coefficients = class_counts, _choose_coefficients(class_counts)
        self.count = len(self._coefficients[0])

    def compute_component(self, index: int) -> Component:
        ops, values = self.ops, None
        for output, coefficients in enumerate(self._coefficients):
            if not coefficients[index].any():
                continue
            column = self._outputs[:, output]
            if self._class_counts[output]:
                term = ops.xp.take(ops.to_device(coefficients[index]), ops.as_int64(column))
            else:
                term = _scale_to_unit_range(_clip_outliers(column)) * float(coefficients[index, 0])
            values = term if values is None else values + term
        values = _scale_to_unit_range(values)
        values = values - self._average(values)
        deviation = float(np.sqrt(self._average(values * values)))
        return Component(values if self.weights is None else values * self.weights, deviation)

    def _average(self, values: Array) -> float:
        return sum_values(values if self.weights is None else values * self.weights) / self._total_weight


def _choose_coefficients(class_counts: ClassCounts) -> list[NDArray[np.float64]]:
    """Return per output the (components, classes) factors of its indicators, or of its one numeric column."""
    widths = np.array([count if count > 2 else 1 for count in class_counts])
    if (total_width := int(widths.sum())) <= MAX_COMPONENTS:
        matrix: NDArray[Any] = np.eye(total_width)
    else:
        matrix = np.sign(splitmix64(np.arange(MAX_COMPONENTS)[:, None], np.arange(total_width))) * 1.0
    blocks = np.split(matrix, widths.cumsum()[:-1], axis=1)
    # Of two classes, only the second has an indicator.
    return [
        np.c_[np.zeros_like(block), block] if count == 2 else block
        for block, count in zip(blocks, class_counts, strict=True)
    ]


def _clip_outliers(values: Array) -> Array:
    """One extreme target would otherwise determine the overall mean, and so the score of every category."""
    ops = get_array_ops(values)
    sampled = ops.xp.sort(values[:: -(-values.shape[0] // QUANTILE_SAMPLE_SIZE)])
    rank = min(-(-sampled.shape[0] // 100), sampled.shape[0] - 1)
    low, high = float(sampled[rank]), float(sampled[-1 - rank])
    margin = OUTLIER_RANGES * (high - low)
    return ops.xp.minimum(ops.xp.maximum(values, low - margin), high + margin) if margin > 0 else values


def _scale_to_unit_range(values: Array) -> Array:
    xp = get_array_ops(values).xp
    # Halving prevents overflow. The divisor is an array, because a device may invert a scalar first.
    shifted = values * 0.5 - xp.min(values) * 0.5
    maximum = xp.max(shifted)
    return shifted / maximum if bool(maximum > 0) else shifted
