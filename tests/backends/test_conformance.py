"""Each compiled growth kernel, on the inputs that the Array API definition received during a real fit."""

from copy import deepcopy
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import xptree
from support.gpu_cases import cuda_backends, make_gpu_table, make_weights
from xptree.array_ops import HOST_OPS
from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.backends.array_api.binning import compute_rank_codes
from xptree.backends.cuda.backend import CudaBackend
from xptree.backends.cuda.specialization import specialize_fit
from xptree.backends.numba.backend.kernels import NumbaKernels
from xptree.backends.numba.binned_data import BinnedData
from xptree.growth.node_store import NodeStore
from xptree.growth.profile import Profile
from xptree.growth.sample import Sample
from xptree.growth.search_backend import GrowthOptions, SearchBackend
from xptree.kernels.statistics import compute_statistics
from xptree.kernels.types import NO_LIMIT
from xptree.threads import ThreadPool
from xptree.tree import LEAF
from xptree.tree.model import FIELDS

CATEGORIES = {"categorical_features": [5, 6], "category_guard": False}
CASES = {
    "binary": (xptree.DecisionTreeClassifier(**CATEGORIES), 2, None),
    "multiclass": (xptree.DecisionTreeClassifier(criterion="entropy", **CATEGORIES), 5, "fractional"),
    "regression": (xptree.DecisionTreeRegressor(min_samples_leaf=3, **CATEGORIES), 0, "integer"),
    "random": (xptree.ExtraTreeClassifier(max_features=None, **CATEGORIES), 3, None),
    "many_classes": (xptree.DecisionTreeClassifier(), 15, None),
    "sampled_features": (xptree.DecisionTreeClassifier(max_features=2, **CATEGORIES), 2, None),
    "poisson": (xptree.DecisionTreeRegressor(criterion="poisson"), 0, None),
    "absolute_error": (xptree.DecisionTreeRegressor(criterion="absolute_error"), 0, None),
    "monotonic": (xptree.DecisionTreeRegressor(monotonic_cst=[0, 0, 1, -1, 0, 0, 0]), 0, None),
    "outputs": (xptree.DecisionTreeClassifier(), 3, None),
    "sparse": (xptree.DecisionTreeClassifier(), 2, None),
    "id3": (xptree.ID3Classifier(**CATEGORIES), 3, None),
    "c45": (xptree.C45Classifier(pruning=False, categorical_features=[5, 6]), 3, None),
}
CUDA_CASES = list(CASES)[:4]
SPLIT_FIELDS = "feature", "n_children", "n_categories", "missing_branch"
all_cases = pytest.mark.parametrize("case", CASES)


@cache
def record_fit(case):
    """Return a portable fit's `data` and `params`, and the arguments of its calls of `find_splits`."""
    model, class_count, weights = CASES[case]
    X, y = make_gpu_table(class_count)
    X = csr_array(np.where(X > 0.5, X, 0)) if case == "sparse" else X
    y = np.column_stack([y, X[:, 0] > 0]) if case == "outputs" else y
    fit, find_splits = SimpleNamespace(calls=[]), ArrayApiKernels.find_splits

    def record_call(kernels, *arguments):
        fit.data, fit.params = kernels.data, kernels.params
        fit.calls.append(deepcopy(arguments))
        return find_splits(kernels, *arguments)

    options = {"random_state": 0} if "random_state" in model.get_params() else {}
    with patch.object(ArrayApiKernels, "find_splits", record_call):
        model.set_params(kernels="portable", max_depth=7, **options).fit(X, y, make_weights(weights, len(y)))
    assert len(fit.calls) >= 4
    return fit


def create_kernels(case):
    """Return the Numba kernels and their definition."""
    fit = record_fit(case)
    return [kernels(fit.data, fit.params, ThreadPool(1)) for kernels in (NumbaKernels, ArrayApiKernels)]


def list_categories(nodes):
    records = nodes.records
    ranges = zip(records["first_category"], records["n_categories"], strict=True)
    return [nodes.categories[start : start + count].tolist() for start, count in ranges]


def grow_from_root(kernels, case, grow_subtrees):
    """Return the unordered nodes of the tree, grown in one call or level by level."""
    root = record_fit(case).calls[0][0]
    store = NodeStore(kernels.ops)
    if grow_subtrees:
        store.add_subtrees(np.array([store.reserve(1)]), kernels.grow_subtrees(root, lambda _: None))
        return store.close(1)
    backend = SearchBackend(kernels, GrowthOptions(Profile()))
    pending = [backend.register_roots(root, 0, int(root.sizes[0]))]
    while pending:
        level = pending.pop()
        splits = backend.find_splits(level, backend.compute_node_statistics(level), None)
        pending += backend.partition_entries(level, splits) if splits.split_entry_count else []
    return backend.node_store.close(1)


