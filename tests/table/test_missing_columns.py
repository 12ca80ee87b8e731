"""A fit records the columns that have missing values, and text mentions missing values only for those."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import xptree
from support.shops import make_shop_frame
from xptree.table import missing, read_table

STORAGE = Path(__file__).parents[1] / "storage"


def make_matrix(missing_columns, row_count=40):
    X = np.random.default_rng(0).normal(size=(row_count, 4))
    X[:2, 0] = np.inf, -np.inf
    for row, column in enumerate(missing_columns, 1):
        X[-row * row * row, column] = np.nan
    return X


@pytest.mark.parametrize("expected", [(), (3,), (0, 1, 2)])
@pytest.mark.parametrize("convert", [np.asfortranarray, np.ndarray.tolist, pd.DataFrame, sparse.csc_array])
def test_every_container_gives_the_same_record(convert, expected, monkeypatch):
    monkeypatch.setattr(missing, "HOST_BATCH_ELEMENTS", 28)
    model = xptree.DecisionTreeRegressor(max_depth=1, kernels="portable")
    assert model.fit(convert(make_matrix(expected)), np.arange(40)).schema_.missing_columns == expected


def test_every_device_gives_the_same_record(backend, monkeypatch):
    monkeypatch.setattr(missing, "DEVICE_BATCH_ELEMENTS", 28)
    assert read_table(backend.move_input(make_matrix((0, 1, 3)))).schema.missing_columns == (0, 1, 3)


def test_threads_find_a_value_in_the_last_batch(monkeypatch):
    monkeypatch.setattr(missing, "HOST_BATCH_ELEMENTS", 30_000)
    assert read_table(make_matrix((2,), 50_001), count_threads=lambda: 2).schema.missing_columns == (2,)


def test_missing_values_of_every_kind():
    columns = [["a", " "], ["a", "b"], ["1", "?"], [True, None], pd.to_datetime(["2020", None]), [None, None]]
    assert read_table(pd.DataFrame(dict(enumerate(columns)))).schema.missing_columns == (0, 2, 3, 4, 5)


def test_warm_start_and_assigned_trees_unite_the_records():
    forest, y = (
        xptree.RandomForestRegressor(1, max_depth=1, warm_start=True, kernels="portable"),
        np.arange(40),
    )
    forest.fit(make_matrix((3,)), y).set_params(n_estimators=2).fit(make_matrix((1,)), y)
    assert forest.schema_.missing_columns == forest.estimators_[0].schema_.missing_columns == (1, 3)
    tree = xptree.DecisionTreeRegressor(max_depth=1, kernels="portable").fit(make_matrix((2,)), y)
    forest.estimators_ += [tree]
    assert forest.schema_.missing_columns == (1, 2, 3)
    forest.schema_ = replace(forest.schema_, missing_columns=None)
    assert forest.set_params(n_estimators=4).fit(make_matrix(()), y).schema_.missing_columns is None


def test_pickle_of_a_wide_array_model_keeps_the_record():
    X = np.eye(3, 1000)
    X[0, 999] = np.nan
    model = xptree.DecisionTreeRegressor(max_depth=1, kernels="portable").fit(X, [0, 1, 2])
    assert pickle.loads(pickle.dumps(model)).schema_.missing_columns == (999,)
    # Format 3 abridged such a schema to its column count and kind.
    pickled = model.__getstate__() | {"format": 3}
    pickled["state"]["attributes"]["schema_"] = {"tuple": [1000, "number"]}
    model.__setstate__(pickled)
    assert model.schema_.missing_columns is None


@pytest.mark.parametrize("version", [1, 2, 3])
def test_model_without_a_record_marks_every_column(version, tmp_path):
    xptree.load(STORAGE / f"format_{version}" / "DecisionTreeRegressor.xptree").save(tmp_path / "model")
    model = xptree.load(tmp_path / "model")
    assert model.schema_.missing_columns is None
    assert xptree.export_text(model).count("missing)") == model.get_n_leaves() - 1


@pytest.mark.parametrize("name", ["tree", "forest", "discretizer"])
def test_released_pickle_has_no_record(name):
    schema = pickle.loads((STORAGE / "released_cffede6" / f"{name}.pickle").read_bytes()).schema_
    assert schema.missing_columns is None
    assert schema.had_missing.all()


@pytest.mark.parametrize("record", [(4,), (-1,), (1.0,), [1]])
def test_load_rejects_an_invalid_record(record, tmp_path):
    model = xptree.DecisionTreeRegressor(max_depth=1, kernels="portable").fit(make_matrix(()), np.arange(40))
    model.schema_ = replace(model.schema_, missing_columns=record)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Invalid schema_"):
        xptree.load(tmp_path / "model")


def test_text_marks_only_columns_with_missing_training_values():
    X = pd.DataFrame({"plan": list("aaaaabbc"), "calls": [1, 2, 8, 9, None, 1, 9, 9]})
    model = xptree.DecisionTreeClassifier(kernels="portable").fit(X, [0, 0, 1, 1, 1, 2, 2, 2])
    assert re.findall(r"\w+ [=<>i].*", xptree.export_text(model)) == [
        "plan = a",
        "calls <= 5",
        "calls >  5 (or missing)",
        "plan in {b, c}",
    ]
    rules = xptree.export_rules(model)
    assert rules[1].premise == "plan = a and calls > 5 (or missing)"
    assert xptree.export_graphviz(model).count("missing") == model.describe().html.count("or missing") == 1
    rows = pd.DataFrame({"plan": [None, "new", "b"], "calls": [9, None, None]})
    assert_array_equal(rules[1].select(rows), [True, True, False])
    assert rules[1].conditions[0].missing == "yes"
    assert "= a (or missing)" in xptree.export_dict(model)["plan"]


@pytest.mark.parametrize("has_missing", [False, True])
def test_scores_and_blending_follow_their_column(has_missing):
    X, y = make_shop_frame(400, "binary")
    X = X if has_missing else X.fillna("other")
    tree = xptree.DecisionTreeClassifier(max_depth=1, kernels="portable").fit(X, y)
    assert "score(shop)" in xptree.export_text(tree)
    assert ("missing" in xptree.export_text(tree)) == has_missing
    blended = xptree.C45Classifier(kernels="portable").fit(X, y)
    assert ("missing" in str(xptree.export_rules(blended))) == has_missing
