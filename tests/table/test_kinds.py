"""The inferred kind of a column, and its matrix values."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from support.optional import pl
from xptree.table import read_table

NAN = np.nan
UTC = dt.UTC


def make_microsecond_frame(array):
    """pandas 2 converts Python times to nanoseconds by default."""
    return pd.DataFrame({"x0": array.as_unit("us") if array.dtype.kind in "Mm" else array})


CONTAINERS = {
    "list": lambda values: [[value] for value in values],
    "object array": lambda values: np.array(values, object)[:, None],
    "pandas": lambda values: make_microsecond_frame(pd.Series(values).array),
    "pandas objects": lambda values: pd.DataFrame({"x0": pd.Series(values, dtype=object)}),
    "pandas nullable": lambda values: make_microsecond_frame(pd.array(values)),
    "pandas arrow": lambda values: pa.table({"x0": values}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda values: pl.DataFrame({"x0": values}),
    "arrow": lambda values: pa.table({"x0": values}),
    "arrow chunks": lambda values: pa.concat_tables([(table := pa.table({"x0": values}))[:1], table[1:]]),
    "arrow batch": lambda values: pa.record_batch({"x0": values}),
}


def read_column(X, **options):
    table = read_table(X, **options)
    return table.schema.columns[0], table.values[:, 0]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("values", "kind", "categories", "expected_numbers"),
    [
        ([1.5, None, -np.inf], "number", (), [1.5, NAN, -np.inf]),
        ([3, None, 2**52], "number", (), [3, NAN, 2**52]),
        ([True, None, False], "boolean", (), [1, NAN, 0]),
        ([None] * 150 + [True], "boolean", (), [NAN] * 150 + [1]),
        ([Decimal("1.25"), None, Decimal("2.00")], "number", (), [1.25, NAN, 2]),
        ([2**60 + 1, 2**60], "integer", (), [1, 0]),
        ([" b", "B", "a ", "", None, "b", "?"], "category", ("?", "B", "a", "b"), [3, 1, 2, NAN, NAN, 3, 0]),
        (
            ["1", " 2.5 ", "?", "nA", " ", "-", "1e3", "-inf"],
            "number",
            (),
            [1, 2.5, *[NAN] * 4, 1e3, -np.inf],
        ),
        (["9007199254740993", "NULL", "9007199254740992"], "integer", (), [1, NAN, 0]),
        (["89014103211118510720", "89014103211118510721"], "category", None, [0, 1]),
        (["10001", "00501"], "category", ("00501", "10001"), [1, 0]),
        (["0", "0.5", "-0.25"], "number", (), [0, 0.5, -0.25]),
        (["1_2", "3"], "category", ("1_2", "3"), [0, 1]),
        (["2", "5more", "3"], "category", ("2", "3", "5more"), [0, 2, 1]),
        (["2020-01-03", "N/A", "2020-01-01"], "date", (), [2, NAN, 0]),
        (["2020-02-30", "2020-01-01"], "category", None, [1, 0]),
        (["2020-01-01 00:00:01", "2020-01-01"], "datetime", (), [1e6, 0]),
        (["2020-01-01T02:00:01+02:00", "2020-01-01T00:00Z"], "datetime", (), [1e6, 0]),
        (["2020-01-01T00:00:00.000000001", "2020-01-01T00:00"], "datetime", (), [1, 0]),
        (["9999-12-31T23:59:59.9999999", "2020-01-01T00:00"], "datetime", (), [1, 0]),
        ([dt.date(2020, 1, 3), None, dt.date(2020, 1, 1)], "date", (), [2, NAN, 0]),
        ([dt.datetime(2020, 1, 1, 0, 0, 1), None, dt.datetime(2020, 1, 1)], "datetime", (), [1e6, NAN, 0]),
        ([dt.datetime(2020, 1, 1, 0, 0, second, 0, UTC) for second in (1, 0)], "datetime", (), [1e6, 0]),
        ([dt.timedelta(seconds=2), None, dt.timedelta(seconds=1)], "duration", (), [1e6, NAN, 0]),
        ([dt.time(1, 0, 1), None, dt.time(1)], "time", (), [1e9, NAN, 0]),
        ([None, None], "number", (), [NAN, NAN]),
        (["?", ""], "number", (), [NAN, NAN]),
    ],
)
def test_every_container_gives_the_same_column(container, values, kind, categories, expected_numbers):
    X = CONTAINERS[container](values)
    table = read_table(X)
    (column,) = table.schema.columns
    assert column.kind == kind
    assert column.levels == (tuple(sorted(values)) if categories is None else categories)
    assert_array_equal(table.values[:, 0], expected_numbers)
    assert column == read_column(CONTAINERS["list"](values))[0]

    distinct = np.unique(table.values[~np.isnan(table.values)])
    is_int64 = column.cuts is not None
    schema = (
        table.place_thresholds(np.zeros_like(distinct), distinct, distinct)[0] if is_int64 else table.schema
    )
    expected = expected_numbers
    if is_int64:
        expected = np.where(np.isnan(expected), NAN, distinct.searchsorted(expected))
    assert_array_equal(schema.read(X)[:, 0], expected)
    assert_array_equal([schema.read(X[row : row + 1])[0, 0] for row in range(len(values))], expected)


def test_every_missing_value_type():
    values = [NAN, None, pd.NA, pd.NaT, np.datetime64("NaT"), np.float32("nan"), "a"]
    column, numbers = read_column(CONTAINERS["list"](values))
    assert column.levels == ("a",)
    assert_array_equal(numbers, [NAN] * 6 + [0])


def test_mixed_types_are_read_like_their_text():
    assert read_column([[2], [3.0], ["5more"], ["2"]])[0].levels == ("2", "3", "5more")
    assert_array_equal(read_column([[2], ["?"], [0.1]])[1], [2, NAN, 0.1])


def test_list_kinds_are_inferred_per_column():
    table = read_table([[1.5, 2**60 + 1, "a", True], [NAN, 2**60, NAN, False]])
    assert [column.kind for column in table.schema.columns] == ["number", "integer", "category", "boolean"]
    assert_array_equal(table.values, [[1.5, 1, 0, 1], [NAN, 0, NAN, 0]])
    assert_array_equal(read_table([[0.5, 2**60 + 1], [0.5, 2**60]]).values, [[0.5, 1], [0.5, 0]])


@pytest.mark.parametrize("dtype", [str, bytes, np.dtypes.StringDType()])
def test_string_arrays(dtype):
    assert_array_equal(read_table(np.array([["b", "1.5"], ["a", "?"]], dtype)).values, [[1, 1.5], [0, NAN]])


def test_declared_categories_keep_their_order_and_are_not_parsed():
    values, categories = ["1", None, "3"], ["3", "2", "1"]
    frame = pd.DataFrame({"x": pd.Categorical(values, categories, ordered=True)})
    for X in (frame, pa.table(frame), pl.DataFrame({"x": pl.Series(values, dtype=pl.Enum(categories))})):
        column, numbers = read_column(X)
        assert (column.levels, column.ordered) == (("3", "2", "1"), True)
        assert_array_equal(numbers, [2, NAN, 0])
        assert column.threshold_value(1.5) == "2"


def test_polars_categorical_has_sorted_observed_categories():
    series = pl.Series(["9", "3", "1"], dtype=pl.Categorical)[1:]
    column, numbers = read_column(series.to_frame())
    assert (column.levels, column.ordered) == (("1", "3"), False)
    assert_array_equal(numbers, [1, 0])


def test_intervals_and_periods():
    frame = pd.DataFrame(
        {"a": pd.cut([15, 1], [0, 5, 20]), "b": pd.period_range("2020-01", periods=2, freq="M")}
    )
    table = read_table(frame)
    assert table.schema.columns[0].levels == ("(0, 5]", "(5, 20]")
    assert table.schema.columns[1].kind == "datetime"
    assert table.schema.read(frame[:1])[0, 0] == 1


@pytest.mark.parametrize(
    "selection", [["b"], [1], [-1], [False, True], np.array([False, True]), np.array(["b"])]
)
def test_categorical_features_selects_columns(selection):
    table = read_table(pd.DataFrame({"a": [5, 7, 5], "b": [30, NAN, 10]}), selection)
    assert [column.levels for column in table.schema.columns] == [(), (10, 30)]
    assert type(table.schema.columns[1].levels[0]) is int
    assert_array_equal(table.values, [[5, 1], [7, NAN], [5, 0]])


def test_categorical_features_all_and_none():
    assert read_column([["10"], ["9"], ["?"]], categorical_features="all")[0].levels == ("10", "9", "?")
    frame = pd.DataFrame({"a": pd.Categorical([30, 10]), "b": ["007", "1"]})
    assert_array_equal(read_table(frame, None).values, [[30, 7], [10, 1]])
    with pytest.raises(ValueError, match=r"'x0'.*categorical_features is None"):
        read_table([["a"]], None)


@pytest.mark.parametrize("selection", ["a", 0, ["z"], [2], [True], [0.5]])
def test_invalid_categorical_features(selection):
    with pytest.raises(ValueError, match="categorical_features"):
        read_table(pd.DataFrame({"a": [1], "b": [2]}), selection)


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_long_columns_of_ids(container):
    numbers = np.random.default_rng(0).permutation(70_000)
    values = [f"id{number:05}" for number in numbers]
    values[100:100] = [None, " ", values[0] + " "]
    X = CONTAINERS[container](values)
    table = read_table(X)
    assert_array_equal(table.values[:, 0], np.insert(numbers.astype(float), 100, [NAN, NAN, numbers[0]]))
    assert_array_equal(table.schema.read(X), table.values)
