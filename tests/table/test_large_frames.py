"""The fast paths of table reading: dictionary encoding, threads, whole-frame conversion and float32."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from support.optional import pl
from xptree.table import read_table

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


def make_similar_texts():
    """Return texts of every length up to 40, and those that differ from them in one byte."""
    originals = ["a" * length for length in range(1, 41)]
    variants = [
        text[:index] + character + text[index + 1 :]
        for text in originals
        for index in range(len(text))
        for character in "b\0"
    ]
    return [*originals, *variants, "é", "日本語のテキスト"]


@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_arrow_text_is_matched_after_stripping(text_type):
    categories = sorted(make_similar_texts()[::2])
    paddings = "", " ", "\t\r\n", "\x1c", " " * 40, "\0", "!"
    texts = [
        left + text + right
        for text in make_similar_texts()[::3]
        for left in paddings
        for right in paddings[:3]
    ]
    codes = {category: code for code, category in enumerate(categories)}
    expected = [*(codes.get(text.strip(), np.nan) for text in texts), np.nan, np.nan, np.nan]
    schema = read_table(pa.table({"x": pa.array(categories, text_type)})).schema
    assert schema.columns[0].levels == tuple(categories)
    column = pa.chunked_array([texts[:70], [], texts[70:], [None, "", " "]], text_type)
    assert_array_equal(schema.read(pa.table({"x": column})[5:])[:, 0], expected[5:])
    assert np.isnan(schema.read(pa.table({"x": pa.array([None, None], text_type)}))).all()


@pytest.mark.parametrize("make_frame", FRAMES)
@pytest.mark.parametrize("n_repeats", [1, 1000])
def test_categories_match_with_unicode_padding(make_frame, n_repeats):
    schema = read_table(make_frame({"a": ["é", "x", "y"]})).schema
    frame = make_frame({"a": ["\u00a0x", "y\u3000", "é", "è", None] * n_repeats})
    assert_array_equal(schema.read(frame)[:, 0], [0, 1, 2, np.nan, np.nan] * n_repeats)


def test_polars_text_does_not_require_pyarrow():
    pytest.importorskip("polars")
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None)\n"
        "import polars as pl\n"
        "from xptree.table import read_table\n"
        "table = read_table(frame := pl.DataFrame({'a': ['y', 'x'] * 5000}))\n"
        "assert table.values[:, 0].tolist() == table.schema.read(frame)[:, 0].tolist() == [1, 0] * 5000"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("row_type", [list, tuple])
@pytest.mark.parametrize(
    ("value", "number"), [(-1, -1), (True, 1), (None, np.nan), (" 2.5", 2.5), (np.float32(3), 3)]
)
def test_last_row_of_list_may_have_other_types(row_type, value, number):
    rows = [row_type([index, -1.0]) for index in range(200)]
    expected = np.array([*rows, [7, number]])
    for last_row in [7, value], (7, value):
        assert_array_equal(read_table([*rows, last_row]).values, expected)


@pytest.mark.parametrize("make_frame", FRAMES)
@pytest.mark.parametrize("n_categories", [7, 40_000])
def test_parallel_read_equals_serial_read(make_frame, n_categories):
    numbers = np.arange(50_000)
    texts = [f"category {code:05}" for code in numbers % n_categories]
    frame = make_frame({"a": texts, "b": numbers, "c": [None, *texts[1:]], "d": numbers / 3})
    expected = np.column_stack([numbers % n_categories, numbers, numbers % n_categories, numbers / 3])
    expected[0, 2] = np.nan
    for count_threads in (lambda: 1), (lambda: 3):
        table = read_table(frame, count_threads=count_threads)
        assert_array_equal(table.values, expected)
        assert_array_equal(table.schema.read(frame, count_threads=count_threads), expected)


@pytest.mark.parametrize("make_frame", FRAMES)
def test_parallel_read_of_many_short_text_columns(make_frame):
    codes = np.random.default_rng(0).integers(3, size=(9000, 30))
    columns = {f"c{index}": np.array(["x", "y", "z"])[codes[:, index]].tolist() for index in range(30)}
    schema = read_table(make_frame(columns)).schema
    columns["c7"] = [f"\u00a0{text}" for text in columns["c7"]]
    assert_array_equal(schema.read(make_frame(columns), count_threads=lambda: 3), codes)


def test_parallel_read_reports_first_invalid_column():
    frame = pd.DataFrame(np.ones((50_000, 4)), columns=list("abcd"))
    schema = read_table(frame).schema
    with pytest.raises(ValueError, match="Column 'b'"):
        schema.read(frame.assign(b="x", c="y", d="z"), count_threads=lambda: 3)


@pytest.mark.parametrize("n_float_columns", [0, 40])
@pytest.mark.parametrize(
    "column",
    [
        np.array([True, False]),
        np.array([2**60 + 1, 2**60]),
        np.array([0.1, np.nan], np.float32),
        np.array(["2020-01-01T00:00:00.000000001", "NaT"], "M8[ns]"),
        pd.Categorical([None, 7]),
        pd.array([None, 7], "Int64"),
        pd.array([None, "x"], "string"),
        pd.arrays.SparseArray([np.nan, 7]),
        pd.arrays.ArrowExtensionArray(pa.array([10**7, 0], pa.date32())),
    ],
    ids=lambda column: str(column.dtype),
)
def test_one_pandas_row_equals_row_of_batch(column, n_float_columns):
    floats = {f"x{index}": [0.5, index] for index in range(n_float_columns)}
    frame = pd.DataFrame({"column": column, "count": [1, 2], **floats})
    schema = read_table(frame).place_thresholds([0], [0], [0])[0]
    assert_array_equal(np.vstack([schema.read(frame[:1]), schema.read(frame[1:])]), schema.read(frame))


@pytest.mark.parametrize(
    ("extreme", "dtype"), [(2**24, "f4"), (-(2**24), "f4"), (2**24 + 1, "f8"), (-(2**24) - 1, "f8")]
)
def test_integers_become_float32_only_if_exact(extreme, dtype):
    frame = pd.DataFrame({"a": [extreme, 0]})
    for X in frame.assign(b=["x", "y"]), frame.assign(b=[1, 2]), frame.to_numpy():
        values = read_table(X).values
        assert values.dtype == dtype
        assert values[:, 0].tolist() == [extreme, 0]
