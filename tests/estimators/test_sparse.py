"""Sparse input gives the same model as the equivalent dense input."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import xptree
from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.tables import REGRESSION, make_target
from xptree import DecisionTreeClassifier, DecisionTreeRegressor


def make_sparse_table(n_rows, target=2, missing=0.02):
    """Return a dense `X` with column densities from 0 to 0.9, both signs, ties and NaN, and its `y`."""
    rng = np.random.default_rng(0)
    X = rng.normal(0.5, 1, (n_rows, 12)).round(1) * (rng.random((n_rows, 12)) < np.linspace(0, 0.9, 12))
    y = make_target(rng, X @ rng.normal(size=12) + rng.normal(0, 0.3, n_rows), target)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


@cpu_backends
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        DecisionTreeClassifier(criterion="gain_ratio", max_depth=4),
        DecisionTreeClassifier(ccp_alpha="cv", max_depth=5, class_weight="balanced"),
        DecisionTreeRegressor(min_samples_leaf=5, max_leaf_nodes=20),
        DecisionTreeRegressor(monotonic_cst=[0] * 10 + [1, -1], max_depth=6),
        DecisionTreeRegressor(criterion="absolute_error", max_depth=4),
        xptree.ExtraTreeRegressor(max_depth=8, random_state=0),
        xptree.ID3Classifier(max_depth=5),
        xptree.RandomForestClassifier(4, random_state=0),
        xptree.ExtraTreesClassifier(4, random_state=0),
    ],
    ids=repr,
)
def test_sparse_model_matches_dense_model(backend, model):
    X, y = make_sparse_table(400, 3 if is_classifier(model) else REGRESSION)
    weight = np.random.default_rng(0).integers(0, 3, 400)
    dense, sparse = (
        PORTABLE.fit(clone(model), X, y, weight),
        backend.fit(clone(model), sp.csc_array(X), y, weight),
    )
    assert_same_model(sparse, dense)
    X[::7, -1] = np.nan
    for method in "predict", "apply":
        assert_array_equal(getattr(sparse, method)(sp.csr_array(X)), getattr(dense, method)(X), strict=True)
    assert sparse.device_ == "cpu"


def test_multi_output_sparse_model_matches_dense_model():
    X, y = make_sparse_table(300, 3)
    y, model = np.column_stack([y, X[:, -1] > 0]), DecisionTreeClassifier(max_depth=5)
    assert_same_model(PORTABLE.fit(model, sp.csr_array(X), y), PORTABLE.fit(clone(model), X, y))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
@pytest.mark.parametrize(
    "sparse_class", [sp.csr_matrix, sp.csc_matrix, sp.coo_array, sp.lil_array, sp.dok_array, sp.bsr_array]
)
def test_all_sparse_formats_and_dtypes_are_supported(sparse_class, dtype):
    X, y = make_sparse_table(60, missing=0)
    X, model = (3 * X).astype(dtype), DecisionTreeClassifier(max_depth=3)
    dense = PORTABLE.fit(clone(model), X, y)
    assert_same_model(PORTABLE.fit(model, sparse_class(X), y), dense)
    assert model.schema_ == dense.schema_
    assert_array_equal(model.predict_proba(sparse_class(X)), dense.predict_proba(X))


def test_duplicate_entries_are_summed_without_modifying_input():
    csr_arrays = np.array([5.0, 1, 1, 0, 3]), np.array([1, 0, 0, 1, 0]), np.array([0, 3, 4, 5])
    X = sp.csr_array(tuple(array.copy() for array in csr_arrays), shape=(3, 2))
    model = DecisionTreeRegressor(kernels="portable").fit(X, [1, 0, 2])
    assert model.predict([[2, 5], [0, 0], [3, 0]]).tolist() == model.predict(X).tolist() == [1, 0, 2]
    for array, original in zip((X.data, X.indices, X.indptr), csr_arrays, strict=True):
        assert_array_equal(array, original)


def test_all_zero_matrix_gives_single_leaf():
    X = sp.csr_array((4, 3), dtype=np.int64)
    assert DecisionTreeRegressor().fit(X, [1, 2, 3, 6]).predict(X).tolist() == [3] * 4


def test_oob_quantiles_paths_and_pruning_match_dense():
    X, y = make_sparse_table(300, REGRESSION)
    forest = xptree.RandomForestRegressor(25, max_depth=3, oob_score=True, quantiles=True, random_state=0)
    matrix = sp.csr_array(X)
    dense, sparse = PORTABLE.fit(clone(forest), X, y), PORTABLE.fit(forest, matrix, y)
    assert_array_equal(sparse.oob_prediction_, dense.oob_prediction_)
    assert_allclose(
        sparse.oob_permutation_importance(matrix, y), dense.oob_permutation_importance(X, y), atol=1e-12
    )
    assert_array_equal(sparse.predict_quantiles(matrix, 0.3), dense.predict_quantiles(X, 0.3))
    assert_array_equal(sparse.decision_path(matrix)[0].toarray(), dense.decision_path(X)[0].toarray())
    tree = PORTABLE.fit(DecisionTreeRegressor(max_depth=6), matrix[:200], y[:200])
    assert_same_model(tree.prune(matrix[200:], y[200:]), tree.prune(X[200:], y[200:]))


@pytest.mark.parametrize("backend", ["tuned"], indirect=True)
def test_wide_table_memory_is_proportional_to_stored_values(backend):
    """The dense equivalent of `X` would take 8 GB."""
    X = sp.random_array((20_000, 100_000), density=0.001, format="csr", dtype=np.float32, rng=0)
    y = X[:, [77]].toarray()[:, 0] > 0
    model = backend.fit(DecisionTreeClassifier(), X[:50], np.arange(50) < 1)
    model.predict(X[:50])
    tracemalloc.start()
    try:
        assert_array_equal(model.fit(X, y).predict(X), y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.tree_.feature.tolist() == [77, -2, -2]
    assert peak < 12 * (X.data.nbytes + X.indices.nbytes)
    assert len(pickled := pickle.dumps(model)) < 20_000
    assert pickle.loads(pickled).schema_ == model.schema_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(splitter="hist"), "splitter='hist' bins every element"),
        (DecisionTreeClassifier(categorical_features=[0]), "cannot be declared for a sparse X"),
        (DecisionTreeClassifier(device="cuda"), "takes only dense tables"),
        (xptree.C45Classifier(), "C4.5 sorts every column"),
        (xptree.TreeDiscretizer(), "only trees and forests take sparse"),
    ],
)
def test_dense_only_options_reject_sparse_input(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(sp.eye_array(2), [0, 1])


def test_predict_rejects_invalid_sparse_input():
    with pytest.raises(ValueError, match="column 'x0' was not fitted on those"):
        DecisionTreeClassifier().fit([["a", 1], ["b", 2]], [0, 1]).predict(sp.eye_array(2))
    model = DecisionTreeClassifier().fit(np.eye(2), [0, 1])
    corrupted = sp.csr_array(np.eye(2))
    corrupted.indices[1] = 2
    for X, message in [
        (sp.eye_array(3), "X has 3 features"),
        (sp.csr_array((0, 2)), "0 sample"),
        (sp.csr_array([[2**53 + 1, 0]]), "integers beyond"),
        (sp.csr_array([[1j, 0]]), "Complex"),
        (corrupted, "outside its 2 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)
