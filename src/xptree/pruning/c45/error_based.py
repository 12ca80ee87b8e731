"""Bottom-up error-based pruning, as loops that Numba can compile.

It compares three pessimistic error estimates for a node: as a subtree, as a leaf, and with the subtree of
its largest child *raised* to replace it. A raised subtree is pruned again with its new samples.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from xptree.kernels.constraints import C45_TOLERANCE
from xptree.pruning.c45.mutable_tree import AddedLeaves, MutableTree
from xptree.pruning.c45.sample_routing import (
    MISSING,
    NO_NODE,
    Branches,
    Cursor,
    Samples,
    count_rows,
    enter_child,
    exit_child,
    partition_samples,
    route_samples,
    sum_weights,
    swap_ranges,
)
from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats, Indices, Mask
from xptree.tree import LEAF

PRUNING_TOLERANCE = 0.1 + C45_TOLERANCE
"""The smaller tree is preferred unless it adds more estimated errors than this."""
ROWS_PER_CALL = 1 << 21
"""Compiled code cannot be interrupted, so it returns after routing about this many rows."""


class PruningState(NamedTuple):
    confidence: float
    z_score: float
    raising: bool
    errors: Floats
    """Per node, the errors of its pruned subtree; before that is pruned, those of its added leaves."""
    is_simple: Mask
    """Whether the subtree has no fractional routing and no added leaves."""
    largest_child: Indices
    """The child that may be raised, or `NO_NODE`."""


def create_pruning_state(n_nodes: int, confidence: float, raising: bool) -> PruningState:
    per_node = np.zeros(n_nodes), np.ones(n_nodes, bool), np.full(n_nodes, NO_NODE)
    return PruningState(float(confidence), -NormalDist().inv_cdf(confidence), bool(raising), *per_node)


def estimate_errors(state: PruningState, counts: Floats, index: int) -> float:
    """Return the upper confidence limit on the errors of a leaf with class weights ``counts[index]``."""
    weight, max_weight, z = sum_weights(counts, index), 0.0, state.z_score
    if weight < C45_TOLERANCE:
        return 0.0
    for label in range(counts.shape[1]):
        max_weight = max(max_weight, counts[index, label])
    # The normal approximation holds for one error or more. Below that, interpolate from the limit for none.
    errors = max(weight - max_weight, 1.0)
    corrected = min(errors + 0.5, weight)
    margin = z * math.sqrt(corrected * (1 - corrected / weight) + z * z / 4)
    limit = max(weight * (corrected + z * z / 2 + margin) / (weight + z * z), errors)
    exact_limit = -weight * math.expm1(math.log(state.confidence) / weight)
    return exact_limit + min(weight - max_weight, 1.0) * (limit - exact_limit)


def resume_pruning(
    tree: MutableTree,
    samples: Samples,
    branches: Branches,
    cursor: Cursor,
    state: PruningState,
    added: AddedLeaves,
    node: int,
) -> tuple[int, int]:
    """Prune from `node` on. Return the next node (`NO_NODE` at the end) and the number of added leaves."""
    n_routed = n_added = 0
    max_added = len(added.split) - len(branches.sizes)
    while node != NO_NODE and n_routed < ROWS_PER_CALL and n_added <= max_added:
        n_slots = route_samples(tree, samples, branches, cursor, node, False)
        update_children(tree, branches, cursor, state, node)
        n_added = add_leaves(tree, branches, state, added, node, n_slots, n_added)
        state.largest_child[node] = find_largest_child(tree, branches, node, n_slots)
        partition_samples(tree, samples, branches, cursor, node, n_slots)
        n_routed += cursor.stop[node] - cursor.start[node]
        node = find_next_node(tree, samples, branches, cursor, state, node)
    return node, n_added


def find_next_node(
    tree: MutableTree, samples: Samples, branches: Branches, cursor: Cursor, state: PruningState, node: int
) -> int:
    """Prune completed nodes, and return the next to enter: a child, or a node with a raised subtree."""
    while node != NO_NODE:
        child = enter_child(tree, samples, cursor, node)
        if child != NO_NODE:
            return child
        if prune_node(tree, samples, branches, cursor, state, node):
            return node
        node = exit_child(tree, samples, cursor, node)
    return NO_NODE


def update_children(
    tree: MutableTree, branches: Branches, cursor: Cursor, state: PruningState, node: int
) -> None:
    """Update the children's statistics. In a raised subtree, unchanged children are not pruned again."""
    split = tree.split[node]
    is_original = split == node and not tree.is_modified[node]
    for slot in range(1, 1 + tree.n_children[split]):
        child = tree.first_child[split] + slot - 1
        is_changed = not is_original and has_changed(tree, branches, child, slot)
        if is_changed:
            tree.is_modified[child], tree.n_rows[child] = True, count_rows(branches, slot)
            for label in range(branches.counts.shape[1]):
                tree.counts[child, label] = branches.counts[slot, label]
        if is_original or is_changed:
            state.errors[child] = estimate_errors(state, tree.counts, child)
            cursor.is_pending[child] = tree.split[child] != LEAF and branches.fractions[slot] > 0
        else:
            cursor.is_pending[child] = False


