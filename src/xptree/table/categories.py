"""Finding the categories of a column at fit time, and mapping values to their codes at prediction time."""

import datetime as dt
import unicodedata
from decimal import Decimal
from functools import cached_property
from itertools import repeat
from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.arrays import FLOAT32_INTEGER_LIMIT
from xptree.table.column_values import ColumnValues
from xptree.table.object_arrays import to_object_array, to_string
from xptree.table.text import (
    BOOLEANS,
    NO_BREAK_SPACE,
    is_simple_number,
    is_word,
    normalize_text,
    parse_dates,
    parse_numbers,
)


def to_python_time(value: Any, is_time_of_day: bool = False) -> Any:
    """Convert a datetime64 or timedelta64 to the Python type, or return it unchanged if that is lossy."""
    if np.datetime_data(value.dtype)[0] != "D":
        microseconds = value.astype(f"{value.dtype.kind}8[us]")
        if microseconds != value:
            return value
        value = microseconds
    converted = value.item()
    if isinstance(converted, int):
        return value
    return (dt.datetime.min + converted).time() if is_time_of_day else converted


def to_python_values(data: ColumnValues) -> list[Any]:
    if data.values.dtype.kind in "Mm":
        return [to_python_time(value, data.is_time_of_day) for value in data.values]
    return list(data.values.tolist())


def encode_categories(data: ColumnValues) -> tuple[tuple[Any, ...], ColumnValues]:
    """Return the categories of `data`, whose text must be stripped, and `data` with their codes as values."""
    codes: NDArray[Any]
    if not data.is_text:
        data = data if data.has_declared_categories else data.factorize()
        categories, codes = to_python_values(data), np.arange(len(data.values))
        if data.has_declared_categories and len(set(categories)) < len(categories):
            lookup = {category: code for code, category in enumerate(dict.fromkeys(categories))}
            categories, codes = list(lookup), np.array([lookup[category] for category in categories])
        # pandas converts integers to floats if a value is missing.
        if all(type(category) is float and category.is_integer() for category in categories):
            categories = list(map(int, categories))
    elif data.has_declared_categories:
        first_variants: dict[str, str] = {}
        for text in filter(None, data.values.tolist()):
            first_variants.setdefault(normalize_text(text), text)
        categories = list(first_variants.values())
        codes = CategoryIndex(tuple(categories)).find_codes(data)
    else:
        categories, codes = _sort_texts(data.values)
    return tuple(categories), data._replace(values=codes.astype(choose_code_dtype(len(categories))))


def choose_code_dtype(max_code: int) -> type[np.floating[Any]]:
    return np.float32 if max_code <= FLOAT32_INTEGER_LIMIT else np.float64


def _sort_texts(texts: NDArray[np.object_]) -> tuple[list[str], NDArray[Any]]:
    """Return the sorted distinct non-empty `texts`, and the index of every text among them or NaN.

    Texts are compared by `normalize_text`. The smallest variant represents the category.
    """
    normalized, sort_keys = texts, texts.tolist()
    if not all(map(str.isascii, sort_keys)):
        normalized = to_object_array(list(map(normalize_text, sort_keys)))
        sort_keys = list(zip(normalized.tolist(), sort_keys, strict=True))
    order = np.array(sorted(range(len(texts)), key=sort_keys.__getitem__), np.intp)
    ascending = normalized[order]
    # The empty string sorts first, so it never counts as new.
    is_new = ascending != np.append(to_object_array([""]), ascending[:-1])
    ranks = is_new.cumsum()
    codes = np.empty(len(texts))
    codes[order] = np.where(ranks > 0, ranks - 1, np.nan)
    return texts[order[is_new]].tolist(), codes


def _compute_value_key(value: Any) -> Any:
    """Return a key that is equal for a value, its text form and equal values of other types."""
    if isinstance(value, str):
        if value.lower() in BOOLEANS:
            return BOOLEANS[value.lower()]
        if is_word(value):
            return value
        if is_simple_number(value) and "." not in value:
            return int(Decimal(value))
        text = ColumnValues(to_object_array([value]))
        parsed = parse_numbers(text) or parse_dates(text)
        if parsed is None:
            return value
        value = to_python_values(parsed)[0]
    if type(value) is dt.date:
        return dt.datetime(value.year, value.month, value.day)
    return value.isoformat() if isinstance(value, dt.time) else value


class CategoryIndex:
    """Maps values to category codes, or to NaN if no category matches."""

    def __init__(self, categories: tuple[Any, ...]) -> None:
        self.codes_by_value: dict[Any, int] = dict(zip(categories, range(len(categories)), strict=True))
        self.has_text = bool(categories) and isinstance(categories[0], str)

    @cached_property
    def _has_text_variants(self) -> bool:
        """Whether text that equals no category may match one after `normalize_text`."""
        return self.has_text and not all(text.isascii() and " " not in text for text in self.codes_by_value)

    @cached_property
    def codes_by_normalized_text(self) -> dict[str, int]:
        return {normalize_text(category): code for category, code in self.codes_by_value.items()}

    @cached_property
    def _codes_by_value_key(self) -> dict[Any, int]:
        codes: dict[Any, int] = {}
        categories = list(self.codes_by_value)
        # There may be many numeric codes such as "00501", so they are parsed in one call.
        numbers = parse_numbers(ColumnValues(to_object_array(categories))) if self.has_text else None
        is_exact = numbers and (numbers.values.dtype.kind != "f" or np.abs(numbers.values).max() < 2**53)
        keys = numbers.values.tolist() if numbers and is_exact else map(_compute_value_key, categories)
        for code, (category, key) in enumerate(zip(categories, keys, strict=True)):
            # The number 1 matches "1" in preference to "01".
            if key not in codes or category == to_string(key):
                codes[key] = code
        return codes

    def list_variants(self, category: str) -> list[str]:
        """Return a text `category`, followed by its common Unicode variants that are not categories."""
        normalized = normalize_text(category)
        forms = normalized, unicodedata.normalize("NFD", normalized), normalized.replace(" ", NO_BREAK_SPACE)
        return [category, *(form for form in dict.fromkeys(forms) if form not in self.codes_by_value)]

    def find_code(self, value: Any, is_stringified: bool = False) -> float:
        """Return the code of `value`. Text must equal a text category, unless `is_stringified`."""
        if isinstance(value, str):
            value = value.strip()
            if self.has_text and not (is_stringified and value.isascii()):
                if value in self.codes_by_value or not self._has_text_variants:
                    return self.codes_by_value.get(value, nan)
                return self.codes_by_normalized_text.get(normalize_text(value), nan)
        if value in self.codes_by_value:
            return self.codes_by_value[value]
        if value is None or value != value:
            return nan
        return self._codes_by_value_key.get(_compute_value_key(value), nan)

    def find_codes(self, data: ColumnValues) -> NDArray[np.float64]:
        """Return the code of every element of ``data.values``, which should be distinct for speed."""
        values = to_python_values(data)
        if not (data.is_text and self.has_text) or data.is_stringified:
            return np.fromiter(map(self.find_code, values, repeat(data.is_stringified)), float, len(values))
        codes = np.fromiter(
            map(self.codes_by_value.get, map(str.strip, values), repeat(nan)), float, len(values)
        )
        if self._has_text_variants and len(unmatched := np.flatnonzero(np.isnan(codes))):
            codes[unmatched] = [self.find_code(values[index]) for index in unmatched.tolist()]
        return codes
