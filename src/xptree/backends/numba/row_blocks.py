"""Reading a node's codes and values, and compacting a subtree's rows into a `Block` that fits in cache."""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Uint8s,
    as_float32s,
    as_float64s,
    as_int32s,
    as_uint16s,
    optimization_barrier,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_narrow import warm_cache_line
from xptree.backends.numba.intrinsics.simd_ops import leading_zeros, load, store, transpose_tile, where
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.state import MULTI_OUTPUT, REGRESSION, SPARSE
from xptree.backends.numba.state.data import Block, Matrix
from xptree.backends.numba.state.search import NO_END, CurrentNode, Histogram
from xptree.backends.numba.state.thread import BlockState, ThreadState

L2_BYTES = 3 << 19
L1_BYTES = 32 << 10
"""Compacting from a block this small gains nothing."""
CODE_BYTES = 2
MAX_CACHED_ROWS = 1024
"""This many rows of the input matrix fit in the L2 cache, if each has at most `MAX_ROW_BYTES`."""
MAX_ROW_BYTES = 512


@inline
def read_value(matrix: Matrix, address: Uint8s) -> Any:
    return as_float64s(address)[0] if matrix.is_double else as_float32s(address)[0]


@inline
def locate_value(matrix: Matrix, row: int, feature: int) -> Uint8s:
    return matrix.values + (row * matrix.row_stride + feature * matrix.column_stride)


@inline
def locate_entry_value(state: ThreadState, entry: int, feature: int) -> Uint8s:
    position, rows = state.node.positions[entry], state.node.block.rows
    return locate_value(state.matrix, rows[position] if rows else position, feature)


@inline
def get_value(state: ThreadState, entry: int, feature: int) -> Any:
    if SPARSE:
        return state.sparse.entry_values[entry]
    return read_value(state.matrix, locate_entry_value(state, entry, feature))


@inline
def get_code(state: ThreadState, histogram: Histogram, entry: int) -> Any:
    return state.sparse.entry_codes[entry] if SPARSE else histogram.codes[state.node.positions[entry]]


@inline
def get_feature_codes(block: Block, feature: int) -> Any:
    return block.codes + feature * block.stride


@inline
def gather_values(source: Any, indices: Any, n: int, out: Any) -> None:
    """``out[:n] = source[indices[:n]]``, unrolled by four, which is faster than a hardware gather."""
    n_unrolled = n & -4
    for i in range(0, n_unrolled, 4):
        a, b, c, d = indices[i], indices[i + 1], indices[i + 2], indices[i + 3]
        out[i], out[i + 1], out[i + 2], out[i + 3] = source[a], source[b], source[c], source[d]
    for i in range(n_unrolled, n_unrolled + (n & 3)):
        out[i] = source[indices[i]]


@inline
def gather_entries(node: CurrentNode, source: Any, out: Any) -> None:
    """Copy the node's elements of an array of its block. The first block is not padded for vector loads."""
    if node.is_contiguous and node.block.rows:
        for i in range(0, node.size, LANES):
            store(out + i, load(source + optimization_barrier(i)))
    else:
        gather_values(source, node.positions, node.size, out)


@inline
def gather_rows(state: ThreadState) -> Any:
    """Return the table row of each entry, in ``state.scratch`` unless no copy is needed."""
    node = state.node
    if not node.block.rows:
        return node.positions
    if node.is_contiguous:
        return node.block.rows
    gather_values(node.block.rows, node.positions, node.size, state.scratch)
    return state.scratch


@inline
def gather_targets(state: ThreadState, source: Any, output_index: int, out: Any) -> None:
    """Only the first block holds multiple outputs, in output-major order."""
    if not MULTI_OUTPUT:
        return gather_entries(state.node, source, out)
    offset = output_index * state.blocks.stack.size
    return gather_values(source + offset, gather_rows(state), state.node.size, out)


@inline
def gather_codes(state: ThreadState, feature: int, buffer: Any) -> Any:
    """Return the code of each entry, in `buffer` unless no copy is needed."""
    if SPARSE:
        return state.sparse.entry_codes
    codes = get_feature_codes(state.node.block, feature)
    if state.node.is_contiguous:
        return codes
    gather_values(codes, state.node.positions, state.node.size, buffer)
    return buffer


@inline
def warm_row_cache(state: ThreadState) -> None:
    """Load the node's rows into cache, for a subtree that would otherwise stall on each value."""
    matrix, rows = state.matrix, gather_rows(state)
    width = (matrix.n_features - 1) * matrix.column_stride + 1
    for i in range(state.node.size if 0 < width <= min(matrix.row_stride, MAX_ROW_BYTES) else 0):
        row = locate_value(matrix, rows[i], 0)
        for offset in range(0, width + 63, 64):
            warm_cache_line(row + min(offset, width - 1))


@inline
def is_constant(state: ThreadState, feature: int) -> Any:
    """Nodes are visited depth-first in the order of their ranges, so one ending no later is a descendant."""
    return state.node.end <= state.constant_until[feature]


@inline
def mark_constant(state: ThreadState, feature: int) -> None:
    end = where(state.node.end != NO_END, state.node.end, 0)
    state.constant_until[feature] = max(state.constant_until[feature], end)


@inline
def compute_block_stride(size: int) -> int:
    """An odd number of cache lines distributes the features over the cache sets."""
    return (size + 31) & -32 | 32


