"""The CUDA built-ins that kernels call. These objects only describe them; `transpiler` emits the calls.

In a kernel an integer literal is an int32 and a float literal is a float32, and a variable keeps the type
of its first assignment. The tests reject generated code that narrows a value implicitly or uses float32.
A signed value needs a cast to meet an unsigned one. The comparison operators convert a uint64 to int64, so
only `minimum` and `maximum` order values that have the top bit set.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

ALL_LANES = np.uint32(0xFFFFFFFF)


class CudaFunction(NamedTuple):
    name: str
    result_type: Any = "common"
    """A NumPy scalar type; None for no result; ``"common"`` for the promoted type of the arguments;
    or ``"first"`` for the type of the first argument."""


class WarpFunction(NamedTuple):
    """A function that all 32 lanes of a warp must call together."""

    name: str
    result_type: Any = "first"


class SpecialForm(NamedTuple):
    """An operation that the method of this name in `transpiler.SpecialForms` emits."""

    name: str


def declare(description: Any) -> Any:
    """Give a description the static type of a callable."""
    return description


minimum = declare(CudaFunction("min"))
maximum = declare(CudaFunction("max"))
square_root = declare(CudaFunction("sqrt"))
round_to_even = declare(CudaFunction("rint"))
count_bits = declare(CudaFunction("__popc", np.int32))
count_leading_zeros = declare(CudaFunction("__clz", np.int32))
float_to_bits = declare(CudaFunction("__double_as_longlong", np.int64))
bits_to_float = declare(CudaFunction("__longlong_as_double", np.float64))
get_binary_exponent = declare(CudaFunction("ilogb", np.int32))
scale_by_power_of_two = declare(CudaFunction("scalbn", "first"))
sync_block = declare(CudaFunction("__syncthreads", None))

sync_warp = declare(WarpFunction("__syncwarp", None))
ballot = declare(WarpFunction("__ballot_sync", np.uint32))
shuffle = declare(WarpFunction("__shfl_sync"))
shuffle_up = declare(WarpFunction("__shfl_up_sync"))
shuffle_xor = declare(WarpFunction("__shfl_xor_sync"))

divide = declare(SpecialForm("divide"))
"""``divide(a, b)``: the quotient of non-negative integers, without the sign handling of ``//``."""
view_as = declare(SpecialForm("view_as"))
"""``view_as(pointer, scalar_type)``: the same address with another element type."""
get_shared_memory = declare(SpecialForm("get_shared_memory"))
"""The block's dynamic shared memory, as a pointer to int64."""
declare_local_array = declare(SpecialForm("declare_local_array"))
"""``declare_local_array(element_type, length)``: stays in registers if only unrolled loops index it."""

jit: Any = SimpleNamespace()
"""Replaced by `cupyx.jit` in device code, for thread indices, atomics and unrolled loops."""
