"""`max_leaf_nodes`: the best-first tree, from a level-wise search.

Best-first growth reaches a split only after all with a higher *priority*, the minimum gain on the path from
the root. So a node need not be searched once enough splits of higher priority than its parent's are known.
"""

import heapq

import numpy as np
from numpy.typing import NDArray

from xptree.tree import Tree


class LeafBudget:
    """Tracks the priorities of binary splits. Each level must be a single frontier."""

    def __init__(self, max_leaves: int, tree_count: int) -> None:
        self._max_splits = max_leaves - 1
        # Per node of the current level. A node inherits the priority of its parent's split.
        self._tree_indices, self._priorities = np.arange(tree_count), np.full(tree_count, np.inf)
        self._impurities = np.zeros(tree_count)
        self._parent_impurities: NDArray[np.float64] | None = None
        # Per split so far.
        self._split_trees, self._split_priorities = np.empty(0, np.int64), np.empty(0)

    def record_splits(self, node_indices: NDArray[np.int64]) -> None:
        """Advance to the children of these nodes."""
        self._tree_indices = self._tree_indices[node_indices].repeat(2)
        self._priorities = self._priorities[node_indices].repeat(2)
        self._parent_impurities = self._impurities[node_indices]

    def admit_nodes(self, impurities: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Given the total `impurities` of the level's nodes, return which of them may still be split."""
        self._impurities = impurities
        if self._parent_impurities is None:
            return np.ones(len(impurities), bool)
        gains = self._parent_impurities - (impurities[::2] + impurities[1::2])
        self._priorities = np.minimum(gains.repeat(2), self._priorities)
        self._split_trees = np.append(self._split_trees, self._tree_indices[::2])
        self._split_priorities = np.append(self._split_priorities, self._priorities[::2])
        order = np.lexsort([-self._split_priorities, self._split_trees])
        split_trees = self._split_trees[order]
        start, stop = (split_trees.searchsorted(self._tree_indices, side) for side in ("left", "right"))
        cutoff = order[np.minimum(start + self._max_splits, stop) - 1]
        return np.asarray(self._priorities >= self._split_priorities[cutoff])


def limit_leaves(tree: Tree, max_leaves: int, n_categories: NDArray[np.int32]) -> Tree:
    """Replay best-first growth on `tree`, skipping each split that would exceed `max_leaves`."""
    impurity = tree.weight * tree.impurity
    gain = (impurity - tree.sum_children(impurity)).tolist()
    has_empty_leaf = tree.other_branch != tree.missing_branch
    empty_leaves = has_empty_leaf * (n_categories[tree.feature] - tree.n_levels - 1)
    added_leaves = (tree.n_children - 1 + empty_leaves).tolist()
    first_child, n_children = tree.first_child.tolist(), tree.n_children.tolist()
    is_leaf, heap, remaining = np.ones(tree.node_count, bool), [(0.0, 0)], max_leaves - 1
    while heap and remaining:
        node = heapq.heappop(heap)[1]
        if 0 < added_leaves[node] <= remaining:
            is_leaf[node], remaining = False, remaining - added_leaves[node]
            for child in range(first_child[node], first_child[node] + n_children[node]):
                heapq.heappush(heap, (-gain[child], child))
    return tree.collapse(is_leaf)
