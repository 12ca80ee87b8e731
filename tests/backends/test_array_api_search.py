"""Histograms, bounds, grids and batching give the model of a search that scans every split."""

from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.base import clone

from support.equality import assert_same_model
from support.tables import COUNTS, REGRESSION, make_edge_case_table, make_smooth_outputs
from xptree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from xptree.array_ops import ArrayOps
from xptree.backends.array_api import binning, bounds, categorical, local_search, planning, refine
from xptree.backends.array_api.batch import KernelContext
from xptree.backends.array_api.histogram import choose_shifts
from xptree.growth import search_backend

DIRECTIONS = [-1, 1, 0, 1, -1]
CASES = {
    "binary": ({}, [2]),
    "multiclass": ({"criterion": "entropy"}, [5]),
    "regression": ({"min_samples_leaf": 7}, [REGRESSION]),
    "class outputs": ({"min_samples_leaf": 3}, [2, 4]),
    "regression outputs": ({}, [REGRESSION] * 2),
    "poisson outputs": ({"criterion": "poisson"}, [COUNTS] * 2),
    "monotonic binary": ({"monotonic_cst": DIRECTIONS}, [2]),
    "monotonic regression": ({"monotonic_cst": DIRECTIONS}, [REGRESSION]),
}


def make_case(name, n_rows):
    parameters, targets = CASES[name]
    X, y = make_smooth_outputs(n_rows, targets)
    X[::7, 1], X[::2, 3] = np.nan, 0.0
    estimator = DecisionTreeRegressor if targets[0] in (REGRESSION, COUNTS) else DecisionTreeClassifier
    return estimator(max_depth=3, kernels="portable", **parameters), X, y


