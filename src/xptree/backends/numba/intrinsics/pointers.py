"""Raw pointers and structs for compiled code, to memory that Python owns.

A Numba array carries a reference count and seven words, which costs more than searching a small node.
Indices are checked only in the mode that `bounds_check` describes.
"""

import ctypes
import operator
import zlib
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, get_type_hints

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.cgutils import alloca_once
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xptree.backends.numba.intrinsics import bounds_check
from xptree.backends.numba.intrinsics.bounds_check import CHECKS_BOUNDS, INT64

BYTE_POINTER = ir.IntType(8).as_pointer()
HEADER_BYTES = object.__basicsize__
"""The size of `PyObject`, which in a NumPy array is followed by the data pointer."""
_read_word = ctypes.c_size_t.from_address


class Address(types.Type):
    """A pointer to elements of `element_bytes` bytes, with the arithmetic and truth value of a C pointer."""

    element_bytes: int


class Pointer(Address):
    """A pointer to numbers. Loads widen them to int64 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.numpy_dtype = np.dtype(dtype)
        self.dtype, self.element_bytes = from_dtype(self.numpy_dtype), self.numpy_dtype.itemsize
        super().__init__(f"Pointer({self.dtype})")


class StructPointer(Address):
    """A pointer to structs, whose `fields` map names to (type, offset). Indexing returns a pointer."""

    def __init__(self, name: str, fields: dict[str, tuple[Any, int]], element_bytes: int) -> None:
        self.fields, self.element_bytes = fields, element_bytes
        # Numba identifies types by name, so different structs of the same `name` need a suffix.
        super().__init__(f"Struct({name}, {zlib.crc32(repr((fields, element_bytes)).encode()):x})")


class EmbeddedField(NamedTuple):
    """The type of a field that holds a struct by value. Reading the field returns a pointer to it."""

    struct: Any


@register_model(Pointer)
@register_model(StructPointer)
class _AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, address_type: Address) -> None:
        super().__init__(manager, address_type, BYTE_POINTER)


Uint8s = Annotated[Any, Pointer(np.uint8)]
Uint16s = Annotated[Any, Pointer(np.uint16)]
Uint32s = Annotated[Any, Pointer(np.uint32)]
Int32s = Annotated[Any, Pointer(np.int32)]
Int64s = Annotated[Any, Pointer(np.int64)]
Float32s = Annotated[Any, Pointer(np.float32)]
Float64s = Annotated[Any, Pointer(np.float64)]

_Struct = TypeVar("_Struct")
Embedded = Annotated[_Struct, EmbeddedField]
"""``Embedded[SomeStruct]`` declares an `EmbeddedField`."""


class _Structure(ctypes.Structure):
    __slots__ = ("__weakref__",)

    @classmethod
    def from_address(cls, address: int) -> Any:
        return type(cls).from_address(cls, address & bounds_check.ADDRESS_MASK if CHECKS_BOUNDS else address)


def define_record_pointer(name: str, dtype: np.dtype[Any]) -> StructPointer:
    """Return the pointer type for an array of the structured `dtype`."""
    fields = {key: (from_dtype(field[0]), field[1]) for key, field in (dtype.fields or {}).items()}
    return StructPointer(name, fields, dtype.itemsize)


def define_struct(name: str, hints: dict[str, Any]) -> tuple[StructPointer, Any]:
    """Return the pointer type and the ctypes class of a struct. Numbers and pointers take 8 bytes."""
    field_types = {key: _resolve_hint(hint) for key, hint in hints.items()}
    layout = [(key, _get_ctypes_type(field_type)) for key, field_type in field_types.items()]
    structure: Any = type(name, (_Structure,), {"_fields_": layout, "__slots__": ()})
    fields = {key: (field_type, getattr(structure, key).offset) for key, field_type in field_types.items()}
    structure.pointer_type = StructPointer(name, fields, ctypes.sizeof(structure))
    return structure.pointer_type, structure


def _resolve_hint(hint: Any) -> Any:
    if hint in (int, bool, float):
        return types.float64 if hint is float else types.int64
    if not hasattr(hint, "__metadata__"):
        return hint.pointer
    return EmbeddedField(hint.__origin__) if hint.__metadata__[0] is EmbeddedField else hint.__metadata__[0]


def _get_ctypes_type(field_type: Any) -> Any:
    if isinstance(field_type, EmbeddedField):
        return field_type.struct.ctypes_type
    return ctypes.c_double if field_type == types.float64 else ctypes.c_int64


class Struct:
    """A subclass's annotations declare its fields, which compiled code reads and writes as attributes."""

    pointer: ClassVar[StructPointer]
    ctypes_type: ClassVar[Any]
    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        field_hints = {key: hints[key] for key in cls.__annotations__}
        cls.pointer, cls.ctypes_type = define_struct(cls.__name__, field_hints)
        cls.dtype = np.dtype(cls.ctypes_type)

    def __getitem__(self, index: int) -> Any:
        raise TypeError("A Struct can be indexed only in compiled code.")


def get_address(buffer: Any) -> int:
    """Return the address of a NumPy array or ctypes object, or 0 for None."""
    if buffer is None:
        return 0
    is_array = isinstance(buffer, np.ndarray)
    # `ndarray.ctypes.data` is far slower.
    address = _read_word(id(buffer) + HEADER_BYTES).value if is_array else ctypes.addressof(buffer)
    if not CHECKS_BOUNDS:
        return address
    if is_array:
        start, stop = np.lib.array_utils.byte_bounds(buffer) if buffer.size else (address, address)
        owner = buffer.base if isinstance(buffer.base, np.ndarray) else buffer
    else:
        start, stop, owner = address, address + ctypes.sizeof(buffer), buffer._b_base_ or buffer
    return bounds_check.tag_address(address, start, stop, owner)


