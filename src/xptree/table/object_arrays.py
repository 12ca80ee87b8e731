"""Reading one column of a NumPy array or of Python objects, whose type is inferred from the values."""

import datetime as dt
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cache
from numbers import Complex, Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.arrays import FLOAT64_INTEGER_LIMIT
from xptree.table.column_values import ColumnValues

_COMPLEX_MESSAGE = "Complex data not supported."
_SUPPORTED_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "s", "m": "s", "generic": "s"}


def read_array_column(array: NDArray[Any], is_missing: NDArray[np.bool_] | None = None) -> ColumnValues:
    """Read a 1-D array. Masked elements, and those where `is_missing` is True, are missing."""
    if isinstance(array, np.ma.MaskedArray):
        array, is_missing = np.asarray(array), np.ma.getmaskarray(array)
    kind = array.dtype.kind
    if kind == "c":
        raise ValueError(_COMPLEX_MESSAGE)
    if kind in "Mm":
        unit = np.datetime_data(array.dtype)[0]
        array = array.astype(f"{kind}8[{_SUPPORTED_UNITS.get(unit, unit)}]", copy=False)
        is_missing = np.isnat(array) if is_missing is None else is_missing | np.isnat(array)
    data = ColumnValues(array) if is_missing is None else ColumnValues(array).filter_values(~is_missing)
    if kind in "biufMm":
        return data
    objects = read_object_column(data.values.tolist())
    return objects if data.codes is None else objects.take_rows(data.codes)


def read_object_column(objects: Sequence[Any]) -> ColumnValues:
    """Read one Python object per row."""
    types = set(map(type, objects))
    if types == {float}:
        return ColumnValues(np.array(objects))
    for value_type in types:
        _classify_type(value_type)
    # Some distinct values compare equal: True and 1, and the two instants of a repeated local hour.
    needs_keys = len(types) > 1 and not types.isdisjoint((bool, np.bool_))
    needs_keys |= any(issubclass(value_type, dt.datetime) for value_type in types)
    keys = [(value, type(value), getattr(value, "fold", 0)) for value in objects] if needs_keys else objects
    index = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    codes = np.fromiter(map(index.__getitem__, keys), np.intp, len(keys))
    return _read_distinct_objects([key[0] for key in index] if needs_keys else list(index), codes)


def _read_distinct_objects(distinct: list[Any], codes: NDArray[Any]) -> ColumnValues:
    """Read a column whose row ``i`` is ``distinct[codes[i]]``."""
    data = ColumnValues(to_object_array(distinct), codes)
    if set(map(type, distinct)) == {str}:
        return data
    data = data.filter_values(~np.fromiter(map(_is_missing, distinct), bool, len(distinct)))
    values = data.values.tolist()
    groups = set(map(_classify_type, set(map(type, values))))
    if groups <= {"boolean"}:
        return data._replace(values=np.array(values, bool))
    numbers = to_number_array(values) if groups <= {"boolean", "number"} else None
    # Integers that a float would round are kept exact as text, regardless of the other values.
    if numbers is not None and not _rounds_integers(values, numbers):
        return data._replace(values=numbers)
    if groups == {"datetime"}:
        zones = {str(zone) for value in values if (zone := getattr(value, "tzinfo", None))}
        if zones and (naive := [value for value in values if not getattr(value, "tzinfo", None)]):
            raise ValueError(f"it mixes datetimes that have a time zone with naive ones, such as {naive[0]}.")
        zone = "UTC" if len(zones) > 1 else next(iter(zones), None)
        datetimes = np.array(list(map(_as_datetime64, values)))
        return read_array_column(datetimes)._replace(codes=data.codes, zone=zone)
    if groups == {"duration"}:
        durations = np.array(list(map(_as_timedelta64, values)))
        return read_array_column(durations)._replace(codes=data.codes)
    if groups == {"time"}:
        return data._replace(values=times_to_timedeltas(values), is_time_of_day=True)
    texts = to_object_array(list(map(to_string, values)))
    is_binary = all(isinstance(value, bytes) for value in values)
    source_bytes = dict(zip(texts, values, strict=True)) if is_binary else None
    return data._replace(values=texts, is_stringified=groups != {"text"}, source_bytes=source_bytes)


