"""A model's trees in groups, and the fixed-point scale at which their SHAP values are summed.

What a split adds to a column is rounded to an integer, so no sum depends on the order of splits or trees.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.backends.shap.splits import BinarySplits, convert_trees, count_points
from xptree.kernels.formulas import MIN_EXPONENT
from xptree.tree import Tree

SUM_BITS = 62
"""The range of the values, times the number of trees, is scaled to below ``2 ** SUM_BITS``."""


class ShapForest:
    """`class_counts` has an element per output of a classifier, and none for a regressor."""

    def __init__(
        self, trees: Sequence[Tree], column_indices: NDArray[np.intp], class_counts: Sequence[int]
    ) -> None:
        self.trees, self.column_count = trees, int(column_indices.max()) + 1
        self.width = trees[0].value.shape[1]
        self._node_counts = np.array([tree.node_count for tree in trees])
        self._groups: dict[int, list[slice]] = {}
        self.min_feature_count = max(tree.min_feature_count for tree in trees)
        self._column_indices, self._class_counts = column_indices, class_counts
        self._means = np.full((len(trees), self.width), np.nan)
        self.outputs = np.delete(np.arange(self.width), list(accumulate(class_counts, initial=0))[:-1])
        """The columns of `Tree.value` that kernels compute. A first class is minus the sum of the others."""
        point_counts = count_points(np.minimum([tree.max_depth for tree in trees], self.column_count))
        self.row_steps = int(self._node_counts @ (point_counts + 2)) * (len(self.outputs) + 1)
        """An estimate of the work per row. A step is a visit to one node for one point and output."""
        low, high = np.outer([0.0, 1.0], np.ones(len(self.outputs))) if class_counts else _find_ranges(trees)
        self._centers = (low + high) / 2
        exponents = np.frexp(high - low)[1] + (len(trees) - 1).bit_length() - SUM_BITS
        self._unit_exponents = np.maximum(exponents, MIN_EXPONENT)

    def list_groups(self, ops: ArrayOps) -> list[slice]:
        """Return the slices of `trees` that kernels process at a time on the device of `ops`."""
        if (size := ops.batch_elements // (4 + self.width // 4)) not in self._groups:
            self._groups[size] = HOST_OPS.split_into_batches(self._node_counts, size)
        return self._groups[size]

    def convert_group(self, group: slice) -> BinarySplits:
        """Return the splits of a group, with the `outputs` of the leaves in fixed-point units."""
        with np.errstate(under="ignore"):
            splits = convert_trees(self.trees[group], self._column_indices)
            values = splits.edge_values.take(self.outputs, axis=1)
            values = np.ldexp(values - self._centers, -self._unit_exponents)
        self._means[group] = splits.means
        return splits._replace(edge_values=values)

    @cached_property
    def base_values(self) -> NDArray[np.float64]:
        """The mean prediction, by training weight."""
        for group in self.list_groups(HOST_OPS):
            if np.isnan(self._means[group]).any():
                self.convert_group(group)
        return np.asarray((self._means / len(self.trees)).sum(axis=0))

    def write_values(self, ops: ArrayOps, sums: Array, out: Array, rows: slice) -> None:
        """Convert the (rows, columns, `outputs`) `sums` of all trees, and write them to ``out[rows]``."""

        def convert(integers: Array, units: Array) -> Array:
            values = ops.as_float64(integers)
            values /= float(len(self.trees))
            values *= units
            return values

        units, start = np.ldexp(1.0, self._unit_exponents), 0
        if not self._class_counts:
            out[rows, ...] = convert(sums, ops.to_device(units))
        for output, class_count in enumerate(self._class_counts):
            others, unit = sums[:, :, start - output : start - output + class_count - 1], float(units[0])
            out[rows, :, start] = convert(-ops.xp.sum(others, axis=2), unit)
            out[rows, :, start + 1 : start + class_count] = convert(others, unit)
            start += class_count


def _find_ranges(trees: Sequence[Tree]) -> NDArray[np.float64]:
    """Return the (2, outputs) minima and maxima of the values."""
    extremes = [[(values.min(), values.max()) for values in tree.value.T] for tree in trees]
    return np.array([np.min(extremes, axis=(0, 2)), np.max(extremes, axis=(0, 2))])
