"""Merging leaves of one class changes no label."""

import itertools

import numpy as np
import pytest

from support.random_trees import Node, assert_close_tree, make_chain_tree, make_split, predict_values, to_tree
from xptree.pruning.simplify import simplify_tree
from xptree.tree import ALL_BRANCHES


def test_merges_recursively():
    uniform = make_split(1, 0.5, [make_split(2, 0.5, [Node([3, 1]), Node([2, 0])], 0), Node([5, 4])], 1)
    mixed = make_split(1, 0.5, [Node([1, 0]), Node([0, 9])], 1)
    simplified = simplify_tree(to_tree(make_split(0, 0.5, [uniform, mixed], 0)))
    assert_close_tree(simplified, to_tree(make_split(0, 0.5, [Node([10, 5]), mixed], 0)))


def test_an_empty_leaf_has_its_parents_class():
    tree = to_tree(make_split(0, {0: 0, 2: 1}, [Node([1, 3]), Node([0, 2]), Node([0, 0])]))
    assert simplify_tree(tree).node_count == 1


@pytest.mark.parametrize(("sibling", "n_nodes"), [([0, 10], 5), ([0, 1], 3)])
def test_merges_below_fractional_split_only_with_safe_margin(sibling, n_nodes):
    uniform = make_split(1, 0.5, [Node([6, 4]), Node([10, 0])])
    assert simplify_tree(to_tree(make_split(0, 0.5, [uniform, Node(sibling)]))).node_count == n_nodes


def test_no_input_changes_its_label():
    rng = np.random.default_rng(0)

    def make_random_node(depth):
        if depth == 4 or (depth and rng.random() < 0.2):
            return Node(rng.random(3) * [3, 1, 1] * rng.choice([1, 10]))
        return make_split(
            depth,
            0.5,
            [make_random_node(depth + 1), make_random_node(depth + 1)],
            rng.choice([ALL_BRANCHES, ALL_BRANCHES, 0]),
        )

    X = np.array(list(itertools.product([0, 1, np.nan], repeat=4)))
    n_merged = 0
    for _ in range(25):
        simplified = simplify_tree(tree := to_tree(make_random_node(0)))
        n_merged += 1 < simplified.node_count < tree.node_count
        np.testing.assert_array_equal(
            predict_values(simplified, X).argmax(axis=1), predict_values(tree, X).argmax(axis=1)
        )
    assert n_merged > 10


def test_regression_leaves_merge_only_if_equal():
    equal = make_split(1, 0.5, [Node([1], mean=2.0), Node([3], mean=2.0)], 0)
    assert simplify_tree(to_tree(make_split(0, 0.5, [equal, Node([1], mean=2.5)], 0))).node_count == 3


def test_deep_tree():
    tree, _, _ = make_chain_tree(3000, run=1)
    assert_close_tree(simplify_tree(tree), tree)