def _rounds_integers(values: list[Any], numbers: NDArray[Any]) -> bool:
    if numbers.dtype.kind != "f":
        return False
    large_indices = np.flatnonzero(np.abs(numbers) > FLOAT64_INTEGER_LIMIT).tolist()
    return any(isinstance(values[index], Integral) for index in large_indices)


def to_object_array(values: Sequence[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def to_number_array(values: Sequence[Any], allow_collisions: bool = False) -> NDArray[Any] | None:
    """Convert numbers or numeric text to float64, or to integers if all are integers or floats would round.

    Return None if distinct integers beyond 64 bits would be equal in float64, unless `allow_collisions`.
    """
    try:
        floats = np.fromiter(map(float, values), np.float64, len(values))
    except OverflowError:
        return None
    max_abs = np.abs(floats).max(initial=0)
    if not np.isfinite(max_abs) or (floats != np.floor(floats)).any():
        return floats
    if max_abs < FLOAT64_INTEGER_LIMIT:
        return floats.astype(np.int64) if all(isinstance(value, Integral) for value in values) else floats
    if not any(map(_is_exact_integer, values)):
        return floats
    integers = [int(Decimal(value) if isinstance(value, str) else value) for value in values]
    low, high = min(integers), max(integers)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.array(integers, dtype)
    return floats if allow_collisions or len(np.unique(floats)) == len(set(integers)) else None


def times_to_timedeltas(times: Sequence[dt.time]) -> NDArray[np.timedelta64]:
    """Convert times of day to nanoseconds since midnight."""
    if len({time.utcoffset() for time in times}) > 1:
        raise ValueError("it holds times of day in different time zones. Convert them to one.")
    ticks = [((time.hour * 60 + time.minute) * 60 + time.second) * 10**6 + time.microsecond for time in times]
    return np.array(ticks, "m8[us]").astype("m8[ns]")


def to_string(value: Any) -> str:
    """Format `value` as in a CSV file."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float | np.floating):
        return repr(float(value)).removesuffix(".0")
    return str(value)


@cache
def _classify_type(value_type: type) -> str:
    """Return the group of `value_type`, or raise if it is not a supported scalar type."""
    types_by_group: dict[str, Any] = {
        "text": (str, bytes),
        "boolean": (bool, np.bool_),
        "datetime": (dt.date, np.datetime64),
        # Before "number": NumPy counts timedelta64 as an integer.
        "duration": (dt.timedelta, np.timedelta64),
        "time": dt.time,
        "number": (Real, Decimal),
    }
    for group, types in types_by_group.items():
        if issubclass(value_type, types):
            return group
    if issubclass(value_type, Complex):
        raise ValueError(_COMPLEX_MESSAGE)
    if issubclass(value_type, Collection | np.void) or value_type.__hash__ is None:
        raise TypeError(
            "each value in the argument must be a string, a number, a boolean or a time, "
            f"not {value_type.__name__!r}."
        )
    return "other"


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    # pandas' NA is detected by name: pandas may be absent, and NA != NA has no truth value.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _is_exact_integer(value: Any) -> bool:
    return value.lstrip("+-").isdigit() if isinstance(value, str) else isinstance(value, Integral | Decimal)


def _as_datetime64(value: Any) -> Any:
    if hasattr(value, "to_datetime64"):  # pandas' Timestamp, with its nanoseconds.
        return value.to_datetime64()
    if getattr(value, "tzinfo", None):
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(value.utcoffset())
    return np.datetime64(value)


def _as_timedelta64(value: Any) -> Any:
    return value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value)
