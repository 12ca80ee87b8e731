"""The CUDA kernels give NumPy's model, on the emulator and on a GPU if there is one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support.gpu_cases import (
    assert_matches_numpy,
    cuda_backends,
    make_clustered_table,
    make_gpu_table,
    make_weights,
    record_cuda_fits,
)
from xptree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ID3Classifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from xptree.backends.cuda import binning, limits, specialization
from xptree.backends.cuda.compiler import driver

pytestmark = cuda_backends
CATEGORICAL = {"categorical_features": [5, 6], "category_guard": False}
CRITERIA = [("gini", 2), ("entropy", 2), ("gini", 5), ("entropy", 5), ("squared_error", 0), ("poisson", 0)]


def create_tree(class_count, **parameters):
    return (DecisionTreeClassifier if class_count else DecisionTreeRegressor)(random_state=0, **parameters)


def create_forest(class_count, tree_count=2, **parameters):
    estimator_class = RandomForestClassifier if class_count else RandomForestRegressor
    return estimator_class(tree_count, random_state=0, **parameters)


@pytest.mark.parametrize("splitter", ["best", "random", "hist"])
@pytest.mark.parametrize("weights", [None, "integer", "fractional"])
@pytest.mark.parametrize(("criterion", "class_count"), CRITERIA)
def test_criteria_weights_and_splitters(backend, criterion, class_count, weights, splitter):
    X, y = make_gpu_table(class_count, dtype=np.float64 if weights else np.float32)
    model = create_forest(class_count, criterion=criterion, splitter=splitter, max_features=3, **CATEGORICAL)
    assert_matches_numpy(backend, model, X, y, make_weights(weights, len(y)))


@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize(
    "limit",
    [
        {"min_samples_leaf": 7},
        {"min_samples_split": 40},
        {"min_weight_fraction_leaf": 0.05},
        {"min_impurity_decrease": 0.002},
        {"max_leaf_nodes": 23},
        {"max_features": 1},
        {"max_depth": 1},
    ],
    ids=lambda limit: next(iter(limit)),
)
def test_limits_on_growth(backend, limit, class_count):
    X, y = make_gpu_table(class_count)
    assert_matches_numpy(
        backend, create_tree(class_count, **limit, **CATEGORICAL), X, y, np.full(len(y), 0.1)
    )
    assert_matches_numpy(backend, create_forest(class_count, **{"max_depth": 6} | limit), X, y)


@pytest.mark.parametrize(
    "options",
    [
        {"max_purity": 0.8},
        {"class_weight": "balanced"},
        {"class_weight": "balanced_subsample"},
        {"class_weight": {0: 0.0, 1: 3.0}},
        {"max_samples": 0.1},
        {"max_samples": 3.0},
        {"bootstrap": False},
        {"splitter": "hist", "binning": "uniform", "max_bins": 20},
        CATEGORICAL | {"category_guard": True},
    ],
    ids=str,
)
def test_forest_options(backend, options):
    X, y = make_gpu_table(3)
    assert_matches_numpy(
        backend, create_forest(3, max_depth=7, **options), X, y, make_weights("integer", len(y))
    )


@pytest.mark.parametrize("class_count", [0, 3])
def test_out_of_bag_results(backend, class_count):
    X, y = make_gpu_table(class_count, 600)
    model = create_forest(class_count, 25, max_depth=3, oob_score=True)
    actual, expected = assert_matches_numpy(backend, model, X, y, make_weights("integer", len(y)))
    assert actual.oob_score_ == expected.oob_score_
    name = "oob_decision_function_" if class_count else "oob_prediction_"
    assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)


@pytest.mark.parametrize(("class_count", "depth"), [(40, 5), (1000, 2)])
def test_many_classes(backend, class_count, depth):
    """With 1,000 classes a histogram does not fit in shared memory."""
    X, y = make_gpu_table(class_count, 3000)
    assert_matches_numpy(backend, create_tree(class_count, max_depth=depth, categorical_features=[5]), X, y)


@pytest.mark.parametrize("class_count", [0, 2])
def test_nodes_of_many_tiles_with_long_live_runs(backend, class_count):
    X, y = make_clustered_table(class_count)
    assert_matches_numpy(backend, create_tree(class_count, max_depth=4), X, y)


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("class_count", [0, 3])
def test_more_categories_than_rows_in_a_node(backend, class_count, splitter):
    X, y = make_gpu_table(class_count)
    X[:, 6] = np.argsort(np.argsort(y + X[:, 3])) // 2
    model = create_tree(class_count, splitter=splitter, max_depth=6, **CATEGORICAL)
    assert_matches_numpy(backend, model, X, y)


@pytest.mark.parametrize("max_features", [None, 40, 2])
def test_more_features_than_lanes(backend, max_features):
    """Most features are constant, so a node needs several rounds of draws."""
    X, y = make_gpu_table(2, 700)
    wide = np.zeros((len(y), 75), np.float32)
    wide[:, 4::11] = X
    assert_matches_numpy(backend, create_forest(2, 1, max_features=max_features, max_depth=8), wide, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("splitter", ["best", "random", "hist"])
def test_extreme_values(backend, splitter, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    magnitudes = np.array(
        [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, 1, info.max, np.inf, np.nan],
        dtype,
    )
    X = random.choice(magnitudes, (600, 3)) * random.choice(np.array([-1, 1], dtype), (600, 3))
    X[:, 2] = 1 + info.eps * random.integers(0, 50, 600)
    assert_matches_numpy(backend, create_tree(2, splitter=splitter), X, random.integers(0, 2, 600))


def test_every_split_ties(backend):
    X = np.repeat(make_gpu_table(2, 400)[0], 2, axis=0)
    assert_matches_numpy(backend, create_tree(2, max_depth=12), X, np.arange(len(X)) % 2)


@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::-1, ::2], np.s_[:1, :], np.s_[:, :1]], ids=str)
def test_strided_tables(backend, view):
    X, y = make_gpu_table(0, 500)
    model, device_table = create_tree(0, max_depth=5), backend.move_input(X.T).T[view]
    expected = clone(model).set_params(kernels="portable").fit(X[view], y[view[0]])
    with record_cuda_fits() as fits:
        model.fit(device_table, y[view[0]])
    assert fits
    assert_array_equal(model.predict(device_table).get(), expected.predict(X[view]))


def test_download_in_chunks(backend, monkeypatch):
    monkeypatch.setattr("xptree.backends.cuda.download.CHUNK_BYTES", 1000)
    assert_matches_numpy(backend, create_forest(3, **CATEGORICAL), *make_gpu_table(3))


def test_64_bit_sort_keys(backend, monkeypatch):
    choose = specialization.choose_constants
    monkeypatch.setattr(specialization, "choose_constants", lambda *flags: choose(*flags[:-1], True))
    assert_matches_numpy(backend, create_tree(2), *make_gpu_table(2))


def test_64_bit_integer_columns(backend, monkeypatch):
    """Their thresholds are computed on the host."""
    X, y = make_gpu_table(2, 500)
    frame = pd.DataFrame({"id": np.argsort(np.argsort(X[:, 0])) + 2**60, "x": X[:, 1]})
    expected = create_forest(2, 25, kernels="portable", max_depth=4, oob_score=True).fit(frame, y)
    monkeypatch.setattr(
        "xptree.estimators.fit_inputs.move_to_device", lambda values, _: backend.move_input(values)
    )
    with record_cuda_fits() as fits:
        actual = clone(expected).set_params(kernels="tuned").fit(frame, y)
    assert fits
    assert actual.schema_ == expected.schema_
    assert_array_equal(actual.oob_decision_function_, expected.oob_decision_function_)


@pytest.mark.parametrize("options", [{}, CATEGORICAL, {"splitter": "random"}], ids=str)
def test_smallest_batches_and_waves(backend, monkeypatch, options):
    """With no free memory, each batch is one tree, each wave one rank, and each sort one column."""
    monkeypatch.setattr(driver, "get_free_bytes", lambda _: 1)
    assert_matches_numpy(
        backend, create_forest(3, 3, max_features=4, max_depth=7, **options), *make_gpu_table(3)
    )


def test_wave_is_halved_when_live_keys_do_not_fit(backend, monkeypatch):
    monkeypatch.setattr("xptree.backends.cuda.search.count_bin_bytes", lambda *_: 0)
    monkeypatch.setattr(driver, "get_free_bytes", lambda _: int(2000 / limits.SEARCH_MEMORY_FRACTION))
    X, y = make_gpu_table(2)
    assert_matches_numpy(backend, create_tree(2, max_depth=4), X, np.random.default_rng(0).permutation(y))


def test_frequent_values_are_not_gathered(backend, monkeypatch):
    monkeypatch.setattr(binning, "MAX_SORTED_VALUES", 9 * 20_000)
    random = np.random.default_rng(0)
    X = (random.normal(size=(20_000, 10)) * (random.random((20_000, 10)) < 0.05)).astype(np.float32)
    y = X[:, :4].sum(axis=1) + 0.3 * random.normal(size=len(X)) > 0
    model, _ = assert_matches_numpy(backend, create_tree(2, max_depth=3), X, y)
    assert model.fit_profile_.to_dict()["live_share"][:3].max() < 0.02


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (C45Classifier(categorical_features=[5, 6]), 3),
        (ID3Classifier(max_depth=3, **CATEGORICAL), 3),
        (create_tree(3, criterion="gain_ratio", max_depth=3), 3),
        (create_tree(0, criterion="absolute_error", max_depth=3), 0),
        (create_tree(0, monotonic_cst=[1, 0, 0, 0, 0, 0, 0], max_depth=3), 0),
        (ExtraTreesClassifier(2), 1),
    ],
    ids=["C4.5", "ID3", "gain ratio", "absolute error", "monotonic", "one class"],
)
def test_other_options_run_on_the_array_api_kernels(backend, model, class_count):
    assert_matches_numpy(backend, model, *make_gpu_table(class_count, 300), uses_cuda=False)
