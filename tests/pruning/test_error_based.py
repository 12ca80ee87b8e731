"""C4.5's collapse and pruning, against Weka's J48 and against a recursive reference implementation."""

import csv
import json
import re
import tracemalloc

import numpy as np
import pytest

from support.equality import assert_same_tree
from support.j48 import TABLES
from support.random_trees import Node, assert_close_tree, make_chain_tree, make_split, to_tree
from support.reference_pruning import ReferencePruner, SplitTree, make_random_training_data
from xptree.pruning.c45 import prune as prune_module
from xptree.pruning.c45.error_based import create_pruning_state, estimate_errors
from xptree.pruning.c45.prune import collapse_non_improving, prune_error_based


def prune_tree(training, tree, confidence=0.25, raising=True, use_compiled=True):
    return prune_error_based(
        tree,
        training.X,
        training.labels,
        training.weights,
        training.n_levels,
        confidence,
        raising,
        use_compiled,
    )


def read_table(path, columns, target):
    with path.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row[target]]
    values = {}
    for column in columns:
        code = column["values"].index if "values" in column else float
        values[column["name"]] = [
            code(row[column["name"]]) if row[column["name"]] else np.nan for row in rows
        ]
    n_categories = {column["name"]: len(column.get("values", [])) for column in columns}
    labels, n_classes = np.array(values.pop(target), np.int32), n_categories.pop(target)
    X = np.array(list(values.values()), float).T
    return ReferencePruner(
        X, labels, np.ones(len(X)), np.array(list(n_categories.values())), n_classes
    ), list(values)


def read_printed_tree(text, names):
    path = [SplitTree()]
    for line in [] if text.startswith(":") else text.splitlines():
        indent, name, operator, operand = re.match(r"((?:\|   )*)(.+?) (<=|>|=) ([^:]*)", line).groups()
        del path[len(indent) // 4 + 1 :]
        path[-1].feature, path[-1].threshold = names.index(name), None if operator == "=" else float(operand)
        path[-1].children.append(SplitTree())
        path.append(path[-1].children[-1])
    return path[0]


@pytest.mark.parametrize("table", TABLES)
def test_pruned_trees_match_j48(data_dir, table):
    expected = json.loads((data_dir / "j48" / f"{table}.json").read_text(encoding="utf-8"))
    training, names = read_table(data_dir / "j48" / f"{table}.csv", expected["columns"], expected["target"])
    unpruned, pruned, unraised = (
        training.tree(read_printed_tree(expected[run]["tree"], names))
        for run in ("unpruned", "pruned", "pruned_no_raising")
    )
    assert_close_tree(collapse_non_improving(unpruned), unpruned)
    assert_close_tree(prune_tree(training, unpruned), pruned)
    assert_close_tree(prune_tree(training, unpruned, raising=False), unraised)


@pytest.mark.parametrize("seed", range(36))
def test_matches_recursive_reference(seed, monkeypatch):
    training, rng = make_random_training_data(seed, missing=[0, 0.02, 0.2, 0.5][seed // 9])
    if seed % 2:
        monkeypatch.setattr(prune_module, "ADDED_LEAVES_PER_CALL", 0)
    shape, confidence = training.grow_at_random(rng, depth=6), rng.choice([0.1, 0.25, 0.5])
    grown = training.tree(shape)
    for raising in (True, False):
        expected = training.tree(training.prune(shape, training.weights, confidence, raising))
        assert_close_tree(compiled := prune_tree(training, grown, confidence, raising), expected)
        assert_same_tree(prune_tree(training, grown, confidence, raising, use_compiled=False), compiled)


@pytest.mark.parametrize("n_categories", [3, 5000])
def test_raising_adds_leaf_for_unlisted_category(n_categories):
    X = np.array([[0, 0]] * 10 + [[0, 2]] * 10 + [[1, 1]] * 3, float)
    labels = np.array([0] * 10 + [1] * 13, np.int32)
    subtree = make_split(1, {0: 0, 2: 1}, [Node([10, 0]), Node([0, 10]), Node([0, 0])])
    grown = to_tree(make_split(0, 0.0, [subtree, Node([0, 3])]))
    pruned = prune_error_based(grown, X, labels, np.ones(23), np.array([0, n_categories]), 0.25, True)
    leaves = [Node([10, 0]), Node([0, 3]), Node([0, 10])] + [Node([0, 0])] * (n_categories > 3)
    assert_close_tree(pruned, to_tree(make_split(1, {0: 0, 1: 1, 2: 2}, leaves)))


def test_error_estimates_match_published_values():
    counts = np.array([[1, 0], [6, 0], [0, 9], [15, 1], [5, 9], [2, 0.5], [0, 0]])
    expected = [0.75, 1.2378, 1.2848, 2.4757, 6.7611, 1.5039, 0]
    actual = [
        estimate_errors(create_pruning_state(0, 0.25, True), counts, index) for index in range(len(counts))
    ]
    np.testing.assert_allclose(actual, expected, atol=5e-5)


def test_collapse_compares_leaves_not_children():
    non_improving = make_split(1, 0.5, [Node([5, 1]), Node([3, 2])])
    xor = make_split(
        1,
        0.5,
        [make_split(2, 0.5, [Node([2, 0]), Node([0, 2])]), make_split(2, 0.5, [Node([0, 2]), Node([2, 0])])],
    )
    collapsed = collapse_non_improving(to_tree(make_split(0, 0.5, [non_improving, xor])))
    assert_close_tree(collapsed, to_tree(make_split(0, 0.5, [Node([8, 3]), xor])))


def test_deep_tree_is_pruned_in_bounded_memory():
    tree, X, labels = make_chain_tree(1100, run=4)
    arguments = tree, X, labels, np.ones(len(X)), np.zeros(1), 0.25, True
    prune_error_based(*arguments)  # Compile before measuring.
    tracemalloc.start()
    try:
        pruned = prune_error_based(*arguments)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_close_tree(pruned, tree)
    assert peak < 400 * (len(X) + tree.node_count) < 8 * tree.n_rows.sum()


def test_single_leaf_is_unchanged():
    leaf = to_tree(Node([2, 1]))
    labels = np.array([0, 0, 1], np.int32)
    assert_close_tree(
        prune_error_based(leaf, np.zeros((3, 1)), labels, np.ones(3), np.zeros(1), 0.25, True), leaf
    )
