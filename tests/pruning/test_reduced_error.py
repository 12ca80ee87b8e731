"""Reduced-error pruning, against a reference implementation."""

import numpy as np
import pytest

from support.random_trees import (
    Node,
    assert_close_tree,
    compute_node_fractions,
    make_chain_tree,
    make_split,
    to_tree,
)
from support.reference_pruning import make_random_training_data
from xptree.pruning import validation_loss
from xptree.pruning.reduced_error import prune_reduced_error


@pytest.mark.parametrize("seed", range(6))
def test_matches_reference(seed, monkeypatch):
    monkeypatch.setattr(validation_loss, "BATCH_BYTES", 1 << 14)
    training, rng = make_random_training_data(seed)
    tree = training.tree(training.grow_at_random(rng, depth=5))
    validation, _ = make_random_training_data(seed + 6, n_rows=150, missing=0.3)
    validation.labels[::20] = -1
    loss, is_collapsed = np.zeros(tree.node_count), np.zeros(tree.node_count, bool)
    for row, label, weight in zip(validation.X, validation.labels, validation.weights, strict=True):
        for node, fraction in compute_node_fractions(tree, row).items():
            loss[node] += weight * fraction * (tree.value[node].argmax() != label)
    for node in np.flatnonzero(tree.n_children)[::-1]:
        subtree_loss = loss[tree.parent == node].sum()
        is_collapsed[node], loss[node] = loss[node] <= subtree_loss + 1e-9, min(loss[node], subtree_loss)
    pruned = prune_reduced_error(tree, validation.X, validation.labels, validation.weights)
    assert 1 < pruned.node_count < tree.node_count
    assert_close_tree(pruned, tree.collapse(is_collapsed))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1, 1e12)])
def test_squared_error_is_scale_free_and_prunes_unvisited_subtrees(scale, offset):
    def make_pair(threshold, *means):
        return make_split(0, threshold, [Node([1], mean=mean * scale + offset) for mean in means], 0)

    tree = to_tree(
        make_split(
            0,
            1.5,
            [make_pair(0.5, 0, 2), make_split(0, 3.5, [make_pair(2.5, 10, 12), make_pair(4.5, 20, 22)], 0)],
            0,
        )
    )
    target = np.array([0.0, 2, 12, 10]) * scale + offset
    pruned = prune_reduced_error(tree, np.arange(4.0)[:, None], target, np.ones(4))
    np.testing.assert_array_equal(pruned.threshold, [1.5, 0.5, 3.5] + [np.nan] * 4)


def test_deep_tree():
    tree, X, labels = make_chain_tree(3000, run=1)
    # Only the deepest split separates these two rows.
    assert_close_tree(prune_reduced_error(tree, X[-2:], labels[-2:], np.ones(2)), tree)
