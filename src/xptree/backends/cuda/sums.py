"""Atomic additions to integer sums of `SumType`."""

from typing import Any

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import jit, view_as
from xptree.backends.cuda.specialization import SumType
from xptree.backends.cuda.warp import add_atomically


def add_to_global_sum(sums: Any, index: Any, addend: Any) -> None:
    if addend != 0:
        if SumType == np.uint32:
            jit.atomic_add(sums, index, addend)
        else:
            add_atomically(sums, index, addend)


def add_to_shared_sum(sums: Any, index: Any, addend: Any) -> None:
    """Shared memory has no native 64-bit addition, so an int64 is added as two words with a carry."""
    if SumType == np.uint32:
        jit.atomic_add(sums, index, addend)
    else:
        words = view_as(sums, np.uint32)
        low_word = np.uint32(addend)
        has_carry = jit.atomic_add(words, 2 * index, low_word) > ~low_word
        high_word = np.uint32(addend >> 32) + np.uint32(has_carry)
        if high_word != 0:
            jit.atomic_add(words, 2 * index + 1, high_word)
