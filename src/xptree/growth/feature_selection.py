"""Feature sampling per node, and feature selection by gain ratio."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.constraints import C45_TOLERANCE
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.statistics import Statistics
from xptree.kernels.types import FeatureScores, GrowthParameters

FeatureSelector = Callable[[FeatureScores, Array, Statistics], tuple[Array, Array]]
"""Maps scores, features and statistics to the (nodes, 1) selected features and a mask of nodes with none."""

MAX_SHUFFLE_ELEMENTS = 1 << 22
AVERAGE_TOLERANCE = 1e-3
GAIN_ERROR = 2.0**-44
"""A bound on the rounding error of a gain on any backend, as a fraction of the node's impurity."""


def draw_features(
    params: GrowthParameters, features: NDArray[np.int32], seeds: Array, n_drawn: int, stop: int
) -> Array:
    """Return (nodes, ranks) features: the ranks from `n_drawn` to `stop` in each node's order."""
    ops, feature_count, node_count = get_array_ops(seeds), len(features), seeds.shape[0]
    xp, candidates = ops.xp, ops.to_device(features)
    if not params.sample_features:
        return xp.broadcast_to(candidates[n_drawn:stop], (node_count, stop - n_drawn))
    draw_swap_index, blocks = bind_formulas(xp, params.criterion).draw_swap_index, []
    block_size = max(MAX_SHUFFLE_ELEMENTS // feature_count, 1)
    for start in range(0, node_count, block_size):
        size = min(block_size, node_count - start)
        swaps = draw_swap_index(seeds[start : start + size], ops.arange(stop)[:, None], feature_count)
        swaps = swaps * size + ops.arange(size)
        # A flat (features, nodes) matrix, of which each step of the shuffle consumes one row.
        order, drawn = ops.take(candidates, ops.arange(feature_count * size) // size), []
        for rank in range(stop):
            drawn.append(ops.take(order, swaps[rank, :]))
            replaced = xp.asarray(order[rank * size : (rank + 1) * size], copy=True)
            order = ops.assign(order, swaps[rank, :], replaced)
        blocks.append(xp.stack(drawn[n_drawn:], axis=1))
    return xp.concat(blocks)


def create_gain_ratio_selector(
    params: GrowthParameters, n_categories: NDArray[np.int32], sample_count: float
) -> FeatureSelector:
    """Select the highest gain ratio among the features with at least average gain.

    With `counts_thresholds`, a numeric feature's gain is reduced by C4.5's MDL correction. With a
    `gain_tolerance`, the selected ratio must exceed it.
    """
    is_categorical = n_categories > 0
    is_many_valued = params.multiway & (n_categories >= 0.3 * sample_count - C45_TOLERANCE) & is_categorical
    is_averaged, tolerance = ~is_many_valued | is_many_valued.all(), params.gain_tolerance

    def select_features(scores: FeatureScores, features: Array, nodes: Statistics) -> tuple[Array, Array]:
        ops, xp = nodes.ops, nodes.xp
        indices, gain, is_valid = ops.as_int64(features), scores.gain, scores.gain > -np.inf
        if params.counts_thresholds:
            is_exempt = ops.gather(ops.to_device(is_categorical), indices)
            n_thresholds = ops.as_float64(xp.where(is_exempt, 1, xp.maximum(scores.n_thresholds, 1)))
            gain = gain - xp.log2(n_thresholds) / nodes.dequantized_weight[:, None]
            is_valid = is_valid & ((gain > tolerance) | is_exempt)
        gain = xp.where(is_valid, gain, 0.0)
        averaged = ops.as_float64(is_valid & ops.gather(ops.to_device(is_averaged), indices))
        n_averaged = xp.sum(averaged, axis=1, keepdims=True)
        average = xp.sum(gain * averaged, axis=1, keepdims=True) / xp.maximum(n_averaged, 1.0)
        is_eligible = is_valid & (gain >= average - AVERAGE_TOLERANCE)
        # Ratios tie if their rounding intervals overlap. A gain close to the rounding error counts as 0.
        error = GAIN_ERROR * nodes.dequantized_impurity[:, None]
        information = xp.maximum(scores.split_information, 1e-300)
        has_gain = ops.as_float64(gain > 1024 * error)
        low = xp.where(is_eligible, (gain - error) * has_gain / information, -np.inf)
        high = xp.where(is_eligible, (gain + error) * has_gain / information, -np.inf)
        best = xp.max(low, axis=1, keepdims=True)
        is_rejected = (best <= tolerance) | (n_averaged == 0) if tolerance else best == -np.inf
        ranks = xp.argmax(ops.as_int64(high >= best - tolerance), axis=1)
        return features[ops.arange(features.shape[0]), ranks][:, None], is_rejected[:, 0]

    return select_features
