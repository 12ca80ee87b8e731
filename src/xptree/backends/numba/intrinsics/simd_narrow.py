"""The vectors of prediction tiles: `TILE_ROWS` lanes that keep the element type that they have in memory."""

from typing import Any

from numba import types

from xptree.backends.numba.intrinsics.pointers import emit_access, emit_barrier
from xptree.backends.numba.intrinsics.simd_ops import define_broadcast, define_load
from xptree.backends.numba.intrinsics.simd_types import (
    INDEX,
    Vector,
    define_intrinsic,
    promote_types,
    with_dtype,
)

TILE_ROWS = 64
"""One byte per row fills the widest register."""


def _emit_strided_load(context: Any, builder: Any, pointer: Any, stride: Any, address: Any) -> Any:
    vector = context.get_value_type(Vector(pointer.dtype, TILE_ROWS))(None)
    for lane in range(TILE_ROWS):
        value = builder.load(emit_access(context, builder, address, pointer.dtype))
        vector = builder.insert_element(vector, value, INDEX(lane))
        # Without the barrier, LLVM keeps every multiple of the stride on the stack.
        address = emit_barrier(builder, builder.gep(address, [stride]))
    return vector


def _emit_byte_load(context: Any, builder: Any, _: Any, address: Any) -> None:
    builder.load_atomic(emit_access(context, builder, address, types.uint8), "monotonic", 1)


load_column = define_load(lambda pointer: Vector(pointer.dtype, TILE_ROWS))
load_strided_column = define_intrinsic(
    lambda stride, pointer: (Vector(pointer.dtype, TILE_ROWS), [types.int64, pointer]), _emit_strided_load, 2
)
"""`stride` is in bytes."""
broadcast_byte = define_broadcast(Vector(types.uint8, TILE_ROWS))
is_greater_unsigned = define_intrinsic(
    lambda a, b: (with_dtype(a, types.boolean), [promote_types(a, b)] * 2),
    lambda _, builder, __, a, b: builder.icmp_unsigned(">", a, b),
    2,
)
"""The CPU adds this result to an integer in one instruction."""
warm_cache_line = define_intrinsic(lambda pointer: (types.none, [pointer]), _emit_byte_load)
"""Load and discard a byte. The CPU drops prefetches when too many are pending, but not loads."""
