"""CSV files from spreadsheets give the same model as the clean table, or a descriptive error."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from support.equality import assert_same_model
from support.optional import pl
from xptree import DecisionTreeClassifier

HEADER = ["city", "age", "joined", "label"]
ISO_DATE_FORMAT = "%Y-%m-%d"

pytestmark = pytest.mark.filterwarnings("error")


def make_rows(date_format=ISO_DATE_FORMAT):
    rows = []
    for city, age, day in np.random.default_rng(0).integers([3, 80, 900], size=(60, 3)).tolist():
        joined = dt.datetime(2020, 1, 1) + dt.timedelta(day)
        label = "yes" if (city == 0) + (age > 40) + (day > 400) > 1 else "no"
        rows.append([["Oslo", "Lima", "New York"][city], str(age), joined.strftime(date_format), label])
    return rows


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def read_csv(request):
    def read_csv(rows, header=HEADER):
        frame = request.param.read_csv(io.StringIO("\r\n".join(map(",".join, [header, *rows]))))
        return frame[[name for name in frame.columns if name != "label"]], frame["label"]

    return read_csv


def fit_tree(X, y):
    return DecisionTreeClassifier(kernels="portable").fit(X, y)


def test_padded_fields_and_headers(read_csv):
    def pad_row(row):
        return [f" {field}\N{NO-BREAK SPACE}" for field in row[:-1]] + row[-1:]

    (X, y), (padded, _) = read_csv(make_rows()), read_csv(list(map(pad_row, make_rows())), pad_row(HEADER))
    assert_same_model(fit_tree(padded, y), fit_tree(X, y))
    assert_array_equal(fit_tree(padded, y).predict(X), y)
    assert_array_equal(fit_tree(X, y).predict(padded[list(padded.columns)[::-1]]), y)


def test_padded_label_raises(read_csv):
    rows = make_rows()
    rows[7][-1] = "yes "
    with pytest.raises(ValueError, match="'yes' and 'yes ', which differ only in padding"):
        fit_tree(*read_csv(rows))


def test_blank_rows(read_csv):
    with pytest.raises(ValueError, match=r"2 row\(s\), first in row 60.*blank rows"):
        fit_tree(*read_csv(make_rows() + [[""] * 4] * 2))


def test_blank_column(read_csv):
    assert_same_model(
        fit_tree(*read_csv([[*row, ""] for row in make_rows()], [*HEADER, ""])),
        fit_tree(*read_csv(make_rows())),
    )


@pytest.mark.parametrize("header", [["a", "a", "a", "label"], ["2019", "2020", "2021", "label"]])
def test_repeated_and_numeric_headers(read_csv, header):
    assert_same_model(fit_tree(*read_csv(make_rows(), header)), fit_tree(*read_csv(make_rows())))


@pytest.mark.parametrize(("fitted", "given"), [(["a", 2020], ["a", 2020]), (["2019", "2020"], [2019, 2020])])
def test_labels_that_are_numbers_still_match_by_name(fitted, given):
    rows = [[0, 1], [1, 0]]
    model = fit_tree(pd.DataFrame(rows, columns=fitted), [0, 1])
    assert model.predict(pd.DataFrame(rows, columns=given)[given[::-1]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "date_format",
    [
        "%d/%m/%Y",
        "%m/%d/%y",
        "%Y/%m/%d",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%d-%b-%y",
        "%d%b%Y",
        '"%A, %B %d, %Y"',
        "%b-%y",
        "%d de enero de %Y",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_non_iso_dates_raise_unless_declared_categorical(read_csv, date_format):
    X, y = read_csv(make_rows(date_format))
    with pytest.raises(ValueError, match=r"'joined'.*not ISO 8601"):
        fit_tree(X, y)
    model = DecisionTreeClassifier(categorical_features=["joined"]).fit(X, y)
    assert model.schema_.columns[2].kind == "category"


def test_few_non_iso_dates_raise():
    with pytest.raises(ValueError, match="not ISO 8601, such as '03/04/2020'"):
        fit_tree(pd.DataFrame({"day": ["03/04/2020", None, "?", "4.3.2020"]}), [0, 1, 0, 1])


@pytest.mark.parametrize("codes", [["1.2.10", "1.3.11"], ["10-12-34", "20-11-15"], ["8:00 AM", "9:00 AM"]])
def test_versions_codes_and_few_times_are_categories(codes):
    assert fit_tree(pd.DataFrame({"code": codes}), [0, 1]).schema_.columns[0].kind == "category"


@pytest.mark.parametrize("date_format", ["Market %j", "%j Mayfair", "SKU-%j"])
def test_words_with_numbers_are_categories(read_csv, date_format):
    assert fit_tree(*read_csv(make_rows(date_format))).schema_.columns[2].kind == "category"
