"""The routing rule, for any Array API library: which branch a value takes at a node."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.ranges import compute_offsets

if TYPE_CHECKING:
    from xptree.tree.model import Tree


ALL_BRANCHES = -1
"""Fractional routing: a row takes every branch, in proportion to the children's training weights."""

CATEGORY_BITS = 32


class Routes(NamedTuple):
    """The split conditions of nodes; see `Tree`."""

    threshold: Array
    missing_branch: Array
    other_branch: Array
    category_keys: Array
    """``node << CATEGORY_BITS | category`` for every listed category, ascending."""
    category_branch: Array


def pack_category_keys(category_counts: NDArray[Any], categories: NDArray[Any]) -> NDArray[np.int64]:
    node_keys = np.arange(len(category_counts)) << CATEGORY_BITS
    return np.asarray(node_keys.repeat(category_counts) | categories)


def route_values(xp: Any, routes: Routes, nodes: Array, values: Array) -> Array:
    """Return the int32 branch, or `ALL_BRANCHES`, of each value at its non-leaf node."""
    threshold = xp.take(routes.threshold, nodes)
    values = xp.astype(values, xp.float64, copy=False)
    branch = xp.astype(values > threshold, xp.int32)
    is_missing = xp.isnan(values)
    if n_keys := routes.category_keys.shape[0]:
        is_categorical = xp.isnan(threshold)
        category = xp.astype(xp.where(is_categorical & ~is_missing, values, 0.0), xp.int64)
        key = xp.astype(nodes, xp.int64) << CATEGORY_BITS | category
        index = xp.searchsorted(routes.category_keys[: n_keys - 1], key)
        is_listed = xp.take(routes.category_keys, index) == key
        listed, unlisted = xp.take(routes.category_branch, index), xp.take(routes.other_branch, nodes)
        branch = xp.where(is_categorical, xp.where(is_listed, listed, unlisted), branch)
    return xp.where(is_missing, xp.take(routes.missing_branch, nodes), branch)


def compute_branches(tree: "Tree", nodes: NDArray[Any], values: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(route_values(np, tree.routes, nodes, values))


class Visits(NamedTuple):
    """(row, node) pairs, with the fraction of the row that reaches the node."""

    rows: Array
    nodes: Array
    fractions: Array

    def select(self, mask: Array) -> "Visits":
        return Visits(*(array[mask] for array in self))


class JoinedTrees(NamedTuple):
    """The concatenated nodes of several trees. A leaf tests feature 0 and is its own child."""

    routes: Routes
    feature: Array
    first_child: Array
    n_children: Array
    weight: Array
    roots: Array


def join_trees(trees: "Sequence[Tree]") -> JoinedTrees:
    def join(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
        return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]

    sizes = np.array([tree.node_count for tree in trees])
    roots = compute_offsets(sizes)[:-1]
    routes = [
        tree.routes._replace(
            threshold=np.where(tree.n_children > 0, tree.threshold, np.inf),
            category_keys=tree.routes.category_keys + (root << CATEGORY_BITS),
        )
        for tree, root in zip(trees, roots, strict=True)
    ]
    feature, first_child, n_children, weight = (
        join([getattr(tree, name) for tree in trees])
        for name in ("feature", "first_child", "n_children", "weight")
    )
    return JoinedTrees(
        Routes(*map(join, zip(*routes, strict=True))),
        np.maximum(feature, 0, dtype=np.int64),
        np.where(n_children > 0, first_child + np.repeat(roots, sizes), np.arange(len(feature))),
        n_children,
        weight,
        roots,
    )


def iterate_node_visits(tree: "Tree", X: NDArray[Any]) -> Iterator[Visits]:
    """Yield the visits of the rows of the host matrix `X`, one depth at a time."""

    def get_values(rows: Array, feature: Array) -> Array:
        # With empty indices, a sparse X would return a sparse array.
        return X[rows, feature] if len(rows) else np.empty(0)

    return iterate_visits_from(np, join_trees([tree]), get_values, np.zeros(X.shape[0], np.int64))


def iterate_visits_from(
    xp: Any, trees: JoinedTrees, get_values: Callable[[Array, Array], Array], nodes: Array
) -> Iterator[Visits]:
    """Like `iterate_node_visits`, from any `nodes`. `get_values` takes row and feature indices."""
    rows = xp.arange(nodes.shape[0], device=nodes.device)
    fractions = xp.ones_like(rows, dtype=xp.float64)
    while rows.shape[0]:
        yield Visits(rows, nodes, fractions)
        kept = xp.nonzero(xp.take(trees.n_children, nodes) > 0)[0]
        rows, nodes, fractions = (xp.take(array, kept) for array in (rows, nodes, fractions))
        branch = route_values(xp, trees.routes, nodes, get_values(rows, xp.take(trees.feature, nodes)))
        children = xp.take(trees.first_child, nodes) + branch
        if bool(xp.any(branch == ALL_BRANCHES)):
            child_counts = xp.where(branch == ALL_BRANCHES, xp.take(trees.n_children, nodes), 1)
            source, offset = get_array_ops(nodes).expand_segments(child_counts)
            is_fractional = xp.take(branch, source) == ALL_BRANCHES
            children = xp.take(children, source) + xp.where(is_fractional, offset - ALL_BRANCHES, 0)
            ratio = xp.take(trees.weight, children) / xp.take(trees.weight, xp.take(nodes, source))
            rows, fractions = xp.take(rows, source), xp.take(fractions, source)
            fractions = fractions * xp.where(is_fractional, ratio, 1.0)
            kept = xp.nonzero(fractions > 0)[0]
            rows, children, fractions = (xp.take(array, kept) for array in (rows, children, fractions))
        nodes = children
