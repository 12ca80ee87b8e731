"""Bin codes, and histograms of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import Array, get_array_ops, raise_allocator_thresholds
from xptree.backends import dispatch
from xptree.estimators.devices import use_device
from xptree.growth import create_full_sample
from xptree.growth.memory_check import get_system_memory
from xptree.growth.training_data import build_training_data, choose_edges
from xptree.kernels.custom_criterion import MAX_ABS_STATISTIC
from xptree.kernels.types import GrowthParameters
from xptree.ops.arguments import (
    Execution,
    check_arguments,
    document_operation,
    read_array,
    read_matrix,
    read_node_indices,
    read_numbers,
)
from xptree.table import convert_like_input


class BinnedFeatures(NamedTuple):
    codes: Array
    edges: Array


@document_operation(returns="BinnedFeatures")
def bin_features(
    X: Any, max_bins: int = 256, *, kernels: str = "auto", n_jobs: int | None = None
) -> BinnedFeatures:
    """Return ``(codes, edges)``: the quantile bins of ``splitter="hist"``.

    `codes` has the shape of `X`, and is uint8 up to 256 bins, else int16. `edges` is float64 of shape
    (n_features, max_bins - 1), padded with infinity. ``codes[:, f] <= b`` equals ``X[:, f] <= edges[f, b]``.
    A feature with missing values reserves the last code for them.

    Examples
    --------
    >>> import numpy as np
    >>> from xptree import ops
    >>> codes, edges = ops.bin_features(np.array([[1.0], [2.0], [4.0], [np.nan]]), max_bins=4)
    >>> codes[:, 0].tolist(), edges.tolist()
    ([0, 1, 2, 3], [[1.5, 3.0, inf]])
    """
    check_arguments("bin_features", max_bins=max_bins, kernels=kernels, n_jobs=n_jobs)
    with use_device(X):
        table, max_bins = read_matrix(X), int(max_bins)
        ops, (row_count, feature_count) = get_array_ops(table.values), table.values.shape
        sample = create_full_sample(row_count, None, ops)
        data = build_training_data(table, ops.full(0, 0), sample, GrowthParameters("gini", 1), 1.0)
        has_missing = table.schema.had_missing
        edges = choose_edges(table, sample, data.n_categories, "quantile", max_bins)
        if has_missing.any():
            fewer_edges = choose_edges(table, sample, data.n_categories, "quantile", max_bins - 1)
            edges = [
                fewer_edges[index] if has_missing[index] else edges[index] for index in range(feature_count)
            ]
        padded = np.full((feature_count, max_bins - 1), np.inf)
        for row, feature_edges in zip(padded, edges, strict=True):
            row[: len(feature_edges)] = feature_edges
        cost = 2 * row_count * feature_count
        with Execution(kernels, n_jobs).open_thread_pool(table.values, cost) as (use_compiled, thread_pool):
            codes = dispatch.encode_by_edges(
                use_compiled, data._replace(edges=edges), max_bins - 1, thread_pool
            )
        return BinnedFeatures(convert_like_input(codes, X), convert_like_input(padded, X))


@document_operation(returns="array of shape (n_nodes, n_features, n_bins, k)")
def build_histograms(
    codes: Any,
    statistics: Any,
    n_bins: int,
    node_indices: Any = None,
    *,
    kernels: str = "auto",
    n_jobs: int | None = None,
) -> Array:
    """Return the float64 sums of `statistics` by node, feature and bin.

    They are computed in fixed point, so they have the same bits on every device and in any order of the
    samples. Each value is rounded to 61 - log2(n_samples) bits of the largest in its node and column.

    Examples
    --------
    >>> import numpy as np
    >>> from xptree import ops
    >>> ops.build_histograms(np.array([[0], [1], [1]]), np.array([[1, 0.5], [1, 2.0], [1, 4.0]]), 2).tolist()
    [[[[1.0, 0.5], [2.0, 6.0]]]]
    """
    check_arguments("build_histograms", n_bins=n_bins, kernels=kernels, n_jobs=n_jobs)
    raise_allocator_thresholds()
    with use_device(codes):
        matrix, n_bins = _read_codes(codes, n_bins), int(n_bins)
        ops, (row_count, feature_count) = get_array_ops(matrix), matrix.shape
        xp, statistics = ops.xp, ops.as_float64(read_numbers("statistics", statistics, ops))
        if statistics.ndim != 2 or statistics.shape[0] != row_count or not statistics.shape[1]:
            raise ValueError(
                f"statistics has the shape {tuple(statistics.shape)}; expected ({row_count}, k)."
            )
        if not max(float(xp.max(statistics)), -float(xp.min(statistics))) <= MAX_ABS_STATISTIC:
            raise ValueError(f"statistics holds NaN or a magnitude above {MAX_ABS_STATISTIC}.")
        nodes, node_count, group_count = None, 1, 1
        if node_indices is not None:
            # The excluded rows are summed in one more node.
            nodes, node_count = read_node_indices(node_indices, row_count, ops)
            group_count = node_count + 1
        _check_size((group_count, feature_count, n_bins, statistics.shape[1]))
        cost = row_count * feature_count * statistics.shape[1] // 4
        with Execution(kernels, n_jobs).open_thread_pool(matrix, cost) as (use_compiled, thread_pool):
            sums = dispatch.sum_codes(
                use_compiled, matrix, statistics, nodes, group_count, n_bins, thread_pool
            )
        return convert_like_input(xp.permute_dims(sums[:, :node_count, :, :], (1, 0, 2, 3)), codes)


def _check_size(shape: tuple[int, ...]) -> None:
    if (byte_count := 8 * math.prod(shape)) > get_system_memory():
        raise MemoryError(
            f"Histograms of the shape {shape} would take {byte_count / 1e9:,.1f} GB. Pass fewer nodes."
        )


def _read_codes(codes: Any, n_bins: int) -> Array:
    """The range is checked, because the compiled kernel does not check indices."""
    matrix = read_array("codes", codes, ("integral",))
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise ValueError(
            f"codes has the shape {tuple(matrix.shape)}; expected (n_samples, n_features), both positive."
        )
    xp = get_array_ops(matrix).xp
    limits = xp.iinfo(matrix.dtype)
    low = int(xp.min(matrix)) if limits.min < 0 else 0
    high = int(xp.max(matrix)) if limits.max >= n_bins else 0
    if low < 0 or high >= n_bins:
        raise ValueError(f"codes holds {low if low < 0 else high}; expected values from 0 to {n_bins - 1}.")
    return matrix
