"""Reading the training table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xptree.table.adapters import TableAdapter, check_shape, open_table
from xptree.table.arrays import as_float_matrix, has_boolean_dtype, to_host
from xptree.table.capacity import check_count, check_table
from xptree.table.column import Column, Kind
from xptree.table.column_labels import check_unique_names
from xptree.table.column_values import ColumnValues
from xptree.table.conversion import assemble_matrix
from xptree.table.errors import prefix_column_errors
from xptree.table.inference import FittedColumn, create_empty_column, create_numeric_column, infer_column
from xptree.table.int64 import Int64Encoding, count_thresholds_below
from xptree.table.missing import find_missing_columns
from xptree.table.schema import Schema
from xptree.table.sparse import matrix_to_host, read_sparse, read_sparse_columns
from xptree.table.threads import ThreadCounter, get_serial_thread_count, map_columns
from xptree.table.thresholds import compute_midpoints


@dataclass(frozen=True, eq=False)
class Table:
    """A training table as one matrix of floats."""

    schema: Schema
    values: Any
    """(rows, columns) float32 or float64, NaN where missing: an array, or a canonical ``csr_array``.
    It may share memory with the input, so it must not be modified."""
    int64_encodings: dict[int, Int64Encoding] = field(default_factory=dict)
    """The encodings of the time and large-integer columns, by column index."""
    ignored_features: tuple[int, ...] = ()
    """The columns that no split may test, except through `Schema.scores`."""

    @classmethod
    def from_columns(cls, columns: Sequence[FittedColumn], adapter: TableAdapter, values: Any) -> "Table":
        encodings = {index: fitted.encoding for index, fitted in enumerate(columns) if fitted.encoding}
        return cls(_create_schema([fitted.column for fitted in columns], adapter), values, encodings)

    def record_missing_columns(self, indices: tuple[int, ...]) -> "Table":
        """Return the table with `Schema.missing_columns`. An equal schema keeps its cached properties."""
        if self.schema.missing_columns == indices:
            return self
        return replace(self, schema=replace(self.schema, missing_columns=indices))

    def place_thresholds(
        self, feature: ArrayLike, lower: ArrayLike, upper: ArrayLike
    ) -> tuple[Schema, NDArray[np.float64]]:
        """Return the thresholds between the matrix values `lower` and `upper` of splits on `feature`.

        The threshold of a time or large-integer column is an index into `Column.cuts` of the returned schema.
        """
        thresholds = compute_midpoints(lower, upper)
        if not self.int64_encodings:
            return self.schema, thresholds
        feature, lower, upper = np.asarray(feature), np.asarray(lower), np.asarray(upper)
        columns = list(self.schema.columns)
        is_finite = np.isfinite(thresholds)
        for index, encoding in self.int64_encodings.items():
            splits = np.flatnonzero((feature == index) & is_finite)
            true_thresholds = encoding.compute_thresholds(lower[splits], upper[splits])
            distinct, thresholds[splits] = np.unique(true_thresholds, return_inverse=True)
            distinct.flags.writeable = False
            columns[index] = replace(columns[index], cuts=distinct)
        return replace(self.schema, columns=tuple(columns)), thresholds

    def encode_for_schema(self, schema: Schema) -> Any:
        """Return `values` on the host, encoded as ``schema.read`` would encode them."""
        if not self.int64_encodings:
            return matrix_to_host(self.values)
        values = to_host(self.values).astype(np.float64)
        for index, encoding in self.int64_encodings.items():
            column, thresholds = values[:, index], np.asarray(schema.columns[index].cuts)
            is_present = ~np.isnan(column)
            decoded = encoding.decode(column[is_present]).view(encoding.dtype)
            column[is_present] = count_thresholds_below(thresholds, decoded)
        return values


def read_table(
    X: Any,
    categorical_features: Any = "from_dtype",
    count_threads: ThreadCounter = get_serial_thread_count,
    may_be_sparse: bool = False,
) -> Table:
    """Read an array, a frame or a list of rows, and infer the kind of every column.

    `categorical_features` is ``"from_dtype"``, ``"all"``, None for no categories at all, or the names,
    indices or mask of columns that are categorical in addition to the inferred ones. With `may_be_sparse`,
    a pandas frame of sparse columns stays sparse.
    """
    table = _read_values(open_table(X), categorical_features, count_threads, may_be_sparse)
    return table.record_missing_columns(find_missing_columns(table.values, count_threads))


def _read_values(
    adapter: TableAdapter, categorical_features: Any, count_threads: ThreadCounter, may_be_sparse: bool
) -> Table:
    check_table(adapter.shape)
    names = adapter.names
    if names is not None:
        check_unique_names(names)
    categorical = resolve_categorical(categorical_features, names, adapter.shape[1])
    if not any(categorical) and (table := _read_numeric_table(adapter, names)):
        return table

    names = names or create_default_names(adapter.shape[1])
    if may_be_sparse and not any(categorical) and (table := _read_sparse_frame(adapter, names)):
        return table

    def read_column(index: int) -> ColumnValues:
        with prefix_column_errors(names[index]):
            return adapter.read_column(index)

    count_reader_threads = count_threads if adapter.labels else get_serial_thread_count
    inputs, columns = map_columns(read_column, adapter.shape, count_reader_threads), []
    for name, data, is_categorical in zip(names, inputs, categorical, strict=True):
        with prefix_column_errors(name):
            columns.append(infer_column(name, data, is_categorical))
    matrix = assemble_matrix([fitted.data for fitted in columns], adapter.shape[0], count_threads)
    return Table.from_columns(columns, adapter, adapter.move_matrix(matrix))


def read_sparse_table(X: Any, categorical_features: Any) -> Table:
    """Read a SciPy matrix. All columns are numeric, and it stays sparse."""
    check_shape(X.shape)
    check_table(X.shape)
    check_count(X.nnz, "stored values", "X")
    matrix = read_sparse(X)
    if any(resolve_categorical(categorical_features, None, matrix.shape[1])):
        raise ValueError(
            "categorical_features cannot be declared for a sparse X, whose columns are always numeric. "
            "Pass a dense array or a frame."
        )
    kind: Kind = "boolean" if X.dtype == bool else "number"
    return Table(create_unnamed_schema(matrix.shape[1], kind, find_missing_columns(matrix)), matrix)


def _read_numeric_table(adapter: TableAdapter, names: list[str] | None) -> Table | None:
    """Read the table in one step, or return None unless it is a numeric array of one dtype."""
    array = adapter.to_matrix()
    if array is None or (matrix := as_float_matrix(array)) is None:
        return None
    kind: Kind = "boolean" if has_boolean_dtype(array) else "number"
    if names is None:
        schema = create_unnamed_schema(adapter.shape[1], kind, ())
        return Table(schema if adapter.labels is None else _create_schema(schema.columns, adapter), matrix)
    columns = [create_numeric_column(name, kind) for name in names]
    # pandas reads an empty column as floats, and the next batch may contain text in it.
    for index in np.flatnonzero(np.isnan(matrix[0])):
        if np.isnan(matrix[:, index]).all():
            columns[index] = create_empty_column(names[index])
    return Table(Schema(tuple(columns), named=True), matrix)


def _read_sparse_frame(adapter: TableAdapter, names: list[str]) -> Table | None:
    arrays = adapter.get_sparse_columns()
    if arrays is None or (matrix := read_sparse_columns(arrays, adapter.shape[0])) is None:
        return None
    check_count(matrix.nnz, "stored values", "X")
    kinds: list[Kind] = ["boolean" if array.dtype.kind == "b" else "number" for array in arrays]
    return Table(_create_schema(list(map(create_numeric_column, names, kinds)), adapter), matrix)


def _create_schema(columns: Sequence[Column], adapter: TableAdapter) -> Schema:
    if adapter.labels is None or adapter.names is not None:
        return Schema(tuple(columns), named=adapter.labels is not None)
    labels = tuple(map(str, adapter.labels))
    return Schema(tuple(columns), named=False, labels=labels if len(set(labels)) == len(labels) else None)


def create_default_names(n_columns: int) -> list[str]:
    return [f"x{index}" for index in range(n_columns)]


@lru_cache(maxsize=8)
def create_unnamed_schema(
    n_columns: int, kind: Kind, missing_columns: tuple[int, ...] | None = None
) -> Schema:
    return Schema(_create_unnamed_columns(n_columns, kind), named=False, missing_columns=missing_columns)


@lru_cache(maxsize=8)
def _create_unnamed_columns(n_columns: int, kind: Kind) -> tuple[Column, ...]:
    return tuple(create_numeric_column(name, kind) for name in create_default_names(n_columns))


def resolve_categorical(selection: Any, names: list[str] | None, n_columns: int) -> list[bool | None]:
    """Return, per column, True if it must be categorical, False if it must not be, or None to infer that."""
    if selection is None:
        return [False] * n_columns
    if isinstance(selection, str) and selection in ("from_dtype", "all"):
        return [True if selection == "all" else None] * n_columns
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        raise ValueError(
            "categorical_features must be 'from_dtype', 'all', None, or a list of column names, "
            f"indices or booleans, not {selection!r}."
        )
    items = [item.item() if isinstance(item, np.generic) else item for item in selection]
    if items and all(isinstance(item, bool) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of length {len(items)}, but X has {n_columns} columns."
            )
        return [item or None for item in items]
    indices = {name: index for index, name in enumerate(names or create_default_names(n_columns))}
    categorical: list[bool | None] = [None] * n_columns
    for item in items:
        index = indices.get(item) if isinstance(item, str) else item
        if type(index) is not int or not -n_columns <= index < n_columns:
            raise ValueError(
                f"categorical_features holds {item!r}, which is not the name or index "
                f"of one of X's {n_columns} columns."
            )
        categorical[index] = True
    return categorical
