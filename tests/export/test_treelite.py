"""The Treelite model predicts under GTIL as the model does."""

import datetime as dt
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.mixed import (
    ESCAPED_CATEGORIES,
    KINDS,
    get_fitted_model,
    make_boundary_rows,
    make_deep_model,
    predict_values,
)
from support.shops import TASKS, make_shop_frame

treelite = pytest.importorskip("treelite")

MULTIWAY_KINDS = ["ID3Classifier", "C45Classifier"]
CART_KINDS = [kind for kind in KINDS if kind not in MULTIWAY_KINDS]


def load_checkpoint(model, **options):
    return treelite.Model.deserialize_bytes(xptree.to_treelite(model, **options).serialize_bytes())


def predict_treelite(model, X, **options):
    return treelite.gtil.predict(load_checkpoint(model, **options), model.schema_.read(X), nthread=1)


def assert_same_values(output, model, X):
    expected = predict_values(model, X)
    assert_array_equal(output.reshape(expected.shape), expected)


def encode_frame(X, features):
    """Follow docs/export.md, without xptree."""
    columns = []
    for feature in features:
        if feature["kind"] == "score":
            column = columns[feature["source"]].map(dict(enumerate(feature["scores"])))
        elif "categories" in feature:
            codes = {category: code for code, category in enumerate(feature["categories"])}
            column = X[feature["name"]].astype(object).map(codes)
        elif "thresholds" in feature:
            present = X[feature["name"]].dropna()
            integers = np.array(present.tolist(), feature["dtype"]).view(np.int64)
            column = pd.Series(np.searchsorted(feature["thresholds"], integers), present.index)
        else:
            column = X[feature["name"]]
        columns.append(column.reindex(X.index).astype(float))
    return np.column_stack(columns)


@pytest.mark.parametrize("kind", CART_KINDS)
def test_every_kind_of_column(kind):
    model = get_fitted_model(kind)
    X, converted = make_boundary_rows(model), load_checkpoint(model)
    matrix = encode_frame(X, converted.attributes["features"])
    assert_same_values(output := treelite.gtil.predict(converted, matrix), model, X)
    assert_array_equal(predict_treelite(model, X), output)
    assert_array_equal(treelite.gtil.predict_leaf(converted, matrix).squeeze(), model.apply(X))
    if "Classifier" in kind:
        (labels,) = converted.attributes["classes"]
        assert_array_equal(np.take(labels, output[:, 0].argmax(axis=1)), model.predict(X))


@pytest.mark.parametrize("kind", MULTIWAY_KINDS)
def test_fractional_routing_is_rejected_unless_missing_values_take_the_heaviest_branch(kind):
    model = get_fitted_model(kind)
    with pytest.raises(ValueError, match=r"fractionally.*strict=False"):
        xptree.to_treelite(model)
    X, tree = make_boundary_rows(model), model.tree_.native
    output, is_complete = (
        predict_treelite(model, X, strict=False),
        ~np.isnan(model.schema_.read(X)).any(axis=1),
    )
    assert_same_values(output[is_complete], model, X[is_complete])
    branches = tree.missing_branch.copy()
    for node in np.flatnonzero(branches < 0):
        branches[node] = tree.weight[tree.first_child[node] :][: tree.n_children[node]].argmax()
    assert_same_values(output, model._copy_with_tree(replace(tree, missing_branch=branches)), X)


@pytest.mark.parametrize("category_count", [3, 5, 777])
def test_multiway_split_becomes_a_balanced_subtree(category_count):
    codes = np.tile([*range(category_count), np.nan], 2)[:, None]
    model = xptree.ID3Classifier(categorical_features="all", category_guard=False, kernels="portable")
    model.fit(codes, np.nan_to_num(codes[:, 0]) % 7)
    rows, converted = np.append(codes, [[-5.0]], axis=0), load_checkpoint(model)
    assert_same_values(predict_treelite(model, rows), model, rows)
    assert converted.get_tree_depth().tolist() == [category_count.bit_length()]
    get_field = converted.get_tree_accessor(0).get_field
    left, right, is_split = get_field("cleft"), get_field("cright"), get_field("cleft") >= 0
    for sums in get_field("data_count"), get_field("sum_hess"):
        assert sums[0] == len(codes)
        assert_array_equal(sums[is_split], (sums[left] + sums[right])[is_split])


@pytest.mark.parametrize("task", TASKS)
def test_scores_of_high_cardinality_columns(task):
    estimator = (
        xptree.RandomForestRegressor if task in ("regression", "outputs") else xptree.RandomForestClassifier
    )
    model = estimator(3, max_depth=4, kernels="portable", random_state=0).fit(*make_shop_frame(400, task))
    X, converted = make_shop_frame(200, seed=1)[0], load_checkpoint(model)
    X.loc[::7, "shop"] = "never seen"
    assert converted.num_feature == len(model.schema_.features) > 2
    output = treelite.gtil.predict(converted, encode_frame(X, converted.attributes["features"]))
    assert_same_values(output, model, X)
    assert_allclose(predict_treelite(model, X, dtype="float32"), output, atol=1e-6)


