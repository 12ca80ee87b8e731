"""From the gains of each lane's best feature to the nodes' records and children."""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import as_float64s
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    broadcast_integer,
    count_bits,
    get_lane_indices,
    load,
    mask_to_bits,
    store,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.small_nodes.categorical import rank_categories, write_categories
from xptree.backends.numba.small_nodes.gather import get_batch_value
from xptree.backends.numba.small_nodes.node_statistics import BatchStats
from xptree.backends.numba.small_nodes.queue import append_node, copy_node
from xptree.backends.numba.state import RANDOM, Node
from xptree.backends.numba.state.small_nodes import SmallNode, SmallNodeBatch
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.constraints import has_min_gain
from xptree.kernels.quantization import compute_impurity_scale
from xptree.kernels.rng import splitmix64
from xptree.tree import ALL_BRANCHES

LEFT_MASKS, MISSING_BRANCHES, LEFT_VALUES, RIGHT_VALUES, LEFT_SEEDS, RIGHT_SEEDS = range(0, 6 * LANES, LANES)
"""Offsets of vectors in ``batch.scratch``."""


@inline
def finalize_splits(
    state: ThreadState, nodes: SmallNode, lanes: int, stats: BatchStats, min_gain: Any
) -> None:
    """Split each of `lanes` at its first candidate with `min_gain`, if it reaches `min_impurity_decrease`."""
    batch, records, features = state.batch, state.results.nodes, state.batch.best_features
    threshold, offset, gain, missing_left = find_first_candidate(batch, min_gain)
    scale, tolerance = compute_impurity_scale(stats.weight_scale, stats.target.scale), stats.target.tolerance
    accepted = mask_to_bits(has_min_gain(state.params, gain, tolerance, scale, stats.root_weight))
    partition_batch(batch, threshold, offset, missing_left)
    store(batch.scratch + LEFT_SEEDS, splitmix64(stats.seed, broadcast_integer(0)))
    store(batch.scratch + RIGHT_SEEDS, splitmix64(stats.seed, broadcast_integer(1)))
    categorical = lanes & accepted & batch.categorical_lanes
    numeric = lanes & accepted & ~batch.categorical_lanes
    if categorical:
        rank_categories(batch)
    while categorical:
        lane, categorical = trailing_zeros(categorical), categorical & (categorical - 1)
        left_mask = batch.scratch[LEFT_MASKS + lane]
        write_categories(batch, state.results, records[nodes[lane].index], lane, left_mask)
    while numeric:
        lane, numeric = trailing_zeros(numeric), numeric & (numeric - 1)
        write_neighbors(state, records[nodes[lane].index], lane, features[lane])
    while lanes:
        lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
        if accepted >> lane & 1:
            enqueue_children(state, nodes[lane], lane, features[lane])
        else:
            records[nodes[lane].index].left_value = np.nan


@inline
def find_first_candidate(batch: SmallNodeBatch, min_gain: Any) -> tuple[Any, Any, Any, Any]:
    """Return its threshold, the offset of the vector with that key, its gain, and its `missing_left`."""
    threshold, gain = broadcast_float(np.inf), broadcast_float(-np.inf)
    offset = missing_left = broadcast_integer(0)
    for pass_index in range(batch.n_passes):
        for i in range(0, batch.n_thresholds, LANES):
            key = load(batch.thresholds + i)
            key_gain = load(batch.gains + (pass_index * batch.n_thresholds + i))
            is_first = (key_gain >= min_gain) & ((key < threshold) | (gain == -np.inf))
            threshold, offset = where(is_first, key, threshold), where(is_first, i, offset)
            gain, missing_left = where(is_first, key_gain, gain), where(is_first, pass_index, missing_left)
    return threshold, offset, gain, missing_left


@inline
def partition_batch(batch: SmallNodeBatch, threshold: Any, offset: Any, missing_left: Any) -> None:
    """Store the left row masks, the missing branches and the neighbors of the thresholds.

    A neighbor is a value for the random splitter, and otherwise an index in ``batch.values``, or -1.
    """
    left = missing = broadcast_integer(0)
    right_key, right_index = broadcast_float(np.inf), broadcast_integer(-1)
    for i in range(0, batch.n_elements, LANES):
        key, bit, value = load(batch.keys + i), load(batch.row_bits + i), load(batch.values + i)
        left |= where((key <= threshold) | ((key != key) & (missing_left != 0)), bit, 0)
        missing |= where(value != value, bit, 0)
        is_next = (key > threshold) & (key <= right_key)
        right_key = where(is_next, key, right_key)
        right_index = where(is_next, get_lane_indices() + i, right_index)
    missing_branch = where(missing == 0, ALL_BRANCHES, where(missing & left == 0, 1, 0))
    store(batch.scratch + LEFT_MASKS, left)
    store(batch.scratch + MISSING_BRANCHES, missing_branch)
    if RANDOM:
        store(as_float64s(batch.scratch) + LEFT_VALUES, threshold)
        store(as_float64s(batch.scratch) + RIGHT_VALUES, where(right_index < 0, np.nan, threshold))
    else:
        store(batch.scratch + LEFT_VALUES, get_lane_indices() + offset)
        store(batch.scratch + RIGHT_VALUES, right_index)


@inline
def write_neighbors(state: ThreadState, record: Node, lane: int, feature: int) -> None:
    fields, codes, values = state.batch.scratch + lane, state.batch.values, state.features[feature].values
    if RANDOM:
        record.left_value = as_float64s(fields)[LEFT_VALUES]
        record.right_value = as_float64s(fields)[RIGHT_VALUES]
        return
    left, is_last = fields[LEFT_VALUES], fields[RIGHT_VALUES] < 0
    right = where(is_last, left, fields[RIGHT_VALUES])
    if values:
        left_value, right_value = values[int(codes[left])], values[int(codes[right])]
    else:
        left_value = get_batch_value(state, left, feature)
        right_value = get_batch_value(state, right, feature)
    record.left_value, record.right_value = left_value, where(is_last, np.nan, right_value)


@inline
def enqueue_children(state: ThreadState, node: SmallNode, lane: int, feature: int) -> None:
    fields, record, first = state.batch.scratch + lane, state.results.nodes[node.index], state.results.n_nodes
    record.feature, record.n_children = feature, 2
    record.first_child, state.results.n_nodes = first, first + 2
    record.missing_branch, seeds = fields[MISSING_BRANCHES], (fields[LEFT_SEEDS], fields[RIGHT_SEEDS])
    left_mask, right_mask, depth = fields[LEFT_MASKS], fields[LEFT_MASKS] ^ node.row_mask, node.depth + 1
    left = append_node(state.queue, count_bits(left_mask))
    right = append_node(state.queue, count_bits(right_mask))
    copy_node(node, left)
    copy_node(node, right)
    left.index, left.seed, left.depth, left.row_mask = first, seeds[0], depth, left_mask
    right.index, right.seed, right.depth, right.row_mask = first + 1, seeds[1], depth, right_mask
