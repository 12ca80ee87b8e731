"""Extends the transpiler of `cupyx.jit`. This is the only module that imports CuPy's private interfaces.

`cupyx.jit.rawkernel` has no structs, no ballot, and no way to disable fused multiply-add, which would change
the floats that a model stores. Its launcher also inspects the type of every argument on each call. So this
module takes only the generated source from CuPy, and `launcher` compiles it with `cupy.RawModule`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Constant, Data

from xptree.backends.cuda.compiler import elementwise
from xptree.backends.cuda.compiler.intrinsics import ALL_LANES, CudaFunction, SpecialForm, WarpFunction
from xptree.backends.cuda.compiler.types import RECORD_ALIGNMENTS, Pointer, get_field_types, is_record_class

DEVICE_PACKAGE = "xptree.backends.cuda"
"""Functions outside this package are shared formulas, whose literals are 64 bits wide as in NumPy."""
INFINITY_MACRO, INFINITY_CODE = "CUDART_INF", f"__longlong_as_double({0x7FF << 52}ll)"
"""The macro's header would take longer to compile than a kernel, and nothing else needs a header."""


class Emitter(BuiltinFunc):
    """A callable in device code. `emit` receives the environment and the transpiled arguments."""

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.call = emit


class RecordType(_cuda_types.TypeBase):
    def __init__(self, unit: "TranslationUnit", record_class: Any) -> None:
        self._unit, self._record_class = unit, record_class
        self._fields = {name: unit.get_ctype(field) for name, field in get_field_types(record_class).items()}
        alignment = RECORD_ALIGNMENTS.get(record_class)
        members = " ".join(f"{ctype} {name};" for name, ctype in self._fields.items())
        unit.add_code(f"struct {f'alignas({alignment}) ' if alignment else ''}{self} {{ {members} }};")

    def __str__(self) -> str:
        return str(self._record_class.__name__)

    def __getattr__(self, name: str) -> Any:
        """CuPy resolves ``value.name`` by calling the bound method `name` of the type with the value."""
        if name in self._fields:
            return MethodType(lambda _, record: Data(f"{record.code}.{name}", self._fields[name]), self)
        method = vars(self._record_class).get(name)
        if not isinstance(method, FunctionType):
            raise AttributeError(name)
        call = partial(self._unit.call_function, method)
        return MethodType(lambda _, record: Emitter(lambda env, *rest: call(env, record, *rest)), self)

    def construct(self, env: Any, *arguments: Any) -> Any:
        values = zip(arguments, self._fields.values(), strict=True)
        return Data(f"{self}{{{join_code([cast_value(env, *pair) for pair in values])}}}", self)


class LocalArrayType(_cuda_types.ArrayBase):
    def __init__(self, element_type: Any, length: int) -> None:
        super().__init__(element_type, 1)
        self._length = length

    def declvar(self, name: str, _: Any) -> str:
        return f"{self.child_type} {name}[{self._length}]"


def join_code(values: Sequence[Any]) -> str:
    return ", ".join(value.code for value in values)


def cast_value(env: Any, value: Any, ctype: Any) -> Any:
    if isinstance(ctype, _cuda_types.Scalar):
        value = _compile._astype_scalar(value, ctype, "unsafe", env)
    return Data.init(value, env)


def promote_values(env: Any, values: Sequence[Any]) -> list[Any]:
    """Cast `values` to one type. As in NumPy, a Python literal adopts the type of the other operands."""
    operands = [value.obj if isinstance(value, Constant) else value.ctype.dtype for value in values]
    return [cast_value(env, value, _cuda_types.Scalar(np.result_type(*operands))) for value in values]


def call_cuda_function(function: CudaFunction | WarpFunction, env: Any, *arguments: Any) -> Any:
    is_promoted = function.result_type == "common"
    values = promote_values(env, arguments) if is_promoted else [Data.init(arg, env) for arg in arguments]
    if isinstance(function.result_type, str):
        ctype = values[0].ctype
    else:
        ctype = _cuda_types.void if function.result_type is None else _cuda_types.Scalar(function.result_type)
    if isinstance(function, WarpFunction):
        values.insert(0, Data.init(Constant(ALL_LANES), env))
    return Data(f"{function.name}({join_code(values)})", ctype)


