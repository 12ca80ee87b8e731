"""Column references in SQL, which parse the strings that `fit` parses.

Only functions that SQLite, DuckDB and PostgreSQL share are used, so dates are parsed by integer arithmetic.
"""

import datetime as dt
from typing import Any

import numpy as np

from xptree.export.shipping.sql_literals import quote_text, write_name, write_trimmed_text
from xptree.export.shipping.sql_predicates import Operand, list_category_literals
from xptree.table import Column, Schema
from xptree.table.category_scores import CategoryScores
from xptree.table.text import LOWERCASE_NA_STRINGS

IS_SQLITE = "CAST(0.9 AS INTEGER) = 0"
"""SQLite truncates; the other databases round."""
DAYS_BEFORE_EPOCH = 719_469
"""From the last day of February in the year 0 to 1970-01-01."""


class ColumnReader:
    """Collects the columns of an expression, and wraps it in subqueries that parse each once per row."""

    def __init__(self, schema: Schema, column_names: list[Any], dialect: str) -> None:
        self.schema, self._names, self.dialect = schema, column_names, dialect
        self._operands: dict[int, Operand] = {}
        self._score_operands: dict[int, Operand] = {}
        self._stages: list[dict[str, str]] = [{}, {}, {}, {}, {}]
        """The expressions of nested subqueries by alias, from the innermost outwards."""

    def read_column(self, feature: int) -> Operand:
        if scores := self.schema.get_scores(feature):
            return self._look_up_scores(feature, scores)
        if feature not in self._operands:
            column = self.schema.columns[feature]
            name = write_name(self._names[feature], self.dialect)
            if self._has_text_times(column):
                self._operands[feature] = self._parse_time(feature, name, column.kind == "time")
            elif column.is_parsed:
                self._operands[feature] = self._parse_number(feature, name)
            else:
                self._operands[feature] = Operand(name)
        return self._operands[feature]

    def wrap_expression(self, expression: str) -> str:
        source = ""
        for index, stage in enumerate(filter(None, self._stages)):
            columns = "*, " * bool(source) + ", ".join(f"{sql} AS {alias}" for alias, sql in stage.items())
            # LIMIT stops planners from inlining each expression into all its uses.
            source = f" FROM (SELECT {columns}{source} LIMIT 1) AS stage_{index}"
        expression = f"(SELECT {expression}{source})" if source else expression
        return self._require_columns(expression) if self.dialect == "standard" else expression

    def _require_columns(self, expression: str) -> str:
        """SQLite reads an unknown quoted column as a string. An invalid ESCAPE makes that an error."""
        names = {feature: str(self._names[feature]) for feature in sorted(self._operands)}
        cases = "".join(
            f"WHEN CAST({write_name(name, self.dialect)} AS TEXT) = {quote_text(name)} THEN 'no such column' "
            for feature, name in names.items()
            if name not in self.schema.columns[feature].category_index.codes_by_value
        )
        if not cases:
            return expression
        escape = f"CASE WHEN NOT {IS_SQLITE} THEN '!' {cases}ELSE '!' END"
        return f"CASE WHEN '' LIKE '' ESCAPE {escape} THEN {expression} END"

    def _has_text_times(self, column: Column) -> bool:
        if column.kind == "category":
            return isinstance(column.levels[0], dt.date)
        may_be_text = column.is_parsed or self.dialect in ("standard", "sqlite")
        return may_be_text and column.kind in ("date", "datetime", "time")

    def _add_alias(self, stage: int, feature: int, label: str, expression: str) -> str:
        alias = write_name(f"xptree {label} {feature}", self.dialect)
        self._stages[stage][alias] = expression
        return alias

    def _look_up_scores(self, feature: int, scores: CategoryScores) -> Operand:
        if feature not in self._score_operands:
            column, source = self.schema.columns[scores.column_index], self.read_column(scores.column_index)
            codes = np.flatnonzero(~np.isnan(scores.values))
            categories, values = [column.levels[code] for code in codes], scores.values[codes].astype(int)
            name, literals = list_category_literals(categories, column, source, self.dialect)
            key = self._add_alias(3, scores.column_index, "category", name)
            cases = "".join(f"WHEN {literal} THEN {values[index]} " for literal, index in literals.items())
            self._score_operands[feature] = Operand(
                self._add_alias(4, feature, "score", f"CASE {key} {cases}END")
            )
        return self._score_operands[feature]

    def _parse_number(self, feature: int, name: str) -> Operand:
        text = self._add_alias(0, feature, "text", f"LOWER({write_trimmed_text(name)})")
        na_strings = ", ".join(map(quote_text, LOWERCASE_NA_STRINGS))
        cases = f"WHEN {text} IN ({na_strings}) OR SUBSTR({text}, 1, 1) = '#' THEN NULL "
        if self.schema.columns[feature].kind == "integer":
            cases += f"ELSE CAST({text} AS DECIMAL(20))"
        else:
            # A numeric column is cast directly: its text may have fewer digits.
            infinity = f"REPLACE(REPLACE({text}, 'inity', ''), 'inf', '9e999')"
            cases += (
                f"WHEN {IS_SQLITE} AND {infinity} <> {text} THEN CAST({infinity} AS DOUBLE PRECISION) "
                f"WHEN {text} = LOWER(CAST({name} AS TEXT)) THEN CAST({name} AS DOUBLE PRECISION) "
                f"ELSE CAST({text} AS DOUBLE PRECISION)"
            )
        return Operand(self._add_alias(1, feature, "number", f"CASE {cases} END"))

    def _parse_time(self, feature: int, name: str, is_time_of_day: bool) -> Operand:
        trimmed = write_trimmed_text(name)
        if is_time_of_day:
            valid = f"CASE WHEN SUBSTR({trimmed}, 3, 1) = ':' THEN '1970-01-01 ' || {trimmed} END"
        else:
            valid = f"CASE WHEN SUBSTR({trimmed}, 5, 1) = '-' THEN {trimmed} END"
        text = self._add_alias(0, feature, "text", valid)
        suffix = f"LTRIM(SUBSTR({text}, 17), ':.0123456789')"
        zone = self._add_alias(1, feature, "zone", f"REPLACE(TRIM({suffix}), ':', '')")
        # The text without its zone, padded to 'YYYY-MM-DD hh:mm:ss.nnnnnnnnn' or more.
        padded = f"SUBSTR({text}, 1, LENGTH({text}) - LENGTH({suffix})) || '{'0' * 19}'"
        local = self._add_alias(1, feature, "local", padded)
        month = _write_digits(local, 6, 2)
        # Years start in March, so that a leap day comes last. The shifts divide by 4, 100 and 400.
        year = f"({_write_digits(local, 1, 4)} - CASE WHEN {month} < 3 THEN 1 ELSE 0 END)"
        days = (
            f"365 * {year} + ({year} >> 2) - (({year} * 5243) >> 19) + (({year} * 5243) >> 21) + "
            f"((979 * ({month} + CASE WHEN {month} < 3 THEN 9 ELSE -3 END) + 15) >> 5) + "
            f"{_write_digits(local, 9, 2)} - {DAYS_BEFORE_EPOCH}"
        )
        sign = f"CASE WHEN SUBSTR({zone}, 1, 1) = '-' THEN -1 ELSE 1 END"
        offset = _write_seconds(f"{zone} || '0000000'", 2, 4, 6)
        seconds = f"({days}) * 86400 + {_write_seconds(local, 12, 15, 18)} - {sign} * ({offset})"
        microseconds = f"({seconds}) * 1000000 + {_write_digits(local, 21, 6)}"
        value = self._add_alias(2, feature, "microseconds", microseconds)
        return Operand(value, self._add_alias(2, feature, "nanoseconds", _write_digits(local, 27, 3)))


def _write_digits(text: str, start: int, length: int) -> str:
    return f"CAST(SUBSTR({text}, {start}, {length}) AS BIGINT)"


def _write_seconds(text: str, *starts: int) -> str:
    hours, minutes, seconds = (_write_digits(text, start, 2) for start in starts)
    return f"{hours} * 3600 + {minutes} * 60 + {seconds}"
