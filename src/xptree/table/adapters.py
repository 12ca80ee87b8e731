"""One interface over every supported table type. It uses only the public APIs of the frame libraries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.arrays import (
    FLOAT32_INTEGER_LIMIT,
    can_run_kernels,
    compute_max_abs,
    convert_like_input,
    is_non_numpy_array,
    to_host,
)
from xptree.table.column_values import ColumnValues
from xptree.table.frames import read_arrow_column, read_pandas_column, read_polars_column
from xptree.table.lists import read_numeric_rows
from xptree.table.object_arrays import read_array_column, read_object_column
from xptree.table.threads import MIN_PARALLEL_ROWS

_MAX_UPCAST_ROWS = 10_000
"""With more rows, a Series per column costs less than the float64 copy that ``to_numpy`` makes."""


class TableAdapter(ABC):
    """Column-wise access to a table."""

    shape: tuple[int, ...]
    labels: list[Any] | None = None
    """The column labels of a frame, of any type."""

    @abstractmethod
    def read_column(self, index: int) -> ColumnValues: ...

    @abstractmethod
    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        """Return row 0, in which only text, numbers and booleans are guaranteed to be exact.

        `n_numeric`, the expected number of numeric columns, only affects speed.
        """

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        """Return the table as one numeric array, or None if it must be read by column.

        With `allow_upcast`, columns of different numeric dtypes may be converted to float64.
        """
        return None

    def move_matrix(self, matrix: NDArray[Any]) -> Any:
        """Move a host `matrix` to the array library and device of this table."""
        return matrix

    def get_sparse_columns(self) -> list[Any] | None:
        """Return the column arrays of a pandas frame if any of them is sparse."""
        return None

    @property
    def names(self) -> list[str] | None:
        """The labels as strings, if any is a string: a spreadsheet header may mix years and words."""
        if self.labels is not None and any(isinstance(label, str) for label in self.labels):
            return list(map(str, self.labels))
        return None


class _ArrayAdapter(TableAdapter):
    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape = tuple(array.shape)

    @cached_property
    def host_array(self) -> NDArray[Any]:
        return self.array if isinstance(self.array, np.ndarray) else to_host(self.array)

    def read_column(self, index: int) -> ColumnValues:
        return read_array_column(self.host_array[:, index])

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        row = self.host_array[0]
        return list(row) if row.dtype.kind in "Mm" else row.tolist()

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        array = self.array
        if not isinstance(array, np.ndarray):
            return array
        is_numeric = array.dtype.kind in "biufc" and array.dtype.isnative and type(array) is np.ndarray
        return array if is_numeric else None

    def move_matrix(self, matrix: NDArray[Any]) -> Any:
        return convert_like_input(matrix, self.array)


class _StructuredArrayAdapter(TableAdapter):
    def __init__(self, array: NDArray[np.void]) -> None:
        self.array = array
        self.labels = self.fields = list(array.dtype.names or ())
        self.shape = (*array.shape, len(self.fields))

    def read_column(self, index: int) -> ColumnValues:
        return read_array_column(self.array[self.fields[index]])

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        return list(self.array[0])


class _ListAdapter(TableAdapter):
    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows = rows
        row_types = set(map(type, rows))
        if any(issubclass(row_type, Mapping) for row_type in row_types):
            raise TypeError("X is a list of mappings. Convert it to a data frame, or pass a list of rows.")
        if not rows or any(issubclass(cls, str | bytes) or not issubclass(cls, Sized) for cls in row_types):
            self.shape = (len(rows),)
            return
        self.shape = (len(rows), n_columns := len(rows[0]))
        if len(set(map(len, rows))) > 1:
            index = next(index for index, row in enumerate(rows) if len(row) != n_columns)
            raise ValueError(
                f"X is ragged: row 0 has {n_columns} values, row {index} has {len(rows[index])}."
            )

    @cached_property
    def columns(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.rows, strict=True))

    def read_column(self, index: int) -> ColumnValues:
        return read_object_column(self.columns[index])

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        return list(self.rows[0])

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        return read_numeric_rows(self.rows)


class _PandasAdapter(TableAdapter):
    """Avoids creating a Series where possible: each costs more than a one-row prediction."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        labels = frame.columns
        # Arrow lists its strings three times as fast as pandas does.
        texts = (
            labels.array.__arrow_array__() if getattr(labels.dtype, "storage", None) == "pyarrow" else None
        )
        self.labels = np.asarray(labels).tolist() if texts is None or texts.null_count else texts.to_pylist()
        self.shape = frame.shape

    @cached_property
    def dtypes(self) -> set[Any]:
        return set(self.frame.dtypes.tolist())

    @cached_property
    def arrays(self) -> list[Any]:
        return [series.array for _, series in self.frame.items()]

    def read_column(self, index: int) -> ColumnValues:
        # Of a single row, only the few columns that need parsing are read this way.
        return read_pandas_column(
            self.frame.iloc[:, index].array if self.shape[0] == 1 else self.arrays[index]
        )

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        # `to_numpy` is nearly free per NumPy column, but costs about 20 `iat` calls per extension column.
        if 20 * (self.shape[1] - n_numeric) <= self.shape[1]:
            row: list[Any] = self.frame.to_numpy(object)[0].tolist()
            return row
        accessor = self.frame.iat
        return [accessor[0, index] for index in range(self.shape[1])]

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in self.dtypes):
            return None
        dtype, *other_dtypes = self.dtypes
        if other_dtypes:
            return self.frame.to_numpy(float) if allow_upcast and self.shape[0] <= _MAX_UPCAST_ROWS else None
        # Converting integers directly avoids an intermediate copy of a frame that is not contiguous.
        if (
            dtype.kind in "iu"
            and compute_max_abs(matrix := self.frame.to_numpy("f4")) < FLOAT32_INTEGER_LIMIT
        ):
            return matrix
        return self.frame.to_numpy()

    def get_sparse_columns(self) -> list[Any] | None:
        import pandas as pd

        return self.arrays if any(isinstance(dtype, pd.SparseDtype) for dtype in self.dtypes) else None


