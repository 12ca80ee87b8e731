"""Converting a column to its fitted kind, and columns to a matrix."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table import text
from xptree.table.arrays import choose_float_dtype
from xptree.table.categories import choose_code_dtype
from xptree.table.column import Column, Kind
from xptree.table.column_values import ColumnValues
from xptree.table.inference import infer_kind
from xptree.table.int64 import count_thresholds_below
from xptree.table.object_arrays import to_object_array
from xptree.table.threads import ThreadCounter, get_serial_thread_count, map_columns

_BASE_KINDS = {"boolean": "number", "integer": "number", "date": "datetime"}
"""Kinds with the same base kind are convertible to one another."""


def encode_column(column: Column, data: ColumnValues) -> ColumnValues:
    """Return `data` with the numbers that trees fitted on `column` expect as values."""
    if column.kind == "category":
        if column.level_type == "datetime":
            _check_zone(column, data)
        data = data if data.is_text or data.is_categorical else data.factorize()
        codes = column.category_index.find_codes(data)
        return data._replace(values=codes.astype(choose_code_dtype(len(column.levels))))
    if not column.empty:
        data = convert_to_kind(data, column.kind)
        _check_zone(column, data)
    if column.empty or data.is_empty():
        return ColumnValues(np.full(data.n_rows, np.nan, np.float32))
    if column.cuts is None:
        return data
    counts = count_thresholds_below(column.cuts, data.values)
    return data._replace(values=counts.astype(choose_code_dtype(len(column.cuts))))


def _check_zone(column: Column, data: ColumnValues) -> None:
    is_mismatch = data.values.dtype.kind == "M" and bool(data.zone) != bool(column.zone)
    if is_mismatch and not data.drop_unused_categories().is_empty():
        expected, found = (
            f"in the time zone {zone}" if zone else "without a time zone" for zone in (column.zone, data.zone)
        )
        raise ValueError(
            f"expected datetimes {expected}, found datetimes {found}. Naive and zoned datetimes cannot be "
            "compared: localize the column, or remove its zone."
        )


def convert_to_kind(data: ColumnValues, kind: Kind) -> ColumnValues:
    """Return `data` with values of the base kind of `kind`, parsing text. Missing values match any kind."""
    data = data.drop_unused_categories()
    if data.is_text:
        data = text.drop_na_strings(text.strip_text(data))
    if data.is_empty():
        return data
    if data.is_text:
        if parsed := _PARSERS[kind](data):
            return parsed
        invalid_text = text.find_first_unparsable(data, _PARSERS[kind])
        raise ValueError(f"expected {kind} values, found the text {invalid_text!r}.")
    found = infer_kind(data) if data.values.dtype.kind in "Mm" else "number"
    if _BASE_KINDS.get(found, found) != _BASE_KINDS.get(kind, kind):
        raise ValueError(f"expected {kind} values, found {found} values.")
    return data


def assemble_matrix(
    columns: Sequence[ColumnValues], n_rows: int, count_threads: ThreadCounter = get_serial_thread_count
) -> NDArray[Any]:
    """Write numeric `columns` to a column-major matrix: float32 if that is lossless, otherwise float64."""
    dtype = choose_float_dtype([data.values for data in columns])
    matrix = np.empty((n_rows, len(columns)), dtype, order="F")
    map_columns(lambda index: columns[index].write_floats(matrix[:, index]), matrix.shape, count_threads)
    return matrix


def _parse_booleans(data: ColumnValues) -> ColumnValues | None:
    values = [text.BOOLEANS.get(value.lower()) for value in data.values]
    return text.parse_numbers(data) if None in values else data._replace(values=np.array(values))


def _parse_exact_numbers(data: ColumnValues) -> ColumnValues | None:
    """Parse numbers for comparison with 64-bit thresholds: to `Decimal` if no integer dtype holds them."""
    numbers = text.parse_numbers(data, allow_collisions=True)
    if numbers is None or numbers.values.dtype.kind != "f" or np.isnan(numbers.values).any():
        return numbers
    return data._replace(values=to_object_array(list(map(Decimal, data.values.tolist()))))


_PARSERS: dict[Kind, Callable[[ColumnValues], ColumnValues | None]] = {
    "number": partial(text.parse_numbers, allow_collisions=True),
    "integer": _parse_exact_numbers,
    "boolean": _parse_booleans,
    "date": text.parse_dates,
    "datetime": text.parse_dates,
    "time": text.parse_times,
    "duration": lambda data: None,
}
