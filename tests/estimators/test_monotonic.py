"""Monotonic constraints (`monotonic_cst`)."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import xptree
from support.backends import PORTABLE
from support.equality import assert_same_model
from support.row_oracle import assert_optimal_splits_by_rows
from support.tables import COUNTS, REGRESSION, make_edge_case_table, make_smooth_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor

TASKS = {
    "gini": (DecisionTreeClassifier(), 2),
    "entropy": (DecisionTreeClassifier(criterion="entropy"), 2),
    "squared_error": (DecisionTreeRegressor(), REGRESSION),
    "poisson": (DecisionTreeRegressor(criterion="poisson"), COUNTS),
    "absolute_error": (DecisionTreeRegressor(criterion="absolute_error"), REGRESSION),
}
DIRECTIONS = [1, -1, 0, 1, 0, 0, 0]
"""The test table's target increases with feature 0, and is not monotonic in features 1 and 3."""


def assert_monotonic(model, X):
    """Vary each constrained feature over all its values, in rows with missing values in other features."""
    for feature in np.flatnonzero(model.monotonic_cst):
        grid = np.unique(np.r_[-np.inf, X[~np.isnan(X[:, feature]), feature], np.inf])
        rows = np.repeat(X[:40], len(grid), axis=0)
        rows[:, feature] = np.tile(grid, 40)
        predicted = model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)
        assert (np.diff(predicted.reshape(40, -1)) * model.monotonic_cst[feature] >= 0).all()
        if feature == 0:
            assert np.diff(predicted.reshape(40, -1)).any()


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("table_options", [{}, {"missing": 0.2, "weights": "fractional"}])
def test_splits_are_optimal_within_bounds(task, table_options):
    model, target = TASKS[task]
    if task == "absolute_error":
        # If the weight divides exactly in half, the median is an interval, and the bound check is ambiguous.
        table_options = table_options | {"weights": "fractional"}
    X, y, weight, _ = make_edge_case_table(150, target, **table_options)
    model = PORTABLE.fit(clone(model).set_params(monotonic_cst=DIRECTIONS, max_depth=7), X, y, weight)
    assert_optimal_splits_by_rows(model, X, y, weight)
    assert_monotonic(model, X)


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeRegressor(splitter="hist", max_bins=16),
        DecisionTreeRegressor(max_leaf_nodes=20),
        DecisionTreeRegressor(ccp_alpha="cv"),
        DecisionTreeClassifier(ccp_alpha=0.002),
        xptree.ExtraTreeRegressor(random_state=0),
        xptree.RandomForestClassifier(5, class_weight="balanced", random_state=0),
        xptree.RandomForestRegressor(5, ccp_alpha=0.002, random_state=0),
        xptree.ExtraTreesClassifier(5, random_state=0),
    ],
    ids=repr,
)
def test_predictions_are_monotonic(model):
    X, y, _, categories = make_edge_case_table(
        500, 2 if is_classifier(model) else REGRESSION, missing=0.15, categories=True
    )
    model = clone(model).set_params(monotonic_cst=[*DIRECTIONS, 0, 0], categorical_features=categories)
    assert_monotonic(PORTABLE.fit(model, X, y), X)


def test_pruned_and_loaded_trees_stay_monotonic(tmp_path):
    X, y, _, _ = make_edge_case_table(900, missing=0.15)
    model = PORTABLE.fit(
        DecisionTreeClassifier(monotonic_cst=DIRECTIONS, min_samples_leaf=3), X[:600], y[:600]
    )
    for pruned in model.prune(X[600:], y[600:]), model.simplify():
        assert pruned.get_n_leaves() < model.get_n_leaves()
        pruned.save(tmp_path / "tree")
        assert_monotonic(xptree.load(tmp_path / "tree"), X)


@pytest.mark.parametrize("task", ["gini", "squared_error"])
def test_backends_match_portable_model(backend, task):
    model, target = TASKS[task]
    X, y, weight, _ = make_edge_case_table(
        200 if backend.is_slow else 3000, target, missing=0.1, weights="integer"
    )
    model = clone(model).set_params(monotonic_cst=DIRECTIONS, max_depth=3 if backend.is_slow else 10)
    assert_same_model(backend.fit(model, X, y, weight), PORTABLE.fit(clone(model), X, y, weight))


@pytest.mark.parametrize("task", ["entropy", "squared_error"])
def test_predictions_match_sklearn(task):
    model, target = TASKS[task]
    X, y = make_smooth_table(1000, target)
    parameters = {
        "criterion": task,
        "monotonic_cst": [1, 1, -1, 0, 0],
        "max_depth": 3,
        "min_samples_leaf": 40,
    }
    fitted = PORTABLE.fit(type(model)(**parameters), X, y)
    sklearn_model = getattr(sklearn.tree, type(model).__name__)(**parameters).fit(X, y)
    method = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(getattr(fitted, method)(X), getattr(sklearn_model, method)(X), atol=1e-9)


def test_dict_constraint_applies_to_ordered_category():
    sizes = ["small", "medium", "large"]
    X = pd.DataFrame({"shop": list("aaa"), "size": pd.Categorical(sizes, sizes, ordered=True)})
    model = DecisionTreeRegressor(monotonic_cst={"size": 1}).fit(X, [0, 6, 4])
    assert model.predict(X).tolist() == [0, 5, 5]


@pytest.mark.parametrize(
    ("parameters", "y", "message"),
    [
        ({"monotonic_cst": [1]}, [0, 1, 1], r"has shape \(1,\) but the input data X has 2 features"),
        ({"monotonic_cst": [2, 0]}, [0, 1, 1], "only -1, 0 or 1"),
        ({"monotonic_cst": ["up", "down"]}, [0, 1, 1], "only -1, 0 or 1"),
        ({"monotonic_cst": {"sise": 1}}, [0, 1, 1], r"names \['sise'\]"),
        ({"monotonic_cst": {"shop": 1}}, [0, 1, 1], r"unless they are ordered: \['shop'\]"),
        ({"monotonic_cst": [1, 0]}, [0, 1, 2], "multiclass"),
        ({"monotonic_cst": [1, 0], "criterion": "gain_ratio"}, [0, 1, 1], "gain_ratio"),
    ],
)
def test_invalid_constraint_raises(parameters, y, message):
    with pytest.raises(ValueError, match=message):
        DecisionTreeClassifier(**parameters).fit(pd.DataFrame({"size": [1, 2, 3], "shop": list("aba")}), y)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_absolute_error_constraint_compares_leaf_medians(kernels):
    # The lower medians increase from 0 to 1, but the medians decrease from 5 to 1.5.
    X, y = [[0], [0], [1], [1]], [0, 10, 1, 2]
    increasing, decreasing = (
        xptree.DecisionTreeRegressor(criterion="absolute_error", monotonic_cst=[sign], kernels=kernels).fit(
            X, y
        )
        for sign in (1, -1)
    )
    assert increasing.get_n_leaves() == 1
    assert decreasing.predict([[0], [1]]).tolist() == [5.0, 1.5]
