"""Compatibility with scikit-learn's estimator checks, defaults, pipelines and grid search."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import xptree
from support.backends import cpu_backends
from support.tables import make_smooth_table

TREES = ["DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor"]
FORESTS = ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"]


def get_expected_failures(model):
    if not getattr(model, "bootstrap", False):
        return {}
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, "a bootstrap samples repeated rows independently")


@parametrize_with_checks(
    [getattr(xptree, name)() for name in TREES] + [getattr(xptree, name)(5) for name in FORESTS],
    expected_failed_checks=get_expected_failures,
)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", TREES + FORESTS)
def test_default_parameters_match_sklearn(name):
    params = getattr(xptree, name)().get_params()
    sklearn_params = getattr(sklearn.tree if name in TREES else sklearn.ensemble, name)().get_params()
    # Categories are inferred from raw frames here, whatever scikit-learn's default.
    shared = (params.keys() & sklearn_params.keys()) - {"categorical_features"}
    assert {key: params[key] for key in shared} == {key: sklearn_params[key] for key in shared}
    assert sklearn_params.keys() - params.keys() == set()


def make_mixed_frame():
    X, y = make_smooth_table(400)
    return pd.DataFrame({"size": X[:, 0], "shop": np.where(X[:, 1] > 0, "north", "south")}), y


@cpu_backends
def test_pipeline_passes_text_columns_through(backend):
    X, y = make_mixed_frame()
    scaler = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough")
    model = xptree.DecisionTreeClassifier(max_depth=3)
    expected = backend.fit(model, X, y).predict(X)
    assert_array_equal(make_pipeline(scaler, model).fit(X, y).predict(X), expected)


@cpu_backends
def test_parallel_grid_search_matches_serial(backend):
    X, y = make_mixed_frame()
    model = xptree.DecisionTreeClassifier(kernels=backend.kernels)
    serial, parallel = (
        GridSearchCV(model, {"max_depth": [1, 3, None]}, cv=3, n_jobs=n_jobs, error_score="raise").fit(X, y)
        for n_jobs in (1, 2)
    )
    assert_array_equal(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert serial.best_score_ > 0.7
