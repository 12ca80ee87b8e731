"""Device selection, and transfer of the input matrix."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.table import to_host
from xptree.table.arrays import is_cuda_tensor

UPLOAD_BYTES = 1 << 26
"""CuPy stages an upload in a contiguous copy, which must not be as large as the table."""
OUT_OF_MEMORY = ("OutOfMemoryError", "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY")
"""The error's name in CuPy and torch, in the CUDA runtime, and in the driver."""


def get_prediction_device(device: str | None) -> str | None:
    """A model that was fitted on a GPU must still predict on a machine that has none."""
    return None if device not in (None, "cpu") and not _count_gpus() else device


def move_to_device(values: Array, device: str | None) -> Array:
    """Return `values` on `device`. On a GPU, the result is a CuPy array if possible."""
    if device == "cpu":
        return to_host(values)
    if is_cuda_tensor(values) and _count_gpus():
        import cupy

        with cupy.cuda.Device(values.device.index):
            values = cupy.from_dlpack(values.detach())
    is_on_gpu = is_cupy_array(values) or is_cuda_tensor(values)
    if device is None or (is_on_gpu and device in ("auto", "cuda", get_device_name(values))):
        return values
    if device == "auto" and not _count_gpus():
        return to_host(values)
    index = int(device.partition(":")[2] or 0)
    if index >= _count_gpus():
        cause = "CuPy is not installed. The extras 'cuda12' and 'cuda13' install it."
        if find_spec("cupy"):
            cause = f"CuPy finds {_count_gpus()} GPU(s)."
        raise RuntimeError(f"device={device!r} cannot be used: {cause}")
    import cupy

    with cupy.cuda.Device(index), translate_memory_errors():
        return cupy.asarray(values) if is_on_gpu else _upload_matrix(cupy, to_host(values))


def _upload_matrix(cupy: Any, values: NDArray[Any]) -> Array:
    matrix = cupy.empty(values.shape, dtype=values.dtype)
    step = max(UPLOAD_BYTES // (values.shape[1] * values.itemsize), 1)
    for start in range(0, len(values), step):
        matrix[start : start + step].set(np.ascontiguousarray(values[start : start + step]))
    return matrix


@cache
def _count_gpus() -> int:
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):  # no CuPy, no driver or no GPU
        return 0


def use_device(array: Any) -> AbstractContextManager[None]:
    """Make the GPU of `array`, if it has one, current: CuPy allocates and launches there."""
    return nullcontext() if type(array) is np.ndarray else _enter_device(array)


@contextmanager
def _enter_device(array: Any) -> Iterator[None]:
    with array.device if is_cupy_array(array) else nullcontext(), translate_memory_errors():
        yield


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Convert each library's GPU out-of-memory error to `MemoryError`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not any(name in f"{type(error).__name__} {error}" for name in OUT_OF_MEMORY):
            raise
        raise MemoryError(
            "The GPU ran out of memory; the estimator is unchanged. Free memory, pass fewer rows, or use "
            "device='cpu', which gives the same model."
        ) from error


def get_device_name(values: Array) -> str:
    device = "cpu" if isinstance(values, np.ndarray) else values.device
    return f"cuda:{device.id}" if hasattr(device, "id") else str(device)