def fit_by_sorting(model, *arguments):
    """Compute the gain of every split from the sums of all channels, on one draw of features at a time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "_supports_histograms", lambda context: False)
        patch.setattr(KernelContext, "supports_grid", False)
        patch.setattr(categorical, "_bound_gains", lambda *_: np.inf)
        patch.setattr(search_backend, "MAX_SPECULATIVE_ELEMENTS", 0)
        return clone(model).fit(*arguments)


@pytest.fixture
def small_batches(monkeypatch):
    """Small tables then get histograms, and several batches per level."""
    monkeypatch.setattr(ArrayOps, "batch_elements", 4096)


def get_root_live_fraction(model):
    return model.fit_profile_.to_dict()["live_share"][0]


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_bounds_prune_bins_and_keep_the_best_split(name, weighted):
    model, X, y = make_case(name, 6000)
    weights = np.random.default_rng(0).random(len(X)) if weighted else None
    assert_same_model(model.fit(X, y, weights), fit_by_sorting(model, X, y, weights))
    assert 0 < get_root_live_fraction(model) < 0.2


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("name", CASES)
def test_subdivision_keeps_the_best_split(name, backend, monkeypatch):
    if backend.kernels != "portable":
        pytest.skip("compiled backends have their own refinement")
    model, X, y = make_case(name, 400 if backend.is_slow else 6000)
    expected = fit_by_sorting(model, X, y)
    monkeypatch.setattr(local_search, "choose_histogram_bits", lambda batch: 1)
    monkeypatch.setattr(local_search.LocalSearchKernels, "should_subdivide", lambda *_: True)
    assert_same_model(backend.fit(model, X, y), expected)


@pytest.mark.usefixtures("small_batches")
def test_large_live_bins_are_subdivided(monkeypatch):
    rng = np.random.default_rng(0)
    # The 64 integers have adjacent ranks, and none is frequent enough for a bin of its own.
    X = np.where(rng.random((20_000, 1)) < 0.7, -rng.integers(64, size=(20_000, 1)), rng.random((20_000, 1)))
    y = rng.integers(2, size=len(X))
    monkeypatch.setattr(refine, "subdivide_bins", spy := Mock(wraps=refine.subdivide_bins))
    model = DecisionTreeClassifier(max_depth=1, kernels="portable").fit(X, y)
    assert spy.called
    assert_same_model(model, fit_by_sorting(model, X, y))


def test_monotonic_bound_prunes_features_with_the_wrong_direction(monkeypatch):
    model, X, y = make_case("monotonic regression", 6000)
    live_fraction = get_root_live_fraction(model.fit(X, y))
    monkeypatch.setattr(bounds, "_may_be_monotonic", lambda *_: True)
    assert live_fraction < get_root_live_fraction(model.fit(X, y)) / 2


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_a_constant_output_has_a_finite_bound(criterion):
    model, X, y = make_case("poisson outputs", 2000)
    y[X[:, 0] < 0, 0], y[:, 1] = 0, 3
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        model.set_params(criterion=criterion).fit(X, y)
    assert_same_model(model, fit_by_sorting(model, X, y))


@pytest.mark.parametrize("n_sub_bins", [16, 17, 1000])
def test_shifts_divide_every_range_of_int64_keys(n_sub_bins):
    low, high = np.array([[-(2**63), 2**63 - 1], [16, 17], [-1, 0], [5, 40], [2**62, 2**62 + 999]]).T
    shifts = choose_shifts(low, high, n_sub_bins)
    counts = (high >> shifts) - (low >> shifts) + 1
    assert ((counts > 1) & (counts <= n_sub_bins + 2)).all()


def make_tree(target, **parameters):
    estimator = DecisionTreeRegressor if target == REGRESSION else DecisionTreeClassifier
    return estimator(kernels="portable", **parameters)


@pytest.mark.parametrize("limit", [{}, {"min_samples_leaf": 3}, {"min_weight_fraction_leaf": 0.01}], ids=repr)
@pytest.mark.parametrize("weights", [None, "integer", "fractional"])
@pytest.mark.parametrize("target", [2, 7, REGRESSION])
def test_grid_and_category_bound_keep_the_best_split(target, weights, limit):
    X, y, weights, categorical_features = make_edge_case_table(
        500, target, missing=0.1, categories=True, weights=weights
    )
    model = make_tree(target, categorical_features=categorical_features, **limit)
    assert_same_model(model.fit(X, y, weights), fit_by_sorting(model, X, y, weights))


@pytest.mark.parametrize("max_weight", [100, 2**20, 2**26, 1e15])
@pytest.mark.parametrize("target", [2, 4, REGRESSION])
def test_grid_keeps_the_best_split_with_large_weights(target, max_weight):
    """The sums of squares need 64 bits, then overflow; the last weights are quantized as fractional."""
    X, y, *_ = make_edge_case_table(300, target)
    weights = np.round(max_weight ** np.random.default_rng(0).random(len(X)))
    model = make_tree(target)
    assert_same_model(model.fit(X, y, weights), fit_by_sorting(model, X, y, weights))


def test_grid_separates_gains_that_are_equal_in_float32():
    # The second feature isolates the outlier, and the first also puts a row of negligible weight beside it.
    X, y, weights = [[0, 0], [0, 1], [1, 1], [1, 1]], [-1e6, 0, 0, 1], [1, 1e-9, 1, 1]
    assert make_tree(REGRESSION, max_depth=1).fit(X, y, weights).tree_.feature[0] == 1


def test_grid_keys_wider_than_32_bits(monkeypatch):
    X, y = make_smooth_outputs(40_000, [3])
    model = make_tree(3, max_depth=2)
    monkeypatch.setattr(local_search, "choose_histogram_bits", lambda batch: 0)
    assert_same_model(model.fit(X[:, :2], y), fit_by_sorting(model, X[:, :2], y))


@pytest.mark.parametrize("target", [2, 5, REGRESSION])
def test_features_with_few_values_are_binned_beside_sorted_ones(target, monkeypatch):
    X, y, *_ = make_edge_case_table(1500, target, missing=0.1)
    monkeypatch.setattr(ArrayOps, "batch_elements", 4096)
    monkeypatch.setattr(local_search, "choose_histogram_bits", lambda batch: 0)
    model = make_tree(target, max_depth=5).fit(X, y)
    assert get_root_live_fraction(model) == 0
    assert_same_model(model, fit_by_sorting(model, X, y))


@pytest.mark.parametrize("target", [2, 6, REGRESSION])
def test_forest_does_not_depend_on_batches_or_speculative_draws(target, monkeypatch):
    X, y, _, categorical_features = make_edge_case_table(400, target, missing=0.05, categories=True)
    # Most of these are constant in a small node, which then needs further draws. The last draw is short.
    X = np.column_stack([X, np.random.default_rng(0).random((len(X), 8)) < 0.02])
    forest = RandomForestRegressor if target == REGRESSION else RandomForestClassifier
    model = forest(4, max_features=2, categorical_features=categorical_features, random_state=0)
    expected = fit_by_sorting(model.set_params(kernels="portable"), X, y)
    monkeypatch.setattr(ArrayOps, "batch_elements", 1024)
    assert_same_model(model.fit(X, y), expected)


@pytest.mark.parametrize("target", [2, REGRESSION])
def test_row_major_codes_give_the_same_model(target, monkeypatch):
    X, y, _, categorical_features = make_edge_case_table(500, target, missing=0.1, categories=True)
    expected = make_tree(target, categorical_features=categorical_features).fit(X, y)
    monkeypatch.setattr(binning, "MAX_COLUMN_MAJOR_ELEMENTS", 0)
    assert_same_model(clone(expected).fit(X, y), expected)
