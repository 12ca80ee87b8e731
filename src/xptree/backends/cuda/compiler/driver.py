"""The calls into CuPy's CUDA runtime, which the tests' emulator replaces."""

from typing import Any

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
"""Without fused multiply-add, every rounding is the one that NumPy makes."""


def load_kernel(source: str, name: str, device: Any) -> Any:
    """Compile `source`, or load it from CuPy's disk cache, and return the kernel `name`."""
    import cupy

    with device:
        return cupy.RawModule(code=source, options=COMPILE_OPTIONS).get_function(name)


def get_free_bytes(device: Any) -> int:
    """Return the memory that can be allocated on `device`, including the blocks that the pool has cached."""
    import cupy

    with device:
        pool = cupy.get_default_memory_pool()
        free_bytes = device.mem_info[0] + pool.free_bytes()
        return int(min(free_bytes, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free_bytes)


def allocate_pinned(byte_count: int, device: Any) -> Any:
    """Return a NumPy array of page-locked bytes, from CuPy's pool."""
    import cupyx

    with device:
        return cupyx.empty_pinned(byte_count, "uint8")
