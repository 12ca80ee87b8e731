"""The Array API partition kernels against brute force, and the compiled ones against those."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xptree.array_ops import HOST_OPS
from xptree.backends.array_api.binning import choose_bin_edges
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.backends.array_api.partition_kernels import Accumulator, Subdivision
from xptree.backends.dispatch import create_partition_kernels
from xptree.kernels.types import Entries, Frontier, GrowthParameters

N_BINS = 32
LIVE_CODES = np.array([0, 3, 4, 9])
SIZES = np.array([0, 1500, 0, 0, 1, 2499, 0])


def make_edge_case_matrix(dtype):
    """The last feature is categorical."""
    rng, n, limits = np.random.default_rng(0), SIZES.sum(), np.finfo(dtype)
    extremes = [np.inf, limits.max, limits.tiny, limits.smallest_subnormal, 0.0, 1.0]
    X = np.column_stack(
        [
            rng.normal(size=n),
            rng.normal(size=n) * (rng.random(n) < 0.5),
            np.where(rng.random(n) < 0.1, -1, 1e6 + rng.normal(size=n)),
            rng.choice([-1, 1], n) * 2.0 ** rng.uniform(limits.minexp, limits.maxexp - 1, n),
            rng.choice([-1, 1], n) * rng.choice(extremes, n),
            np.full(n, np.nan),
            rng.integers(100, size=n),
        ]
    ).astype(dtype)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X


class Case:
    def __init__(self, dtype, order):
        rng, self.X = np.random.default_rng(1), np.asarray(make_edge_case_matrix(dtype), order=order)
        with np.errstate(over="raise"):
            self.edges = choose_bin_edges(np.sort(self.X[::31].T), np.array([0] * 6 + [100]), N_BINS)
        rows = rng.permutation(len(self.X)).astype(np.int32)
        self.samples = SampleStatistics(
            HOST_OPS, GrowthParameters("gini", 2), rows, Frontier(Entries(rows), *[SIZES] * 4)
        )
        self.features = np.array([rng.permutation(self.X.shape[1]) for _ in SIZES])
        self.channel, self.weights = rng.integers(2, size=len(rows)), rng.integers(9, size=len(rows))

    def build_histograms(self, kernels):
        """Return the weights by channel, and the row counts."""
        sums = np.zeros((3, *self.features.T.shape, N_BINS + 1), np.int64)
        accumulators = [Accumulator(self.channel, self.weights, sums[:2]), Accumulator(None, None, sums[2:])]
        kernels.add_to_bins(self.samples, self.features, self.edges, accumulators)
        return sums

    def select_entries(self, kernels, feature):
        limits = (edges[feature][:, LIVE_CODES].ravel() for edges in (self.edges.low, self.edges.high))
        offsets = np.arange(len(SIZES) + 1) * len(LIVE_CODES)
        return kernels.select_entries(self.samples, feature, Subdivision(None, *limits, None), offsets)


@pytest.fixture(params=[(np.float32, "C"), (np.float64, "F")], ids=["float32", "float64"])
def case(request):
    return Case(*request.param)


def test_array_api_kernels_match_brute_force(case):
    kernels, rows, node = create_partition_kernels(case.X, False), case.samples.rows, case.samples.node
    actual = case.build_histograms(kernels)
    expected = np.zeros_like(actual)
    for rank, feature in enumerate(case.features.T):
        values = case.X[rows, feature[node]].astype(np.float64)
        assert_array_equal(kernels.read_values(case.samples, feature), values)
        code = np.where(
            np.isnan(values), N_BINS, (case.edges.high[feature[node]] < values[:, None]).sum(axis=1)
        )
        np.add.at(expected, (case.channel, rank, node, code), case.weights)
        np.add.at(expected, (2, rank, node, code), 1)
        non_missing = np.flatnonzero(code < N_BINS)
        assert (case.edges.low[feature[node[non_missing]], code[non_missing]] <= values[non_missing]).all()

        entries, selected_values, ranges = case.select_entries(kernels, feature)
        assert_array_equal(entries, np.flatnonzero(np.isin(code, LIVE_CODES)))
        assert_array_equal(selected_values, values[entries])
        assert_array_equal(
            ranges, node[entries] * len(LIVE_CODES) + np.searchsorted(LIVE_CODES, code[entries])
        )
    assert_array_equal(actual, expected)


def test_compiled_kernels_match_array_api_kernels(case):
    compiled, reference = (create_partition_kernels(case.X, use_compiled) for use_compiled in (True, False))
    assert type(compiled) is not type(reference)
    assert_array_equal(case.build_histograms(compiled), case.build_histograms(reference))
    for feature in case.features.T:
        actual, expected = (
            [kernels.read_values(case.samples, feature), *case.select_entries(kernels, feature)]
            for kernels in (compiled, reference)
        )
        for arrays in zip(actual, expected, strict=True):
            assert_array_equal(*arrays, strict=True)
