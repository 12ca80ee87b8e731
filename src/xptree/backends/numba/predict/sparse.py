"""Densifying blocks of CSR rows, with one column per input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Int32s,
    Int64s,
    Struct,
    Uint8s,
    as_values,
    make_pointer_cast,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_narrow import TILE_ROWS
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.predict.packed_nodes import Forest

MAX_BLOCK_BYTES = 1 << 24
SCATTER_COST = 32
"""Clearing this many adjacent elements costs as much as clearing one nonzero by its index."""


class CsrMatrix(Struct):
    indptr: Int64s
    indices: Int32s
    data: Uint8s
    input_columns: Int32s
    """The identity mapping."""


as_csr = make_pointer_cast(CsrMatrix)


def describe_csr(X: Any, n_inputs: int) -> StructBuffer:
    indptr, indices = np.ascontiguousarray(X.indptr, np.int64), np.ascontiguousarray(X.indices, np.int32)
    data, input_columns = np.ascontiguousarray(X.data), np.arange(n_inputs, dtype=np.int32)
    return StructBuffer(CsrMatrix, indptr=indptr, indices=indices, data=data, input_columns=input_columns)


def allocate_dense_block(n_rows: int, n_inputs: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    n_rows = min(n_rows, TILE_ROWS, max(MAX_BLOCK_BYTES // (n_inputs * dtype.itemsize), 1))
    return np.zeros((n_rows, n_inputs), dtype, order="F")


@inline
def scatter_rows(forest: Forest, csr: CsrMatrix, first: int, n_rows: int, block: Any, clears: bool) -> None:
    """Write the rows' nonzeros to `block`, or zeros if `clears`. Untested features go to input 0."""
    out, stride, indptr = as_values(block.data), block.shape[0], csr.indptr + first
    indices, data = csr.indices, as_values(csr.data)
    inputs, n_features = forest.feature_inputs, forest.n_features
    for row in range(n_rows):
        for i in range(indptr[row], indptr[row + 1]):
            column = inputs[2 * min(optimization_barrier(indices[i]), n_features)]
            out[column * stride + row] = 0.0 if clears else data[i]


@inline
def clear_block(forest: Forest, csr: CsrMatrix, first: int, n_rows: int, block: Any) -> None:
    out, size = as_values(block.data), block.shape[0] * block.shape[1]
    if size > SCATTER_COST * (csr.indptr[first + n_rows] - csr.indptr[first]):
        scatter_rows(forest, csr, first, n_rows, block, True)
    else:
        for i in range(size):
            out[i] = 0.0