class SpecialForms:
    """The implementations of `intrinsics.SpecialForm`."""

    def __init__(self, unit: "TranslationUnit") -> None:
        self._unit = unit

    def divide(self, env: Any, *operands: Any) -> Any:
        dividend, divisor = promote_values(env, operands)
        return Data(f"({dividend.code} / {divisor.code})", dividend.ctype)

    def view_as(self, env: Any, pointer: Any, element_type: Any) -> Any:
        ctype = self._unit.get_ctype(Pointer(element_type.obj))
        return Data(f"(({ctype})({pointer.code}))", ctype)

    def get_shared_memory(self, env: Any) -> Any:
        return self.view_as(env, jit.shared_memory.call_const(env, np.int64, None), Constant(np.int64))

    def declare_local_array(self, env: Any, element_type: Any, length: Any) -> Any:
        name = env.get_fresh_variable_name(prefix="_local")
        element = self._unit.get_ctype(getattr(element_type, "record_class", None) or element_type.obj)
        env.decls[name] = env.locals[name] = Data(name, LocalArrayType(element, length.obj))
        return Data(name, _cuda_types.Ptr(element))

    def astype(self, env: Any, value: Any, dtype: Any) -> Any:
        return cast_value(env, value, _cuda_types.Scalar(dtype.obj))

    def frexp(self, env: Any, value: Any) -> Any:
        """The formulas use only the exponent."""
        return Constant((None, self._unit.call_function(elementwise.compute_frexp_exponent, env, value)))


class TranslationUnit(_compile.Generated):
    """The source of one kernel, with the records and device functions that it uses."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        super().__init__()
        self._constants = constants
        self.used_constants: dict[str, Any] = {}
        """The source is valid for every specialization that agrees on these."""
        self._ctypes: dict[Any, Any] = {}
        self._bound_functions: dict[FunctionType, FunctionType] = {}
        elementwise_functions = vars(elementwise.NAMESPACE).items()
        xp = SimpleNamespace(**{name: self._convert_global(value) for name, value in elementwise_functions})
        self._namespaces = {"xp": xp, "jit": jit}

    def add_code(self, code: str) -> None:
        """Unlike the base class, accept more than 100 functions."""
        if code not in self.codes:
            self.codes.append(code)

    def get_constant(self, name: str) -> Any:
        return self.used_constants.setdefault(name, self._constants[name])

    def get_ctype(self, declared_type: Any) -> Any:
        """CuPy compares pointer and record types by identity, so each is created once."""
        if isinstance(declared_type, str):
            declared_type = self.get_constant(declared_type)
        if isinstance(declared_type, Pointer) and isinstance(declared_type.element, str):
            declared_type = Pointer(self.get_constant(declared_type.element))
        if declared_type not in self._ctypes:
            if isinstance(declared_type, Pointer):
                ctype = _cuda_types.Ptr(self.get_ctype(declared_type.element))
            elif is_record_class(declared_type):
                ctype = RecordType(self, declared_type)
            else:
                ctype = _cuda_types.Scalar(declared_type)
            self._ctypes[declared_type] = ctype
        return self._ctypes[declared_type]

    def call_function(self, function: Any, env: Any, *arguments: Any) -> Any:
        is_formula = not function.__module__.startswith(DEVICE_PACKAGE)
        values = [
            Data.init(Constant(np.float64(value.obj)) if is_float_literal(value) else value, env)
            for value in arguments
        ]
        name, result_type = _compile._transpile_func_obj(
            self._bind_globals(function),
            ["__device__", "__forceinline__"],
            "numpy" if is_formula else "cuda",
            tuple(value.ctype for value in values),
            None,
            self,
        )
        return Data(f"{name}({join_code(values)})", result_type)

    def transpile_kernel(self, function: Any, block_size: int, min_blocks: int) -> str:
        attributes = ['extern "C"', "__global__", f"__launch_bounds__({block_size}, {min_blocks})"]
        parameter_types = tuple(map(self.get_ctype, get_field_types(function).values()))
        _compile._transpile_func_obj(
            self._bind_globals(function), attributes, "cuda", parameter_types, _cuda_types.void, self
        )
        return "\n".join(self.codes).replace(INFINITY_MACRO, INFINITY_CODE)

    def _bind_globals(self, function: FunctionType) -> FunctionType:
        """Return a copy of `function` whose globals are their counterparts in device code."""
        if function not in self._bound_functions:
            scope, host_globals = {}, function.__globals__
            for name in set(function.__code__.co_names) & host_globals.keys():
                if name in self._constants:
                    scope[name] = self.get_constant(name)
                else:
                    scope[name] = self._namespaces.get(name) or self._convert_global(host_globals[name])
            self._bound_functions[function] = FunctionType(function.__code__, scope, function.__name__)
        return self._bound_functions[function]

    def _convert_global(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return Emitter(partial(self.call_function, value))
        if isinstance(value, CudaFunction | WarpFunction):
            return Emitter(partial(call_cuda_function, value))
        if isinstance(value, SpecialForm):
            return Emitter(getattr(SpecialForms(self), value.name))
        if is_record_class(value):
            constructor = Emitter(lambda env, *fields: self.get_ctype(value).construct(env, *fields))
            constructor.record_class = value
            return constructor
        return value


def is_float_literal(value: Any) -> bool:
    return isinstance(value, Constant) and isinstance(value.obj, float)
