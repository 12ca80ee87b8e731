"""The losses of a tree's nodes on validation rows.

A `target` holds int32 class indices (-1 for a class unseen in training) or float64 values. With multiple
outputs it has one column per output, and the loss is their mean.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.pruning.depth_passes import Floats, Indices
from xptree.tree import Tree
from xptree.tree.outputs import ClassCounts, select_prediction, split_probabilities
from xptree.tree.routing import Visits, iterate_node_visits

BATCH_BYTES = 1 << 26
VISIT_BYTES = 64
"""A visit's row, node and fraction, and the arrays computed from them."""

type LossName = Literal["error", "brier", "log", "absolute"]


class Loss(NamedTuple):
    """A loss that is a sum over rows. ``"error"`` is the 0-1 loss of classes, or the squared error."""

    class_counts: ClassCounts = ()
    name: LossName = "error"

    def compute(self, value: Floats, indices: Indices, target: NDArray[Any], weights: Floats) -> Floats:
        """Return the weighted loss of each of ``value[indices]``. A float `target` is a regression."""
        target = target if target.ndim > 1 else target[:, None]
        if target.dtype.kind == "f":
            errors = value[indices] - target
            return np.asarray(
                weights * (np.abs(errors) if self.name == "absolute" else errors**2).mean(axis=1)
            )
        outputs = split_probabilities(value, self.class_counts or value.shape[1:])
        losses = (self._compute_class_losses(*pair, indices) for pair in zip(outputs, target.T, strict=True))
        return np.asarray(weights * (sum(losses) / len(outputs)))

    def _compute_class_losses(self, probabilities: Floats, labels: NDArray[Any], indices: Indices) -> Any:
        if self.name == "error":
            return select_prediction(probabilities, True)[indices] != labels
        correct = np.where(labels >= 0, probabilities[indices, labels], 0.0)
        # The clipping and the factor for two classes are scikit-learn's.
        if self.name == "log":
            return -np.log(np.maximum(correct, np.finfo(np.float64).eps))
        squared_errors = np.maximum((probabilities**2).sum(axis=1)[indices] - 2 * correct + 1, 0)
        return squared_errors / (2 if probabilities.shape[1] == 2 else 1)


DEFAULT_LOSS = Loss()


def iterate_visit_batches(tree: Tree, X: Any, extra_bytes: int) -> Iterator[Visits]:
    """Yield all visits of each batch of rows. The caller needs `extra_bytes` per visit.

    A fractionally routed row may visit any number of nodes, so an oversized batch is halved and retried.
    """
    limit = BATCH_BYTES // (VISIT_BYTES + extra_bytes)
    start, size = 0, max(limit // (tree.max_depth + 1), 1)
    while start < X.shape[0]:
        depth_visits, n_visits = [], 0
        for visits in iterate_node_visits(tree, X[start : start + size]):
            depth_visits.append(visits)
            n_visits += len(visits.rows)
            if n_visits > limit and size > 1:
                size //= 2
                break
        else:
            rows, nodes, fractions = map(np.concatenate, zip(*depth_visits, strict=True))
            yield Visits(rows + start, nodes, fractions)
            start += size
            size *= 2 if 4 * n_visits < limit else 1


def compute_leaf_losses(
    tree: Tree, visits: Visits, target: NDArray[Any], weights: Floats, loss: Loss
) -> Floats:
    """Return the loss that each node would have as a leaf, weighting each visit by its fraction."""
    rows, nodes, fractions = visits
    losses = loss.compute(tree.value, nodes, target[rows], weights[rows] * fractions)
    return np.bincount(nodes, losses, tree.node_count)
