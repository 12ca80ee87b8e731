"""The entry points of C4.5 pruning."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import UseCompiled, call_array_function
from xptree.backends.variants import LOAD_SECONDS, Job
from xptree.pruning.c45.error_based import create_pruning_state, resume_pruning
from xptree.pruning.c45.mutable_tree import AddedLeaves, build_tree, create_mutable_tree, merge_added_leaves
from xptree.pruning.c45.sample_routing import NO_NODE, create_routing_buffers
from xptree.pruning.depth_passes import Floats, slice_by_depth
from xptree.tree import Tree

COLLAPSE_TOLERANCE = 1e-3
"""The training errors that a subtree must save to survive the collapse."""
INTERPRETED_VISITS_PER_SECOND = 60_000
"""A visit is a pair of a row and a node."""
ADDED_LEAVES_PER_CALL = 256


def collapse_non_improving(tree: Tree) -> Tree:
    """Collapse each subtree that does not reduce the misclassified training weight."""
    leaf_errors = tree.weight * (1 - tree.value.max(axis=1))
    subtree_errors = leaf_errors.copy()
    for level in reversed(slice_by_depth(tree)):
        subtree_errors[level.parents] = level.reduce(np.add, subtree_errors)
    return tree.collapse(subtree_errors >= leaf_errors - COLLAPSE_TOLERANCE)


def prune_error_based(
    grown: Tree,
    X: NDArray[Any],
    labels: NDArray[np.int32],
    weights: Floats,
    n_categories: NDArray[Any],
    confidence: float,
    raising: bool,
    use_compiled: UseCompiled = False,
) -> Tree:
    """Prune a collapsed C4.5 tree by pessimistic error estimates.

    `X`, `labels` and the positive `weights` are its training samples. `n_categories` is 0 for a numeric
    feature. A lower `confidence`, at most 0.5, prunes more. There is no Array API version, so a large
    tree may use compiled loops even if `use_compiled` is False. The result is the same.
    """
    if grown.node_count == 1:
        return grown
    tree = create_mutable_tree(grown)
    max_categories = int(n_categories[grown.feature[grown.n_levels > 0]].max(initial=0))
    samples, branches, cursor = create_routing_buffers(tree, X, labels, weights, max_categories)
    state = create_pruning_state(grown.node_count, confidence, raising)
    capacity = len(branches.sizes) + ADDED_LEAVES_PER_CALL
    split, category, n_rows = np.zeros((3, capacity), np.int64)
    added = AddedLeaves(split, category, n_rows, np.zeros((capacity, grown.value.shape[1])))
    expected_seconds = grown.n_rows.sum() / INTERPRETED_VISITS_PER_SECOND
    if isinstance(use_compiled, Job) or (not use_compiled and expected_seconds > LOAD_SECONDS):
        use_compiled = Job(expected_seconds)
    resume = partial(call_array_function, resume_pruning, use_compiled, X.dtype)
    node, history = 0, list[AddedLeaves]()
    while node != NO_NODE:
        node, n_added = resume(tree, samples, branches, cursor, state, added, node)
        history.append(AddedLeaves._make(array[:n_added].copy() for array in added))
    return build_tree(grown, tree, merge_added_leaves(history), n_categories)
