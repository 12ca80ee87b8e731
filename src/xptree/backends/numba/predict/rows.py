"""A block of matrix rows: loading it into cache in sequential order, and transposing it."""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Int32s,
    Struct,
    Uint8s,
    as_address,
    as_values,
    make_pointer_cast,
    make_stack_allocator,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_narrow import TILE_ROWS, warm_cache_line
from xptree.backends.numba.intrinsics.simd_ops import transpose_tile
from xptree.backends.numba.intrinsics.simd_types import LANES

LINE_BYTES = 64
SHORT_ROW_BYTES = 256
"""Rows up to this size can be prefetched while the previous tile is filled."""
RUN_ROWS, MAX_RUN_BYTES = 16 * TILE_ROWS, 1 << 19
"""Columns are loaded in runs of `RUN_ROWS` if the runs of all inputs fit in `MAX_RUN_BYTES`."""


class RowBlock(Struct):
    """Up to `TILE_ROWS` rows. Strides are in bytes."""

    values: Uint8s
    size: int
    n_columns: int
    row_stride: int
    column_stride: int
    input_columns: Int32s
    tile: Uint8s


as_row_block = make_pointer_cast(RowBlock)
allocate_row_block = make_stack_allocator(RowBlock.dtype.itemsize // 8)


@inline
def get_itemsize() -> Any:
    return as_address(as_values(0) + 1)


@inline
def is_column_major(rows: RowBlock) -> Any:
    return rows.row_stride == get_itemsize()


@inline
def warm_rows(rows: RowBlock, max_lines: float) -> None:
    """Load the rows if each spans at most `max_lines` cache lines, which then beats scattered reads."""
    n_bytes = (rows.n_columns - 1) * rows.column_stride + 1
    if rows.size > 1 and rows.column_stride < rows.row_stride and n_bytes <= LINE_BYTES * max_lines:
        for row in range(rows.size):
            warm_range(rows.values + row * rows.row_stride, n_bytes)


@inline
def warm_columns(rows: RowBlock, n_inputs: int, n_remaining_rows: int) -> None:
    """The hardware prefetcher cannot follow short reads from many columns."""
    n_bytes = min(n_remaining_rows, RUN_ROWS) * rows.row_stride
    for i in range(1, n_inputs if n_inputs * n_bytes <= MAX_RUN_BYTES else 0):
        warm_range(rows.values + rows.input_columns[i] * rows.column_stride, n_bytes)


@inline
def warm_range(start: Uint8s, n_bytes: int) -> None:
    for offset in range(0, n_bytes, LINE_BYTES):
        warm_cache_line(start + offset)


@inline
def prefetch_next_block(rows: RowBlock, chunk: int, n_chunks: int) -> None:
    n_bytes = TILE_ROWS * rows.row_stride
    chunk_bytes = n_bytes // n_chunks
    for offset in range(0, chunk_bytes, LINE_BYTES):
        prefetch(rows.values + (n_bytes + chunk * chunk_bytes + offset))


@inline
def can_transpose(rows: RowBlock) -> Any:
    itemsize = get_itemsize()
    return rows.column_stride == itemsize and LANES <= rows.n_columns <= SHORT_ROW_BYTES // itemsize


@inline
def transpose_rows(rows: RowBlock, out: Any) -> None:
    """Copy a full block to the (n_columns, `TILE_ROWS`) array `out`."""
    for first in range(0, TILE_ROWS, LANES):
        if rows.row_stride <= SHORT_ROW_BYTES:
            prefetch_next_block(rows, first // LANES, TILE_ROWS // LANES)
        for column in range(0, rows.n_columns, LANES):
            start, stride = min(column, rows.n_columns - LANES), rows.row_stride
            base = rows.values + (first * stride + start * get_itemsize())
            sources = get_four_rows(base, stride) + get_four_rows(base + 4 * stride, stride)
            transpose_tile(out + (start * TILE_ROWS + first), TILE_ROWS, sources)


@inline
def get_four_rows(row: Uint8s, stride: int) -> Any:
    return as_values(row), as_values(row + stride), as_values(row + 2 * stride), as_values(row + 3 * stride)
