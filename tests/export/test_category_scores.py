"""Exports and explanations of models that split by category scores, and the SQL of a discretizer."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.differential_exports import compare_onnx, compare_sklearn
from support.mixed import make_mixed_table, predict_values
from support.shops import make_shop_frame
from xptree.export.shipping.sql_literals import write_name, write_value

KINDS = {
    "DecisionTreeClassifier": "multiclass",
    "ID3Classifier": "binary",
    "RandomForestRegressor": "regression",
    "ExtraTreesClassifier": "binary",
}
DIALECTS = ["sqlite", "duckdb", "postgresql"]
SQL_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE PRECISION", "M": "TIMESTAMP", "O": "TEXT"}


@cache
def get_case(kind):
    (X, y), (rows, _) = make_shop_frame(600, KINDS[kind]), make_shop_frame(100, seed=1)
    rows.loc[:3, "shop"] = ["unseen", None, "cafe\u0301's 7", " caf\xe9's\xa08 "]
    options = {"n_estimators": 3} if "Forest" in kind or "Trees" in kind else {}
    model = getattr(xptree, kind)(max_depth=4, kernels="portable", random_state=0, **options).fit(X, y)
    return model, SimpleNamespace(X=X, test_rows=rows, weights=None)


def select_rows(execute_query, dialect, expressions, frame):
    def write_cell(value, dtype):
        literal = "NULL" if pd.isna(value) else write_value(value, dialect)
        is_text_time = dtype.kind == "M" and dialect == "sqlite"
        return literal if is_text_time else f"CAST({literal} AS {SQL_TYPES[dtype.kind]})"

    rows = (
        f"({index}, {', '.join(map(write_cell, row, frame.dtypes))})"
        for index, row in enumerate(frame.astype(object).to_numpy())
    )
    names = ", ".join(write_name(name, dialect) for name in frame)
    table = f"(WITH t(row_index, {names}) AS (VALUES {', '.join(rows)}) SELECT * FROM t) AS test_rows"
    return execute_query(f"SELECT {expressions} FROM {table} ORDER BY row_index")


@pytest.mark.parametrize("database", DIALECTS)
@pytest.mark.parametrize("kind", KINDS)
def test_sql_matches_the_model(kind, database, request):
    model, case = get_case(kind)
    options = {"probability_of": 1} if hasattr(model, "classes_") else {}
    expression, expected = xptree.export_sql(model, **options), predict_values(model, case.test_rows)
    actual = select_rows(request.getfixturevalue(database), database, expression, case.test_rows)
    assert_allclose(np.ravel(actual).astype(float), expected[:, 1] if options else expected, atol=1e-12)
    assert expression.count("s 17'") <= 2 * len(model.schema_.scores)


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_and_scikit_learn_match_the_model(kind):
    model, case = get_case(kind)
    compare_sklearn(case, model)
    pytest.importorskip("onnxruntime")
    compare_onnx(SimpleNamespace(X=case.X, test_rows=case.test_rows.drop(index=3)), model)


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "ID3Classifier"])
def test_rules_select_their_leaves_and_list_their_categories(kind):
    model, case = get_case(kind)
    rules, table = xptree.export_rules(model), pd.DataFrame(model.category_table())
    for rule in rules:
        assert_array_equal(rule.select(case.test_rows), model.apply(case.test_rows) == rule.leaf)
        assert len(repr(rule)) < 600
    for condition in (condition for rule in rules for condition in rule.conditions if condition.scored):
        scores = table[table["feature"] == condition.name].set_index("category")["score"]
        assert list(condition.categories) == scores.index[condition.match_values(scores.to_numpy())].tolist()


def test_text_plots_and_explanations_name_the_score():
    model, case = get_case("DecisionTreeClassifier")
    names = {"feature_names": ["store", "x"], "class_names": list("abcd")}
    name = f"score(store, {'abcd'[model.tree_.native.feature[0] - 2]})"
    explanation = model.explain(case.test_rows, **names)
    assert xptree.export_text(model, **names).startswith(f"|--- {name} <= ")
    assert list(xptree.export_dict(model, **names)) == [name]
    assert name in xptree.export_graphviz(model, **names)
    assert name in model.describe(**names).html
    assert explanation.path(0)[0].startswith(f"store is missing or unseen, and goes with {name}")
    assert explanation.path(2)[0].startswith(f"store = caf\xe9's 7, so {name}")
    assert explanation.contributions.shape == (100, 2, 4)
    assert_allclose(
        explanation.baseline + explanation.contributions.sum(axis=1),
        model.predict_proba(case.test_rows),
        atol=1e-12,
    )


@pytest.mark.parametrize("database", DIALECTS)
@pytest.mark.parametrize(
    "options",
    [
        {"output": "woe", "monotonic": "auto"},
        {"output": "labels"},
        {"binning": "quantile", "missing_bin": False},
    ],
)
def test_discretizer_sql_matches_transform(options, database, request):
    def make_table(row_count, seed):
        X, score = make_mixed_table(row_count, seed)
        shops, effects = make_shop_frame(row_count, seed=seed)
        X = X.drop(columns=["shop", "day"]).assign(store=shops["shop"], constant=1.0, void=np.nan)
        return X, score + 2 * effects > 6

    model = xptree.TreeDiscretizer(kernels="portable", **options).fit(*make_table(600, 0))
    rows, _ = make_table(60, 1)
    rows.loc[0, "store"], rows.loc[1, "number"] = "unseen", model.bin_edges_[0][0]
    actual = select_rows(request.getfixturevalue(database), database, xptree.export_sql(model), rows)
    expected = model.transform(rows)
    assert_array_equal(np.array(actual, expected.dtype), expected)