def make_pointer_cast(hint: Any) -> Any:
    """Return an intrinsic that casts an integer or a pointer to the pointer type `hint`."""
    target = hint if isinstance(hint, Address) else _resolve_hint(hint)

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _cast(context, builder, args[0], sig.args[0], target)

    return intrinsic(lambda _, address: (target(address), emit))


def _cast(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if not isinstance(target, Address):
        return context.cast(builder, value, source, target)
    if isinstance(source, Address):
        return value
    return builder.inttoptr(context.cast(builder, value, source, types.int64), BYTE_POINTER)


def _widen(stored: Any) -> Any:
    if isinstance(stored, EmbeddedField):
        return stored.struct.pointer
    if isinstance(stored, Address):
        return stored
    return types.float64 if stored in types.real_domain else types.int64


def emit_access(context: Any, builder: Any, address: Any, stored: Any) -> Any:
    """Return the LLVM pointer to a value of Numba type `stored`. Every load and store must use this."""
    if CHECKS_BOUNDS:
        address = bounds_check.emit_check(context, builder, address, getattr(stored, "bitwidth", 64) // 8)
    return builder.bitcast(address, context.get_value_type(stored).as_pointer())


def _load(context: Any, builder: Any, address: Any, stored: Any) -> Any:
    value = builder.load(emit_access(context, builder, address, stored))
    return _cast(context, builder, value, stored, _widen(stored))


@infer_getattr
class _FieldTemplate(AttributeTemplate):
    key = StructPointer

    def generic_resolve(self, struct: StructPointer, name: str) -> Any:
        return _widen(struct.fields[name][0]) if name in struct.fields else None


@lower_getattr_generic(StructPointer)
def _get_field(context: Any, builder: Any, struct: StructPointer, base: Any, name: str) -> Any:
    stored, offset = struct.fields[name]
    address = builder.gep(base, [INT64(offset)], inbounds=True)
    return address if isinstance(stored, EmbeddedField) else _load(context, builder, address, stored)


@lower_setattr_generic(StructPointer)
def _set_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    stored, offset = sig.args[0].fields[name]
    value = _cast(context, builder, args[1], sig.args[1], stored)
    address = builder.gep(args[0], [INT64(offset)], inbounds=True)
    builder.store(value, emit_access(context, builder, address, stored))


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def typer(address: Any, index: Any) -> Any:
        if isinstance(address, Address) and isinstance(index, types.Integer):
            return _widen(address.dtype) if isinstance(address, Pointer) else address
        return None

    return typer


type_callable(operator.setitem)(
    lambda _: lambda address, index, value: types.none if isinstance(address, Pointer) else None
)
type_callable(operator.add)(
    lambda _: lambda address, index: address if isinstance(address, Address) else None
)


@lower_builtin(operator.add, Address, types.Integer)
@lower_builtin(operator.getitem, StructPointer, types.Integer)
def _add_index(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    return builder.gep(args[0], [builder.mul(index, INT64(sig.args[0].element_bytes), flags=["nsw"])])


@lower_builtin(operator.getitem, Pointer, types.Integer)
def _getitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _load(context, builder, _add_index(context, builder, sig, args), sig.args[0].dtype)


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, sig: Any, args: Any) -> None:
    stored, address = sig.args[0].dtype, _add_index(context, builder, sig, args)
    value = context.cast(builder, args[2], sig.args[2], stored)
    builder.store(value, emit_access(context, builder, address, stored))


for _test, _symbol in (bool, "!="), (operator.not_, "=="):
    type_callable(_test)(lambda _: lambda address: types.boolean if isinstance(address, Address) else None)
    lower_builtin(_test, Address)(
        lambda _, builder, sig, args, symbol=_symbol: builder.icmp_unsigned(
            symbol, args[0], BYTE_POINTER(None)
        )
    )


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        flag = ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [BYTE_POINTER], signature)
        builder.call(function, [*args, *map(flag, (0, 3, 1))])  # read, keep in all caches, data

    return types.none(address), emit


@intrinsic
def as_address(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda _, builder, sig, args: builder.ptrtoint(args[0], INT64)


def emit_barrier(builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


@intrinsic
def optimization_barrier(_: Any, value: Any) -> Any:
    """Return the integer `value`, opaque to LLVM, which would vectorize its loop into slower gathers."""
    return types.int64(types.int64), lambda _, builder, sig, args: emit_barrier(builder, args[0])


def make_stack_allocator(size: int) -> Any:
    """Return an intrinsic that allocates `size` int64s in its caller's stack frame."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = builder.bitcast(alloca_once(builder, INT64, size), BYTE_POINTER)
        return bounds_check.emit_stack_tag(builder, pointer, 8 * size) if CHECKS_BOUNDS else pointer

    return intrinsic(lambda _: (Pointer(np.int64)(), emit))


as_uint8s, as_uint16s, as_uint32s = map(make_pointer_cast, (Uint8s, Uint16s, Uint32s))
as_int32s, as_int64s, as_float32s, as_float64s = map(make_pointer_cast, (Int32s, Int64s, Float32s, Float64s))
as_values: Any = as_uint16s
"""Casts to the `dtype` that is passed to `compile_kernel`."""
