"""Compiled feature contributions. Many rows ascend from leaf to root in lockstep, to hide memory latency."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.compiler import compile_kernel, inline
from xptree.backends.numba.intrinsics.pointers import (
    Int64s,
    Struct,
    Uint8s,
    as_address,
    as_float64s,
    as_int32s,
    as_int64s,
    as_uint8s,
    get_address,
    make_pointer_cast,
    make_stack_allocator,
)
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.ranges import compute_offsets
from xptree.tree import Tree

BLOCK_ROWS = 256
COMPACTION_INTERVAL = 4
"""The levels between removals of the rows that have reached the root."""
GROUP_BYTES = 1 << 19
"""Trees are processed in groups of this size, half an L2 cache."""


class ParentTable(Struct):
    records: Uint8s
    """Per node: int32 distance to the parent, int32 parent feature, and `width` float64 changes of value.

    A root's record is zero, so visiting it changes nothing.
    """
    offsets: Int64s
    """(n_trees + 1,) byte offsets into `records`."""
    n_trees: int
    width: int


as_parent_table = make_pointer_cast(ParentTable)
allocate_cursors = make_stack_allocator(2 * BLOCK_ROWS)


def accumulate_contributions(address: int, leaves: int, n_rows: int, n_features: int, out: int) -> None:
    table, cursors, first = as_parent_table(address), allocate_cursors(), 0
    while first < table.n_trees:
        stop = first + 1
        while stop < table.n_trees and table.offsets[stop + 1] - table.offsets[first] < GROUP_BYTES:
            stop += 1
        for start in range(0, n_rows, BLOCK_ROWS):
            n = min(BLOCK_ROWS, n_rows - start)
            for tree in range(first, stop):
                for i in range(n):
                    leaf = as_int64s(leaves)[(start + i) * table.n_trees + tree]
                    offset = table.offsets[tree] + leaf * 8 * (1 + table.width)
                    cursors[i] = as_address(table.records + offset)
                    cursors[BLOCK_ROWS + i] = out + 8 * (start + i) * n_features * table.width
                if table.width == 1:
                    add_paths(cursors, cursors + BLOCK_ROWS, n, 1)
                else:
                    add_paths(cursors, cursors + BLOCK_ROWS, n, table.width)
        first = stop


@inline
def add_paths(records: Int64s, targets: Int64s, n_active: int, width: int) -> None:
    """`records` and `targets` hold the addresses of each row's current node and of its result."""
    while n_active:
        for _ in range(COMPACTION_INTERVAL):
            for i in range(n_active):
                record = as_int32s(records[i])
                records[i] = as_address(as_uint8s(record) + -record[0] * 8 * (1 + width))
                sums, changes = as_float64s(targets[i]) + record[1] * width, as_float64s(record) + 1
                for output in range(width):
                    sums[output] += changes[output]
        n_kept = 0
        for i in range(n_active):
            address = records[i]
            records[n_kept], targets[n_kept] = address, targets[i]
            n_kept += as_int32s(address)[0] != 0
        n_active = n_kept


class NumbaContributions:
    """See `ArrayApiContributions`."""

    def __init__(self, trees: Sequence[Tree], outputs: slice) -> None:
        width = outputs.stop - outputs.start
        offsets = compute_offsets(np.array([tree.node_count for tree in trees]))
        records = np.zeros(offsets[-1], [("distance", "i4"), ("feature", "i4"), ("change", "f8", (width,))])
        for tree, root in zip(trees, offsets, strict=False):
            nodes, parent = records[root + 1 : root + tree.node_count], tree.parent[1:]
            nodes["distance"], nodes["feature"] = np.arange(1, tree.node_count) - parent, tree.feature[parent]
            nodes["change"] = tree.value[1:, outputs] - tree.value[parent, outputs]
        self._table = StructBuffer(
            ParentTable, records=records, offsets=offsets * records.itemsize, n_trees=len(trees), width=width
        )

    def accumulate(self, leaves: NDArray[np.int64], out: NDArray[Any]) -> None:
        leaves, kernel = np.ascontiguousarray(leaves, np.int64), compile_kernel(accumulate_contributions)
        kernel(self._table.address, get_address(leaves), len(leaves), out.shape[1], get_address(out))
