"""Quantile regression forests (Meinshausen, 2006).

Each tree distributes a weight of 1 over the training rows in a query row's leaf, including out-of-bag rows.
The training targets, weighted by the mean over trees, estimate the conditional distribution.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from xptree.array_ops import HOST_OPS
from xptree.growth import Sample
from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree import Tree

BATCH_PAIRS = 1 << 20
"""(query row, training row) pairs per batch."""
WEIGHT_SCALE = 2.0**40
"""Weights are quantized so that cumulative sums are exact, and results do not depend on the batch."""


class LeafRows(NamedTuple):
    """The training rows in each leaf, identified by the rank of their target."""

    targets: NDArray[np.float64]
    weights: NDArray[np.float64]
    ranks: NDArray[np.int32]
    """Concatenated over all nodes of all trees."""
    offsets: NDArray[np.int64]
    """Each node's start in `ranks`."""
    roots: NDArray[np.int64]
    """Each tree's start in `offsets`."""


def collect_leaf_rows(
    trees: Sequence[Tree],
    all_leaves: Iterable[tuple[int, NDArray[Any]]],
    target: NDArray[Any],
    sample: Sample,
) -> LeafRows:
    """`all_leaves` gives each tree's index with the leaf of every training row, in any order of the trees."""
    order = np.argsort(target[sample.rows], kind="stable")
    rows, n_rows = sample.rows[order], len(order)
    ranks, sizes = np.empty((len(trees), n_rows), np.int32), {}
    for index, tree_leaves in all_leaves:
        leaves = tree_leaves[rows]
        ranks[index] = np.sort(leaves << 32 | np.arange(n_rows)) & 0xFFFFFFFF
        sizes[index] = np.bincount(leaves, minlength=trees[index].node_count)
    roots = compute_offsets([tree.node_count for tree in trees])[:-1]
    offsets = compute_offsets(np.concatenate([sizes[index] for index in range(len(trees))]))
    return LeafRows(target[rows], sample.row_weights[order], ranks.ravel(), offsets, roots)


def find_quantiles(leaf_rows: LeafRows, leaves: NDArray[Any], q: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (rows, len(q)) weighted quantiles of the targets, given the (rows, trees) `leaves`."""
    nodes = leaves + leaf_rows.roots
    n_pairs = (leaf_rows.offsets[nodes + 1] - leaf_rows.offsets[nodes]).sum(axis=1)
    if not n_pairs.all():
        raise ValueError("Some rows of X reach only leaves without rows from the last warm-started fit.")
    quantiles = np.empty((len(nodes), len(q)))
    for batch in HOST_OPS.split_into_batches(np.minimum(n_pairs, len(leaf_rows.targets)), BATCH_PAIRS):
        weights = _compute_row_weights(leaf_rows, nodes[batch])
        starts, stops = weights.indptr[:-1, None], weights.indptr[1:, None]
        cumulative = compute_offsets(np.rint(weights.data * WEIGHT_SCALE).astype(np.int64))
        # Allow a rounding error of 1 per weight.
        required = (q * (cumulative[stops] - cumulative[starts])).astype(np.int64) - (stops - starts)
        indices = np.clip(cumulative.searchsorted(cumulative[starts] + required) - 1, starts, stops - 1)
        quantiles[batch] = leaf_rows.targets[weights.indices[np.where(q == 1, stops - 1, indices)]]
    return quantiles


def _compute_row_weights(leaf_rows: LeafRows, nodes: NDArray[np.int64]) -> Any:
    """Return sparse (rows, ranks) weights with sorted indices."""
    n_rows, n_trees = nodes.shape
    leaves, leaf_indices = np.unique(nodes.ravel(), return_inverse=True)
    starts = leaf_rows.offsets[leaves]
    sizes = leaf_rows.offsets[leaves + 1] - starts
    ranks = leaf_rows.ranks[expand_ranges(starts, sizes)]
    segments, weights = np.repeat(np.arange(len(leaves)), sizes), leaf_rows.weights[ranks]
    fractions = weights / np.bincount(segments, weights)[segments]
    shape = len(leaves), len(leaf_rows.targets)
    leaf_weights = csr_array((fractions, ranks, compute_offsets(sizes)), shape)
    csr_arrays = np.full(nodes.size, 1 / n_trees), leaf_indices, np.arange(n_rows + 1) * n_trees
    product = csr_array(csr_arrays, shape=(n_rows, len(leaves))) @ leaf_weights
    product.sort_indices()
    return product
