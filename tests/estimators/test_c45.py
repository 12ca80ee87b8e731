"""`C45Classifier` against Weka's J48, including the documented differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.j48 import TABLES, list_lines, parse_lines, read_case
from support.tables import make_edge_case_table
from xptree import C45Classifier, export_dict

J48_CONFIGS = {"pruned": {}, "unpruned": {"pruning": False}, "pruned_no_raising": {"subtree_raising": False}}


@cpu_backends
@pytest.mark.parametrize("declared", [True, False], ids=["declared", "observed"])
@pytest.mark.parametrize("table", TABLES)
def test_trees_match_j48(backend, data_dir, table, declared):
    X, y, classes, j48_results = read_case(data_dir, table, declared)
    X = X if declared else X.astype(dict.fromkeys(X.select_dtypes("category"), object))
    categories = list(X.select_dtypes(exclude="number"))
    for config in list(J48_CONFIGS)[: 3 if declared else 2]:
        model = backend.fit(C45Classifier(categorical_features=categories, **J48_CONFIGS[config]), X, y)
        expected = j48_results[config]
        assert list_lines(model, list(X), classes) == list(parse_lines(expected["tree"]))
        assert model.get_n_leaves() == expected["n_leaves"]
        assert_array_equal(classes[model.predict(X)], expected["predictions"])
        if "probabilities" in expected:
            assert_allclose(model.predict_proba(X), expected["probabilities"], atol=1e-8)


@pytest.mark.parametrize("table", ["iris", "glass", "labor", "weather.numeric", "watermelon_2.0_alpha"])
def test_array_predictions_match_j48(backend, data_dir, table):
    frame, y, classes, j48_results = read_case(data_dir, table, declared=False)
    is_category = (frame.dtypes == "category").tolist()
    X = frame.apply(lambda x: x.cat.codes.replace(-1, np.nan) if x.dtype == "category" else x).to_numpy(float)
    model = backend.fit(C45Classifier(categorical_features=is_category), X, y)
    assert model.get_n_leaves() == j48_results["pruned"]["n_leaves"]
    assert_array_equal(classes[backend.call(model.predict, X)], j48_results["pruned"]["predictions"])


@cpu_backends
@pytest.mark.parametrize(
    "x",
    [
        np.linspace(0, 1, 200_000),
        np.arange(100) * 1e-9,
        np.repeat([0, 1e-7], 4),
        np.append(np.arange(100) * 1e-9, np.arange(1.0, 5000)),
    ],
    ids=["dense", "tiny", "two tiny values", "partly tiny"],
)
def test_dense_or_tiny_values_are_split(backend, x):
    expected_threshold = x[min(len(x) // 2, 50 if x[-1] > 1 else len(x)) - 1]
    assert (
        backend.fit(C45Classifier(), x[:, None], x > expected_threshold).tree_.native.threshold[0]
        == expected_threshold
    )


@cpu_backends
def test_isolated_close_pair_is_not_split_as_in_j48(backend):
    x = np.append(np.arange(50.0), 49 + 1e-6 + np.arange(50))
    assert backend.fit(C45Classifier(), x[:, None], x > 49).tree_.native.threshold[0] == 48


@cpu_backends
def test_integer_weights_equal_repeated_rows(backend):
    X, y, weights, categories = make_edge_case_table(300, 3, missing=0.1, categories=True, weights="zero")
    weights[np.isin(np.arange(300), np.unique(X[:, 8], return_index=True)[1])] = 2
    rows = np.repeat(np.arange(300), weights.astype(int))
    weighted = backend.fit(C45Classifier(categorical_features=categories), X, y, weights)
    repeated = backend.fit(C45Classifier(categorical_features=categories), X[rows], y[rows])
    assert_array_equal(weighted.tree_.native.threshold, repeated.tree_.native.threshold)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)


def test_weights_with_mean_below_one_are_rescaled():
    X, y, *_ = make_edge_case_table(256, missing=0.1)
    normalized = PORTABLE.fit(C45Classifier(), X, y, np.full(256, 1 / 256))
    assert_same_model(normalized, PORTABLE.fit(C45Classifier(), X, y))


def test_class_weights_within_rounding_error_tie():
    model = PORTABLE.fit(C45Classifier(), np.zeros((3, 1)), ["a", "b", "b"], [3.3, 1.1, 2.2])
    assert model.predict([[0]]).tolist() == ["a"]


@cpu_backends
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_date_threshold_is_last_date_up_to_midpoint(backend, unit):
    days = np.array([0, 1, 2, 3, 1000, 1001, 1002, 1003, 10, 11, 12, 400, 600, 5, 6, 7, 8, 9, 990, 991])
    timestamps = (np.datetime64("2020-01-01") + days).astype(f"M8[{unit}]")
    X = pd.DataFrame({"shop": ["a"] * 8 + ["b"] * 12, "when": timestamps})
    model = backend.fit(C45Classifier(), X, ["early"] * 4 + ["late"] * 4 + ["other"] * 12)
    assert [key[:13] for key in export_dict(model)["shop"]["a"]["when"]] == ["<= 2021-02-04", "> 2021-02-04 "]


def test_max_depth_and_class_weight_are_applied():
    X, y, *_ = make_edge_case_table(300)
    assert PORTABLE.fit(C45Classifier(max_depth=2, pruning=False), X, y).get_depth() == 2
    class_weighted = PORTABLE.fit(C45Classifier(class_weight={1: 3}), X, y)
    assert_same_model(class_weighted, PORTABLE.fit(C45Classifier(), X, y, 1.0 + 2 * y))


@parametrize_with_checks([C45Classifier(kernels="portable")])
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)
