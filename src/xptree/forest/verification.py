"""Checks that a table matches a forest's training table, row for row."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.forest.bagging import Bagging, compute_target_checksum
from xptree.forest.out_of_bag import OobRowsFunction
from xptree.table import to_host
from xptree.tree import LEAF, Tree

CHECKED_TREES = 4
"""Per call of `fit`."""
MISMATCH_MESSAGE = (
    "Out-of-bag estimates need the training table, with its rows in the same order, but "
    "{} differs from the one that at least one tree was fitted on."
)

OobPredictFunction = Callable[[Sequence[Tree], OobRowsFunction], Array]
"""`sum_oob_predictions`, bound to the table to check."""


def check_training_rows(
    trees: Sequence[Tree], baggings: list[Bagging], target: Array, predict: OobPredictFunction
) -> None:
    """Raise unless `target` has its checksum, and the drawn rows fill the leaves as they did in the fit."""
    checksum, first_tree = compute_target_checksum(target), 0
    for bagging in baggings:
        if bagging.target_checksum not in (None, checksum):
            raise ValueError(MISMATCH_MESSAGE.format("y"))
        for offset in range(min(len(bagging.keys), CHECKED_TREES)):
            rows = get_array_ops(target).to_device(np.unique(bagging.draw_rows(offset)).astype(np.int64))
            if not _has_leaf_sizes(trees[first_tree + offset], rows, predict):
                raise ValueError(MISMATCH_MESSAGE.format("X"))
        first_tree += len(bagging.keys)


def _has_leaf_sizes(tree: Tree, rows: Array, predict: OobPredictFunction) -> bool:
    numbered_tree = replace(tree, value=np.arange(float(tree.node_count))[:, None])
    leaves, counts = to_host(predict([numbered_tree], lambda _: rows)).T
    sizes = np.bincount(leaves[counts > 0].astype(np.intp), minlength=tree.node_count)
    return np.array_equal(sizes, np.where(tree.feature == LEAF, tree.n_rows, 0))
