"""A C4.5 tree during pruning, in which nodes collapse, subtrees are raised and statistics change."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.kernels.statistics import compute_class_impurity
from xptree.pruning.depth_passes import Floats, Indices, Mask
from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree import ALL_BRANCHES, LEAF, Tree
from xptree.tree.model import compute_first_child
from xptree.tree.routing import CATEGORY_BITS

EMPTY_RANK = (1 << CATEGORY_BITS) - 1


class MutableTree(NamedTuple):
    """Arrays by node of the grown tree. Indices are stable until `build_tree`."""

    feature: Indices
    threshold: Floats
    first_child: Indices
    n_children: Indices
    """These four fields are never modified."""
    rank: Indices
    """The sort key among siblings: the category or branch, or `EMPTY_RANK` for an empty leaf."""
    split: Indices
    """The grown node whose condition and children the node now has, or `LEAF`."""
    counts: Floats
    n_rows: Indices
    is_modified: Mask
    """Whether the node's samples differ from those during growth."""


class AddedLeaves(NamedTuple):
    """Leaves for unlisted categories that reach a split after subtree raising."""

    split: Indices
    category: Indices
    n_rows: Indices
    counts: Floats


def create_mutable_tree(grown: Tree) -> MutableTree:
    nodes = np.arange(grown.node_count)
    rank = nodes - grown.first_child[grown.parent]
    rank[grown.first_child.repeat(grown.n_levels) + grown.level_branch] = grown.levels
    rank[grown.weight == 0] = EMPTY_RANK
    return MutableTree(
        feature=grown.feature.astype(np.int64),
        threshold=grown.threshold.copy(),
        first_child=grown.first_child.astype(np.int64),
        n_children=grown.n_children.astype(np.int64),
        rank=rank,
        split=np.where(grown.feature == LEAF, LEAF, nodes),
        counts=grown.value * grown.weight[:, None],
        n_rows=grown.n_rows.astype(np.int64),
        is_modified=np.zeros(grown.node_count, bool),
    )


def merge_added_leaves(history: list[AddedLeaves]) -> AddedLeaves:
    """Keep the last record of each (split, category). Raising only adds samples, so none is removed."""
    added = AddedLeaves(*(np.concatenate(arrays)[::-1] for arrays in zip(*history, strict=True)))
    latest = np.unique(added.split << CATEGORY_BITS | added.category, return_index=True)[1]
    return AddedLeaves._make(array[latest] for array in added)


def build_tree(grown: Tree, tree: MutableTree, added: AddedLeaves, n_categories: NDArray[np.int32]) -> Tree:
    """Return the pruned tree. `n_categories` is per feature."""
    split = np.append(tree.split, np.full(len(added.split), LEAF))
    rank, parents = np.append(tree.rank, added.category), np.append(grown.parent, added.split)
    n_listed = grown.n_levels + np.bincount(added.split, minlength=grown.node_count)
    is_kept = (rank != EMPTY_RANK) | (n_listed < n_categories[grown.feature])[parents]
    is_kept[0] = False
    children = np.flatnonzero(is_kept)
    children = children[np.argsort(parents[children] << CATEGORY_BITS | rank[children], kind="stable")]
    n_children = np.bincount(parents[children], minlength=grown.node_count)
    first_child = compute_offsets(n_children)

    depths = [np.zeros(1, np.int64)]
    while len(splits := (splits := split[depths[-1]])[splits != LEAF]):
        depths.append(children[expand_ranges(first_child[splits], n_children[splits])])
    nodes = np.concatenate(depths)

    splits, empty = split[nodes], rank[nodes] == EMPTY_RANK
    is_split = splits != LEAF
    sizes = (n_children[splits] * is_split).astype(np.int32)
    first = compute_first_child(sizes)
    parent = np.append(0, np.arange(len(nodes)).repeat(sizes))
    n_listed = n_listed[splits] * is_split
    listed = expand_ranges(first, n_listed)
    counts = np.concatenate([tree.counts, added.counts])[nodes]
    weight, value, impurity = _compute_statistics(grown, tree.is_modified, nodes, counts)
    value[empty] = value[parent[empty]]
    return Tree(
        feature=np.where(is_split, grown.feature[splits], LEAF),
        threshold=np.where(is_split, grown.threshold[splits], np.nan),
        n_children=sizes,
        first_child=first,
        missing_branch=np.where(is_split, ALL_BRANCHES, 0).astype(np.int32),
        n_levels=n_listed.astype(np.int32),
        levels=rank[nodes[listed]].astype(np.int32),
        level_branch=(listed - first[parent[listed]]).astype(np.int32),
        n_rows=np.append(tree.n_rows, added.n_rows)[nodes].astype(np.int32),
        weight=weight,
        value=value,
        impurity=impurity,
    )


def _compute_statistics(
    grown: Tree, is_modified: Mask, nodes: Indices, counts: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return weight, value and entropy: from `counts` for modified nodes, otherwise copied from `grown`."""
    sources = np.minimum(nodes, grown.node_count - 1)
    is_changed = (nodes != sources) | is_modified[sources]
    weight, value, impurity = grown.weight[sources], grown.value[sources], grown.impurity[sources]
    weight[is_changed] = counts[is_changed].sum(axis=1)
    value[is_changed] = counts[is_changed] / weight[is_changed, None]
    impurity[is_changed] = compute_class_impurity(value[is_changed], "entropy")
    return weight, value, impurity
