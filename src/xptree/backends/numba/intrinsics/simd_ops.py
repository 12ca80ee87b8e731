"""Vector loads, stores, conversions, shuffles and reductions, and the `xp` of the compiled formulas."""

from functools import partial
from types import ModuleType
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xptree.backends.numba.intrinsics.bounds_check import INT64
from xptree.backends.numba.intrinsics.cpu_features import has_cpu_feature
from xptree.backends.numba.intrinsics.pointers import emit_access
from xptree.backends.numba.intrinsics.simd_types import (
    CODE_LANES,
    INDEX,
    LANES,
    Vector,
    call_llvm,
    coerce,
    compare,
    define_intrinsic,
    get_dtype,
    promote_types,
    shuffle,
    with_dtype,
)

INTEGERS, FLOATS, CODES = Vector(types.int64), Vector(types.float64), Vector(types.uint16, CODE_LANES)
BIT = ir.IntType(1)


def define_broadcast(vector: Vector) -> Any:
    return define_intrinsic(lambda a: (vector, [vector]))


def _define_bitcast(old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, operand: Any, a: Any) -> Any:
        return builder.bitcast(a, context.get_value_type(with_dtype(operand, new)))

    return define_intrinsic(lambda a: (with_dtype(a, new), [with_dtype(a, old)]), emit)


to_float64 = define_intrinsic(lambda a: (with_dtype(a, types.float64), [with_dtype(a, types.float64)]))
to_int64 = define_intrinsic(lambda a: (with_dtype(a, types.int64), [with_dtype(a, types.int64)]))
broadcast_float, broadcast_integer, broadcast_code = map(define_broadcast, (FLOATS, INTEGERS, CODES))
float64_to_bits = _define_bitcast(types.float64, types.int64)
bits_to_float64 = _define_bitcast(types.int64, types.float64)
float32_to_bits = _define_bitcast(types.float32, types.int32)


def emit_load(context: Any, builder: Any, stored: Any, address: Any) -> Any:
    return builder.load(emit_access(context, builder, address, stored), align=1)


def emit_store(context: Any, builder: Any, stored: Any, address: Any, value: Any) -> None:
    builder.store(value, emit_access(context, builder, address, stored), align=1)


def define_load(get_result_type: Any) -> Any:
    def emit(context: Any, builder: Any, pointer: Any, address: Any) -> Any:
        result = get_result_type(pointer)
        stored = Vector(pointer.dtype, result.lanes)
        return coerce(context, builder, emit_load(context, builder, stored, address), stored, result)

    return define_intrinsic(lambda pointer: (get_result_type(pointer), [pointer]), emit)


def _get_wide_vector(pointer: Any) -> Vector:
    return FLOATS if pointer.dtype in types.real_domain else INTEGERS


