"""Split conditions as SQL predicates."""

import datetime as dt
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xptree.export.conditions import Condition
from xptree.export.shipping.sql_literals import write_double, write_float, write_trimmed_text, write_value
from xptree.table import Column
from xptree.table.categories import to_python_time
from xptree.table.object_arrays import times_to_timedeltas
from xptree.table.text import NO_BREAK_SPACE

MIDPOINT_NANOSECONDS = 500
"""A threshold between microsecond values is a multiple of this."""


class Operand(NamedTuple):
    """The SQL expression that the tests on one column compare."""

    value: str
    nanoseconds: str | None = None
    """If set, `value` counts microseconds since 1970 or since midnight, and this is the remainder."""


def write_predicate(condition: Condition, column: Column, source: Operand, dialect: str) -> str:
    """Return a predicate that is true for the values in `condition`, and never for NULL or NaN."""
    relation, operand, name = condition.relation, condition.operand, source.value
    if relation == "not missing":
        return write_not_missing(column, source, dialect)
    if column.kind == "category":
        if relation != "in":
            end = column.category_index.codes_by_value[operand] + 1
            operand = column.levels[:end] if relation == "<=" else column.levels[end:]
        return _write_membership(operand, column, source, dialect)
    if column.kind == "boolean":
        return name if operand == (True,) else f"NOT {name}"
    if source.nanoseconds:
        microseconds, nanoseconds = _split_microseconds(operand)
        if dialect == "standard" and nanoseconds % MIDPOINT_NANOSECONDS and not column.is_parsed:
            raise _create_precision_error(operand, column, dialect)
        tie_test = f"{name} = {microseconds} AND {source.nanoseconds} {relation} {nanoseconds}"
        return f"({name} {relation[0]} {microseconds} OR {tie_test})"
    if column.kind != "number":
        return f"{name} {relation} {_write_threshold(operand, column, dialect)}"
    if operand == -math.inf:
        lowest = write_float(-sys.float_info.max)
        return f"{name} < {lowest}" if relation == "<=" else f"{_negate_value(name)} <= -{lowest}"
    # NaN is greater than all numbers in DuckDB and PostgreSQL, so x > t is written as -x < -t.
    if relation == ">":
        return f"{_negate_value(name)} < {write_double(0.0 - operand)}"
    return f"{name} <= {write_double(operand)}"


def write_not_missing(column: Column, source: Operand, dialect: str) -> str:
    """Return a predicate that is true unless the value is missing or an unseen category."""
    if column.kind == "category":
        return _write_membership(column.levels, column, source, dialect)
    name = source.value
    return f"({name} <= 0 OR {_negate_value(name)} < 0)" if column.kind == "number" else f"{name} IS NOT NULL"


def _negate_value(name: str) -> str:
    return f"-CAST({name} AS DOUBLE PRECISION)"


def list_category_literals(
    categories: Sequence[Any], column: Column, source: Operand, dialect: str
) -> tuple[str, dict[str, int]]:
    """Return an expression, and the literals that it may equal, each with its index in `categories`."""
    name, index = source.value, column.category_index
    if source.nanoseconds:
        literals = {str(_split_microseconds(category)[0]): i for i, category in enumerate(categories)}
        return f"CASE WHEN {source.nanoseconds} = 0 THEN {name} END", literals
    if not index.has_text:
        return name, {write_value(category, dialect): i for i, category in enumerate(categories)}
    name = write_trimmed_text(name)
    forms = {form: i for i, category in enumerate(categories) for form in index.list_variants(category)}
    # A model of format 1 may have categories that differ only in the kind of space.
    has_no_break_space = any(NO_BREAK_SPACE in form for form in forms)
    if has_no_break_space and len(index.codes_by_normalized_text) == len(index.codes_by_value):
        name = f"REPLACE({name}, '{NO_BREAK_SPACE}', ' ')"
        forms = {form.replace(NO_BREAK_SPACE, " "): i for form, i in forms.items()}
    return name, {write_value(form, dialect): i for form, i in forms.items()}


def _write_membership(categories: tuple[Any, ...], column: Column, source: Operand, dialect: str) -> str:
    name, indices = list_category_literals(categories, column, source, dialect)
    literals = list(indices)
    return f"{name} = {literals[0]}" if len(literals) == 1 else f"{name} IN ({', '.join(literals)})"


def _split_microseconds(value: Any) -> tuple[int, int]:
    """Return a date, datetime or time of day as (microseconds, remaining nanoseconds)."""
    if isinstance(value, dt.time):
        value = times_to_timedeltas([value])[0]
    elif isinstance(value, dt.date):
        value = np.datetime64(value)
    microseconds = value.astype(f"{value.dtype.kind}8[us]")
    return int(microseconds.astype(np.int64)), int((value - microseconds) // np.timedelta64(1, "ns"))


def _write_threshold(threshold: Any, column: Column, dialect: str) -> str:
    if column.kind == "datetime":
        truncated, zone = threshold.astype("M8[us]"), "+00:00" * bool(column.zone)
        if not np.datetime64("0001") <= truncated < np.datetime64("10000"):
            raise ValueError(f"Column {column.name!r} splits at {threshold}, outside the years 1-9999.")
        if truncated != threshold and dialect == "duckdb" and not zone:
            return f"TIMESTAMP_NS '{str(threshold).replace('T', ' ')}'"
        if truncated == threshold or not _needs_nanoseconds(threshold):
            return f"'{str(truncated).replace('T', ' ')}{zone}'"
    elif isinstance(threshold, dt.time):
        return f"'{threshold.isoformat('microseconds')}'"
    elif not isinstance(threshold, np.timedelta64):
        return write_value(threshold, dialect)
    elif not _needs_nanoseconds(threshold):
        truncated = to_python_time(threshold.astype("m8[us]"), is_time_of_day=column.kind == "time")
        return _write_threshold(truncated, column, dialect)
    raise _create_precision_error(threshold, column, dialect)


def _create_precision_error(threshold: Any, column: Column, dialect: str) -> ValueError:
    return ValueError(
        f"Column {column.name!r} splits at {threshold}, but the {dialect} dialect supports only "
        "microseconds. Round the column before fitting."
    )


def _needs_nanoseconds(threshold: Any) -> bool:
    """If False, truncating `threshold` changes the branch of no microsecond value."""
    fraction = threshold - threshold.astype(f"{threshold.dtype.kind}8[us]")
    return bool(fraction % np.timedelta64(MIDPOINT_NANOSECONDS, "ns"))
