"""The instruction sets of the CPU that Numba compiles for."""

from functools import cache

from numba.core.registry import cpu_target

from xptree.backends.numba.intrinsics.availability import guard_compilation


@cache
@guard_compilation()
def has_cpu_feature(name: str) -> bool:
    """`name` is LLVM's, as in `NUMBA_CPU_FEATURES`."""
    return f"+{name}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
