"""An array library on a device, with the few operations that are not in the Array API."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_namespace, is_torch_namespace
from numpy.typing import NDArray
from scipy.sparse import issparse

from xptree.ranges import expand_ranges

Array = Any
"""An array of any Array API library. The standard has no static type for it."""

SIGN_BIT = -(2**63)


class ArrayOps:
    """Supports any library by sorting. Subclasses use native scatter operations."""

    batch_elements = 1 << 18
    """Elements per batch: few enough for a CPU cache, and enough to amortize call overhead."""
    is_asynchronous = False
    """Whether `to_host` and `nonzero` synchronize, which costs more than redundant work."""

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device
        self.take: Callable[..., Array] = xp.take

    def to_device(self, array: Any) -> Array:
        """Return a NumPy array on the device. An array that is already there is returned as it is."""
        if not isinstance(array, np.ndarray):
            return array
        return self.xp.asarray(np.array(array, order="C"), device=self.device)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.from_dlpack(array, device="cpu")

    def arange(self, size: int) -> Array:
        return self.xp.arange(size, dtype=self.xp.int64, device=self.device)

    def as_float64(self, array: Array) -> Array:
        return self.xp.astype(array, self.xp.float64, copy=False)

    def as_comparable(self, array: Array) -> Array:
        """Return floats in a dtype whose comparisons distinguish all of them."""
        return array

    def as_int64(self, array: Array) -> Array:
        return self.xp.astype(array, self.xp.int64, copy=False)

    def flatten(self, array: Array) -> Array:
        return self.xp.reshape(array, (-1,))

    def nonzero(self, mask: Array) -> Array:
        return self.xp.nonzero(mask)[0]

    def full(self, size: int, value: float) -> Array:
        """Return `size` copies of `value`, as bool, int64 or float64 according to its Python type."""
        dtype = {bool: self.xp.bool, int: self.xp.int64, float: self.xp.float64}[type(value)]
        return self.xp.full(size, value, dtype=dtype, device=self.device)

    def gather(self, array: Array, indices: Array) -> Array:
        """Return the elements of a vector at `indices` of any shape."""
        return self.xp.reshape(self.xp.take(array, self.flatten(indices)), indices.shape)

    def gather_elements(self, matrix: Array, rows: Array, columns: Array) -> Array:
        """Return ``matrix[rows, columns]``, for int64 indices that broadcast."""
        return matrix[rows, columns]

    def scatter(self, permutation: Array, values: Array) -> Array:
        """Return the integer array that has ``values[i]`` at index ``permutation[i]``."""
        return self.take(values, self.xp.argsort(permutation))

    def assign(self, array: Array, indices: Array, rows: Array) -> Array:
        """Return `array` with `rows` at the distinct `indices`. This may overwrite `array`."""
        xp, size = self.xp, array.shape[0]
        shifts = self.arange(indices.shape[0]) + size - indices
        sources = self.arange(size) + self.scatter_add(indices, shifts, size)
        return xp.take(xp.concat([array, rows]), sources, axis=0)

    def reinterpret(self, array: Array, dtype_name: str) -> Array:
        """Return the bits of `array` as another 64-bit dtype. The standard can do so only on the host."""
        return self.to_device(self.to_host(array).view(dtype_name))

    def compute_offsets(self, sizes: Array) -> Array:
        return self.xp.cumulative_sum(self.as_int64(sizes), include_initial=True)

    def segment_ids(self, sizes: Array, total_size: int) -> Array:
        """Return ``sizes[i]`` copies of each ``i``. Passing `total_size` avoids a synchronization."""
        return self.xp.repeat(self.arange(sizes.shape[0]), self.as_int64(sizes))

    def expand_segments(self, sizes: Array, starts: Any = 0) -> tuple[Array, Array]:
        """Return the `segment_ids`, and each element's index, counted from its segment's start."""
        offsets = self.compute_offsets(sizes)
        segments = self.segment_ids(sizes, int(offsets[-1]))
        return segments, self.arange(segments.shape[0]) + self.xp.take(starts - offsets[:-1], segments)

    def expand_ranges(self, starts: Array, sizes: Array) -> Array:
        return self.expand_segments(sizes, starts)[1]

    def split_into_batches(self, sizes: Array, max_size: int) -> list[slice]:
        """Return consecutive slices of `sizes`, each summing to less than `max_size` plus one element."""
        offsets, count = self.compute_offsets(sizes), sizes.shape[0]
        if int(offsets[-1]) < max_size:
            return [slice(0, count)] if count else []
        starts = self.to_host(self.nonzero(self.mark_changes(offsets[:-1] // max_size))).tolist()
        return [slice(start, stop) for start, stop in pairwise([*starts, count])]

    def mark_changes(self, values: Array) -> Array:
        """Whether each element is the first, or differs from the one before."""
        first = self.xp.ones(1, dtype=self.xp.bool, device=self.device)
        return self.xp.concat([first, values[1:] != values[:-1]])

    def sort_with_order(self, keys: Array, bits: int) -> tuple[Array, Array]:
        """Return the sorted `keys`, which have `bits` bits, and the stable permutation that sorts them."""
        order = self.argsort_keys(keys, bits)
        return self.take(keys, order), order

    def argsort_keys(self, keys: Array, bits: int) -> Array:
        """Return the stable permutation that sorts integers of `bits` bits along the last axis."""
        xp, index_bits = self.xp, max(keys.shape[-1] - 1, 0).bit_length()
        if bits + index_bits > 63:
            return xp.argsort(keys, stable=True)
        # Sorting values is several times faster than sorting indices, and twice as fast with 32 bits.
        dtype = xp.int32 if bits + index_bits < 32 else xp.int64
        packed = xp.astype(keys, dtype, copy=False) << index_bits
        packed |= xp.arange(keys.shape[-1], dtype=dtype, device=self.device)
        return self.as_int64(self.sort_temporary(packed) & ((1 << index_bits) - 1))

    def sort_temporary(self, values: Array) -> Array:
        """Return `values` sorted along the last axis. This may overwrite them."""
        return self.xp.sort(values, stable=False)

    def scatter_add(self, indices: Array, values: Array | None, size: int) -> Array:
        """Return the int64 sums of `values` (None for ones) by index."""
        xp, order = self.xp, self.xp.argsort(indices)
        ends = self.as_int64(xp.searchsorted(xp.take(indices, order), self.arange(size + 1)))
        if values is not None:
            ends = xp.take(xp.cumulative_sum(xp.take(values, order), include_initial=True), ends)
        return ends[1:] - ends[:-1]

    def scatter_max(self, indices: Array, values: Array, size: int) -> Array:
        """Return the float64 maxima of the non-NaN `values` by index, or -inf for an unused index."""
        xp = self.xp
        indices = xp.concat([indices, self.arange(size)])
        values = xp.concat([values, self.full(size, -np.inf)])
        value_order = xp.argsort(values)
        order = xp.take(value_order, xp.argsort(xp.take(indices, value_order), stable=True))
        ends = xp.searchsorted(xp.take(indices, order), self.arange(size), side="right")
        return xp.take(values, xp.take(order, ends - 1))

    def scatter_min(self, indices: Array, values: Array, size: int) -> Array:
        return -self.scatter_max(indices, -values, size)


class MutableArrayOps(ArrayOps):
    """A library with indexed assignment and dtype views."""

    def assign(self, array: Array, indices: Array, rows: Array) -> Array:
        array[indices] = rows
        return array

    def scatter(self, permutation: Array, values: Array) -> Array:
        empty = self.xp.empty(permutation.shape, dtype=values.dtype, device=self.device)
        return self.assign(empty, permutation, values)

    def reinterpret(self, array: Array, dtype_name: str) -> Array:
        return array.view(getattr(self.xp, dtype_name))


class NumpyOps(MutableArrayOps):
    def __init__(self) -> None:
        super().__init__(np, "cpu")
        self.take = np.ndarray.take

    def to_device(self, array: Any) -> Array:
        return array

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    # On small arrays, NumPy's function dispatch costs more than these methods.
    def as_float64(self, array: Array) -> Array:
        return array.astype(np.float64, copy=False)

    def as_int64(self, array: Array) -> Array:
        return array.astype(np.int64, copy=False)

    def flatten(self, array: Array) -> Array:
        return array.reshape(-1)

    def nonzero(self, mask: Array) -> Array:
        return mask.nonzero()[0]

    def arange(self, size: int) -> Array:
        return np.arange(size, dtype=np.int64)

    def gather(self, array: Array, indices: Array) -> Array:
        return array.take(indices)

    def gather_elements(self, matrix: Array, rows: Array, columns: Array) -> Array:
        # One index is twice as fast as two.
        if isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous:
            return matrix.take(rows * matrix.shape[1] + columns)
        if isinstance(matrix, np.ndarray) and matrix.flags.f_contiguous:
            return matrix.T.take(columns * matrix.shape[0] + rows)
        return matrix[rows, columns]

    def compute_offsets(self, sizes: Array) -> Array:
        offsets = np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(self.as_int64(sizes), out=offsets[1:])
        return offsets

    def segment_ids(self, sizes: Array, total_size: int) -> Array:
        return self.arange(len(sizes)).repeat(sizes)

    def sort_temporary(self, values: Array) -> Array:
        values.sort()
        return values

    def expand_ranges(self, starts: Array, sizes: Array) -> Array:
        return expand_ranges(starts, sizes)

    def scatter_add(self, indices: Array, values: Array | None, size: int) -> Array:
        if values is None:
            return np.bincount(indices, minlength=size)
        sums = np.zeros(size, np.int64)
        np.add.at(sums, indices, values)
        return sums

    def scatter_max(self, indices: Array, values: Array, size: int) -> Array:
        maxima = np.full(size, -np.inf)
        np.maximum.at(maxima, indices, values)
        return maxima


class TorchOps(MutableArrayOps):
    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.cpu())

    def scatter_add(self, indices: Array, values: Array | None, size: int) -> Array:
        sums = self.xp.zeros(size, dtype=self.xp.int64, device=self.device)
        return sums.index_add_(0, indices, self.xp.ones_like(indices) if values is None else values)

    def scatter_max(self, indices: Array, values: Array, size: int) -> Array:
        maxima = self.xp.full((size,), -np.inf, dtype=self.xp.float64, device=self.device)
        return maxima.scatter_reduce_(0, indices, values, "amax")


class CupyOps(MutableArrayOps):
    batch_elements = 1 << 25
    is_asynchronous = True

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())

    def as_float64(self, array: Array) -> Array:
        xp, converted = self.xp, super().as_float64(array)
        if array.dtype != xp.float32:
            return converted
        # CuPy compiles with flush-to-zero, under which a subnormal float32 converts and compares as 0.
        bits = array.view(xp.int32)
        magnitude = bits & 0x7FFFFFFF
        subnormal = super().as_float64(xp.where(bits < 0, -magnitude, magnitude)) * 2.0**-149
        return xp.where(magnitude < 1 << 23, subnormal, converted)

    def as_comparable(self, array: Array) -> Array:
        return self.as_float64(array)

    def segment_ids(self, sizes: Array, total_size: int) -> Array:
        return self.xp.searchsorted(self.compute_offsets(sizes)[1:], self.arange(total_size), side="right")

    def scatter_add(self, indices: Array, values: Array | None, size: int) -> Array:
        xp = self.xp
        sums = xp.zeros(size, dtype=xp.uint64, device=self.device)
        if indices.shape[0]:
            # The 64-bit atomic sum is unsigned; it wraps around to the same bits.
            xp.add.at(sums, indices, 1 if values is None else xp.astype(values, xp.uint64))
        return sums.view(xp.int64)

    def scatter_max(self, indices: Array, values: Array, size: int) -> Array:
        # CuPy's atomic maximum of float64 rounds to float32, so this compares integer sort keys.
        xp = self.xp
        keys = self._to_sort_keys(self.full(size, -np.inf))
        if indices.shape[0]:
            xp.maximum.at(keys, indices, self._to_sort_keys(values))
        bits = keys.view(xp.int64)
        return (bits ^ (~bits >> 63 | SIGN_BIT)).view(xp.float64)

    def _to_sort_keys(self, values: Array) -> Array:
        bits = values.view(self.xp.int64)
        return (bits ^ (bits >> 63 | SIGN_BIT)).view(self.xp.uint64)


HOST_OPS = NumpyOps()


@cache
def raise_allocator_thresholds() -> None:
    """Make glibc reuse the pages of temporary arrays, whose faults would double the time of a small fit.

    It returns free memory to the system once that exceeds twice the largest block that was ever freed, up
    to 32 MiB (see M_MMAP_THRESHOLD in mallopt(3)). The block's pages are never touched.
    """
    with suppress(MemoryError):
        np.empty(31 << 20, np.uint8)


def get_array_ops(array: Array) -> ArrayOps:
    if isinstance(array, np.ndarray) or issparse(array):
        return HOST_OPS
    if (xp := array_namespace(array)) is np:
        return HOST_OPS
    ops_class = TorchOps if is_torch_namespace(xp) else CupyOps if is_cupy_namespace(xp) else ArrayOps
    return ops_class(xp, array.device)
