"""Small nodes, which are grown eight at a time, and random thresholds that are compared by code."""

import numpy as np
import pytest
from sklearn.base import is_classifier

from support.equality import assert_tuned_matches_portable
from xptree import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from xptree.backends.numba import binned_data
from xptree.backends.numba.small_nodes import buffers

FORESTS = [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]
CARDINALITIES = [2, 3, 16, 40, 62, 63, 90]


def make_target(model, signal, n_classes=2):
    if not is_classifier(model):
        return signal
    return np.argsort(np.argsort(signal)) * n_classes // len(signal)


def make_mixed_table(n_rows=500):
    """Return categorical features, then a constant, a discrete and a continuous one, and a signal."""
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [
            *(rng.permutation(n_rows) % n for n in CARDINALITIES),
            np.ones(n_rows),
            rng.integers(0, 3, n_rows),
            rng.normal(size=n_rows),
        ]
    )
    signal = np.sin(X).sum(axis=1) + rng.normal(size=n_rows)
    X[:, ::2][rng.random(X[:, ::2].shape) < 0.1] = np.nan
    return X, signal


@pytest.mark.parametrize(
    "options",
    [
        {"max_features": 1},
        {"max_features": None, "min_samples_leaf": 2},
        {"max_features": 3, "max_depth": 7, "min_impurity_decrease": 0.001},
        {"max_features": 9, "min_weight_fraction_leaf": 0.005, "min_samples_split": 5},
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("forest", FORESTS)
def test_full_queue_matches_portable(monkeypatch, forest, is_weighted, options):
    monkeypatch.setattr(buffers, "QUEUE_ROWS", 100)
    X, signal = make_mixed_table()
    model = forest(
        2,
        bootstrap=True,
        categorical_features=list(range(len(CARDINALITIES))),
        category_guard=False,
        **options,
    )
    weights = np.random.default_rng(1).random(len(X)) if is_weighted else None
    assert_tuned_matches_portable(model, X, make_target(model, signal), weights)


@pytest.mark.parametrize("categories", [None, list(range(len(CARDINALITIES)))])
@pytest.mark.parametrize("n_classes", [3, 200])
@pytest.mark.parametrize("forest", [RandomForestClassifier, ExtraTreesClassifier])
def test_small_nodes_with_many_classes_match_portable(forest, n_classes, categories):
    X, signal = make_mixed_table()
    model = forest(1, categorical_features=categories, category_guard=False)
    assert_tuned_matches_portable(model, X, make_target(model, signal, n_classes))


@pytest.mark.parametrize("forest", FORESTS)
def test_small_nodes_without_copied_codes_match_portable(forest):
    X = np.random.default_rng(0).normal(size=(300, 400)).round(2)
    model = forest(2, max_features=2)
    assert_tuned_matches_portable(model, X, make_target(model, X.sum(axis=1)))


def make_shared_code_table(n_rows=3000):
    """Return features in which many distinct values have the same code, and a signal."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(n_rows, 6))
    columns = [
        np.maximum(normal[:, 0], 0),
        np.minimum(normal[:, 1], -0.5),
        np.exp(9 * normal[:, 2]),
        1e4 * (normal[:, 3] > 0) + normal[:, 3] / 100,
        np.where(normal[:, 4] > 1.5, np.nan, normal[:, 4] * 1e30),
        np.where(np.abs(normal[:, 5]) < 1, 0, normal[:, 5]),
    ]
    return np.column_stack(columns), np.tanh(normal).sum(axis=1)


LAYOUTS = {
    "row_major": np.ascontiguousarray,
    "column_major": np.asfortranarray,
    "negative_strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(2, axis=1)[:, 1::2],
    "unaligned": lambda X: np.frombuffer(b"?" + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
}


@pytest.mark.parametrize("cached_bytes", [0, 1 << 30])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("forest", "dtype"), [(ExtraTreesClassifier, "float32"), (ExtraTreesRegressor, "float64")]
)
def test_random_thresholds_within_a_code_match_portable(monkeypatch, forest, dtype, layout, cached_bytes):
    monkeypatch.setattr(binned_data, "MAX_CACHED_BYTES", cached_bytes)
    X, signal = make_shared_code_table()
    model = forest(1, max_features=3)
    assert_tuned_matches_portable(model, LAYOUTS[layout](X.astype(dtype)), make_target(model, signal))
