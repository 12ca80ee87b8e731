"""Prediction for many trees at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from typing import Any

import numpy as np

from xptree.array_ops import Array, ArrayOps, get_array_ops, raise_allocator_thresholds
from xptree.backends.array_api.traversal import DeviceForest, traverse_trees, upload_trees
from xptree.threads import ThreadPool
from xptree.tree import Tree
from xptree.tree.model import check_matrix_shape
from xptree.tree.routing import Visits, iterate_visits_from

FIXED_POINT_SCALE = 2.0**60
"""Fractionally routed values are summed as integers, so that their order does not matter."""

Traversals = Iterator[tuple[DeviceForest, Array]]
"""Consecutive groups of trees, each with the result of `traverse_trees`."""


class ArrayApiPredictor:
    """See `Predictor` for the methods."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = trees
        self._uploaded: dict[Any, DeviceForest] = {}

    @cached_property
    def _min_feature_count(self) -> int:
        return max(tree.min_feature_count for tree in self._trees)

    def find_leaves(self, X: Array, thread_pool: ThreadPool) -> Array:
        return self._map_batches(_find_leaves, X, thread_pool)

    def predict_mean(self, X: Array, thread_pool: ThreadPool) -> Array:
        return self._map_batches(partial(_average_trees, len(self._trees)), X, thread_pool)

    def _map_batches(self, function: Callable[..., Array], X: Array, thread_pool: ThreadPool) -> Array:
        """Concatenate ``function(traversals, rows)`` over batches of the rows of `X`."""
        ops = get_array_ops(X)
        check_matrix_shape(X, self._min_feature_count)
        raise_allocator_thresholds()
        size = ops.batch_elements // 4
        if ops.is_asynchronous:
            per_row = max(len(self._trees) * self._trees[0].value.shape[1], X.shape[1])
            size = max(ops.batch_elements // per_row, 1)
        batches = [X[start : min(start + size, X.shape[0]), :] for start in range(0, X.shape[0], size)]
        # Threads take batches of rows if there are several, and otherwise groups of trees.
        tree_pool = thread_pool.make_serial() if len(batches) > 1 else thread_pool

        def run_batch(rows: Array, _: int) -> Array:
            return function(self._traverse_forests(ops, rows, tree_pool), rows)

        return ops.xp.concat(thread_pool.map(run_batch, batches))

    def _traverse_forests(self, ops: ArrayOps, X: Array, thread_pool: ThreadPool) -> Traversals:
        """Traverse all trees at once on a GPU, and groups that fit the cache on a CPU."""
        if ops.is_asynchronous:
            if (device := str(ops.device)) not in self._uploaded:
                self._uploaded[device] = upload_trees(ops, self._trees)
            yield self._uploaded[device], traverse_trees(self._uploaded[device], X)
            return

        def traverse_group(start: int, _: int) -> tuple[DeviceForest, Array]:
            forest = upload_trees(ops, self._trees[start : start + size])
            return forest, traverse_trees(forest, X)

        first = self._trees[0]
        tree_elements = max(X.shape[0] * max(first.value.shape[1] // 4, 2), first.node_count * 2)
        size = max(ops.batch_elements // tree_elements, 1)
        for starts in batched(range(0, len(self._trees), size), thread_pool.size):
            yield from thread_pool.map(traverse_group, starts)


def _average_trees(tree_count: int, traversals: Traversals, X: Array) -> Array:
    """Return the mean of the trees' predictions, added in tree order."""
    sums = None
    for forest, nodes in traversals:
        values = forest.ops.take(forest.value, nodes, axis=0)
        values = _route_fractions(forest, X, nodes, values, _average_leaves)
        for start in range(0, nodes.shape[0], X.shape[0]):
            tree_values = values[start : start + X.shape[0], :]
            sums = tree_values if sums is None else sums + tree_values
    return forest.ops.as_float64(sums) / tree_count


def _find_leaves(traversals: Traversals, X: Array) -> Array:
    xp, leaves = get_array_ops(X).xp, []
    for forest, nodes in traversals:
        nodes = _route_fractions(forest, X, nodes, nodes, _select_heaviest_leaves)
        leaves.append(xp.reshape(nodes, (-1, X.shape[0])) - forest.trees.roots[:, None])
    return xp.concat(leaves).T


def _route_fractions(forest: DeviceForest, X: Array, nodes: Array, results: Array, reduce: Any) -> Array:
    """Replace the `results` of traversals that stopped at an internal node by `reduce` of their leaves."""
    ops = forest.ops
    stopped = ops.nonzero(ops.xp.take(forest.trees.n_children, nodes) > 0)
    if not stopped.shape[0]:
        return results
    # The number of leaves is not known in advance, so a batch that reaches too many is halved.
    pending, reduced = [stopped], []
    while pending:
        ids = pending.pop()
        count = ids.shape[0]
        if visits := _visit_leaves(forest, X, nodes, ids):
            reduced.append(reduce(forest, visits, count))
        else:
            pending += [ids[count // 2 :], ids[: count // 2]]
    return ops.assign(results, stopped, ops.xp.concat(reduced))


def _visit_leaves(forest: DeviceForest, X: Array, nodes: Array, ids: Array) -> Visits | None:
    """Return the leaves that the traversals `ids` reach, or None if several exceed the memory budget."""
    ops, xp, chunks = forest.ops, forest.ops.xp, []
    capacity = max(ops.batch_elements, 1 << 22) // forest.value.shape[1]

    def read_values(indices: Array, feature: Array) -> Array:
        if not indices.shape[0]:  # Empty indices into a sparse X would return a sparse array.
            return ops.as_float64(indices)
        return ops.as_float64(X[xp.take(ids, indices) % X.shape[0], feature])

    for visits in iterate_visits_from(xp, forest.trees, read_values, xp.take(nodes, ids)):
        if visits.rows.shape[0] > capacity and ids.shape[0] > 1:
            return None
        leaves = ops.nonzero(xp.take(forest.trees.n_children, visits.nodes) == 0)
        chunks.append([xp.take(array, leaves) for array in visits])
        capacity -= leaves.shape[0]
    return Visits(*map(xp.concat, zip(*chunks, strict=True)))


def _select_heaviest_leaves(forest: DeviceForest, visits: Visits, count: int) -> Array:
    """Return, per traversal, the first of the leaves that receive its largest fraction."""
    ops, xp, (ids, nodes, fractions) = forest.ops, forest.ops.xp, visits
    is_max = fractions == xp.take(ops.scatter_max(ids, fractions, count), ids)
    return ops.as_int64(ops.scatter_min(ids, xp.where(is_max, ops.as_float64(nodes), np.inf), count))


def _average_leaves(forest: DeviceForest, visits: Visits, count: int) -> Array:
    ops, xp, (ids, nodes, fractions), width = forest.ops, forest.ops.xp, visits, forest.value.shape[1]
    scales = (fractions * FIXED_POINT_SCALE)[:, None]
    terms = ops.as_int64(xp.round(xp.take(forest.value, nodes, axis=0) * scales))
    indices = ops.flatten(ids[:, None] * width + ops.arange(width))
    sums = xp.reshape(ops.scatter_add(indices, ops.flatten(terms), count * width), (count, width))
    has_one_leaf = ops.scatter_add(ids, None, count) == 1
    exact = xp.take(forest.value, xp.where(has_one_leaf, ops.scatter_add(ids, nodes, count), 0), axis=0)
    return xp.where(has_one_leaf[:, None], exact, ops.as_float64(sums) / FIXED_POINT_SCALE)
