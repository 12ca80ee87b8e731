"""Trees on seeded edge-case tables match a brute-force search, and are identical on every backend."""

import numpy as np
import pytest
from sklearn.base import clone

from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model, assert_same_partition
from support.oracle import assert_optimal_splits
from support.tables import COUNTS, REGRESSION, make_edge_case_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor

TASKS = {
    "gini-2": (DecisionTreeClassifier(), 2),
    "gini-5": (DecisionTreeClassifier(), 5),
    "entropy-2": (DecisionTreeClassifier(criterion="entropy"), 2),
    "log_loss-12": (DecisionTreeClassifier(criterion="log_loss"), 12),
    "squared_error": (DecisionTreeRegressor(), REGRESSION),
    "poisson": (DecisionTreeRegressor(criterion="poisson"), COUNTS),
}
MAIN_TASKS = ["gini-2", "gini-5", "squared_error"]
MIXED_FEATURES = {"missing": 0.15, "categories": True}
TABLES = {
    "float32": {"dtype": np.float32},
    "weak": {"signal": 0.1},
    "missing-integer_weights": {"missing": 0.2, "weights": "integer"},
    "categories-zero_weights": {"categories": True, "weights": "zero"},
    "mixed-fractional_weights": {**MIXED_FEATURES, "weights": "fractional"},
}
# The fractions are irregular so that no node lies exactly on a limit, where rounding would decide.
LIMITS = [
    {"min_samples_split": 90},
    {"min_samples_split": 0.1234},
    {"min_samples_leaf": 37},
    {"min_samples_leaf": 0.0713},
    {"min_weight_fraction_leaf": 0.0437},
    {"min_impurity_decrease": 0.00317},
    {"max_leaf_nodes": 13},
    {"max_leaf_nodes": 9, "max_depth": 4, "min_samples_leaf": 25},
]


def format_test_id(params):
    return "-".join(f"{key}={value}" for key, value in params.items())


def fit_and_verify(backend, task, n_rows, table_options, **params):
    model, target = TASKS[task]
    if backend.is_slow:
        n_rows, params = min(n_rows, 400), params | {"max_depth": 3}
    seed = list(f"{task} {n_rows} {params}".encode())
    X, y, weight, categories = make_edge_case_table(n_rows, target, seed, **table_options)
    model = clone(model).set_params(categorical_features=categories, random_state=0, **params)
    backend.fit(model, X, y, weight)
    assert_optimal_splits(model, X, y, weight)
    if backend is not PORTABLE:
        reference = PORTABLE.fit(clone(model), X, y, weight)
        assert_same_model(model, reference)
        np.testing.assert_array_equal(backend.call(model.predict, X), reference.predict(X))
    assert model.get_n_leaves() > 1


@pytest.mark.parametrize("table_options", TABLES)
@pytest.mark.parametrize("task", TASKS)
def test_splits_are_optimal_with_more_values_than_bins(backend, task, table_options):
    fit_and_verify(backend, task, 4000, TABLES[table_options], max_depth=4)


@pytest.mark.parametrize("weights", [None, "fractional"])
@pytest.mark.parametrize("task", TASKS)
def test_fully_grown_tree_is_optimal(backend, task, weights):
    fit_and_verify(backend, task, 150, {**MIXED_FEATURES, "weights": weights})


@cpu_backends
@pytest.mark.parametrize("signal", [0, 0.05, 3])
@pytest.mark.parametrize("task", TASKS)
def test_large_node_splits_are_optimal_at_any_signal_strength(backend, task, signal):
    fit_and_verify(backend, task, 30_000, {"signal": signal, "missing": 0.05}, max_depth=2)


@pytest.mark.parametrize("limit", LIMITS, ids=format_test_id)
@pytest.mark.parametrize("task", MAIN_TASKS)
def test_splits_are_optimal_under_growth_limits(backend, task, limit):
    fit_and_verify(backend, task, 1200, {**MIXED_FEATURES, "weights": "integer"}, **limit)


@pytest.mark.parametrize("task", TASKS)
def test_splits_are_optimal_with_large_min_samples_leaf(backend, task):
    fit_and_verify(backend, task, 4000, {"missing": 0.1}, min_samples_leaf=0.4713)


@pytest.mark.parametrize("task", ["gini-2", "entropy-2"])
def test_max_purity_stops_growth(backend, task):
    fit_and_verify(backend, task, 800, {"signal": 2, "weights": "integer"}, max_purity=0.8317, max_depth=6)


