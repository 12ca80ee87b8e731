"""The columns of a fitted model, and reading prediction input according to them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.adapters import TableAdapter, open_table
from xptree.table.arrays import FLOAT_DTYPES, as_float_matrix
from xptree.table.category_scores import CategoryScores
from xptree.table.column import Column
from xptree.table.column_labels import are_default_labels, match_column_labels
from xptree.table.column_values import ColumnValues
from xptree.table.conversion import assemble_matrix, encode_column
from xptree.table.errors import prefix_column_errors
from xptree.table.sparse import read_sparse, read_sparse_columns
from xptree.table.text import is_simple_number
from xptree.table.threads import ThreadCounter, get_serial_thread_count, map_columns

_NUMBER_TYPES = frozenset({float, int, bool, *(np.dtype(code).type for code in "?bhilqBHILQefd")})

type ColumnIndices = Sequence[int | None]
"""The index of every fitted column in an input table, or None for an unused column that is absent."""


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on."""

    columns: tuple[Column, ...]
    named: bool
    """The names came from a frame, so other frames are matched by name."""
    labels: tuple[str, ...] | None = None
    """The labels of a frame, as strings, if they are distinct and none was a string. Used for matching."""
    scores: tuple[CategoryScores, ...] = ()
    """The features derived from high-cardinality columns. In the matrix, they follow the columns."""
    missing_columns: tuple[int, ...] | None = None
    """The ascending indices of the columns with missing training values. None in formats 1 to 3."""

    @cached_property
    def features(self) -> tuple[Column, ...]:
        """The description of each matrix column, which `Tree.feature` indexes."""
        names = (self.columns[scores.column_index].name for scores in self.scores)
        return (*self.columns, *(Column(name, "number", "category scores") for name in names))

    @cached_property
    def column_indices(self) -> NDArray[np.intp]:
        """Per element of `features`, the index of the column that it is read from."""
        derived = np.array([scores.column_index for scores in self.scores], np.intp)
        return np.append(np.arange(len(self.columns)), derived)

    @cached_property
    def had_missing(self) -> NDArray[np.bool_]:
        """Per element of `features`, whether its column had missing training values. True if unknown."""
        if self.missing_columns is None:
            return np.ones(len(self.column_indices), bool)
        return np.isin(self.column_indices, self.missing_columns)

    @property
    def is_numeric(self) -> bool:
        return bool(self._numeric_row_shape)

    def get_scores(self, feature: int) -> CategoryScores | None:
        """Return the scores of a derived feature, or None for a column."""
        return self.scores[feature - len(self.columns)] if feature >= len(self.columns) else None

    def sum_by_column(self, per_feature: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        """Return `per_feature` with the derived features along `axis` added to their columns."""
        if not self.scores:
            return per_feature
        sums = per_feature.take(np.arange(len(self.columns)), axis)
        for feature, scores in enumerate(self.scores, len(self.columns)):
            sums.swapaxes(0, axis)[scores.column_index] += per_feature.swapaxes(0, axis)[feature]
        return sums

    def read(
        self,
        X: Any,
        estimator_name: str = "the model",
        count_threads: ThreadCounter = get_serial_thread_count,
        may_be_sparse: bool = False,
    ) -> Any:
        """Return `X` as the float matrix that the fitted trees traverse, in the array library of `X`.

        With `may_be_sparse`, a pandas frame of sparse columns may give a SciPy matrix.
        """
        if self.is_matrix(X) and X.flags.aligned:
            return X
        adapter = open_table(X)
        indices, n_rows = self._match_columns(adapter, estimator_name), adapter.shape[0]
        # For one row of a frame, inspecting the dtypes would cost more than reading the values.
        if self._numeric_row_shape and (n_rows > 1 or adapter.labels is None):
            matrix = _read_numeric_table(adapter, indices, may_be_sparse)
            if matrix is not None:
                return matrix
        if n_rows == 1:
            try:
                return adapter.move_matrix(self._read_row(adapter, indices))
            except OverflowError:  # pandas cannot convert every Arrow date to a Python scalar.
                pass
        columns = map_columns(
            lambda feature: _read_column(adapter, indices[feature], self.columns[feature]),
            (n_rows, len(indices)),
            count_threads if adapter.labels else get_serial_thread_count,
        )
        for scores in self.scores:
            data = columns[scores.column_index]
            columns.append(data._replace(values=scores.look_up(data.values)))
        return adapter.move_matrix(assemble_matrix(columns, n_rows, count_threads))

    def read_originals(self, X: Any, columns: Sequence[int]) -> dict[int, ColumnValues]:
        """Return the values in `X` of those fitted `columns` that it has, without encoding them."""
        adapter = open_table(X)
        indices = self._match_columns(adapter, "the model")
        return {
            column: adapter.read_column(index) for column in columns if (index := indices[column]) is not None
        }

    def is_matrix(self, X: Any) -> bool:
        """Return whether `X` is a float array that needs no conversion by `read`."""
        return (
            type(X) is np.ndarray
            and X.shape[1:] == self._numeric_row_shape
            and X.dtype in FLOAT_DTYPES
            and len(X) > 0
        )

    def read_sparse(self, X: Any, estimator_name: str = "the model") -> Any:
        """Like `read`, for a SciPy matrix, which stays sparse."""
        matrix = read_sparse(X)
        self._check_feature_count(matrix.shape[1], estimator_name)
        if not self._numeric_row_shape:
            name = next(column.name for column in self.columns if not column.is_numeric)
            raise ValueError(
                f"X is sparse, so it holds only numbers, but column {name!r} was not fitted on those."
            )
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def can_drop_columns(self) -> bool:
        """Whether marking columns as unused has any effect. It has none for a numeric array."""
        return bool(self._fitted_labels) or not self._numeric_row_shape

    @cached_property
    def _fitted_labels(self) -> list[str]:
        """The labels that a frame is matched to. Empty if the model was fitted on an array."""
        return [column.name for column in self.columns] if self.named else list(self.labels or ())

    @cached_property
    def _n_numeric(self) -> int:
        return sum(column.is_numeric for column in self.columns)

    @cached_property
    def _numeric_row_shape(self) -> tuple[int] | None:
        """The shape of a row if all columns are numeric, otherwise None."""
        return (len(self.columns),) if self._n_numeric == len(self.columns) else None

    def _match_columns(self, adapter: TableAdapter, estimator_name: str) -> ColumnIndices:
        """Return the index of every fitted column in `adapter`: a `range` if the order is unchanged."""
        fitted_labels = self._fitted_labels
        if fitted_labels and adapter.labels is not None and adapter.labels != fitted_labels:
            labels = list(map(str, adapter.labels))
            if labels != fitted_labels and not self._is_positional(labels):
                return match_column_labels(labels, fitted_labels, [column.is_used for column in self.columns])
        self._check_feature_count(adapter.shape[1], estimator_name)
        return range(len(self.columns))

    def _is_positional(self, labels: list[str]) -> bool:
        """Return whether columns match by index, because either `labels` or the fitted ones are 0, 1, 2..."""
        fitted_labels = set(self._fitted_labels)
        if are_default_labels(labels):
            return not fitted_labels <= set(labels) and not are_default_labels(self._fitted_labels)
        return are_default_labels(self._fitted_labels) and not self.named and fitted_labels.isdisjoint(labels)

    def _check_feature_count(self, n_features: int, estimator_name: str) -> None:
        if n_features != len(self.columns):
            raise ValueError(
                f"X has {n_features} features, but {estimator_name} is expecting "
                f"{len(self.columns)} features as input."
            )

    def _read_row(self, adapter: TableAdapter, indices: ColumnIndices) -> NDArray[np.float64]:
        """Read a one-row table value by value, which is much faster than by column."""
        row = adapter.read_first_row(self._n_numeric)
        is_numeric = self._numeric_row_shape and isinstance(indices, range)
        if is_numeric and _NUMBER_TYPES.issuperset(map(type, row)):
            return np.fromiter(row, np.float64, len(row))[None]
        numbers: list[Any] = []
        for column, index in zip(self.columns, indices, strict=True):
            value = None if index is None else row[index]
            is_number = type(value) in _NUMBER_TYPES
            if is_number and column.kind == "number":
                numbers.append(value)
            elif value is None:
                numbers.append(np.nan)
            elif column.kind == "category" and (is_number or type(value) is str):
                numbers.append(column.category_index.find_code(value))
            elif column.cuts is None and (is_number or (type(value) is str and is_simple_number(value))):
                numbers.append(float(value))
            else:
                numbers.append(assemble_matrix([_read_column(adapter, index, column)], 1)[0, 0])
        numbers += [scores.get_score(numbers[scores.column_index]) for scores in self.scores]
        return np.array([numbers], np.float64)


def _read_numeric_table(adapter: TableAdapter, indices: ColumnIndices, may_be_sparse: bool) -> Any | None:
    """Return the columns at `indices` as a dense or sparse matrix, or None if they need conversion."""
    is_in_order = isinstance(indices, range)
    if (is_in_order or None not in indices) and (matrix := adapter.to_matrix(allow_upcast=True)) is not None:
        return as_float_matrix(matrix if is_in_order else matrix[:, indices])
    if may_be_sparse and (arrays := adapter.get_sparse_columns()):
        return read_sparse_columns(
            [None if index is None else arrays[index] for index in indices], adapter.shape[0]
        )
    return None


def _read_column(adapter: TableAdapter, index: int | None, column: Column) -> ColumnValues:
    if index is None or (column.kind == "category" and not column.levels):
        return ColumnValues(np.full(adapter.shape[0], np.nan, np.float32))
    with prefix_column_errors(column.name):
        return encode_column(column, adapter.read_column(index))
