"""Counter-based random numbers: a draw is a hash of an int64 seed and a counter, on every backend.

The seed of a node's child is ``splitmix64(seed, branch)``. Other draws use a stream with a negative counter.
"""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.table.midpoint import MAX_FLOAT64

xp: Any = np

FEATURE_STREAM = -1
THRESHOLD_STREAM = -2
BOOTSTRAP_STREAM = -3

MISSING_CATEGORY = -1
"""The counter of the missing value when categories are shuffled."""


def xorshift(bits: Array, shift: int) -> Array:
    """The mask makes the signed shift a logical one."""
    return bits ^ ((bits >> shift) & ((1 << (64 - shift)) - 1))


def splitmix64(seed: Array, counter: Array) -> Array:
    """Return element `counter` of the SplitMix64 stream of `seed` (Steele, Lea and Flood, 2014)."""
    bits = xp.add(seed, xp.multiply(counter + 1, -0x61C8864680B583EB))
    bits = xp.multiply(xorshift(xp.add(bits, 1), 30), -0x40A7B892E31B1A47)
    bits = xp.multiply(xorshift(bits, 27), -0x6B2FB644ECCEEE15)
    return xorshift(bits, 31)


def uniform_integer(bits: Array, stop: Array) -> Array:
    """Return a uniform integer in ``range(stop)``, for ``stop < 2^31``, from 62 of the bits."""
    high = (bits >> 31) & 0x7FFFFFFF
    low = bits & 0x7FFFFFFF
    return (high * stop + ((low * stop) >> 31)) >> 31


def uniform_mantissa(bits: Array) -> Array:
    """Return a uniform integer in ``range(2^53)``, which float64 represents exactly."""
    return (bits >> 11) & ((1 << 53) - 1)


def draw_swap_index(seed: Array, rank: Array, n_features: Array) -> Array:
    """Return the index to swap with `rank` in a node's Fisher-Yates shuffle of the features."""
    return rank + uniform_integer(splitmix64(splitmix64(seed, FEATURE_STREAM), rank), n_features - rank)


def derive_threshold_seed(seed: Array, feature: Array) -> Array:
    """Return the seed of a feature's random threshold, or of the random order of its categories."""
    return splitmix64(splitmix64(seed, THRESHOLD_STREAM), feature)


def interpolate_threshold(low: Array, high: Array, mantissa: Array) -> Array:
    """Map a `uniform_mantissa`, given as a float, to ``[low, high)`` without overflow."""
    fraction = mantissa * 2.0**-53
    threshold = xp.maximum(low, -MAX_FLOAT64) * (1.0 - fraction) + xp.minimum(high, MAX_FLOAT64) * fraction
    return xp.where((threshold >= low) & (threshold < high), threshold, low)


def draw_bootstrap_row(seed: Array, draw_index: Array, n_rows: Array) -> Array:
    return uniform_integer(splitmix64(splitmix64(seed, BOOTSTRAP_STREAM), draw_index), n_rows)
