"""A tree as nested dictionaries."""

import json

from export.mock_estimator import MockEstimator
from support.random_trees import Node, make_chain_tree, make_column, make_split
from xptree.export.dictionary import export_dict

NO, YES, EMPTY = Node([1, 0]), Node([0, 2]), Node([0, 0])


def test_keys_and_labels_are_builtin_types():
    tree = make_split(0, {0: 0, 1: 1}, [NO, make_split(1, 0.0, [NO, YES])])
    model = MockEstimator().fit(
        tree, [make_column("a", levels=(0, 1)), make_column("b", "boolean")], [3, 7], named=False
    )
    assert repr(export_dict(model)) == "{'feature_0': {0: 3, 1: {'feature_1': {False: 3, True: 7}}}}"
    named = export_dict(model, feature_names=["swims", "fins"], class_names=["no", "yes"])
    assert named == {"swims": {0: "no", 1: {"fins": {False: "no", True: "yes"}}}}


def test_empty_branches_predict_the_parent_class_in_category_order():
    tree = make_split(0, {1: 0, 3: 1}, [make_split(1, 0.3815, [NO, YES]), NO, EMPTY])
    tree.counts = [2, 2.5]
    model = MockEstimator().fit(
        tree, [make_column("c", levels=tuple("wxyz")), make_column("密度")], ["否", "是"]
    )
    expected = {"c": {"w": "是", "x": {"密度": {"<= 0.3815": "否", "> 0.3815": "是"}}, "y": "是", "z": "否"}}
    assert json.dumps(export_dict(model)) == json.dumps(expected)


def test_binary_keys_list_every_category_and_mark_the_missing_branch():
    low, high = Node([1], mean=1.5), Node([1], mean=4.0)
    tree = make_split(0, dict.fromkeys(range(12), 0) | {12: 1}, [make_split(1, 2.0, [low, high], 1), low], 1)
    nested = export_dict(
        MockEstimator().fit(tree, [make_column("c", levels=tuple("abcdefghijklm")), make_column("x")])
    )
    subtree = {"x": {"<= 2": 1.5, "> 2 (or missing)": 4.0}}
    assert nested == {"c": {"in {a, b, c, d, e, f, g, h, i, j, k, l}": subtree, "= m (or missing)": 1.5}}
    assert type(nested["c"]["= m (or missing)"]) is float


def test_single_leaf_and_deep_tree():
    assert export_dict(MockEstimator().fit(YES, [make_column("x")], ["no", "yes"])) == "yes"
    nested = export_dict(MockEstimator().fit(make_chain_tree(3000, run=1)[0], [make_column("x")], [0, 1]))
    for depth in range(3000):
        assert nested["x"][f"<= {depth}"] == depth % 2
        nested = nested["x"][f"> {depth}"]
    assert nested == 0
