"""A library-independent representation of one column."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_COUNTING_RANGE = 1 << 16
"""Integers are factorized by counting instead of sorting while the counts fit in the cache."""
_PREFIX_ROWS = 1024


class ColumnValues(NamedTuple):
    """The values of a column, optionally dictionary-encoded."""

    values: NDArray[Any]
    """Booleans, numbers, datetime64, timedelta64, or `str` objects. Only a float can be missing (NaN).
    Text is usually deduplicated, which makes parsing cheap, but may contain duplicates."""
    codes: NDArray[Any] | None = None
    """Per row, the index into `values`, or -1 if missing. None if `values` has one element per row."""
    is_categorical: bool = False
    """The source dtype is categorical."""
    has_declared_categories: bool = False
    """`values` are the categories of the dtype in their declared order, including unused ones."""
    is_ordered: bool = False
    zone: str | None = None
    """The time zone of datetimes, which `values` holds in UTC."""
    is_time_of_day: bool = False
    """The timedelta64 values are offsets from midnight."""
    is_stringified: bool = False
    """Values of other types were converted to text."""
    source_bytes: dict[str, bytes] | None = None
    """If all values were `bytes`, the original of every text."""

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def n_rows(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def is_empty(self) -> bool:
        """Return whether `values` is empty or all NaN."""
        values = self.values
        if len(values) == 0:
            return True
        return bool(values.dtype.kind == "f" and values[0] != values[0] and np.isnan(values).all())

    def remap_values(self, values: NDArray[Any], mapping: NDArray[Any]) -> "ColumnValues":
        """Replace value ``i`` by ``values[mapping[i]]``, or make it missing where `mapping` is -1."""
        codes = mapping if self.codes is None else np.append(mapping, -1).take(self.codes)
        return self._replace(values=values, codes=codes)

    def filter_values(self, mask: NDArray[np.bool_]) -> "ColumnValues":
        """Remove the values where `mask` is False. Their rows become missing."""
        if mask.all():
            return self
        return self.remap_values(self.values[mask], np.where(mask, mask.cumsum() - 1, -1))

    def take_rows(self, rows: NDArray[Any]) -> "ColumnValues":
        """Select `rows` by index, where -1 gives a missing value."""
        return self._replace(codes=rows if self.codes is None else np.append(self.codes, -1).take(rows))

    def drop_unused_categories(self) -> "ColumnValues":
        """Remove the categories that occur in no row, and discard the declared order."""
        if not self.is_categorical or self.codes is None:
            return self
        is_used = np.zeros(len(self.values) + 1, bool)
        is_used[self.codes] = True
        return self.filter_values(is_used[:-1])._replace(has_declared_categories=False, is_ordered=False)

    def factorize(self) -> "ColumnValues":
        """Make `values`, which must not be text, distinct, sorted and free of NaN."""
        data = self.filter_values(self.values == self.values) if self.values.dtype.kind == "f" else self
        return data.remap_values(*_factorize_array(data.values))

    def write_floats(self, out: NDArray[Any]) -> None:
        """Write the value of every row to the float array `out`, with NaN for missing."""
        if self.codes is None:
            out[:] = self.values
            return
        lookup = np.empty(len(self.values) + 1, out.dtype)
        lookup[:-1] = self.values
        lookup[-1] = np.nan
        lookup.take(self.codes, out=out, mode="wrap")


def _factorize_array(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the sorted distinct `values`, which must not contain NaN, and the inverse indices."""
    if values.dtype.kind == "b":
        distinct, codes = _factorize_array(values.view(np.uint8))
        return distinct.astype(bool), codes
    if len(values) and values.dtype.kind in "iuf":
        low, high = float(values[values.argmin()]), float(values[values.argmax()])
        if low >= -(2**31) and high < min(low + _MAX_COUNTING_RANGE, 2**31):
            codes = values.astype(np.int32)
            if values.dtype.kind != "f" or (codes == values).all():
                distinct, codes = _factorize_by_counting(codes, int(low), int(high))
                return distinct.astype(values.dtype), codes
    distinct, codes = np.unique(values, return_inverse=True)
    # Adding 0 converts -0.0 to 0.0.
    return (distinct + 0 if values.dtype.kind == "f" else distinct), codes


def _factorize_by_counting(codes: NDArray[Any], low: int, high: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Factorize int32 `codes` from `low` to `high`, and overwrite them."""
    if low:
        codes -= low
    # The first rows usually contain every value of the range, which saves a pass over the rest.
    counts = np.bincount(codes[:_PREFIX_ROWS], minlength=high - low + 1)
    counts[0] = counts[-1] = 1
    if np.count_nonzero(counts) < len(counts):
        counts = np.bincount(codes)
    (present,) = counts.nonzero()
    if len(present) < len(counts):
        codes = ((counts > 0).cumsum(dtype=np.int32) - 1).take(codes)
    return present + low, codes
