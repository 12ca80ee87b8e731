"""Tie-breaking: of the splits within the tolerance of the best gain, the first is selected."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.kernels.logarithm import LN2
from xptree.kernels.types import FeatureScores


class BestSplits(NamedTuple):
    """Per group. Ties go to the lowest `rank`, `ordering`, `key` and `missing_side`."""

    is_found: Array
    """Where this is false, the other fields are 0 or those of another group."""
    rank: Array
    feature: Array
    ordering: Array
    """Which ordering of the categories the split divides."""
    key: Array
    """The highest sort key on the left, or the index of a subset of categories."""
    missing_side: Array
    """1 if missing values go left."""
    gain: Array
    information: Array


class SplitCandidates:
    """The splits that may be the best of their group: a node or, with `n_features`, a (node, feature)."""

    def __init__(self, batch: NodeBatch, n_features: int = 0) -> None:
        self._batch, self._n_features, self.is_per_feature = batch, n_features, n_features > 0
        self._size = batch.n_nodes * (n_features or 1)
        self._node = batch.ops.arange(self._size) // (n_features or 1)
        self._tolerance = batch.ops.take(batch.tolerance, self._node)
        self._n_thresholds = batch.ops.full(self._size, 0)
        self._chunks: list[tuple[Array, ...]] = []
        """Each has its splits' groups, and then their fields of `BestSplits` from `rank` on."""
        self.best_gain = batch.ops.full(self._size, -sys.float_info.max)

    def get_groups(self, pairs: NodeFeaturePairs) -> Array:
        if not self.is_per_feature:
            return pairs.node
        return pairs.node * self._n_features + self._batch.xp.maximum(pairs.rank, 0)

    def count_thresholds(self, group: Array, is_valid: Array) -> None:
        ops = self._batch.ops
        self._n_thresholds = self._n_thresholds + ops.scatter_add(group, ops.as_int64(is_valid), self._size)

    def add_splits(
        self,
        pairs: NodeFeaturePairs,
        pair: Array,
        gain: Array,
        key: Array | None = None,
        ordering: Array | None = None,
        missing_side: int = 0,
        compute_information: Callable[[Array], Array] | None = None,
    ) -> None:
        """Update `best_gain`, and store the splits within the tolerance of it.

        `compute_information` maps indices into `pair` to their split information, which feature scores need.
        """
        xp, ops = self._batch.xp, self._batch.ops
        group = ops.take(self.get_groups(pairs), pair)
        self.best_gain = xp.maximum(self.best_gain, ops.scatter_max(group, gain, self._size))
        kept = ops.nonzero(gain >= ops.take(self.best_gain - self._tolerance, group))
        if not kept.shape[0]:
            return
        zeros = kept * 0
        group, pair, gain, key, ordering = (
            zeros if field is None else ops.take(field, kept) for field in (group, pair, gain, key, ordering)
        )
        information = compute_information(kept) if compute_information and self.is_per_feature else gain * 0.0
        rank, feature = ops.take(pairs.rank, pair), ops.take(pairs.feature, pair)
        fields = rank, feature, ordering, ops.as_float64(key), zeros + missing_side, gain, information
        self._chunks.append((group, *fields))

    def select_best(self) -> BestSplits:
        xp, ops = self._batch.xp, self._batch.ops
        if not self._chunks:
            integers, floats = ops.full(self._size, 0), ops.full(self._size, 0.0)
            return BestSplits(integers > 0, integers, integers, integers, floats, integers, floats, floats)
        group, *fields = map(xp.concat, zip(*self._chunks, strict=True))
        best = self._break_ties(group, BestSplits(None, *fields))
        is_found, best = best >= 0, xp.maximum(best, 0)
        return BestSplits(is_found, *(ops.take(field, best) for field in fields))

    def compute_feature_scores(self) -> FeatureScores:
        batch, xp, best = self._batch, self._batch.xp, self.select_best()
        weight = xp.take(batch.statistics.weight, self._node)
        target_scale = xp.take(batch.nodes.records["target_scale"], self._node)
        scale = batch.formulas.compute_impurity_scale(1.0, target_scale)
        gain = xp.where(best.is_found, best.gain / weight * scale, -np.inf)
        fields = gain, xp.where(best.is_found, best.information / weight / LN2, 0.0), self._n_thresholds
        return FeatureScores(*(xp.reshape(field, (batch.n_nodes, -1)) for field in fields))

    def _break_ties(self, group: Array, splits: BestSplits) -> Array:
        """Return the index in `splits` of each group's best, or -1."""
        ops = self._batch.ops
        tied = ops.nonzero(splits.gain >= ops.take(self.best_gain - self._tolerance, group))
        # An ordering is a class index, below 2^16.
        for order in splits.rank << 16 | splits.ordering, splits.key, splits.missing_side:
            tied_group, values = ops.take(group, tied), ops.as_float64(ops.take(order, tied))
            minimum = ops.scatter_min(tied_group, values, self._size)
            tied = ops.take(tied, ops.nonzero(values == ops.take(minimum, tied_group)))
        # A split may have been added twice.
        index = ops.scatter_max(ops.take(group, tied), ops.as_float64(tied), self._size)
        return ops.as_int64(self._batch.xp.maximum(index, -1.0))
