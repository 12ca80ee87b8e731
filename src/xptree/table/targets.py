"""Reading class labels, regression targets and sample weights."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.adapters import create_adapter, get_series_reader
from xptree.table.arrays import to_host
from xptree.table.categories import to_python_values
from xptree.table.column_values import ColumnValues
from xptree.table.conversion import convert_to_kind
from xptree.table.errors import ErrorContext
from xptree.table.object_arrays import read_array_column, read_object_column, to_object_array
from xptree.table.text import normalize_label

MAX_ABS_TARGET = 1e150
"""Its square, summed over many rows, is still finite."""

_PREFIX_ROWS = 64
"""These rows are checked first, so that a continuous y is rejected before it is sorted."""


class ContinuousLabelsError(ValueError):
    """The labels of a classification are not discrete."""


def split_outputs(y: Any) -> list[Any]:
    """Return the columns of a two-dimensional `y`, or ``[y]``, as inputs for the functions below."""
    if y is None or getattr(y, "ndim", None) == 1 or get_series_reader(y):
        return [y]
    if isinstance(y, list | tuple) and not (y and np.ndim(y[0])):
        return [y]
    if type(y) is np.ndarray and y.ndim == 2 and y.shape[1]:
        return list(y.T)
    with ErrorContext("Invalid y"):
        adapter = create_adapter(y, "y")
        if len(adapter.shape) == 1:
            return [y]
        if len(adapter.shape) != 2 or not adapter.shape[1]:
            raise ValueError(f"y should have the shape (rows,) or (rows, outputs), got {adapter.shape}.")
        return [adapter.read_column(index) for index in range(adapter.shape[1])]


def read_labels(y: Any, n_rows: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Return the sorted classes, with the type of the labels, and the class index of every row."""
    data = _read_vector(y, n_rows, "y")
    if data.is_stringified:
        raise ValueError("Unknown label type: y must hold only text, only numbers or only booleans.")
    _check_discrete(data.values[:_PREFIX_ROWS])
    data = _factorize_labels(data)
    _check_discrete(data.values)
    classes = data.values
    codes = np.asarray(data.codes, np.int32)
    if data.is_text:
        _check_no_equivalent_labels(classes.tolist())
    if data.source_bytes:
        originals = to_object_array([data.source_bytes[text] for text in classes])
        classes, ranks = np.unique(originals, return_inverse=True)
        codes = ranks.astype(np.int32)[codes]
    if data.is_text and isinstance(y, list | tuple):
        classes = classes.astype(bytes if data.source_bytes else str)
    elif isinstance(y, np.ndarray) and y.dtype.kind in "UST":
        classes = classes.astype(y.dtype)
    return classes, codes


def match_labels(y: Any, classes: NDArray[Any], n_rows: int) -> NDArray[np.int32]:
    """Return the index of every label in `classes`, or -1 if it is absent."""
    data = _read_vector(y, n_rows, "y")
    if data.codes is None and data.values.dtype == classes.dtype and classes.dtype.kind in "biu":
        indices = classes.searchsorted(data.values).astype(np.int32)
        indices[classes.take(indices, mode="clip") != data.values] = -1
        return indices
    data = _factorize_labels(data)
    class_values = to_python_values(read_array_column(classes))
    index = {_normalize_class(label): code for code, label in enumerate(class_values)}
    codes = np.array([index.get(_normalize_class(label), -1) for label in to_python_values(data)], np.int32)
    return codes.take(np.asarray(data.codes))


def read_targets(y: Any, n_rows: int) -> NDArray[np.float64]:
    """Return finite regression targets. They may share memory with `y`, so they must not be modified."""
    targets = _read_floats(y, n_rows, "y")
    if max(targets.max(), -targets.min()) > MAX_ABS_TARGET:
        row = int(np.abs(targets).argmax())
        raise ValueError(
            f"y contains infinity or a value too large: {targets[row]} in row {row}. "
            f"Targets must lie within +-{MAX_ABS_TARGET:g}."
        )
    return targets


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Return finite, non-negative weights that are not all zero. They may share memory with the input."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _read_floats(sample_weight, n_rows, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight has a negative value: {weights.min()} in row {weights.argmin()}.")
    with np.errstate(over="ignore"):
        total = weights.sum()
    if total == np.inf:
        raise ValueError("sample_weight contains infinity, or its sum overflows.")
    if total == 0:
        raise ValueError("sample_weight is zero in every row: at least one weight must be positive.")
    return weights


