"""Values are read correctly in any text format or container."""

import datetime as dt
import tracemalloc
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import xptree
from support.equality import assert_same_model
from xptree.table import read_table

PRICES = [f"{index}.25" for index in range(20)]
COMPOSED, DECOMPOSED = "caf\xe9", "cafe\u0301"


def read_column(inputs, **options):
    table = read_table(pd.DataFrame({"price": pd.Series(inputs, dtype=object)}), **options)
    return table.schema.columns[0], table.values[:, 0]


@pytest.mark.parametrize(
    "error", ["#DIV/0!", "#N/A", "#VALUE!", " #REF! ", "#NV", "#\xa1DIV/0!", "None", "<NA>"]
)
def test_spreadsheet_error_among_numbers_or_dates_is_missing(error):
    column, values = read_column(["1.5", error, "3"])
    assert column.kind == "number"
    assert_array_equal(values, [1.5, np.nan, 3])
    assert read_column(["2020-01-01", error, "2020-01-03"])[0].kind == "date"


def test_spreadsheet_error_is_not_a_category():
    column, values = read_column(["red", "#N/A", "?"])
    assert column.levels == ("?", "red")
    assert_array_equal(values, [1, np.nan, 0])


@pytest.mark.parametrize(
    "text",
    [
        "1,234.5",
        "$3",
        "3 \u20ac",
        "1,5",
        "1.234,5",
        "1 234",
        "1'234",
        "12%",
        "(5)",
        "\u22123",
        "-$1,000",
        "12,34,567",
        "5 EUR",
    ],
)
@pytest.mark.parametrize("others", [[], ["7"], PRICES], ids=["alone", "few", "many"])
def test_formatted_number_is_reported(text, others):
    with pytest.raises(ValueError, match=r"'price'.*formatted numbers.*categorical_features") as raised:
        read_column([*others, text])
    assert repr(text) in str(raised.value)
    assert text in read_column([*others, text], categorical_features=["price"])[0].levels


@pytest.mark.parametrize(
    ("others", "text"),
    [
        (PRICES, "unknown"),
        (PRICES, "1O.5"),
        (PRICES, "<5"),
        (PRICES, "about 12.5"),
        (PRICES[:3], "tbd"),
        (["1", "2", "3"], "#BUSY!"),
        (["2020-01-01", "2020-01-02", "2020-01-03"], "never"),
        (["2020-01-01", "2020-01-02"], "2020-02-30"),
    ],
)
def test_typo_among_numbers_or_dates_is_reported(others, text):
    with pytest.raises(ValueError, match=f"but '{text}' is not one"):
        read_column([*others, text])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "inputs",
    [
        [*PRICES, "V57"],
        [*map(str, range(113_800, 113_830)), "PC 17599", "LINE"],
        [*map(str, range(10_001, 10_030)), "00501", "unknown"],
        ["2", "4", "more"],
        [*PRICES, "1" * 200_000 + "x"],
        ["0", "1", "2", "3+"],
        ["0-2", "3-5", "$10-$20"],
        ["1.2.3", "1.2.4", "1.3"],
        [f"{index}{letter}" for index in range(10) for letter in "AB"],
    ],
)
def test_codes_stay_categories(inputs):
    assert sorted(read_column(inputs)[0].levels) == sorted(inputs)


def test_iso_times_of_day_are_times():
    column, values = read_column(["08:00", "08:00:01.5", "?"])
    assert column.kind == "time"
    assert_array_equal(values, [0, 1.5e9, np.nan])
    assert_array_equal(read_column(["08:00", "08:00:00.00000102"])[1], [0, 1020])


def test_compact_times_are_parsed_only_at_prediction():
    assert read_column(["T0800", "T0900"])[0].kind == "category"
    schema = read_table([["08:00"], ["09:00"]]).place_thresholds([0], [0], [3.6e12])[0]
    assert_array_equal(schema.read([["T0830"], ["08:30:00.000000001"], ["09"]])[:, 0], [0, 1, 1])


