"""ID3: the textbooks' trees, empty branches, missing values, limits and weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.tables import make_edge_case_table, make_smooth_table
from support.textbook import read_expected, read_textbook
from xptree import DecisionTreeClassifier, ID3Classifier, export_dict, export_text


@cpu_backends
@pytest.mark.parametrize("table", ["watermelon_2.0", "watermelon_3.0", "play_tennis", "lenses"])
def test_trees_match_textbooks(backend, data_dir, table):
    X, y = read_textbook(data_dir, table)
    # The textbook resolves class ties in favor of "good melon", so that must be the first class.
    classes = list(dict.fromkeys(y))
    model = backend.fit(ID3Classifier(), X, y.map(classes.index))
    assert export_dict(model, class_names=classes) == read_expected(data_dir)["id3_trees"][table]


def test_numeric_splits_match_cart(backend):
    X, y = make_smooth_table(200, 3)
    cart = PORTABLE.fit(DecisionTreeClassifier(criterion="entropy", max_depth=3), X, y)
    assert_same_model(backend.fit(ID3Classifier(max_depth=3), X, y), cart, ignore=["missing_branch"])


@cpu_backends
def test_empty_branch_and_unseen_category_predict_parent_distribution(backend):
    X = pd.DataFrame({"colour": pd.Categorical(["red"] * 3 + ["blue"], ["red", "green", "blue"])})
    model = backend.fit(ID3Classifier(), X, ["b", "b", "b", "a"])
    assert export_dict(model) == {"colour": {"red": "b", "green": "b", "blue": "a"}}
    assert model.get_n_leaves() == 3
    assert_allclose(model.predict_proba([["green"], ["pink"], [None]]), [[0.25, 0.75]] * 3)


@cpu_backends
def test_fractional_routing_continues_through_descendants(backend):
    X, y = [[1, 1], [1, 1], [1, 0], [0, 1], [0, 1]], [1, 1, 0, 0, 0]
    model = backend.fit(ID3Classifier(categorical_features="all"), X, y)
    assert_allclose(model.predict_proba([[None, 1], [7, 0], [1, None]])[:, 1], [3 / 5, 0, 2 / 3])


@cpu_backends
def test_missing_category_gets_separate_branch(backend):
    X = pd.DataFrame({"colour": pd.Categorical(["red", "red", "blue", None], ["red", "green", "blue"])})
    model = backend.fit(ID3Classifier(), X, ["a", "a", "b", "c"])
    assert model.predict([["red"], ["green"], ["blue"], [None], ["pink"]]).tolist() == list("aabcc")
    assert export_dict(model) == {"colour": {"red": "a", "green": "a", "blue": "b", None: "c"}}
    assert model.get_n_leaves() == 4
    assert export_text(model).splitlines()[::2] == [
        f"|--- colour {condition}" for condition in ("= red", "= green", "= blue", "is missing")
    ]


@cpu_backends
def test_missing_numeric_values_take_higher_gain_side(backend):
    model = backend.fit(ID3Classifier(), [[1], [2], [3], [4], [None]], list("aabba"))
    assert export_dict(model) == {"feature_0": {"<= 2.5 (or missing)": "a", "> 2.5": "b"}}


@cpu_backends
@pytest.mark.parametrize(
    ("limit", "is_satisfied"),
    [
        ({"max_depth": 2}, lambda model, tree: model.get_depth() == 2),
        ({"min_samples_leaf": 9}, lambda model, tree: tree.n_rows[tree.weight > 0].min() >= 9),
        ({"min_samples_split": 30}, lambda model, tree: tree.n_rows[tree.n_children > 0].min() >= 30),
        ({"min_weight_fraction_leaf": 0.02}, lambda model, tree: tree.weight[tree.weight > 0].min() >= 8),
        ({"max_leaf_nodes": 12}, lambda model, tree: model.get_n_leaves() == 12),
        ({"max_purity": 0.8}, lambda model, tree: tree.value[tree.n_children > 0].max() < 0.8),
    ],
)
def test_growth_limits_are_respected(backend, limit, is_satisfied):
    X, y, _, categories = make_edge_case_table(400, 3, missing=0.1, categories=True)
    model = backend.fit(ID3Classifier(categorical_features=categories, **limit), X, y)
    assert model.tree_.native.n_levels.any()
    assert is_satisfied(model, model.tree_.native)


@cpu_backends
def test_integer_weights_equal_repeated_rows(backend):
    X, y, weights, categories = make_edge_case_table(300, 3, missing=0.1, categories=True, weights="zero")
    rows = np.repeat(np.arange(300), weights.astype(int))
    weighted = backend.fit(ID3Classifier(categorical_features=categories), X, y, weights)
    repeated = backend.fit(ID3Classifier(categorical_features=categories), X[rows], y[rows])
    assert_same_model(weighted, repeated, ignore=["n_rows"])
    assert_array_equal(weighted.predict(X[rows]), y[rows])


@parametrize_with_checks([ID3Classifier(kernels="portable")])
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)
