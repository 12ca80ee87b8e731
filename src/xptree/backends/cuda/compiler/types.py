"""Type annotations for kernel parameters and record fields.

A record is a `NamedTuple` whose fields have these annotations. It becomes a C struct that can be a kernel
argument, an array element or a local value, and its methods can be called in device code.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

import numpy as np


class Pointer(NamedTuple):
    """On the host an array, and in device code the address of its first element."""

    element: Any
    """A NumPy scalar type, a record class, or the name of a type in the specialization."""


Int32 = Annotated[Any, np.int32]
Uint32 = Annotated[Any, np.uint32]
Int64 = Annotated[Any, np.int64]
Float64 = Annotated[Any, np.float64]
Boolean = Annotated[Any, np.bool_]

BooleanArray = Annotated[Any, Pointer(np.bool_)]
Int32Array = Annotated[Any, Pointer(np.int32)]
Int64Array = Annotated[Any, Pointer(np.int64)]
Uint64Array = Annotated[Any, Pointer(np.uint64)]
Float64Array = Annotated[Any, Pointer(np.float64)]

RECORD_ALIGNMENTS: dict[type, int] = {}
"""In bytes, for the array elements that must be loaded as one vector."""


def define_record(name: str, dtype: np.dtype[Any]) -> Any:
    """Return the record class that has the fields of an aligned structured `dtype`."""
    fields: Any = [(key, Annotated[Any, dtype[key].type]) for key in dtype.names or ()]
    create_class: Any = NamedTuple
    return create_class(name, fields)


def is_record_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


@cache
def get_field_types(owner: Any) -> dict[str, Any]:
    """Return the declared type of each field of a record class, or of each parameter of a function."""
    hints = get_type_hints(owner, include_extras=True)
    return {
        name: hint if is_record_class(hint) else get_args(hint)[1]
        for name, hint in hints.items()
        if name != "return"
    }


def resolve_dtype(declared_type: Any, constants: Mapping[str, Any]) -> np.dtype[Any]:
    """Return the dtype that has the memory layout of `declared_type` in device code."""
    if isinstance(declared_type, Pointer):
        return np.dtype(np.uint64)
    if is_record_class(declared_type):
        fields = get_field_types(declared_type).items()
        return np.dtype([(name, resolve_dtype(field, constants)) for name, field in fields], align=True)
    scalar_type: type = constants[declared_type] if isinstance(declared_type, str) else declared_type
    return np.dtype(scalar_type)