@pytest.mark.parametrize("row_count", [1, 2, 5000])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    ("fitted", "given"),
    [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED), ("New York", "New\xa0York"), ("a\xa0b", "a b")],
)
def test_unicode_forms_match_as_category_name_and_label(fitted, given, dtype, row_count):
    X = pd.DataFrame({fitted: pd.Series([fitted, "tea", "tea"], dtype=dtype)})
    model = xptree.DecisionTreeClassifier(kernels="tuned").fit(X, [fitted, "no", "no"])
    new_rows = pd.DataFrame({given: pd.Series([given] * row_count, dtype=dtype)})
    assert set(model.predict(new_rows)) == {fitted}
    assert model.score(new_rows, [given] * row_count) == 1


def test_unicode_forms_merge_in_a_fit():
    column, values = read_column([COMPOSED, "cafz", DECOMPOSED])
    assert len(column.levels) == 2
    assert_array_equal(values, [1, 0, 1])
    with pytest.raises(ValueError, match="two Unicode forms"):
        xptree.DecisionTreeClassifier().fit([[0], [1]], [COMPOSED, DECOMPOSED])


@pytest.mark.parametrize("container", [np.array, list, pd.Series, lambda labels: np.array(labels, object)])
@pytest.mark.parametrize("labels", [[b"n\xe9", b"yes"], [b"\xff", b"a"], [b"no", b"yes"]])
def test_byte_labels_are_preserved(labels, container):
    model = xptree.DecisionTreeClassifier().fit([[0], [1]], container(labels))
    assert model.classes_.tolist() == sorted(labels)
    assert model.predict([[0], [1]]).tolist() == labels
    assert model.score([[0], [1]], container(labels)) == 1


@pytest.mark.parametrize(
    "entries", [[5, 7, 5], ["a", None, "b"], [0.5, np.nan, 1.5], ["a", "b", "a "], [True, False, True]]
)
def test_arrow_dictionary_is_read_by_value(entries):
    pa = pytest.importorskip("pyarrow")
    column = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, None, 2], pa.int8()), entries)
    decoded = read_table(pa.table({"x": column.dictionary_decode()}), "all")
    table = read_table(pa.table({"x": column}))
    assert sorted(table.schema.columns[0].levels) == list(decoded.schema.columns[0].levels)
    assert_array_equal(decoded.schema.read(pa.table({"x": column})), decoded.values)
    assert_array_equal(table.schema.read(pa.table({"x": column.dictionary_decode()})), table.values)


def test_arrow_chunks_with_more_categories_than_the_index_type_holds():
    pa = pytest.importorskip("pyarrow")
    categories, indices = [f"category {code}" for code in range(200)], pa.array(range(100), pa.int8())
    chunks = [
        pa.DictionaryArray.from_arrays(indices, categories[start : start + 100]) for start in (0, 100, 50)
    ]
    table = read_table(pa.table({"x": pa.chunked_array(chunks)}))
    assert table.schema.columns[0].levels == tuple(categories)
    assert_array_equal(table.values[:, 0], [*range(200), *range(50, 150)])


def test_values_that_compare_equal_in_python_stay_distinct():
    first = dt.datetime(2021, 11, 7, 1, 30, tzinfo=ZoneInfo("America/New_York"))
    assert_array_equal(read_column([first, first.replace(fold=1)])[1], [0, 3.6e9])
    assert read_column([1, True, "maybe"])[0].levels == ("1", "True", "maybe")


@pytest.mark.parametrize(
    "fitted", [[2**70, 2**70 + 1, 2**70 + 2], [2**70, 2**71, 2**72], [2**60, 2**60 + 1, 2**60 + 2], [1, 2, 3]]
)
@pytest.mark.parametrize("library", ["polars", "list"])
def test_large_integers_predict_equally_alone_and_in_a_batch(fitted, library):
    def create_table(values):
        if library == "list":
            return [[value] for value in values]
        pl = pytest.importorskip("polars")
        return pl.DataFrame({"x": pl.Series(values, dtype=pl.Int128)})

    model = xptree.DecisionTreeRegressor().fit(create_table(fitted), [1, 2, 3])
    probes = [*fitted, 2**70 + 9, -(2**90)]
    single_predictions = [model.predict(create_table([value]))[0] for value in probes]
    assert single_predictions[:3] == [1, 2, 3]
    assert model.predict(create_table(probes)).tolist() == single_predictions


