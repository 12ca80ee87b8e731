"""Append-only storage for nodes during growth."""

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.growth.node_order import order_nodes
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import NODE_INDEX_BITS, UNNUMBERED, Subtrees, UnorderedNodes
from xptree.ranges import compute_offsets


class NodeStore:
    """Siblings have consecutive ids. The last record added for an id replaces earlier ones.

    Complete subtrees are on the host, and only their roots have ids. Other nodes stay on the device.
    """

    def __init__(self, ops: ArrayOps) -> None:
        self._ops, self._id_count = ops, 0
        self._numbered: list[tuple[Array, Nodes]] = []
        self._subtrees: list[Nodes] = []
        self._subtree_roots: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []
        self._replacements: list[tuple[int, NDArray[np.int64], NDArray[np.int64]]] = []

    def reserve(self, count: int) -> int:
        """Return the first of `count` new ids."""
        self._id_count += count
        return self._id_count - count

    def add(self, node_ids: Array, nodes: Nodes) -> None:
        self._numbered.append((node_ids, nodes))

    def add_splits(self, node_ids: Array, nodes: Nodes) -> int:
        """Return the id of the first child."""
        offsets = self._ops.compute_offsets(nodes.records["n_children"])
        first_child_id = self.reserve(int(offsets[-1]))
        nodes.records["first_child"] = offsets[:-1] + first_child_id
        self.add(node_ids, nodes)
        return first_child_id

    def add_subtrees(self, node_ids: NDArray[np.int64], results: list[Subtrees]) -> None:
        first_chunk = len(self._subtrees)
        for nodes, roots, root_ids, parent_result in results:
            locations = roots + (len(self._subtrees) << NODE_INDEX_BITS)
            if parent_result < 0:
                self._subtree_roots.append((node_ids[root_ids], locations))
            else:
                self._replacements.append((first_chunk + parent_result, root_ids, locations))
            self._subtrees.append(nodes)

    def close(self, n_trees: int) -> UnorderedNodes:
        """Move the nodes to the host and release them. The first `n_trees` ids are roots."""
        is_on_device = self._ops is not HOST_OPS and self._numbered
        numbered = [self._download_nodes()] if is_on_device else self._numbered
        chunks, locations = self._subtrees, np.empty(self._id_count, np.int64)
        first_ids = [UNNUMBERED] * len(chunks) + [0] * len(numbered)
        for node_ids, nodes in numbered:
            locations[node_ids] = np.arange(len(node_ids)) + (len(chunks) << NODE_INDEX_BITS)
            chunks.append(nodes)
        for node_ids, root_locations in self._subtree_roots:
            locations[node_ids] = root_locations
        self._numbered, self._subtrees = [], []
        return UnorderedNodes(chunks, first_ids, locations, self._replacements, n_trees)

    def _download_nodes(self) -> tuple[NDArray[np.int64], Nodes]:
        """Copy only the last record of each id to the host."""
        ops = self._ops
        id_chunks, node_chunks = zip(*self._numbered, strict=True)
        all_ids = ops.xp.concat(id_chunks)
        last_indices = ops.scatter_max(all_ids, ops.as_float64(ops.arange(all_ids.shape[0])), self._id_count)
        node_ids = ops.nonzero(last_indices >= 0)
        nodes = Nodes.join(node_chunks).select(ops.as_int64(ops.xp.take(last_indices, node_ids)))
        return ops.to_host(node_ids), nodes.to_host()

    def to_subtrees(self, n_trees: int) -> Subtrees:
        """Return the trees in the form that another store's `add_subtrees` takes."""
        chunks, order, n_children, *_, offsets = order_nodes(self.close(n_trees), None)
        nodes = Nodes.join(chunks).select(order)
        root_counts = np.repeat(np.arange(1, n_trees + 1), np.diff(offsets))
        nodes.records["first_child"] = compute_offsets(n_children)[:-1] + root_counts
        return Subtrees(nodes, offsets[:-1], np.arange(n_trees))
