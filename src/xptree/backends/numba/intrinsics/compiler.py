"""Compilation of kernels for one setting of their flags, with a disk cache."""

import linecache
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from xptree.backends.numba.intrinsics import disk_cache
from xptree.backends.numba.intrinsics.availability import (
    CacheMissError,
    guard_compilation,
    may_compile,
    show_compilation,
)
from xptree.backends.numba.intrinsics.bounds_check import CHECKS_BOUNDS, report_violations
from xptree.backends.numba.intrinsics.pipeline import (
    CALLEE_COMPILER,
    ENTRY_COMPILER,
    accelerate_compiler,
    ignore_literals,
)
from xptree.backends.numba.intrinsics.pointers import Pointer, make_pointer_cast
from xptree.backends.numba.intrinsics.simd_ops import create_namespace
from xptree.kernels import shap
from xptree.kernels.formulas import FORMULA_MODULES
from xptree.kernels.logarithm import reproducible_log1p
from xptree.kernels.specialization import Specializer
from xptree.table import midpoint

OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "boundscheck": CHECKS_BOUNDS}
INLINED_MODULES = {module.__name__ for module in (*FORMULA_MODULES, shap, midpoint)}


def inline[Function](function: Function) -> Function:
    """Mark a function to be inlined into its callers. The shared formulas always are."""
    vars(function)["inline"] = True
    return function


@inline
def log(x: Any) -> Any:
    return reproducible_log1p(x - 1.0)


def _compile_function(
    function: Any, signature: tuple[Any, ...], constants: dict[str, Any], suffix: str
) -> CompileResult:
    """Compile `function`, with `constants` replacing its and its callees' globals."""

    def jit(copy: FunctionType, **options: Any) -> Any:
        # Symbols of the same name would be shared among all the variants that a process loads.
        copy.__qualname__ = f"{copy.__name__}.{suffix}"
        return numba.njit(**options, **OPTIONS)(copy)

    def jit_callee(copy: FunctionType) -> Any:
        is_inlined = "inline" in vars(copy) or copy.__module__ in INLINED_MODULES
        callee = jit(copy, forceinline=is_inlined, no_cpython_wrapper=True, pipeline_class=CALLEE_COMPILER)
        return ignore_literals(callee)

    specializer = Specializer(constants, jit_callee)
    if "xp" in constants:  # The C library has no vector logarithm.
        vars(constants["xp"]).update(log=specializer(log), log1p=specializer(reproducible_log1p))
    entry = jit(specializer.copy(function), nogil=True, pipeline_class=ENTRY_COMPILER)
    with accelerate_compiler():
        entry.compile(signature)
    return entry.overloads[signature]


@cache  # The result owns the machine code, and a thread that waited for the lock finds it here.
def _load_or_compile(
    function: Any, signature: tuple[Any, ...], dtype: str | None, **flags: bool
) -> CompileResult:
    context, enabled_flags = cpu_target.target_context, sorted(name for name in flags if flags[name])
    versions = (
        sys.implementation.cache_tag,
        getattr(sys, "abiflags", ""),
        numba.__version__,
        llvmlite.__version__,
    )
    target = versions, context.codegen().magic_tuple(), CHECKS_BOUNDS
    source = function.__module__, linecache.getlines(function.__code__.co_filename)
    key = disk_cache.hash_bytes(repr((source, signature, dtype, enabled_flags, target)).encode())
    file_name = f"{function.__name__}-{key}{disk_cache.KERNEL_SUFFIX}"
    for path in disk_cache.find_files(file_name):
        with global_compiler_lock, suppress(Exception):  # Unpickling a corrupt file can raise any error.
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
    if not may_compile.get():
        raise CacheMissError(file_name)
    constants = {"xp": create_namespace(), "as_values": make_pointer_cast(Pointer(dtype))} if dtype else {}
    with show_compilation(f"CPU kernel {function.__name__}"):
        result = _compile_function(function, signature, constants | flags, key)
    if not result.library.has_dynamic_globals:
        disk_cache.write_file(file_name, serialize.dumps(result._reduce()))
    return result


@cache
@guard_compilation()
def compile_kernel(function: Any, dtype: str = "uint16", **flags: bool) -> Any:
    """Compile `function`, which takes integers, to run without the GIL; or raise `CompilationError`.

    `dtype` is the element type of `as_values`. `flags` replace the globals of those names.
    """
    signature = (numba.int64,) * function.__code__.co_argcount
    kernel = _load_or_compile(function, signature, dtype, **dict(sorted(flags.items()))).entry_point
    return report_violations(kernel, function.__name__) if CHECKS_BOUNDS else kernel


@guard_compilation()
def compile_array_function(function: Any, arguments: Sequence[Any]) -> Any:
    """Compile `function` for the types of `arguments`, which may hold arrays; or raise `CompilationError`."""
    return _load_or_compile(function, tuple(map(numba.typeof, arguments)), None).entry_point
