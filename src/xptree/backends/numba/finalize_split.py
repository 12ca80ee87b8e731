"""From the best split to the node's record, and the branch of each entry."""

import numpy as np

from xptree.backends.numba.categorical_routing import write_categorical_split
from xptree.backends.numba.frequent_values import get_frequent_value
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Uint16s, as_uint16s, prefetch
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_code,
    count_bits,
    load,
    load_codes,
    mask_first_code_lanes,
    mask_first_lanes,
    mask_to_bits,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    store,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.partition import BOTH_BRANCHES, get_binary_branches, get_partition_buffer
from xptree.backends.numba.random_split import write_random_split
from xptree.backends.numba.row_blocks import gather_codes, get_value, locate_entry_value, read_value
from xptree.backends.numba.sparse import group_stored_values, load_sparse_feature
from xptree.backends.numba.state import MISSING, RANDOM, SPARSE, as_node
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.constraints import has_min_gain
from xptree.kernels.quantization import compute_impurity_scale
from xptree.tree import ALL_BRANCHES


def finalize_split(state: ThreadState) -> None:
    """Split the node on ``state.best``, if there is a candidate and it reaches `min_impurity_decrease`.

    The entries' branches go to `get_binary_branches` if there are two, and else to ``state.branches``.
    """
    record, best = state.node.record, state.best
    if best.gain == -np.inf:
        return
    scale = compute_impurity_scale(record.weight_scale, record.target_scale)
    if not has_min_gain(state.params, best.gain, state.stats.tolerance, scale, state.node.root_weight):
        record.left_value = np.nan
        return
    record.feature, record.n_children = best.feature, 2
    if SPARSE:
        state.histograms.selected[0] = record.feature
        group_stored_values(state, state.histograms.selected, 1)
        load_sparse_feature(state, state.histograms.roots, 0, True)
        if RANDOM:
            write_sparse_random_split(state)
    elif RANDOM:
        write_random_split(state)
    if not SPARSE and state.features[record.feature].n_categories:
        write_categorical_split(state)
    elif not RANDOM:
        write_numeric_split(state)


@inline
def write_sparse_random_split(state: ThreadState) -> None:
    n, record, threshold = state.node.size, state.node.record, state.best.value
    values, branches = state.sparse.entry_values, get_binary_branches(state)
    missing_branch, missing, above = 1 - state.best.missing_left, 0, 0
    for i in range(0, n, LANES):
        value = where(mask_first_lanes(n - i), load(values + i), threshold)
        store(branches + i, where(value != value, missing_branch, where(value > threshold, 1, 0)))
        missing, above = missing | mask_to_bits(value != value), above | mask_to_bits(value > threshold)
    record.left_value, record.right_value = threshold, threshold if above else np.nan
    record.missing_branch = missing_branch if missing else ALL_BRANCHES


@inline
def write_numeric_split(state: ThreadState) -> None:
    record, n, branches = state.node.record, state.node.size, get_binary_branches(state)
    threshold, missing_branch = state.best.code, 1 - state.best.missing_left
    codes = gather_codes(state, record.feature, as_uint16s(get_partition_buffer(state, n)))
    left, right, missing = broadcast_code(0), broadcast_code(MISSING), 0
    for i in range(0, n, CODE_LANES):
        code = where(mask_first_code_lanes(n - i), load_codes(codes + i), codes[0])
        left = maximum(left, where(code <= threshold, code, 0))
        right = minimum(right, where(code > threshold, code, MISSING))
        missing |= mask_to_bits(code == MISSING)
        branch = where(code > threshold, broadcast_code(1), 0)
        store(branches + i, where(code == MISSING, missing_branch, branch))
    record.left_value, record.right_value, left_code = -np.inf, np.nan, reduce_max(left)
    max_left_value = state.best.value if left_code == threshold else np.inf
    find_neighbors(state, codes, left_code, max_left_value, reduce_min(right))
    if missing and state.params.fractional_missing:
        for i in range(n):
            branches[i] = where(codes[i] == MISSING, BOTH_BRANCHES, branches[i])
    elif missing:
        record.missing_branch = missing_branch


@inline
def find_neighbors(state: ThreadState, codes: Uint16s, left: int, max_left_value: float, right: int) -> None:
    """Set the record's left and right values from the entries with the codes `left` and `right`.

    An entry with code `left` and a value above `max_left_value` is moved to the right branch.
    """
    record, info = state.node.record, state.features[state.node.record.feature]
    if info.values:
        record.left_value = info.values[left]
        record.right_value = info.values[right] if right < MISSING else np.nan
        return
    left_value, right_value = get_frequent_value(info, left), get_frequent_value(info, right)
    below, above = left, right if right < MISSING else left
    if right_value == right_value:
        record.right_value, above = right_value, left
    if left_value == left_value:
        record.left_value, below = left_value, above
        if above == left:
            return
    if not SPARSE and below != above and defer_neighbors(state, codes, left, right):
        return
    for start in range(0, state.node.size, CODE_LANES):
        code, is_entry = load_codes(codes + start), mask_first_code_lanes(state.node.size - start)
        found = mask_to_bits(((code == below) | (code == above)) & is_entry)
        while found:
            entry, found = start + trailing_zeros(found), found & (found - 1)
            value = get_value(state, entry, record.feature)
            if codes[entry] == left and (info.is_exact or value <= max_left_value):
                record.left_value = maximum(value, record.left_value)
            else:
                record.right_value, get_binary_branches(state)[entry] = minimum(record.right_value, value), 1


@inline
def defer_neighbors(state: ThreadState, codes: Uint16s, left: int, right: int) -> bool:
    """If each code has one entry, prefetch the two values, to be read after the next search."""
    deferred, record, n_left, n_right, left_entry, right_entry = state.deferred, state.node.record, 0, 0, 0, 0
    for start in range(0, state.node.size, CODE_LANES):
        code, is_entry = load_codes(codes + start), mask_first_code_lanes(state.node.size - start)
        left_mask = mask_to_bits((code == left) & is_entry)
        right_mask = mask_to_bits((code == right) & is_entry)
        left_entry = start + trailing_zeros(left_mask) if left_mask else left_entry
        right_entry = start + trailing_zeros(right_mask) if right_mask else right_entry
        n_left, n_right = n_left + count_bits(left_mask), n_right + count_bits(right_mask)
    if right == MISSING or not n_left == n_right == 1:
        return False
    read_deferred_values(state)
    deferred.record = record
    deferred.left_address = locate_entry_value(state, left_entry, record.feature)
    deferred.right_address = locate_entry_value(state, right_entry, record.feature)
    prefetch(deferred.left_address)
    prefetch(deferred.right_address)
    return True


@inline
def read_deferred_values(state: ThreadState) -> None:
    deferred = state.deferred
    if deferred.record:
        deferred.record.left_value = read_value(state.matrix, deferred.left_address)
        deferred.record.right_value = read_value(state.matrix, deferred.right_address)
        deferred.record = as_node(0)
