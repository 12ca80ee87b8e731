"""The matrix for every container type, and invalid inputs."""

import gzip
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from support.optional import pl
from xptree.table import convert_like_input, read_labels, read_table, to_host


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_and_frames_are_not_copied(dtype):
    X = np.ones((6, 4), dtype)[::-2, ::2]
    table = read_table(X)
    assert table.values is X
    assert table.schema.read(X) is X
    assert [column.name for column in table.schema.columns] == ["x0", "x1"]
    frame = pd.DataFrame(np.ones((3, 2), dtype), columns=["a", "b"])
    assert np.shares_memory(read_table(frame).values, frame.to_numpy())


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("?", "f4"),
        ("u1", "f4"),
        ("i2", "f4"),
        ("f2", "f4"),
        ("f4", "f4"),
        ("i4", "f8"),
        ("u8", "f8"),
        (">f8", "f8"),
    ],
)
def test_matrix_has_the_smallest_exact_dtype(dtype, expected):
    column = np.array([2**24 + 1 if expected == "f8" else 1, 0], dtype)
    assert read_table(column[:, None]).values.dtype == expected
    values = read_table(pd.DataFrame({"a": column, "b": ["y", "x"]})).values
    assert values.dtype == expected
    assert values.flags.f_contiguous
    assert_array_equal(values, [[column[0], 1], [0, 0]])


def test_unusual_containers():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    assert_array_equal(read_table(masked).values, [[1, np.nan], [3, 4]])
    assert_array_equal(read_table(masked).schema.read(masked[:1]), [[1, np.nan]])
    records = np.array([(1.5, "b"), (2.5, "a")], [("size", "f8"), ("tag", "U1")])
    for X in (records, nw.from_native(pl.DataFrame(records))):
        table = read_table(X)
        assert [column.name for column in table.schema.columns] == ["size", "tag"]
        assert_array_equal(table.values, [[1.5, 1], [2.5, 0]])
    assert not read_table(pd.DataFrame([[1, "a"]])).schema.named


@pytest.fixture(params=["array_api_strict", "torch"])
def to_device(request):
    xp = pytest.importorskip(request.param)
    device = xp.Device("device1") if request.param == "array_api_strict" else "cpu"
    return lambda values: xp.asarray(np.array(values), device=device)


def test_arrays_stay_in_their_library(to_device):
    floats = to_device([[1.5], [2.5]])
    assert read_table(floats).values is floats
    for minimum, categorical, expected in [(7, None, [8, 7]), (7, "all", [1, 0]), (2**60, None, [1, 0])]:
        X = to_device([[minimum + 1], [minimum]])
        table = read_table(X, categorical)
        assert_array_equal(to_host(table.values)[:, 0], expected)
        for result in (
            table.values,
            table.schema.read(X),
            table.schema.read(X[:1, :]),
            convert_like_input(np.ones(2), X),
        ):
            assert (type(result), result.device) == (type(X), X.device)
    assert isinstance(convert_like_input(np.array(["a"]), floats), np.ndarray)
    assert isinstance(convert_like_input(floats, [[1.5]]), np.ndarray)
    assert_array_equal(read_labels(to_device([5, 3]), 2)[1], [1, 0])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([], ValueError, "0 sample"),
        (np.empty((12, 0)), ValueError, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1"),
        (np.ones(3), ValueError, "Reshape your data"),
        (["a", "b"], ValueError, "Reshape your data"),
        (pd.Series([1, 2]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "got 3D"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        ([[1j], [2]], ValueError, "Complex data not supported"),
        (scipy.sparse.csr_array(np.eye(2)), TypeError, "sparse"),
        ([[1, {}], [1, 2]], TypeError, "'x1'.*argument must be .* string.* number"),
        ([[1, 2], [1, [2]]], TypeError, "'x1'.*not 'list'"),
        (pl.DataFrame({"tags": [[1], [2]]}), TypeError, "'tags'.*not 'list'"),
        ([[1, 2], [3]], ValueError, "row 1 has 1"),
        ([{"a": 1}], TypeError, "mappings"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, r"duplicate column names: \['a'\]"),
        (pl.LazyFrame({"a": [1]}), TypeError, "Collect"),
        ("table.csv", TypeError, "not str"),
        (None, TypeError, "not NoneType"),
    ],
)
def test_invalid_tables(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


def test_lists_need_no_frame_library():
    script = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None)\n"
        "from xptree.table import read_table\n"
        "assert read_table([['b', None], ['a', '2020-01-01']]).schema.read([['b', 'NA']])[0, 0] == 1"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore:Column '(Ticket|diag_.)' is read as a category")
@pytest.mark.parametrize(
    ("name", "separator", "has_header", "n_categories"),
    [
        ("Telco-Customer-Churn.csv", ",", True, 17),
        ("abalone.csv", ",", False, 1),
        ("adult.data.gz", ",", False, 9),
        ("adult.test.gz", ",", False, 9),
        ("agaricus-lepiota.data", ",", False, 23),
        ("bank.csv", ";", True, 10),
        ("bank-full.csv.gz", ";", True, 10),
        ("california_housing.csv.gz", ",", True, 1),
        ("car.data", ",", False, 7),
        ("diabetic_data.csv.gz", ",", True, 37),
        ("diamonds.csv.gz", ",", True, 3),
        ("german.data", " ", False, 13),
        ("letter.csv.gz", ",", True, 1),
        ("shuttle.csv.gz", ",", True, 1),
        ("titanic.csv", ",", True, 5),
    ],
)
def test_real_tables_are_equal_in_pandas_and_polars(data_dir, name, separator, has_header, n_categories):
    path = data_dir / "real" / name
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    # polars reads a blank last line as a row.
    content = content.rstrip()
    polars = pl.read_csv(content, separator=separator, has_header=has_header, infer_schema_length=None)
    # By default pandas reads the category "None" of diabetic_data as missing.
    options = {"keep_default_na": False, "na_values": [""], "low_memory": False}
    pandas = pd.read_csv(
        path, sep=separator, header=0 if has_header else None, names=polars.columns, **options
    )
    table, polars_table = read_table(pandas), read_table(polars)
    assert table.schema == polars_table.schema
    assert sum(column.kind == "category" for column in table.schema.columns) == n_categories
    assert_array_equal(table.values, polars_table.values)
    assert_array_equal(table.schema.read(polars), table.values)
    for frame in (pandas, polars):
        assert_array_equal(table.schema.read(frame[5:6]), table.values[5:6])
