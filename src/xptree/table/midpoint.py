"""The threshold between two adjacent feature values. These formulas run on arrays and are compiled."""

from typing import Any

import numpy as np

from xptree.array_ops import Array

xp: Any = np

MAX_FLOAT64 = float(np.finfo(np.float64).max)
DIGITS = 12
MIN_EXPONENT = -1074
_POWERS = np.array([float(10**power) for power in range(23)])
"""The powers of ten that float64 represents exactly."""
DECIMAL_SCALES = _POWERS.take(
    DIGITS - np.ceil(np.arange(MIN_EXPONENT, 1026) * np.log10(2)).astype(int), mode="clip"
)
"""By binary exponent, the power of ten that makes about `DIGITS` significant digits an integer."""


def compute_magnitude(low: Array, high: Array) -> Array:
    return xp.minimum(xp.maximum(xp.abs(low), xp.abs(high)), MAX_FLOAT64)


def find_scale_index(low: Array, high: Array) -> Array:
    """Return the index in `DECIMAL_SCALES` for these values."""
    return xp.frexp(compute_magnitude(low, high))[1] - MIN_EXPONENT


def compute_midpoint(low: Array, high: Array, scale: Array) -> Array:
    """See `table.compute_midpoints`."""
    middle = xp.maximum(low, -MAX_FLOAT64) * 0.5 + xp.minimum(high, MAX_FLOAT64) * 0.5
    rounded = xp.round(middle * scale) / scale
    middle = xp.where(xp.abs(rounded - middle) <= compute_magnitude(low, high) * 2.0**-52, rounded, middle)
    # Between adjacent floats the middle rounds to either one. Adding 0.0 normalizes -0.0.
    middle = xp.where((low <= middle) & (middle < high), middle, low) + 0.0
    return xp.where(high != high, np.inf, middle)


def are_close(low: Array, high: Array) -> Array:
    """Return whether the values are distinct and at most about two float32 ulps apart."""
    return (low < high) & (high - low <= compute_magnitude(low, high) * 2.0**-22 + 2.0**-148)
