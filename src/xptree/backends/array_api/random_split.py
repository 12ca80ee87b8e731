"""The random splitter: one split per feature, at a threshold drawn between the node's extremes."""

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import ALL, NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.histogram import Bins
from xptree.backends.array_api.scan import SplitScanner
from xptree.kernels.rng import MISSING_CATEGORY


def derive_pair_seeds(batch: NodeBatch, pairs: NodeFeaturePairs) -> Array:
    seeds = batch.ops.take(batch.frontier.seeds, pairs.node)
    return batch.formulas.derive_threshold_seed(seeds, pairs.feature)


def draw_category_keys(batch: NodeBatch, seeds: Array, categories: Array) -> Array:
    """Return a random float64 for each category code or NaN. A threshold on these is a random subset."""
    xp, formulas = batch.xp, batch.formulas
    categories = batch.ops.as_int64(xp.where(xp.isnan(categories), float(MISSING_CATEGORY), categories))
    return batch.ops.as_float64(formulas.uniform_mantissa(formulas.splitmix64(seeds, categories)))


def _draw_thresholds(batch: NodeBatch, seeds: Array, low: Array, high: Array) -> Array:
    mantissa = batch.ops.as_float64(batch.formulas.uniform_mantissa(seeds))
    with np.errstate(invalid="ignore", over="ignore"):
        return batch.formulas.interpolate_threshold(low, high, mantissa)


def select_threshold_bins(batch: NodeBatch, pairs: NodeFeaturePairs, bins: Bins) -> Array:
    """Select the bins of categories, of each pair's extreme values, and of the threshold between those."""
    xp, (pair, low, high, _), index = batch.xp, bins, batch.ops.arange(bins.pair.shape[0])
    first, last = xp.searchsorted(pair, pair), xp.searchsorted(pair, pair, side="right") - 1
    seeds = xp.take(derive_pair_seeds(batch, pairs), pair)
    threshold = _draw_thresholds(batch, seeds, xp.take(low, first), xp.take(high, last))
    is_categorical = xp.take(batch.is_categorical(pairs.feature), pair)
    return is_categorical | (index == first) | (index == last) | ((low <= threshold) & (threshold < high))


def scan_random_splits(batch: NodeBatch, features: Array, candidates: SplitCandidates) -> None:
    xp, ops = batch.xp, batch.ops
    for pairs in batch.iterate_pairs(features, features >= 0):
        seeds, pair_grid = derive_pair_seeds(batch, pairs), batch.compute_pair_indices(pairs)
        pair, n_pairs = ops.flatten(pair_grid), pairs.size
        values = ops.as_float64(ops.flatten(batch.read_matrix(batch.codes.values, pairs)))
        if bool(xp.any(is_categorical := batch.is_categorical(pairs.feature))):
            is_categorical = ops.take(is_categorical, pair)
            keys = draw_category_keys(batch, ops.take(seeds, pair), xp.where(is_categorical, values, 0.0))
            values = xp.where(is_categorical, keys, values)
        lows = highs = values
        if has_missing := batch.codes.has_missing:
            is_missing = xp.isnan(values)
            lows, highs = xp.where(is_missing, np.inf, values), xp.where(is_missing, -np.inf, values)
        low = ops.scatter_min(pair, lows, n_pairs)
        threshold = _draw_thresholds(
            batch, seeds, low, xp.maximum(low, ops.scatter_max(pair, highs, n_pairs))
        )
        side = ops.as_int64(values > ops.take(threshold, pair))
        side = xp.where(is_missing, 2, side) if has_missing else side
        sums = batch.sum_by_group(xp.reshape(side * n_pairs + pair, pair_grid.shape), ALL, 3 * n_pairs)
        scanner = SplitScanner(batch, pairs, candidates, sums[:, 2 * n_pairs :] if has_missing else None)
        if batch.formulas.ABSOLUTE:
            scanner.tabulate_absolute_error(xp.reshape(xp.where(side == 2, 3, side), pair_grid.shape), 2)
        scanner.scan_splits(ops.arange(n_pairs), sums[:, :n_pairs], threshold)
        if has_missing:
            scanner.scan_splits(ops.arange(n_pairs), scanner.non_missing, xp.full_like(threshold, np.inf))
