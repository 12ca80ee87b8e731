"""The split fields of fitted nodes: features, categories and branches."""

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s, optimization_barrier, prefetch
from xptree.backends.numba.intrinsics.simd_ops import even_lanes, load, odd_lanes, store, where
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.tree_arrays.buffers import BLOCK_SIZE, Buffers, NodeRef
from xptree.table.midpoint import are_close
from xptree.tree import ALL_BRANCHES, LEAF


def write_splits(out: Buffers, refs: NodeRef, start: int, n: int, categorical: Int64s) -> int:
    """Write a block's splits. List the indices of those that are `categorical`, and return their count."""
    features, branches, counts, rows = out.feature, out.missing_branch, out.n_levels, out.n_rows
    n_categorical = 0
    for i in range(n):
        node, index = refs[optimization_barrier(i)].node, start + i
        features[index], branches[index] = node.feature, node.missing_branch
        n_categories = node.n_categories
        counts[index], rows[index], categorical[n_categorical] = n_categories, node.n_rows, i
        n_categorical += n_categories != 0
    for index in range(start, start + n, LANES):
        prefetch_outputs(out, index + 2 * BLOCK_SIZE)
        store(branches + index, where(load(features + index) != LEAF, load(branches + index), 0))
    for i in range(n_categorical):
        ref = refs[categorical[i]]
        prefetch(ref.chunk.categories + 2 * ref.node.first_category)
    append_numeric_splits(out, refs, start, n)
    return n_categorical


@inline
def prefetch_outputs(out: Buffers, index: int) -> None:
    """The hardware prefetcher cannot follow this many arrays."""
    for array in out.feature, out.n_children, out.first_child, out.missing_branch, out.n_levels, out.n_rows:
        prefetch(array + index)
    for address in out.threshold + index, out.impurity + index, out.value + index * out.width:
        prefetch(address)


@inline
def append_categories(out: Buffers, ref: NodeRef) -> None:
    """Deinterleave a node's (category, branch) pairs, in vectors as far as its chunk extends."""
    first, n = ref.node.first_category, ref.node.n_categories
    source = ref.chunk.categories + 2 * first
    categories, branches = out.levels + out.n_categories, out.level_branch + out.n_categories
    prefetch(categories + 4 * BLOCK_SIZE)
    prefetch(branches + 4 * BLOCK_SIZE)
    n_vectorized = min(n + LANES - 1, ref.chunk.n_categories - first) & -LANES
    for i in range(0, n_vectorized, LANES):
        low, high = load(source + 2 * optimization_barrier(i)), load(source + (2 * i + LANES))
        store(categories + i, even_lanes(low, high))
        store(branches + i, odd_lanes(low, high))
    for i in range(n_vectorized, n):
        categories[i], branches[i] = source[optimization_barrier(2 * i)], source[2 * i + 1]
    out.n_categories += n


@inline
def append_numeric_splits(out: Buffers, refs: NodeRef, start: int, n: int) -> None:
    """List the splits whose thresholds the caller computes."""
    split, lists_all = out.n_splits, not out.scales
    for i in range(n):
        node, out.threshold[start + i] = refs[i].node, np.nan
        out.split_nodes[split], out.split_feature[split] = start + i, node.feature
        out.left_value[split], out.right_value[split] = node.left_value, node.right_value
        is_listed = lists_all | are_close(node.left_value, node.right_value)
        split += (node.feature != LEAF) & (node.n_categories == 0) & is_listed
    out.n_splits = split


@inline
def needs_empty_leaf(out: Buffers, feature: int, n_categories: int) -> bool:
    return n_categories > 0 and n_categories < out.category_counts[feature]


@inline
def fill_empty_leaves(out: Buffers, root: int) -> None:
    for index in range(root, out.n_nodes):
        if needs_empty_leaf(out, out.feature[index], out.n_levels[index]):
            leaf = root + out.first_child[index] + out.n_children[index] - 1
            out.impurity[leaf] = 0.0
            for i in range(out.width):
                out.value[leaf * out.width + i] = out.value[index * out.width + optimization_barrier(i)]


@inline
def resolve_missing_branches(out: Buffers, root: int) -> None:
    """Where training saw no missing value, send missing values to the child with more weight."""
    branches, weights, first_child = out.missing_branch, out.weight + root, out.first_child
    for index in range(root, out.n_nodes):
        pair = weights + optimization_barrier(first_child[index])
        branches[index] = where(branches[index] == ALL_BRANCHES, pair[1] >= pair[0], branches[index])
