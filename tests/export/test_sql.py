"""The SQL predicts as the model does, in each database."""

import datetime as dt
import sqlite3
import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xptree
from support.mixed import KINDS, get_fitted_model, make_boundary_rows, make_deep_model
from support.random_trees import make_chain_tree
from xptree import export_sql

make_regressor = partial(xptree.DecisionTreeRegressor, kernels="portable")
MIXED_TYPES = ["DOUBLE PRECISION", "TEXT", "BOOLEAN", "TEXT", "INTEGER", "TIMESTAMP", "DATE", "BIGINT"]


class Database:
    """Holds one table. Its literals are written without the code that is under test."""

    def __init__(self, name, execute):
        self.name, self._execute = name, execute

    def create_table(self, columns, types):
        names = ['"' + name.replace('"', '""') + '"' for name in columns]
        self._execute("DROP TABLE IF EXISTS t")
        self._execute(
            f"CREATE TABLE t (row_index INTEGER, {', '.join(map(' '.join, zip(names, types, strict=True)))})"
        )
        rows = zip(*(list(columns[name]) for name in columns), strict=True)
        literals = ", ".join(
            f"({index}, {', '.join(map(self._write_literal, row))})" for index, row in enumerate(rows)
        )
        self._execute(f"INSERT INTO t VALUES {literals}")

    def _write_literal(self, value):
        if isinstance(value, float) and self.name != "sqlite":
            return f"'{value}'"
        if pd.isna(value):
            return "NULL"
        if isinstance(value, float):
            # SQLite's reading of decimals is not exact, but products of powers of two are.
            fraction, power = np.frexp(np.clip(value, -sys.float_info.max, sys.float_info.max))
            quotient, remainder = divmod(abs(int(power) - 53 + bool(np.isinf(value))), 60)
            factors = [2**remainder] + [2**60] * quotient
            return f"{int(fraction * 2**53)} * 1.0" + "".join(
                f" {'*' if power >= 53 else '/'} {n}" for n in factors
            )
        if isinstance(value, bool | np.bool_ | int | np.integer):
            return str(value)
        return "'" + str(value).replace("'", "''") + "'"

    def evaluate(self, expression):
        return [row[0] for row in self._execute(f"SELECT {expression} AS result FROM t ORDER BY row_index")]


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request):
    return Database(request.param, request.getfixturevalue(request.param))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_and_column(kind, database):
    model = get_fitted_model(kind)
    X = make_boundary_rows(model, 100)
    database.create_table(X.astype(object).where(X.notna(), None), MIXED_TYPES)
    assert database.evaluate(export_sql(model)) == model.predict(X).tolist()
    if "Classifier" in kind:
        actual = database.evaluate(export_sql(model, database.name, probability_of="高"))
        is_fractional = kind in ("ID3Classifier", "C45Classifier")
        assert_allclose(actual, model.predict_proba(X)[:, 2], rtol=0, atol=1e-14 * is_fractional)


@pytest.mark.parametrize("missing_mean", [-1.0, 1000.0])
def test_floats_of_every_magnitude_and_nan(missing_mean, database):
    rng, largest = np.random.default_rng(0), sys.float_info.max
    x = rng.normal(size=150) * 10.0 ** rng.integers(-320, 307, 150)
    x = np.sort([*x, -np.inf, -largest, 0.0, 5e-324, 1e-323, 0.1, 0.2, largest, np.inf])
    model = make_regressor().fit(np.append(x, np.nan)[:, None], [*range(len(x)), missing_mean])
    thresholds = model._predictors_.trees[0].threshold
    with np.errstate(over="ignore"):
        probes = np.concatenate(
            [x, thresholds, np.nextafter(thresholds, np.inf), np.nextafter(thresholds, -np.inf)]
        )
    database.create_table({"feature_0": probes.tolist()}, ["DOUBLE PRECISION"])
    assert database.evaluate(export_sql(model)) == model.predict(probes[:, None]).tolist()


