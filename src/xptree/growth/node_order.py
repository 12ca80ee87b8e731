"""Sorts stored nodes by tree, and breadth-first within each tree."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.kernels.nodes import Nodes
from xptree.kernels.types import NODE_INDEX_BITS, UNNUMBERED, UnorderedNodes
from xptree.ranges import compute_offsets, expand_ranges

MAX_COPIED_NODES = 8192
"""Consecutive chunks of up to this many nodes are concatenated."""


class OrderedNodes(NamedTuple):
    chunks: list[Nodes]
    order: NDArray[np.int64]
    """Each node's index in the concatenated `chunks`."""
    n_children: NDArray[np.int32]
    is_empty: NDArray[np.bool_] | None
    """Marks empty leaves, for which `order` has the parent's index."""
    depths: NDArray[np.int64]
    tree_offsets: NDArray[np.int64]


def order_nodes(unordered: UnorderedNodes, n_categories: NDArray[np.int32] | None) -> OrderedNodes:
    """If `n_categories` is given, add the empty leaves of multiway splits."""
    n_trees, chunks = unordered.n_trees, _join_small_chunks(unordered.chunks)
    index_by_id, first_ids = _resolve_ids(unordered)

    def join_field(name: str) -> NDArray[Any]:
        return np.concatenate([chunk.records[name] for chunk in chunks])

    first_child, n_children = join_field("first_child") + first_ids, join_field("n_children")
    if n_categories is not None:
        n_listed = join_field("n_categories")
        has_empty_leaf = (n_listed > 0) & (n_listed < n_categories[join_field("feature")])
        n_children += has_empty_leaf
    nodes, trees, is_empty = [index_by_id[:n_trees]], [np.arange(n_trees)], [np.zeros(n_trees, bool)]
    while (sizes := n_children[parents := nodes[-1]] * ~is_empty[-1]).any():
        nodes.append(index_by_id.take(expand_ranges(first_child[parents], sizes), mode="clip"))
        is_empty.append(np.zeros(len(nodes[-1]), bool))
        if n_trees > 1:
            trees.append(np.repeat(trees[-1], sizes))
        if n_categories is not None:
            is_extended = has_empty_leaf[parents] & (sizes > 0)
            last = np.cumsum(sizes)[is_extended] - 1
            nodes[-1][last], is_empty[-1][last] = parents[is_extended], True
    order, empty = np.concatenate(nodes), np.concatenate(is_empty)
    depths, sizes = np.repeat(np.arange(len(nodes)), [len(level) for level in nodes]), np.array([len(order)])
    if n_trees > 1:
        tree = np.concatenate(trees).astype(np.min_scalar_type(n_trees))
        by_tree, sizes = np.argsort(tree, stable=True), np.bincount(tree)
        order, empty, depths = order[by_tree], empty[by_tree], depths[by_tree]
    n_children = n_children[order] * ~empty
    empty_mask = empty if empty.any() else None
    return OrderedNodes(chunks, order, n_children, empty_mask, depths, compute_offsets(sizes))


def _resolve_ids(unordered: UnorderedNodes) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each id's index in the concatenated chunks, and each node's offset for ``first_child``."""
    sizes = np.array([len(chunk.records) for chunk in unordered.chunks])
    starts, first_ids = compute_offsets(sizes), np.array(unordered.first_ids)

    def flatten(locations: NDArray[np.int64]) -> Any:
        return starts[locations >> NODE_INDEX_BITS] + (locations & ((1 << NODE_INDEX_BITS) - 1))

    index_by_id = flatten(unordered.locations)
    if UNNUMBERED in unordered.first_ids:
        indices = np.arange(starts[-1])
        for chunk, nodes, locations in unordered.replacements:
            indices[starts[chunk] + nodes] = flatten(locations)
        first_ids = np.where(first_ids == UNNUMBERED, len(index_by_id) + starts[:-1], first_ids)
        index_by_id = np.concatenate([index_by_id, indices])
    return index_by_id, np.repeat(first_ids, sizes)


def _join_small_chunks(chunks: list[Nodes]) -> list[Nodes]:
    runs = groupby(chunks, lambda chunk: id(chunk) if len(chunk.records) > MAX_COPIED_NODES else 0)
    return [Nodes.join(list(run)) for _, run in runs]
