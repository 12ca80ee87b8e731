"""Thresholds between floats, and between the 64-bit values of time and large-integer columns."""

import datetime as dt
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from support.optional import pl
from xptree.table import compute_midpoints, read_table

MAX_FLOAT64 = np.finfo(float).max
INF, NAN = np.inf, np.nan


def place_all_thresholds(X):
    """Return the schema and thresholds of splits between all adjacent values of the first column."""
    table = read_table(X)
    values = np.unique(table.values[~np.isnan(table.values)])
    return table.place_thresholds(np.zeros(len(values) - 1, int), values[:-1], values[1:])


def test_midpoints_separate_any_two_floats():
    values = [
        -INF,
        -MAX_FLOAT64,
        -1e308,
        -5e-324,
        0,
        5e-324,
        1e-323,
        1,
        1 + 2**-52,
        1 + 2**-51,
        1e308,
        MAX_FLOAT64,
        INF,
    ]
    lower, upper = np.array([(low, high) for low in values for high in values if low < high]).T
    thresholds = compute_midpoints(lower, upper)
    assert ((lower <= thresholds) & (thresholds < upper)).all()
    assert_array_equal(np.isinf(thresholds), upper == -MAX_FLOAT64)
    assert not np.signbit(thresholds[thresholds == 0]).any()


@pytest.mark.parametrize("exponent", [-9, -2, 0, 3])
def test_midpoint_of_short_decimals_is_short(exponent):
    lower = np.random.default_rng(0).integers(-(10**5), 10**5, 2000)
    upper = lower + np.random.default_rng(1).integers(1, 10**5, 2000)
    low, high = ([float(f"{mantissa}e{exponent}") for mantissa in mantissas] for mantissas in (lower, upper))
    expected = [float(f"{5 * mantissa}e{exponent - 1}") for mantissa in lower + upper]
    assert_array_equal(compute_midpoints(low, high), expected)


def test_midpoint_values():
    assert_array_equal(
        compute_midpoints([10, 3, 5e-324, 3, INF], [90, 3, 5e-324, NAN, NAN]), [50, 3, 5e-324, INF, INF]
    )
    assert compute_midpoints(np.float32([1]), np.float32([1 + 2**-23])) == 1 + 2**-24


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**60, 2**60 + 1, 2**60 + 10], "Int64"),
        ([-(2**63), -(2**63) + 1, -3, 0, 2**63 - 2, 2**63 - 1], "Int64"),
        ([0, 2**63, 2**64 - 2, 2**64 - 1], "UInt64"),
    ],
)
def test_large_integers_keep_every_bit(values, dtype):
    frame = pd.DataFrame({"x": pd.array([*values, None], dtype)})
    for X in (frame, pl.from_pandas(frame), [[value] for value in (*values, None)]):
        schema, thresholds = place_all_thresholds(X)
        actual = [schema.columns[0].threshold_value(threshold) for threshold in thresholds]
        assert actual == [(low + high) // 2 for low, high in pairwise(values)]
        assert_array_equal(schema.read(X)[:, 0], [*range(len(values)), NAN])


@pytest.mark.parametrize(
    "inputs",
    [
        np.array([-INF, -1e30, -1.5, 0.0, 0.5, 2.0**60, 2.0**63, 2.0**64, INF]),
        np.array([-(2**63), -1, 0, 1, 2**60, 2**60 + 1, 2**63 - 1]),
        np.array([0, 2**60 + 1, 2**64 - 1], np.uint64),
        np.array([-1, 0, 1], np.int8),
    ],
)
@pytest.mark.parametrize("fitted", [[-1, 1, 2**60, 2**60 + 1], [0, 1, 2**60, 2**60 + 1, 2**64 - 1]])
def test_large_integers_compare_exactly_with_other_dtypes(fitted, inputs):
    schema, _ = place_all_thresholds([[value] for value in fitted])
    expected = [
        sum(threshold < value for threshold in schema.columns[0].cuts.tolist()) for value in inputs.tolist()
    ]
    assert_array_equal(schema.read(inputs[:, None])[:, 0], expected)


def test_int64_thresholds_are_indices_per_column():
    table = read_table([[0.0, 2**60], [1.0, 2**60 + 10]])
    schema, thresholds = table.place_thresholds([1, 0, 1, 1, 1], [0, 0, 2.5, 10, 0], [10, 1, 2.5, NAN, 10])
    assert_array_equal(thresholds, [1, 0.5, 0, INF, 1])
    assert schema.columns[1].cuts.tolist() == [2**60 + 2, 2**60 + 5]
    assert schema.columns[1].threshold_value(INF) == INF
    assert schema != table.schema


def test_timestamps_one_nanosecond_apart():
    timestamps = np.datetime64("2024-03-01T12:00", "ns") + np.arange(3)
    frame = pd.DataFrame({"x": timestamps})
    schema, _ = place_all_thresholds(frame)
    assert schema.columns[0].threshold_value(1.0) == timestamps[1]
    for X in (
        frame,
        pl.from_pandas(frame),
        timestamps[:, None],
        timestamps.astype(str)[:, None],
        frame.astype(object),
    ):
        assert [schema.read(X[row : row + 1])[0, 0] for row in range(3)] == [0, 1, 2]


def test_times_convert_across_units_and_zones():
    schema, _ = place_all_thresholds(np.array([["2020-01-01T00:00:00"], ["2020-01-01T00:00:02"]], "M8[s]"))
    on_threshold = np.datetime64("2020-01-01T00:00:01", "ns")
    assert_array_equal(
        schema.read(np.array([[on_threshold], [on_threshold + np.timedelta64(1, "ns")]])), [[0], [1]]
    )
    schema, _ = place_all_thresholds([["2020-01-01T00:00:00Z"], ["2020-01-01T00:00:02Z"]])
    assert_array_equal(
        schema.read([["2020-01-01T09:00:01+09:00"], ["2019-12-31T19:00:02-05:00"]]), [[0], [1]]
    )
    tokyo = pd.DataFrame({"x": pd.date_range("2020-01-01 09:00:01", periods=2, freq="s", tz="Asia/Tokyo")})
    for X in (tokyo, pl.from_pandas(tokyo), [[timestamp.to_pydatetime()] for timestamp in tokyo.x]):
        assert_array_equal(schema.read(X), [[0], [1]])
        assert read_table(X).schema.columns[0].zone == "Asia/Tokyo"

    schema, _ = place_all_thresholds(np.array([[on_threshold], [on_threshold + np.timedelta64(2, "ns")]]))
    assert_array_equal(schema.read([[dt.date(1, 1, 1)], [dt.date(9999, 1, 1)]]), [[0], [1]])


def test_times_of_day():
    schema, _ = place_all_thresholds([[dt.time(9)], [dt.time(10)]])
    assert schema.columns[0].threshold_value(0.0) == dt.time(9, 30)
    assert_array_equal(schema.read([["09:30"], ["09:30:01"]]), [[0], [1]])