load, load_codes = define_load(_get_wide_vector), define_load(lambda pointer: CODES)
load_half = define_load(lambda pointer: Vector(pointer.dtype, LANES // 2))
store = define_intrinsic(
    lambda pointer, a: (types.none, [pointer, with_dtype(a, pointer.dtype)]), emit_store, 2
)


def _emit_gather(context: Any, builder: Any, pointer: Any, indices: Any, address: Any) -> Any:
    stored = Vector(pointer.dtype)
    vector = context.get_value_type(stored)(ir.Undefined)
    values = builder.bitcast(address, vector.type.element.as_pointer())
    indices = builder.bitcast(emit_access(context, builder, indices, INTEGERS), INT64.as_pointer())
    for lane in range(LANES):
        # Atomic only so that LLVM keeps the scalar load, instead of extracting a lane from a vector.
        index = builder.load_atomic(builder.gep(indices, [INDEX(lane)]), "monotonic", 8)
        value = emit_load(context, builder, pointer.dtype, builder.gep(values, [index]))
        vector = builder.insert_element(vector, value, INDEX(lane))
    return coerce(context, builder, vector, stored, _get_wide_vector(pointer))


gather = define_intrinsic(
    lambda indices, pointer: (_get_wide_vector(pointer), [indices, pointer]), _emit_gather, 2
)
"""``pointer[indices[lane]]`` for int64 `indices`, by scalar loads, which beat the gather instruction."""


def _emit_add_pair(context: Any, builder: Any, _: Any, address: Any, first: Any, second: Any) -> None:
    sums = emit_access(context, builder, address, Vector(types.int64, 2))
    pair = builder.insert_element(ir.VectorType(INT64, 2)(ir.Undefined), first, INDEX(0))
    builder.store(builder.add(builder.load(sums), builder.insert_element(pair, second, INDEX(1))), sums)


add_pair = define_intrinsic(
    lambda pointer, a, b: (types.none, [pointer, types.int64, types.int64]), _emit_add_pair, 3
)
"""Add `a` and `b` to two adjacent int64s, which must be aligned to 16 bytes."""


def _emit_transpose(
    context: Any, builder: Any, pointers: Any, target: Any, stride: Any, sources: Any
) -> None:
    stored = Vector(pointers.dtype.dtype)
    rows = [emit_load(context, builder, stored, builder.extract_value(sources, i)) for i in range(LANES)]
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    lane_order = [j * LANES + i for i in range(LANES) for j in range(LANES)]
    transposed = shuffle(builder, rows[0], rows[0], lane_order)
    for i in range(LANES):
        address = builder.gep(target, [builder.mul(stride, INT64(i * pointers.dtype.element_bytes))])
        row = shuffle(builder, transposed, transposed, range(i * LANES, (i + 1) * LANES))
        emit_store(context, builder, stored, address, row)


transpose_tile = define_intrinsic(
    lambda target, stride, sources: (types.none, [target, types.int64, sources]), _emit_transpose, 3
)
"""``target[i * stride + j] = sources[j][i]``, for `i` and `j` below `LANES`."""


def _define_prefix_mask(vector: Vector) -> Any:
    def emit(context: Any, builder: Any, _: Any, n: Any) -> Any:
        lane_count = call_llvm(builder, "smin", INT64, n, INT64(vector.lanes))
        if has_cpu_feature("avx512bw"):
            return emit_mask(builder, builder.sub(builder.shl(INT64(1), lane_count), INT64(1)), vector.lanes)
        # Without mask registers, LLVM would expand the bits one lane at a time.
        limit = coerce(context, builder, lane_count, types.int64, vector)
        return builder.icmp_signed("<", limit.type(list(range(vector.lanes))), limit)

    return define_intrinsic(lambda n: (with_dtype(vector, types.boolean), [types.int64]), emit)


def emit_mask(builder: Any, bits: Any, lanes: int) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(BIT, lanes))


mask_first_lanes, mask_first_code_lanes = _define_prefix_mask(INTEGERS), _define_prefix_mask(CODES)
bits_to_mask = define_intrinsic(
    lambda a: (Vector(types.boolean), [types.uint8]), lambda _, builder, __, a: emit_mask(builder, a, LANES)
)
mask_to_bits = define_intrinsic(
    lambda a: (types.int64, [a]),
    lambda _, builder, mask, a: builder.zext(builder.bitcast(a, ir.IntType(mask.lanes)), INT64),
)


def _emit_prefix_sum(context: Any, builder: Any, _: Vector, a: Any) -> Any:
    for shift in 1, 2, 4:
        a = builder.add(a, shuffle(builder, a.type(None), a, range(LANES - shift, 2 * LANES - shift)))
    return a


def _define_shuffle(lanes: range) -> Any:
    return define_intrinsic(
        lambda a, b: (a, [a, a]), lambda _, builder, __, a, b: shuffle(builder, a, b, lanes), 2
    )


get_lane_indices = intrinsic(
    lambda _: (INTEGERS(), lambda *_: ir.VectorType(INT64, LANES)(list(range(LANES))))
)
prefix_sum = define_intrinsic(lambda a: (a, [a]), _emit_prefix_sum)
get_last_lane = define_intrinsic(
    lambda a: (a.dtype, [a]), lambda _, builder, __, a: builder.extract_element(a, INDEX(LANES - 1))
)
even_lanes, odd_lanes = _define_shuffle(range(0, 2 * LANES, 2)), _define_shuffle(range(1, 2 * LANES, 2))
shift_lanes = _define_shuffle(range(LANES - 1, 2 * LANES - 1))
"""The last lane of `a`, followed by all but the last lane of `b`."""


def _emit_select(symbol: str, context: Any, builder: Any, operand: Any, a: Any, b: Any) -> Any:
    return builder.select(compare(symbol, builder, operand, a, b), a, b)


def _define_reduction(float_symbol: str, signed_name: str, unsigned_name: str) -> Any:
    def emit(context: Any, builder: Any, vector: Vector, a: Any) -> Any:
        if vector.dtype not in types.real_domain:
            name = signed_name if vector.dtype.signed else unsigned_name
            result = call_llvm(builder, f"vector.reduce.{name}", a.type.element, a)
            return context.cast(builder, result, vector.dtype, types.int64)
        select = partial(_emit_select, float_symbol, context, builder, vector)
        combine = builder.fadd if float_symbol == "+" else select
        while (half := a.type.count // 2) > 0:
            a = combine(*(shuffle(builder, a, a, range(start, start + half)) for start in (0, half)))
        return builder.extract_element(a, INDEX(0))

    return define_intrinsic(lambda a: (promote_types(a.dtype), [a]), emit)


reduce_min, reduce_max = _define_reduction("<", "smin", "umin"), _define_reduction(">", "smax", "umax")
reduce_sum, reduce_or = _define_reduction("+", "add", "add"), _define_reduction("", "or", "or")


def _emit_ordered_sum(context: Any, builder: Any, vector: Vector, total: Any, a: Any) -> Any:
    for lane in range(vector.lanes):
        total = builder.fadd(total, builder.extract_element(a, INDEX(lane)))
    return total


add_lanes_in_order = define_intrinsic(lambda total, a: (a.dtype, [a.dtype, a]), _emit_ordered_sum, 2)
"""Add the float lanes of `a` to `total`, with the roundings of a scalar loop."""


def _type_elementwise(*operands: Any) -> tuple[Any, list[Any]]:
    return promote_types(*operands), [promote_types(*operands)] * len(operands)


def _type_where(mask: Any, a: Any, b: Any) -> tuple[Any, list[Any]]:
    result = with_dtype(promote_types(mask, a, b), get_dtype(promote_types(a, b)))
    return result, [mask, result, result]


def _type_count(a: Any) -> tuple[Any, list[Any]]:
    return types.int64, [types.int64]


def _define_unary(name: str, *flags: Any, typer: Any = _type_elementwise) -> Any:
    return define_intrinsic(typer, lambda _, builder, __, a: call_llvm(builder, name, a.type, a, *flags))


count_bits, count_lane_bits = _define_unary("ctpop", typer=_type_count), _define_unary("ctpop")
trailing_zeros, leading_zeros = (_define_unary(name, BIT(0), typer=_type_count) for name in ("cttz", "ctlz"))
where = define_intrinsic(_type_where, lambda _, builder, __, mask, a, b: builder.select(mask, a, b), 3)
minimum, maximum = (define_intrinsic(_type_elementwise, partial(_emit_select, symbol), 2) for symbol in "<>")
"""Both return the second argument if either is NaN."""


def _get_bits_type(a: Any) -> Any:
    return ir.VectorType(INT64, a.type.count) if isinstance(a.type, ir.VectorType) else INT64


def _emit_frexp(context: Any, builder: Any, operand: Any, a: Any) -> Any:
    """Valid for positive normal numbers only."""
    integer = _get_bits_type(a)
    bits = builder.bitcast(a, integer)
    exponent = builder.sub(builder.lshr(bits, integer(52)), integer(1022))
    fraction = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(52))), a.type)
    result_type = types.Tuple([operand, with_dtype(operand, types.int64)])
    return context.make_tuple(builder, result_type, [fraction, exponent])


