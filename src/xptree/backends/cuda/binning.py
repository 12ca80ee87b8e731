"""Encoding the table: the code of a numeric value is the middle of its run in the sorted column.

Sorting codes is then sorting values. A value that occurs r times is r / 2 away from every other code, so a
frequent value has a dedicated histogram bin. A category's code is its index.
"""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.compiler.intrinsics import divide, jit, minimum
from xptree.backends.cuda.compiler.launcher import Launcher, rawkernel
from xptree.backends.cuda.compiler.types import Boolean, Int32, Int32Array, Uint32, Uint64Array
from xptree.backends.cuda.matrix import FLOAT32_INFINITY_BITS, describe_matrix, encode_float
from xptree.backends.cuda.sorting import count_keys_below
from xptree.backends.cuda.specialization import get_missing_code
from xptree.backends.cuda.state import BinEdges, Table
from xptree.backends.cuda.warp import get_thread_index, pack_words
from xptree.kernels.types import TrainingData
from xptree.ranges import compute_offsets

LOOKUP_BITS = 14
"""`Table.second_codes` has about 2**14 elements per feature."""
SECTOR_CODES = 8
"""The codes in a 32-byte memory sector. Rows are padded to whole sectors."""
BYTES_PER_SORTED_VALUE = 28
"""Two arrays of sort keys, the sort's temporary copy, and a code."""
MAX_SORTED_VALUES = 1 << 27
MISSING_KEY = np.uint64(2**64 - 1)


class ColumnBlock(NamedTuple):
    """Adjacent columns that are sorted together, by keys of ``(column, 32 bits of the value, index)``.

    A float64 takes two stable passes: by its low word, and then by its high word.
    """

    first_feature: Int32
    feature_count: Int32
    row_count: Int32
    index_bits: Uint32
    has_two_passes: Boolean
    low_word_keys: Uint64Array
    keys: Uint64Array

    def get_index(self, key: Any) -> Any:
        return np.int32(key & ((np.uint64(1) << self.index_bits) - 1))

    def get_sorted_row(self, column: Any, position: Any) -> Any:
        offset = column * self.row_count
        index = self.get_index(self.keys[offset + position])
        return self.get_index(self.low_word_keys[offset + index]) if self.has_two_passes else index


def find_edge_bin(edges: BinEdges, feature: Any, value: Any) -> Any:
    """Return the number of the edges of `feature` that are below `value`."""
    start = edges.offsets[feature]
    return count_keys_below(edges.values + start, edges.offsets[feature + 1] - start, value)


def compute_value_key(table: Table, row: Any, feature: Any) -> Any:
    """Return a uint64 with the order of the value. Only a float64 without edges uses the low word."""
    matrix = table.matrix
    if table.edges.is_used | matrix.is_float64:
        value = matrix.read_value(row, feature)
        if value != value:
            return MISSING_KEY
        if table.edges.is_used:
            return np.uint64(find_edge_bin(table.edges, feature, value)) << 32
        return encode_float(value)
    bits = matrix.words[row * matrix.row_stride + feature * matrix.feature_stride]
    magnitude = bits & 0x7FFFFFFF
    ordered_bits = np.int64(-magnitude if bits < 0 else magnitude) + (1 << 31)
    return np.uint64(ordered_bits) << 32 if magnitude <= FLOAT32_INFINITY_BITS else MISSING_KEY


@rawkernel(256)
def pack_sort_keys(table: Table, block: ColumnBlock, word_shift: Uint32, is_second_pass: Boolean) -> None:
    """A thread writes one position of up to `SECTOR_CODES` columns."""
    first_column = np.int32(divide(get_thread_index(), block.row_count)) * SECTOR_CODES
    position = np.int32(get_thread_index() - np.int64(divide(first_column, SECTOR_CODES)) * block.row_count)
    for column in range(first_column, minimum(first_column + SECTOR_CODES, block.feature_count)):
        offset = column * block.row_count + position
        row = block.get_index(block.low_word_keys[offset]) if is_second_pass else position
        word = np.uint32(compute_value_key(table, row, block.first_feature + column) >> word_shift)
        block.keys[offset] = (pack_words(column, word) << block.index_bits) | np.uint32(position)


def read_sorted_key(table: Table, block: ColumnBlock, column: Any, position: Any) -> Any:
    if block.has_two_passes:
        return compute_value_key(table, block.get_sorted_row(column, position), block.first_feature + column)
    return np.uint64(np.uint32(block.keys[column * block.row_count + position] >> block.index_bits))


def find_run_end(table: Table, block: ColumnBlock, column: Any, position: Any, direction: Any) -> Any:
    """Return the last position in `direction` (1 or -1) with the same value, by exponential search."""
    key = read_sorted_key(table, block, column, position)
    step = np.int32(1)
    is_growing = key == key
    while step > 0:
        candidate = np.int64(position) + direction * step
        is_equal = (candidate >= 0) & (candidate < block.row_count)
        if is_equal:
            is_equal = read_sorted_key(table, block, column, np.int32(candidate)) == key
        if is_equal:
            position = np.int32(candidate)
        is_growing &= is_equal
        step = step << 1 if is_growing else step >> 1
    return position


def compute_run_middle(table: Table, block: ColumnBlock, column: Any, position: Any) -> Any:
    start = find_run_end(table, block, column, position, -1)
    return start + ((find_run_end(table, block, column, position, 1) - start) >> 1)


