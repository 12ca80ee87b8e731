"""``tree_``, `decision_path` and `estimators_` have scikit-learn's semantics."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import xptree
from support.backends import PORTABLE
from support.tables import REGRESSION, make_edge_case_table, make_smooth_table
from xptree import DecisionTreeClassifier, RandomForestClassifier

ARRAYS = ("feature", "threshold", "value", "impurity", "n_node_samples", "weighted_n_node_samples")
SCALARS = ("node_count", "max_depth", "n_leaves", "n_features", "n_outputs", "n_classes", "max_n_classes")


def list_nodes_depth_first(tree, node=0):
    children = [tree.children_left[node], tree.children_right[node]]
    return [node] + [
        descendant for child in children if child != -1 for descendant in list_nodes_depth_first(tree, child)
    ]


def compute_path(tree, row):
    """Traverse `tree` through its scikit-learn arrays, and return the visited nodes."""
    path = [0]
    while tree.children_left[node := path[-1]] != tree.children_right[node]:
        x = row[tree.feature[node]]
        goes_left = tree.missing_go_to_left[node] if np.isnan(x) else x <= tree.threshold[node]
        path.append((tree.children_left if goes_left else tree.children_right)[node])
    return path


@pytest.mark.parametrize(
    ("name", "target"), [("DecisionTreeClassifier", 3), ("DecisionTreeRegressor", REGRESSION)]
)
def test_tree_arrays_match_sklearn_after_reordering(name, target):
    X, y = make_smooth_table(500, target)
    weight = np.random.default_rng(0).lognormal(size=500)
    models = [
        getattr(library, name)(max_depth=3, min_samples_leaf=25).fit(X, y, weight)
        for library in (xptree, sklearn.tree)
    ]
    tree, sklearn_tree = (model.tree_ for model in models)
    order = list_nodes_depth_first(tree)
    for array in ARRAYS:
        assert_allclose(
            getattr(tree, array)[order], getattr(sklearn_tree, array), atol=1e-7, err_msg=array, strict=True
        )
    for scalar in SCALARS:
        assert getattr(tree, scalar) == getattr(sklearn_tree, scalar), scalar
    assert_array_equal(tree.compute_node_depths()[order], sklearn_tree.compute_node_depths())
    for normalize in False, True:
        assert_allclose(
            tree.compute_feature_importances(normalize), sklearn_tree.compute_feature_importances(normalize)
        )
    paths = [model.decision_path(X) for model in models]
    assert type(paths[0]) is type(paths[1])
    assert_array_equal(paths[0].toarray()[:, order], paths[1].toarray(), strict=True)


def test_array_traversal_matches_decision_path_and_apply(backend):
    X, y, _, _ = make_edge_case_table(150, missing=0.2)
    model = backend.fit(DecisionTreeClassifier(max_depth=3 if backend.is_slow else None), X, y)
    paths, expected = (
        model.decision_path(backend.move_input(X)),
        [compute_path(model.tree_, row) for row in X],
    )
    assert [path.tolist() for path in np.split(paths.indices, paths.indptr[1:-1])] == expected
    assert model.apply(X).tolist() == [path[-1] for path in expected]


def test_forest_decision_path_concatenates_tree_paths():
    X, y = make_smooth_table(100)
    forest = PORTABLE.fit(RandomForestClassifier(3, random_state=0), X, y)
    paths, offsets = forest.decision_path(X)
    assert_array_equal(paths.toarray(), sp.hstack([tree.decision_path(X) for tree in forest]).toarray())
    assert np.diff(offsets).tolist() == [tree.tree_.node_count for tree in forest]


def test_tree_view_is_read_only_and_updates_on_refit():
    X, y = make_smooth_table(200)
    model = DecisionTreeClassifier()
    with pytest.raises(NotFittedError):
        _ = model.tree_
    tree = model.fit(X, y).tree_
    for name in (*ARRAYS, "children_left", "children_right", "missing_go_to_left"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(tree, name)[0] = 0
        with pytest.raises(AttributeError, match="read-only"):
            setattr(tree, name, None)
    assert_array_equal(pickle.loads(pickle.dumps(tree)).value, pickle.loads(pickle.dumps(model)).tree_.value)
    assert model.prune(X[:5], y[:5]).tree_.node_count < model.tree_.node_count == tree.node_count
    assert model.set_params(max_depth=1).fit(X, y).tree_.node_count == 3


@pytest.mark.parametrize(
    ("column", "threshold"),
    [
        (["a", "b"], np.nan),
        (pd.Categorical(["b", "a"], ["b", "a"], ordered=True), 0.5),
        ([2**60, 2**61], 1.5 * 2**60),
        (np.array([100, 200], "datetime64[s]"), 150),
        ([1.0, np.nan], np.inf),
    ],
)
def test_threshold_of_non_float_column_is_converted(column, threshold):
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": column}), [0, 1])
    assert_array_equal(model.tree_.threshold, [threshold, -2, -2])
    assert model.is_categorical_ == ([True] if isinstance(column[0], str) else None)


def test_multiway_tree_has_no_children_left_and_routes_missing_to_all_branches():
    model = xptree.ID3Classifier().fit([["a"], ["b"], ["c"]], [0, 1, 2])
    with pytest.raises(AttributeError, match="a split of 3 branches"):
        _ = model.tree_.children_left
    assert model.decision_path([["b"], [None]]).toarray().tolist() == [[1, 0, 1, 0], [1, 1, 1, 1]]


def test_sub_estimators_are_cached_and_match_template():
    X, y = make_smooth_table(100)
    forest = xptree.ExtraTreesClassifier(3, max_depth=2)
    assert not hasattr(forest, "estimator_")
    template = forest.fit(X, y).estimator_
    assert type(template) is xptree.ExtraTreeClassifier
    assert template.get_params() == forest[0].get_params()
    assert (template.max_depth, forest[0].max_features_, hasattr(template, "tree_")) == (2, 2, False)
    first = forest.estimators_[0]
    assert first is forest[0] is not forest.fit(X, y)[0]


def test_assigning_estimators_selects_and_merges_trees():
    X, y = make_smooth_table(100)
    X = pd.DataFrame({"x": X[:, 1], "when": (X[:, 0] * 1e6).astype("int64").astype("datetime64[s]")})
    forest, other = (RandomForestClassifier(4, max_depth=3, random_state=seed).fit(X, y) for seed in (0, 1))
    expected = np.mean([tree.predict_proba(X) for tree in [*forest[:2], *other]], axis=0)
    forest.estimators_ = forest.estimators_[:2]
    forest.estimators_ += other.estimators_
    assert_allclose(pickle.loads(pickle.dumps(forest)).predict_proba(X), expected)
    with pytest.raises(ValueError, match="estimators_ was assigned"):
        forest.oob_permutation_importance(X, y)
    with pytest.raises(TypeError, match="cannot be changed in place"):
        forest.estimators_.pop()
    with pytest.raises(ValueError, match="the classes of the first fit"):
        forest.estimators_ += clone(other).fit(X, y + 1).estimators_
    with pytest.raises(TypeError, match="one or more"):
        forest.estimators_ = []
    assert len(forest) == 6
