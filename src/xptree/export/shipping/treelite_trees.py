"""A tree as the node arrays of Treelite's serialization format."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree import ALL_BRANCHES, LEAF, Tree

NUMERICAL_TEST, CATEGORICAL_TEST = np.int8(1), np.int8(2)
LESS_EQUAL = np.int8(3)
"""Values of Treelite's enums `TreeNodeType` and `Operator`. Both are 0 at a leaf."""


class BinaryNodes(NamedTuple):
    """The nodes of a tree, then those that divide its multiway splits into balanced binary subtrees."""

    source: NDArray[Any]
    """The node of the tree."""
    start: NDArray[Any]
    stop: NDArray[Any]
    """The range of the children of `source` that are below the node. Its first half is on the left."""
    left: NDArray[Any]
    right: NDArray[Any]

    @property
    def middle(self) -> NDArray[Any]:
        return np.asarray((self.start + self.stop) >> 1)


def convert_tree(tree: Tree, leaf_values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the fields of Treelite's tree. The nodes of `tree` keep their indices.

    `leaf_values` has a row per leaf, and the dtype of the model.
    """
    nodes, dtype, width = _binarize_splits(tree), leaf_values.dtype, leaf_values.shape[1]
    node_count, added = len(nodes.source), slice(tree.node_count, None)

    def extend(per_node: NDArray[Any]) -> NDArray[Any]:
        return per_node if node_count == tree.node_count else per_node[nodes.source]

    def extend_sums(per_node: NDArray[Any]) -> NDArray[Any]:
        sizes = nodes.stop[added] - nodes.start[added]
        children = expand_ranges(nodes.start[added], sizes)
        return np.append(per_node, np.add.reduceat(per_node[children], compute_offsets(sizes)[:-1]))

    feature, is_categorical = extend(tree.feature), extend(tree.n_levels) > 0
    is_split = feature != LEAF
    is_numeric = is_split & ~is_categorical
    leaf_value, vector_sizes = np.zeros(node_count, dtype), ~is_split * (width if width > 1 else 0)
    if width == 1:
        leaf_value[~is_split] = leaf_values[:, 0]
    vector_offsets = compute_offsets(vector_sizes).view(np.uint64)
    fields = {
        "num_nodes": np.array([node_count], np.int32),
        "has_categorical_split": np.array([len(tree.levels) > 0]),
        "node_type": is_numeric * NUMERICAL_TEST + is_categorical * CATEGORICAL_TEST,
        # -1 at a leaf. Arithmetic is several times faster than `where` on an unpredictable mask.
        "cleft": (nodes.left + 1) * is_split - 1,
        "cright": (nodes.right + 1) * is_split - 1,
        "split_index": feature,
        "default_left": is_split & (extend(_find_missing_children(tree)) < nodes.middle),
        "threshold": np.where(is_numeric, extend(tree.threshold), 0.0).astype(dtype, copy=False),
        "cmp": is_numeric * LESS_EQUAL,
        "leaf_value": leaf_value,
        "leaf_vector": leaf_values.ravel() if width > 1 else np.empty(0, dtype),
        "leaf_vector_begin": vector_offsets[:-1],
        "leaf_vector_end": vector_offsets[1:],
        "data_count": extend_sums(tree.n_rows).astype(np.uint64),
        "data_count_present": np.ones(node_count, bool),
        "sum_hess": extend_sums(tree.weight),
        "sum_hess_present": np.ones(node_count, bool),
        "gain": np.append(tree.gains, np.zeros(node_count - tree.node_count)),
        "gain_present": is_split,
        **_list_categories(tree, nodes, np.flatnonzero(is_categorical)),
    }
    return {name: array.view(np.uint8) if array.dtype == bool else array for name, array in fields.items()}


def _binarize_splits(tree: Tree) -> BinaryNodes:
    source, start = np.arange(tree.node_count), tree.first_child
    stop, node_count = start + tree.n_children, tree.node_count
    batches = []
    while len(source):
        middle, halves, children = (start + stop) >> 1, [], []
        for low, high in (start, middle), (middle, stop):
            # A half with one child leads to it. A larger half is a new node.
            divided, child = np.flatnonzero(high - low > 1), low.copy()
            child[divided] = node_count + np.arange(len(divided))
            node_count += len(divided)
            children.append(child)
            halves.append((source[divided], low[divided], high[divided]))
        batches.append((source, start, stop, *children))
        source, start, stop = map(np.concatenate, zip(*halves, strict=True))
    return BinaryNodes(*map(np.concatenate, zip(*batches, strict=True)))


def _find_missing_children(tree: Tree) -> NDArray[Any]:
    """Return the child that takes missing values at each split: the heaviest, if the tree blends them."""
    children = tree.first_child + tree.missing_branch
    if len(fractional := np.flatnonzero(tree.missing_branch == ALL_BRANCHES)):
        # Siblings are adjacent, so sorting by parent leaves each group at its indices.
        children[fractional] = np.lexsort([-tree.weight, tree.parent])[tree.first_child[fractional]]
    return children


def _list_categories(tree: Tree, nodes: BinaryNodes, tests: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Each of `tests` lists the categories of the side that the split's unlisted categories do not take."""
    sizes, lists_right = np.zeros(len(nodes.source), np.int64), np.zeros(len(nodes.source), bool)
    categories = tree.levels
    if len(tests):
        source, start, stop = nodes.source[tests], nodes.start[tests], nodes.stop[tests]
        middle = nodes.middle[tests]
        other_branch = tree.other_branch[source]
        other_child = np.where(
            other_branch == ALL_BRANCHES,
            _find_missing_children(tree)[source],
            tree.first_child[source] + other_branch,
        )
        lists_right[tests] = is_right = other_child < middle
        children = np.repeat(tree.first_child, tree.n_levels) + tree.level_branch
        offsets = compute_offsets(np.bincount(children, minlength=tree.node_count))
        first, last = offsets[np.where(is_right, [middle, stop], [start, middle])]
        sizes[tests] = last - first
        categories = categories[np.argsort(children, stable=True)[expand_ranges(first, last - first)]]
    list_offsets = compute_offsets(sizes).view(np.uint64)
    return {
        "category_list_right_child": lists_right,
        "category_list": categories.astype(np.uint32),
        "category_list_begin": list_offsets[:-1],
        "category_list_end": list_offsets[1:],
    }
