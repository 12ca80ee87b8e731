"""Routes training samples through a `MutableTree` with C4.5's fractional weights, in loops for Numba.

A node's rows are a range of one permutation, and its children's are subranges. Rows with a missing value
move into each child's range in turn, so memory does not grow with depth.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.pruning.c45.mutable_tree import EMPTY_RANK, MutableTree
from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats, Indices, Mask
from xptree.tree import LEAF

MISSING = 0
"""The slot of rows with a missing value. Branch ``b`` has slot ``1 + b``."""
NO_NODE = -1


class Samples(NamedTuple):
    values: NDArray[Any]
    row_stride: int
    feature_stride: int
    labels: Indices
    weights: Floats
    fractions: Floats
    """The fraction of each row that reaches the current node."""
    order: Indices
    scratch: Indices


class Branches(NamedTuple):
    """The result of the last `route_samples`, by slot. Unlisted categories get slots after the branches."""

    counts: Floats
    """(slots, classes) weights, including each slot's fraction of the missing rows."""
    fractions: Floats
    sizes: Indices
    """Without the missing rows."""
    ranks: Indices
    """See `MutableTree.rank`."""
    category_slots: Indices
    """Each category's slot during `route_samples`; otherwise 0."""
    row_slots: Indices
    """The slot of each element of `Samples.order`."""


class Cursor(NamedTuple):
    """The state of a depth-first traversal, by node."""

    start: Indices
    stop: Indices
    """The node's range of `Samples.order`, which starts with its parent's missing rows."""
    fraction: Floats
    """The node's fraction of those rows."""
    is_pending: Mask
    parent: Indices
    next_child: Indices
    n_missing: Indices
    missing_start: Indices


def create_routing_buffers(
    tree: MutableTree, X: NDArray[Any], labels: NDArray[Any], weights: Floats, max_categories: int
) -> tuple[Samples, Branches, Cursor]:
    """All rows start at the root."""
    (n_rows, n_features), (n_nodes, n_classes), n_slots = X.shape, tree.counts.shape, max_categories + 3
    row_stride, feature_stride = (1, n_rows) if X.flags.f_contiguous else (n_features, 1)
    # Numba would compile separately for writable and read-only arrays.
    values = X.ravel("F" if X.flags.f_contiguous else "C")
    values.flags.writeable = False
    labels, weights = labels.astype(np.int64), weights.astype(np.float64)
    per_row = np.ones(n_rows), np.arange(n_rows), np.zeros(n_rows, np.int64)
    samples = Samples(values, row_stride, feature_stride, labels, weights, *per_row)
    per_slot = np.zeros((n_slots, n_classes)), np.zeros(n_slots), *np.zeros((3, n_slots), np.int64)
    per_node = np.full(n_nodes, n_rows), np.ones(n_nodes), np.zeros(n_nodes, bool), np.full(n_nodes, NO_NODE)
    start, *counters = np.zeros((4, n_nodes), np.int64)
    branches = Branches._make([*per_slot, np.zeros(n_rows, np.int64)])
    return samples, branches, Cursor(start, *per_node, *counters)


def reset_slot(branches: Branches, slot: int, rank: int) -> None:
    branches.sizes[slot], branches.ranks[slot] = 0, rank
    for label in range(branches.counts.shape[1]):
        branches.counts[slot, label] = 0.0
    if rank != EMPTY_RANK:
        branches.category_slots[rank] = slot


def route_samples(
    tree: MutableTree, samples: Samples, branches: Branches, cursor: Cursor, node: int, incremental: bool
) -> int:
    """Assign the node's rows to slots, and return the number of slots.

    If `incremental`, their weights are added to the children's current weights.
    """
    split = tree.split[node]
    first, n_slots = tree.first_child[split], 1 + tree.n_children[split]
    reset_slot(branches, MISSING, EMPTY_RANK)
    for slot in range(1, n_slots):
        reset_slot(branches, slot, tree.rank[first + slot - 1])
        for label in range(branches.counts.shape[1] if incremental else 0):
            branches.counts[slot, label] = tree.counts[first + slot - 1, label]
    column, threshold = tree.feature[split] * samples.feature_stride, tree.threshold[split]
    for index in range(cursor.start[node], cursor.stop[node]):
        row = samples.order[index]
        value = samples.values[column + row * samples.row_stride]
        if math.isnan(value):
            slot = MISSING
        elif math.isnan(threshold):
            if branches.category_slots[int(value)] == 0:
                reset_slot(branches, n_slots, int(value))
                n_slots += 1
            slot = branches.category_slots[int(value)]
        else:
            slot = 1 + int(value > threshold)
        branches.row_slots[index] = slot
        branches.sizes[slot] += 1
        branches.counts[slot, samples.labels[row]] += samples.weights[row] * samples.fractions[row]
    distribute_missing(branches, n_slots)
    return int(n_slots)


