"""Paths and contributions."""

import datetime as dt
from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.mixed import (
    KINDS,
    get_fitted_model,
    make_boundary_rows,
    make_deep_model,
    make_mixed_table,
    predict_values,
)
from support.shops import make_shop_frame
from support.tables import make_smooth_table
from xptree.backends import contributions


@pytest.mark.parametrize("kind", KINDS)
def test_contributions_sum_to_prediction_on_both_backends(kind):
    model = get_fitted_model(kind)
    X = make_boundary_rows(model)
    explanation = model.explain(X)
    assert_allclose(
        explanation.baseline + explanation.contributions.sum(axis=1), predict_values(model, X), atol=1e-13
    )
    tuned = copy(model).set_params(kernels="tuned").explain(X)
    assert_array_equal(tuned.contributions, explanation.contributions, strict=True)
    assert str(explanation).endswith(f"{len(X) - 5} more rows")
    assert all(explanation.path(row) for row in range(100))


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_contributions_match_brute_force(kernels, n_classes, monkeypatch):
    monkeypatch.setattr(contributions, "TRAVERSALS_PER_BATCH", 900)
    X, y = make_smooth_table(700, n_classes)
    forest = xptree.RandomForestClassifier(3, random_state=0, kernels="portable").fit(X, y)
    expected = np.zeros((*X.shape, n_classes))
    for tree in forest._predictors_.trees:
        for row, values in enumerate(X):
            node = 0
            while (feature := tree.feature[node]) >= 0:
                child = tree.first_child[node] + (values[feature] > tree.threshold[node])
                expected[row, feature] += (tree.value[child] - tree.value[node]) / 3
                node = child
    assert_allclose(forest.set_params(kernels=kernels).explain(X).contributions, expected, atol=1e-14)


def test_path_text():
    X, y = [["red", 1], ["red", 2], ["red", 3], ["blue", 1], ["green", 2]], list("aabcc")
    rows, names = [["red", 2.5], ["pink", None], ["green", 9]], ["color", "n"]
    assert xptree.DecisionTreeClassifier().fit(X, y).explain(rows, feature_names=names).paths == [
        ["color = red", "n <= 2.5"],
        ["color is missing or unseen, and goes with color = red", "n is missing, and goes with n <= 2.5"],
        ["color = green"],
    ]
    fractional = xptree.ID3Classifier().fit(X, y).explain([[None, 3]], feature_names=names).path(0)
    assert fractional == [
        "color is missing or unseen: its branches are blended, and this path takes color = red",
        "n > 2.5",
    ]


def test_single_leaf_and_deep_tree():
    single_leaf = xptree.DecisionTreeRegressor().fit([[1], [1]], [2, 3]).explain([[0]])
    assert (single_leaf.baseline, single_leaf.contributions.tolist(), single_leaf.paths) == (
        2.5,
        [[0.0]],
        [[]],
    )
    deep = make_deep_model()[0].explain([[1e6]])
    assert len(deep.path(0)) == 3000
    assert_allclose(deep.baseline + deep.contributions[0, 0], [1, 0], atol=1e-12)


def test_repr_keeps_digits_under_a_large_offset():
    model = xptree.DecisionTreeRegressor(kernels="portable").fit([[0], [1]], [1e12 + 1, 1e12 + 4])
    first, _, baseline, _ = repr(model.explain([[1]])).splitlines()
    assert (first, baseline.split()[0]) == ("row 0: 1000000000004", "1000000000002.5")


@pytest.mark.parametrize("kind", ["C45Classifier", "RandomForestClassifier"])
def test_one_class_is_a_slice_of_all_classes(kind):
    model = get_fitted_model(kind)
    X = make_boundary_rows(model)[:50]
    complete = model.explain(X)
    for index, label in enumerate(model.classes_):
        explanation = model.explain(X, probability_of=label)
        assert explanation.baseline == complete.baseline[index]
        assert_allclose(
            explanation.contributions, complete.contributions[:, :, index], atol=1e-15, strict=True
        )


def test_text_of_a_class_that_is_not_predicted():
    X, y = pd.DataFrame({"plan": list("aaab")}), [False, True, True, False]
    model = xptree.DecisionTreeClassifier(kernels="portable").fit(X, y)
    assert repr(model.explain(X[:1], probability_of=False)).splitlines() == [
        "row 0: False has probability 0.3333; the prediction is True",
        "  because plan = a",
        "      0.5  baseline",
        "  -0.1667  plan = a",
    ]
    for label in True, "leaves":
        explanation = model.explain(X[:1], probability_of=label, class_names=["stays", "leaves"])
        assert repr(explanation).startswith("row 0: leaves, with probability 0.6667")


