"""Sets of categories as the bits of an int64. Missing values are the category `n_categories`."""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Uint16s
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_code,
    load_codes,
    mask_first_code_lanes,
    minimum,
    reduce_or,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES

MAX_BITSET_CATEGORIES = 62
"""With the missing category, this leaves the sign bit clear."""
WORD_BITS = 16
"""A lane of a code vector holds this many bits of the set."""


@inline
def load_category_bits(codes: Uint16s, n_categories: int, first: int) -> Any:
    """Return each code's bit in the word that starts at category `first`."""
    shift = minimum(load_codes(codes), n_categories) - first
    return where(shift < WORD_BITS, 1 << (shift & (WORD_BITS - 1)), 0)


@inline
def build_bitset(codes: Uint16s, n: int, n_categories: int) -> int:
    bitset = 0
    for first in range(0, n_categories + 1, WORD_BITS):
        word = broadcast_code(0)
        for i in range(0, n, CODE_LANES):
            word |= where(mask_first_code_lanes(n - i), load_category_bits(codes + i, n_categories, first), 0)
        bitset |= reduce_or(word) << first
    return bitset


@inline
def is_in_bitset(codes: Uint16s, n_categories: int, bitset: int) -> Any:
    """Return the mask for one vector of `codes`."""
    found = broadcast_code(0)
    for first in range(0, n_categories + 1, WORD_BITS):
        found |= load_category_bits(codes, n_categories, first) & (bitset >> first)
    return found != 0