@pytest.mark.parametrize(
    ("class_weight", "weights"),
    [({0: 3, 1: 1}, None), ({0: 0.3, 1: 2.7}, "fractional"), ({1: 7.1}, "zero"), ("balanced", None)],
    ids=str,
)
@pytest.mark.parametrize("task", ["entropy-2", "gini-5"])
def test_splits_are_optimal_with_class_weights(backend, task, class_weight, weights):
    limits = {"max_depth": 4, "min_weight_fraction_leaf": 0.0213}
    fit_and_verify(
        backend, task, 2001, {**MIXED_FEATURES, "weights": weights}, class_weight=class_weight, **limits
    )


@pytest.mark.parametrize(
    "params",
    [
        {"max_features": 1},
        {"max_features": "sqrt"},
        {"splitter": "random"},
        {"splitter": "hist", "max_bins": 16},
        {"splitter": "hist", "max_bins": 16, "binning": "uniform"},
    ],
    ids=format_test_id,
)
@pytest.mark.parametrize("task", MAIN_TASKS)
def test_sampled_features_and_thresholds_give_valid_splits(backend, task, params):
    fit_and_verify(backend, task, 2000, MIXED_FEATURES, max_depth=3, **params)


@pytest.mark.parametrize("task", MAIN_TASKS)
def test_hist_with_one_bin_per_value_matches_best_partition(backend, task):
    model, target = TASKS[task]
    X, y, _, _ = make_edge_case_table(500, target, missing=0.1)
    X = np.round(np.clip(X, -4, 4), 1)
    best = clone(model).set_params(max_depth=3 if backend.is_slow else 8)
    hist = clone(best).set_params(splitter="hist", max_bins=128)
    assert_same_partition(*(backend.call(backend.fit(tree, X, y).apply, X) for tree in (best, hist)))


@cpu_backends
@pytest.mark.parametrize("binning", ["quantile", "uniform"])
def test_hist_thresholds_are_bin_edges(backend, binning):
    x = np.linspace(0, 1, 2000) ** 3
    model = backend.fit(DecisionTreeRegressor(splitter="hist", max_bins=8, binning=binning), x[:, None], x)
    edges = np.sort(model.tree_.native.threshold[model.tree_.native.n_children > 0])
    eighths = np.arange(1, 8) / 8
    np.testing.assert_allclose(edges, eighths**3 if binning == "quantile" else eighths, atol=0.01)


@pytest.mark.parametrize("task", ["gini-2", "log_loss-12", "squared_error", "poisson"])
class TestExactTies:
    def test_tie_selects_first_feature(self, backend, task):
        model, target = TASKS[task]
        X, y, _, _ = make_edge_case_table(1000, target)
        x = X[:, 0]
        # The negated feature gives the same sums in reverse scan order.
        model = backend.fit(clone(model).set_params(max_depth=3), np.column_stack([-x, x, 3 * x]), y)
        assert set(model.tree_.native.feature) == {-1, 0}

    @pytest.mark.parametrize("run_length", [2, 700])
    def test_tie_selects_lowest_threshold(self, backend, task, run_length):
        y = np.repeat([1, 2, 1], run_length)
        X = np.arange(3.0 * run_length)[:, None]
        model = backend.fit(clone(TASKS[task][0]).set_params(max_depth=1), X, y)
        assert model.tree_.native.threshold[0] == run_length - 0.5


@pytest.mark.parametrize(
    ("fit_params", "oracle_params", "message"),
    [
        ({"splitter": "random"}, {"splitter": "best"}, "node"),
        ({"criterion": "entropy"}, {"criterion": "gini"}, "node"),
        ({"min_samples_leaf": 100}, {"min_samples_leaf": 1}, "can gain"),
        ({}, {"max_depth": 4}, "can gain"),
        ({}, {"max_depth": 2}, "should be a leaf"),
        ({}, {"min_samples_leaf": 100}, "not admissible"),
    ],
    ids=str,
)
def test_oracle_rejects_tree_grown_with_other_parameters(fit_params, oracle_params, message):
    X, y, _, _ = make_edge_case_table(600)
    model = PORTABLE.fit(DecisionTreeClassifier(max_depth=3, random_state=0, **fit_params), X, y)
    with pytest.raises(AssertionError, match=message):
        assert_optimal_splits(model.set_params(**oracle_params), X, y)
