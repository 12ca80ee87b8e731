"""Reading one column of pandas, polars or Arrow. A library is imported only for input of its types."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.column_values import ColumnValues
from xptree.table.object_arrays import read_array_column, read_object_column, to_object_array

_SAMPLE_SIZE = 1024
_MIN_SAMPLED_ROWS = 64 * _SAMPLE_SIZE
"""With fewer rows, factorizing text is too cheap to justify a sample."""
_MIN_ARROW_ROWS = 4096
"""From this many rows, Arrow factorizes a polars column faster than polars, including the conversion."""


def read_pandas_column(array: Any) -> ColumnValues:
    """Read the ``array`` attribute of a pandas Series."""
    import pandas as pd

    dtype = array.dtype
    if isinstance(dtype, np.dtype) or isinstance(array, pd.arrays.NumpyExtensionArray):
        return read_array_column(np.asarray(array))
    is_text = isinstance(dtype, pd.StringDtype)
    if isinstance(dtype, pd.ArrowDtype) or (is_text and dtype.storage != "python"):
        import pyarrow as pa

        return read_arrow_column(pa.array(array))
    if is_text:
        if data := _read_unique_text(array, lambda texts: texts.to_numpy(object, na_value="").tolist()):
            return data
        codes, distinct = array.factorize()
        return ColumnValues(np.asarray(distinct, object), codes)
    if isinstance(dtype, pd.CategoricalDtype):
        if isinstance(dtype.categories.dtype, pd.StringDtype):
            categories = ColumnValues(np.asarray(dtype.categories, object))
        else:
            categories = read_pandas_column(dtype.categories.array)
        return _create_categorical(categories, array.codes, dtype.ordered)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return read_array_column(np.asarray(array.tz_convert(None)))._replace(zone=str(dtype.tz))
    if isinstance(dtype, pd.PeriodDtype):
        return read_pandas_column(array.to_timestamp())
    if hasattr(dtype, "numpy_dtype"):
        filled = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return read_array_column(filled, array.isna())
    return read_array_column(np.asarray(array))


def read_polars_column(series: Any) -> ColumnValues:
    import polars as pl

    dtype = series.dtype
    dtype_class = type(dtype)
    if dtype_class is pl.String:
        return _read_unique_text(series, pl.Series.to_list) or _factorize_polars_text(series)
    if dtype_class is pl.Categorical:
        return read_polars_column(series.cast(pl.String))._replace(is_categorical=True)
    if dtype_class is pl.Enum:
        return _create_categorical(
            ColumnValues(dtype.categories.to_numpy()), _read_polars_codes(series), True
        )
    if dtype_class is pl.Time:
        data = read_polars_column(series.to_physical())
        return data._replace(values=data.values.view("m8[ns]"), is_time_of_day=True)
    if dtype.is_temporal() or dtype_class in (pl.Float32, pl.Float64):
        return read_array_column(series.to_numpy())._replace(zone=getattr(dtype, "time_zone", None))
    if dtype_class is pl.Boolean or (dtype.is_integer() and "128" not in dtype_class.__name__):
        if not series.has_nulls():
            return ColumnValues(series.to_numpy())
        return read_array_column(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())
    return read_object_column(series.to_list())


def read_arrow_column(column: Any) -> ColumnValues:
    """Read an Arrow ``Array`` or ``ChunkedArray``."""
    import pyarrow as pa

    types, dtype = pa.types, column.type
    if types.is_string(dtype) or types.is_large_string(dtype):
        return _read_unique_text(column, lambda texts: texts.to_pylist()) or _factorize_arrow_text(column)
    if types.is_string_view(dtype):
        # Sampling needs ``take``, which has no kernel for string views.
        return _factorize_arrow_text(column)
    is_integral = types.is_integer(dtype) or types.is_boolean(dtype)
    if types.is_floating(dtype) or (is_integral and not column.null_count):
        return ColumnValues(column.to_numpy(zero_copy_only=False))
    if is_integral:
        filled = column.fill_null(pa.scalar(False).cast(dtype)).to_numpy(zero_copy_only=False)
        return read_array_column(filled, column.is_null().to_numpy(zero_copy_only=False))
    if types.is_dictionary(dtype):
        return _create_categorical(*_read_arrow_dictionaries(column), dtype.ordered)
    if types.is_time(dtype):
        data = read_arrow_column(column.cast(pa.time64("ns")).cast(pa.int64()))
        return data._replace(values=data.values.view("m8[ns]"), is_time_of_day=True)
    if types.is_date64(dtype):
        column = column.cast(pa.date32())
    if types.is_timestamp(dtype) or types.is_date(dtype) or types.is_duration(dtype):
        data = read_array_column(column.to_numpy(zero_copy_only=False))
        return data._replace(zone=getattr(dtype, "tz", None))
    return read_object_column(column.to_pylist())


def _read_unique_text(texts: Any, to_list: Callable[[Any], list[str | None]]) -> ColumnValues | None:
    """Read a long column whose sample has no duplicates, such as IDs: factorizing would double the time."""
    if len(texts) < _MIN_SAMPLED_ROWS:
        return None
    # Adjacent rows reveal the duplicates of sorted data, and distant rows those of shuffled data.
    for step, stop in (1, 16), (len(texts) // _SAMPLE_SIZE, None):
        sample = to_list(texts[:stop:step])
        if len(set(sample)) < len(sample):
            return None
    values = to_object_array(to_list(texts))
    return ColumnValues(values).filter_values(values.astype(bool))


def _create_categorical(categories: ColumnValues, codes: NDArray[Any], is_ordered: bool) -> ColumnValues:
    if categories.values.dtype.kind == "f":
        categories = categories.filter_values(~np.isnan(categories.values))
    return categories.take_rows(codes)._replace(
        is_categorical=True, has_declared_categories=True, is_ordered=bool(is_ordered)
    )


def _factorize_polars_text(series: Any) -> ColumnValues:
    import polars as pl

    if len(series) >= _MIN_ARROW_ROWS:
        with suppress(ImportError):  # pyarrow is optional.
            return _factorize_arrow_text(series.to_arrow(compat_level=pl.CompatLevel.newest()))
    # A new `Categories` object gives dense codes and does not modify the global one.
    categories = pl.Categories.random()
    encoded = series.cast(pl.Categorical(categories))
    codes = _read_polars_codes(encoded)
    # Older polars releases list the categories only through a column.
    texts = categories.to_series() if hasattr(categories, "to_series") else encoded.cat.get_categories()
    return ColumnValues(to_object_array(texts[: codes.max(initial=-1) + 1].to_list()), codes)


def _read_polars_codes(series: Any) -> NDArray[np.intp]:
    import polars as pl

    codes = series.to_physical()
    if codes.has_nulls():
        codes = codes.cast(pl.Int32).fill_null(-1)
    return np.asarray(codes.to_numpy(), np.intp)


def _factorize_arrow_text(column: Any) -> ColumnValues:
    encoded = column.dictionary_encode()
    if hasattr(encoded, "chunks"):
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
    return ColumnValues(to_object_array(encoded.dictionary.to_pylist()), _read_arrow_codes(encoded))


def _read_arrow_codes(encoded: Any) -> NDArray[np.intp]:
    """Return the indices of a dictionary array, with -1 for null."""
    codes = encoded.indices
    if codes.null_count:
        codes = codes.cast("int64").fill_null(-1)
    return np.asarray(codes.to_numpy(), np.intp)


def _read_arrow_dictionaries(column: Any) -> tuple[ColumnValues, NDArray[np.intp]]:
    """Return the concatenated dictionaries of all chunks, including duplicates and nulls, and the codes."""
    entries: list[Any] = []
    chunk_codes, dictionary, offset = [np.empty(0, np.intp)], None, 0
    for chunk in getattr(column, "chunks", [column]):
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, offset = chunk.dictionary, len(entries)
            entries += dictionary.to_pylist()
        codes = _read_arrow_codes(chunk)
        chunk_codes.append(np.where(codes < 0, -1, codes + offset) if offset else codes)
    return read_object_column(entries), chunk_codes[1] if len(chunk_codes) == 2 else np.concatenate(
        chunk_codes
    )
