"""Quantile regression forests."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import xptree
from support.backends import PORTABLE
from support.tables import COUNTS, REGRESSION, make_edge_case_table
from xptree import ExtraTreesRegressor, RandomForestRegressor

QUANTILES = [0.9, 0, 0.1, 0.25, 0.5, 1]


def compute_reference_quantiles(forest, X, y, weight, X_new, q):
    same_leaf_weights = (forest.apply(X_new)[:, None] == forest.apply(X)) * weight[:, None]
    votes = (same_leaf_weights / same_leaf_weights.sum(axis=1, keepdims=True)).mean(axis=2)[:, np.argsort(y)]
    reached = (votes.cumsum(axis=1)[:, :, None] >= np.array(q) - 1e-11) & (votes > 0)[:, :, None]
    return np.sort(y)[reached.argmax(axis=1)]


@pytest.mark.parametrize("estimator_class", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize(
    ("target", "weights"), [(REGRESSION, None), (COUNTS, "zero"), (REGRESSION, "fractional")]
)
def test_quantiles_match_meinshausen_definition(estimator_class, target, weights, monkeypatch):
    X, y, weight, categories = make_edge_case_table(
        300, target, missing=0.1, categories=True, weights=weights
    )
    weight = np.ones(200) if weight is None else weight[:200]
    forest = estimator_class(
        5, min_samples_leaf=4, quantiles=True, categorical_features=categories, random_state=0
    )
    PORTABLE.fit(forest, X[:200], y[:200], weight)
    expected = compute_reference_quantiles(forest, X[:200], y[:200], weight, X[200:], QUANTILES)
    assert_array_equal(forest.predict_quantiles(X[200:], QUANTILES), expected, strict=True)
    monkeypatch.setattr("xptree.forest.quantiles.BATCH_PAIRS", 100)
    monkeypatch.setattr("xptree.estimators.quantiles.BATCH_PATHS", 150)
    assert_array_equal(forest.predict_quantiles(X[200:], 0.5), expected[:, 4], strict=True)


def test_intervals_have_nominal_coverage_and_track_noise():
    rng = np.random.default_rng(0)
    X = rng.random((6000, 3))
    y = 3 * X[:, 0] + (0.2 + 2 * X[:, 1]) * rng.standard_normal(6000)
    forest = RandomForestRegressor(20, min_samples_leaf=20, quantiles=True, random_state=0).fit(
        X[:3000], y[:3000]
    )
    X, y, q = X[3000:], y[3000:], np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    quantiles = forest.predict_quantiles(X, q)
    # Three standard errors of a proportion estimated on 3,000 rows and checked on another 3,000.
    assert (abs((y[:, None] <= quantiles).mean(axis=0) - q) < 3 * np.sqrt(2 * q * (1 - q) / 3000)).all()
    width = quantiles[:, -1] - quantiles[:, 0]
    # The noise differs by a factor of 5, but splits optimize the mean and capture only part of that.
    assert width[X[:, 1] > 0.8].mean() > 2 * width[X[:, 1] < 0.2].mean()


def test_backends_match_portable_quantiles(backend):
    X, y, _, _ = make_edge_case_table(100, REGRESSION)
    forest = RandomForestRegressor(2, max_depth=2, quantiles=True, random_state=0)
    expected = PORTABLE.fit(clone(forest), X, y).predict_quantiles(X, QUANTILES)
    backend.fit(forest, X, y)
    assert_array_equal(backend.call(lambda X: forest.predict_quantiles(X, QUANTILES), X), expected)


def test_serialization_and_warm_start_preserve_quantiles(tmp_path):
    X, y, _, _ = make_edge_case_table(100, REGRESSION)
    forest = PORTABLE.fit(RandomForestRegressor(4, max_depth=4, quantiles=True, random_state=0), X, y)
    forest.save(tmp_path / "forest")
    warm_started = (
        clone(forest)
        .set_params(n_estimators=1, warm_start=True)
        .fit(X, y)
        .set_params(n_estimators=4)
        .fit(X, y)
    )
    for restored in xptree.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest)), warm_started:
        assert_array_equal(restored.predict_quantiles(X, QUANTILES), forest.predict_quantiles(X, QUANTILES))


def test_quantiles_false_stores_no_leaf_rows():
    forest = RandomForestRegressor(2, quantiles=True).fit([[0], [1]], [0, 1])
    quantile_attributes = set(vars(forest))
    assert quantile_attributes - set(vars(forest.set_params(quantiles=False).fit([[0], [1]], [0, 1]))) == {
        "_leaf_rows_"
    }
    with pytest.raises(ValueError, match="quantiles=True"):
        forest.predict_quantiles([[0]], 0.5)


@pytest.mark.parametrize("q", [-0.1, 50, np.nan, [[0.5]], "median", None])
def test_invalid_quantile_raises(q):
    with pytest.raises(ValueError, match="q must be a number from 0 to 1"):
        RandomForestRegressor(2, quantiles=True).fit([[0], [1]], [0, 1]).predict_quantiles([[0]], q)
