"""Feature contributions on the host. All backends add in one order: leaf to root, tree by tree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.tree import LEAF, Tree
from xptree.tree.routing import iterate_node_visits


class ArrayApiContributions(NamedTuple):
    trees: Sequence[Tree]
    outputs: slice

    def accumulate(self, leaves: NDArray[np.int64], out: NDArray[Any]) -> None:
        """Add the paths to the (rows, trees) `leaves` to the C-contiguous (rows, features, outputs) `out`."""
        for tree, nodes in zip(self.trees, leaves.T, strict=True):
            _add_paths(tree, self.outputs, np.arange(len(nodes)), nodes, np.ones(len(nodes)), out)


def compute_fractional_contributions(trees: Sequence[Tree], outputs: slice, X: NDArray[Any]) -> NDArray[Any]:
    """Weight the path to each leaf by the fraction of the row that reaches it."""
    out = np.zeros((*X.shape, outputs.stop - outputs.start))
    for tree in trees:
        rows, nodes, fractions = map(np.concatenate, zip(*iterate_node_visits(tree, X), strict=True))
        is_leaf = tree.feature[nodes] == LEAF
        _add_paths(tree, outputs, rows[is_leaf], nodes[is_leaf], fractions[is_leaf], out)
    return out


def _add_paths(tree: Tree, outputs: slice, rows: Any, nodes: Any, fractions: Any, out: NDArray[Any]) -> None:
    parent, value, (_, n_features, width) = tree.parent, tree.value[:, outputs], out.shape
    while (active := np.flatnonzero(nodes)).size:
        rows, nodes, fractions = rows[active], nodes[active], fractions[active]
        parents = parent[nodes]
        indices = ((rows * n_features + tree.feature[parents]) * width)[:, None] + np.arange(width)
        changes = (value[nodes] - value[parents]) * fractions[:, None]
        np.add.at(out.reshape(-1), indices.ravel(), changes.ravel())
        nodes = parents
