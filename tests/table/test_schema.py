"""Reading prediction input with a fitted schema."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from support.optional import pl
from xptree.table import read_table

NAN = np.nan


@pytest.fixture
def schema():
    return read_table(pd.DataFrame({"size": [1.0, 2.0], "color": ["red", "blue"]})).schema


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("n_rows", [1, 3])
def test_columns_match_by_name(schema, frame, n_rows):
    X = frame({"extra": [[1]] * 3, "color": ["red ", "green", None], "size": ["4", "?", "6"]})
    assert_array_equal(schema.read(X[:n_rows]), [[4, 1], [NAN, NAN], [6, NAN]][:n_rows])


def test_float_frames_are_reordered():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    assert_array_equal(read_table(frame).schema.read(frame[["b", "a"]]), [[1, 3], [2, 4]])


def test_columns_match_by_index_without_names(schema):
    assert_array_equal(schema.read([[3, "blue"]]), [[3, 0]])
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 2 features as input"):
        schema.read(np.ones((1, 3)), "Model")


def test_absent_and_duplicate_columns_are_named(schema):
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- shade\n.*yet now missing:\n- color\n"):
        schema.read(pd.DataFrame({"size": [1], "shade": ["red"]}))
    with pytest.raises(ValueError, match=r"duplicate column names: \['size'\]"):
        schema.read(pd.DataFrame([[1, 2, "red"]], columns=["size", "size", "color"]))


@pytest.mark.parametrize(
    ("categories", "values", "codes"),
    [
        (["2", "3", "5more"], [3, 2, 4], [1, 0, NAN]),
        (["2", "3", "5more"], [3.0, NAN, 2.5], [1, NAN, NAN]),
        (["2", "3", "5more"], [3, "5more", None], [1, 2, NAN]),
        (["2", "3", "5more"], ["3.0", "5MORE"], [NAN, NAN]),
        (["00501", "01", "1"], [501, 1], [0, 2]),
        (["250.10", "V57"], [250.1, 57], [0, NAN]),
        ([10, 20], ["20", "10.0", "?"], [1, 0, NAN]),
        ([2**60, 2**60 + 1], [2**60 + 1, 2**60], [1, 0]),
        (["?", "FALSE", "TRUE"], [True, False], [2, 1]),
        ([False, True], ["true", "False"], [1, 0]),
        ([dt.date(2020, 1, 1), dt.date(2020, 1, 2)], ["2020-01-02", "2020-01-03"], [1, NAN]),
        ([dt.date(2020, 1, 1), dt.date(2020, 1, 2)], [pd.Timestamp("2020-01-02"), pd.NaT], [1, NAN]),
    ],
)
def test_categories_match_by_value(categories, values, codes):
    schema = read_table([[category] for category in categories], "all").schema
    assert_array_equal(schema.read([[value] for value in values])[:, 0], codes)
    assert_array_equal([schema.read([[value]])[0, 0] for value in values], codes)


def test_category_dtypes_match_by_value_not_code(schema):
    X = pd.DataFrame({"size": pd.Categorical(["7", "5"], ["big", "7", "5"])})
    X["color"] = pd.Categorical(["red", "blue"], ["red", "pink", "blue"])
    assert_array_equal(schema.read(X), [[7, 1], [5, 0]])


@pytest.mark.parametrize("value", [1.5, True, "a", dt.date(2020, 1, 1), dt.timedelta(1), dt.time(1), 2**60])
def test_missing_values_match_any_kind(value):
    filled = pd.DataFrame({"x": [value, value]})
    for missing in (NAN, None, pd.NaT, ""):
        empty = pd.DataFrame({"x": [missing, missing]})
        assert np.isnan(read_table(filled).schema.read(empty)).all()
        assert read_table(empty).schema.read(filled).shape == (2, 1)


@pytest.mark.parametrize(
    ("fitted", "value", "message"),
    [
        (1.5, "1,5", "expected number values, found the text '1,5'"),
        (1.5, dt.date(2020, 1, 1), "expected number values, found date values"),
        (dt.date(2020, 1, 1), "03/04/2020", "expected date values, found the text '03/04/2020'"),
        (dt.date(2020, 1, 1), 20200101, "expected date values, found number values"),
    ],
)
def test_values_of_another_kind_raise(fitted, value, message):
    schema = read_table([[fitted]]).schema
    for X in ([[value]], [[None], [value]]):
        with pytest.raises(ValueError, match=f"Column 'x0' of X: {message}"):
            schema.read(X)


def test_caches_are_not_pickled(schema):
    before = pickle.dumps(schema)
    schema.read([[1, "red"]])
    assert pickle.dumps(schema) == before
    assert pickle.loads(before) == schema
    assert_array_equal(pickle.loads(before).read([[1, "red"]]), [[1, 1]])
