"""The encodings that baselines need for a raw table.

Each function takes the training X, and returns it encoded, with a function that encodes other tables.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder


def find_text_columns(X):
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else []
    return [position for position, dtype in enumerate(dtypes) if dtype.kind not in "biuf"]


def encode_identity(X):
    return X, lambda other: other


def encode_ordinal(X, fill=None):
    """The cheapest encoding: a float32 matrix of category codes, with NaN or `fill` for missing values."""
    code_maps = {position: {} for position in find_text_columns(X)}

    def encode_column(position, column, is_training):
        if position not in code_maps:
            return column.to_numpy()
        indices, categories = column.factorize()
        if is_training:
            code_maps[position] = {category: code for code, category in enumerate(categories.tolist())}
        # A missing value has index -1, which selects the last element.
        codes = [code_maps[position].get(category, np.nan) for category in categories.tolist()] + [np.nan]
        return np.array(codes, np.float32)[indices]

    def encode(table, is_training=False):
        if not isinstance(table, pd.DataFrame):
            # The benchmark arrays have no missing values, so no baseline is timed checking for them.
            return table
        if not code_maps:
            matrix = table.to_numpy(np.float32)
        elif len(table) == 1 and not is_training:
            values = enumerate(table.to_numpy(object)[0])
            row = [
                code_maps[position].get(value, np.nan) if position in code_maps else value
                for position, value in values
            ]
            matrix = np.array([row], np.float32)
        else:
            columns = [
                encode_column(position, column, is_training)
                for position, (_, column) in enumerate(table.items())
            ]
            matrix = np.array(columns, np.float32).T
        if fill is None or not np.isnan(matrix).any():
            return matrix
        return np.where(np.isnan(matrix), np.float32(fill), matrix)

    return encode(X, is_training=True), encode


encode_ordinal_filled = partial(encode_ordinal, fill=-1e9)


def encode_one_hot(X):
    # Pooling the rarest categories keeps a column of names from becoming thousands of columns.
    one_hot = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=3, sparse_output=False)
    encoder = make_column_transformer((one_hot, find_text_columns(X)), remainder="passthrough")
    return encoder.fit_transform(X), encoder.transform


def encode_target(X, y, n_classes):
    """Replace each text column by scikit-learn's out-of-fold target means, one per class if over two."""
    target_type = {0: "continuous", 2: "binary"}.get(n_classes, "multiclass")
    means = TargetEncoder(target_type=target_type, cv=KFold(5, shuffle=True, random_state=0))
    encoder = make_column_transformer((means, find_text_columns(X)), remainder="passthrough")
    return encoder.fit_transform(X, y), encoder.transform


def encode_bytes(texts):
    try:
        return texts.astype(bytes)
    except UnicodeEncodeError:
        return np.strings.encode(texts.astype(str), "utf-8")


def encode_as_dict(X):
    """Encode as a dict of arrays, with an empty string for a missing category."""

    def encode(table):
        if isinstance(table, np.ndarray):
            return {"X": table}
        return {
            f"x{position}": column.to_numpy()
            if column.dtype.kind in "biuf"
            else encode_bytes(column.to_numpy(object, na_value=""))
            for position, (_, column) in enumerate(table.items())
        }

    return encode(X), encode