@rawkernel(256)
def assign_codes(table: Table, block: ColumnBlock, column_codes: Int32Array) -> None:
    """Write column-major codes: the random writes of one column then stay in the L2 cache."""
    index = np.int32(get_thread_index())
    column = divide(index, block.row_count)
    if column < block.feature_count:
        position = index - column * block.row_count
        row = block.get_sorted_row(column, position)
        column_codes[column * block.row_count + row] = compute_run_middle(table, block, column, position)


@rawkernel(256)
def transpose_codes(
    table: Table, block: ColumnBlock, column_codes: Int32Array, has_missing: Int32Array
) -> None:
    """Adjacent threads write the codes of one sector. Missing values and categories get their codes here."""
    sector = divide(get_thread_index(), SECTOR_CODES)
    sector_in_row = np.int32(divide(sector, block.row_count))
    row = np.int32(sector - np.int64(sector_in_row) * block.row_count)
    column = sector_in_row * SECTOR_CODES + np.int32(get_thread_index() & (SECTOR_CODES - 1))
    if column < block.feature_count:
        feature = block.first_feature + column
        value = table.matrix.read_value(row, feature)
        code = column_codes[column * block.row_count + row]
        if value != value:
            code = table.missing_code
            if has_missing[0] == 0:
                jit.atomic_max(has_missing, 0, 1)
        elif table.category_counts[feature] > 0:
            code = np.int32(value)
        table.codes[np.int64(row) * table.code_stride + feature] = code


@rawkernel(128, min_blocks=1)
def write_second_codes(table: Table, block: ColumnBlock) -> None:
    index = np.int32(get_thread_index())
    column = divide(index, table.lookup_size)
    if column < block.feature_count:
        lookup_index = index - column * table.lookup_size
        min_code = lookup_index << table.lookup_shift
        position = min_code
        code = table.missing_code
        found_count = np.int32(0)
        while (found_count < 2) & (position < block.row_count):
            code = compute_run_middle(table, block, column, position)
            found_count += np.int32(code >= min_code)
            position = find_run_end(table, block, column, position, 1) + 1
        offset = np.int64(block.first_feature + column) * table.lookup_size + lookup_index
        table.second_codes[offset] = code if found_count == 2 else table.missing_code


KERNELS = pack_sort_keys, assign_codes, transpose_codes, write_second_codes


def describe_table(launcher: Launcher, data: TrainingData) -> Table:
    """Return the table without its codes."""
    ops, edges = launcher.ops, BinEdges(False, None, None)
    if data.edges is not None:
        offsets = compute_offsets(np.array(list(map(len, data.edges)))).astype(np.int32)
        edges = BinEdges(True, ops.to_device(np.concatenate(data.edges)), ops.to_device(offsets))
    return Table(
        matrix=describe_matrix(data.values),
        edges=edges,
        codes=None,
        code_stride=0,
        missing_code=get_missing_code(data),
        second_codes=None,
        lookup_shift=0,
        lookup_size=0,
        category_counts=ops.to_device(data.n_categories.astype(np.int32)),
        features=ops.to_device(data.features),
        feature_count=len(data.features),
        targets=data.target,
    )


def encode_table(launcher: Launcher, table: Table) -> tuple[Table, bool]:
    """Return `table` with its codes, and whether it has a missing value."""
    row_count, feature_count = table.matrix.words.shape
    index_bits = (row_count - 1).bit_length()
    padding = min(SECTOR_CODES, 1 << (feature_count - 1).bit_length())
    code_stride = -(-feature_count // padding) * padding
    lookup_shift = max(index_bits - LOOKUP_BITS, 0)
    lookup_size = ((row_count - 1) >> lookup_shift) + 1
    table = table._replace(
        codes=launcher.allocate(np.int32, row_count * code_stride),
        code_stride=code_stride,
        second_codes=launcher.allocate(np.int32, feature_count * lookup_size),
        lookup_shift=lookup_shift,
        lookup_size=lookup_size,
    )
    free_bytes = driver.get_free_bytes(launcher.ops.device)
    max_value_count = min(free_bytes // 2 // BYTES_PER_SORTED_VALUE, MAX_SORTED_VALUES)
    block_width = max(min(max_value_count // row_count, 1 << (32 - index_bits)), 1)
    if block_width > SECTOR_CODES:
        block_width -= block_width % SECTOR_CODES
    has_two_passes = table.matrix.is_float64 and not table.edges.is_used
    has_missing = launcher.allocate(np.int32, 1, zeroed=True)
    for first_feature in range(0, feature_count, block_width):
        width = min(block_width, feature_count - first_feature)
        block = ColumnBlock(first_feature, width, row_count, index_bits, has_two_passes, None, None)
        _encode_block(launcher, table, block, has_missing)
    return table, bool(launcher.ops.to_host(has_missing)[0])


def _encode_block(launcher: Launcher, table: Table, block: ColumnBlock, has_missing: Any) -> None:
    value_count = block.feature_count * block.row_count
    sector_count = -(-block.feature_count // SECTOR_CODES) * block.row_count
    for word_shift in (0, 32) if block.has_two_passes else (32,):
        is_second_pass = block.keys is not None
        block = block._replace(low_word_keys=block.keys, keys=launcher.allocate(np.uint64, value_count))
        launcher.launch(pack_sort_keys, sector_count, table, block, word_shift, is_second_pass)
        block.keys.sort()
    column_codes = launcher.allocate(np.int32, value_count)
    launcher.launch(assign_codes, value_count, table, block, column_codes)
    launcher.launch(transpose_codes, sector_count * SECTOR_CODES, table, block, column_codes, has_missing)
    launcher.launch(write_second_codes, block.feature_count * table.lookup_size, table, block)
