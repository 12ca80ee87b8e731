"""Every path of the Numba predictor matches the Array API predictor bit for bit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from xptree import C45Classifier, ExtraTreesClassifier, ID3Classifier, RandomForestRegressor
from xptree.backends.array_api.predict import ArrayApiPredictor
from xptree.backends.numba.predict import packing, predictor, sparse
from xptree.estimators import prediction_mixins
from xptree.threads import ThreadPool
from xptree.tree import LEAF, Tree
from xptree.tree.model import compute_first_child

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(30, axis=1)[:, ::30],
}
EXTREMES = [0.0, 1e-60, 1e-45, 0.1, 1.0, 1 + 2**-30, 2.0**24 + 1, 3.4028235e38, 1e300, np.inf]
EXTREMES += [-value for value in EXTREMES]


def assert_same_predictions(trees, X, n_threads=1):
    compiled, reference = predictor.NumbaPredictor(trees), ArrayApiPredictor(trees)
    dense = X.toarray() if isinstance(X, csr_array) else X
    with ThreadPool(n_threads) as thread_pool:
        for method in "find_leaves", "predict_mean":
            expected = getattr(reference, method)(dense, ThreadPool(1))
            for n_rows in 1, 63, X.shape[0]:
                assert_array_equal(
                    getattr(compiled, method)(X[:n_rows], thread_pool), expected[:n_rows], strict=True
                )


def make_tree(rng, is_internal, n_features, width=1, thresholds=None):
    """Return a binary tree whose first breadth-first nodes are splits where `is_internal`, else leaves."""
    is_internal = np.append(is_internal, np.zeros(1 + 2 * is_internal.sum() - len(is_internal), bool))
    n_nodes, n_children = len(is_internal), 2 * is_internal.astype(np.int32)
    first_child, weight = compute_first_child(n_children), np.ones(n_nodes)
    for node in np.flatnonzero(is_internal):
        weight[first_child[node] : first_child[node] + 2] = weight[node] / 2
    threshold = rng.normal(0, 0.3, n_nodes) if thresholds is None else rng.choice(thresholds, n_nodes)
    one_hot = np.eye(width)[rng.integers(width, size=n_nodes)]
    return Tree(
        feature=np.where(is_internal, rng.integers(n_features, size=n_nodes), LEAF).astype(np.int32),
        threshold=np.where(is_internal, threshold, np.nan),
        n_children=n_children,
        first_child=first_child,
        missing_branch=rng.integers(2, size=n_nodes, dtype=np.int32) * is_internal,
        n_levels=np.zeros(n_nodes, np.int32),
        levels=np.zeros(0, np.int32),
        level_branch=np.zeros(0, np.int32),
        n_rows=np.ones(n_nodes, np.int32),
        weight=weight,
        value=np.where(rng.random((n_nodes, 1)) < 0.5, one_hot, rng.normal(size=(n_nodes, width))),
        impurity=np.zeros(n_nodes),
    )


def make_forest(rng, n_features, width=1, thresholds=None):
    """Return a single leaf, a complete tree, a chain and unbalanced trees."""
    shapes = [np.zeros(1, bool), np.ones(127, bool), np.r_[True, np.tile([True, False], 150)]]
    shapes += [np.r_[np.ones(15, bool), rng.random(300) < 0.7] for _ in range(17)]
    return [make_tree(rng, is_internal, n_features, width, thresholds) for is_internal in shapes]


def make_rows(rng, shape, dtype):
    return np.where(rng.random(shape) < 0.1, np.nan, rng.normal(size=shape)).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n_features", "width"), [(3, 1), (9, 2), (29, 5), (100, 3), (5, 70), (1500, 2)])
def test_random_forests(dtype, layout, n_features, width):
    rng = np.random.default_rng(n_features)
    X = LAYOUTS[layout](make_rows(rng, (150, n_features), dtype))
    assert_same_predictions(make_forest(rng, n_features, width), X)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_at_and_adjacent_to_extreme_thresholds(dtype):
    rng = np.random.default_rng(0)
    with np.errstate(over="ignore", under="ignore"):
        extremes = np.array(EXTREMES).astype(dtype)
        neighbors = [np.nextafter(extremes, np.full_like(extremes, limit)) for limit in (-np.inf, np.inf)]
    values = np.concatenate([extremes, *neighbors, np.array([np.nan, -np.nan], dtype)])
    assert_same_predictions(make_forest(rng, 4, thresholds=EXTREMES), rng.choice(values, (500, 4)))


def test_trees_too_large_for_narrow_nodes_or_one_group():
    rng = np.random.default_rng(0)
    trees = [make_tree(rng, np.ones(n_internal, bool), 6, 3) for n_internal in (7, 70_000, 500)]
    assert packing.pack_trees(trees, is_wide=False)[1]
    assert_same_predictions(trees, make_rows(rng, (1100, 6), "f4"))


def test_threads_process_many_chunks(monkeypatch):
    monkeypatch.setattr(predictor, "MIN_THREAD_VISITS", 1000)
    monkeypatch.setattr(predictor, "MAX_CALL_VISITS", 20_000)
    rng = np.random.default_rng(0)
    assert_same_predictions(make_forest(rng, 5, 2), make_rows(rng, (1000, 5), "f4"), n_threads=3)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("density", [0.01, 0.5])
@pytest.mark.parametrize("max_bytes", [5000, 1 << 24])
def test_sparse_rows_in_several_blocks(monkeypatch, dtype, density, max_bytes):
    monkeypatch.setattr(predictor, "MAX_CALL_VISITS", 20_000)
    monkeypatch.setattr(sparse, "MAX_BLOCK_BYTES", max_bytes)
    rng = np.random.default_rng(0)
    X = np.where(rng.random((200, 90)) < density, make_rows(rng, (200, 90), dtype), 0)
    assert_same_predictions(make_forest(rng, 60), csr_array(X))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("base_words", [0, 1 << 20])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(3, category_guard=False),
        ExtraTreesClassifier(3, category_guard=False),
        ID3Classifier(category_guard=False),
        C45Classifier(pruning=False),
    ],
    ids=repr,
)
def test_splits_on_few_and_many_categories(monkeypatch, dtype, base_words, model):
    monkeypatch.setattr(packing, "BASE_WORDS", base_words)
    monkeypatch.setattr(packing, "WORDS_PER_CATEGORY", 0)
    rng = np.random.default_rng(0)
    counts = 2, 5, 62, 63, 300
    X = np.column_stack([rng.integers(count, size=1200) for count in counts] + [rng.integers(9, size=1200)])
    y = sum(rng.normal(size=300)[column] for column in X.T) + 3 * (X[:, 1] % 2) > 1.5
    X = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    frame = pd.DataFrame({f"x{i}": pd.Categorical(X[:, i]) for i in range(len(counts))}).assign(n=X[:, -1])
    model.set_params(kernels="portable", **({"random_state": 0} if hasattr(model, "n_estimators") else {}))
    model.fit(frame[:500], y[:500])
    assert any(len(tree.levels) for tree in model._predictors_.trees)
    assert_same_predictions(model._predictors_.trees, model.schema_.read(frame).astype(dtype))


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_classes_are_predicted_in_batches(monkeypatch, convert):
    rng = np.random.default_rng(0)
    X, y = rng.random((100, 3)), rng.integers(5, size=100)
    model = ExtraTreesClassifier(3, max_depth=3, kernels="portable", random_state=0).fit(X, y)
    expected = model.predict_proba(X).argmax(axis=1)
    monkeypatch.setattr(prediction_mixins, "BATCH_PROBABILITIES", 35)
    assert_array_equal(model.set_params(kernels="tuned").predict(convert(X)), expected)