@pytest.mark.parametrize("categorical", ["from_dtype", "all"])
@pytest.mark.parametrize("row_count", [1, 2])
def test_naive_and_zoned_datetimes_do_not_mix(categorical, row_count):
    naive = pd.DataFrame({"t": pd.date_range("2020", periods=2, freq="h")})
    zoned = naive.apply(lambda column: column.dt.tz_localize("America/New_York"))
    for fitted, given in (naive, zoned), (zoned, naive):
        model = xptree.DecisionTreeRegressor(categorical_features=categorical).fit(fitted, [1, 2])
        with pytest.raises(ValueError, match=r"'t'.*Naive and zoned"):
            model.predict(given[:row_count])
        assert len(model.predict(given[:row_count].where(given.isna()))) == row_count
    assert model.predict(zoned.apply(lambda column: column.dt.tz_convert("Asia/Tokyo"))).tolist() == [1, 2]


@pytest.mark.parametrize(
    "inputs",
    [
        ["2020-01-01T00:00Z", "2020-01-01T00:00"],
        [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2, tzinfo=dt.UTC)],
    ],
)
def test_one_column_cannot_mix_naive_and_zoned_datetimes(inputs):
    with pytest.raises(ValueError, match="mixes datetimes that have a time zone with naive ones"):
        read_column(inputs)


def test_times_of_day_in_different_zones_are_an_error():
    with pytest.raises(ValueError, match="different time zones"):
        read_column([dt.time(1, tzinfo=dt.UTC), dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=2)))])


def create_sparse_frame(row_count, column_count, density):
    matrix = scipy.sparse.random_array((row_count, column_count), density=density, rng=0).tocsc()
    columns = {
        f"c{index}": pd.arrays.SparseArray(matrix[:, [index]].toarray()[:, 0], fill_value=0)
        for index in range(column_count)
    }
    return pd.DataFrame(columns), matrix @ np.arange(column_count)


def test_sparse_frame_gives_the_dense_model():
    X, y = create_sparse_frame(200, 8, 0.2)
    X["dense"], X["flag"] = np.arange(200) % 7, pd.arrays.SparseArray(y > 2, fill_value=False)
    dense = pd.DataFrame({name: np.asarray(X[name]) for name in X})
    model, expected = (xptree.DecisionTreeRegressor().fit(table, y) for table in (X, dense))
    assert_same_model(model, expected)
    assert model.schema_ == expected.schema_
    assert_array_equal(model.predict(X[X.columns[::-1]]), expected.predict(dense))


def test_sparse_frame_stays_sparse():
    X, y = create_sparse_frame(20_000, 400, 0.0005)
    model = xptree.DecisionTreeRegressor(max_depth=3, kernels="tuned", n_jobs=1)
    model.fit(X, y).predict(X)
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.size * 8 / 3


def test_sparse_nan_fill_value_is_missing():
    X = pd.DataFrame({"x": pd.arrays.SparseArray([np.nan, 0.0, 1.0])})
    assert_array_equal(read_table(X, may_be_sparse=True).values[:, 0], [np.nan, 0, 1])


@pytest.mark.parametrize("library", ["jax", "no_float64", "no_x64"])
@pytest.mark.parametrize("categorical", ["from_dtype", [0]])
def test_immutable_or_32_bit_library_gives_the_numpy_model(library, categorical):
    if library == "jax":
        convert = pytest.importorskip("jax.numpy").asarray
    else:
        xp = pytest.importorskip("array_api_strict", minversion="2.6")

        def convert(array):
            return xp.asarray(array, device=xp.Device(library))

    X = np.random.default_rng(0).integers(9, size=(60, 2)).astype(np.float32)
    y = (X[:, 0] % 3 + X[:, 1] // 5).astype(np.int32)
    model, expected = (
        xptree.RandomForestClassifier(3, categorical_features=categorical, random_state=0) for _ in range(2)
    )
    assert_same_model(
        model.fit(convert(X), convert(y), convert(X[:, 1] + 1)), expected.fit(X, y, X[:, 1] + 1)
    )
    assert_array_equal(model.predict_proba(convert(X)), expected.predict_proba(X), strict=True)
    assert model.score(convert(X), convert(y)) == expected.score(X, y)
