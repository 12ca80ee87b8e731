"""TreeSHAP, one depth at a time. An array's first axis has the splits or edges, and its last the rows."""

from typing import Any

import numpy as np

from xptree.array_ops import Array, ArrayOps, get_array_ops
from xptree.backends.shap.forest import ShapForest
from xptree.backends.shap.splits import BinarySplits
from xptree.kernels.shap import (
    compute_expectation,
    compute_posterior,
    compute_probability,
    compute_shift,
    compute_slope,
    compute_term,
)
from xptree.threads import ThreadPool
from xptree.tree.routing import ALL_BRANCHES, Routes, route_values


class ArrayApiShap:
    """The definition of the SHAP kernel, which the compiled ones reproduce bit for bit."""

    def __init__(self, forest: ShapForest) -> None:
        self._forest = forest
        self._groups: dict[tuple[Any, str, slice], BinarySplits] = {}

    def load_group(self, X: Array, group: slice) -> BinarySplits:
        """Return a `group` of trees on the device of `X`. The first call converts it."""
        ops = get_array_ops(X)
        if (key := (ops.xp, str(ops.device), group)) not in self._groups:
            self._groups[key] = _upload_splits(ops, self._forest.convert_group(group))
        return self._groups[key]

    def accumulate(self, X: Array, group: slice, sums: Array, thread_pool: ThreadPool) -> None:
        """Add the values of the float64 `X` to the C-contiguous (rows, columns, outputs) int64 `sums`."""
        ops, splits = get_array_ops(X), self.load_group(X, group)
        if not splits.depth_offsets[-1]:
            return
        size = max(2 * ops.batch_elements // (splits.depth_offsets[-1] * sums.shape[2]), 1)
        for start in range(0, X.shape[0], size):
            thread_pool.check_cancelled()
            rows = slice(start, min(start + size, X.shape[0]))
            with np.errstate(under="ignore"):
                terms = _integrate(ops, splits, _compute_sides(ops, splits, X[rows, :]))
            sums[rows, ...] += _sum_by_column(ops, splits, terms, sums.shape[1])


def _upload_splits(ops: ArrayOps, splits: BinarySplits) -> BinarySplits:
    arrays: dict[str, Any] = {name: ops.to_device(value) for name, value in splits._asdict().items()}
    routes = Routes(*map(ops.to_device, splits.routes))
    return BinarySplits(**arrays)._replace(routes=routes, point_counts=splits.point_counts)


def _compute_sides(ops: ArrayOps, splits: BinarySplits, X: Array) -> Array:
    """Return the (splits, rows) sides."""
    xp, values = ops.xp, ops.xp.take(X.T, splits.features, axis=0)
    sources = ops.flatten(xp.broadcast_to(splits.sources[:, None], values.shape))
    branches = xp.reshape(route_values(xp, splits.routes, sources, ops.flatten(values)), values.shape)
    sides = 2.0 * ops.as_float64(ops.as_int64(branches) < splits.pivots[:, None]) - 1.0
    sides *= ops.as_float64(branches != ALL_BRANCHES)
    is_first, previous = splits.previous_edges[:, None] < 0, xp.maximum(splits.previous_edges, 0) >> 1
    path_sides = ops.as_float64(1 - 2 * (splits.previous_edges[:, None] & 1))
    for level in splits.levels[1:]:
        is_on_path = ops.take(sides, previous[level], axis=0) == path_sides[level, :]
        sides[level, :] *= ops.as_float64(is_on_path | is_first[level, :])
    return sides


def _integrate(ops: ArrayOps, splits: BinarySplits, sides: Array) -> Array:
    """Return the (splits, outputs, rows) amounts that the splits add to their columns."""
    xp, levels, parents = ops.xp, splits.levels, splits.parent_edges >> 1
    fractions = xp.reshape(splits.fractions, (-1, 2, 1))
    shifts = compute_shift(sides, fractions[:, 0, :])
    edge_shifts, reaches = xp.stack([shifts, -shifts], axis=1), xp.ones_like(shifts)
    expectations = splits.edge_values[:, :, None] * reaches[0, :]
    totals = xp.zeros_like(expectations[::2, ...])
    for index in range(splits.point_counts.max()):
        points, weights = (
            ops.take(rule[:, index], splits.trees) for rule in (splits.points, splits.scaled_weights)
        )
        posteriors = compute_posterior(points, splits.covers)
        slopes = compute_slope(weights, splits.covers, posteriors)[:, None, None]
        probabilities = compute_probability(fractions, edge_shifts, posteriors[:, None, None])
        by_edge = xp.reshape(probabilities, (-1, sides.shape[1]))
        for level in levels[1:]:
            parent_reaches = ops.take(reaches, parents[level], axis=0)
            reaches[level, :] = parent_reaches * ops.take(by_edge, splits.parent_edges[level], axis=0)
        for level in reversed(levels):
            left, right = (expectations[2 * level.start + side : 2 * level.stop : 2, ...] for side in (0, 1))
            differences = left - right
            totals[level, ...] += compute_term(slopes[level, ...], reaches[level, None, :], differences)
            if level.start:
                means = compute_expectation(right, differences, probabilities[level, :1, :])
                expectations = ops.assign(expectations, splits.parent_edges[level], means)
    return totals * shifts[:, None, :]


def _sum_by_column(ops: ArrayOps, splits: BinarySplits, terms: Array, column_count: int) -> Array:
    """Round the (splits, outputs, rows) `terms`, and return their (rows, columns, outputs) sums."""
    xp, (_, output_count, row_count) = ops.xp, terms.shape
    size = output_count * row_count
    indices = ops.flatten(splits.columns[:, None] * size + ops.arange(size))
    sums = ops.scatter_add(indices, ops.as_int64(ops.flatten(xp.round(terms))), column_count * size)
    return xp.permute_dims(xp.reshape(sums, (column_count, output_count, row_count)), (2, 0, 1))
