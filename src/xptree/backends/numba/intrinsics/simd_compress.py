"""Partitioning the lanes of a vector by a mask: one instruction per side on AVX-512, a shuffle on AVX2."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function

from xptree.backends.numba.intrinsics.cpu_features import has_cpu_feature
from xptree.backends.numba.intrinsics.pointers import emit_access
from xptree.backends.numba.intrinsics.simd_ops import emit_load, emit_mask, emit_store
from xptree.backends.numba.intrinsics.simd_types import INDEX, Vector, call_llvm, define_intrinsic


def has_fast_compress() -> bool:
    """If False, `compress_lanes` gives the same result one lane at a time."""
    return has_cpu_feature("avx2")


def has_shuffle_compress() -> bool:
    return has_cpu_feature("avx2") and not has_cpu_feature("avx512vbmi2")


def count_compress_lanes(element_bytes: int) -> int:
    """A shuffle's table has a row per mask, which limits it to eight lanes."""
    return min(32 // element_bytes, 8) if has_shuffle_compress() else 64 // element_bytes


def _define_shuffle_table(module: Any, n_lanes: int, n_units: int) -> Any:
    """Return a constant with a row per mask: the indices of the `n_units` parts of each lane that it sets."""
    name, row_type = f"compress_{n_lanes}x{n_units}", ir.VectorType(ir.IntType(8), n_lanes * n_units)
    if name not in module.globals:
        indices = range(row_type.count)
        rows = [sorted(indices, key=lambda i: ~mask >> i // n_units & 1) for mask in range(1 << n_lanes)]
        table = ir.GlobalVariable(module, ir.ArrayType(row_type, len(rows)), name)
        table.initializer = table.value_type([row_type(row) for row in rows])
        table.linkage, table.global_constant = "linkonce_odr", True
    return module.globals[name]


def _emit_shuffle(builder: Any, values: Any, mask: Any) -> Any:
    n_lanes, lane_bits = values.type.count, values.type.element.width
    name, unit_bits = ("ssse3.pshuf.b.128", 8) if lane_bits == 16 else ("avx2.permd", 32)
    table = _define_shuffle_table(builder.module, n_lanes, lane_bits // unit_bits)
    row_index = builder.zext(builder.bitcast(mask, ir.IntType(n_lanes)), INDEX)
    row = builder.load(builder.gep(table, [INDEX(0), row_index]))
    units = ir.VectorType(ir.IntType(unit_bits), row.type.count)
    function = get_or_insert_function(builder.module, ir.FunctionType(units, [units] * 2), f"llvm.x86.{name}")
    result = builder.call(function, [builder.bitcast(values, units), builder.zext(row, units)])
    return builder.bitcast(result, values.type)


def _emit_compress(context: Any, builder: Any, pointer: Any, bits: Any, targets: Any, source: Any) -> None:
    lane_type = types.Integer.from_bitwidth(8 * pointer.element_bytes)
    stored = Vector(lane_type, count_compress_lanes(pointer.element_bytes))
    values, is_set = emit_load(context, builder, stored, source), emit_mask(builder, bits, stored.lanes)
    for side, mask in enumerate((builder.not_(is_set), is_set)):
        target = builder.extract_value(targets, side)
        if has_cpu_feature("avx512vbmi2"):
            # A compressing store is many times slower on some of these CPUs.
            compressed = call_llvm(builder, "x86.avx512.mask.compress", values.type, values, values, mask)
            emit_store(context, builder, stored, target, compressed)
        elif has_shuffle_compress():
            emit_store(context, builder, stored, target, _emit_shuffle(builder, values, mask))
        else:
            target = emit_access(context, builder, target, stored)
            target = builder.bitcast(target, values.type.element.as_pointer())
            call_llvm(builder, "masked.compressstore", ir.VoidType(), values, target, mask)


compress_lanes = define_intrinsic(
    lambda bits, targets, source: (types.none, [types.int64, targets, source]), _emit_compress, 3
)
"""Store the lanes at `source` whose bit is 0 at ``targets[0]``, and then the others at ``targets[1]``.

Each target needs capacity for an entire vector.
"""
get_lane_count = define_intrinsic(
    lambda pointer: (types.int64, [pointer]),
    lambda _, builder, pointer, a: ir.IntType(64)(count_compress_lanes(pointer.element_bytes)),
)
