"""NumPy arrays in compiled code, passed by `id`. The caller keeps them alive.

Reading an array's address, shape and strides in Python takes longer than predicting one row with a forest.
"""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.bounds_check import CHECKS_BOUNDS
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    HEADER_BYTES,
    Int64s,
    Struct,
    Uint8s,
    get_address,
    make_pointer_cast,
)


class ArrayFields(Struct):
    """The fields of `PyArrayObject` that follow the object header."""

    data: Uint8s
    padded_ndim: int
    shape: Int64s
    strides: Int64s


as_array_fields = make_pointer_cast(ArrayFields)
_tagged_fields: dict[int, NDArray[np.int64]] = {}


def _get_tagged_handle(array: NDArray[Any]) -> int:
    """Return a handle to a copy of the `ArrayFields` in which the addresses have bounds."""
    if id(array) not in _tagged_fields:
        fields = np.array([get_address(array), array.ndim, 0, 0, *array.shape, *array.strides], np.int64)
        fields[2:4] = get_address(fields) + 8 * np.array([4, 4 + array.ndim])
        _tagged_fields.setdefault(id(array), fields)
        weakref.finalize(array, _tagged_fields.pop, id(array), None)
    return get_address(_tagged_fields[id(array)]) - HEADER_BYTES


get_array_handle = _get_tagged_handle if CHECKS_BOUNDS else id


@inline
def get_array_fields(handle: int) -> Any:
    return as_array_fields(handle + HEADER_BYTES)
