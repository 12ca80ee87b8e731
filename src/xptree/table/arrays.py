"""Transferring arrays of any Array API library, and converting them to floats."""

from collections.abc import Sequence
from typing import Any

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

FLOAT64_INTEGER_LIMIT = 2**52
"""float64 represents the integers up to this magnitude exactly, and also the midpoint of any two."""
FLOAT32_INTEGER_LIMIT = 2**24
FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))

_is_non_numpy_by_type: dict[type, bool] = {}
"""A cache, since looking up an absent attribute of a frame is slow."""


def is_non_numpy_array(array: Any) -> bool:
    """Return whether `array` belongs to an Array API library other than NumPy."""
    array_type = type(array)
    if array_type not in _is_non_numpy_by_type:
        is_numpy = issubclass(array_type, np.ndarray | np.generic)
        _is_non_numpy_by_type[array_type] = not is_numpy and compat.is_array_api_obj(array)
    return _is_non_numpy_by_type[array_type]


def has_64_bit_types(array: Any) -> bool:
    """Return whether the device of an Array API `array` has float64 and int64."""
    xp, device = compat.array_namespace(array), compat.device(array)
    if compat.is_cupy_namespace(xp) or (compat.is_torch_namespace(xp) and device.type in ("cpu", "cuda")):
        return True
    return {"float64", "int64"}.issubset(xp.__array_namespace_info__().dtypes(device=device))


def can_run_kernels(array: Any) -> bool:
    """Return whether the library of an Array API `array` has what the kernels need: 64 bits and mutation."""
    return has_64_bit_types(array) and not compat.is_jax_array(array)


def is_cuda_tensor(array: Any) -> bool:
    return bool(compat.is_torch_array(array) and array.is_cuda)


def to_host(array: Any) -> NDArray[Any]:
    """Return an array of any library and device as a NumPy array, sharing memory if possible."""
    if not is_non_numpy_array(array):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        return np.asarray(array.get())
    if compat.is_torch_array(array):
        tensor = array.detach().cpu()
        # NumPy has no bfloat16.
        is_half_precision = tensor.is_floating_point() and tensor.element_size() < 4
        return np.asarray((tensor.float() if is_half_precision else tensor).numpy())
    return np.asarray(array) if compat.is_jax_array(array) else np.from_dlpack(array, device="cpu")


def convert_like_input(result: Any, X: Any) -> Any:
    """Move `result` to the array library and device of `X`.

    Return NumPy if `X` is a frame or list, if `result` is not numeric, or if the device has no 64-bit types.
    """
    if not is_non_numpy_array(X) or not has_64_bit_types(X):
        return result if type(result) is np.ndarray else to_host(result)
    if is_non_numpy_array(result) and compat.array_namespace(result) is not compat.array_namespace(X):
        if is_cuda_tensor(X) and compat.is_cupy_array(result):
            return compat.array_namespace(X).from_dlpack(result).to(X.device)
        result = to_host(result)
    if isinstance(result, np.ndarray):
        if result.dtype.kind not in "biuf":
            return result
        # torch shares the memory, and accepts neither read-only memory nor negative strides.
        if not result.flags.writeable or min(result.strides, default=0) < 0:
            result = result.copy()
    return compat.array_namespace(X).asarray(result, device=compat.device(X))


def compute_max_abs(integers: NDArray[Any]) -> int:
    """Return the maximum absolute value, or 0 if `integers` is empty."""
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def choose_float_dtype(arrays: Sequence[NDArray[Any]]) -> type[np.floating[Any]]:
    """Return float32 if it is exact for all `arrays`, otherwise float64. Only integers are scanned."""
    larger = [array for array in arrays if array.itemsize > (4 if array.dtype.kind == "f" else 2)]
    if any(array.dtype.kind not in "iu" for array in larger):
        return np.float64
    return np.float32 if max(map(compute_max_abs, larger), default=0) <= FLOAT32_INTEGER_LIMIT else np.float64


def as_float_matrix(array: Any) -> Any | None:
    """Return real numbers as float32 or float64, in the same library and on the same device.

    Those two dtypes are neither copied nor scanned, if they are aligned as compiled code assumes.
    Return None if an integer exceeds `FLOAT64_INTEGER_LIMIT`.
    """
    if type(array) is np.ndarray and array.dtype in FLOAT_DTYPES:
        return array if array.flags.aligned else array.copy("K")
    if type(array) is np.ndarray and array.dtype.kind in "iu" and choose_float_dtype([array]) is np.float32:
        return array.astype(np.float32)
    if compat.is_torch_array(array) and array.requires_grad:
        array = array.detach()
    xp = compat.array_namespace(array)
    if array.dtype == xp.float32 or array.dtype == xp.float64:
        return array
    if xp.isdtype(array.dtype, "complex floating"):
        raise ValueError("Complex data not supported: X holds complex numbers.")
    if xp.isdtype(array.dtype, "real floating"):
        return xp.astype(array, xp.float32 if xp.finfo(array.dtype).bits <= 32 else xp.float64)
    bits = 1 if array.dtype == xp.bool else xp.iinfo(array.dtype).bits
    matrix = xp.astype(array, xp.float32 if bits <= 16 else xp.float64)
    if bits == 64 and max(float(xp.max(matrix)), -float(xp.min(matrix))) > FLOAT64_INTEGER_LIMIT:
        return None
    return matrix


def has_boolean_dtype(array: Any) -> bool:
    return bool(array.dtype == (compat.array_namespace(array).bool if is_non_numpy_array(array) else bool))
