"""Decision paths, as sparse indicator matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from xptree.ranges import compute_offsets
from xptree.tree.model import Tree
from xptree.tree.routing import iterate_node_visits


def compute_depths(tree: Tree) -> NDArray[np.int64]:
    sizes = np.diff(tree.depth_offsets)
    return np.repeat(np.arange(len(sizes)), sizes)


def compute_leaf_paths(trees: Sequence[Tree], leaves: NDArray[np.int64]) -> Any:
    """Return a (rows, nodes of all trees) indicator of the (rows, trees) `leaves` and their ancestors."""
    roots = compute_offsets([tree.node_count for tree in trees])
    lengths = [compute_depths(tree)[leaves[:, index]] + 1 for index, tree in enumerate(trees)]
    offsets = compute_offsets(np.stack(lengths, axis=1).ravel())
    index_dtype = np.int32 if max(offsets[-1], roots[-1]) < 2**31 else np.int64
    indices = np.empty(offsets[-1], index_dtype)
    for index, tree in enumerate(trees):
        parent, nodes, positions = tree.parent, leaves[:, index], offsets[1 + index :: len(trees)] - 1
        while len(nodes):
            indices[positions] = nodes + roots[index]
            has_parent = nodes > 0
            nodes, positions = parent[nodes[has_parent]], positions[has_parent] - 1
    csr_arrays = np.ones(len(indices), np.intp), indices, offsets[:: len(trees)].astype(index_dtype)
    return csr_array(csr_arrays, shape=(len(leaves), roots[-1]))


def compute_fractional_paths(tree: Tree, X: Any) -> Any:
    """Return a (rows, nodes) indicator of every node that any fraction of a row of the host `X` reaches."""
    rows, nodes, _ = map(np.concatenate, zip(*iterate_node_visits(tree, X), strict=True))
    return csr_array((np.ones(len(rows), np.intp), (rows, nodes)), shape=(X.shape[0], tree.node_count))
