"""`bin_features` and `build_histograms`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.backends import cpu_backends
from xptree import DecisionTreeRegressor, ops


def sum_with_add_at(codes, statistics, n_bins, nodes):
    sums, kept = np.zeros((nodes.max() + 1, codes.shape[1], n_bins, statistics.shape[1])), nodes >= 0
    for feature, column in enumerate(codes[kept].T):
        np.add.at(sums, (nodes[kept], feature, column), statistics[kept])
    return sums


@pytest.mark.parametrize("max_bins", [2, 16, 256, 300])
def test_codes_agree_with_edges(backend, max_bins):
    X = np.random.default_rng(0).normal(size=(700, 5)).astype(np.float32)
    X[:, 1], X[:, 2], X[::3, 3], X[:, 4] = X[:, 1].round(), 7, np.nan, np.nan
    X[:2, 0] = np.inf, -np.inf
    codes, edges = (
        backend.call(lambda X, field=field: ops.bin_features(X, max_bins, kernels=backend.kernels)[field], X)
        for field in (0, 1)
    )
    assert (codes.dtype, edges.shape) == (np.uint8 if max_bins <= 256 else np.int16, (5, max_bins - 1))
    for bin_index in range(max_bins - 1):
        assert_array_equal(codes <= bin_index, edges[:, bin_index] >= X)
    assert_array_equal(codes[:, 3:] == max_bins - 1, np.isnan(X[:, 3:]))
    assert np.ptp(np.bincount(codes[:, 0], minlength=max_bins)) <= 1


def test_edges_are_those_of_the_hist_splitter():
    X = np.random.default_rng(0).normal(size=(500, 1))
    tree = DecisionTreeRegressor(splitter="hist", max_bins=16, kernels="portable").fit(X, X[:, 0]).tree_
    assert_array_equal(np.sort(tree.threshold[tree.feature >= 0]), ops.bin_features(X, 16).edges[0])


@pytest.mark.parametrize("has_nodes", [False, True])
def test_histograms_are_the_sums_with_the_same_bits_everywhere(backend, has_nodes):
    generator = np.random.default_rng(0)
    codes, statistics = generator.integers(0, 7, (900, 3), np.uint8), generator.normal(size=(900, 2))
    nodes = generator.choice([-2, 0, 1, 3], 900) if has_nodes else np.zeros(900, int)
    # An outlier costs no precision in the other nodes.
    statistics[nodes == 3] *= 1e30

    def build(codes, order=slice(None), move=backend.move_input, kernels=backend.kernels):
        return ops.build_histograms(
            codes, move(statistics[order]), 8, move(nodes[order]) if has_nodes else None, kernels=kernels
        )

    actual, order = backend.call(build, codes), generator.permutation(900)
    assert_allclose(actual, sum_with_add_at(codes, statistics, 8, nodes), rtol=1e-10)
    assert_array_equal(actual, build(codes[order], order, np.asarray, "portable"), strict=True)


@cpu_backends
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64])
def test_histograms_of_any_layout_on_threads(backend, dtype):
    generator = np.random.default_rng(1)
    codes, nodes = generator.integers(0, 200, (30_000, 7)).astype(dtype), generator.integers(-1, 3, 30_000)
    statistics = generator.random((30_000, 3)) < 0.5
    for matrix in codes, np.asfortranarray(codes), codes[::-1, ::2]:
        actual = ops.build_histograms(matrix, statistics, 200, nodes, kernels=backend.kernels, n_jobs=3)
        assert_array_equal(actual, sum_with_add_at(matrix, statistics, 200, nodes))


def test_histograms_of_no_nodes():
    assert ops.build_histograms([[0], [1]], [[1.0], [2.0]], 2, [-1, -1]).shape == (0, 1, 2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0], [4]], [[1], [1]], 4), "codes holds 4; expected values from 0 to 3"),
        (([[0], [-1]], [[1], [1]], 4), "codes holds -1"),
        (([[0.5], [1]], [[1], [1]], 4), "codes has the dtype float64"),
        (([0, 1], [[1], [1]], 4), r"codes has the shape \(2,\)"),
        (([[0], [1]], [1, 1], 4), r"statistics has the shape \(2,\); expected \(2, k\)"),
        (([[0], [1]], [[1], [np.nan]], 4), "statistics holds NaN"),
        (([[0], [1]], [[1, 1], [1, -1e308]], 4), "statistics holds NaN or a magnitude above"),
        (([[0], [1]], [[1], [1]], 0), "'n_bins' parameter of build_histograms"),
        (([[0], [1]], [[1], [1]], 4, [0]), r"node_indices has the shape \(1,\); expected \(2,\)"),
        (([[0], [1]], [[1], [1]], 4, [0.0, 1.0]), "node_indices has the dtype float64"),
        (([[0], [1]], [[1], [1]], 4, [0, 2**40]), "node_indices holds 1099511627776"),
        (([[0], [1]], [[1], [1]], 2**30, [0, 2**24]), "would take .* GB"),
    ],
)
def test_invalid_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        ops.build_histograms(*arguments)
