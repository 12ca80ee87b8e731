"""Minimal cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

A tree costs the weighted impurity of its leaves, plus alpha for each leaf that holds training rows. The
cheapest subtrees for increasing alpha are nested, so one number per node describes them all: its *collapse
alpha*, from which it no longer splits. One bottom-up pass computes it, without weakest-link searches.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats, Indices, compute_preorder, slice_by_depth
from xptree.pruning.validation_loss import DEFAULT_LOSS, Loss, compute_leaf_losses, iterate_visit_batches
from xptree.tree import LEAF, Tree
from xptree.tree.routing import Visits


def compute_pruning_path(tree: Tree) -> tuple[Floats, Floats]:
    """Return the alpha of each pruning step and the total leaf impurity after it, as in scikit-learn.

    The first step is the unpruned tree, at 0. Each other step removes one subtree, so tied alphas repeat.
    """
    alphas, parent = _compute_collapse_alphas(tree), tree.parent
    is_split = tree.feature != LEAF
    is_step = is_split & (alphas < alphas[parent])
    is_step[0] = is_split[0]
    removed_by = np.arange(tree.node_count)
    for level in slice_by_depth(tree):
        children = level.children
        inherited = level.broadcast(removed_by[level.parents])
        removed_by[children] = np.where(is_step[children], removed_by[children], inherited)
    increase = np.bincount(removed_by, tree.gains, tree.node_count)
    steps = np.flatnonzero(is_step)
    steps = steps[np.lexsort((compute_preorder(tree)[steps], alphas[steps]))]
    return np.append(0.0, alphas[steps]), np.append(tree.costs[~is_split].sum(), increase[steps]).cumsum()


def prune_cost_complexity(tree: Tree, alpha: float) -> Tree:
    """Return the smallest minimum-cost subtree at `alpha`. As in scikit-learn, 0 prunes nothing."""
    return tree.collapse(_compute_collapse_alphas(tree) <= _add_tolerance(alpha)) if alpha > 0 else tree


def iterate_pruned_trees(tree: Tree, alphas: Floats) -> Iterator[Tree]:
    """Yield ``prune_cost_complexity(tree, alpha)`` for each alpha."""
    collapse_alphas = _compute_collapse_alphas(tree)
    return (tree.collapse(collapse_alphas <= limit) for limit in _add_tolerance(alphas))


def list_candidate_alphas(tree: Tree) -> Floats:
    """Return an alpha per step of the pruning path: the geometric mean of its interval, as in CART."""
    steps = np.unique(compute_pruning_path(tree)[0])
    return np.append(np.sqrt(steps[:-1]) * np.sqrt(steps[1:]), 2 * steps[-1])


def compute_validation_losses(
    tree: Tree, X: Any, target: NDArray[Any], weights: Floats, alphas: Floats, loss: Loss = DEFAULT_LOSS
) -> Floats:
    """Return the validation loss of ``prune_cost_complexity(tree, alpha)`` for each alpha, in one pass.

    `X` is a dense or CSR matrix like `TrainingData.values`, and `alphas` may be in any order. A fractionally
    routed row is scored on its combined prediction.
    """
    limits, inverse = np.unique(_add_tolerance(alphas), return_inverse=True)
    # A node is a leaf of the pruned tree for limits[start:stop].
    start = np.searchsorted(limits, _compute_collapse_alphas(tree))
    stop = np.append(len(limits), start[tree.parent[1:]])
    can_be_leaf = start < stop
    n_changes = len(limits) + 1
    leaf_losses, changes = np.zeros(tree.node_count), np.zeros(n_changes)
    for visits in iterate_visit_batches(tree, X, extra_bytes=4 * tree.value[0].nbytes):
        is_used, is_fractional = can_be_leaf[visits.nodes], np.zeros(X.shape[0], bool)
        is_fractional[visits.rows[visits.fractions < 1]] = True
        is_single = ~is_fractional[visits.rows]
        leaf_losses += compute_leaf_losses(tree, visits.select(is_used & is_single), target, weights, loss)
        if not is_single.all():
            rows, steps, value = _list_value_changes(tree, visits.select(is_used & ~is_single), start, stop)
            # A row's last step lies past all alphas, and must not carry over to the next row.
            row_losses = loss.compute(value, np.arange(len(value)), target[rows], weights[rows])
            row_losses[steps == len(limits)] = 0
            changes += np.bincount(steps, np.diff(row_losses, prepend=0), n_changes)
    changes += np.bincount(start, leaf_losses, n_changes) - np.bincount(stop, leaf_losses, n_changes)
    return np.asarray(np.maximum(changes.cumsum(), 0)[inverse])


def _list_value_changes(
    tree: Tree, visits: Visits, start: Indices, stop: Indices
) -> tuple[Indices, Indices, Floats]:
    """Return the sorted rows and alpha indices at which a combined prediction changes, and its new value."""
    terms = visits.fractions[:, None] * tree.value[visits.nodes]
    # On this grid the cumulative sum is exact, so removed leaves leave no residue that breaks ties.
    grid = 4 * np.spacing(np.abs(tree.value).max())
    terms = np.rint(terms / grid) * grid
    rows, steps = np.tile(visits.rows, 2), np.append(stop[visits.nodes], start[visits.nodes])
    keys = rows * (stop[0] + 1) + steps
    order = np.argsort(keys, kind="stable")
    last = np.flatnonzero(np.diff(keys[order], append=-1))
    value = np.concatenate([-terms, terms])[order].cumsum(axis=0)[last]
    return rows[order[last]], steps[order[last]], value


def _add_tolerance(alpha: float | Floats) -> Floats:
    """Return the largest collapse alpha that `alpha` prunes, allowing for rounding."""
    return np.where(alpha > 0, alpha * (1 + RELATIVE_TOLERANCE / 2), -1.0)


def _compute_collapse_alphas(tree: Tree) -> Floats:
    """Return each node's collapse alpha, which is at most its parent's; -inf at leaves."""
    levels, parent, gain = slice_by_depth(tree), tree.parent, tree.gains
    added_leaves = np.maximum(tree.sum_children(tree.weight > 0) - 1.0, 1.0)
    alphas = np.full(tree.node_count, -np.inf)
    parent_index = np.zeros(tree.node_count, np.int64)
    # A link is a split with the descendants that collapse together with it. Unmerged links have a lower alpha
    # than all nodes up to the current depth, at which `ancestors` holds their ancestor.
    links = ancestors = np.zeros(0, np.int64)
    for level in reversed(levels):
        parents = level.parents
        parent_index[parents] = np.arange(len(parents))
        ancestors = parent[ancestors]
        link_parents, link_alphas = parent_index[ancestors], alphas[links]
        split_gain, split_leaves = gain[parents], added_leaves[parents]
        alpha = split_gain / split_leaves
        # Newton's method for the maximum mean gain: each iteration drops the links below the current mean.
        merged = np.flatnonzero(link_alphas >= alpha[link_parents])
        while True:
            members, groups = links[merged], link_parents[merged]
            gain[parents] = split_gain + np.bincount(groups, gain[members], len(parents))
            added_leaves[parents] = split_leaves + np.bincount(groups, added_leaves[members], len(parents))
            alpha = gain[parents] / added_leaves[parents]
            is_kept = link_alphas[merged] >= alpha[groups]
            if is_kept.all():
                break
            merged = merged[is_kept]
        alphas[parents] = alpha
        links = np.concatenate([np.delete(links, merged), parents])
        ancestors = np.concatenate([np.delete(ancestors, merged), parents])
    for level in levels:
        alphas[level.children] = np.minimum(alphas[level.children], level.broadcast(alphas[level.parents]))
    is_split = tree.feature != LEAF
    alphas[is_split] = _merge_ties(alphas[is_split])
    return alphas


def _merge_ties(alphas: Floats) -> Floats:
    """Replace alphas that differ only by rounding with their minimum."""
    distinct, inverse = np.unique(alphas, return_inverse=True)
    is_first = np.diff(distinct, prepend=-np.inf) > distinct * RELATIVE_TOLERANCE
    return np.asarray(distinct[is_first][is_first.cumsum() - 1][inverse])
