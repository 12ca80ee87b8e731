"""Numba's compiler, without the work that the kernels do not need.

This overrides private methods, so untested releases of Numba use the default compiler.
"""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numba
from numba.core import typed_passes, untyped_passes
from numba.core.base import BaseContext
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.types.functions import BaseFunction
from numba.core.types.misc import unliteral

from xptree.backends.numba.intrinsics.linking import CalleeLibrary, EntryLibrary

MAX_TESTED_VERSION = (0, 68)
IS_TESTED = numba.version_info.short <= MAX_TESTED_VERSION
PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    untyped_passes.DeadBranchPrune,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
"""Kernels have no closures, comprehensions, `with` blocks, array expressions or reference counts."""


class _KernelCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        manager = PassManager("xptree")
        for compiler_pass in PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


class _CalleeCompiler(_KernelCompiler):
    def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
        super().__init__(typing, target, CalleeLibrary(target.codegen(), "callee"), *args)


class _EntryCompiler(_KernelCompiler):
    def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
        library = EntryLibrary(target.codegen(), "entry")
        library.enable_object_caching()
        super().__init__(typing, target, library, *args)


CALLEE_COMPILER, ENTRY_COMPILER = (_CalleeCompiler, _EntryCompiler) if IS_TESTED else (Compiler, Compiler)


def ignore_literals(dispatcher: Any) -> Any:
    """Compile `dispatcher` once per argument type, instead of once per constant that a caller passes."""
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: get_template(tuple(map(unliteral, args)), kws)
    return dispatcher


@contextmanager
def accelerate_compiler() -> Iterator[None]:
    """Memoize the compiler's most repeated queries, and pause garbage collection, which would free little."""
    # The lock keeps other users of Numba from seeing the replaced methods.
    with global_compiler_lock, ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        if IS_TESTED:
            stack.enter_context(_memoize_method(BaseFunction, "get_call_type", _get_call_key))
            stack.enter_context(_memoize_method(BaseContext, "get_abi_sizeof", lambda _, type_: str(type_)))
        yield


def _get_call_key(function: Any, context: Any, args: Any, kws: Any) -> Hashable:
    return id(function), id(context), tuple(args), tuple(dict(kws).items())


@contextmanager
def _memoize_method(owner: type, name: str, get_key: Callable[..., Hashable]) -> Iterator[None]:
    method = getattr(owner, name)
    results: dict[Hashable, Any] = {}

    def call_memoized(*args: Any, **kwargs: Any) -> Any:
        if (key := get_key(*args, **kwargs)) not in results:
            results[key] = method(*args, **kwargs), args  # Storing `args` keeps their ids unique.
        return results[key][0]

    try:
        setattr(owner, name, call_memoized)
        yield
    finally:
        setattr(owner, name, method)