@inline
def count_block_bytes(blocks: BlockState, size: int) -> int:
    return compute_block_stride(size) * blocks.row_bytes


@inline
def fits_exclusive_block(blocks: BlockState, node: CurrentNode) -> bool:
    """The descendants' blocks take as many bytes again, and each is padded."""
    padding = (64 - leading_zeros(node.size)) * count_block_bytes(blocks, 64)
    n_bytes = 2 * count_block_bytes(blocks, node.size) + padding
    return node.size <= blocks.max_exclusive_rows and node.block.used_bytes + n_bytes <= blocks.arena_bytes


@inline
def should_compact(state: ThreadState, depth: int) -> Any:
    """Compaction costs a pass over all features, and speeds up every later pass over the drawn ones."""
    blocks, block, n, n_features = state.blocks, state.node.block, state.node.size, state.n_features
    n_drawn = min(state.params.max_features, n_features)
    height = min(state.params.max_depth - depth, 63 - leading_zeros(n))
    if block.is_exclusive:
        return False
    if fits_exclusive_block(blocks, state.node) and height > 3:
        return True
    if block.used_bytes + count_block_bytes(blocks, n) > blocks.arena_bytes:
        return False
    if blocks.row_major_codes and not block.rows:
        return n * n_features * CODE_BYTES <= L2_BYTES and 2 * n_drawn * height >= n_features
    is_scattered = n * (4 if n_drawn == n_features else 16) <= block.size
    exceeds_cache = block.size * n_features * CODE_BYTES > L1_BYTES
    return is_scattered and exceeds_cache and n_drawn * height >= 2 * n_features


@inline
def copy_row_major_codes(state: ThreadState, block: Block) -> None:
    source, codes = state.blocks.row_major_codes, block.codes
    positions, n = state.node.positions, state.node.size
    width, stride, codes_per_line = state.matrix.n_features, block.stride, 64 // CODE_BYTES
    for start in range(0, n, LANES):
        for i in range(start + 32, min(start + 32 + LANES, n)):
            for feature in range(0, width + codes_per_line - 1, codes_per_line):
                prefetch(source + (positions[i] * width + min(feature, width - 1)))
        for tile in range(0, width, LANES):
            feature = min(tile, width - LANES)
            rows = locate_tile_rows(source + feature, positions + start, n - 1 - start, width)
            transpose_tile(codes + (feature * stride + start), stride, rows)


@inline
def locate_tile_rows(source: Any, rows: Any, last: int, width: int) -> Any:
    """Return pointers to eight `rows` of a row-major matrix. Those after index `last` repeat that row."""
    a, b, c, d = rows[0], rows[min(1, last)], rows[min(2, last)], rows[min(3, last)]
    e, f, g, h = rows[min(4, last)], rows[min(5, last)], rows[min(6, last)], rows[min(7, last)]
    a, b, c, d = source + a * width, source + b * width, source + c * width, source + d * width
    return a, b, c, d, source + e * width, source + f * width, source + g * width, source + h * width


@inline
def allocate_block(state: ThreadState, n: int) -> Any:
    """Lay out the next block of the stack for `n` rows. The subtree that last used it is complete."""
    old, new, stride = state.node.block, state.node.block[1], compute_block_stride(n)
    new.size, new.stride, new.used_bytes = n, stride, old.used_bytes + count_block_bytes(state.blocks, n)
    start = state.blocks.arena + old.used_bytes
    new.targets = old.targets if MULTI_OUTPUT else as_float64s(start)
    new.labels = old.labels if MULTI_OUTPUT else as_uint16s(start)
    start = start + (0 if MULTI_OUTPUT else 8 if REGRESSION else 2) * stride
    new.weights = as_float64s(start) if old.weights else old.weights
    start = start + (8 * stride if old.weights else 0)
    new.counts = as_int32s(start) if old.counts else old.counts
    start = start + (4 * stride if old.counts else 0)
    new.rows, new.codes = as_int32s(start), as_uint16s(start + 4 * stride)
    return new


def compact_rows(state: ThreadState) -> None:
    """Copy the node's rows to the next block. Features that are constant in the node may be skipped."""
    node, old, positions, n = state.node, state.node.block, state.node.positions, state.node.size
    new = allocate_block(state, n)
    new.is_exclusive = fits_exclusive_block(state.blocks, node)
    if state.blocks.row_major_codes and not old.rows:
        copy_row_major_codes(state, new)
    else:
        for index in range(state.n_features):
            feature = state.feature_order[index]
            source, target = get_feature_codes(old, feature), get_feature_codes(new, feature)
            if n == old.size and not old.rows:
                for i in range(n):
                    target[i] = source[i]
            elif not is_constant(state, feature):
                gather_values(source, positions, n, target)
    if REGRESSION and not MULTI_OUTPUT:
        gather_values(old.targets, positions, n, new.targets)
    elif not MULTI_OUTPUT:
        gather_values(old.labels, positions, n, new.labels)
    if old.weights:
        gather_values(old.weights, positions, n, new.weights)
    if old.counts:
        gather_values(old.counts, positions, n, new.counts)
    old_rows, rows = old.rows, new.rows
    for i in range(n):
        rows[i] = old_rows[positions[i]] if old_rows else positions[i]
        positions[i] = i
    node.block, node.is_contiguous = new, True
