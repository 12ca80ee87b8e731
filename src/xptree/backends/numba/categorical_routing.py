"""Finalizing a categorical split: the node's (category, branch) list, and the branch of each entry."""

from xptree.backends.numba.categorical import (
    list_categories,
    order_categories,
    read_categories,
    sort_categories,
    sum_categories,
    tries_all_subsets,
)
from xptree.backends.numba.category_bitset import MAX_BITSET_CATEGORIES, build_bitset, is_in_bitset
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import as_uint16s
from xptree.backends.numba.intrinsics.simd_ops import broadcast_code, store, to_int64, trailing_zeros, where
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES
from xptree.backends.numba.node_search import build_root_histograms
from xptree.backends.numba.partition import BOTH_BRANCHES, get_binary_branches
from xptree.backends.numba.random_masks import draw_category_keys
from xptree.backends.numba.row_blocks import gather_codes
from xptree.backends.numba.state import RANDOM
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.constraints import compute_gray_code
from xptree.kernels.rng import derive_threshold_seed
from xptree.tree import ALL_BRANCHES


@inline
def write_categorical_split(state: ThreadState) -> None:
    record, categorical, results = state.node.record, state.categorical, state.results
    missing, lookup = state.features[state.best.feature].n_categories, categorical.lookup
    if RANDOM:
        assign_random_branches(state, missing)
    else:
        assign_best_branches(state)
    n_listed = categorical.n_present - (categorical.present[categorical.n_present - 1] == missing)
    if state.params.fractional_missing:
        lookup[missing], record.n_children = ALL_BRANCHES, n_listed
    elif n_listed < categorical.n_present:
        record.missing_branch = lookup[missing]
    if not RANDOM:
        route_by_category(state, missing)
    pairs = results.categories + 2 * results.n_categories
    for i in range(n_listed):
        category = categorical.present[i]
        pairs[2 * i], pairs[2 * i + 1], lookup[category] = category, lookup[category], 0
    record.first_category, record.n_categories, lookup[missing] = results.n_categories, n_listed, 0
    results.n_categories += n_listed


@inline
def assign_best_branches(state: ThreadState) -> None:
    """List the node's categories, and write the branch of each to ``categorical.lookup``."""
    best, categorical = state.best, state.categorical
    root_index = state.histograms.root_indices[best.rank]
    root = state.histograms.roots[root_index]
    if state.histograms.has_reused_roots:
        root.feature = best.feature
        build_root_histograms(state, root_index, 1)
    sum_categories(state, root)
    sort_categories(state)
    lookup, present, candidate = categorical.lookup, categorical.present, to_int64(best.value)
    if state.params.multiway:
        state.node.record.n_children = categorical.n_present
        for i in range(categorical.n_present):
            lookup[present[i]] = i
    elif tries_all_subsets(state):
        for i in range(categorical.n_present):
            lookup[present[i]] = 1 - ((compute_gray_code(candidate) >> i) & 1)
    else:
        order_categories(state, best.code)
        for i in range(categorical.n_present):
            lookup[present[categorical.order[i]]] = i > candidate


@inline
def assign_random_branches(state: ThreadState, n_categories: int) -> None:
    """Like `assign_best_branches`, for a threshold on the categories' random keys."""
    categorical, present, feature = state.categorical, state.categorical.present, state.best.feature
    if n_categories > MAX_BITSET_CATEGORIES:
        list_categories(state, feature)
        sort_categories(state)
    else:
        codes = gather_codes(state, feature, as_uint16s(state.sort.temp_keys))
        bitset, n_present = build_bitset(codes, state.node.size, n_categories), 0
        while bitset:
            present[n_present] = trailing_zeros(bitset)
            n_present, bitset = n_present + 1, bitset & (bitset - 1)
        categorical.n_present = n_present
    seed = derive_threshold_seed(state.node.seed, feature)
    for i in range(categorical.n_present):
        category = present[i]
        categorical.lookup[category] = draw_category_keys(seed, category, n_categories) > state.best.value


@inline
def route_by_category(state: ThreadState, n_categories: int) -> None:
    """Give each entry the branch of its category."""
    n, binary_branches, branches = state.node.size, get_binary_branches(state), state.branches
    lookup, present, right = state.categorical.lookup, state.categorical.present, 0
    is_binary = not (state.params.multiway or state.params.fractional_missing)
    if is_binary and n_categories <= MAX_BITSET_CATEGORIES:
        for i in range(state.categorical.n_present):
            right |= lookup[present[i]] << present[i]
        codes = gather_codes(state, state.best.feature, as_uint16s(state.sort.temp_keys))
        for i in range(0, n, CODE_LANES):
            is_right = is_in_bitset(codes + i, n_categories, right)
            store(binary_branches + i, where(is_right, broadcast_code(1), 0))
        return
    read_categories(state, state.best.feature)
    for i in range(n):
        branch = branches[i] = lookup[branches[i]]
        binary_branches[i] = where(branch == ALL_BRANCHES, BOTH_BRANCHES, branch)
