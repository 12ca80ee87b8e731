"""Numerical edge cases: adjacent, extreme and infinite values, and large row counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.backends import cpu_backends
from support.tables import make_step_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor, export_text

MAX_FLOAT64 = np.finfo(np.float64).max
MAX_FLOAT32 = np.finfo(np.float32).max


def fit_and_assert_exact(backend, x, y, model=None):
    """Fit on the single feature `x`, assert that the predictions equal `y`, and return the model."""
    X, y = np.asarray(x)[:, None], np.asarray(y)
    model = backend.fit(model or DecisionTreeClassifier(), X, y)
    assert_array_equal(backend.call(model.predict, X), y)
    return model


@pytest.mark.parametrize(
    "pair",
    [
        np.array([0, 1e-7]),
        np.array([0, 5e-324]),
        np.array([20180131, 20180132]),
        np.array([20180131.0, 20180132.0]),
        np.array([1, np.nextafter(1, 2)]),
        np.array([np.nextafter(1, 0), 1]),
        np.array([1, 1 + 2**-23], np.float32),
        np.array([1 + 2**-23, 1 + 2**-22], np.float32),
        np.array([np.nextafter(MAX_FLOAT64, 0), MAX_FLOAT64]),
        np.array([-MAX_FLOAT64, MAX_FLOAT64]),
        np.array([-MAX_FLOAT64, -0.75 * MAX_FLOAT64]),
        np.array([0.75 * MAX_FLOAT32, MAX_FLOAT32], np.float32),
    ],
    ids=repr,
)
def test_adjacent_or_extreme_values_are_separated(backend, pair):
    model = fit_and_assert_exact(backend, pair, [0, 1])
    assert model.get_n_leaves() == 2
    assert pair[0].item() <= model.tree_.native.threshold[0].item() < pair[1].item()


@pytest.mark.parametrize("start", [2**53, 2**63 - 100, -(2**63)])
def test_integers_beyond_float64_precision_are_separated(backend, start):
    _, y = make_step_table()
    assert fit_and_assert_exact(backend, start + np.arange(100), y).get_n_leaves() == 2


def test_adjacent_integers_at_int64_limits_are_separated(backend):
    fit_and_assert_exact(backend, [-(2**63), -(2**63) + 1, 2**63 - 2, 2**63 - 1], [0, 1, 0, 1])


@cpu_backends
def test_nanosecond_timestamps_are_separated(backend):
    _, y = make_step_table()
    X = pd.DataFrame({"time": np.datetime64("2024-05-06T07:08:09", "ns") + np.arange(100)})
    model = backend.fit(DecisionTreeClassifier(), X, y)
    assert model.get_n_leaves() == 2
    assert_array_equal(model.predict(X), y)


def test_negative_zero_equals_zero(backend):
    X = np.array([[-0.0], [0.0], [-0.0], [0.0]])
    assert backend.fit(DecisionTreeClassifier(), X, np.array([0, 1, 0, 1])).get_n_leaves() == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e-100, 0), (1e100, 0), (1, 1e8), (1, 1e12)])
def test_tree_is_invariant_to_target_scale_and_offset(backend, scale, offset):
    X, step = make_step_table()
    y = step * scale + np.float64(offset)
    model = backend.fit(DecisionTreeRegressor(), X, y)
    assert model.get_n_leaves() == 2
    assert model.tree_.native.threshold[0] == 49.5
    assert_allclose(backend.call(model.predict, X), y, rtol=1e-15)


def test_outlier_does_not_mask_small_signal(backend):
    X, step = make_step_table()
    y = step * 1e-3
    y[-1] = 1e12
    model = backend.fit(DecisionTreeRegressor(), X, y)
    assert model.get_n_leaves() == 3
    assert_allclose(backend.call(model.predict, X), y, rtol=1e-12)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_constant_target_gives_single_leaf(backend, criterion):
    model = fit_and_assert_exact(
        backend, np.arange(100.0), [1234.567] * 100, DecisionTreeRegressor(criterion=criterion)
    )
    assert model.get_n_leaves() == 1


@cpu_backends
def test_row_counts_are_exact_beyond_float32_precision(backend):
    n_rows = 2**24 + 11
    X = np.zeros((n_rows, 1), np.float32)
    X[:10] = 1
    y = np.where(X[:, 0] == 1, np.float32(0.7), np.float32(0.1))
    tree = backend.fit(DecisionTreeRegressor(), X, y).tree_.native
    assert tree.n_rows.tolist() == tree.weight.tolist() == [n_rows, n_rows - 10, 10]
    assert tree.value[1:, 0].tolist() == [y[-1].item(), y[0].item()]


@cpu_backends
def test_rare_feature_value_is_separated(backend):
    x = np.zeros(1_000_020, np.float32)
    x[7::50_001] = 1
    assert fit_and_assert_exact(backend, x, x > 0).tree_.native.n_rows.tolist() == [1_000_020, 1_000_000, 20]


@cpu_backends
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize("sign", [-1, 1])
def test_signal_in_extreme_tail_is_found(backend, estimator, sign):
    x = np.random.default_rng(0).standard_normal(300_000)
    y = (x > np.sort(x)[-6]).astype(np.int64)
    assert fit_and_assert_exact(backend, sign * x, y, estimator()).get_n_leaves() == 2


def test_threshold_is_midpoint_of_values_in_node(backend):
    x = np.arange(101.0)
    in_gap = (x > 10) & (x < 90)
    X = np.column_stack([in_gap, x])
    tree = backend.fit(DecisionTreeClassifier(), X, np.where(in_gap, 2, x > 50)).tree_.native
    assert tree.feature.tolist() == [0, 1, -1, -1, -1]
    assert tree.threshold[1] == 50


@pytest.mark.parametrize(
    "y", [[1, 0, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 1], [0, 1, 2, 3, 4]], ids=str
)
def test_infinities_are_distinct_from_missing_values(backend, y):
    fit_and_assert_exact(backend, [-np.inf, -1, 1, np.inf, np.nan], y)


def test_positive_and_negative_infinity_are_separated(backend):
    fit_and_assert_exact(backend, [-np.inf, np.inf], [0, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_and_adjacent_to_threshold_are_routed_exactly(backend, dtype):
    model = fit_and_assert_exact(backend, np.array([0.1, 0.7], dtype), [0, 1])
    threshold = model.tree_.native.threshold[0]
    for probe_dtype in np.float32, np.float64:
        rounded_threshold = probe_dtype(threshold)
        probes = np.array(
            [
                np.nextafter(rounded_threshold, probe_dtype(0)),
                rounded_threshold,
                np.nextafter(rounded_threshold, probe_dtype(1)),
            ]
        )
        assert_array_equal(backend.call(model.predict, probes[:, None]), probes.astype(float) > threshold)


@cpu_backends
def test_printed_threshold_separates_training_values(backend):
    x = np.array([1.0000001, 1.0000003])
    text = export_text(fit_and_assert_exact(backend, x, [0, 1]))
    printed = float(text.split("<=")[1].split()[0])
    assert x[0] <= printed < x[1]


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_xor_is_learned_despite_zero_root_gain(backend, estimator):
    X = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]] * 5)
    y = (X[:, 0] != X[:, 1]).astype(np.int64)
    assert_array_equal(backend.call(backend.fit(estimator(), X, y).predict, X), y)