@pytest.mark.parametrize(
    ("values", "kind", "dialects"),
    [
        ([" a", "b ", "", None], "TEXT", ""),
        ([dt.time(1), dt.time(1, 0, 0, 1), dt.time(23), None], "TIME", ""),
        (pd.date_range("2020", periods=4, freq="1us", tz="UTC", unit="ns"), "TIMESTAMPTZ", ""),
        (pd.date_range("2020", periods=4, freq="1ns"), "TIMESTAMP_NS", "sqlite duckdb"),
        ([dt.timedelta(0, 9 * n, n) for n in range(4)], "INTERVAL", "duckdb postgresql"),
    ],
)
def test_text_and_times(values, kind, dialects, database):
    X = pd.DataFrame({"t": values})
    model = make_regressor().fit(X, [1, 2, 3, 4])
    if dialects:
        with pytest.raises(ValueError, match="standard dialect"):
            export_sql(model)
    if not dialects or database.name in dialects:
        database.create_table({"t": values}, [kind])
        expression = export_sql(model, database.name if dialects else "standard")
        assert database.evaluate(expression) == model.predict(X).tolist()


def test_deep_tree_and_large_forest(database):
    model, X, labels = make_deep_model()
    database.create_table({"feature_0": X[::97, 0].tolist()}, ["DOUBLE PRECISION"])
    with pytest.raises(ValueError, match="routes missing values fractionally"):
        export_sql(model)
    fractional = model._copy_with_tree(make_chain_tree(60, run=1)[0])
    assert database.evaluate(export_sql(fractional)) == fractional.predict(X[::97]).tolist()
    assert database.evaluate(export_sql(make_deep_model(fractional=False)[0])) == labels[::97].tolist()
    forest = xptree.RandomForestRegressor(1100, max_depth=1, kernels="portable", random_state=0)
    forest.fit(X[::500], X[::500, 0])
    assert_allclose(database.evaluate(export_sql(forest)), forest.predict(X[::97]), rtol=1e-12)


def test_single_leaf_and_invalid_arguments(sqlite):
    assert sqlite(f"SELECT {export_sql(make_regressor().fit([[1], [1]], [2, 3]))}") == [(2.5,)]
    with pytest.raises(ValueError, match="dialect must be"):
        export_sql(get_fitted_model("ID3Classifier"), "oracle")
    with pytest.raises(ValueError, match="is not a class"):
        export_sql(get_fitted_model("ID3Classifier"), probability_of="other")
    with pytest.raises(ValueError, match="NUL"):
        export_sql(make_regressor().fit([[1], [2]], [2, 3]), feature_names=["a\0"])


def generate_iso_strings(count):
    """Return seeded ISO 8601 datetimes with zones, in all the layouts that `fit` parses."""
    rng, texts = np.random.default_rng(0), []
    for _ in range(count):
        local = np.datetime64("1700-01-01", "ns") + rng.integers(2**63)
        text = str(local + rng.integers(10**9))[: rng.choice([16, 19, 21, 23, 26, 29])]
        zone = rng.choice(["Z", "+02:00", "-0530", " +11", "-00:45"])
        texts.append(text.replace("T", rng.choice(["T", " "])) + zone)
    return texts


NEW_YORK_HOURS = pd.date_range("2021-11-07", periods=6, freq="30min", tz="America/New_York")
RAW_COLUMNS = {
    "numbers": [
        "29.85",
        " ",
        "1889.5",
        "\t7\r",
        "\xa012e2",
        "N/A",
        "#DIV/0!",
        "-inf",
        "Infinity",
        "-.5",
        "+3",
        None,
    ],
    "integers": [str(2**60 + offset) for offset in range(5)] + ["?", f" {2**62}"],
    "dates": ["2020-02-29", "2020-03-01", " 2020-02-28", "1900-02-28", "1900-03-01", "0001-01-01", "null"],
    "datetimes": [
        "2013-01-01T13:00:00",
        "2013-01-01 13:00:01",
        "2013-01-01T13:01",
        "2013-01-01",
        "2013-01-02",
    ],
    "utc": ["2013-01-01T13:00:00Z", "2013-01-01T14:00:00Z", "2013-01-01T09:30:00-04:00", "NA"],
    "layouts": generate_iso_strings(80),
    "nanoseconds": [f"2020-01-01T00:00:00.000000{digits}" for digits in ("400", "6", "601", "")],
    "times": ["08:00", "08:00:01", "08:00:00.000000001", "23:59:59.5", "-"],
    "categories": [
        "a\t",
        "b\r",
        "\xa0c",
        "d\n",
        "e\u2003",
        "caf\xe9",
        "cafe\u0301s",
        "\u2126",
        "t",
        None,
        "a b c",
        "a\xa0b c",
    ],
}


