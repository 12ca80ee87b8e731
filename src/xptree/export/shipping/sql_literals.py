"""SQL identifiers and literals that SQLite, DuckDB and PostgreSQL parse identically."""

import datetime as dt
import math
from fractions import Fraction
from typing import Any

from xptree.export.export_model import to_python_scalar
from xptree.table.object_arrays import to_string

DIALECTS = ("standard", "sqlite", "duckdb", "postgresql")
MAX_ERROR_ULPS = 0.4
"""SQLite misrounds a decimal near the midpoint of two floats."""
SCALE = 2.0**600
"""SQLite misrounds extreme exponents, so such a number is written as an exact product."""
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""What `str.strip` removes."""


def write_name(name: Any, dialect: str) -> str:
    """SQLite reads an unknown double-quoted column as a string, so it gets backticks."""
    return quote_text(str(name), "`" if dialect == "sqlite" else '"')


def write_trimmed_text(name: str) -> str:
    return f"TRIM(CAST({name} AS TEXT), '{WHITESPACE}')"


def write_float(number: float) -> str:
    """Return a literal that round-trips. Without an exponent, DuckDB would parse it as DECIMAL."""
    if math.isinf(number):
        raise ValueError(f"SQL has no portable literal for the category {number}.")
    if number and not 1e-200 < abs(number) < 1e200:
        scale = SCALE if abs(number) > 1 else 1 / SCALE
        return f"({write_double(number / scale)} * {write_float(scale)})"
    text = repr(number)
    if abs(Fraction(text) - Fraction(number)) / Fraction(math.ulp(number)) > MAX_ERROR_ULPS:
        text = f"{number:.16e}"
    return text if "e" in text else text.removesuffix(".0") + "e0"


def write_double(number: float) -> str:
    """PostgreSQL would compute with a bare literal as a decimal."""
    return f"CAST({write_float(number)} AS DOUBLE PRECISION)"


def write_value(value: Any, dialect: str) -> str:
    """Return a literal. Dates and times are ISO 8601 strings, as SQLite stores them."""
    value = to_python_scalar(value)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return str(value) if isinstance(value, int) else write_float(value)
    if isinstance(value, dt.timedelta) and dialect in ("duckdb", "postgresql"):
        return f"INTERVAL '{value // dt.timedelta(microseconds=1)} microseconds'"
    if isinstance(value, dt.datetime | dt.date | dt.time | str | bytes):
        return quote_text(to_string(value))
    hint = " Choose dialect='duckdb' or 'postgresql'." * isinstance(value, dt.timedelta)
    raise ValueError(f"The {dialect} dialect of SQL has no type for {value!r}.{hint}")


def quote_text(text: str, quote: str = "'") -> str:
    if "\0" in text:
        raise ValueError(f"SQL text cannot hold the NUL character in {text!r}.")
    return quote + text.replace(quote, 2 * quote) + quote
