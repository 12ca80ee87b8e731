"""Writing the arrays of the fitted trees on the device, and copying them to the host once."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.backends.cuda.compiler.intrinsics import jit, maximum
from xptree.backends.cuda.compiler.launcher import Launcher, rawkernel
from xptree.backends.cuda.compiler.types import Boolean, Float64Array, Int32, Int32Array, Int64Array, Pointer
from xptree.backends.cuda.download import download_arrays
from xptree.backends.cuda.matrix import get_infinity, get_nan
from xptree.backends.cuda.partition import Condition
from xptree.backends.cuda.state import BinEdges
from xptree.backends.cuda.warp import get_thread_index
from xptree.kernels.types import NumericSplits, TreeArrays
from xptree.ranges import compute_offsets
from xptree.table.midpoint import DECIMAL_SCALES, are_close, compute_midpoint, find_scale_index
from xptree.tree import ALL_BRANCHES, LEAF
from xptree.tree.model import CATEGORY_FIELDS, FIELDS


class StoredLevel(NamedTuple):
    """The arrays of one depth that are kept until the trees are complete."""

    node_count: Int32
    tree_offsets: Int32Array
    tree_indices: Int32Array
    sizes: Int32Array
    weights: Float64Array
    impurities: Float64Array
    values: Float64Array
    has_splits: Boolean = False
    split_offsets: Int32Array = None
    conditions: Annotated[Any, Pointer(Condition)] = None
    category_branches: Int32Array = None


class NodeNumbering(NamedTuple):
    """Node ``i`` of a level has the index ``i + shifts[depth * tree_count + tree]`` in the batch."""

    tree_count: Int32
    shifts: Int64Array
    tree_starts: Int64Array

    def get_index(self, depth: Any, tree_index: Any, node_index: Any) -> Any:
        return self.shifts[np.int64(depth) * self.tree_count + tree_index] + node_index


class TreeBuffers(NamedTuple):
    """The fields of `Tree` with an element per node, for all trees of a batch."""

    value_width: Int32
    feature: Int32Array
    threshold: Float64Array
    n_children: Int32Array
    first_child: Int32Array
    missing_branch: Int32Array
    n_rows: Int32Array
    weight: Float64Array
    value: Float64Array
    impurity: Float64Array
    has_categories: Boolean
    n_levels: Int32Array


class NumericSplitList(NamedTuple):
    """The fields of `NumericSplits`, in any order of the nodes."""

    lists_all: Boolean
    """If not set, only the splits between close neighbors are listed."""
    size: Int32Array
    nodes: Int64Array
    feature: Int32Array
    left_value: Float64Array
    right_value: Float64Array


def compute_threshold(condition: Condition, edges: BinEdges, scales: Any) -> Any:
    """See `table.compute_midpoints` and `growth.thresholds.bind_edge_thresholds`."""
    if condition.right_value != condition.right_value:
        return get_infinity()
    if edges.is_used:
        edge_index = np.int32(maximum(condition.left_value + condition.right_value - 1, 0)) >> 1
        return edges.values[edges.offsets[condition.feature] + edge_index]
    scale = scales[find_scale_index(condition.left_value, condition.right_value)]
    return compute_midpoint(condition.left_value, condition.right_value, scale)


@rawkernel(256)
def write_tree_arrays(
    level: StoredLevel,
    depth: Int32,
    child_weights: Float64Array,
    numbering: NodeNumbering,
    edges: BinEdges,
    scales: Float64Array,
    output: TreeBuffers,
    numeric_splits: NumericSplitList,
) -> None:
    node_index = get_thread_index()
    if node_index >= level.node_count:
        return
    tree_index = level.tree_indices[node_index]
    index = numbering.get_index(depth, tree_index, node_index)
    output.n_rows[index] = level.sizes[node_index]
    output.weight[index] = level.weights[node_index]
    output.impurity[index] = level.impurities[node_index]
    width = output.value_width
    for column in range(width):
        output.value[index * width + column] = level.values[node_index * width + column]
    split_index = level.split_offsets[node_index] if level.has_splits else 0
    is_split = level.split_offsets[node_index + 1] > split_index if level.has_splits else False
    first_child = numbering.get_index(depth + 1, tree_index, 2 * split_index)
    output.first_child[index] = np.int32(first_child - numbering.tree_starts[tree_index])
    output.n_children[index] = 2 * np.int32(is_split)
    condition = Condition(LEAF, 0, 0, 0, get_nan(), get_nan())
    if is_split:
        condition = level.conditions[split_index]
    missing_branch = condition.missing_branch
    if missing_branch == ALL_BRANCHES:
        missing_branch = np.int32(child_weights[2 * split_index + 1] >= child_weights[2 * split_index])
    threshold = get_nan()
    if is_split & (condition.category_count == 0):
        threshold = compute_threshold(condition, edges, scales)
        if numeric_splits.lists_all | are_close(condition.left_value, condition.right_value):
            list_index = jit.atomic_add(numeric_splits.size, 0, 1)
            numeric_splits.nodes[list_index] = index
            numeric_splits.feature[list_index] = condition.feature
            numeric_splits.left_value[list_index] = condition.left_value
            numeric_splits.right_value[list_index] = condition.right_value
    output.feature[index] = condition.feature
    output.threshold[index] = threshold
    output.missing_branch[index] = missing_branch
    if output.has_categories:
        output.n_levels[index] = condition.category_count


@rawkernel(128)
def write_categories(
    level: StoredLevel,
    depth: Int32,
    numbering: NodeNumbering,
    category_stops: Int64Array,
    categories: Int32Array,
    branches: Int32Array,
) -> None:
    node_index = get_thread_index()
    if node_index < level.node_count:
        split_index = level.split_offsets[node_index]
        if level.split_offsets[node_index + 1] > split_index:
            condition = level.conditions[split_index]
            stop = category_stops[numbering.get_index(depth, level.tree_indices[node_index], node_index)]
            for offset in range(condition.category_count):
                listed = level.category_branches[condition.first_category + offset]
                categories[stop - condition.category_count + offset] = listed >> 1
                branches[stop - condition.category_count + offset] = listed & 1


def _number_nodes(
    launcher: Launcher, levels: Sequence[StoredLevel]
) -> tuple[NodeNumbering, NDArray[np.int64]]:
    """Return the numbering, and on the host the first node of each tree and the end of the last."""
    ops = launcher.ops
    offsets = ops.to_host(ops.xp.concat([level.tree_offsets for level in levels])).reshape(len(levels), -1)
    offsets = np.vstack([offsets, np.zeros_like(offsets[0])]).astype(np.int64)
    node_counts = np.diff(offsets, axis=1)
    tree_starts = compute_offsets(node_counts.sum(axis=0))
    shifts = tree_starts[:-1] + node_counts.cumsum(axis=0) - node_counts - offsets[:, :-1]
    return NodeNumbering(len(tree_starts) - 1, ops.to_device(shifts), ops.to_device(tree_starts)), tree_starts


def _list_categories(
    launcher: Launcher, levels: Sequence[StoredLevel], numbering: NodeNumbering, category_counts: Array
) -> dict[str, NDArray[np.int32]]:
    """Return the `CATEGORY_FIELDS` of all trees."""
    xp, inner_levels = launcher.ops.xp, [level for level in levels if level.has_splits]
    listed_count = sum(level.category_branches.shape[0] for level in inner_levels)
    outputs = [launcher.allocate(np.int32, listed_count) for _ in CATEGORY_FIELDS]
    stops = xp.cumulative_sum(category_counts, dtype=xp.int64)
    for depth, level in enumerate(inner_levels):
        launcher.launch(write_categories, level.node_count, level, depth, numbering, stops, *outputs)
    return dict(zip(CATEGORY_FIELDS, download_arrays(launcher.ops, outputs), strict=True))


def build_tree_arrays(
    launcher: Launcher,
    levels: Sequence[StoredLevel],
    entry_counts: Sequence[int],
    edges: BinEdges,
    needs_neighbors: bool,
) -> TreeArrays:
    """`entry_counts` holds the number of entries at each depth below the roots."""
    ops, allocate = launcher.ops, launcher.allocate
    numbering, tree_starts = _number_nodes(launcher, levels)
    node_count, value_width = int(tree_starts[-1]), levels[0].values.shape[0] // levels[0].node_count
    has_categories = any(level.has_splits and level.category_branches.shape[0] for level in levels)
    output = launcher.allocate_record(
        TreeBuffers,
        node_count,
        value_width=value_width,
        value=allocate(np.float64, node_count * value_width),
        has_categories=has_categories,
        n_levels=allocate(np.int32, node_count) if has_categories else None,
    )
    split_list = launcher.allocate_record(
        NumericSplitList, node_count // 2, lists_all=needs_neighbors, size=allocate(np.int32, 1, zeroed=True)
    )
    scales = ops.to_device(DECIMAL_SCALES)
    for depth, level in enumerate(levels):
        child_weights = levels[depth + 1].weights if level.has_splits else None
        inputs = level, depth, child_weights, numbering, edges, scales
        launcher.launch(write_tree_arrays, level.node_count, *inputs, output, split_list)
    names = [name for name in FIELDS if getattr(output, name, None) is not None]
    fields = dict(zip(names, download_arrays(ops, [getattr(output, name) for name in names]), strict=True))
    fields["value"] = fields["value"].reshape(node_count, value_width)
    if has_categories:
        fields |= _list_categories(launcher, levels, numbering, output.n_levels)
        category_counts = np.add.reduceat(fields["n_levels"], tree_starts[:-1], dtype=np.int64)
    else:
        fields |= {name: np.empty(0, np.int32) for name in CATEGORY_FIELDS}
        fields["n_levels"], category_counts = np.zeros(node_count, np.int32), np.zeros_like(tree_starts[1:])
    split_count = int(ops.to_host(split_list.size)[0])
    numeric_splits = NumericSplits(*download_arrays(ops, [field[:split_count] for field in split_list[2:]]))
    row_counts = [int(fields["n_rows"][tree_starts[:-1]].sum()), *entry_counts]
    depth_counts = np.array([[level.node_count for level in levels], row_counts], np.int64).T
    arrays = [fields[name] for name in FIELDS]
    return TreeArrays(arrays, tree_starts, compute_offsets(category_counts), numeric_splits, depth_counts)
