"""The compiled search must not depend on the capacities of its buffers, or on the number of threads."""

import threading

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from support.equality import assert_same_model
from xptree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from xptree.backends.numba import binned_data
from xptree.backends.numba.backend import kernels, workspace
from xptree.backends.numba.backend.scheduler import SubtreeScheduler
from xptree.backends.numba.backend.workspace import create_job
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.kernels.types import Entries, Frontier


def make_table(n_features, n_rows=3000):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(n_rows, n_features))
    X[:, 1::4] = rng.integers(0, 30, (n_rows, len(range(1, n_features, 4))))
    signal = np.sin(X).sum(axis=1) + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, signal, list(range(1, n_features, 4))


@pytest.mark.parametrize("n_features", [5, 9, 13, 22])
@pytest.mark.parametrize("kept_bins", [7_000, 13_000, 40_000])
@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_reused_root_histograms_match_portable(monkeypatch, estimator, kept_bins, n_features):
    monkeypatch.setattr(workspace, "KEPT_BINS", kept_bins)
    monkeypatch.setattr(workspace, "KEPT_SUMS", kept_bins)
    X, signal, categories = make_table(n_features)
    y = signal if estimator is DecisionTreeRegressor else np.digitize(signal, [-1, 1])
    models = [
        estimator(max_depth=6, categorical_features=categories, category_guard=False, kernels=name)
        for name in ("tuned", "portable")
    ]
    assert_same_model(*(model.fit(X, y) for model in models))


@pytest.mark.parametrize("n_jobs", [2, 3, 7])
def test_shared_nodes_and_row_major_codes_match_portable(monkeypatch, n_jobs):
    monkeypatch.setattr(kernels, "MIN_SHARED_ELEMENTS", 1000)
    monkeypatch.setattr(binned_data, "MAX_CACHED_BYTES", 0)
    X, signal, categories = make_table(13)
    for model in (
        DecisionTreeClassifier(max_depth=9),
        RandomForestClassifier(n_jobs + 1, max_depth=9, random_state=0),
    ):
        model.set_params(categorical_features=categories, category_guard=False)
        portable = type(model)(**model.get_params() | {"kernels": "portable"}).fit(X, signal > 0)
        assert_same_model(model.set_params(kernels="tuned", n_jobs=n_jobs).fit(X, signal > 0), portable)


def make_models(max_features):
    options = {"max_features": max_features, "min_samples_leaf": 1 + (max_features == 2), "random_state": 0}
    return [
        RandomForestClassifier(2, **options),
        RandomForestRegressor(2, **options),
        ExtraTreesClassifier(2, **options),
    ]


@pytest.mark.parametrize(
    ("compresses", "exclusive_bytes", "arena_bytes"),
    [(False, 1 << 22, 1 << 23), (True, 1 << 22, 1 << 23), (True, 5_000, 1 << 23), (True, 1 << 22, 40_000)],
)
@pytest.mark.parametrize("max_features", [2, 9])
def test_exclusive_blocks_match_portable(monkeypatch, compresses, exclusive_bytes, arena_bytes, max_features):
    monkeypatch.setattr(workspace, "has_fast_compress", lambda: compresses)
    monkeypatch.setattr(workspace, "MAX_EXCLUSIVE_BYTES", exclusive_bytes)
    monkeypatch.setattr(workspace, "ARENA_BYTES", arena_bytes)
    X, signal, categories = make_table(9, 1500)
    # A heavy tail gives unbalanced splits, and a binary feature becomes constant at a small depth.
    X[:, 0], X[:, 2] = np.exp(4 * X[:, 0]), X[:, 2] > 1
    weights = None if max_features == 2 else np.random.default_rng(0).random(len(X))
    for model in make_models(max_features):
        y = np.digitize(signal, [-1, 0, 1]) if is_classifier(model) else signal
        model.set_params(categorical_features=categories, category_guard=False)
        tuned, portable = (clone(model).set_params(kernels=name) for name in ("tuned", "portable"))
        assert_same_model(tuned.fit(X, y, weights), portable.fit(X, y, weights))


@pytest.mark.parametrize("n_classes", [0, 2, 5])
def test_distinct_values_with_equal_codes_match_portable(n_classes):
    rng = np.random.default_rng(n_classes)
    X = rng.integers(0, 4, (2000, 3)) + rng.integers(0, 3000, (2000, 3)) * 1e-13
    X[rng.random(X.shape) < 0.1] = np.nan
    y = rng.integers(0, n_classes, len(X)) if n_classes else rng.normal(size=len(X))
    estimator = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    assert_same_model(*(estimator(kernels=name).fit(X, y) for name in ("tuned", "portable")))


def test_workspace_created_for_a_later_tree_matches_portable(monkeypatch):
    run_worker, schedulers = SubtreeScheduler.run_worker, []

    def run_on_one_thread(scheduler, *arguments):
        schedulers.append(scheduler)
        if (scheduler is schedulers[0]) == (threading.current_thread() is threading.main_thread()):
            run_worker(scheduler, *arguments)

    monkeypatch.setattr(SubtreeScheduler, "run_worker", run_on_one_thread)
    X, signal, _ = make_table(13)
    models = [
        DecisionTreeClassifier(ccp_alpha="cv", n_jobs=2, kernels=name) for name in ("tuned", "portable")
    ]
    assert_same_model(*(model.set_params(max_depth=4, random_state=0).fit(X, signal > 0) for model in models))
    assert schedulers.count(schedulers[0]) == 2


@pytest.mark.parametrize("is_broadcast", [False, True])
def test_job_features_are_padded_for_a_vector_load(is_broadcast):
    """The random splitter read up to 28 bytes past the last node's features."""
    features = np.broadcast_to(np.arange(3, dtype=np.int32), (2, 3))
    frontier = Frontier(Entries(np.arange(2, dtype=np.int32)), *np.ones((3, 2), np.int64), np.ones(2))
    stored = create_job(frontier, features if is_broadcast else features.copy()).arrays["features"]
    expected = [0, 1, 2] * (1 if is_broadcast else 2)
    assert stored.dtype == np.int32 and stored[: len(expected)].tolist() == expected
    assert len(stored) >= len(expected) - 1 + LANES
