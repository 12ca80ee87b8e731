"""Exports predict as the model does on the published table that it was fitted on."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xptree

TARGETS = {
    "Telco-Customer-Churn.csv": "Churn",
    "california_housing.csv.gz": "median_house_value",
    "diamonds.csv.gz": "price",
    "titanic.csv": "Survived",
}


@pytest.fixture(params=TARGETS)
def table(request, data_dir):
    X = pd.read_csv(data_dir / "real" / request.param, nrows=8000)
    y = X.pop(TARGETS[request.param])
    return X, y if y.nunique() == 2 else y > y.median()


@pytest.mark.parametrize("tree_count", [1, 5])
def test_exports_agree_on_the_raw_table(table, tree_count):
    X, y = table
    model = xptree.RandomForestClassifier(tree_count, max_depth=12, random_state=0).fit(X, y)
    expected = model.predict_proba(X)[:, 1]
    assert_array_equal(xptree.to_sklearn(model).predict_proba(X)[:, 1], expected)
    query = f"SELECT {xptree.export_sql(model, probability_of=model.classes_[1])} FROM t ORDER BY position"
    rows = X.assign(position=range(len(X)))
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("t", database)
        assert_array_equal(np.ravel(database.execute(query).fetchall()), expected)
    with pytest.importorskip("duckdb").connect() as database:
        database.register("t", rows)
        assert_array_equal(np.ravel(database.execute(query).fetchall()), expected)
