"""Gathering a batch's codes or values into ``batch.values``, with a different feature in each lane."""

from typing import Any

import numpy as np

from xptree.backends.numba.frequent_values import is_exact_code
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s, as_float32s, as_float64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    gather,
    load,
    mask_to_bits,
    maximum,
    store,
    to_float64,
    to_int64,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.row_blocks import locate_value, read_value
from xptree.backends.numba.small_nodes.node_statistics import gather_vectors
from xptree.backends.numba.state import MISSING, RANDOM
from xptree.backends.numba.state.data import Matrix
from xptree.backends.numba.state.small_nodes import SmallNodeBatch
from xptree.backends.numba.state.thread import ThreadState


@inline
def count_elements(matrix: Matrix, n_bytes: int) -> int:
    return n_bytes >> (3 if matrix.is_double else 2)


@inline
def compute_row_offsets(state: ThreadState) -> None:
    batch, step = state.batch, count_elements(state.matrix, state.matrix.row_stride) if RANDOM else 1
    for i in range(0, 0 if state.queue.copies_codes else batch.n_elements, LANES):
        store(batch.row_offsets + i, gather(batch.positions + i, state.queue.rows) * step)


@inline
def compute_indices(batch: SmallNodeBatch, feature_offsets: Any) -> Int64s:
    indices, row_offsets = batch.indices, batch.row_offsets
    for i in range(0, batch.n_elements, LANES):
        store(indices + i, load(row_offsets + i) + feature_offsets)
    return indices


@inline
def gather_batch_values(batch: SmallNodeBatch, matrix: Matrix, features: Int64s) -> None:
    indices = compute_indices(batch, load(features) * count_elements(matrix, matrix.column_stride))
    if matrix.is_double:
        gather_vectors(as_float64s(matrix.values), indices, batch.n_elements, batch.values)
    else:
        gather_vectors(as_float32s(matrix.values), indices, batch.n_elements, batch.values)


@inline
def gather_batch_codes(state: ThreadState, features: Int64s, inexact_lanes: int) -> int:
    """Return the bit mask of the lanes with a missing value."""
    batch, indices = state.batch, compute_indices(state.batch, load(features) * state.queue.stride)
    codes, values, missing = state.queue.codes, batch.values, 0
    for i in range(0, batch.n_elements, LANES):
        code = gather(indices + i, codes)
        store(values + i, where(code == MISSING, np.nan, to_float64(code)))
        missing |= mask_to_bits(code == MISSING)
    if inexact_lanes:
        resolve_equal_codes(state, features, inexact_lanes)
    return missing


@inline
def get_batch_value(state: ThreadState, index: int, feature: int) -> Any:
    row = state.queue.rows[state.batch.positions[index]]
    return read_value(state.matrix, locate_value(state.matrix, row, feature))


@inline
def resolve_equal_codes(state: ThreadState, features: Int64s, inexact_lanes: int) -> None:
    """Replace codes by values in each of the `inexact_lanes` in which two values may share a code."""
    batch, n, values, tied = state.batch, state.batch.n_elements, state.batch.values, 0
    for i in range(LANES, n, LANES):
        code, is_equal = where(load(batch.row_bits + i) != 0, load(values + i), np.nan), broadcast_float(0.0)
        code = where(is_exact_code(to_int64(maximum(code, 0.0))), np.nan, code)
        for j in range(0, i, LANES):
            is_equal = where(load(values + j) == code, 1.0, is_equal)
        tied |= mask_to_bits(is_equal > 0.0)
    tied &= inexact_lanes
    while tied:
        lane, tied = trailing_zeros(tied), tied & (tied - 1)
        for i in range(lane, n, LANES):
            values[i] = get_batch_value(state, optimization_barrier(i), features[lane])
