"""`compute_impurity`, `compute_gain_curve` and `find_best_splits`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import xptree
from support.criteria import LogVariance, Oscillating, WeightedTsallis
from support.tables import COUNTS, REGRESSION, make_edge_case_table
from xptree import ops

CRITERIA = {
    "gini": ("gini", 2),
    "entropy": ("entropy", 4),
    "squared_error": ("squared_error", REGRESSION),
    "poisson": ("poisson", COUNTS),
    "concave": (WeightedTsallis(), 3),
    "oscillating": (Oscillating(), 2),
    "log_variance": (LogVariance(), REGRESSION),
}
WITH_MEDIANS = CRITERIA | {"absolute_error": ("absolute_error", REGRESSION)}


@pytest.mark.parametrize("name", CRITERIA)
def test_impurity_of_sums_is_that_of_a_root(backend, name):
    criterion, target = CRITERIA[name]
    _, y, weights, _ = make_edge_case_table(200, target, weights="zero")
    statistics = backend.call(lambda y: ops.compute_statistics(y, criterion, backend.move_input(weights)), y)
    sums = np.array([[statistics.sum(axis=0), statistics[0] * 0]])
    actual = backend.call(lambda sums: ops.compute_impurity(sums, criterion), sums)
    assert_allclose(actual, [[xptree.impurity(y, criterion, weights), 0]], rtol=1e-10)
    assert ops.compute_impurity(sums[0, 0], criterion).shape == ()


def test_impurity_does_not_depend_on_the_scale_of_weights_or_the_offset_of_targets():
    assert_allclose(ops.compute_impurity([[3e-200, 1e-200], [3e200, 1e200]], "gini"), 0.375)
    sums = ops.compute_statistics(1e9 + np.array([0.0, 2.0]), "squared_error").sum(axis=0)
    assert ops.compute_impurity(sums, "squared_error") == 1


@pytest.mark.parametrize("name", WITH_MEDIANS)
def test_gain_curve_is_the_decrease_at_every_threshold(name):
    criterion, target = WITH_MEDIANS[name]
    X, y, weights, _ = make_edge_case_table(60, target, weights="zero")
    x = np.where(np.arange(60) % 7, X[:, 0].round(1), np.nan)
    threshold, gain = ops.compute_gain_curve(x, y, criterion, weights)

    def compute_cost(rows):
        if criterion == "poisson" and not (y * weights * rows).any():
            return np.inf
        return (
            xptree.impurity(y, criterion, weights * rows) * weights[rows].sum()
            if weights[rows].any()
            else np.inf
        )

    values = np.unique(x[(weights > 0) & ~np.isnan(x)])
    assert_allclose(threshold, [*(values[1:] + values[:-1]) / 2, np.inf])
    costs = [min(compute_cost(left) + compute_cost(~left) for left in (x <= t, ~(x > t))) for t in threshold]
    assert_allclose(gain, (compute_cost(weights >= 0) - costs) / weights.sum(), atol=1e-10)


@pytest.mark.parametrize("name", ["entropy", "log_variance"])
def test_gain_curve_peaks_at_the_best_split_on_every_backend(backend, name):
    criterion, target = CRITERIA[name]
    X, y, *_ = make_edge_case_table(300, target)
    threshold, gain = (
        backend.call(
            lambda x, field=field: ops.compute_gain_curve(x, backend.move_input(y), criterion)[field], X[:, 0]
        )
        for field in (0, 1)
    )
    best = ops.find_best_splits(X[:, :1], y, criterion, kernels="portable")
    assert (threshold[gain.argmax()], gain.max()) == (best.threshold[0], pytest.approx(best.gain[0]))


@pytest.mark.parametrize("x", [[1.0], [2.0, 2.0], [np.nan, np.nan]])
def test_gain_curve_without_thresholds(x):
    threshold, gain = ops.compute_gain_curve(x, range(len(x)), "gini")
    assert threshold.shape == gain.shape == (0,)


@pytest.mark.parametrize("name", ["gini", "squared_error", "concave"])
def test_each_node_gets_the_split_of_a_stump_on_its_rows(backend, name):
    criterion, target = CRITERIA[name]
    X, y, weights, _ = make_edge_case_table(
        400 if backend.is_slow else 5000, target, missing=0.1, weights="zero"
    )
    nodes = np.random.default_rng(0).choice([-1, 0, 1, 3, 5], len(y), p=[0.1, 0.7, 0.1, 0.05, 0.05])
    y[nodes == 3] = y[0]
    arguments = map(backend.move_input, (X, y, criterion, nodes, weights))
    splits = ops.BestSplits(*map(backend.to_host, ops.find_best_splits(*arguments, kernels=backend.kernels)))
    estimator_class = xptree.DecisionTreeRegressor if target == REGRESSION else xptree.DecisionTreeClassifier
    for node in 0, 1, 5:
        stump = estimator_class(criterion=criterion, max_depth=1, kernels="portable")
        tree = stump.fit(X, y, weights * (nodes == node)).tree_
        actual = splits.feature[node], splits.threshold[node], splits.missing_go_to_left[node]
        assert actual == (tree.feature[0], tree.threshold[0], tree.missing_go_to_left[0])
        assert splits.gain[node] == pytest.approx(tree.native.gains[0])
    assert_array_equal([field[[2, 3, 4]] for field in splits[:3]], [[-1] * 3, [np.nan] * 3, [0] * 3])


def test_frames_of_numbers_and_text_labels():
    X = pd.DataFrame({"flag": [True, False, True], "size": [1, 5, 9]})
    splits = ops.find_best_splits(X, ["a", "a", "b"], "gini")
    assert (splits.feature.tolist(), splits.threshold.tolist()) == ([1], [7.0])
    assert ops.find_best_splits(X, [0, 0, 1], "gini", [-1, -1, -1]).feature.shape == (0,)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (
            ops.find_best_splits,
            ([[0], [1]], [0, 1], "gain_ratio"),
            "'criterion' parameter of find_best_splits",
        ),
        (ops.find_best_splits, ([[0], [1]], [0.5, 1], "gini"), "Unknown label type: continuous"),
        (ops.find_best_splits, ([[0], [1]], [-1, 2], "poisson"), "negative"),
        (ops.find_best_splits, ([["a"], ["b"]], [0, 1], "gini"), "X has the dtype"),
        (ops.find_best_splits, ([[2**60], [2**60 + 1]], [0, 1], "gini"), "Column 'x0' of X does not hold"),
        (ops.bin_features, (pd.DataFrame({"city": ["a", "b"]}),), "Column 'city' of X does not hold"),
        (ops.bin_features, (csr_array(np.eye(2)),), "X is a csr_array"),
        (ops.compute_gain_curve, ([[0], [1]], [0, 1], "gini"), r"x has the shape \(2, 1\)"),
        (ops.compute_impurity, ([1, 2], "squared_error"), "expected a last axis of length 3"),
        (ops.compute_impurity, ([1, 2, 3], "absolute_error"), "a function of sums"),
        (ops.compute_impurity, ([1, -2], "gini"), "holds the weight -2.0"),
        (ops.compute_impurity, ([1, np.nan], "gini"), "holds NaN"),
        (ops.compute_statistics, ([], "gini"), "at least one target"),
    ],
)
def test_invalid_arguments(function, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*arguments)
