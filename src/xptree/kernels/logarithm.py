"""Logarithms from basic arithmetic, because those of NumPy, Numba and CUDA differ in the last bits.

The argument is reduced to ``(1 + delta) * 2^exponent``; ``log(1 + delta) = 2 atanh(delta / (2 + delta))``.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array

xp: Any = np

LN2 = 0.6931471805599453


def compute_atanh_tail(z: Array) -> Array:
    """Return ``atanh(z) - z``, to full precision for ``|z| <= 0.172``."""
    z2 = z * z
    high_terms = 1 / 13 + z2 * (1 / 15 + z2 * (1 / 17 + z2 * (1 / 19 + z2 * (1 / 21))))
    return z * z2 * (1 / 3 + z2 * (1 / 5 + z2 * (1 / 7 + z2 * (1 / 9 + z2 * (1 / 11 + z2 * high_terms)))))


def reproducible_log(x: Array) -> Array:
    """Return ``log(x)`` for ``2^-1000 <= x <= 2^1000``."""
    exponent = xp.frexp(x)[1]
    mantissa = x * xp.ldexp(1.0, 0 - exponent)
    power = xp.astype(exponent, xp.float64)
    is_low = mantissa < 0.7071067811865476
    delta = xp.where(is_low, 2.0 * mantissa, mantissa) - 1.0
    return compute_reduced_log(delta, xp.where(is_low, power - 1.0, power))


def reproducible_log1p(x: Array) -> Array:
    """Return ``log(1 + x)`` within two rounding errors, for ``x > -1``."""
    exponent = xp.frexp((1.0 + x) * 0.7071067811865476)[1]
    scale = xp.ldexp(1.0, 0 - exponent)
    return compute_reduced_log(x * scale + (scale - 1.0), xp.astype(exponent, xp.float64))


def compute_reduced_log(delta: Array, exponent: Array) -> Array:
    """Return ``log((1 + delta) * 2^exponent)`` for ``1 / sqrt(2) <= 1 + delta <= sqrt(2)``."""
    z = delta / (2.0 + delta)
    return exponent * LN2 + 2.0 * (z + compute_atanh_tail(z))
