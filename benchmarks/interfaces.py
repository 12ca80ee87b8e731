"""The input containers, each converted from an array or a pandas frame."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import issparse


def to_array(X):
    return X.to_numpy() if isinstance(X, pd.DataFrame) else X


def to_pandas(X):
    return pd.DataFrame(X).add_prefix("x") if isinstance(X, np.ndarray) else X


def to_arrow(X):
    return pa.Table.from_pandas(to_pandas(X), preserve_index=False)


INTERFACES = {
    "array": to_array,
    "list": lambda X: to_array(X).tolist(),
    "pandas": to_pandas,
    "polars": lambda X: pl.from_arrow(to_arrow(X)),
    "arrow": to_arrow,
    "sparse": lambda X: X,
}
FRAMES = ("pandas", "polars", "arrow")


def get_interface_name(X):
    return "sparse" if issparse(X) else "array" if isinstance(X, np.ndarray) else "pandas"


def encode_arrow(X):
    """Like `encode_ordinal`, for polars frames and Arrow tables, without conversion to pandas."""
    code_maps = {}

    def encode_column(position, column):
        if pa.types.is_primitive(column.type):
            return column.to_numpy()
        encoded = column.combine_chunks().dictionary_encode()
        categories = encoded.dictionary.to_pylist()
        if position not in code_maps:
            code_maps[position] = {category: code for code, category in enumerate(categories)}
        codes = [code_maps[position].get(category, np.nan) for category in categories] + [np.nan]
        indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return np.array(codes, np.float32)[indices.to_numpy()]

    def encode(table):
        if isinstance(table, pl.DataFrame):
            if is_numeric:
                return table.to_numpy()
            table = table.to_arrow(compat_level=pl.CompatLevel.newest())
        return np.array([encode_column(*pair) for pair in enumerate(table.columns)], np.float32).T

    is_numeric = isinstance(X, pl.DataFrame) and all(dtype.is_numeric() for dtype in X.dtypes)
    return encode(X), encode


def encode_lists(X):
    """Like `encode_ordinal`, for lists of rows of numbers."""

    def encode(rows):
        return np.array(rows, np.float32)

    return encode(X), encode
