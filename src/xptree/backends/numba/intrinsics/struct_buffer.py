"""The Python side of a struct: its fields, and the memory that they point to."""

import mmap
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.bounds_check import CHECKS_BOUNDS
from xptree.backends.numba.intrinsics.pointers import Address, Struct, StructPointer, get_address

SLAB_BYTES = 1 << 20
"""Small buffers share slabs of this size, since one array per buffer would cost more than a small fit."""
HUGE_PAGE_THRESHOLD = 4 << 20
"""From this many bytes NumPy requests huge pages, so that one write commits an entire huge page."""


def map_pages(n_bytes: int, is_filled: bool) -> NDArray[np.uint8]:
    """Return zeros in an anonymous mapping, with huge pages if `is_filled`."""
    try:
        pages = mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"Unable to map {n_bytes:,} bytes of memory.") from error
    if is_filled and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):  # The operating system has no huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


@cache
def get_element_sizes(pointer: StructPointer) -> dict[str, int]:
    """Return the element size, in bytes, of each pointer field."""
    return {
        name: field.element_bytes for name, (field, _) in pointer.fields.items() if isinstance(field, Address)
    }


class StructBuffer:
    """One struct at `address`, readable through `fields`. `arrays` keeps its buffers alive."""

    releases_pages = False
    """Whether freed buffers are unmapped at once, where malloc would keep them."""

    def __init__(self, struct: type[Struct], **fields: Any) -> None:
        self.fields, self.arrays = struct.ctypes_type(), dict[Any, Any]()
        self.address = get_address(self.fields)
        self._slab_position = self._slab_end = 0
        self.set(**fields)

    def set(self, embedded: str | None = None, /, **fields: Any) -> None:
        """Assign `fields` of the struct, or of its field `embedded`. An assigned array is kept alive."""
        target = getattr(self.fields, embedded) if embedded else self.fields
        element_sizes = get_element_sizes(target.pointer_type)
        for name, value in fields.items():
            if name in element_sizes:
                self.arrays[f"{embedded}.{name}" if embedded else name] = value
                value = value.address if type(value) is StructBuffer else get_address(value)
            setattr(target, name, value)

    def allocate(self, size: int, *names: str, is_filled: bool = True, embedded: str | None = None) -> None:
        """Point the fields `names` of the struct, or of its field `embedded`, to `size` elements each."""
        target = getattr(self.fields, embedded) if embedded else self.fields
        element_sizes = get_element_sizes(target.pointer_type)
        for name in names:
            setattr(target, name, self.reserve(size * element_sizes[name], is_filled))

    def reserve(self, n_bytes: int, is_filled: bool = True) -> int:
        """Return the address of an uninitialized buffer. Address and size are rounded up to 64 bytes.

        Pass ``is_filled=False`` if most of the buffer is rarely written, to avoid huge pages.
        """
        n_bytes = n_bytes + 63 & -64
        if n_bytes > SLAB_BYTES // 4 or CHECKS_BOUNDS:
            return self._retain_aligned(self.allocate_bytes(n_bytes + 64, is_filled))
        if self._slab_position + n_bytes > self._slab_end:
            self._slab_position = self._retain_aligned(np.empty(SLAB_BYTES + 64, np.uint8))
            self._slab_end = self._slab_position + SLAB_BYTES
        self._slab_position += n_bytes
        return self._slab_position - n_bytes

    def allocate_bytes(self, n_bytes: int, is_filled: bool = True) -> Any:
        if not self.releases_pages and (is_filled or n_bytes < HUGE_PAGE_THRESHOLD):
            return np.empty(n_bytes, np.uint8)
        return map_pages(n_bytes, is_filled)

    def keep_alive(self, *arrays: Any) -> None:
        self.arrays.update({id(array): array for array in arrays})

    def _retain_aligned(self, array: Any) -> int:
        """Keep `array` alive, and return the address of an aligned range that is 64 bytes shorter."""
        self.arrays[id(array)], address = array, get_address(array)
        padding = -address & 63
        return get_address(array[padding : padding - 64]) if CHECKS_BOUNDS else address + padding