def distribute_missing(branches: Branches, n_slots: int) -> None:
    """Add each slot's fraction of the missing rows to its weights, and reset `category_slots`."""
    total_weight = 0.0
    for slot in range(1, n_slots):
        if branches.ranks[slot] != EMPTY_RANK:
            branches.category_slots[branches.ranks[slot]] = 0
        branches.fractions[slot] = sum_weights(branches.counts, slot)
        total_weight += branches.fractions[slot]
    for slot in range(1, n_slots):
        branches.fractions[slot] /= total_weight if total_weight > 0 else 1.0
        for label in range(branches.counts.shape[1]):
            branches.counts[slot, label] += branches.fractions[slot] * branches.counts[MISSING, label]


def sum_weights(counts: Floats, index: int) -> float:
    weight = 0.0
    for label in range(counts.shape[1]):
        weight += counts[index, label]
    return weight


def count_rows(branches: Branches, slot: int) -> int:
    """Return the number of rows that reach `slot`, including fractional ones."""
    return int(branches.sizes[slot] + (branches.sizes[MISSING] if branches.fractions[slot] > 0 else 0))


def partition_samples(
    tree: MutableTree, samples: Samples, branches: Branches, cursor: Cursor, node: int, n_slots: int
) -> None:
    """Assign the children's ranges after `route_samples`. This overwrites `Branches.sizes`."""
    split, end, n_missing = tree.split[node], cursor.start[node], branches.sizes[MISSING]
    first, n_children, has_split_child = tree.first_child[split], tree.n_children[split], False
    cursor.next_child[node], cursor.n_missing[node], cursor.missing_start[node] = first, n_missing, end
    for slot in range(n_slots):
        branches.sizes[slot], end = end, end + branches.sizes[slot]
        if 0 < slot <= n_children:
            child = first + slot - 1
            cursor.start[child], cursor.stop[child] = branches.sizes[slot] - n_missing, end
            cursor.fraction[child] = branches.fractions[slot]
            has_split_child |= tree.split[child] != LEAF
    if has_split_child:
        for index in range(cursor.start[node], cursor.stop[node]):
            slot = branches.row_slots[index]
            samples.scratch[branches.sizes[slot]] = samples.order[index]
            branches.sizes[slot] += 1
        for index in range(cursor.start[node], cursor.stop[node]):
            samples.order[index] = samples.scratch[index]


def swap_ranges(order: Indices, start: int, middle: int, stop: int) -> None:
    """Swap ``order[start:middle]`` and ``order[middle:stop]``, in any order within each."""
    for step in range(min(middle - start, stop - middle)):
        order[start + step], order[stop - 1 - step] = order[stop - 1 - step], order[start + step]


def enter_child(tree: MutableTree, samples: Samples, cursor: Cursor, node: int) -> int:
    """Enter and return the node's next pending child, or return `NO_NODE`."""
    split, n_missing = tree.split[node], cursor.n_missing[node]
    for child in range(cursor.next_child[node], tree.first_child[split] + tree.n_children[split]):
        if cursor.is_pending[child]:
            cursor.next_child[node], cursor.parent[child] = child + 1, node
            start, source = cursor.start[child], cursor.missing_start[node]
            swap_ranges(samples.order, source, source + n_missing, start + n_missing)
            for index in range(start, start + n_missing):
                samples.fractions[samples.order[index]] *= cursor.fraction[child]
            return child
    return NO_NODE


def exit_child(tree: MutableTree, samples: Samples, cursor: Cursor, child: int) -> int:
    """Restore the parent's missing rows, and return the parent."""
    node = int(cursor.parent[child])
    if node == NO_NODE or cursor.n_missing[node] == 0:
        return node
    column, end = tree.feature[tree.split[node]] * samples.feature_stride, cursor.stop[child]
    for index in range(cursor.stop[child] - 1, cursor.start[child] - 1, -1):
        row = samples.order[index]
        if math.isnan(samples.values[column + row * samples.row_stride]):
            end -= 1
            samples.order[index], samples.order[end] = samples.order[end], row
            fraction = samples.fractions[row] / cursor.fraction[child]
            # A fraction of 1 must be restored exactly.
            samples.fractions[row] = fraction if fraction < 1 - RELATIVE_TOLERANCE else 1.0
    cursor.missing_start[node] = end
    return node
