"""The condition of each branch, in the column's original values. All exports build on these."""

import math
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.table import Column, Schema
from xptree.tree import ALL_BRANCHES, LEAF, Tree

MAX_EMPTY_BRANCHES = 20
"""Empty branches of one split that are shown separately: about one screen."""


class Condition(NamedTuple):
    """Selects the rows of one branch. If no branch takes missing values, they are routed fractionally."""

    feature: int
    relation: Literal["<=", ">", "in", "not missing"]
    operand: Any
    """A column value. For ``"in"`` a tuple of them, empty if only missing values take the branch."""
    child: int
    takes_missing: bool = False
    """The branch takes missing values and unseen categories."""
    takes_other: bool = False
    """It also takes the fitted categories that no branch lists."""

    @property
    def is_missing_only(self) -> bool:
        return self.relation == "in" and not self.operand


class Conditions:
    def __init__(self, tree: Tree, schema: Schema, for_display: bool = False) -> None:
        """`for_display` sets `takes_missing` only on columns that had missing training values, and
        `takes_other` only where the splits above let an unlisted category through.
        """
        self._tree, self._columns, self._for_display = tree, schema.features, for_display
        # Exports index node by node, which is several times faster on lists than on arrays.
        self.features: list[int] = tree.feature.tolist()
        self._thresholds: list[float] = tree.threshold.tolist()
        self._first_children: list[int] = tree.first_child.tolist()
        self._missing_branches: list[int] = tree.missing_branch.tolist()
        self._marked_branches = self._missing_branches
        if for_display:
            had_missing = schema.had_missing[tree.feature]
            self._marked_branches = np.where(had_missing, tree.missing_branch, ALL_BRANCHES).tolist()
        self._category_offsets = tree.level_offsets

    def is_fractional(self, node: int) -> bool:
        """Return whether missing values take all branches of `node`."""
        return self._missing_branches[node] == ALL_BRANCHES

    def get_branches(self, node: int, max_empty: float = math.inf) -> list[Condition]:
        """Return the condition of each branch of an internal node.

        A multiway split has one per category, in code order, then any branch for missing values. If more
        than `max_empty` categories lead to the empty leaf, they share the last condition.
        """
        feature, threshold = self.features[node], self._thresholds[node]
        column, left = self._columns[feature], self._first_children[node]
        missing, marked = self._missing_branches[node], self._marked_branches[node]
        if math.isnan(threshold):
            return self._get_categorical_branches(node, column, max_empty)
        if threshold == math.inf and missing == 1:
            return [
                Condition(feature, "not missing", None, left),
                Condition(feature, "in", (), left + 1, True),
            ]
        if column.kind == "boolean":
            return [Condition(feature, "in", (bool(i),), left + i, marked == i) for i in (0, 1)]
        value = column.threshold_value(threshold)
        return [
            Condition(feature, "<=", value, left, marked == 0),
            Condition(feature, ">", value, left + 1, marked == 1),
        ]

    def _get_categorical_branches(self, node: int, column: Column, max_empty: float) -> list[Condition]:
        tree, feature = self._tree, self.features[node]
        first, missing = self._first_children[node], self._missing_branches[node]
        listed = slice(self._category_offsets[node], self._category_offsets[node + 1])
        branches = dict(zip(tree.levels[listed].tolist(), tree.level_branch[listed].tolist(), strict=True))
        other, n_unlisted = int(tree.routes.other_branch[node]), len(column.levels) - len(branches)
        if other != missing and n_unlisted <= max_empty:
            return [
                Condition(feature, "in", (category,), first + branches.get(code, other))
                for code, category in enumerate(column.levels)
            ] + [Condition(feature, "in", (), first + missing, True)] * (missing != ALL_BRANCHES)
        subsets: list[list[Any]] = [[] for _ in range(tree.n_children[node])]
        for code, branch in branches.items():
            subsets[branch].append(column.levels[code])
        if other != missing:
            subsets[other] = [value for code, value in enumerate(column.levels) if code not in branches]
        if self._for_display and n_unlisted:
            n_unlisted = self._count_reaching_categories(node) - len(branches)
        shared = other if other == missing and n_unlisted else None
        marked = self._marked_branches[node]
        return [
            Condition(feature, "in", tuple(subset), first + branch, branch == marked, branch == shared)
            for branch, subset in enumerate(subsets)
        ]

    def _count_reaching_categories(self, node: int) -> int:
        """Return how many fitted categories of the feature of `node` its ancestors route to it."""
        tree, feature, offsets, count = self._tree, self.features[node], self._category_offsets, 0
        while node:
            child, node = node, self._parents[node]
            if self.features[node] == feature:
                branch, listed = (
                    child - self._first_children[node],
                    tree.level_branch[offsets[node] : offsets[node + 1]],
                )
                count += int(np.count_nonzero(listed == branch))
                if branch != tree.routes.other_branch[node]:
                    return count
                # The branch also takes the categories that reach the ancestor, except those that it lists.
                count -= len(listed)
        return count + len(self._columns[feature].levels)

    @cached_property
    def _parents(self) -> list[int]:
        return list(self._tree.parent.tolist())


def count_categories(schema: Schema) -> NDArray[np.int64]:
    return np.array([len(column.levels) for column in schema.features])


def count_leaves(tree: Tree, schema: Schema) -> int:
    """As in Weka's J48, an empty leaf counts once for each category that leads to it."""
    is_empty = tree.weight == 0
    splits = tree.parent[is_empty]
    n_unlisted = count_categories(schema)[tree.feature[splits]] - tree.n_levels[splits]
    return int(np.count_nonzero((tree.feature == LEAF) & ~is_empty) + n_unlisted.sum())
