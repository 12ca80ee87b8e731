"""Weights are equivalent to repeated rows, and random draws depend only on `random_state`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import xptree
from support.equality import assert_same_model
from support.tables import COUNTS, REGRESSION, make_edge_case_table, make_smooth_table, make_step_table
from support.validity import get_trees
from xptree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

parametrize_criteria = pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeClassifier(), 2),
        (DecisionTreeClassifier(criterion="entropy"), 4),
        (DecisionTreeRegressor(), REGRESSION),
        (DecisionTreeRegressor(criterion="poisson"), COUNTS),
    ],
    ids=["gini", "entropy", "squared_error", "poisson"],
)


@parametrize_criteria
def test_integer_weights_equal_repeated_or_removed_rows(backend, model, target):
    X, y, weight, categories = make_edge_case_table(300, target, missing=0.1, categories=True, weights="zero")
    model = clone(model).set_params(categorical_features=categories, max_depth=3 if backend.is_slow else None)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(len(y)), weight.astype(int)))
    weighted, repeated = backend.fit(model, X, y, weight), backend.fit(clone(model), X[rows], y[rows])
    assert_same_model(weighted, repeated, ignore=["n_rows"])


def test_zero_weight_rows_do_not_affect_threshold(backend):
    X, y = make_step_table()
    weight = np.where((X[:, 0] > 40) & (X[:, 0] < 52), 0.0, 1.0)
    assert backend.fit(DecisionTreeClassifier(), X, y, weight).tree_.native.threshold[0] == 46


@parametrize_criteria
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_splits_are_invariant_to_weight_scale(backend, model, target, scale):
    X, y, weight, _ = make_edge_case_table(300, target, weights="fractional")
    unscaled, scaled = (
        backend.fit(clone(model).set_params(max_depth=2), X, y, sample_weight)
        for sample_weight in (weight, weight * scale)
    )
    assert_array_equal(scaled.tree_.native.feature, unscaled.tree_.native.feature)
    assert_array_equal(scaled.tree_.native.threshold, unscaled.tree_.native.threshold)


def test_tiny_weight_is_not_quantized_to_zero(backend):
    X, y = np.array([[0.0], [1.0]]), np.array([0, 1])
    model = backend.fit(DecisionTreeClassifier(), X, y, np.array([1, 1e-30]))
    assert_array_equal(backend.call(model.predict, X), y)


@pytest.mark.parametrize("seed", range(3))
def test_feature_sampling_skips_constant_features(backend, seed):
    x, y = make_step_table()
    X = np.hstack([np.ones((100, 60)), x, np.zeros((100, 39))])
    model = backend.fit(DecisionTreeClassifier(max_features=1, random_state=seed), X, y)
    assert model.tree_.native.feature.tolist() == [60, -1, -1]


@pytest.mark.parametrize("model", [DecisionTreeClassifier(max_features=2), ExtraTreeClassifier()], ids=repr)
def test_random_state_determines_randomized_tree(backend, model):
    X, y = make_smooth_table(200)
    first, same_seed, other_seed = (
        backend.fit(clone(model).set_params(max_depth=3, random_state=seed), X, y) for seed in (0, 0, 1)
    )
    assert_same_model(first, same_seed)
    assert not np.array_equal(first.tree_.native.threshold, other_seed.tree_.native.threshold, equal_nan=True)


def test_deterministic_tree_ignores_random_state(backend):
    X, y, _, _ = make_edge_case_table(60)
    models = (DecisionTreeClassifier(max_depth=4, random_state=seed) for seed in (None, 1))
    assert_same_model(*(backend.fit(model, np.hstack([X, X]), y) for model in models))


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_class_weight_accepts_datetime_labels(unit):
    y = np.array(["2020-01-01", "2020-01-02"], f"M8[{unit}]")
    model = DecisionTreeClassifier(class_weight={y[1]: 3}, kernels="portable").fit([[0], [0]], y)
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]
    with pytest.raises(ValueError, match="class_weight must hold numbers"):
        model.set_params(class_weight={y[1]: "3"}).fit([[0], [0]], y)


@pytest.mark.parametrize("weight", [1e-300, 5e-324])
@pytest.mark.parametrize("estimator", [xptree.DecisionTreeRegressor, xptree.RandomForestRegressor])
def test_tiny_weights_give_same_splits_as_rescaled_weights(estimator, weight, backend):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 3)), 1e140 * (1 + rng.random(80))
    mantissa, exponent = np.frexp(weight)
    options = {"max_depth": 3, "random_state": 0} | (
        {"n_estimators": 2} if "Forest" in estimator.__name__ else {}
    )
    model = backend.fit(estimator(**options), X, y, np.full(80, weight))
    expected = estimator(**options).fit(X, y, np.full(80, mantissa))
    assert_same_model(model, expected, ignore=["weight"])
    assert get_trees(model)[0].weight[0] == np.ldexp(get_trees(expected)[0].weight[0], exponent)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("criterion", ["entropy", "gini", "squared_error"])
@pytest.mark.filterwarnings("error")
def test_category_scores_match_portable_with_extreme_weights(criterion, seed, backend):
    rng, row_count = np.random.default_rng(seed), 60 if backend.is_slow else 600
    X = np.c_[rng.integers(30, size=row_count), rng.normal(size=row_count).round(1)]
    y, weights = (
        (X[:, 0] + rng.integers(2, size=row_count)) % (2 + seed % 4),
        10 ** rng.uniform(-100, 100, row_count),
    )
    estimator = (
        xptree.DecisionTreeRegressor if criterion == "squared_error" else xptree.DecisionTreeClassifier
    )
    model = estimator(criterion=criterion, categorical_features=[0], max_depth=4 if backend.is_slow else None)
    expected = clone(model).set_params(kernels="portable").fit(X, y, weights)
    assert_same_model(
        model.set_params(kernels=backend.kernels).fit(backend.move_input(X), y, weights), expected
    )