def assert_same_arrays(actual, expected):
    for name, *pair in zip(FIELDS, actual.fields, expected.fields, strict=True):
        assert_array_equal(*pair, err_msg=name)
    for pair in zip(actual.numeric_splits, expected.numeric_splits, strict=True):
        assert_array_equal(*pair)
    assert_array_equal(actual.depth_counts, expected.depth_counts)


def sort_by_definition(case, codes):
    """Yield, per feature, the differences of `codes` and of the definition's codes, in the latter's order."""
    fit = record_fit(case)
    expected = compute_rank_codes(HOST_OPS, fit.data, fit.params, ThreadPool(1)).codes
    for feature, order in enumerate(expected.argsort(axis=0).T):
        yield np.diff(codes[order, feature].astype(np.int64)), np.diff(expected[order, feature])


@pytest.mark.parametrize("case", ["binary", "random"])
def test_numba_binning(case):
    """Different values may share a code, but equal values must, and no order is reversed."""
    fit = record_fit(case)
    binned = BinnedData(fit.data, fit.params, ThreadPool(1))
    row_count, feature_count = fit.data.values.shape
    codes = binned.codes[: feature_count * binned.stride].reshape(feature_count, -1)[:, :row_count].T
    for actual, expected in sort_by_definition(case, codes):
        assert (actual >= 0).all() and not actual[expected == 0].any()
        assert np.count_nonzero(actual) > 0.5 * np.count_nonzero(expected)


@pytest.mark.parametrize("draw_count", [1, 700, 5000])
def test_numba_draw_counts(draw_count):
    seeds = np.array([0, -5, 2**62])
    actual, expected = (kernels.draw_counts(seeds, draw_count, 1000) for kernels in create_kernels("binary"))
    np.testing.assert_equal(actual, expected)


@all_cases
def test_numba_node_statistics(case):
    compiled, definition = create_kernels(case)
    for frontier, *_ in record_fit(case).calls:
        actual, expected = (kernels.compute_node_statistics(frontier) for kernels in (compiled, definition))
        assert_array_equal(actual.records["n_rows"], expected.records["n_rows"])
        actual, expected = (
            compute_statistics(nodes, definition.params, definition.data.weighted)
            for nodes in (actual, expected)
        )
        for name in "dequantized_weight", "dequantized_impurity", "dequantized_value":
            assert_array_equal(getattr(actual, name), getattr(expected, name), name)


@pytest.mark.parametrize("case", ["binary", "multiclass", "id3", "c45"])
def test_numba_score_features(case):
    compiled, definition = create_kernels(case)
    features = definition.data.features
    for frontier, nodes, _ in record_fit(case).calls:
        arguments = frontier, nodes, np.tile(features, (len(frontier.sizes), 1))
        actual, expected = (kernels.score_features(*arguments) for kernels in (compiled, definition))
        is_valid = np.isfinite(expected.gain)
        assert_allclose(actual.gain, expected.gain, atol=1e-12)
        assert_allclose(actual.split_information[is_valid], expected.split_information[is_valid], atol=1e-12)
        assert_array_equal(actual.n_thresholds[is_valid], expected.n_thresholds[is_valid])


@all_cases
def test_numba_find_splits(case):
    compiled, definition = create_kernels(case)
    for arguments in record_fit(case).calls:
        actual, actual_branches = compiled.find_splits(*deepcopy(arguments))
        expected, expected_branches = definition.find_splits(*deepcopy(arguments))
        is_split = expected.records["feature"] != LEAF
        is_numeric = is_split & (expected.records["n_categories"] == 0)
        for name in SPLIT_FIELDS:
            assert_array_equal(actual.records[name], expected.records[name], name)
        for name in "left_value", "right_value":
            assert_array_equal(actual.records[name][is_numeric], expected.records[name][is_numeric], name)
        assert list_categories(actual) == list_categories(expected)
        is_in_split = is_split.repeat(arguments[0].sizes)
        assert_array_equal(actual_branches[is_in_split], expected_branches[is_in_split])