def has_changed(tree: MutableTree, branches: Branches, child: int, slot: int) -> bool:
    is_changed = count_rows(branches, slot) != tree.n_rows[child]
    for label in range(branches.counts.shape[1]):
        count = branches.counts[slot, label]
        is_changed |= abs(count - tree.counts[child, label]) > RELATIVE_TOLERANCE * count
    # Products of fractions can underflow, and only an empty leaf may have weight 0.
    return bool(is_changed and branches.fractions[slot] > 0)


def add_leaves(
    tree: MutableTree,
    branches: Branches,
    state: PruningState,
    added: AddedLeaves,
    node: int,
    n_slots: int,
    n_added: int,
) -> int:
    """Add a leaf for each category that the node's split does not list. Return the new `n_added`."""
    split = tree.split[node]
    n_grown = 1 + tree.n_children[split]
    state.errors[node], state.is_simple[node] = 0.0, branches.sizes[MISSING] == 0 and n_slots == n_grown
    for slot in range(n_grown, n_slots):
        if branches.fractions[slot] > 0:
            state.errors[node] += estimate_errors(state, branches.counts, slot)
            added.split[n_added], added.category[n_added] = split, branches.ranks[slot]
            added.n_rows[n_added] = count_rows(branches, slot)
            for label in range(branches.counts.shape[1]):
                added.counts[n_added, label] = branches.counts[slot, label]
            n_added += 1
    return n_added


def find_largest_child(tree: MutableTree, branches: Branches, node: int, n_slots: int) -> int:
    """Return the child of maximum weight, the last on a tie, or `NO_NODE` if that is an added leaf."""
    split, max_weight, last = tree.split[node], 0.0, MISSING
    for slot in range(1, n_slots):
        max_weight = max(max_weight, sum_weights(branches.counts, slot))
    for slot in range(1, n_slots):
        is_later = last == MISSING or branches.ranks[slot] > branches.ranks[last]
        if is_later and sum_weights(branches.counts, slot) >= max_weight - C45_TOLERANCE:
            last = slot
    return int(tree.first_child[split] + last - 1) if last <= tree.n_children[split] else NO_NODE


def prune_node(
    tree: MutableTree, samples: Samples, branches: Branches, cursor: Cursor, state: PruningState, node: int
) -> bool:
    """Prune a node whose children are pruned. Return whether a subtree was raised."""
    split, largest = tree.split[node], state.largest_child[node]
    leaf_errors = estimate_errors(state, tree.counts, node)
    subtree_errors, raised_errors = state.errors[node], math.inf
    for child in range(tree.first_child[split], tree.first_child[split] + tree.n_children[split]):
        subtree_errors += state.errors[child]
        state.is_simple[node] &= state.is_simple[child]
    # Raising a leaf is the same as collapsing the node.
    if state.raising and largest != NO_NODE and tree.split[largest] != LEAF:
        raised_errors = estimate_raised_errors(tree, samples, branches, cursor, state, node)
    if leaf_errors <= min(subtree_errors, raised_errors) + PRUNING_TOLERANCE:
        tree.split[node], state.errors[node], state.is_simple[node] = LEAF, leaf_errors, True
    elif raised_errors <= subtree_errors + PRUNING_TOLERANCE:
        tree.split[node] = tree.split[largest]
        return True
    else:
        state.errors[node] = subtree_errors
    return False


def estimate_raised_errors(
    tree: MutableTree, samples: Samples, branches: Branches, cursor: Cursor, state: PruningState, parent: int
) -> float:
    """Return the estimated errors of the largest child's subtree on all samples of `parent`.

    A simple subtree's samples would not move, so only the others are routed. This avoids a cost of
    rows x depth² in an unbalanced tree.
    """
    root = node = int(state.largest_child[parent])
    incremental = bool(state.is_simple[root] and cursor.n_missing[parent] == 0)
    start, total = cursor.start[parent], 0.0
    if incremental:
        swap_ranges(samples.order, start, cursor.start[root], cursor.stop[root])
        start += cursor.stop[root] - cursor.start[root]
    cursor.start[root], cursor.stop[root] = start, cursor.stop[parent]
    while node != NO_NODE:
        n_slots = route_samples(tree, samples, branches, cursor, node, incremental)
        total += estimate_leaf_errors(tree, branches, cursor, state, node, n_slots, incremental)
        partition_samples(tree, samples, branches, cursor, node, n_slots)
        child = enter_child(tree, samples, cursor, node)
        while child == NO_NODE and node != root:
            node = exit_child(tree, samples, cursor, node)
            child = enter_child(tree, samples, cursor, node)
        node = child
    return total


def estimate_leaf_errors(
    tree: MutableTree,
    branches: Branches,
    cursor: Cursor,
    state: PruningState,
    node: int,
    n_slots: int,
    incremental: bool,
) -> float:
    """Mark the children to enter, and return the estimated errors of the other slots."""
    split, total = tree.split[node], 0.0
    for slot in range(1, 1 + tree.n_children[split]):
        child, is_reached = tree.first_child[split] + slot - 1, count_rows(branches, slot) > 0
        cursor.is_pending[child] = is_reached and tree.split[child] != LEAF and branches.fractions[slot] > 0
        if incremental and not is_reached:
            total += state.errors[child]
        elif not cursor.is_pending[child]:
            total += estimate_errors(state, branches.counts, slot)
    for slot in range(1 + tree.n_children[split], n_slots):
        total += estimate_errors(state, branches.counts, slot)
    return total
