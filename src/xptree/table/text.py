"""Parsing text as missing values, numbers, dates or times. Each distinct text is parsed once."""

import datetime as dt
import itertools
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.column_values import ColumnValues
from xptree.table.object_arrays import times_to_timedeltas, to_number_array, to_object_array

SPREADSHEET_ERRORS = frozenset(
    {
        *("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"),
        *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!"),
        *("#VALEUR!", "#NOM?", "#NOMBRE!"),
        *("#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¿NOMBRE?", "#¡NUM!", "#VALOR!"),
    }
)
"""The error values of English, German, French, Spanish and Portuguese spreadsheets."""
LOWERCASE_NA_STRINGS = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none"),
    *("\\n", "?", ".", "-", "--"),
)
NA_STRINGS = SPREADSHEET_ERRORS.union(
    "".join(letters)
    for na_string in LOWERCASE_NA_STRINGS
    for letters in itertools.product(*zip(na_string, na_string.upper(), strict=True))
)
"""The strings that denote a missing value in a column of numbers, dates or times."""

NO_BREAK_SPACE = "\xa0"
BOOLEANS = {"false": False, "true": True}

ISO_DATE = re.compile(
    r"(?P<local>\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(?::\d\d(?:\.(?P<fraction>\d{1,9}))?)?)?)"
    r"(?(time)(?P<zone>Z| ?(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)?)",
    re.ASCII,
)
_STRICT_TIME = re.compile(r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?", re.ASCII)
_NANOSECOND_DIGITS = re.compile(r"[^+-]*[.,]\d{6}(\d{1,3})", re.ASCII)
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_ZERO_PADDED = re.compile(r"\n[+-]?0\d")
_NANOSECOND_YEARS = np.array(["1678", "2262"], "M8[us]")


def strip_text(data: ColumnValues) -> ColumnValues:
    return data._replace(values=to_object_array(list(map(str.strip, data.values.tolist()))))


def drop_na_strings(data: ColumnValues, na_strings: frozenset[str] = NA_STRINGS) -> ColumnValues:
    """Make the values of stripped text that are in `na_strings` missing."""
    texts = data.values.tolist()
    if na_strings.isdisjoint(texts):
        return data
    return data.filter_values(~np.fromiter(map(na_strings.__contains__, texts), bool, len(texts)))


def normalize_text(text: str) -> str:
    """Return the NFC form with ordinary spaces, which is the same for variants that look alike."""
    return unicodedata.normalize("NFC", text).replace(NO_BREAK_SPACE, " ")


def normalize_label(label: str) -> str:
    """Return the form in which column and class labels are compared: stripped, then `normalize_text`."""
    return normalize_text(label.strip())


def is_word(text: str) -> bool:
    """Return True only if stripped `text` is not an NA string, a number or a date. Fast but conservative."""
    return not (text in NA_STRINGS or text[0] in "0123456789+-." or text.lower() in ("inf", "infinity"))


def is_simple_number(text: str) -> bool:
    """Return True only if `float` parses `text`. Fast but conservative."""
    return text.isascii() and text.strip().removeprefix("-").replace(".", "", 1).isdigit()


def find_first_unparsable(data: ColumnValues, parse: Callable[[ColumnValues], ColumnValues | None]) -> str:
    """Return the first text that `parse` rejects, by bisection. `parse` must reject `data`."""
    texts = data.values
    while len(texts) > 1:
        half = len(texts) // 2
        texts = texts[half:] if parse(ColumnValues(texts[:half])) else texts[:half]
    return str(texts[0])


def is_zero_padded(data: ColumnValues) -> bool:
    return _ZERO_PADDED.search("\n" + "\n".join(data.values.tolist())) is not None


def parse_numbers(data: ColumnValues, allow_collisions: bool = False) -> ColumnValues | None:
    """Parse stripped text as numbers, or return None if any value is invalid. See `to_number_array`."""
    texts = data.values.tolist()
    joined = "".join(texts)
    # float() also accepts "1_2" and the digits of other scripts.
    if "_" in joined or not joined.isascii():
        return None
    try:
        numbers = to_number_array(texts, allow_collisions)
    except ValueError:
        return None
    return None if numbers is None else data._replace(values=numbers)


def parse_dates(data: ColumnValues) -> ColumnValues | None:
    """Parse stripped text as ISO 8601 dates or datetimes, or return None if any value is invalid."""
    texts = data.values.tolist()
    if not texts or not ISO_DATE.fullmatch(texts[0]):
        return None
    # Many dates share a few layouts, so the pattern is matched against the layouts only.
    layouts = set("\n".join(texts).translate(_DIGITS_TO_ZERO).split("\n"))
    matches = [match for layout in layouts if (match := ISO_DATE.fullmatch(layout))]
    if len(matches) < len(layouts):
        return None
    has_zone = any(match["zone"] for match in matches)
    if has_zone and not all(match["zone"] for match in matches):
        naive = next(text for text in texts if (match := ISO_DATE.fullmatch(text)) and not match["zone"])
        raise ValueError(f"it mixes datetimes that have a time zone with naive ones, such as {naive!r}.")
    try:
        texts, offsets = _split_offsets(texts) if has_zone else (texts, None)
        values = np.array(texts, "M8[us]" if any(match["time"] for match in matches) else "M8[D]")
    except ValueError:
        return None
    has_nanoseconds = any(len(match["fraction"] or "") > 6 for match in matches)
    if has_nanoseconds and _NANOSECOND_YEARS[0] <= values.min() and values.max() < _NANOSECOND_YEARS[1]:
        values = np.array(texts, "M8[ns]")
    if offsets is None:
        return data._replace(values=values)
    return data._replace(values=values - offsets, zone="UTC")


def parse_times(data: ColumnValues, is_strict: bool = False) -> ColumnValues | None:
    """Parse stripped text as ISO 8601 times of day, or return None if any value is invalid.

    `is_strict` accepts only ``HH:MM[:SS[.fraction]]``, since forms such as ``0930`` may be codes.
    """
    texts = data.values.tolist()
    if is_strict and not all(map(_STRICT_TIME.fullmatch, texts)):
        return None
    try:
        times = list(map(dt.time.fromisoformat, texts))
    except ValueError:
        return None
    # `dt.time` truncates to microseconds.
    matches = map(_NANOSECOND_DIGITS.match, texts)
    nanoseconds = np.array([int(match[1].ljust(3, "0")) if match else 0 for match in matches], "m8[ns]")
    return data._replace(values=times_to_timedeltas(times) + nanoseconds, is_time_of_day=True)


def _split_offsets(texts: list[str]) -> tuple[list[str], NDArray[Any]]:
    """Split ISO datetimes into local times and offsets from UTC."""
    local_times, offsets = [], []
    for text in texts:
        match = ISO_DATE.fullmatch(text)
        if match is None:
            raise ValueError(text)
        minutes = 60 * int(match["hours"] or 0) + int(match["minutes"] or 0)
        local_times.append(match["local"])
        offsets.append(-minutes if match["sign"] == "-" else minutes)
    return local_times, np.array(offsets, "m8[m]")
