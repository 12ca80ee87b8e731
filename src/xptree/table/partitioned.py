"""Reading a table in row partitions, with the same result as `read_table` on their concatenation.

The kind and categories of a column depend only on its representative values: the minimum and maximum of
numbers, and every distinct value of other types.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xptree.table.adapters import create_adapter, get_series_reader, open_table
from xptree.table.arrays import to_host
from xptree.table.column_labels import check_unique_names
from xptree.table.column_values import ColumnValues
from xptree.table.conversion import assemble_matrix, convert_to_kind, encode_column
from xptree.table.errors import prefix_column_errors
from xptree.table.inference import infer_column
from xptree.table.int64 import has_large_integers
from xptree.table.object_arrays import read_array_column, to_object_array
from xptree.table.read import Table, create_default_names, resolve_categorical


def resolve_partition_categorical(partition: Any, categorical_features: Any) -> list[bool | None]:
    """Apply `resolve_categorical` to the columns of any `partition`, which may have no rows."""
    adapter = create_adapter(partition, "X")
    return resolve_categorical(categorical_features, adapter.names, adapter.shape[1])


def collect_representative_values(
    partition: Any, indices: Sequence[int], needs_distinct: Sequence[bool]
) -> list[Any]:
    """Return the representative values of the columns at `indices` of a pandas frame or an array.

    Where `needs_distinct` is True, a numeric column gives all of its distinct values too.
    """
    columns = (_get_column(partition, index) for index in indices)
    return [_select_representatives(*pair) for pair in zip(columns, needs_distinct, strict=True)]


def _get_column(partition: Any, index: int) -> Any:
    if hasattr(partition, "iloc"):
        return partition.iloc[:, index]
    column = partition[:, index]
    return column.compressed() if np.ma.isMaskedArray(partition) else to_host(column)


def _select_representatives(column: Any, needs_distinct: bool) -> Any:
    is_series = hasattr(column, "iloc")
    if column.dtype.kind in "biuf" and not needs_distinct:
        non_missing = column.dropna() if is_series else column[column == column]
        if len(non_missing):
            return non_missing.take([non_missing.argmin(), non_missing.argmax()])
        return column.take(np.arange(min(len(column), 1)))
    if is_series:
        return type(column)(column.unique(), dtype=column.dtype)
    return to_object_array(list(dict.fromkeys(column))) if column.dtype.kind == "O" else np.unique(column)


def infer_table(
    partition: Any,
    categorical: list[bool | None],
    collect_values: Callable[[Sequence[int], Sequence[bool]], list[Any]],
) -> Table:
    """Return the `Table` of all partitions, without values.

    `collect_values` applies `collect_representative_values` to every partition and concatenates the results.
    """
    adapter = create_adapter(partition, "X")
    if (names := adapter.names) is not None:
        check_unique_names(names)
    representatives, fitted = collect_values(range(len(categorical)), list(map(bool, categorical))), []
    for index, name in enumerate(names or create_default_names(len(categorical))):
        with prefix_column_errors(name):
            data = _read_column(representatives[index])
            if not categorical[index] and has_large_integers(data.values):
                # A rank encoding needs all distinct values.
                data = _read_column(collect_values([index], [True])[0])
            fitted.append(infer_column(name, data, categorical[index]))
    return Table.from_columns(fitted, adapter, None)


def _read_column(column: Any) -> ColumnValues:
    return (get_series_reader(column) or read_array_column)(column)


def read_partition(table: Table, partition: Any) -> Any:
    """Return the rows of ``table.values`` that correspond to `partition`."""
    if not table.int64_encodings:
        return table.schema.read(partition)
    adapter, columns = open_table(partition), []
    for index, column in enumerate(table.schema.columns):
        data = adapter.read_column(index)
        if index not in table.int64_encodings:
            columns.append(encode_column(column, data))
        elif (data := convert_to_kind(data, column.kind)).is_empty():
            columns.append(ColumnValues(np.full(data.n_rows, np.nan)))
        else:
            columns.append(data._replace(values=table.int64_encodings[index].encode(data.values)))
    return adapter.move_matrix(assemble_matrix(columns, adapter.shape[0]))
