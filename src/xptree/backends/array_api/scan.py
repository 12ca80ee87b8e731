"""The gain of a split, from the sums on its left."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.absolute_error import tabulate_gains
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates


class SplitScanner:
    """Scores splits of `pairs` and adds them to `candidates`. Its arrays have an element per pair."""

    def __init__(
        self, batch: NodeBatch, pairs: NodeFeaturePairs, candidates: SplitCandidates, missing: Array = None
    ) -> None:
        """`missing` holds the sums of the missing values, if the splits' left sums exclude them."""
        self.batch, self.pairs, self.candidates, self.missing = batch, pairs, candidates, missing
        self.xp, self.ops = xp, ops = batch.xp, batch.ops
        statistics, node = batch.statistics, pairs.node
        self.group = candidates.get_groups(pairs)
        self.totals = ops.take(batch.totals, node, axis=1)
        self.non_missing = self.totals if missing is None else self.totals - missing
        self.impurity = ops.take(statistics.impurity, node)
        self.offset = ops.take(statistics.offset, node) if batch.is_regression and not batch.outputs else None
        self.outputs = [SplitScanner(output, pairs, candidates) for output in batch.outputs]
        self.min_weight = xp.where(pairs.rank < 0, np.inf, ops.take(batch.min_weight, node))
        self._gain_tables: list[tuple[Array, Array]] = []
        if batch.params.fractional_missing:
            self.totals, self.missing = self.non_missing, None
            self.impurity = self.compute_impurity(ops.arange(pairs.size), self.totals)

    def take_from_node(self, per_node: Array, pair: Array) -> Array:
        return self.ops.take(self.ops.take(per_node, self.pairs.node), pair)

    def take_fields(self, pair: Array, *names: str) -> list[Array]:
        return [self.take_from_node(self.batch.nodes.records[name], pair) for name in names]

    def split_outputs(self, *all_sums: Array) -> Iterator[tuple[Any, ...]]:
        """Yield each output's scanner and scale, and its channels of each of `all_sums`."""
        channels = map(self.batch.split_channels, all_sums)
        return zip(self.outputs or [self], self.batch.output_scales, *channels, strict=True)

    def apply_min_side_weight(self) -> None:
        """Require C4.5's minimum weight on each side of a numeric split."""
        batch = self.batch
        weight = batch.ops.as_float64(batch.sum_weights(self.non_missing))
        scale = self.ops.take(batch.nodes.records["weight_scale"], self.pairs.node)
        min_weight = batch.formulas.compute_min_side_weight(batch.params, weight, scale)
        self.min_weight = self.xp.where(self.min_weight == np.inf, self.min_weight, min_weight)

    def tabulate_absolute_error(self, keys: Array, bits: int) -> None:
        """Prepare splits in the order of the (width, entries) `keys`, of which ``2**bits - 1`` is missing."""
        orders = [keys] if self.missing is None else [keys, (keys + 1) & ((1 << bits) - 1)]
        self._gain_tables = [tabulate_gains(self.batch, self.pairs, order, bits) for order in orders]

    def assign_missing(self, pair: Array, left: Array) -> list[Array]:
        """Return the left sums with the missing values on the right, and then with them on the left."""
        return [left] if self.missing is None else [left, left + self.ops.take(self.missing, pair, axis=1)]

    def scan_splits(self, pair: Array, left: Array, key: Array, ordering: Array | None = None) -> None:
        for side, sums in enumerate(self.assign_missing(pair, left)):
            gain = self._score_splits(pair, sums, side)
            if self.batch.params.counts_thresholds:
                self.candidates.count_thresholds(self.ops.take(self.group, pair), gain > -np.inf)
            compute_information = partial(self._compute_information, pair, sums)
            self.candidates.add_splits(self.pairs, pair, gain, key, ordering, side, compute_information)

    def _compute_information(self, pair: Array, left: Array, indices: Array) -> Array:
        """Return the split information of the splits at `indices`. Fractional missing values are a branch."""
        batch, ops, pair = self.batch, self.ops, self.ops.take(pair, indices)
        total = self.take_from_node(batch.statistics.quantized_weight, pair)
        left = batch.sum_weights(ops.take(left, indices, axis=1))
        right = batch.sum_weights(ops.take(self.totals, pair, axis=1)) - left
        return sum(
            batch.formulas.compute_information(ops.as_float64(weight), ops.as_float64(total - weight))
            for weight in (left, right, total - left - right)
        )

    def _score_splits(self, pair: Array, left: Array, missing_side: int) -> Array:
        """Return the gains, or -inf where a constraint forbids the split."""
        batch, xp = self.batch, self.xp
        right = self.ops.take(self.totals, pair, axis=1) - left
        is_valid = self.satisfies_limits(pair, left, right)
        if self._gain_tables:
            gains, offsets = self._gain_tables[missing_side]
            gain = self.ops.take(gains, self.ops.take(offsets, pair) + xp.maximum(left[-1, :] - 1, 0))
        else:
            if batch.params.custom_criterion is not None:
                # It need not be defined on a side that the limits exclude. An empty one is not evaluated.
                left, right = (sums * self.ops.as_int64(is_valid) for sums in (left, right))
            gain = self.compute_gain(pair, left, right)
            if batch.data.directions is not None:
                values = (
                    self.compute_value(pair, batch.sum_weights(sums), batch.ops.as_float64(sums[1, :]))
                    for sums in (left, right)
                )
                is_valid = is_valid & batch.is_monotonic(self.pairs, pair, *values)
        return xp.where(is_valid, gain, -np.inf)

    def compute_value(self, pair: Array, weight: Array, total: Array) -> Array:
        """Return a child's mean target or class 1 probability, from the float64 `total` of channel 1."""
        scales = (self.outputs or [self])[0].take_fields(pair, "target_min", "target_scale")
        return self.batch.formulas.compute_side_value(self.batch.ops.as_float64(weight), total, *scales)

    def satisfies_limits(self, pair: Array, left: Array, right: Array) -> Array:
        batch, formulas, as_float64 = self.batch, self.batch.formulas, self.batch.ops.as_float64
        weights = as_float64(batch.sum_weights(left)), as_float64(batch.sum_weights(right))
        is_valid = formulas.both_at_least(*weights, self.ops.take(self.min_weight, pair))
        if batch.counts_rows:
            is_valid &= formulas.both_at_least(left[-1, :], right[-1, :], batch.params.min_samples_leaf)
        if batch.is_regression and formulas.LOGARITHMIC:
            for output, _, *sides in self.split_outputs(left, right):
                totals = (as_float64(sums[1, :]) for sums in sides)
                is_valid &= formulas.has_positive_sums(*totals, self.ops.take(output.offset, pair))
        return is_valid

    def compute_gain(self, pair: Array, left: Array, right: Array) -> Array:
        batch, take = self.batch, self.ops.take
        if self.outputs and not batch.params.n_statistics:
            return sum(
                self.take_from_node(scale, pair) * output.compute_gain(pair, *sides)
                for output, scale, *sides in self.split_outputs(left, right)
            )
        if batch.is_regression and not self.outputs:
            sums = self.unpack_sums(left, right)
            return batch.formulas.compute_regression_gain(*sums, take(self.offset, pair))
        return take(self.impurity, pair) - (
            self.compute_impurity(pair, left) + self.compute_impurity(pair, right)
        )

    def compute_impurity(self, pair: Array, sums: Array) -> Array:
        """For one output's classes, or the statistics of a custom criterion."""
        batch = self.batch
        if batch.params.custom_criterion is None:
            return batch.compute_impurity(sums)
        weight, node = batch.sum_weights(sums), self.ops.take(self.pairs.node, pair)
        return batch.statistics.compute_custom_impurity(sums[batch.criterion_channels, :], weight, node)

    def unpack_sums(self, *all_sums: Array) -> tuple[Array, ...]:
        """Return channels 0 and 1 of each argument as float64."""
        return tuple(self.batch.ops.as_float64(sums[channel, :]) for sums in all_sums for channel in (0, 1))