def _emit_ldexp(context: Any, builder: Any, _: Any, a: Any, exponent: Any) -> Any:
    """Valid for exponents from -1022 to 1024 only."""
    integer = _get_bits_type(a)
    power_bits = builder.shl(builder.add(exponent, integer(1023)), integer(52))
    return builder.fmul(a, builder.bitcast(power_bits, a.type))


def create_namespace() -> ModuleType:
    """Return the compiled `xp`. `add` and `multiply` wrap around, where Numba's operators are undefined."""
    xp, as_float = ModuleType("xp"), partial(with_dtype, dtype=types.float64)
    vars(xp).update(
        where=where,
        minimum=minimum,
        maximum=maximum,
        abs=_define_unary("fabs"),
        sqrt=_define_unary("sqrt"),
        round=_define_unary("rint"),
        add=define_intrinsic(_type_elementwise, lambda _, builder, __, a, b: builder.add(a, b), 2),
        multiply=define_intrinsic(_type_elementwise, lambda _, builder, __, a, b: builder.mul(a, b), 2),
        astype=define_intrinsic(lambda a, dtype: (as_float(a), [as_float(a), dtype]), arity=2),
        float64=types.float64,
        frexp=define_intrinsic(lambda a: (types.Tuple([a, with_dtype(a, types.int64)]), [a]), _emit_frexp),
        ldexp=define_intrinsic(lambda a, b: (as_float(b), [as_float(b), b]), _emit_ldexp, 2),
    )
    return xp
