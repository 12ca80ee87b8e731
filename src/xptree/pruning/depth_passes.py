"""Vectorized passes over a tree, one depth at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.ranges import compute_offsets
from xptree.tree import LEAF, Tree

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

RELATIVE_TOLERANCE = 2.0**-40
"""Relative differences up to this are ties: it covers the rounding in a sum of a million terms."""


class DepthSlice(NamedTuple):
    """The split nodes of one depth, and their children: all nodes of the next depth."""

    parents: Indices
    children: slice
    starts: Indices
    """The start of each parent's children within `children`."""
    n_children: NDArray[np.int32]

    def reduce(self, operation: np.ufunc, per_node: NDArray[Any]) -> NDArray[Any]:
        return operation.reduceat(per_node[self.children], self.starts)

    def broadcast(self, per_parent: NDArray[Any]) -> NDArray[Any]:
        return per_parent.repeat(self.n_children, axis=0)


def slice_by_depth(tree: Tree) -> list[DepthSlice]:
    """Return the slices from the root down."""
    splits, offsets = np.flatnonzero(tree.feature != LEAF), tree.depth_offsets
    first_child, n_children = tree.first_child[splits].astype(np.int64), tree.n_children[splits]
    bounds = splits.searchsorted(offsets).tolist()
    return [
        DepthSlice(splits[low:high], slice(start, stop), first_child[low:high] - start, n_children[low:high])
        for low, high, start, stop in zip(bounds, bounds[1:], offsets[1:], offsets[2:], strict=False)
    ]


def compute_preorder(tree: Tree) -> Indices:
    levels = slice_by_depth(tree)
    size = np.ones(tree.node_count, np.int64)
    for level in reversed(levels):
        size[level.parents] += level.reduce(np.add, size)
    rank = np.zeros_like(size)
    for level in levels:
        before = compute_offsets(size[level.children])[:-1]
        first = rank[level.parents] + 1 - before[level.starts]
        rank[level.children] = level.broadcast(first) + before
    return rank
