"""Reading a list of rows that contains only numbers."""

import struct
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.table.arrays import FLOAT64_INTEGER_LIMIT


def read_numeric_rows(rows: Sequence[Any]) -> NDArray[Any] | None:
    """Convert rows of equal length to a matrix, or return None unless float64 represents every value."""
    types = set(map(type, rows[0]))
    if not all(value_type is int or issubclass(value_type, float | np.number) for value_type in types):
        return None
    try:
        if types <= {int, float}:
            # Three times as fast as `np.asarray`, which first inspects every value to choose a dtype.
            packed = bytearray().join(starmap(struct.Struct(f"{len(rows[0])}d").pack, rows))
            matrix = np.frombuffer(packed).reshape(len(rows), -1)
        else:
            matrix = np.asarray(rows)
    except (ValueError, struct.error):  # Reading by column will convert the value, or report it.
        return None
    if matrix.dtype.kind not in "iuf":
        return None
    low, high = float(np.fmin.reduce(matrix, None)), float(np.fmax.reduce(matrix, None))
    # Large integers may have been rounded.
    return None if max(-low, high) > FLOAT64_INTEGER_LIMIT else matrix