@pytest.mark.parametrize("name", RAW_COLUMNS)
def test_strings_are_parsed_as_in_fit(name, database):
    X = pd.DataFrame({"t": RAW_COLUMNS[name], "other": 0.0})
    tree = make_regressor().fit(X, np.arange(len(X)))
    assert tree.get_n_leaves() >= len(X) - 3
    forest = xptree.RandomForestClassifier(3, bootstrap=False, random_state=0).fit(X, np.arange(len(X)) % 3)
    database.create_table({"t": RAW_COLUMNS[name]}, ["TEXT"])
    for model, dialect in product([tree, forest], ["standard", database.name]):
        assert database.evaluate(export_sql(model, dialect)) == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("texts", "values", "sql_type"),
    [
        (["0.1", "0.30000000000000004", "0.3", "?"], [0.1, 0.1 + 0.2, 0.3, np.nan], "DOUBLE PRECISION"),
        (
            ["2020-01-01T10:00Z", "2020-01-01T11:00Z"],
            ["2020-01-01 12:00:00+02:00", "2020-01-01 11:00:00Z"],
            "TIMESTAMPTZ",
        ),
    ],
)
def test_parsed_column_may_have_a_native_database_type(texts, values, sql_type, database):
    model = make_regressor().fit(pd.DataFrame({"t": texts}), range(len(texts)))
    database.create_table({"t": values}, [sql_type])
    assert database.evaluate(export_sql(model)) == list(range(len(texts)))


@pytest.mark.parametrize("categorical", ["from_dtype", "all"])
def test_zoned_timestamps_as_pandas_stores_them(categorical, database):
    X = pd.DataFrame({"t": NEW_YORK_HOURS})
    model = make_regressor(categorical_features=categorical).fit(X, range(6))
    database.create_table({"t": NEW_YORK_HOURS}, ["TIMESTAMPTZ"])
    for dialect in "standard", database.name:
        assert database.evaluate(export_sql(model, dialect)) == list(range(6))


def test_category_in_another_unicode_form(database):
    model = make_regressor().fit(pd.DataFrame({"t": ["caf\xe9", "tea", "tea"]}), [1, 2, 2])
    database.create_table({"t": ["cafe\u0301"]}, ["TEXT"])
    assert database.evaluate(export_sql(model)) == [1]


@pytest.mark.parametrize("name", ["sqlite", "duckdb"])
def test_threshold_at_half_a_microsecond(name, request):
    values = pd.to_datetime([400, 600], unit="ns")
    database, model = (
        Database(name, request.getfixturevalue(name)),
        make_regressor().fit(pd.DataFrame({"t": values}), [1, 2]),
    )
    database.create_table({"t": values}, ["TIMESTAMP_NS"])
    for dialect in "standard", name:
        assert database.evaluate(export_sql(model, dialect)) == [1, 2]


@pytest.mark.parametrize(("dialect", "message"), [("sqlite", "no such column: dose"), ("standard", "ESCAPE")])
@pytest.mark.parametrize(
    "values", [[1.0, 2.0], ["a", "b"], ["1", "2"], ["2020-01-01", "2020-01-03"], [True, False]]
)
def test_sqlite_raises_for_a_missing_column(values, dialect, message, sqlite):
    expression = export_sql(make_regressor().fit(pd.DataFrame({"dose": values}), [1, 2]), dialect)
    with pytest.raises(sqlite3.OperationalError, match=message):
        sqlite(f"SELECT {expression} FROM (SELECT 1 AS other)")
