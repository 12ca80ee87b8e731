"""The threshold between two adjacent feature values."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xptree.table.midpoint import DECIMAL_SCALES, compute_midpoint, find_scale_index


def compute_midpoints(lower: ArrayLike, upper: ArrayLike) -> NDArray[np.float64]:
    """Return thresholds with ``lower <= t < upper``, finite wherever such a number exists.

    The midpoint of two short decimals is rounded to a short decimal: 23.74 instead of 23.740000000000002.
    Equal bounds give that value. An `upper` of NaN separates the missing values, and gives infinity.
    """
    low, high = np.asarray(lower, np.float64), np.asarray(upper, np.float64)
    with np.errstate(under="ignore", invalid="ignore"):
        return np.asarray(compute_midpoint(low, high, DECIMAL_SCALES.take(find_scale_index(low, high))))
