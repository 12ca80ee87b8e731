"""SIMD vector types and their operators, with which the shared formulas score eight splits at a time.

Most nodes are too small for auto-vectorization. LLVM splits these vectors into the registers that the CPU
has. A scalar operand is broadcast.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from xptree.backends.numba.intrinsics.cpu_features import has_cpu_feature

LANES = 8
"""The lanes of an int64 or float64 vector."""
CODE_LANES = 32
"""The lanes of a uint16 vector."""

INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes, self.bitwidth = dtype, lanes, lanes * getattr(dtype, "bitwidth", 1)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager[vector.dtype].get_value_type(), vector.lanes))


def get_dtype(operand: Any) -> Any:
    return operand.dtype if isinstance(operand, Vector) else operand


def with_dtype(operand: Any, dtype: Any) -> Any:
    return Vector(dtype, operand.lanes) if isinstance(operand, Vector) else dtype


def promote_types(*operands: Any) -> Any:
    """Return the first vector type among `operands`, or else float64 or int64."""
    vectors = [operand for operand in operands if isinstance(operand, Vector)]
    return vectors[0] if vectors else types.float64 if types.real_domain & set(operands) else types.int64


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INDEX, len(lanes))(list(lanes)))


def _emit_integer_to_float(builder: Any, value: Any) -> Any:
    """AVX2 converts 64-bit integers one lane at a time, which is several times slower.

    Each 32-bit half becomes the mantissa of a float. Only their sum is rounded, so the result is the same.
    """
    integers, floats = value.type, ir.VectorType(ir.DoubleType(), value.type.count)
    low = builder.or_(builder.and_(value, integers(0xFFFFFFFF)), integers(0x4330_0000_0000_0000))
    high = builder.xor(builder.lshr(value, integers(32)), integers(0x4530_0000_8000_0000))
    high = builder.fsub(builder.bitcast(high, floats), floats(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(high, builder.bitcast(low, floats))


def _emit_float_to_integer(builder: Any, value: Any) -> Any:
    """The inverse of `_emit_integer_to_float`. Adding a large constant moves a half into the mantissa."""
    floats, integers = value.type, ir.VectorType(ir.IntType(64), value.type.count)
    value, high_offset, low_offset = call_llvm(builder, "trunc", floats, value), 1.5 * 2.0**84, 1.5 * 2.0**52
    high = builder.fadd(value, floats(high_offset))
    low = builder.fadd(builder.fsub(value, builder.fsub(high, floats(high_offset))), floats(low_offset))
    low = builder.sub(builder.bitcast(low, integers), builder.bitcast(floats(low_offset), integers))
    return builder.add(builder.shl(builder.bitcast(high, integers), integers(32)), low)


def coerce(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert `value` from type `source` to `target` by the rules of C, broadcasting a scalar."""
    if source == target:
        return value
    if not isinstance(source, Vector):
        value = context.cast(builder, value, source, get_dtype(target))
        if not isinstance(target, Vector):
            return value
        vector = builder.insert_element(context.get_value_type(target)(ir.Undefined), value, INDEX(0))
        return shuffle(builder, vector, vector, [0] * target.lanes)
    old, new = source.dtype, target.dtype
    if old == new:
        return value
    if (
        {old, new} == {types.int64, types.float64}
        and has_cpu_feature("avx2")
        and not has_cpu_feature("avx512dq")
    ):
        return (_emit_float_to_integer if new == types.int64 else _emit_integer_to_float)(builder, value)
    if (old in types.real_domain) != (new in types.real_domain):
        cast = builder.fptosi if old in types.real_domain else builder.sitofp
    elif old in types.real_domain:
        cast = builder.fpext if new.bitwidth > old.bitwidth else builder.fptrunc
    else:
        cast = builder.trunc if new.bitwidth < old.bitwidth else builder.sext if old.signed else builder.zext
    return cast(value, context.get_value_type(target))


def define_intrinsic(
    typer: Callable[..., Any], emit: Callable[..., Any] | None = None, arity: int = 1
) -> Any:
    """Return an intrinsic. `typer` maps the argument types to (result type, types to coerce them to).

    `emit` receives (context, builder, last coerced type, *values). The default returns the first value.
    """

    def define(*sources: Any) -> Any:
        result, targets = typer(*sources)

        def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            values = list(map(partial(coerce, context, builder), args, sources, targets))
            return emit(context, builder, targets[-1], *values) if emit else values[0]

        return result(*sources), lower

    forms = lambda _, a: define(a), lambda _, a, b: define(a, b), lambda _, a, b, c: define(a, b, c)
    return intrinsic(forms[arity - 1])


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call the LLVM intrinsic `name`, overloaded on the type of its first argument."""
    first = args[0].type
    prefix, element = (f"v{first.count}", first.element) if isinstance(first, ir.VectorType) else ("", first)
    signature = ir.FunctionType(result, [arg.type for arg in args])
    name = f"llvm.{name}.{prefix}{element.intrinsic_name}"
    return builder.call(get_or_insert_function(builder.module, signature, name), args)


def compare(symbol: str, builder: Any, operand: Any, a: Any, b: Any) -> Any:
    if get_dtype(operand) in types.real_domain:
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if get_dtype(operand).signed else builder.icmp_unsigned)(symbol, a, b)


def _emit_arithmetic(instructions: tuple[str, ...], builder: Any, vector: Vector, a: Any, b: Any) -> Any:
    index = 0 if vector.dtype in types.real_domain else 1 if getattr(vector.dtype, "signed", False) else 2
    return getattr(builder, instructions[index])(a, b)


def _overload_operator(function: Any, emit: Callable[..., Any], returns_mask: bool = False) -> None:
    def typer(a: Any, b: Any) -> Any:
        if not isinstance(vector := promote_types(a, b), Vector):
            return None
        return with_dtype(vector, types.boolean) if returns_mask else vector

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        vector = promote_types(*sig.args)
        return emit(builder, vector, *map(partial(coerce, context, builder), args, sig.args, [vector] * 2))

    type_callable(function)(lambda _: typer)
    for pattern in (Vector, Vector), (Vector, types.Number), (types.Number, Vector), (Vector, types.Boolean):
        lower_builtin(function, *pattern)(lower)


# The instructions for float, signed and unsigned lanes.
for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "truediv": ("fdiv", "", ""),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    for _method in f"__{_name}__", f"__i{_name}__":
        _overload_operator(getattr(operator, _method), partial(_emit_arithmetic, _instructions))

for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _overload_operator(getattr(operator, _name), partial(compare, _symbol), returns_mask=True)

type_callable(operator.neg)(lambda _: lambda a: a if isinstance(a, Vector) else None)
lower_builtin(operator.neg, Vector)(lambda _, builder, sig, args: builder.fneg(args[0]))
