"""Reduced-error pruning: keep only the splits that lower the validation loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats, slice_by_depth
from xptree.pruning.validation_loss import DEFAULT_LOSS, Loss, compute_leaf_losses, iterate_visit_batches
from xptree.tree import Tree


def prune_reduced_error(
    tree: Tree, X: Any, target: NDArray[Any], weights: Floats, loss: Loss = DEFAULT_LOSS
) -> Tree:
    """Collapse, bottom-up, each subtree whose root has no higher loss as a leaf, including unvisited ones.

    `X` is a dense or CSR matrix like `TrainingData.values`. Leaves keep their training statistics.
    """
    losses = np.zeros(tree.node_count)
    for visits in iterate_visit_batches(tree, X, extra_bytes=4 * target[:1].nbytes):
        losses += compute_leaf_losses(tree, visits, target, weights, loss)
    is_collapsed = np.zeros(tree.node_count, bool)
    for level in reversed(slice_by_depth(tree)):
        leaf_loss, subtree_loss = losses[level.parents], level.reduce(np.add, losses)
        prefers_leaf = leaf_loss <= subtree_loss * (1 + RELATIVE_TOLERANCE)
        is_collapsed[level.parents] = prefers_leaf
        losses[level.parents] = np.where(prefers_leaf, leaf_loss, subtree_loss)
    return tree.collapse(is_collapsed)
