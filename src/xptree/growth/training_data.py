"""Builds `TrainingData` from a table: category counts, gaps and bin edges."""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps, get_array_ops
from xptree.growth.bin_edges import compute_uniform_edges, find_quantile_neighbors, sample_edge_rows
from xptree.growth.c45_min_gap import choose_min_gap
from xptree.growth.sample import Sample
from xptree.kernels.types import GrowthParameters, TrainingData
from xptree.table import Table, compute_midpoints, convert_like_input, to_host
from xptree.table.arrays import is_non_numpy_array


def count_categories(table: Table, multiway: bool) -> NDArray[np.int32]:
    """Return each feature's number of categories, or 0 if it is split by a threshold."""
    columns = table.schema.features
    return np.array([len(column.levels) * (multiway or not column.ordered) for column in columns], np.int32)


def get_table_ops(table: Table) -> ArrayOps:
    """Return the device of the table's targets and samples, which for a table on a cluster is the host."""
    return get_array_ops(table.values) if is_non_numpy_array(table.values) else HOST_OPS


def read_column(table: Table, feature: int, sample: Sample) -> Array:
    """Return the values of the sample's rows, on the sample's device."""
    column = table.values[:, feature]
    return sample.take_rows(to_host(column) if sample.ops is HOST_OPS else column)


def gather_host_rows(values: Any, rows: NDArray[np.int64]) -> NDArray[Any]:
    if type(values) is np.ndarray and values.flags.f_contiguous:
        return values.T.take(rows, axis=1).T
    if not is_non_numpy_array(values):
        return np.asarray(values[rows])
    return to_host(array_namespace(values).take(values, convert_like_input(rows, values), axis=0))


def build_training_data(
    table: Table, target: Array, sample: Sample, params: GrowthParameters, draws_per_row: float
) -> TrainingData:
    n_categories, ops = count_categories(table, params.multiway), sample.ops
    features = np.arange(len(n_categories), dtype=np.int32)
    gaps = _choose_gaps(table, sample, n_categories) if params.counts_thresholds else np.zeros(len(features))
    if ignored := list(table.ignored_features):
        features, n_categories[ignored] = np.delete(features, ignored), 0
    max_count = (1 if sample.counts is None else int(ops.xp.max(sample.counts))) * math.ceil(draws_per_row)
    total_count, is_weighted = int(sample.total_count * draws_per_row), sample.weights is not None
    data = TrainingData(table.values, target, features, n_categories, gaps, is_weighted)
    return data._replace(max_count=max_count, total_count=total_count)


def _choose_gaps(table: Table, sample: Sample, n_categories: NDArray[np.int32]) -> NDArray[np.float64]:
    sample = sample.to_host()
    gaps, row_weights = np.zeros(len(n_categories)), sample.row_weights
    weights = None if (row_weights == 1).all() else row_weights
    for feature in np.flatnonzero(n_categories == 0).tolist():
        gaps[feature] = choose_min_gap(read_column(table, feature, sample), weights)
    return gaps


def choose_edges(
    table: Table, sample: Sample, n_categories: NDArray[np.int32], binning: str, max_bins: int
) -> list[NDArray[np.float64]]:
    features = range(len(table.schema.features))
    if binning == "uniform":
        return [compute_uniform_edges(read_column(table, feature, sample), max_bins) for feature in features]
    sample = sample.select(sample.ops.to_device(sample_edge_rows(sample.size, max_bins))).to_host()
    has_all_rows = len(sample.rows) == table.values.shape[0] and type(table.values) is np.ndarray
    matrix = table.values if has_all_rows else gather_host_rows(table.values, sample.rows.astype(np.int64))
    # A categorical feature has no edges.
    columns = (column[:0] if count else column for column, count in zip(matrix.T, n_categories, strict=True))
    weights = sample.nonuniform_weights
    neighbors = [find_quantile_neighbors(column, weights, max_bins) for column in columns]
    left, right = zip(*neighbors, strict=True)
    edges = compute_midpoints(np.concatenate(left), np.concatenate(right))
    return np.split(edges, np.cumsum(list(map(len, left)))[:-1])