@pytest.mark.parametrize("class_counts", [(1,), (1, 1), (2, 2), (2, 4, 1)])
def test_outputs_are_padded_to_the_most_classes(class_counts):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.integers(class_counts, size=(60, len(class_counts)))
    model = xptree.ExtraTreesClassifier(3, max_depth=3, kernels="portable", random_state=0).fit(
        X, y.squeeze()
    )
    output, expected = predict_treelite(model, X), model.predict_proba(X)
    assert output.shape == (60, len(class_counts), max(class_counts))
    assert load_checkpoint(model).attributes["classes"] == [list(range(count)) for count in class_counts]
    for index, proba in enumerate(expected if len(class_counts) > 1 else [expected]):
        assert_array_equal(output[:, index], np.pad(proba, [(0, 0), (0, max(class_counts) - proba.shape[1])]))


@pytest.mark.parametrize("dtype", ["float32", np.float64])
def test_adjacent_values_take_different_branches(dtype):
    values = np.array([-1e30, 1e-40, 1, np.nan], dtype)
    for _ in range(4):
        values = np.append(values, np.nextafter(values[np.isfinite(values)].max(), np.inf, dtype=dtype))
    model = xptree.DecisionTreeRegressor(kernels="portable").fit(values[:, None], np.arange(8))
    output = predict_treelite(model, values[:, None], dtype=dtype)
    assert_array_equal(output.ravel(), np.arange(8, dtype=dtype), strict=True)


def test_float32_rounds_a_value_at_a_threshold_to_its_branch():
    model = xptree.DecisionTreeRegressor(kernels="portable").fit([[0.0], [0.2]], [0, 1])
    assert predict_treelite(model, [[0.1], [0.100001]], dtype="float32").ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("values", "targets", "message"),
    [
        ([1.0, 1 + 1e-12], [0, 1], "Treelite with dtype='float32' rounds its input"),
        ([0, 1], [0, 1e40], r"sum to 1e\+40"),
        (["a", "b", "c"], [0, 1, 2], "codes of column 'x0'"),
    ],
)
def test_model_that_float32_cannot_express_is_rejected(values, targets, message, monkeypatch):
    monkeypatch.setattr("xptree.export.shipping.treelite_model.FLOAT32_INTEGER_LIMIT", 2)
    X = [[value] for value in values]
    model = xptree.DecisionTreeRegressor(kernels="portable").fit(X, targets)
    assert predict_treelite(model, X).ravel().tolist() == targets
    with pytest.raises(ValueError, match=message):
        xptree.to_treelite(model, dtype="float32")


@pytest.mark.parametrize("dtype", ["int64", "f2", "nonsense"])
def test_invalid_dtype_is_rejected(dtype):
    with pytest.raises(ValueError, match="dtype must be 'float64' or 'float32'"):
        xptree.to_treelite(get_fitted_model("DecisionTreeRegressor"), dtype=dtype)


def test_categorical_info_lists_string_and_integer_categories():
    pytest.importorskip("treelite", "5.0")
    info = load_checkpoint(get_fitted_model("RandomForestRegressor")).categorical_info
    assert info == {
        1: {"categories": sorted(ESCAPED_CATEGORIES), "sorted_idx": list(range(7))},
        3: {"categories": ["S", "M", "L", "XL"], "sorted_idx": [2, 1, 0, 3]},
        4: {"categories": [0, 10, 20, 30, 40], "sorted_idx": list(range(5))},
    }


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([False, True], [False, True]),
        (np.array([1, 2**64 - 1], np.uint64), [1, 2**64 - 1]),
        (["a\x00b", "é\ud800"], ["a\x00b", "é\ud800"]),
        ([dt.date(2020, 1, 1), dt.date(2021, 2, 3)], ["2020-01-01", "2021-02-03"]),
    ],
)
def test_attributes_hold_categories_and_labels_of_any_type(values, expected):
    model = xptree.DecisionTreeClassifier(categorical_features="all", kernels="portable")
    converted = load_checkpoint(model.fit([[value] for value in values], values), feature_names=["name"])
    features = [{"name": "name", "kind": "category", "categories": expected}]
    assert json.dumps(converted.attributes) == json.dumps({"features": features, "classes": [expected]})
    assert getattr(converted, "categorical_info", {}) == {}


def test_single_leaf_and_deep_tree():
    single_leaf = xptree.DecisionTreeRegressor().fit([["a"], ["a"]], [2, 3])
    assert predict_treelite(single_leaf, [["b"]]).tolist() == [[[2.5]]]
    model, X, _ = make_deep_model(fractional=False)
    assert_same_values(predict_treelite(model, X), model, X)
