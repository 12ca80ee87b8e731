"""Missing values, categories, column names and labels, in `fit` and `predict`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

from support.backends import cpu_backends
from support.equality import assert_same_model
from support.optional import pl
from support.tables import make_smooth_table, make_step_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, export_text

DAY = pd.Timestamp("2020-01-02")
LAST_TWO_MISSING = {
    "nan": np.array([[0], [0], [0], [np.nan], [np.nan]]),
    "None in a list": [[0], [0], [0], [None], [None]],
    "None in text": [["a"], ["a"], ["a"], [None], [None]],
    "blank text": pd.DataFrame({"x": ["a", "a", "a", "", " "]}),
    "NA in integers": pd.DataFrame({"x": pd.array([0, 0, 0, pd.NA, pd.NA], "Int64")}),
    "NA in booleans": pd.DataFrame({"x": pd.array([True, True, True, pd.NA, pd.NA], "boolean")}),
    "NA and nan in objects": pd.DataFrame({"x": pd.Series([0, 0, 0, pd.NA, np.nan], dtype=object)}),
    "NaT": pd.DataFrame({"x": [DAY, DAY, DAY, pd.NaT, pd.NaT]}),
    "pandas category": pd.DataFrame({"x": pd.Categorical(["a", "a", "a", None, None])}),
    "polars null and nan": pl.DataFrame({"x": [0.0, 0.0, 0.0, None, np.nan]}),
    "polars text": pl.DataFrame({"x": ["a", "a", "a", None, None]}),
    "Arrow null": pa.table({"x": [0, 0, 0, None, None]}),
}


def make_color_table():
    """Return a table whose first column determines the class, and whose second is uninformative."""
    colors = ["red"] * 5 + ["green"] * 3 + ["blue"] * 4 + ["grey"] * 2
    X = pd.DataFrame({"colour": colors, "size": np.arange(14) % 2})
    return X, X["colour"].isin(["red", "blue"]).to_numpy(int)


def test_split_separates_missing_from_non_missing(backend):
    X, y = LAST_TWO_MISSING["nan"], np.array([0, 0, 0, 1, 1])
    model = backend.fit(DecisionTreeClassifier(), X, y)
    assert model.tree_.native.impurity[1:].tolist() == [0, 0]
    assert_array_equal(backend.call(model.predict, np.array([[-1e9], [1e9], [np.nan]])), [0, 0, 1])
    assert "is missing" in export_text(model)


@cpu_backends
@pytest.mark.parametrize("representation", LAST_TWO_MISSING)
def test_all_missing_value_representations_are_recognized(backend, representation):
    X, y = LAST_TWO_MISSING[representation], [0, 0, 0, 1, 1]
    model = backend.fit(DecisionTreeClassifier(), X, y)
    assert model.tree_.native.n_rows[1 + model.tree_.native.missing_branch[0]] == 2
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("heavier_class", [0, 1])
def test_missing_value_unseen_in_training_takes_heavier_child(backend, heavier_class):
    X, y = make_step_table()
    model = backend.fit(DecisionTreeClassifier(), X, y, np.where(y == heavier_class, 2.0, 1.0))
    assert_array_equal(backend.call(model.predict, np.array([[np.nan]])), [heavier_class])


def test_unseen_category_is_treated_as_missing(backend):
    X = np.array([[1.0]] * 6 + [[2.0]] * 2 + [[np.nan]] * 2)
    model = backend.fit(DecisionTreeClassifier(categorical_features="all"), X, np.repeat([0, 1], [6, 4]))
    probabilities = backend.call(model.predict_proba, np.array([[0.0], [1.5], [99.0], [np.nan]]))
    assert_array_equal(probabilities, [[0, 1]] * 4)


def test_category_unseen_in_node_is_treated_as_missing(backend):
    rows = [(0, 1, 0.0)] * 5 + [(0, 2, 1.0)] * 2 + [(0, np.nan, 1.0)] + [(1, 1, 50.0), (1, 3, 50.0)] * 4
    table = np.array(rows)
    model = backend.fit(DecisionTreeRegressor(categorical_features=[1]), table[:, :2], table[:, 2])
    assert_array_equal(backend.call(model.predict, np.array([[0, 3], [0, np.nan], [0, 1]])), [1, 1, 0])


@cpu_backends
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype({"colour": pd.CategoricalDtype(["red", "pink", "grey", "green", "blue"])}),
        lambda X: X.astype({"colour": "category"}),
        lambda X: pl.DataFrame(X.to_dict("list")),
        lambda X: pl.DataFrame(X.to_dict("list"), schema_overrides={"colour": pl.Categorical}),
        lambda X: pa.table(X.to_dict("list")),
    ],
    ids=["reordered", "subsetted", "polars", "polars category", "Arrow"],
)
def test_categories_match_by_value(backend, convert):
    X, y = make_color_table()
    model = backend.fit(DecisionTreeClassifier(), X.astype({"colour": "category"}), y)
    assert_array_equal(model.predict(convert(X.iloc[:8])), y[:8])


@cpu_backends
def test_columns_match_by_name(backend):
    X, y = make_color_table()
    model = backend.fit(DecisionTreeClassifier(), X, y)
    assert_array_equal(model.feature_names_in_, ["colour", "size"])
    assert_array_equal(model.predict(X[["size", "colour"]]), y)
    for invalid in X.rename(columns={"colour": "color"}), X[["size"]]:
        with pytest.raises(ValueError, match="colour"):
            model.predict(invalid)


@cpu_backends
@pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(min_samples_leaf=20), RandomForestClassifier(30, random_state=0)],
    ids=["tree", "forest"],
)
@pytest.mark.parametrize("n_categories", [500, 3000], ids=["noise", "ID"])
def test_high_cardinality_noise_does_not_reduce_auc(backend, model, n_categories):
    X, y = make_smooth_table(3000)
    numeric = pd.DataFrame(X).add_prefix("x")
    with_names = numeric.assign(name=[f"name {row % n_categories}" for row in range(len(y))])
    scores = [
        roc_auc_score(y[1500:], backend.fit(model, table[:1500], y[:1500]).predict_proba(table[1500:])[:, 1])
        for table in (numeric, with_names)
    ]
    assert scores[1] >= scores[0] - 0.01
    assert model.feature_importances_[-1] < 0.05


@cpu_backends
def test_id_column_is_selected_without_category_guard(backend):
    X, y = make_smooth_table(200)
    frame = pd.DataFrame({"x": X[:, 0], "name": [f"name {row}" for row in range(len(y))]})
    assert backend.fit(DecisionTreeClassifier(category_guard=False), frame, y).tree_.native.feature[0] == 1


@cpu_backends
@pytest.mark.parametrize("marker", [" ", "?", "NA"])
@pytest.mark.parametrize(
    "clean",
    [pd.Series(np.arange(60) / 4), pd.Series(pd.date_range("2021-03-01", periods=60))],
    ids=["numbers", "dates"],
)
def test_text_column_gives_same_model_as_typed_column(backend, clean, marker):
    is_missing, y = np.arange(60) % 7 == 0, np.arange(60) // 20
    frames = clean.astype(str).mask(is_missing, marker).to_frame("x"), clean.mask(is_missing).to_frame("x")
    from_text, from_clean = (backend.fit(DecisionTreeClassifier(), X, y) for X in frames)
    assert_same_model(from_text, from_clean)
    assert_array_equal(from_text.apply(frames[1]), from_clean.apply(frames[0]))


@cpu_backends
def test_numeric_values_match_text_categories_at_prediction(backend):
    X = pd.DataFrame({"doors": ["2", "3", "4", "5more", None] * 2})
    model = backend.fit(DecisionTreeClassifier(), X, list("abcde") * 2)
    assert model.predict(pd.DataFrame({"doors": [4, 2, 3]})).tolist() == ["c", "a", "b"]
    assert model.predict(pd.DataFrame({"doors": [4.0, np.nan]})).tolist() == ["c", "e"]
    assert model.predict(pd.DataFrame({"doors": [None]})).tolist() == ["e"]


@cpu_backends
@pytest.mark.parametrize("labels", [["c", "a", "b"], [30, -1, 2], [3.0, 1.0, 2.0], [True, False]], ids=str)
def test_labels_keep_type_and_probabilities_follow_class_order(backend, labels):
    X = [[row] for row in range(len(labels))]
    model = backend.fit(DecisionTreeClassifier(), X, labels)
    assert model.classes_.tolist() == sorted(labels)
    predicted = model.predict(X).tolist()
    assert predicted == labels
    assert {type(label) for label in predicted} == {type(labels[0])}
    assert_array_equal(model.predict_proba(X), np.array(labels)[:, None] == model.classes_)


def test_log_probabilities_and_score_match_predictions(backend):
    X, y = make_smooth_table(200, 3)
    model = backend.fit(DecisionTreeClassifier(max_depth=2), X, y)
    assert_allclose(np.exp(backend.call(model.predict_log_proba, X)), backend.call(model.predict_proba, X))
    accuracy = np.mean(backend.call(model.predict, X) == y)
    assert model.score(backend.move_input(X), backend.move_input(y)) == pytest.approx(accuracy)
