"""The values of explained rows, as the caller gave them."""

from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.formatting import choose_digits, format_name
from xptree.table import Schema
from xptree.table.categories import to_python_values
from xptree.table.column_values import ColumnValues
from xptree.table.object_arrays import to_string


class RowValues:
    """A copy of a table's encoded `matrix`, and of the values that the encoding loses."""

    def __init__(self, schema: Schema, X: Any, matrix: NDArray[Any]) -> None:
        # Copies: the values are formatted lazily, and the caller may modify X.
        self.matrix, self._columns = np.array(matrix), schema.columns
        lossy = [
            index
            for index, column in enumerate(schema.columns)
            if column.is_used
            and not column.is_numeric
            and (column.cuts is not None or np.isnan(matrix[:, index]).any())
        ]
        self._originals = {
            index: data._replace(values=data.values.copy(), codes=copy(data.codes))
            for index, data in (schema.read_originals(X, lossy) if lossy else {}).items()
        }

    def format_values(self, index: int, rows: NDArray[Any], is_rounded: bool = False) -> NDArray[Any]:
        """Return the strings of column `index` at `rows` as an object array, with None where missing."""
        column, encoded = self._columns[index], self.matrix[rows, index]
        texts, is_present = np.full(len(rows), None), ~np.isnan(encoded)
        if column.cuts is not None:
            texts[is_present] = _format_originals(self._originals[index], rows[is_present])
            return texts
        distinct, inverse = np.unique(encoded[is_present], return_inverse=True)
        if column.kind == "category":
            names = [format_name(column.levels[int(code)]) for code in distinct]
        elif column.kind == "boolean":
            names = [str(bool(value) if value in (0, 1) else value) for value in distinct]
        else:
            names = [_format_number(value, is_rounded) for value in distinct]
        texts[is_present] = np.array(names, object)[inverse]
        if index in self._originals:
            unseen = _format_originals(self._originals[index], rows[~is_present])
            texts[~is_present] = [text and f"{text} (unseen)" for text in unseen]
        return texts


def _format_number(value: np.floating[Any], is_rounded: bool) -> str:
    if is_rounded and np.isfinite(value):
        return f"{value:.{choose_digits(np.array([value], np.float64))}g}"
    return str(value).removesuffix(".0")


def _format_originals(data: ColumnValues, rows: NDArray[Any]) -> list[str | None]:
    codes, inverse = np.unique(rows if data.codes is None else data.codes[rows], return_inverse=True)
    texts: list[str | None] = [None] * int((codes < 0).sum())
    for value in to_python_values(data._replace(values=data.values[codes[codes >= 0]])):
        text = to_string(value).strip() if value == value else ""
        texts.append(format_name(text) + " UTC" * bool(data.zone) if text else None)
    return [texts[index] for index in inverse.tolist()]
