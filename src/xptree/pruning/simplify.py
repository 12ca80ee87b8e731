"""Removes the splits that change no predicted label."""

import numpy as np

from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats, Mask, slice_by_depth
from xptree.tree import ALL_BRANCHES, Tree
from xptree.tree.outputs import ClassCounts, select_prediction


def simplify_tree(tree: Tree, class_counts: ClassCounts = ()) -> Tree:
    """Collapse each subtree whose nodes all have the same prediction in every output.

    Collapsing changes probabilities, and a fractionally routed row sums those of several leaves. So below
    such a split, a subtree is collapsed only if its class is predicted regardless of the other leaves.
    """
    is_scalar = tree.value.shape[1] == 1
    predicted = select_prediction(tree.value, not is_scalar, class_counts).reshape(tree.node_count, -1)
    matches_parent = (predicted == predicted[tree.parent]).all(axis=1)
    is_uniform = np.ones(tree.node_count, bool)
    for level in reversed(slice_by_depth(tree)):
        is_uniform[level.parents] = level.reduce(np.logical_and, matches_parent)
        matches_parent[level.parents] &= is_uniform[level.parents]
    if not is_scalar and tree.has_fractional_routing:
        is_uniform &= _find_safe_merges(tree)
    return tree.collapse(is_uniform)


def _find_safe_merges(tree: Tree) -> Mask:
    """Return whether every row that reaches a uniform subtree, even fractionally, gets its class."""
    minima = _compute_margins(tree.value)
    for level in reversed(slice_by_depth(tree)):
        minima[level.parents] = np.minimum(minima[level.parents], level.reduce(np.minimum, minima))

    # A class whose margin at a node exceeds `required` is predicted overall. Margins are concave in the
    # probabilities, so the margin of a mixture is at least the mixture of the margins.
    required = np.zeros_like(minima)
    is_fractional = np.zeros(tree.node_count, bool)
    for level in slice_by_depth(tree):
        parents, children = level.parents, level.children
        routes_all = level.broadcast(tree.missing_branch[parents] == ALL_BRANCHES)
        is_fractional[children] = routes_all | level.broadcast(is_fractional[parents])
        fraction = (tree.weight[children] / level.broadcast(tree.weight[parents]))[:, None]
        margins = fraction * minima[children]
        siblings = level.broadcast(np.add.reduceat(margins, level.starts)) - margins
        inherited = level.broadcast(required[parents])
        # No margin exceeds 1, so both limits only prevent overflow.
        deficit = inherited + RELATIVE_TOLERANCE - siblings
        combined = np.minimum(deficit / np.maximum(fraction, RELATIVE_TOLERANCE**2), 2.0)
        required[children] = np.where(routes_all[:, None], np.maximum(inherited, combined), inherited)
    predicted = np.arange(tree.node_count), tree.value.argmax(axis=1)
    return np.asarray(~is_fractional | (minima[predicted] > required[predicted] + RELATIVE_TOLERANCE))


def _compute_margins(value: Floats) -> Floats:
    """Return each class's probability minus the maximum of the others."""
    second, first = np.partition(value, -2, axis=1)[:, -2:].T[:, :, None]
    return np.asarray(value - np.where(value == first, second, first))
