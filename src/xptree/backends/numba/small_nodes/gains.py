"""Scoring one feature per lane by comparing all pairs of entries, which needs no sort and no branch.

A threshold sends the entries whose *key* is at most the threshold left. A missing numeric value has the key
NaN, so it goes right. A second pass replaces NaN by -inf, so it goes left.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.gains import compute_gain
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_mask,
    broadcast_float,
    count_lane_bits,
    gather,
    load,
    mask_to_bits,
    maximum,
    store,
    to_float64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.random_masks import draw_threshold, draw_value_keys
from xptree.backends.numba.small_nodes.categorical import set_category_keys
from xptree.backends.numba.small_nodes.gather import gather_batch_codes, gather_batch_values
from xptree.backends.numba.small_nodes.node_statistics import BatchStats, find_lane_min_max, sum_where
from xptree.backends.numba.state import RANDOM, REGRESSION
from xptree.backends.numba.state.small_nodes import IS_CATEGORICAL, IS_INEXACT, SmallNodeBatch
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.constraints import both_at_least, compute_min_branch_weight
from xptree.kernels.criteria import combine_class_terms, compute_class_term
from xptree.kernels.rng import derive_threshold_seed


def score_feature(state: ThreadState, stats: BatchStats, features: Int64s) -> Any:
    """Fill the batch's values, keys, thresholds and gains, and return each lane's maximum gain."""
    batch, flags = state.batch, gather(features, state.queue.feature_flags)
    categorical, inexact = mask_to_bits(flags & IS_CATEGORICAL != 0), mask_to_bits(flags & IS_INEXACT != 0)
    batch.categorical_lanes, batch.keys = categorical, batch.values
    if RANDOM:
        gather_batch_values(batch, state.matrix, features)
        missing = draw_thresholds(batch, derive_threshold_seed(stats.seed, load(features)))
    else:
        missing = gather_batch_codes(state, features, inexact & ~categorical) & ~categorical
        if categorical:
            set_category_keys(batch)
        batch.thresholds, batch.n_thresholds = batch.keys, batch.n_elements
    max_gain, keys, gains = broadcast_float(-np.inf), batch.keys, batch.gains
    min_weight = compute_min_branch_weight(state.params, stats.root_weight, stats.weight_scale)
    batch.n_passes = 2 if missing else 1
    for missing_left in range(batch.n_passes):
        if missing_left:
            keys, gains = batch.temp, gains + batch.n_thresholds
            for i in range(0, batch.n_elements, LANES):
                store(keys + i, maximum(load(batch.keys + i), -np.inf))
        for i in range(0, batch.n_thresholds, LANES):
            gain = score_threshold(state, stats, keys, load(batch.thresholds + i), min_weight)
            store(gains + i, gain)
            max_gain = maximum(max_gain, gain)
    return max_gain


@inline
def draw_thresholds(batch: SmallNodeBatch, seed: Any) -> int:
    """Return the bit mask of the numeric lanes with missing values, which a second threshold separates."""
    n, categorical, missing = batch.n_elements, batch.categorical_lanes, 0
    batch.keys = batch.ranks if categorical else batch.values
    for i in range(0, n, LANES):
        value = load(batch.values + i)
        missing |= mask_to_bits(value != value)
        if categorical:
            store(batch.keys + i, where(bits_to_mask(categorical), draw_value_keys(seed, value), value))
    low, high = find_lane_min_max(batch.keys, n)
    store(batch.thresholds, draw_threshold(seed, low, high))
    store(batch.thresholds + LANES, broadcast_float(np.inf))
    missing &= ~categorical
    batch.n_thresholds = 2 * LANES if missing else LANES
    return missing


@inline
def score_threshold(state: ThreadState, stats: BatchStats, keys: Any, threshold: Any, min_weight: Any) -> Any:
    batch, n, target = state.batch, state.batch.n_elements, stats.target
    left, left_sum = sum_where(n, keys, threshold, batch.weights, batch.targets, False)
    right = stats.weight - left
    if REGRESSION or batch.n_classes == 2:
        right_sum = target.target_sum - left_sum
        gain = compute_gain(target.impurity, target.offset, left, left_sum, right, right_sum)
    else:
        left_terms, right_terms, next_left = broadcast_float(0.0), broadcast_float(0.0), left_sum
        for k in range(batch.n_classes):
            class_left = next_left
            if k & 1:  # One pass sums two classes.
                weights = batch.targets + k * n
                class_left, next_left = sum_where(n, keys, threshold, weights, weights + n, False)
            class_right = load(batch.class_weights + k * LANES) - class_left
            left_terms += compute_class_term(to_float64(class_left), to_float64(left - class_left))
            right_terms += compute_class_term(to_float64(class_right), to_float64(right - class_right))
        left_loss = combine_class_terms(left_terms, to_float64(left))
        gain = target.impurity - (left_loss + combine_class_terms(right_terms, to_float64(right)))
    if state.counts_rows:
        n_left = count_lane_bits(sum_where(n, keys, threshold, batch.row_bits, batch.row_bits, False)[0])
        gain = where(both_at_least(n_left, stats.size - n_left, state.params.min_samples_leaf), gain, -np.inf)
    return where(both_at_least(to_float64(left), to_float64(right), min_weight), gain, -np.inf)