def _read_vector(vector: Any, n_rows: int, argument: str) -> ColumnValues:
    if vector is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    with ErrorContext(f"Invalid {argument}"):
        data = _read_column(vector, argument)
    if data.n_rows != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"{argument} has {data.n_rows}."
        )
    return data


def _read_column(vector: Any, argument: str) -> ColumnValues:
    if isinstance(vector, ColumnValues):
        return vector
    if isinstance(vector, np.ndarray) and vector.ndim == 1:
        return read_array_column(vector)
    if read_series := get_series_reader(vector):
        return read_series(vector)
    adapter = create_adapter(vector, argument)
    if len(adapter.shape) == 1:
        if isinstance(vector, list | tuple):
            return read_object_column(vector)
        return read_array_column(to_host(vector))
    if adapter.shape[1:] != (1,):
        raise ValueError(
            f"{argument} should be a 1d array, got shape {adapter.shape}. "
            "Only CART trees and forests take a multi-output y."
        )
    from sklearn.exceptions import DataConversionWarning

    warnings.warn(
        f"A column-vector {argument} was passed when a 1d array was expected. "
        f"Please change the shape of {argument} to (n_samples,), for example using ravel().",
        DataConversionWarning,
        stacklevel=5,
    )
    return adapter.read_column(0)


def _read_floats(vector: Any, n_rows: int, argument: str) -> NDArray[np.float64]:
    data = _read_vector(vector, n_rows, argument)
    with ErrorContext(f"Invalid {argument}"):
        data = convert_to_kind(data, "number")
    if data.codes is None:
        floats = np.require(data.values, np.float64, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])
    else:
        data.write_floats(floats := np.empty(n_rows))
    _check_no_missing(np.isnan(floats), argument)
    return floats


def _factorize_labels(data: ColumnValues) -> ColumnValues:
    """Make `values` the sorted labels that occur. Text is not stripped: predictions must equal it."""
    data = data.drop_unused_categories()
    if data.is_text:
        texts = data.values.tolist()
        labels = sorted(filter(str.strip, set(texts)))
        index = {label: code for code, label in enumerate(labels)}
        mapping = np.array([index.get(text, -1) for text in texts], np.intp)
        data = data.remap_values(to_object_array(labels), mapping)
    else:
        data = data.factorize()
    _check_no_missing(np.asarray(data.codes) < 0, "y")
    return data


def _check_no_missing(is_missing: NDArray[np.bool_], argument: str) -> None:
    if np.count_nonzero(is_missing):
        raise ValueError(
            f"Input {argument} contains NaN or another missing value in {is_missing.sum()} row(s), "
            f"first in row {is_missing.argmax()}. Drop or fill those rows; a file's blank rows load as such."
        )


def _normalize_class(label: Any) -> Any:
    return normalize_label(label) if isinstance(label, str) else label


def _check_no_equivalent_labels(labels: list[str]) -> None:
    first_variants: dict[str, str] = {}
    for label in labels:
        if (other := first_variants.setdefault(normalize_label(label), label)) == label:
            continue
        if other.strip() == label.strip():
            raise ValueError(
                f"y holds {other!r} and {label!r}, which differ only in padding. Strip the labels."
            )
        raise ValueError(
            f"y holds {other!a} and {label!a}, two Unicode forms of one text. Normalize the labels."
        )


def _check_discrete(labels: NDArray[Any]) -> None:
    if labels.dtype.kind == "f" and (is_invalid := (np.floor(labels) < labels) | np.isinf(labels)).any():
        raise ContinuousLabelsError(
            f"Unknown label type: continuous. y holds {labels[is_invalid.argmax()]}, but a classifier "
            "expects discrete classes. Use a regressor for a continuous target."
        )
