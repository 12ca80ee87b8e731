"""Times and large integers, whose 64 bits do not fit in a float.

For training they pass through an exact, order-preserving encoding. A fitted model stores their true
thresholds in `Column.cuts`, and for prediction a value is replaced by the number of thresholds below it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.table.arrays import FLOAT64_INTEGER_LIMIT, compute_max_abs

_TICKS_PER_DAY = {"D": 1} | {
    unit: 86_400 * 1000**power for power, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))
}


class Int64Encoding(NamedTuple):
    """The mapping between the values of a 64-bit column and those in the training matrix."""

    dtype: np.dtype[Any]
    base_values: NDArray[Any]
    """The sorted distinct integers if `is_ranked`, otherwise only the minimum."""
    is_ranked: bool
    """Matrix values are dense ranks instead of offsets from the minimum."""

    def encode(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the matrix values of `values`, which must occur in the training column."""
        integers = _view_integers(values.astype(self.dtype))
        return self.base_values.searchsorted(integers) if self.is_ranked else integers - self.base_values

    def decode(self, matrix_values: NDArray[Any]) -> NDArray[Any]:
        """Return the original values, viewed as 64-bit integers."""
        integers = matrix_values.astype(self.base_values.dtype)
        return np.asarray(self.base_values[integers] if self.is_ranked else self.base_values + integers)

    def compute_thresholds(self, lower: NDArray[Any], upper: NDArray[Any]) -> NDArray[Any]:
        """Return the true thresholds between the matrix values `lower` and `upper`."""
        low, high = self.decode(lower), self.decode(upper)
        # ``(low + high) // 2`` without overflow.
        return np.asarray((low & high) + ((low ^ high) >> 1)).view(self.dtype)


def _view_integers(values: NDArray[Any]) -> NDArray[Any]:
    return values.view(np.int64) if values.dtype.kind in "Mm" else values


def has_large_integers(values: NDArray[Any]) -> bool:
    is_int64 = values.dtype.kind in "iu" and values.itemsize >= 8
    return is_int64 and compute_max_abs(values) > FLOAT64_INTEGER_LIMIT


def encode_int64(values: NDArray[Any]) -> tuple[Int64Encoding, NDArray[Any]]:
    """Map non-empty 64-bit `values` to integers that have the same order and are exact in float64."""
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    integers = _view_integers(values)
    minimum = integers.min(keepdims=True)
    if int(integers.max()) - int(minimum[0]) < FLOAT64_INTEGER_LIMIT:
        return Int64Encoding(values.dtype, minimum, is_ranked=False), integers - minimum
    distinct, ranks = np.unique(integers, return_inverse=True)
    return Int64Encoding(values.dtype, distinct, is_ranked=True), ranks


def count_thresholds_below(thresholds: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Return ``searchsorted(thresholds, values)``, exactly for any two dtypes. NaN stays NaN."""
    if thresholds.dtype.kind in "Mm":
        # Converting to the finer unit could overflow, so the finer side is rounded to the coarser unit.
        threshold_rate = _TICKS_PER_DAY[np.datetime_data(thresholds.dtype)[0]]
        value_rate = _TICKS_PER_DAY[np.datetime_data(values.dtype)[0]]
        thresholds, values = _view_integers(thresholds), _view_integers(values)
        if value_rate > threshold_rate:
            values = -(-values // (value_rate // threshold_rate))
        elif threshold_rate > value_rate:
            thresholds = thresholds // (threshold_rate // value_rate)
    if values.dtype == thresholds.dtype:
        return thresholds.searchsorted(values)
    if values.dtype.kind == "O":
        return thresholds.astype(object).searchsorted(values)
    # NumPy would compare the two dtypes as float64.
    if values.dtype.kind in "fb":
        values = np.ceil(values.astype(np.float64))
    limits = np.iinfo(thresholds.dtype)
    is_above = values >= limits.max + 1
    is_in_range = (values >= limits.min) & ~is_above
    counts = np.where(is_above, len(thresholds), np.where(values == values, 0, np.nan))
    counts[is_in_range] = thresholds.searchsorted(values[is_in_range].astype(thresholds.dtype))
    return counts
