"""Features in which one value has most of a node's entries, such as flags and amounts that are mostly zero.

The root histogram lists only the other entries, and one *proxy entry* that stands for that value. Its cost,
and that of its refinement, then depends only on the other entries.
"""

from typing import Any

from xptree.backends.numba.frequent_values import is_single_value
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Uint16s, as_int32s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    count_bits,
    load_codes,
    mask_first_code_lanes,
    mask_to_bits,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES
from xptree.backends.numba.row_blocks import gather_codes, gather_values, get_code, get_feature_codes
from xptree.backends.numba.state.search import Histogram
from xptree.backends.numba.state.thread import ThreadState

MIN_ENTRIES = 3 * CODE_LANES
MIN_DOMINANT_LANES = 26
"""Of a sample of `CODE_LANES` codes. With fewer, summing every entry is as fast."""


@inline
def load_root_codes(state: ThreadState, root: Histogram) -> Any:
    """Return the codes of the entries of `root`: all of the node's, or a shorter list that this sets."""
    node, codes = state.node, get_feature_codes(state.node.block, root.feature)
    root.codes = codes
    # A vector scan of the whole block is faster than gathering half of it.
    is_dense = not node.is_contiguous and 2 * node.size > node.block.size
    if is_dense and skip_dominant_code(state, root, codes, node.block.size):
        return root.bins
    codes = gather_codes(state, root.feature, root.bins)
    return root.bins if skip_dominant_code(state, root, codes, node.size) else codes


@inline
def skip_dominant_code(state: ThreadState, root: Histogram, codes: Uint16s, n: int) -> bool:
    if state.node.size < MIN_ENTRIES:
        return False
    sample, info = codes + (n >> 1), state.features[root.feature]
    code = where(sample[0] == sample[1], sample[0], sample[2])
    if count_bits(mask_to_bits(load_codes(sample) == code)) < MIN_DOMINANT_LANES:
        return False
    if not (info.n_categories or is_single_value(info, code)):
        return False
    return list_other_entries(state, root, codes, n, code)


def list_other_entries(state: ThreadState, root: Histogram, codes: Uint16s, n: int, code: int) -> bool:
    """Write the entries without `code`, and their codes, to the bins of `root`; return False if too many."""
    indices, max_size = state.scratch, state.node.size >> 2
    size = find_other_codes(codes, n, code, indices)
    if size >= max_size:
        return False
    gather_values(codes, indices, size, root.bins)
    if n > state.node.size:
        size = keep_node_positions(state, indices, root.bins, size)
    entries, proxy_entry = as_int32s(root.bins + ((max_size + CODE_LANES + 1) & -2)), 0
    for i in range(size):
        entries[i] = indices[i]
    while get_code(state, root, proxy_entry) != code:
        proxy_entry += 1
    entries[size], root.bins[size] = proxy_entry, code
    root.entries, root.size, root.proxy_entry, root.has_proxy_sums = entries, size + 1, proxy_entry, False
    return True


@inline
def find_other_codes(codes: Uint16s, n: int, code: int, indices: Int32s) -> int:
    size = 0
    for start in range(0, n, CODE_LANES):
        others = mask_to_bits((load_codes(codes + start) != code) & mask_first_code_lanes(n - start))
        index, size = size, size + count_bits(others)
        while True:
            # Writing four indices, valid or not, makes the loop's exit predictable.
            for i in range(4):
                indices[index + i], others = start + trailing_zeros(others), others & (others - 1)
            index += 4
            if not others:
                break
    return size


@inline
def keep_node_positions(state: ThreadState, positions: Int32s, codes: Uint16s, n: int) -> int:
    """Convert the node's `positions` to entries, and remove the others, also from `codes`."""
    node, node_positions, entry_by_position, size = (
        state.node,
        state.node.positions,
        state.node.entry_by_position,
        0,
    )
    for entry in range(0 if node.has_entry_by_position else node.size):
        entry_by_position[node_positions[optimization_barrier(entry)]] = entry
    node.has_entry_by_position, last_entry = True, node.size - 1
    for i in range(n):
        position = positions[i]
        entry = min(entry_by_position[position] & 0x7FFFFFFF, last_entry)
        positions[size], codes[size] = entry, codes[i]
        size += node_positions[entry] == position
    return size