class _PolarsAdapter(TableAdapter):
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.labels = frame.columns
        self.shape = frame.shape

    def read_column(self, index: int) -> ColumnValues:
        return read_polars_column(self.frame.to_series(index))

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        return tuple(self.frame.row(0))

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        dtype, *other_dtypes = set(self.frame.dtypes)
        return self.frame.to_numpy() if dtype.is_float() and not other_dtypes else None


class _ArrowAdapter(TableAdapter):
    def __init__(self, table: Any) -> None:
        self.table = table
        self.labels = table.schema.names
        self.shape = table.shape

    def read_column(self, index: int) -> ColumnValues:
        return read_arrow_column(self.table.column(index))

    def read_first_row(self, n_numeric: int) -> Sequence[Any]:
        # Temporal scalars are not converted, since Python's types cannot represent all of them.
        return [
            scalar if type(scalar).__name__.startswith(("Time", "Date", "Duration")) else scalar.as_py()
            for scalar in (column[0] for column in self.table.columns)
        ]

    def to_matrix(self, allow_upcast: bool = False) -> Any | None:
        dtype, *other_dtypes = set(self.table.schema.types)
        # Long columns are faster to copy in parallel.
        if other_dtypes or str(dtype) not in ("float", "double") or self.shape[0] >= MIN_PARALLEL_ROWS:
            return None
        return np.array([column.to_numpy(zero_copy_only=False) for column in self.table.columns]).T


_FRAME_ADAPTERS: dict[str, Callable[[Any], TableAdapter]] = {
    "pandas.DataFrame": _PandasAdapter,
    "polars.DataFrame": _PolarsAdapter,
    "pyarrow.Table": _ArrowAdapter,
    "pyarrow.RecordBatch": _ArrowAdapter,
}
_SERIES_READERS: dict[str, Callable[[Any], ColumnValues]] = {
    "pandas.Series": lambda series: read_pandas_column(series.array),
    "pandas.Index": lambda index: read_pandas_column(index.array),
    "pandas.ExtensionArray": read_pandas_column,
    "polars.Series": read_polars_column,
    "pyarrow.ChunkedArray": read_arrow_column,
    "pyarrow.Array": read_arrow_column,
}


@cache
def _find_library_class(data_type: type) -> str:
    """Return the key of `data_type` in the two tables above, or "", without importing any frame library."""
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in data_type.__mro__)
    return next((name for name in names if name in _FRAME_ADAPTERS or name in _SERIES_READERS), "")


def get_series_reader(data: Any) -> Callable[[Any], ColumnValues] | None:
    """Return the function that reads `data`, if it is a single column of a frame library."""
    return _SERIES_READERS.get(_find_library_class(data.__class__))


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")


def create_adapter(data: Any, argument: str) -> TableAdapter:
    """Wrap `data` without reading its values or checking its shape. Errors name it as `argument`."""
    if adapter_class := _FRAME_ADAPTERS.get(_find_library_class(data.__class__)):
        return adapter_class(data)
    if isinstance(data, list | tuple):
        return _ListAdapter(data)
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            return _StructuredArrayAdapter(data)
        return _ArrayAdapter(data if np.ma.is_masked(data) else np.asarray(data))
    if hasattr(data, "nnz") or "sparse" in str(getattr(data, "layout", "")):
        raise TypeError(
            f"{argument} is sparse, and this call needs a dense array. Only the fits, predictions and "
            "pruning of trees and forests take sparse input, as a SciPy matrix X."
        )
    if is_dask(data):
        raise TypeError(f"{argument} is a Dask collection, which this call does not take. Compute it first.")
    if is_non_numpy_array(data):
        return _ArrayAdapter(data if can_run_kernels(data) else to_host(data))

    import narwhals as nw

    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        return _ArrowAdapter(frame.to_arrow())
    array = np.asarray(frame.to_numpy() if isinstance(frame, nw.Series) else data)
    if array.ndim == 0:
        raise TypeError(f"{argument} must be an array, a data frame or a list, not {type(data).__name__}.")
    return _ArrayAdapter(array)


def open_table(X: Any) -> TableAdapter:
    """Wrap `X`, which must be two-dimensional and not empty."""
    adapter = create_adapter(X, "X")
    check_shape(adapter.shape)
    return adapter


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 and shape != (0,):
        raise ValueError(
            f"Expected 2D array for X, got {len(shape)}D array of shape {shape} instead. Reshape your data "
            "with X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single sample."
        )
    if 0 in shape:
        noun = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"X has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
