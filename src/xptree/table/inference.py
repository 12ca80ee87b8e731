"""Inferring the kind of a column at fit time."""

from typing import NamedTuple

import numpy as np

from xptree.table import text
from xptree.table.arrays import FLOAT64_INTEGER_LIMIT
from xptree.table.categories import encode_categories
from xptree.table.column import PARSED_REASON_SUFFIX, CategoryType, Column, Kind
from xptree.table.column_values import ColumnValues
from xptree.table.int64 import Int64Encoding, encode_int64, has_large_integers
from xptree.table.locale_checks import check_text_format

_REASONS: dict[Kind, str] = {
    "number": "numbers",
    "boolean": "booleans",
    "integer": "integers beyond 2**52",
    "datetime": "dates with times",
    "date": "dates",
    "duration": "durations",
    "time": "times of day",
}
_CATEGORY_TYPES: dict[str, CategoryType] = {"O": "text", "M": "datetime", "m": "other"}
"""By ``dtype.kind``, for non-numeric dtypes. Integers beyond 2**52 are also ``"other"``."""
_PREFIX_LENGTH = 8


class FittedColumn(NamedTuple):
    column: Column
    data: ColumnValues
    """The numbers to write to the training matrix."""
    encoding: Int64Encoding | None = None


def create_numeric_column(name: str, kind: Kind) -> Column:
    return Column(name, kind, _REASONS[kind])


def create_empty_column(name: str) -> Column:
    return Column(name, "number", "only missing cells", empty=True)


def infer_kind(data: ColumnValues) -> Kind:
    """Return the kind of `data`, which must not be text."""
    dtype = data.values.dtype
    if dtype.kind == "M":
        return "date" if np.datetime_data(dtype)[0] == "D" else "datetime"
    if dtype.kind == "m":
        return "time" if data.is_time_of_day else "duration"
    if dtype.kind == "b":
        return "boolean"
    return "integer" if has_large_integers(data.values) else "number"


def infer_column(name: str, data: ColumnValues, categorical: bool | None) -> FittedColumn:
    """Infer the kind of `data` and encode it. `categorical` is an element of `resolve_categorical`."""
    if data.is_text:
        data = text.strip_text(data)
    if categorical or (data.is_categorical and categorical is None):
        reason = "category dtype" if data.is_categorical else "declared a category"
        return _fit_categorical(name, data, reason)
    data = data.drop_unused_categories()
    if not data.is_text:
        return _fit_ordered(name, data, "")

    # Fast path: one word among the first values rules out numbers and times.
    if not any(map(text.is_word, data.values[:_PREFIX_LENGTH])):
        non_missing = text.drop_na_strings(data)
        if numbers := text.parse_numbers(non_missing):
            if categorical is None and text.is_zero_padded(non_missing):
                return _fit_categorical(name, data, "numbers with leading zeros")
            return _fit_ordered(name, numbers, PARSED_REASON_SUFFIX)
        if times := text.parse_dates(non_missing) or text.parse_times(non_missing, is_strict=True):
            return _fit_ordered(name, times, PARSED_REASON_SUFFIX)
    if categorical is False:
        raise ValueError("it holds text that is not numbers or dates, and categorical_features is None.")
    fitted = _fit_categorical(name, text.drop_na_strings(data, text.SPREADSHEET_ERRORS), "text")
    check_text_format(fitted.column.levels)
    return fitted


def _fit_categorical(name: str, data: ColumnValues, reason: str) -> FittedColumn:
    categories, encoded = encode_categories(data)
    group = _CATEGORY_TYPES.get(data.values.dtype.kind, "number")
    integers = (category for category in categories if type(category) is int)
    if group == "number" and max(map(abs, integers), default=0) > FLOAT64_INTEGER_LIMIT:
        group = "other"
    column = Column(name, "category", reason, categories, data.is_ordered, zone=data.zone, level_type=group)
    return FittedColumn(column, encoded)


def _fit_ordered(name: str, data: ColumnValues, reason_suffix: str) -> FittedColumn:
    if data.is_empty():
        missing = np.full(len(data.values), np.nan, np.float32)
        return FittedColumn(create_empty_column(name), data._replace(values=missing))
    kind = infer_kind(data)
    reason = _REASONS[kind] + reason_suffix
    if kind in ("number", "boolean"):
        return FittedColumn(Column(name, kind, reason), data)
    encoding, encoded = encode_int64(data.values)
    column = Column(name, kind, reason, cuts=np.empty(0, encoding.dtype), zone=data.zone)
    return FittedColumn(column, data._replace(values=encoded), encoding)
