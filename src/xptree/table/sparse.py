"""SciPy matrices and sparse pandas frames, which stay sparse. An element that is not stored is 0."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, issparse

from xptree.table.adapters import check_shape
from xptree.table.arrays import as_float_matrix, choose_float_dtype, to_host
from xptree.table.int64 import has_large_integers


def is_sparse(X: Any) -> bool:
    return type(X) is not np.ndarray and issparse(X)


def read_sparse(X: Any) -> Any:
    """Return any format as a ``csr_array`` of floats, with sorted indices and no duplicates.

    It may share memory with `X`, so it must not be modified.
    """
    check_shape(X.shape)
    rows = X.tocsr()
    data = as_float_matrix(rows.data) if len(rows.data) else rows.data.astype(np.float32)
    if data is None:
        raise ValueError(
            "X is sparse and holds integers beyond 2**52, which floats would round. Pass it dense."
        )
    if not rows.has_canonical_format:
        # Duplicates are summed in the original dtype, as in `toarray`.
        rows = rows.copy()
        rows.sum_duplicates()
        return read_sparse(rows)
    matrix = csr_array((data, rows.indices, rows.indptr), shape=rows.shape)
    # Neither the kernels nor SciPy check the indices. As unsigned integers, negative ones are too large.
    if matrix.indices.view(f"u{matrix.indices.itemsize}").max(initial=0) >= matrix.shape[1]:
        raise ValueError(
            f"X is a damaged sparse matrix: it has indices outside its {matrix.shape[1]} columns."
        )
    matrix.has_canonical_format = True
    return matrix


def matrix_to_host(values: Any) -> Any:
    """Like `to_host`, for a matrix that may be sparse."""
    return values if is_sparse(values) else to_host(values)


def read_sparse_columns(columns: Sequence[Any], n_rows: int) -> Any | None:
    """Return the `columns` of a pandas frame as `read_sparse` would, where None stands for a column of zeros.

    Return None unless all hold numbers that are exact as floats, and at least half are sparse with fill 0.
    """
    present = [column for column in columns if column is not None]
    dtypes = [column.dtype.subtype if _has_zero_fill(column) else column.dtype for column in present]
    if 2 * sum(map(_has_zero_fill, present)) < len(present):
        return None
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return None
    rows, values = zip(*map(_get_stored_values, columns), strict=True)
    if any(map(has_large_integers, values)):
        return None
    offsets = np.cumsum([0, *map(len, rows)])
    data = np.concatenate(values, dtype=choose_float_dtype(values))
    return read_sparse(csc_array((data, np.concatenate(rows), offsets), shape=(n_rows, len(columns))))


def _has_zero_fill(column: Any) -> bool:
    fill_value = column.fill_value if hasattr(column, "sp_index") else None
    return isinstance(fill_value, Real | np.bool_) and not fill_value


def _get_stored_values(column: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if column is None:
        return np.empty(0, np.int32), np.empty(0, np.float32)
    if hasattr(column, "sp_index"):
        return column.sp_index.to_int_index().indices, column.sp_values
    rows = np.flatnonzero(column)
    return rows, column[rows]
