"""The prediction kernel. Many *traversals*, or (tree, row) pairs, advance in lockstep to hide latency.

A traversal's *cursor* is its current node index, counted from the root of the first tree in its batch.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.ndarray_abi import get_array_fields
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int64s,
    Uint8s,
    Uint32s,
    as_float64s,
    as_int64s,
    as_uint8s,
    as_uint32s,
    as_values,
    make_stack_allocator,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_narrow import TILE_ROWS
from xptree.backends.numba.intrinsics.simd_ops import store, to_int64, where
from xptree.backends.numba.predict.packed_nodes import (
    USES_LOOKUP,
    Forest,
    SourceTree,
    as_forest,
    encode_category,
    encode_number,
    get_column_words,
    get_max_key,
    get_nodes,
    look_up_jump,
)
from xptree.backends.numba.predict.rows import (
    RUN_ROWS,
    SHORT_ROW_BYTES,
    RowBlock,
    allocate_row_block,
    as_row_block,
    is_column_major,
    warm_columns,
    warm_rows,
)
from xptree.backends.numba.predict.sparse import as_csr, clear_block, scatter_rows
from xptree.backends.numba.predict.tiles import (
    fill_tile,
    find_child,
    get_keys,
    initialize_tile,
    should_use_tile,
    traverse_top,
    traverse_unchecked,
)

BATCH_SIZE = 1024
"""The traversals that advance together."""
ROW_BITS = TILE_ROWS.bit_length() - 1
"""The id of an active traversal is ``cursor_index << ROW_BITS | row``."""
COMPACTION_INTERVAL = 2
"""The levels between removals of finished traversals."""
LINES_PER_VISIT = 3
"""The cache lines that load sequentially in the time of one cache miss."""
GROUP_NODES = 1 << 16
"""Trees are processed in groups of this size, about an L2 cache."""
MAX_GROUP_NODES = 1 << 31
"""Cursors have 32 bits."""

LEAVES, AVERAGE = range(2)

allocate_batch = make_stack_allocator(BATCH_SIZE // 2)


def traverse(
    task: int, address: int, matrix: int, results: int, tile: int, sparse: int, first_row: int
) -> int:
    """Fill `results` with (rows, trees) leaves or (rows, width) means of the `Forest` at `address`.

    Return nonzero if rows need fractional routing; those get a negative leaf, or NaN as their first mean.
    `matrix`, `results` and the optional `tile` are array handles. If `sparse` points to a `CsrMatrix`,
    its rows from `first_row` are read, and `matrix` is a zeroed dense block.
    """
    forest, csr = as_forest(address), as_csr(sparse)
    X, out = get_array_fields(matrix), get_array_fields(results)
    rows, n_rows, block_rows = as_row_block(allocate_row_block()), out.shape[0], min(X.shape[0], TILE_ROWS)
    rows.n_columns, rows.row_stride, rows.column_stride = X.shape[1], X.strides[0], X.strides[1]
    rows.values, rows.input_columns = X.data, csr.input_columns if csr else forest.input_features
    rows.tile = initialize_tile(get_array_fields(tile).data) if tile else as_uint8s(0)
    first, n_stopped = 0, 0
    while first < forest.n_trees and n_rows:
        stop, n_visits = find_group(forest, first, n_rows)
        uses_tiles = tile != 0 and should_use_tile(forest.n_inputs, n_visits, is_column_major(rows))
        for start in range(0, n_rows, block_rows):
            rows.size = min(block_rows, n_rows - start)
            is_tiled = uses_tiles and rows.size == TILE_ROWS
            if csr:
                scatter_rows(forest, csr, first_row + start, rows.size, X, False)
            else:
                rows.values = X.data + start * rows.row_stride
            if not is_tiled or rows.row_stride > SHORT_ROW_BYTES:
                warm_rows(rows, forest.n_inputs if is_tiled else LINES_PER_VISIT * n_visits)
            elif is_column_major(rows) and not csr and start % RUN_ROWS == 0:
                warm_columns(rows, forest.n_inputs, n_rows - start)
            if is_tiled:
                fill_tile(forest, rows)
            block_results = out.data + start * out.strides[0]
            n_stopped += traverse_group(task, forest, first, stop, rows, is_tiled, block_results)
            if csr:
                clear_block(forest, csr, first_row + start, rows.size, X)
        first = stop
    return n_stopped


@inline
def traverse_group(
    task: int, forest: Forest, first: int, stop: int, rows: RowBlock, is_tiled: bool, out: Uint8s
) -> int:
    cursors, n_stopped = as_uint32s(allocate_batch()), 0
    for index in range(first, stop, BATCH_SIZE // rows.size):
        trees, n_trees = forest.trees[index], min(BATCH_SIZE // rows.size, stop - index)
        # The constant arguments give four specialized loops.
        if is_tiled and forest.is_numeric:
            traverse_batch(forest, trees, n_trees, rows, cursors, True, True)
        elif is_tiled:
            n_stopped += traverse_batch(forest, trees, n_trees, rows, cursors, True, False)
        elif forest.is_numeric:
            traverse_batch(forest, trees, n_trees, rows, cursors, False, True)
        else:
            n_stopped += traverse_batch(forest, trees, n_trees, rows, cursors, False, False)
        if task == LEAVES:
            write_leaves(forest, trees, n_trees, rows.size, cursors, as_int64s(out) + index)
            continue
        add_values(forest, index, n_trees, rows.size, cursors, as_float64s(out))
        for i in range(n_trees * rows.size if n_stopped else 0):
            if get_nodes(forest, trees.root + optimization_barrier(cursors[i])).key_offset:
                as_float64s(out)[i % rows.size * forest.width] = np.nan
    return n_stopped


@inline
def find_group(forest: Forest, first: int, n_rows: int) -> tuple[int, float]:
    """Return the end of the group that starts at tree `first`, and its mean node visits per row."""
    trees = forest.trees
    stop, n_visits = first + 1, trees[first].mean_depth
    while stop < forest.n_trees:
        n_nodes = trees[stop].root + trees[stop].n_nodes - trees[first].root
        if n_nodes > (MAX_GROUP_NODES if (stop - first) * n_rows < BATCH_SIZE else GROUP_NODES):
            break
        stop, n_visits = stop + 1, n_visits + trees[stop].mean_depth
    return stop, n_visits


@inline
def traverse_batch(
    forest: Forest,
    trees: SourceTree,
    n_trees: int,
    rows: RowBlock,
    cursors: Uint32s,
    is_tiled: bool,
    is_numeric: bool,
) -> int:
    """Compute the (trees, rows) final `cursors`, and return how many stopped for fractional routing."""
    nodes, ids, n_active, depth = get_nodes(forest, trees.root), as_uint32s(allocate_batch()), 0, 0.0
    n = TILE_ROWS if is_tiled else rows.size
    for t in range(n_trees):
        tree, block = trees[t], cursors + t * n
        if is_tiled:
            top_nodes = to_int64(traverse_top(forest, tree, rows.tile, is_numeric))
            store(block, top_nodes + (tree.root - trees.root))
            traverse_unchecked(forest, tree.n_unchecked, nodes, rows.tile, block, is_numeric)
        for row in range(n if tree.is_deeper or not is_tiled else 0):
            if not is_tiled:
                block[row] = tree.root - trees.root
            ids[n_active] = (t * n + row) * TILE_ROWS + row
            n_active += not is_tiled or nodes[optimization_barrier(block[row])].key_offset != 0
        depth += tree.mean_depth
    interval, has_moved = COMPACTION_INTERVAL if is_tiled else int(depth / n_trees) + 1, True
    while n_active and has_moved:
        for _ in range(interval):
            has_moved = is_numeric
            for i in range(n_active):
                cursor, row = optimization_barrier(ids[i]) >> ROW_BITS, ids[i] & TILE_ROWS - 1
                index = cursors[cursor]
                node = nodes[index]
                if is_tiled:
                    key = get_keys(node, rows.tile, is_numeric)[row]
                else:
                    key = read_key(forest, node, rows, row, is_numeric)
                if not is_numeric and node.key_offset & USES_LOOKUP:
                    tree = trees[cursor // n]
                    cursors[cursor] = index + look_up_jump(forest, tree, index + trees.root - tree.root, key)
                else:
                    cursors[cursor] = find_child(forest, node, index, key, is_numeric)
                has_moved |= cursors[cursor] != index
        interval, n_active = COMPACTION_INTERVAL, remove_finished(nodes, cursors, ids, n_active)
    return n_active


@inline
def remove_finished(nodes: Any, cursors: Uint32s, ids: Uint32s, n_active: int) -> int:
    n_kept = 0
    for i in range(n_active):
        traversal_id = ids[n_kept] = ids[i]
        n_kept += nodes[cursors[traversal_id >> ROW_BITS]].key_offset != 0
    return n_kept


@inline
def read_key(forest: Forest, node: Any, rows: RowBlock, row: int, is_numeric: bool) -> Any:
    """Compute the key that `node` tests from the matrix, without a tile."""
    column = node.key_offset // get_column_words()
    offset = row * rows.row_stride + rows.input_columns[column >> 1] * rows.column_stride
    value = as_values(rows.values + offset)[0]
    if is_numeric:
        return encode_number(value, column & 1)
    max_key = forest.max_keys[column >> 1]
    return where(max_key != 0, encode_category(value, max_key), encode_number(value, column & 1))


@inline
def write_leaves(
    forest: Forest, trees: SourceTree, n_trees: int, n: int, cursors: Uint32s, out: Int64s
) -> None:
    nodes, stride = get_nodes(forest, trees.root), forest.n_trees
    for t in range(n_trees):
        root = trees[t].root - trees.root
        for row in range(n):
            index = optimization_barrier(cursors[t * n + row])
            out[row * stride + t] = -1 if nodes[index].key_offset else index - root


@inline
def add_values(forest: Forest, first: int, n_trees: int, n: int, cursors: Uint32s, out: Float64s) -> None:
    """Add leaf values to `out`, which the forest's first tree zeroes and its last divides by the count."""
    trees, width = forest.trees[first], forest.width
    # Wide results are completed one row at a time, while they are in cache.
    n_rows = n if width <= TILE_ROWS else 1
    for start in range(0, n, n_rows):
        sums = out + start * width
        for i in range(n_rows * width if first == 0 else 0):
            sums[i] = 0.0
        for t in range(n_trees):
            values = trees[t].value + (trees.root - trees[t].root) * width
            add_tree(get_nodes(forest, trees.root), values, width, cursors + (t * n + start), n_rows, sums)
        count = forest.n_trees
        for i in range(n_rows * width if 1 < count == first + n_trees else 0):
            sums[i] /= count


@inline
def add_tree(nodes: Any, values: Float64s, width: int, cursors: Uint32s, n: int, out: Float64s) -> None:
    if width == 1:
        for row in range(n):
            out[row] += values[optimization_barrier(cursors[row])]
    elif width == 2:
        for row in range(n):
            sums, value = out + 2 * row, values + 2 * optimization_barrier(cursors[row])
            sums[0], sums[1] = sums[0] + value[0], sums[1] + value[1]
    else:
        for row in range(n):
            sums, leaf = out + row * width, nodes[cursors[row]]
            if leaf.threshold != get_max_key():
                sums[leaf.threshold - get_max_key() - 1] += 1.0
                continue
            value = values + cursors[row] * width
            for i in range(width):
                sums[i] += value[i]
