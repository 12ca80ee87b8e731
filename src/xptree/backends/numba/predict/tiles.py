"""A *tile* holds the key columns of `TILE_ROWS` rows, and stays in cache while many trees read it.

`is_numeric` parameters receive compile-time constants.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Uint8s,
    Uint32s,
    as_address,
    as_uint8s,
    as_values,
    make_stack_allocator,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_narrow import (
    TILE_ROWS,
    broadcast_byte,
    is_greater_unsigned,
    load_column,
    load_strided_column,
)
from xptree.backends.numba.intrinsics.simd_ops import store, to_int64, where
from xptree.backends.numba.predict.packed_nodes import (
    FLAGS,
    USES_BITSET,
    Forest,
    SourceTree,
    as_keys,
    encode_category,
    encode_number,
    get_nodes,
)
from xptree.backends.numba.predict.rows import (
    LINE_BYTES,
    SHORT_ROW_BYTES,
    RowBlock,
    can_transpose,
    get_itemsize,
    is_column_major,
    prefetch_next_block,
    transpose_rows,
)

INPUTS_PER_VISIT = 4
"""A node visit in a tile saves the time to encode this many keys; twice as many in column-major data."""
UNROLL_ROWS = 8
"""Few enough that LLVM unrolls their loop."""
COLUMNS_PER_INPUT = 4
"""Transposing this many columns costs as much as one strided load of a column."""

allocate_transposed = make_stack_allocator(TILE_ROWS * SHORT_ROW_BYTES // 8)


@inline
def should_use_tile(n_inputs: int, n_visits: float, is_contiguous: bool) -> bool:
    return n_inputs <= INPUTS_PER_VISIT * (1 + is_contiguous) * n_visits


def allocate_tile(n_inputs: int, n_visits: float) -> NDArray[np.uint8] | None:
    """Return a buffer with capacity for wide keys, or None if no memory layout would use it."""
    n_bytes = 2 * n_inputs * TILE_ROWS * 8 + LINE_BYTES
    return np.empty(n_bytes, np.uint8) if should_use_tile(n_inputs, n_visits, True) else None


@inline
def initialize_tile(buffer: Any) -> Any:
    """Return a tile aligned to a cache line, with zeros in the key column that leaves read."""
    tile = buffer + (-as_address(buffer) & LINE_BYTES - 1)
    store(as_keys(tile), broadcast_byte(0))
    return tile


@inline
def fill_tile(forest: Forest, rows: RowBlock) -> None:
    values, column_stride, is_contiguous = rows.values, rows.column_stride, is_column_major(rows)
    if not is_contiguous and can_transpose(rows) and rows.n_columns <= COLUMNS_PER_INPUT * forest.n_inputs:
        values = as_uint8s(allocate_transposed())
        column_stride, is_contiguous = TILE_ROWS * get_itemsize(), True
        transpose_rows(rows, as_values(values))
    has_short_rows = rows.row_stride <= min(SHORT_ROW_BYTES, LINE_BYTES * forest.n_inputs // 4)
    for i in range(1, forest.n_inputs):
        start = as_values(values + rows.input_columns[i] * column_stride)
        column = load_column(start) if is_contiguous else load_strided_column(rows.row_stride, start)
        if has_short_rows and not is_contiguous:
            prefetch_next_block(rows, i - 1, forest.n_inputs - 1)
        keys = as_keys(rows.tile) + 2 * i * TILE_ROWS
        if forest.max_keys[i]:
            store(keys, encode_category(column, forest.max_keys[i]))
        else:
            store(keys, encode_number(column, 0))
            store(keys + TILE_ROWS, encode_number(column, 1))


@inline
def get_keys(node: Any, tile: Uint8s, is_numeric: bool) -> Any:
    return as_keys(tile + 8 * (node.key_offset if is_numeric else node.key_offset & ~FLAGS))


@inline
def find_child(forest: Forest, node: Any, index: int, key: int, is_numeric: bool) -> Any:
    """Return the index of the child for `key`, given the `index` of `node`."""
    is_above = is_greater_unsigned(key, node.threshold)
    if is_numeric:
        return index + node.jump + is_above
    bit = where((node.key_offset & USES_BITSET) != 0, node.threshold + key, is_above)
    return index + node.jump + (forest.bitsets[bit >> 6] >> (bit & 63) & 1)


@inline
def traverse_top(forest: Forest, tree: SourceTree, tile: Uint8s, is_numeric: bool) -> Any:
    """Evaluate every top node on all rows, and return the vector of the node indices that they reach."""
    nodes, cursors, start, stop = get_nodes(forest, tree.root), broadcast_byte(0), 0, 1
    while start < tree.n_top_nodes:
        parents = cursors
        for index in range(start, stop):
            node = nodes[index]
            keys, child = load_column(get_keys(node, tile, is_numeric)), broadcast_byte(index + node.jump)
            if not is_numeric and node.key_offset & USES_BITSET:
                is_second = (forest.bitsets[node.threshold >> 6] >> to_int64(keys) & 1) != 0
            else:
                is_second = is_greater_unsigned(keys, node.threshold)
            cursors = where(parents == index, where(is_second, child + 1, child), cursors)
        start, stop = stop, tree.first_child[stop]
    return cursors


@inline
def traverse_unchecked(
    forest: Forest, n_depths: int, nodes: Any, tile: Uint8s, cursors: Uint32s, is_numeric: bool
) -> None:
    for _ in range(n_depths):
        for first in range(0, TILE_ROWS, UNROLL_ROWS):
            block, keys = cursors + first, as_uint8s(optimization_barrier(as_address(as_keys(tile) + first)))
            for row in range(UNROLL_ROWS):
                index = optimization_barrier(block[row])
                key = get_keys(nodes[index], keys, is_numeric)[row]
                block[row] = optimization_barrier(find_child(forest, nodes[index], index, key, is_numeric))