@all_cases
def test_numba_partition_entries(case):
    compiled, definition = create_kernels(case)
    for arguments in record_fit(case).calls:
        nodes, branches = definition.find_splits(*deepcopy(arguments))
        actual, expected = (
            list(kernels.partition_entries(arguments[0], nodes, branches, NO_LIMIT))
            for kernels in (compiled, definition)
        )
        np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("c45", "monotonic")])
def test_numba_grow_subtrees(case):
    """C4.5 has no subtree kernel, and monotonic values are clipped after growth."""
    compiled, definition = create_kernels(case)
    assert_same_arrays(
        definition.build_tree_arrays(grow_from_root(compiled, case, grow_subtrees=True)),
        definition.build_tree_arrays(grow_from_root(definition, case, grow_subtrees=False)),
    )


@all_cases
def test_numba_build_tree_arrays(case):
    compiled, definition = create_kernels(case)
    nodes = grow_from_root(definition, case, grow_subtrees=False)
    actual, expected = (kernels.build_tree_arrays(deepcopy(nodes)) for kernels in (compiled, definition))
    # The caller computes the thresholds of the listed splits.
    for arrays in actual, expected:
        arrays.fields[FIELDS.index("threshold")][arrays.numeric_splits.nodes] = 0
    assert_same_arrays(actual, expected)


def iterate_cuda_levels(backend, case):
    """Yield, per depth, the (backend, frontier, statistics, splits) of CUDA and of the definition."""
    fit = record_fit(case)
    data = fit.data._replace(
        values=backend.to_device(fit.data.values), target=backend.to_device(fit.data.target)
    )
    cuda = CudaBackend(
        data, fit.params, ThreadPool(1), specialize_fit(data, fit.params), needs_neighbors=True
    )
    backends = cuda, SearchBackend(create_kernels(case)[1], GrowthOptions(Profile()))
    root = fit.calls[0][0]
    frontiers = [
        grower.create_roots([Sample(*root.entries).to_device(grower.ops)], root.seeds, None)
        for grower in backends
    ]
    for _ in range(4):
        levels = []
        for grower, frontier in zip(backends, frontiers, strict=True):
            statistics = grower.compute_node_statistics(frontier)
            splits = grower.find_splits(frontier, statistics, None)
            levels.append(
                SimpleNamespace(backend=grower, frontier=frontier, statistics=statistics, splits=splits)
            )
        yield levels
        frontiers = [next(level.backend.partition_entries(level.frontier, level.splits)) for level in levels]


@cuda_backends
def test_cuda_binning(backend):
    table = next(iterate_cuda_levels(backend, "binary"))[0].splits.level.table
    codes = backend.to_host(table.codes).reshape(-1, table.code_stride)
    for actual, expected in sort_by_definition("binary", codes):
        assert_array_equal(np.sign(actual), np.sign(expected))


@cuda_backends
@pytest.mark.parametrize("case", CUDA_CASES)
def test_cuda_node_statistics(backend, case):
    for cuda, definition in iterate_cuda_levels(backend, case):
        expected = compute_statistics(definition.statistics, cuda.backend.params, cuda.backend.data.weighted)
        assert_array_equal(backend.to_host(cuda.statistics.weights), expected.dequantized_weight)
        assert_array_equal(backend.to_host(cuda.statistics.impurities), expected.dequantized_impurity)
        assert_array_equal(backend.to_host(cuda.statistics.values), expected.dequantized_value.ravel())


@cuda_backends
@pytest.mark.parametrize("case", CUDA_CASES)
def test_cuda_find_splits(backend, case):
    for levels in iterate_cuda_levels(backend, case):
        assert_array_equal(*(level.backend.get_split_nodes(level.splits) for level in levels))
        assert levels[0].splits.split_entry_count == levels[1].splits.split_entry_count > 0


@cuda_backends
@pytest.mark.parametrize("case", CUDA_CASES)
def test_cuda_partition_entries(backend, case):
    """A node's entries may be in any order on the GPU. Equal children also prove equal splits."""
    for cuda, definition in iterate_cuda_levels(backend, case):
        expected = definition.frontier.frontier
        rows = backend.to_host(cuda.frontier.entries.packed).astype(np.int32)
        ranges = zip(backend.to_host(cuda.frontier.starts), backend.to_host(cuda.frontier.sizes), strict=True)
        actual_rows = [np.sort(rows[start : start + size]) for start, size in ranges]
        assert_array_equal(list(map(len, actual_rows)), expected.sizes)
        assert_array_equal(np.concatenate(actual_rows), expected.entries.rows)
        assert_array_equal(backend.to_host(cuda.frontier.seeds), expected.seeds)
