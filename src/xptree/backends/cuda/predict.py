"""Prediction with two-way trees: a thread traverses one tree for one row."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.backends.array_api.predict import ArrayApiPredictor
from xptree.backends.cuda.compiler.intrinsics import (
    bits_to_float,
    divide,
    float_to_bits,
    get_shared_memory,
    jit,
    minimum,
    sync_block,
    view_as,
)
from xptree.backends.cuda.compiler.launcher import Launcher, rawkernel
from xptree.backends.cuda.compiler.types import (
    RECORD_ALIGNMENTS,
    Boolean,
    Float64,
    Float64Array,
    Int32,
    Int32Array,
    Int64Array,
    Pointer,
)
from xptree.backends.cuda.matrix import Matrix, describe_matrix
from xptree.backends.cuda.sorting import count_keys_below
from xptree.backends.cuda.warp import get_thread_in_block, get_thread_index
from xptree.ranges import compute_offsets
from xptree.threads import ThreadPool
from xptree.tree import LEAF, Tree
from xptree.tree.model import check_matrix_shape

BLOCK_SIZE = 256
BLOCK_ROWS = 64
TREES_PER_BLOCK = 16
"""The grid takes all rows through this many trees before the next, which then stay in the L2 cache."""
MAX_STAGED_FEATURES = 64
"""With up to this many features, a block copies its rows to shared memory."""
MAX_BATCH_LEAVES = 1 << 27
FEATURE_MASK, MISSING_GOES_RIGHT, IS_CATEGORICAL = (1 << 29) - 1, 1 << 29, 1 << 30


class PackedNode(NamedTuple):
    """One 16-byte load."""

    threshold: Float64
    """For a categorical split, the bits of ``first category << 32 | category count``."""
    condition: Int32
    """The feature and the two flags."""
    first_child: Int32
    """Within the tree; 0 for a leaf."""


RECORD_ALIGNMENTS[PackedNode] = 16


class Forest(NamedTuple):
    tree_count: Int32
    tree_starts: Int64Array
    nodes: Annotated[Any, Pointer(PackedNode)]
    categories: Int32Array
    category_branches: Int32Array
    value_width: Int32
    values: Float64Array


class NodeFields(NamedTuple):
    """The fields of `Tree` for all trees, as uploaded."""

    feature: Int32Array
    threshold: Float64Array
    first_child: Int32Array
    missing_branch: Int32Array
    category_stops: Int64Array


@rawkernel(256)
def pack_nodes(fields: NodeFields, forest: Forest, has_categories: Boolean) -> None:
    index = get_thread_index()
    if index >= forest.tree_starts[forest.tree_count]:
        return
    threshold = fields.threshold[index]
    condition = fields.feature[index] | (fields.missing_branch[index] * MISSING_GOES_RIGHT)
    if has_categories:
        start = fields.category_stops[index - 1] if index > 0 else 0
        if fields.category_stops[index] > start:
            threshold = bits_to_float((start << 32) | (fields.category_stops[index] - start))
            condition |= IS_CATEGORICAL
    first_child = fields.first_child[index] if fields.feature[index] >= 0 else 0
    forest.nodes[index] = PackedNode(threshold, condition, first_child)


def choose_branch(forest: Forest, node: PackedNode, value: Any) -> Any:
    """The rule of `routing.route_values`. An unlisted category takes the branch of missing values."""
    missing_branch = np.int32((node.condition & MISSING_GOES_RIGHT) != 0)
    if value != value:
        return missing_branch
    if (node.condition & IS_CATEGORICAL) == 0:
        return np.int32(value > node.threshold)
    start = float_to_bits(node.threshold) >> 32
    count = np.int32(float_to_bits(node.threshold))
    index = start + count_keys_below(forest.categories + start, count - 1, np.int32(value))
    return forest.category_branches[index] if forest.categories[index] == np.int32(value) else missing_branch


@rawkernel(BLOCK_SIZE)
def find_leaves(
    forest: Forest, matrix: Matrix, row_count: Int32, staged_count: Int32, leaves: Int32Array
) -> None:
    """Fill the (trees, rows) `leaves`. `staged_count` is the number of features, or 0 to stage none."""
    row_block_count = divide(row_count + BLOCK_ROWS - 1, BLOCK_ROWS)
    tree_block = divide(np.int32(jit.blockIdx.x), row_block_count)
    first_row = (np.int32(jit.blockIdx.x) - tree_block * row_block_count) * BLOCK_ROWS
    staged_values = view_as(get_shared_memory(), np.float64)
    row_offset = get_thread_in_block() & (BLOCK_ROWS - 1)
    tree_offset = divide(get_thread_in_block(), BLOCK_ROWS)
    row = first_row + row_offset
    if row < row_count:
        for feature in range(tree_offset, staged_count, BLOCK_SIZE // BLOCK_ROWS):
            staged_values[feature * BLOCK_ROWS + row_offset] = matrix.read_value(row, feature)
    sync_block()  # staged
    if row >= row_count:
        return
    first_tree = tree_block * TREES_PER_BLOCK
    stop_tree = minimum(first_tree + TREES_PER_BLOCK, forest.tree_count)
    for tree in range(first_tree + tree_offset, stop_tree, BLOCK_SIZE // BLOCK_ROWS):
        nodes = forest.nodes + forest.tree_starts[tree]
        node_index = np.int32(0)
        node = nodes[0]
        while node.first_child != 0:
            feature = node.condition & FEATURE_MASK
            if staged_count > 0:
                value = staged_values[feature * BLOCK_ROWS + row_offset]
            else:
                value = matrix.read_value(row, feature)
            node_index = node.first_child + choose_branch(forest, node, value)
            node = nodes[node_index]
        leaves[np.int64(tree) * row_count + row] = node_index


@rawkernel(256)
def average_leaves(forest: Forest, leaves: Int32Array, row_count: Int32, means: Float64Array) -> None:
    """A thread adds the trees in their order, as every backend does."""
    index = get_thread_index()
    row = divide(index, forest.value_width)
    if row < row_count:
        column = index - row * forest.value_width
        total = np.float64(0)
        for tree in range(forest.tree_count):
            leaf = forest.tree_starts[tree] + leaves[np.int64(tree) * row_count + row]
            total += forest.values[leaf * forest.value_width + column]
        means[index] = total / forest.tree_count


KERNELS = pack_nodes, find_leaves, average_leaves


def supports_trees(trees: Sequence[Tree]) -> bool:
    """Whether no tree has a multiway split, an empty leaf or fractional routing of missing values."""
    return all(
        not tree.has_fractional_routing
        and (not len(tree.levels) or (tree.n_children.max() <= 2 and tree.weight.all()))
        for tree in trees
    )


def _upload_field(launcher: Launcher, trees: Sequence[Tree], name: str) -> Array:
    """Copy one field of all trees to the device, without joining them on the host."""
    fields = [np.ascontiguousarray(getattr(tree, name)).reshape(-1) for tree in trees]
    offsets = compute_offsets(np.array([len(field) for field in fields])).tolist()
    joined = launcher.allocate(fields[0].dtype.type, offsets[-1])
    for field, start in zip(fields, offsets, strict=False):
        if len(field):
            joined[start : start + len(field)].set(field)
    return joined


class CudaPredictor:
    """A `Predictor` whose trees are on the device of `ops`."""

    def __init__(self, ops: ArrayOps, trees: Sequence[Tree]) -> None:
        self._launcher = launcher = Launcher(ops, {})
        launcher.compile_kernels(KERNELS)
        self._min_feature_count = max(tree.min_feature_count for tree in trees)
        tree_starts = compute_offsets(np.array([tree.node_count for tree in trees]))
        self._forest = forest = Forest(
            tree_count=len(trees),
            tree_starts=ops.to_device(tree_starts),
            nodes=launcher.allocate(PackedNode, int(tree_starts[-1])),
            categories=_upload_field(launcher, trees, "levels"),
            category_branches=_upload_field(launcher, trees, "level_branch"),
            value_width=trees[0].value.shape[1],
            values=_upload_field(launcher, trees, "value"),
        )
        has_categories, category_stops = forest.categories.shape[0] > 0, None
        if has_categories:
            category_stops = ops.xp.cumulative_sum(_upload_field(launcher, trees, "n_levels"), dtype=np.int64)
        arrays = [_upload_field(launcher, trees, name) for name in NodeFields._fields[:-1]]
        fields = NodeFields._make([*arrays, category_stops])
        launcher.launch(pack_nodes, int(tree_starts[-1]), fields, forest, has_categories)

    def find_leaves(self, X: Array, thread_pool: ThreadPool) -> Array:
        xp = self._launcher.ops.xp
        leaves = xp.empty((X.shape[0], self._forest.tree_count), dtype=xp.int64)
        for rows, batch_leaves in self._find_leaves(X):
            leaves[rows, :] = xp.reshape(batch_leaves, (self._forest.tree_count, -1)).T
        return leaves

    def predict_mean(self, X: Array, thread_pool: ThreadPool) -> Array:
        xp, forest = self._launcher.ops.xp, self._forest
        means = xp.empty((X.shape[0], forest.value_width), dtype=xp.float64)
        for rows, leaves in self._find_leaves(X):
            row_count = rows.stop - rows.start
            self._launcher.launch(
                average_leaves, row_count * forest.value_width, forest, leaves, row_count, means[rows, :]
            )
        return means

    def _find_leaves(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield batches of rows, each with its flat (trees, rows) leaves."""
        check_matrix_shape(X, self._min_feature_count)
        launcher, tree_count = self._launcher, self._forest.tree_count
        staged_count = X.shape[1] if X.shape[1] <= MAX_STAGED_FEATURES else 0
        batch_size = max(MAX_BATCH_LEAVES // tree_count, 1)
        for start in range(0, X.shape[0], batch_size):
            row_count = min(batch_size, X.shape[0] - start)
            rows = slice(start, start + row_count)
            leaves = launcher.allocate(np.int32, tree_count * row_count)
            block_count = -(-row_count // BLOCK_ROWS) * -(-tree_count // TREES_PER_BLOCK)
            arguments = self._forest, describe_matrix(X[rows, :]), row_count, staged_count, leaves
            launcher.launch(
                find_leaves, block_count * BLOCK_SIZE, *arguments, shared_bytes=8 * BLOCK_ROWS * staged_count
            )
            yield rows, leaves


def create_self_test_case() -> tuple[list[Tree], NDArray[np.float32]]:
    """Return trees with a numeric split above a categorical one, and rows for every branch."""
    tree = Tree(
        feature=np.array([0, LEAF, 1, LEAF, LEAF], np.int32),
        threshold=np.array([0.5, *[np.nan] * 4]),
        n_children=np.array([2, 0, 2, 0, 0], np.int32),
        first_child=np.array([1, 3, 3, 5, 5], np.int32),
        missing_branch=np.array([1, 0, 0, 0, 0], np.int32),
        n_levels=np.array([0, 0, 2, 0, 0], np.int32),
        levels=np.array([0, 2], np.int32),
        level_branch=np.array([0, 1], np.int32),
        n_rows=np.ones(5, np.int32),
        weight=np.ones(5),
        value=np.arange(10.0).reshape(5, 2) / 3,
        impurity=np.zeros(5),
    )
    return [tree] * 3, np.array(list(product([0, 1, 2, np.nan], repeat=2)), np.float32)


def run_self_test(ops: ArrayOps) -> bool:
    """Return whether the kernels predict as NumPy does."""
    trees, rows = create_self_test_case()
    actual = CudaPredictor(ops, trees).predict_mean(ops.to_device(rows), ThreadPool(1))
    expected = ArrayApiPredictor(trees).predict_mean(rows, ThreadPool(1))
    return np.array_equal(ops.to_host(actual), expected)
