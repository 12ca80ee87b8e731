"""Partitioning an exclusive `Block`, so that every descendant reads its rows with contiguous vector loads.

The smaller child moves to the next block and is grown first, and the larger is compacted in place. Each block
is therefore at most half of the previous one.
"""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, as_int32s, as_uint8s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_compress import compress_lanes, get_lane_count
from xptree.backends.numba.intrinsics.simd_ops import (
    count_bits,
    load_codes,
    mask_first_code_lanes,
    mask_to_bits,
    trailing_zeros,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES
from xptree.backends.numba.partition import get_binary_branches, get_partition_buffer
from xptree.backends.numba.row_blocks import allocate_block, get_feature_codes, is_constant
from xptree.backends.numba.state import REGRESSION
from xptree.backends.numba.state.data import Block
from xptree.backends.numba.state.thread import ThreadState

GROUP_FEATURES = 8


@inline
def partition_block(state: ThreadState, needs_codes: bool) -> int:
    """Return the branch of the child that moves, which ends at ``state.child_ends[0]``."""
    n, branches, n_right = state.node.size, get_binary_branches(state), 0
    bits = as_int32s(get_partition_buffer(state, n))
    for start in range(0, n, CODE_LANES):
        right = mask_to_bits((load_codes(branches + start) != 0) & mask_first_code_lanes(n - start))
        bits[start >> 5], n_right = right, n_right + count_bits(right)
    branch, n_moved = int(2 * n_right < n), min(n_right, n - n_right)
    state.child_ends[0], state.child_ends[1] = n_moved, n
    padding = get_lane_count(state.node.block.codes)  # for the last vector store of each feature
    old, new, flip = state.node.block, allocate_block(state, n_moved + padding), branch - 1
    new.size, new.is_exclusive = n_moved, True
    if n_moved * get_lane_count(old.codes) < n:  # A swap costs as much as compressing a vector.
        list_moved_entries(state, bits, flip, n_moved)
        move_rows(state, old, new, (state.scratch, n - 1, n_moved), needs_codes, True)
    else:
        move_rows(state, old, new, (bits, flip, n), needs_codes, False)
    return branch


@inline
def list_moved_entries(state: ThreadState, bits: Int32s, flip: int, n_moved: int) -> None:
    """Write them to ``state.scratch`` in descending order, so that the last entry can replace each one."""
    n, entries = state.node.size, state.scratch
    for start in range(0, n, CODE_LANES):
        moved = (bits[start >> 5] ^ flip) & mask_to_bits(mask_first_code_lanes(n - start))
        while moved:
            n_moved -= 1
            entries[n_moved], moved = start + trailing_zeros(moved), moved & (moved - 1)


@inline
def move_rows(
    state: ThreadState, old: Block, new: Block, selection: Any, needs_codes: bool, by_swap: bool
) -> None:
    """Move the arrays in address order, since the last vector store of each may overwrite the next.

    `selection` is the last three arguments of `move_by_swap` or `move_by_compress`.
    """
    if REGRESSION:
        move_elements(old.targets, new.targets, selection, by_swap)
    else:
        move_elements(old.labels, new.labels, selection, by_swap)
    if old.weights:
        move_elements(old.weights, new.weights, selection, by_swap)
    if old.counts:
        move_elements(old.counts, new.counts, selection, by_swap)
    if needs_codes:
        move_elements(old.rows, new.rows, selection, by_swap)
        if by_swap:
            for feature in range(state.matrix.n_features):
                move_by_swap(get_feature_codes(old, feature), get_feature_codes(new, feature), *selection)
        else:
            compress_codes(state, old, new, selection)


@inline
def compress_codes(state: ThreadState, old: Block, new: Block, selection: tuple[Int32s, int, int]) -> None:
    """Move groups of adjacent features, which share the work on each mask. Constant ones may be skipped."""
    first, n_features, is_small = 0, state.matrix.n_features, selection[2] <= 4 * CODE_LANES
    while first < n_features:
        stop = n_features if is_small else first
        while stop < min(first + GROUP_FEATURES, n_features) and not is_constant(state, stop):
            stop += 1
        if stop > first:
            source, target = get_feature_codes(old, first), get_feature_codes(new, first)
            move_by_compress(source, target, selection, stop - first, old.stride, new.stride)
        first = max(stop, first + 1)


@inline
def move_elements(source: Any, target: Any, selection: tuple[Int32s, int, int], by_swap: bool) -> None:
    if by_swap:
        move_by_swap(source, target, *selection)
    else:
        move_by_compress(source, target, selection, 1, 0, 0)


@inline
def move_by_swap(source: Any, target: Any, entries: Int32s, last: int, n_moved: int) -> None:
    for i in range(n_moved):
        entry = entries[optimization_barrier(i)]
        target[i], source[entry] = source[entry], source[last - i]


@inline
def move_by_compress(
    source: Any, target: Any, selection: Any, n_arrays: int, source_stride: int, target_stride: int
) -> None:
    """Move the elements of `n_arrays` whose bit is set after an XOR with `flip`, which is 0 or -1."""
    (bits, flip, n), n_lanes, n_moved = selection, get_lane_count(source), 0
    for start in range(0, n, n_lanes):
        moved = (as_int32s(as_uint8s(bits) + (start >> 3))[0] ^ flip) >> (start & 7) & ((1 << n_lanes) - 1)
        vector, kept_end, moved_end = source + start, source + (start - n_moved), target + n_moved
        for _ in range(n_arrays):
            compress_lanes(moved, (kept_end, moved_end), vector)
            vector, kept_end, moved_end = (
                vector + source_stride,
                kept_end + source_stride,
                moved_end + target_stride,
            )
        n_moved += count_bits(moved)
