"""Conditions select the rows that the tree sends down their branches."""

import numpy as np
import pytest

from support.random_trees import Node, make_column, make_split, to_tree
from xptree.export.conditions import Conditions, count_leaves
from xptree.table import Schema
from xptree.tree import ALL_BRANCHES
from xptree.tree.routing import compute_branches

SCHEMA = Schema((make_column("c", levels=tuple("abcde")),), named=True)
NON_EMPTY, EMPTY = Node([1, 1]), Node([0, 0])


@pytest.mark.parametrize("max_empty", [0, np.inf])
@pytest.mark.parametrize(
    "split",
    [
        make_split(0, {0: 1, 2: 0, 3: 1}, [NON_EMPTY, NON_EMPTY], 0),
        make_split(0, {0: 0, 1: 0}, [NON_EMPTY, NON_EMPTY], 1),
        make_split(0, {1: 0, 3: 1}, [NON_EMPTY, NON_EMPTY, EMPTY], ALL_BRANCHES),
        make_split(0, {category: category for category in range(5)}, [NON_EMPTY] * 5, ALL_BRANCHES),
    ],
)
def test_conditions_match_the_routing_of_every_category(split, max_empty):
    tree = to_tree(split)
    conditions = Conditions(tree, SCHEMA).get_branches(0, max_empty)
    *branches, missing = compute_branches(tree, np.zeros(6, int), np.array([0, 1, 2, 3, 4, np.nan]))
    for category, branch in zip("abcde", branches, strict=True):
        matches = [c for c in conditions if category in c.operand] or [c for c in conditions if c.takes_other]
        assert [condition.child for condition in matches] == [1 + branch]
    assert [c.child for c in conditions if c.takes_missing] == (
        [] if missing == ALL_BRANCHES else [1 + missing]
    )


def test_empty_leaf_counts_once_per_category():
    assert count_leaves(to_tree(NON_EMPTY), SCHEMA) == 1
    assert count_leaves(to_tree(make_split(0, {1: 0, 3: 1}, [NON_EMPTY, NON_EMPTY], 0)), SCHEMA) == 2
    assert count_leaves(to_tree(make_split(0, {1: 0, 3: 1}, [NON_EMPTY, NON_EMPTY, EMPTY])), SCHEMA) == 5
