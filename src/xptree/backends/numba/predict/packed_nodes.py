"""Fitted trees as packed nodes, which compare unsigned integer *keys*.

A number's key preserves its order. A category's key is its code plus 1, or 0 if missing. Each tested feature
is an *input* with two key columns: NaN is the minimum in the first and the maximum in the second, so no node
tests for it. Keys take 4 bytes and nodes 8; with `IS_WIDE` (float64 data or very large trees), twice that.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int32s,
    Int64s,
    Struct,
    Uint8s,
    as_int64s,
    as_uint32s,
    define_record_pointer,
    make_pointer_cast,
)
from xptree.backends.numba.intrinsics.simd_narrow import TILE_ROWS, is_greater_unsigned
from xptree.backends.numba.intrinsics.simd_ops import (
    float32_to_bits,
    float64_to_bits,
    maximum,
    minimum,
    to_int64,
    where,
)
from xptree.tree import ALL_BRANCHES

IS_WIDE = False
"""A flag of `compile_kernel`."""

NARROW_NODE = np.dtype([("threshold", np.uint32), ("key_offset", np.uint16), ("jump", np.uint16)])
"""`key_offset` locates the key column in a tile, in 8-byte words, plus a flag. `jump` leads to child 0.

Without a flag, a key above `threshold` takes child 1. A leaf has offset 0, jump 0 and a threshold of
at least the maximum key, so it leads to itself. For a one-hot value, the excess is the class index + 1.
"""
WIDE_NODE = np.dtype([("threshold", np.int64), ("key_offset", np.uint32), ("jump", np.uint32)])
MAX_NARROW_INPUTS, MAX_NARROW_JUMP = (1 << 16) // TILE_ROWS - 1, (1 << 16) - 1

USES_BITSET = 1
"""Flags a categorical split whose branch is bit ``threshold + key`` of `Forest.bitsets`."""
USES_LOOKUP = 2
"""Flags any other split. It leads to itself until `look_up_jump` reads the source tree."""
FLAGS = USES_BITSET | USES_LOOKUP

as_narrow_nodes = make_pointer_cast(define_record_pointer("NarrowNode", NARROW_NODE))
as_wide_nodes = make_pointer_cast(define_record_pointer("WideNode", WIDE_NODE))


class SourceTree(Struct):
    """The arrays of a `Tree`, and its traversal plan."""

    feature: Int32s
    threshold: Float64s
    first_child: Int32s
    missing_branch: Int32s
    n_children: Int32s
    n_levels: Int32s
    levels: Int32s
    level_branch: Int32s
    weight: Float64s
    value: Float64s
    n_nodes: int
    root: int
    """An index into `Forest.nodes`."""
    n_top_nodes: int
    """The first nodes, which are evaluated on all rows of a tile."""
    n_unchecked: int
    """The following depths, which all rows descend without a check for leaves."""
    is_deeper: bool
    """Whether traversals can continue after those."""
    mean_depth: float


class Forest(Struct):
    trees: SourceTree
    n_trees: int
    width: int
    n_nodes: int
    n_features: int
    """The highest tested feature plus 1."""
    max_jump: int
    n_categories: int
    """The total length of the trees' `levels`."""
    max_category: int
    nodes: Uint8s
    is_numeric: bool
    """Whether all splits are binary and numeric, so that no node has a flag."""
    mean_visits: float
    """The sum of the trees' `mean_depth`."""
    n_inputs: int
    """Input 0 is a dummy for leaves."""
    feature_inputs: Int32s
    """(features, 2): the numeric and the categorical input, or 0."""
    input_features: Int32s
    max_keys: Int32s
    """Per input: the key shared by all categories above the listed ones, or 0 if it is numeric."""
    bitsets: Int64s
    """The first word is 0b10, which maps the result of a comparison to itself."""
    max_bitset_words: int
    category_offsets: Int64s
    """Per `USES_LOOKUP` node, an offset into its tree's `levels`."""


as_forest = make_pointer_cast(Forest)


@inline
def get_nodes(forest: Forest, first: int) -> Any:
    if IS_WIDE:
        return as_wide_nodes(forest.nodes)[first]
    return as_narrow_nodes(forest.nodes)[first]


@inline
def as_keys(address: Any) -> Any:
    if IS_WIDE:
        return as_int64s(address)
    return as_uint32s(address)


@inline
def get_column_words() -> int:
    return TILE_ROWS if IS_WIDE else TILE_ROWS // 2


@inline
def get_max_key() -> int:
    """Return the key of infinity plus 1."""
    return 1 - (1 << 52) if IS_WIDE else 0xFF800001


@inline
def encode_non_missing(number: Any) -> Any:
    if IS_WIDE:
        bits = float64_to_bits(number)
        return bits ^ (bits >> 63 | -1 << 63)
    bits32 = float32_to_bits(number)
    return (bits32 ^ (bits32 >> 31 | 1 << 31)) & 0xFFFFFFFF


@inline
def encode_number(number: Any, missing_branch: int) -> Any:
    return where(number != number, -missing_branch & get_max_key(), encode_non_missing(number))


@inline
def encode_category(category: Any, max_key: int) -> Any:
    return to_int64(minimum(maximum(category + 1.0, 0.0), max_key))


@inline
def encode_threshold(threshold: float) -> Any:
    """Return the key of the largest value that does not exceed `threshold`. Adding 0 turns -0 into +0."""
    return encode_non_missing(threshold + 0.0) - (not IS_WIDE and np.float32(threshold) > threshold)


@inline
def get_unlisted_branch(tree: SourceTree, node: int) -> Any:
    """See `Tree.other_branch`."""
    last = tree.n_children[node] - 1
    return last if tree.weight[tree.first_child[node] + last] == 0.0 else tree.missing_branch[node]


def look_up_jump(forest: Forest, tree: SourceTree, node: int, key: int) -> Any:
    """Return the distance from `node` to the child for `key`, or 0 if the row needs fractional routing."""
    branch, n = tree.missing_branch[node], tree.n_levels[node]
    if key and not n:
        branch = is_greater_unsigned(key, encode_threshold(tree.threshold[node]))
    elif key:
        i, category = forest.category_offsets[tree.root + node], key - 1
        while n > 1:
            i += where(tree.levels[i + (n >> 1)] <= category, n >> 1, 0)
            n -= n >> 1
        branch = where(tree.levels[i] == category, tree.level_branch[i], get_unlisted_branch(tree, node))
    return 0 if branch == ALL_BRANCHES else tree.first_child[node] - node + branch
