"""The `xp` namespace of the shared formulas in device code."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import (
    CudaFunction,
    SpecialForm,
    get_binary_exponent,
    maximum,
    minimum,
    round_to_even,
    scale_by_power_of_two,
    square_root,
)


def select_value(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def add_wrapping(first: Any, second: Any) -> Any:
    """Signed overflow is undefined in C++, and the hashes rely on wraparound."""
    return np.int64(np.uint64(first) + np.uint64(second))


def multiply_wrapping(first: Any, second: Any) -> Any:
    return np.int64(np.uint64(first) * np.uint64(second))


def compute_frexp_exponent(value: Any) -> Any:
    return get_binary_exponent(value) + 1 if value != 0 else 0


def compute_ldexp(value: Any, exponent: Any) -> Any:
    return scale_by_power_of_two(value, np.int32(exponent))


NAMESPACE = SimpleNamespace(
    abs=CudaFunction("fabs"),
    add=add_wrapping,
    astype=SpecialForm("astype"),
    float64=np.float64,
    frexp=SpecialForm("frexp"),
    ldexp=compute_ldexp,
    log=CudaFunction("log"),
    log1p=CudaFunction("log1p"),
    maximum=maximum,
    minimum=minimum,
    multiply=multiply_wrapping,
    round=round_to_even,
    sqrt=square_root,
    where=select_value,
)