def test_unknown_class_is_rejected():
    X = make_mixed_table(2)[0]
    with pytest.raises(ValueError, match=r"'no' is not a class: the classes are \['<mid>'"):
        get_fitted_model("ID3Classifier").explain(X, probability_of="no")
    with pytest.raises(ValueError, match="the model is a regressor"):
        get_fitted_model("DecisionTreeRegressor").explain(X, probability_of=0)


@pytest.mark.parametrize(
    ("training", "value", "expected"),
    [
        ([1.0, 2.0], 1234567.25, "= 1234567"),
        ([1.0, 2.0], 0.1 + 0.2, "= 0.3"),
        ([1.0, 2.0], -np.inf, "= -inf"),
        ([1.0, 2.0], None, "is missing"),
        (["1", "2"], "2.50", "= 2.5"),
        ([False, True], True, "= True"),
        (["a", "b"], " b ", "= b"),
        (["a", "b"], "two\nlines", r"= 'two\nlines' (unseen)"),
        (["a", "b"], " ", "is missing"),
        (pd.Categorical([10, 20]), 30.0, "= 30 (unseen)"),
        (pd.Categorical([10, 20]), np.nan, "is missing"),
        ([2**60, 2**60 + 2], 2**60 + 7, f"= {2**60 + 7}"),
        (["2020-01-01", "2021-01-01"], "2022-03-04", "= 2022-03-04"),
        (["2020-01-01", "2021-01-01"], "NaT", "is missing"),
        ([dt.time(1), dt.time(2)], dt.time(3, 4), "= 03:04:00"),
        (
            pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
            pd.Timestamp("2022-01-01 09:30+09"),
            "= 2022-01-01 00:30:00 UTC",
        ),
    ],
)
def test_forest_shows_the_value_of_each_kind_of_column(training, value, expected):
    forest = xptree.RandomForestRegressor(2, bootstrap=False, kernels="portable")
    forest.fit(pd.DataFrame({"x": training}), [0, 1])
    explanation = forest.explain(pd.DataFrame({"x": [value]}))
    assert repr(explanation).endswith(f"0.5  x {expected}")


def test_values_do_not_change_with_the_table():
    X = np.array([[2**60, 1], [2**60 + 2, 1]])
    explanation = xptree.DecisionTreeRegressor(kernels="portable").fit(X, [0, 1]).explain(X)
    X[:] = 0
    assert explanation.to_frame()["value"].tolist() == [str(2**60), str(2**60 + 2)]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("label", [None, "<mid>"])
def test_frame_of_a_classifier(library, label):
    pytest.importorskip(library)
    model, X = get_fitted_model("RandomForestClassifier"), make_mixed_table(30, seed=1)[0]
    frame = model.explain(X, probability_of=label).to_frame(library)
    frame = frame if library == "pandas" else frame.to_pandas()
    assert list(frame) == ["row", "feature", "value", "contribution", "baseline", "class", "probability"]
    rows, first = frame.groupby("row"), frame.groupby("row").first()
    labels = model.predict(X) if label is None else np.full(30, label)
    assert_array_equal(first["class"], labels)
    assert_array_equal(
        first["probability"], model.predict_proba(X)[range(30), model.classes_.searchsorted(labels)]
    )
    assert_allclose(first["baseline"] + rows["contribution"].sum(), first["probability"], atol=1e-14)
    assert (frame["contribution"].abs().groupby(frame["row"]).diff().dropna() <= 0).all()
    values = frame.pivot(index="row", columns="feature", values="value")
    assert_array_equal(values[X.columns].isna(), X.isna())
    assert_array_equal(values["number"].astype(float), X["number"])


def test_frame_of_a_regressor_names_the_source_of_a_score():
    X, y = make_shop_frame(400)
    model = xptree.DecisionTreeRegressor(max_depth=1, kernels="portable").fit(X, y)
    frame = model.explain(X[:2]).to_frame()
    assert frame[["feature", "value"]].to_numpy().tolist() == [["shop", name] for name in X["shop"][:2]]
    assert_array_equal(frame["prediction"], model.predict(X[:2]))
    assert xptree.DecisionTreeRegressor().fit([[1], [1]], [2, 3]).explain([[0]]).to_frame().shape == (0, 6)
