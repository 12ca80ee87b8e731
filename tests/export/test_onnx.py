"""The ONNX model predicts in onnxruntime as the model does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.mixed import (
    ESCAPED_NAME,
    KINDS,
    get_fitted_model,
    make_boundary_rows,
    make_deep_model,
    predict_values,
)

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def run_onnx(model, inputs):
    converted = xptree.to_onnx(model)
    onnx.checker.check_model(converted, full_check=True)
    return onnxruntime.InferenceSession(converted.SerializeToString()).run(None, inputs)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_and_column(kind):
    model = get_fitted_model(kind)
    X = make_boundary_rows(model)
    inputs = {
        name: X[name].astype("Float64").to_numpy(float, na_value=np.nan)
        for name in ("number", "flag", "shop")
    }
    inputs |= {name: X[name].astype(object).fillna("").to_numpy() for name in (ESCAPED_NAME, "size")}
    inputs["when"] = X["when"].to_numpy().view(np.int64)
    inputs["day"] = pd.to_datetime(X["day"]).to_numpy().astype("M8[D]").view(np.int64)
    inputs["id"] = X["id"].to_numpy(np.int64, na_value=-(2**63))
    outputs = run_onnx(model, inputs)
    assert_array_equal(outputs[0], model.predict(X))
    assert_allclose(outputs[-1], predict_values(model, X), rtol=0, atol=1e-14 * (kind[:3] in ("ID3", "C45")))


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "ExtraTreesClassifier", "ID3Classifier"])
@pytest.mark.parametrize("n_categories", [12, 40, 300])
def test_high_cardinality_features(kind, n_categories):
    rng = np.random.default_rng(0)
    X = rng.integers(n_categories, size=(3000, 2)).astype(float)
    y = rng.integers(3, size=n_categories)[X.astype(int)].sum(axis=1)
    X[rng.random(X.shape) < 0.1] = np.nan
    model = getattr(xptree, kind)(categorical_features="all", category_guard=False, **KINDS[kind])
    model.set_params(kernels="portable").fit(X[:2000], y[:2000])
    _, actual = run_onnx(model, {"feature_0": X[:, 0].copy(), "feature_1": X[:, 1].copy()})
    assert_allclose(actual, model.predict_proba(X), rtol=0, atol=1e-14)


@pytest.mark.parametrize("y", [[True, False, True, False], np.array([3, 1, 2, 0], np.uint8), [5, 5, 5, 5]])
def test_float64_input_and_label_dtype_are_preserved(y):
    X = np.array([[1.0], [np.nextafter(1, 2)], [np.inf], [np.nan]])
    labels, _ = run_onnx(xptree.DecisionTreeClassifier(kernels="portable").fit(X, y), {"X": X})
    assert_array_equal(labels, np.asarray(y), strict=True)


def test_deep_tree():
    model, X, labels = make_deep_model(fractional=False)
    assert_array_equal(run_onnx(model, {"X": X})[0], labels)


def test_threshold_beyond_int64_is_rejected():
    model = xptree.DecisionTreeRegressor().fit(np.array([[2**64 - 1], [2**64 - 3]], np.uint64), [0, 1])
    with pytest.raises(ValueError, match="beyond int64"):
        xptree.to_onnx(model)


@pytest.mark.parametrize("estimator", [xptree.DecisionTreeClassifier, xptree.ExtraTreeClassifier])
def test_split_on_50_000_categories(estimator):
    codes = np.random.default_rng(0).permutation(100_000)[:, None] // 2 * 1.0
    model = estimator(max_depth=2, categorical_features="all", category_guard=False, random_state=0)
    model.fit(codes, codes[:, 0] % 3)
    probes = np.append(codes[:2000], [np.nan, -1.0])
    assert_array_equal(run_onnx(model, {"feature_0": probes})[1], model.predict_proba(probes[:, None]))


@pytest.mark.parametrize("n_categories", [300, 777])
def test_multiway_split_with_many_branches(n_categories):
    codes = np.tile([*range(n_categories), np.nan], 2)
    model = xptree.ID3Classifier(categorical_features="all", category_guard=False)
    model.fit(codes[:, None], np.nan_to_num(codes) % 7)
    assert not model.tree_.native.has_fractional_routing
    assert_array_equal(run_onnx(model, {"feature_0": codes})[1], model.predict_proba(codes[:, None]))


def test_tree_deeper_than_the_runtime_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("xptree.export.shipping.onnx_trees.MAX_DEPTH", 2999)
    with pytest.raises(ValueError, match="3,000 tests deep"):
        xptree.to_onnx(make_deep_model(fractional=False)[0])


@pytest.mark.parametrize("dtype", [">i4", ">f8", ">u2", "f2", ">U1", "S1"])
def test_labels_of_any_byte_order_and_width(dtype):
    X, y = np.array([[0.0], [1.0]]), np.array([4, 2]).astype(dtype)
    labels, _ = run_onnx(xptree.DecisionTreeClassifier().fit(X, y), {"X": X})
    assert labels.astype(int).tolist() == [4, 2]


def test_category_in_another_unicode_form():
    model = xptree.DecisionTreeRegressor().fit([["caf\xe9"], ["tea"], ["tea"]], [1, 2, 2])
    assert run_onnx(model, {"feature_0": np.array(["cafe\u0301", "other"], object)})[0].tolist() == [1, 2]
