"""Thresholds other than the midpoint of the two adjacent values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.growth.sample import Sample
from xptree.growth.training_data import read_column
from xptree.ranges import compute_offsets
from xptree.table import Schema, Table, compute_midpoints
from xptree.table.int64 import Int64Encoding

Floats = NDArray[np.float64]
ThresholdFunction = Callable[[NDArray[np.int32], Floats, Floats], tuple[Schema, Floats]]
"""Maps the features and the left and right values of numeric splits to thresholds."""


def bind_edge_thresholds(table: Table, edges: list[Floats]) -> ThresholdFunction:
    """The left and right values are bin codes, and the threshold is the middle edge between them."""
    starts, all_edges = compute_offsets(list(map(len, edges))), np.concatenate([*edges, [np.nan]])

    def compute_thresholds(features: NDArray[np.int32], left: Floats, right: Floats) -> tuple[Schema, Floats]:
        edge = all_edges[starts[features] + (np.fmax(left + right - 1, 0).astype(np.int64) >> 1)]
        if not table.int64_encodings:
            return table.schema, np.where(np.isnan(right), np.inf, edge)
        return table.place_thresholds(features, edge, np.where(np.isnan(right), np.nan, edge))

    return compute_thresholds


def compute_c45_thresholds(
    table: Table, sample: Sample, features: NDArray[np.int32], left: Floats, right: Floats
) -> tuple[Schema, Floats]:
    """C4.5's threshold is the largest training value that does not exceed the midpoint."""
    limits = compute_midpoints(left, right)
    # The margin includes a value that equals the midpoint but for rounding.
    with np.errstate(over="ignore", invalid="ignore"):
        margin = np.nan_to_num(right - left, posinf=0) * 2.0**-20
        limits = np.fmin(limits + margin, np.nextafter(right, -np.inf))
    for feature in np.unique(features).tolist():
        values, mask = np.sort(read_column(table, feature, sample)).astype(np.float64), features == feature
        if encoding := table.int64_encodings.get(feature):
            limits[mask] = encode_thresholds(encoding, encoding.compute_thresholds(left[mask], right[mask]))
        limits[mask] = values[np.searchsorted(values, limits[mask], side="right") - 1]
    return table.place_thresholds(features, limits, limits)


def encode_thresholds(encoding: Int64Encoding, thresholds: NDArray[Any]) -> Floats:
    """Convert int64 `thresholds` within a column's range to thresholds on its encoded values."""
    origin, integers = encoding.base_values, thresholds.view(encoding.base_values.dtype)
    codes = np.searchsorted(origin, integers, side="right") - 1 if encoding.is_ranked else integers - origin
    return np.asarray(codes, np.float64)
