"""Validation and documentation of the arguments of `xptree.ops`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from xptree.array_ops import Array, ArrayOps, get_array_ops
from xptree.criterion import Criterion
from xptree.distributed import is_dask
from xptree.estimators.criteria import is_regression
from xptree.estimators.devices import move_to_device
from xptree.estimators.docstrings import VECTOR, document
from xptree.estimators.execution import ExecutionMixin
from xptree.estimators.fit_inputs import FitInputs, build_fit_inputs
from xptree.estimators.parameters import (
    BIN_COUNT,
    IMPURITY_CRITERION,
    NONE,
    PARAMETERS,
    Constraint,
    Parameter,
    integer_range,
)
from xptree.table import Table, convert_like_input, is_non_numpy_array, is_sparse, to_host
from xptree.table.arrays import can_run_kernels
from xptree.table.read import read_table

MAX_NODES = 1 << 26
"""The results have an element per node, also if it is empty."""

ARGUMENTS = {
    "X": Parameter(Constraint("array of shape (n_samples, n_features)"), "Numbers. NaN is a missing value."),
    "x": Parameter(Constraint("array of shape (n_samples,)"), "One feature. NaN is a missing value."),
    "y": Parameter(VECTOR, "Labels or targets."),
    "criterion": IMPURITY_CRITERION,
    "max_bins": Parameter(BIN_COUNT, "Maximum number of bins per feature."),
    "n_bins": Parameter(integer_range(1), "Number of bins per feature."),
    "codes": Parameter(Constraint("array of shape (n_samples, n_features)"), "Integers below `n_bins`."),
    "statistics": Parameter(Constraint("array of shape (n_samples, k)"), "The finite values to sum."),
    "sums": Parameter(Constraint("array of shape (..., k)"), "Sums of rows of `compute_statistics`."),
    "node_indices": Parameter(
        Constraint("array of shape (n_samples,)") | NONE,
        "Each sample's node, or a negative integer to exclude it. The maximum determines the number of "
        "nodes. None puts all samples in node 0.",
    ),
}


def document_operation[Function](returns: str) -> Callable[[Function], Function]:
    return document(returns, **ARGUMENTS)


def check_arguments(function_name: str, **arguments: Any) -> None:
    for name, value in arguments.items():
        (ARGUMENTS.get(name) or PARAMETERS[name]).check(function_name, name, value)


@dataclass
class Execution(ExecutionMixin):
    """Selects the kernels and the threads of one call, as an estimator does."""

    kernels: str
    n_jobs: int | None

    open_thread_pool = ExecutionMixin._open_thread_pool


def read_array(name: str, array: Any, kinds: tuple[str, ...], ops: ArrayOps | None = None) -> Array:
    """Return `array` with a dtype of the Array API `kinds`, on the device of `ops` if that is given."""
    if is_dask(array) or is_sparse(array) or np.ma.isMaskedArray(array):
        raise TypeError(f"{name} is a {type(array).__name__}, but xptree.ops takes dense arrays in memory.")
    if is_non_numpy_array(array) and can_run_kernels(array):
        array = move_to_device(array, None)
    else:
        array = np.require(to_host(array) if is_array_api_obj(array) else array, requirements=["A", "E"])
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not get_array_ops(array).xp.isdtype(array.dtype, kinds):
        raise TypeError(f"{name} has the dtype {array.dtype}; expected {' or '.join(kinds)} values.")
    return array if ops is None else convert_like_input(array, ops.full(0, 0))


def read_numbers(name: str, array: Any, ops: ArrayOps | None = None) -> Array:
    return read_array(name, array, ("real floating", "integral", "bool"), ops)


def read_matrix(X: Any) -> Table:
    table = read_table(X if hasattr(X, "columns") else read_numbers("X", X))
    for index, column in enumerate(table.schema.columns):
        if not column.is_numeric or index in table.int64_encodings:
            raise TypeError(
                f"Column {column.name!r} of X does not hold numbers that float64 represents, as "
                "xptree.ops requires. The estimators accept any column."
            )
    return table


def read_inputs(table: Table, y: Any, sample_weight: Any, criterion: str | Criterion) -> FitInputs:
    return build_fit_inputs(table, y, sample_weight, not is_regression(criterion), multi_output=False)


def read_node_indices(node_indices: Any, row_count: int, ops: ArrayOps) -> tuple[Array, int]:
    """Return int64 indices, in which the excluded rows have the number of nodes, and that number."""
    indices = ops.as_int64(read_array("node_indices", node_indices, ("integral",), ops))
    if indices.shape != (row_count,):
        raise ValueError(f"node_indices has the shape {tuple(indices.shape)}; expected ({row_count},).")
    node_count = max(int(ops.xp.max(indices)) + 1, 0)
    if node_count > MAX_NODES:
        raise ValueError(f"node_indices holds {node_count - 1}; expected indices below {MAX_NODES}.")
    return ops.xp.where(indices < 0, node_count, indices), node_count
