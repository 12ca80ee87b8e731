"""Regression trees with `criterion="absolute_error"`, whose leaves predict medians."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import xptree
from support.backends import PORTABLE
from support.equality import assert_same_model
from support.row_oracle import assert_optimal_splits_by_rows
from support.tables import COUNTS, REGRESSION, make_edge_case_table, make_smooth_table


def make_regressor(**parameters):
    return xptree.DecisionTreeRegressor(criterion="absolute_error", **parameters)


@pytest.mark.parametrize("target", [REGRESSION, COUNTS])
@pytest.mark.parametrize(
    ("table_options", "limits"),
    [
        ({}, {}),
        ({"weights": "zero"}, {"min_samples_leaf": 7}),
        ({"missing": 0.2, "weights": "fractional"}, {"min_weight_fraction_leaf": 0.0437}),
        ({"missing": 0.2, "weights": "integer"}, {"max_leaf_nodes": 9}),
        ({}, {"min_impurity_decrease": 0.0117}),
        ({"missing": 0.1}, {"splitter": "random", "max_depth": 5, "random_state": 0}),
    ],
)
def test_splits_are_optimal(target, table_options, limits):
    X, y, weight, _ = make_edge_case_table(120, target, **table_options)
    model = PORTABLE.fit(make_regressor(**limits), X, y, weight)
    assert_optimal_splits_by_rows(model, X, y, weight)
    assert model.get_n_leaves() > 2


def test_backends_match_portable_model(backend):
    X, y, weight, categories = make_edge_case_table(
        100 if backend.is_slow else 1500, REGRESSION, missing=0.1, categories=True, weights="integer"
    )
    model = make_regressor(categorical_features=categories, max_depth=2 if backend.is_slow else 8)
    assert_same_model(backend.fit(model, X, y, weight), PORTABLE.fit(clone(model), X, y, weight))


def test_predictions_and_pruning_path_match_sklearn():
    pytest.importorskip("sklearn", "1.8", reason="scikit-learn before 1.8 misses the best weighted split")
    X, y = make_smooth_table(400, REGRESSION)
    weight = np.random.default_rng(0).lognormal(size=400)
    parameters = {"criterion": "absolute_error", "max_depth": 3, "min_samples_leaf": 20}
    model, sklearn_model = (library.DecisionTreeRegressor(**parameters) for library in (xptree, sklearn.tree))
    assert_allclose(PORTABLE.fit(model, X, y, weight).predict(X), sklearn_model.fit(X, y, weight).predict(X))
    paths = [fitted.cost_complexity_pruning_path(X, y, weight) for fitted in (model, sklearn_model)]
    assert_allclose(paths[0].ccp_alphas, paths[1].ccp_alphas, atol=1e-9)


def test_integer_weights_equal_repeated_rows():
    X, y, weight, _ = make_edge_case_table(100, COUNTS, weights="zero")
    rows = np.repeat(np.arange(100), weight.astype(int))
    weighted, repeated = (
        PORTABLE.fit(make_regressor(), X, y, weight),
        PORTABLE.fit(make_regressor(), X[rows], y[rows]),
    )
    assert_same_model(weighted, repeated, ignore=["n_rows"])


def test_forest_is_robust_to_outlier_targets(tmp_path):
    x = np.arange(200.0)
    y = np.where(x % 20 == 3, 1e9, x >= 100)
    forest = xptree.RandomForestRegressor(
        5, criterion="absolute_error", max_depth=1, min_samples_leaf=30, random_state=0
    )
    PORTABLE.fit(forest, x[:, None], y).save(tmp_path / "forest")
    assert_array_equal(xptree.load(tmp_path / "forest").predict([[10], [190]]), [0, 1])


@pytest.mark.parametrize(("criterion", "n_leaves"), [("absolute_error", 2), ("squared_error", 1)])
def test_prune_uses_loss_of_criterion(criterion, n_leaves):
    """The split reduces the absolute error of two rows by 5, and increases that of the outlier by 5."""
    model = xptree.DecisionTreeRegressor(criterion=criterion).fit([[0], [1]], [0, 10])
    assert model.prune([[0], [0], [0]], [0, 0, 100]).get_n_leaves() == n_leaves
