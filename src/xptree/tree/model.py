"""One fitted tree, as parallel arrays with an element per node.

Nodes are numbered breadth-first from the root, 0. Siblings are adjacent, so branch ``b`` of a node
leads to ``first_child + b``, and two-way and multiway splits share one representation.

At a split, a row takes

- ``missing_branch`` if its value is missing or a category unseen in training;
- at a numeric split, branch 0 if ``value <= threshold``, and otherwise branch 1;
- at a categorical split, the branch listed for its category, or ``other_branch`` if none is listed.

The stored fields call a category a *level*.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree.routing import ALL_BRANCHES, Routes, pack_category_keys

LEAF = -1
"""The ``feature`` of a leaf."""


@dataclass(frozen=True, eq=False)
class Tree:
    """A fitted tree. Every node keeps its training statistics."""

    feature: NDArray[np.int32]
    """The index of the tested feature, or `LEAF`."""
    threshold: NDArray[np.float64]
    """NaN at leaves and categorical splits; infinite if only missing values take branch 1."""
    n_children: NDArray[np.int32]
    first_child: NDArray[np.int32]
    """``1 + n_children[:node].sum()``, at leaves too."""
    missing_branch: NDArray[np.int32]
    """A branch or `ALL_BRANCHES`; 0 at leaves."""
    n_levels: NDArray[np.int32]
    """The number of categories in the node's training rows; 0 unless the split is categorical."""
    levels: NDArray[np.int32]
    """The nodes' category codes, concatenated, ascending within a node; see `level_offsets`."""
    level_branch: NDArray[np.int32]
    """The branch of each element of `levels`."""
    n_rows: NDArray[np.int32]
    """The training rows that reached the node, including those with fractional weight."""
    weight: NDArray[np.float64]
    """Their weight. It is 0 only in an *empty leaf*: the last child of a multiway split, which receives all
    unlisted categories and has its parent's `value`.
    """
    value: NDArray[np.float64]
    """(nodes, classes) probabilities, or (nodes, 1) means."""
    impurity: NDArray[np.float64]
    """Per unit of weight, in scikit-learn's units (entropy in bits)."""

    def __post_init__(self) -> None:
        for array in vars(self).values():
            array.setflags(False)

    @classmethod
    def from_readonly(cls, arrays: Iterable[NDArray[Any]]) -> "Tree":
        """Skip `__post_init__` for read-only `FIELDS`: it costs more than growing a small tree."""
        tree = object.__new__(cls)
        vars(tree).update(zip(FIELDS, arrays))  # noqa: B905 (the keyword costs as much as the call)
        return tree

    def __reduce__(self) -> tuple[Any, ...]:
        # Omits cached properties, and makes the arrays read-only again on loading.
        return Tree, tuple(getattr(self, name) for name in FIELDS)

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @cached_property
    def min_feature_count(self) -> int:
        return int(self.feature.max()) + 1

    @property
    def is_weighted(self) -> bool:
        return bool((self.weight != self.n_rows).any())

    @property
    def has_fractional_routing(self) -> bool:
        """Whether any split routes missing values to `ALL_BRANCHES`."""
        return bool((self.missing_branch == ALL_BRANCHES).any())

    @property
    def level_offsets(self) -> NDArray[np.int64]:
        """Node ``i`` lists ``levels[offsets[i] : offsets[i + 1]]``."""
        return compute_offsets(self.n_levels)

    @property
    def parent(self) -> NDArray[np.int64]:
        """Each node's parent; -1 for the root."""
        return np.concatenate([[-1], np.repeat(np.arange(self.node_count), self.n_children)])

    @property
    def other_branch(self) -> NDArray[np.int32]:
        """The branch of an unlisted category: the empty leaf if there is one, else `missing_branch`."""
        last_branch = self.n_children - 1
        has_empty_leaf = (last_branch > 0) & (self.weight[self.first_child + last_branch] == 0)
        return np.where(has_empty_leaf, last_branch, self.missing_branch)

    @cached_property
    def routes(self) -> Routes:
        keys = pack_category_keys(self.n_levels, self.levels)
        return Routes(self.threshold, self.missing_branch, self.other_branch, keys, self.level_branch)

    @property
    def depth_offsets(self) -> list[int]:
        """The nodes at depth ``d`` are ``range(offsets[d], offsets[d + 1])``."""
        offsets = [0, 1]
        while offsets[-1] < self.node_count:
            offsets.append(int(self.first_child[offsets[-1]]))
        return offsets

    @property
    def max_depth(self) -> int:
        return len(self.depth_offsets) - 2

    @property
    def costs(self) -> NDArray[np.float64]:
        """Each node's impurity times its fraction of the root's weight."""
        with np.errstate(under="ignore"):
            return np.asarray(self.weight / self.weight[0] * self.impurity)

    @property
    def gains(self) -> NDArray[np.float64]:
        """The decrease in `costs` at each split; 0 at leaves."""
        costs = self.costs
        return np.where(self.feature == LEAF, 0.0, np.maximum(costs - self.sum_children(costs), 0.0))

    def sum_children(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.parent[1:], values[1:], self.node_count)

    def compute_importances(self, n_features: int) -> NDArray[np.float64]:
        """Return each feature's fraction of the impurity decrease, or zeros if there is none."""
        is_split = self.feature != LEAF
        decrease = np.bincount(self.feature[is_split], self.gains[is_split], n_features)
        with np.errstate(under="ignore"):
            return decrease / (decrease.sum() or 1.0)

    def collapse(self, is_collapsed: NDArray[np.bool_]) -> "Tree":
        """Return the tree with the marked nodes as leaves and their descendants removed."""
        is_split = (self.feature != LEAF) & ~is_collapsed
        is_kept = np.ones(self.node_count, bool)
        parent, offsets = self.parent, self.depth_offsets
        for start, stop in pairwise(offsets[1:]):
            parents = parent[start:stop]
            is_kept[start:stop] = is_kept[parents] & is_split[parents]
        nodes = np.flatnonzero(is_kept)
        is_split = is_split[nodes]
        n_children = self.n_children[nodes] * is_split
        n_levels = self.n_levels[nodes] * is_split
        category_indices = expand_ranges(self.level_offsets[nodes], n_levels)
        return Tree(
            feature=np.where(is_split, self.feature[nodes], LEAF),
            threshold=np.where(is_split, self.threshold[nodes], np.nan),
            n_children=n_children,
            first_child=compute_first_child(n_children),
            missing_branch=self.missing_branch[nodes] * is_split,
            n_levels=n_levels,
            levels=self.levels[category_indices],
            level_branch=self.level_branch[category_indices],
            n_rows=self.n_rows[nodes],
            weight=self.weight[nodes],
            value=self.value[nodes],
            impurity=self.impurity[nodes],
        )


FIELDS = tuple(field.name for field in fields(Tree))
CATEGORY_FIELDS = "levels", "level_branch"
"""All other fields have one element per node."""


def compute_first_child(n_children: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return `Tree.first_child` for nodes in breadth-first order."""
    return np.cumsum(n_children, dtype=np.int32) - n_children + np.int32(1)


def check_matrix_shape(matrix: Any, min_feature_count: int) -> None:
    """Raise unless `matrix` has every tested feature, because kernels do not check bounds."""
    if matrix.ndim != 2 or matrix.shape[1] < min_feature_count:
        raise ValueError(
            f"The trees need {min_feature_count} columns, but the matrix has the shape {matrix.shape}."
        )
