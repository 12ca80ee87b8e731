"""From unordered nodes to the arrays of fitted trees, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.growth.node_order import OrderedNodes, order_nodes
from xptree.kernels.nodes import NODE, Nodes
from xptree.kernels.statistics import compute_statistics
from xptree.kernels.types import GrowthParameters, NumericSplits, TrainingData, TreeArrays, UnorderedNodes
from xptree.ranges import compute_offsets, expand_ranges
from xptree.threads import ThreadPool
from xptree.tree import ALL_BRANCHES, LEAF
from xptree.tree.model import compute_first_child

BLOCK_NODES = 16_384
"""The nodes converted at a time, so that their statistics stay in the cache."""
COPIED = "feature", "n_categories", "n_rows", "missing_branch", "first_category", "left_value", "right_value"


def build_tree_arrays(
    nodes: UnorderedNodes, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool
) -> TreeArrays:
    """See `Kernels.build_tree_arrays`."""
    ordered = order_nodes(nodes, data.n_categories if params.multiway else None)
    chunks, _, n_children, is_empty, depths, tree_offsets = ordered
    *copied, weight, value, impurity = _compute_fields(ordered, data, params, thread_pool)
    feature, n_categories, n_rows, missing_branch, first_category, left_value, right_value = copied
    if is_empty is not None:
        feature[is_empty] = LEAF
        for field in n_categories, n_rows, weight, impurity:
            field[is_empty] = 0
    numeric = np.flatnonzero((feature != LEAF) & (n_categories == 0))
    categorical = np.flatnonzero(n_categories)
    category_indices = expand_ranges(first_category[categorical], n_categories[categorical])
    categories = np.concatenate([chunk.categories for chunk in chunks])[category_indices].T.copy()
    first_child = compute_first_child(n_children)
    first_child -= np.repeat(first_child[tree_offsets[:-1]] - 1, np.diff(tree_offsets))
    if not params.multiway:
        # As in scikit-learn, unseen missing values go to the heavier child, or on a tie to the second.
        splits, siblings = np.flatnonzero(n_children), np.delete(weight, tree_offsets[:-1]).reshape(-1, 2)
        learned = missing_branch[splits]
        missing_branch[splits] = np.where(learned == ALL_BRANCHES, siblings[:, 1] >= siblings[:, 0], learned)
    missing_branch *= n_children > 0
    conditions = feature, np.full(len(feature), np.nan), n_children, first_child, missing_branch, n_categories
    return TreeArrays(
        [*conditions, *categories, n_rows, weight, value, impurity],
        tree_offsets,
        compute_offsets(n_categories[categorical])[np.searchsorted(categorical, tree_offsets)],
        NumericSplits(numeric, feature[numeric], left_value[numeric], right_value[numeric]),
        np.stack([np.bincount(depths), np.bincount(depths, n_rows).astype(np.int64)], axis=1),
    )


def _compute_fields(
    ordered: OrderedNodes, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool
) -> list[Any]:
    """Return the `COPIED` fields of all nodes, then their weights, values and impurities."""
    chunks, order, _, is_empty, _, _ = ordered
    size, width = len(order), params.value_width
    fields = [np.empty(size + 1, np.float64 if NODE[name].kind == "f" else np.int32) for name in COPIED]
    fields += [np.empty(size + 1), np.empty((size + 1, width)), np.empty(size + 1)]
    step = max(BLOCK_NODES // max(params.n_sums // 4, 1), 16)
    starts = compute_offsets(np.array([len(chunk.records) for chunk in chunks])).tolist()
    category_starts = compute_offsets(np.array([len(chunk.categories) for chunk in chunks])).tolist()
    # Chunks are read sequentially and scattered. Replaced nodes are written past the end.
    destinations = np.full(starts[-1], size)
    non_empty = np.arange(size) if is_empty is None else np.flatnonzero(~is_empty)
    destinations[order[non_empty]] = non_empty

    @np.errstate(invalid="ignore", divide="ignore")  # a replaced node has no sums
    def convert_block(block: tuple[int, int], _: int) -> None:
        index, start = block
        records, sums = chunks[index].records[start : start + step], chunks[index].sums[start : start + step]
        statistics = compute_statistics(Nodes(records, sums), params, data.weighted)
        columns = {name: records[name] for name in COPIED}
        columns["first_category"] = records["first_category"] + category_starts[index]
        columns["weight"], columns["value"] = statistics.dequantized_weight, statistics.dequantized_value
        columns["impurity"] = statistics.dequantized_impurity
        destination = destinations[starts[index] + start :][: len(records)]
        for field, values in zip(fields, columns.values(), strict=True):
            _view_rows(field)[destination] = _view_rows(np.ascontiguousarray(values, field.dtype))

    blocks = [
        (index, start) for index, chunk in enumerate(chunks) for start in range(0, len(chunk.records), step)
    ]
    thread_pool.map(convert_block, blocks, max(size // step, 1))
    if is_empty is not None:
        empty = np.flatnonzero(is_empty)
        for field in fields:
            field[empty] = field[destinations[order[empty]]]
    return [field[:size] for field in fields]


def _view_rows(array: NDArray[Any]) -> NDArray[Any]:
    """View each row as one element, which NumPy copies many times faster than a short row."""
    return array if array.ndim == 1 else array.view(f"V{array.itemsize * array.shape[1]}")[:, 0]
