"""Moving rows down many trees at a time. A *traversal* is one (tree, row) pair, numbered in that order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xptree.array_ops import Array, ArrayOps
from xptree.tree import ALL_BRANCHES, Tree
from xptree.tree.routing import CATEGORY_BITS, JoinedTrees, Routes, join_trees, route_values

COMPACTION_INTERVAL = 3
"""The levels between removals of finished traversals."""
TABLE_SLOTS_PER_TRAVERSAL = 32
"""Filling this many slots of a lookup table costs less than one traversal's binary searches."""

Router = Callable[[Array, Array], Array]
"""Maps nodes and float64 values to the next nodes. A leaf, and a node that needs fractional routing, stay."""


class DeviceForest(NamedTuple):
    """Concatenated trees on a device."""

    ops: ArrayOps
    trees: JoinedTrees
    value: Array
    depth: int


def upload_trees(ops: ArrayOps, trees: Sequence[Tree]) -> DeviceForest:
    routes, *arrays = join_trees(trees)
    joined = JoinedTrees(Routes(*map(ops.to_device, routes)), *map(ops.to_device, arrays))
    value = np.concatenate([tree.value for tree in trees]) if len(trees) > 1 else trees[0].value
    return DeviceForest(ops, joined, ops.to_device(value), max(tree.max_depth for tree in trees))


def traverse_trees(forest: DeviceForest, X: Array) -> Array:
    """Return the node at which each traversal reaches a leaf or needs fractional routing."""
    ops, xp, trees = forest.ops, forest.ops.xp, forest.trees
    zeros = ops.full(X.shape[0], 0) * trees.roots[:, None]
    rows, nodes = ops.flatten(zeros + ops.arange(X.shape[0])), ops.flatten(zeros + trees.roots[:, None])
    if ops.is_asynchronous:
        for _ in range(forest.depth):
            nodes = _route_values(forest, nodes, ops.as_float64(X[rows, ops.take(trees.feature, nodes)]))
        return nodes
    ids, results, route = ops.arange(nodes.shape[0]), nodes, _choose_router(forest, nodes.shape[0])
    for depth in range(1, forest.depth + 1):
        values = ops.as_float64(ops.gather_elements(X, rows, ops.take(trees.feature, nodes)))
        previous, threshold = nodes, ops.take(trees.routes.threshold, nodes)
        nodes, is_above = ops.take(trees.first_child, nodes), values > threshold
        nodes += ops.as_int64(is_above)
        # Both comparisons are false for a missing value, and for a categorical split's threshold of NaN.
        if (others := ops.nonzero(is_above == (values <= threshold))).shape[0]:
            nodes = ops.assign(nodes, others, route(ops.take(previous, others), ops.take(values, others)))
        if depth % COMPACTION_INTERVAL == 0 and 4 * int(xp.count_nonzero(nodes == previous)) > nodes.shape[0]:
            results, active = ops.assign(results, ids, nodes), ops.nonzero(nodes != previous)
            ids, rows, nodes = (ops.take(array, active) for array in (ids, rows, nodes))
            if not active.shape[0]:
                return results
    return ops.assign(results, ids, nodes) if ids.shape[0] < results.shape[0] else nodes


def _route_values(forest: DeviceForest, nodes: Array, values: Array) -> Array:
    return _follow_branches(forest, nodes, route_values(forest.ops.xp, forest.trees.routes, nodes, values))


def _follow_branches(forest: DeviceForest, nodes: Array, branches: Array) -> Array:
    children = forest.ops.take(forest.trees.first_child, nodes) + branches
    return forest.ops.xp.where(branches == ALL_BRANCHES, nodes, children)


def _choose_router(forest: DeviceForest, traversal_count: int) -> Router:
    """The result is for categories and missing values only. It uses a lookup table if that is cheap."""
    ops, xp, routes = forest.ops, forest.ops.xp, forest.trees.routes
    node_count, max_slots = routes.threshold.shape[0], TABLE_SLOTS_PER_TRAVERSAL * traversal_count
    if not routes.category_keys.shape[0] or 2 * node_count > max_slots:
        return partial(_route_values, forest)
    # A node has a slot for missing values, one per category up to the last listed, and one for the others.
    node, slot = routes.category_keys >> CATEGORY_BITS, (routes.category_keys & (1 << CATEGORY_BITS) - 1) + 1
    widths = ops.as_int64(xp.maximum(ops.scatter_max(node, ops.as_float64(slot), node_count), 0.0)) + 2
    offsets, all_nodes = ops.compute_offsets(widths), ops.arange(node_count)
    if (slot_count := int(offsets[-1])) > max_slots:
        return partial(_route_values, forest)
    table = ops.take(
        _follow_branches(forest, all_nodes, routes.other_branch), ops.segment_ids(widths, slot_count)
    )
    table = ops.assign(table, offsets[:-1], _follow_branches(forest, all_nodes, routes.missing_branch))
    table = ops.assign(
        table, ops.take(offsets, node) + slot, _follow_branches(forest, node, routes.category_branch)
    )
    last_slots = offsets[1:] - 1

    def look_up(nodes: Array, values: Array) -> Array:
        slots = ops.take(offsets, nodes) + ops.as_int64(xp.where(xp.isnan(values), 0.0, values + 1.0))
        return ops.take(table, xp.minimum(slots, ops.take(last_slots, nodes)))

    return look_up
