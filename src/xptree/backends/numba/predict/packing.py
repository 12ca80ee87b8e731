"""Conversion of fitted trees to the format of `packed_nodes`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import compile_kernel, inline
from xptree.backends.numba.intrinsics.ndarray_abi import get_array_fields, get_array_handle
from xptree.backends.numba.intrinsics.pointers import as_address, as_int64s
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.predict.packed_nodes import (
    FLAGS,
    MAX_NARROW_INPUTS,
    MAX_NARROW_JUMP,
    NARROW_NODE,
    USES_BITSET,
    USES_LOOKUP,
    WIDE_NODE,
    Forest,
    SourceTree,
    as_forest,
    encode_threshold,
    get_column_words,
    get_max_key,
    get_nodes,
    get_unlisted_branch,
)
from xptree.tree import ALL_BRANCHES, LEAF, Tree

ARRAY_FIELDS = [name for name in SourceTree.__annotations__ if name in Tree.__annotations__]
N_ARRAYS = len(ARRAY_FIELDS)

BASE_WORDS, WORDS_PER_CATEGORY, MAX_WORDS = 1 << 20, 2, 1 << 26
"""The capacity for bitsets. At the maximum, a bit index still fits in 32 bits."""
TOP_NODES = 24
"""Evaluating this many nodes on a tile costs as much as advancing its rows individually by one level."""
MAX_TOP_INDEX = 256
"""`traverse_top` holds node indices in bytes."""
UNCHECKED_COST = 0.4
"""The cost of an unchecked level, relative to a checked one."""
MAX_ONE_HOT_WIDTH = 1 << 22
"""The class indices that the threshold of a narrow leaf can hold."""


def pack_trees(trees: Sequence[Tree], is_wide: bool) -> tuple[StructBuffer, bool]:
    """Return a `Forest` and whether it is wide: either as requested, or because narrow nodes overflow."""
    arrays = [[np.ascontiguousarray(getattr(tree, name)) for name in ARRAY_FIELDS] for tree in trees]
    sources = np.zeros((len(trees), SourceTree.dtype.itemsize // 8), np.int64)
    sources[:, :N_ARRAYS] = [list(map(get_array_handle, tree_arrays)) for tree_arrays in arrays]
    buffer = StructBuffer(Forest, trees=sources, n_trees=len(trees), width=trees[0].value.shape[1])
    buffer.keep_alive(arrays)
    compile_kernel(measure_forest)(buffer.address)
    forest = buffer.fields
    max_inputs = min(forest.n_features * (2 if forest.n_categories else 1), forest.n_nodes) + 1
    is_wide = is_wide or max_inputs > MAX_NARROW_INPUTS or forest.max_jump > MAX_NARROW_JUMP
    forest.max_bitset_words = min(BASE_WORDS + WORDS_PER_CATEGORY * forest.n_categories, MAX_WORDS)
    required_words = min(forest.n_categories, forest.n_nodes) * ((forest.max_category + 2) // 64 + 1)
    buffer.set(
        nodes=np.empty(forest.n_nodes, WIDE_NODE if is_wide else NARROW_NODE),
        feature_inputs=np.zeros(2 * forest.n_features + 1, np.int32),
        input_features=np.zeros(max_inputs, np.int32),
        max_keys=np.zeros(max_inputs, np.int32),
        bitsets=np.empty(min(forest.max_bitset_words, required_words) + 1, np.int64),
        category_offsets=np.empty(forest.n_nodes, np.int64) if forest.n_categories else None,
    )
    compile_kernel(write_forest, IS_WIDE=is_wide)(buffer.address)
    return buffer, is_wide


def measure_forest(address: int) -> None:
    """Replace the array handles by data pointers, and compute the sizes of the packed arrays."""
    forest = as_forest(address)
    for index in range(forest.n_trees):
        tree = forest.trees[index]
        tree.root, tree.n_nodes = forest.n_nodes, get_array_fields(as_address(tree.feature)).shape[0]
        forest.n_nodes += tree.n_nodes
        n_categories = get_array_fields(as_address(tree.levels)).shape[0]
        for field in range(N_ARRAYS):
            as_int64s(tree)[field] = as_address(get_array_fields(as_int64s(tree)[field]).data)
        max_feature, max_jump, max_category = forest.n_features - 1, forest.max_jump, forest.max_category
        for node in range(tree.n_nodes):
            max_feature = max(max_feature, tree.feature[node])
            max_jump = max(max_jump, tree.first_child[node] - node)
        for i in range(n_categories):
            max_category = max(max_category, tree.levels[i])
        forest.n_features, forest.max_jump, forest.max_category = max_feature + 1, max_jump, max_category
        forest.n_categories += n_categories


def write_forest(address: int) -> None:
    forest, word = as_forest(address), 1
    forest.n_inputs, forest.is_numeric, forest.bitsets[0] = 1, True, 0b10
    for index in range(forest.n_trees):
        assign_inputs(forest, forest.trees[index])
    for index in range(forest.n_trees):
        # Each tree assigns its fraction of the bitset words to its first nodes, which most rows visit.
        end = word + (forest.max_bitset_words - word) // (forest.n_trees - index)
        word = write_tree(forest, forest.trees[index], word, end)
        plan_traversal(forest, forest.trees[index])


@inline
def assign_inputs(forest: Forest, tree: SourceTree) -> None:
    category_end = 0
    for node in range(tree.n_nodes):
        feature, n_categories = tree.feature[node], tree.n_levels[node]
        if feature == LEAF:
            continue
        i = 2 * feature + (n_categories > 0)
        if not forest.feature_inputs[i]:
            forest.feature_inputs[i], forest.input_features[forest.n_inputs] = forest.n_inputs, feature
            forest.n_inputs += 1
        if n_categories:
            category_end += n_categories
            max_key = forest.max_keys + forest.feature_inputs[i]
            max_key[0] = max(max_key[0], tree.levels[category_end - 1] + 2)


@inline
def write_tree(forest: Forest, tree: SourceTree, word: int, end: int) -> Any:
    """Pack the nodes, with their bitsets between `word` and `end`. Return the first unused word."""
    first_category = 0
    for node in range(tree.n_nodes):
        packed = get_nodes(forest, tree.root + node)
        packed.threshold, packed.key_offset, packed.jump = get_max_key(), 0, 0
        if tree.feature[node] == LEAF:
            if 2 < forest.width < MAX_ONE_HOT_WIDTH:
                packed.threshold += 1 + find_one_hot_index(tree.value + node * forest.width, forest.width)
            continue
        missing, n_categories = tree.missing_branch[node], tree.n_levels[node]
        index = forest.feature_inputs[2 * tree.feature[node] + (n_categories > 0)]
        packed.key_offset, n_words = 2 * index * get_column_words(), forest.max_keys[index] // 64 + 1
        if missing == ALL_BRANCHES or tree.n_children[node] > 2 or (n_categories and word + n_words > end):
            packed.key_offset |= USES_LOOKUP
            if n_categories:
                forest.category_offsets[tree.root + node] = first_category
        elif n_categories:
            packed.threshold, packed.jump = 64 * word, tree.first_child[node] - node
            packed.key_offset |= USES_BITSET
            write_bitset(forest.bitsets + word, n_words, tree, node, first_category)
            word += n_words
        else:
            packed.threshold = encode_threshold(tree.threshold[node])
            packed.jump = tree.first_child[node] - node
            packed.key_offset += missing * get_column_words()
        forest.is_numeric &= not packed.key_offset & FLAGS
        first_category += n_categories
    return word


@inline
def find_one_hot_index(value: Any, width: int) -> Any:
    """Return -1 if `value` is not one-hot."""
    n_nonzero, index = 0, 0
    for i in range(width):
        n_nonzero += value[i] != 0.0
        index += i * (value[i] != 0.0)
    return index if n_nonzero == 1 and value[index] == 1.0 else -1


@inline
def write_bitset(bitset: Any, n_words: int, tree: SourceTree, node: int, first_category: int) -> None:
    default = get_unlisted_branch(tree, node)
    for word in range(n_words):
        bitset[word] = -default
    bitset[0] ^= tree.missing_branch[node] ^ default
    for i in range(first_category, first_category + tree.n_levels[node]):
        key = tree.levels[i] + 1
        bitset[key >> 6] ^= (tree.level_branch[i] ^ default) << (key & 63)


@inline
def plan_traversal(forest: Forest, tree: SourceTree) -> None:
    """Choose the method for each depth by the fraction of the training weight that descends from it."""
    start, stop = 0, 1
    while stop < tree.n_nodes:
        n_lookups, n_multiword, weight, lookup_weight = 0, 0, 0.0, 0.0
        for node in range(start, stop):
            offset = get_nodes(forest, tree.root + node).key_offset
            n_lookups += (offset & USES_LOOKUP) != 0
            n_multiword += forest.max_keys[offset // (2 * get_column_words())] >= 64
            weight += tree.weight[node] * (offset != 0)
            lookup_weight += tree.weight[node] * ((offset & USES_LOOKUP) != 0)
        fraction = (weight - lookup_weight) / tree.weight[0]
        fits_top = tree.n_top_nodes == start and tree.first_child[stop] <= MAX_TOP_INDEX
        if fits_top and not n_lookups + n_multiword and stop - start <= TOP_NODES * fraction:
            tree.n_top_nodes = stop
        elif fraction >= UNCHECKED_COST:
            tree.n_unchecked += 1
        tree.is_deeper |= n_lookups > 0 or not (fraction >= UNCHECKED_COST or tree.n_top_nodes == stop)
        tree.mean_depth += weight / tree.weight[0] if weight < tree.weight[0] else 1.0
        start, stop = stop, tree.first_child[stop]
    forest.mean_visits += tree.mean_depth
