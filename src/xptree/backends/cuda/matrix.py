"""Reading the feature matrix in device code, and mapping floats to integers of the same order."""

from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import Array
from xptree.backends.cuda.compiler.intrinsics import bits_to_float, float_to_bits, view_as
from xptree.backends.cuda.compiler.types import Boolean, Int32Array, Int64

SIGN_BIT = np.uint64(1 << 63)
INFINITY_BITS = np.int64(0x7FF << 52)
FLOAT32_INFINITY_BITS = 0x7F800000
EXPONENT_BIAS_DIFFERENCE = 2.0**896
"""Scales a float64 whose bits are a float32's exponent and mantissa to the value of that float32."""


def get_infinity() -> Any:
    return bits_to_float(INFINITY_BITS)


def get_nan() -> Any:
    return bits_to_float(INFINITY_BITS | np.int64(1 << 51))


def widen_float32(bits: Any) -> Any:
    """Convert the bits of a float32 to a float64. A cast would flush subnormal numbers to zero."""
    magnitude_bits = np.int64(bits & 0x7FFFFFFF) << 29
    magnitude = bits_to_float(magnitude_bits) * EXPONENT_BIAS_DIFFERENCE
    if (bits & 0x7FFFFFFF) >= FLOAT32_INFINITY_BITS:
        magnitude = bits_to_float(magnitude_bits | INFINITY_BITS)
    return -magnitude if bits < 0 else magnitude


def encode_float(value: Any) -> Any:
    """Return a uint64 above 0 with the order of `value`, for sorting and `atomic_max`. -0.0 equals 0.0."""
    bits = float_to_bits(value + 0.0)
    return np.uint64(~bits) if bits < 0 else np.uint64(bits) | SIGN_BIT


def decode_float(key: Any) -> Any:
    """Invert `encode_float`. The key 0, which a zeroed array holds, gives -inf."""
    value = bits_to_float(np.int64(key ^ SIGN_BIT if np.int64(key) < 0 else ~key))
    return value if key != 0 else -get_infinity()


class Matrix(NamedTuple):
    """A float32 or float64 matrix with any strides, which are counted in elements."""

    words: Int32Array
    is_float64: Boolean
    row_stride: Int64
    feature_stride: Int64

    def read_value(self, row: Any, feature: Any) -> Any:
        index = row * self.row_stride + feature * self.feature_stride
        if self.is_float64:
            return view_as(self.words, np.float64)[index]
        return widen_float32(self.words[index])


def describe_matrix(values: Array) -> Matrix:
    item_size = values.dtype.itemsize
    return Matrix(values, item_size == 8, *(stride // item_size for stride in values.strides))
