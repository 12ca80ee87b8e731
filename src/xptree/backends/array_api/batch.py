"""Nodes that are searched together, and the layout of their sums.

Sums are (channels, n) int64 arrays. Each output has a channel per class present in the node (per class, under
a custom criterion), or for regression the weight and the weighted target. A last channel counts rows if
`counts_rows` is set.
*Histogram sums* divide each regression channel in two: targets up to the node's mean, and above it.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.backends.array_api.binning import RankCodes
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.kernels import custom_criterion
from xptree.kernels.constraints import MAX_SUBSET_CATEGORIES
from xptree.kernels.nodes import SUM, WEIGHT, Nodes
from xptree.kernels.statistics import compute_statistics
from xptree.kernels.types import Frontier, GrowthParameters, TrainingData

ALL = slice(None)


class KernelContext(NamedTuple):
    """The inputs that are constant during a fit."""

    ops: ArrayOps
    params: GrowthParameters
    data: TrainingData
    codes: RankCodes
    target: Array

    @property
    def supports_grid(self) -> bool:
        """Whether `grid_scan` applies. With fractional weights, squared class weights would overflow."""
        params = self.params
        if self.data.directions is not None or (params.n_classes_per_output and not params.n_statistics):
            return False
        has_small_squares = params.n_classes <= 2 or not self.data.weighted
        return params.custom_criterion is not None or (params.is_quadratic and has_small_squares)


class NodeFeaturePairs(NamedTuple):
    """A flattened (width, nodes) grid of (node, feature) pairs."""

    node: Array
    feature: Array
    rank: Array
    """The feature's index in the node's draw; -1 for padding."""
    is_shared: bool = False
    """Whether all nodes have the same features."""
    has_padding: bool = False
    """False if no `rank` is -1."""

    @property
    def size(self) -> int:
        return int(self.node.shape[0])


class OutputTerms(NamedTuple):
    """Entry ``i`` adds ``values[k][i]`` to channel ``k * width + channel[i]`` of an output's sums."""

    channel: Array | None
    """None for zeros."""
    values: list[Array | None]
    """None for ones."""
    width: int


class NodeBatch(SampleStatistics):
    def __init__(self, context: KernelContext, frontier: Frontier, nodes: Nodes, is_output: bool = False):
        ops, params, self.data, self.codes, target = context
        super().__init__(ops, params, target, frontier)
        self.context, self.nodes, self.is_regression = context, nodes, self.formulas.REGRESSION
        statistics: Any = compute_statistics(nodes, params, self.data.weighted)
        self.statistics = statistics
        self.outputs = [
            NodeBatch(context._replace(params=output_params, target=target[:, index]), frontier, output, True)
            for index, (output, output_params) in enumerate(nodes.split_outputs(params))
        ]
        """A batch per output, if there are several."""
        self.totals = self._join_outputs() if self.outputs else self._assign_channels()
        self.counts_rows = not is_output and (params.min_samples_leaf > 1 or self.formulas.ABSOLUTE)
        if self.counts_rows:
            self.totals = self.xp.concat([self.totals, frontier.sizes[None, :]])
        self.n_channels = self.totals.shape[0]
        weight_scale = nodes.records["weight_scale"]
        self.min_weight = self.formulas.compute_min_branch_weight(params, frontier.root_weights, weight_scale)
        self.tolerance = self.formulas.compute_tie_tolerance(params, statistics.impurity, statistics.weight)
        if params.custom_criterion is not None:
            self.tolerance = custom_criterion.TIE_TOLERANCE * self.xp.abs(statistics.impurity)

    @cached_property
    def output_scales(self) -> list[Array]:
        return list(self.statistics.scales) if self.outputs else [self.ops.full(self.n_nodes, 1.0)]

    def _assign_channels(self) -> Array:
        """Return the totals of one output, and choose the channels whose means order the categories."""
        xp, ops = self.xp, self.ops
        self.local_class, self.n_weight_channels, self.n_present = None, 1, ops.full(self.n_nodes, 2)
        totals = self.nodes.sums[:, WEIGHT : SUM + 1].T if self.is_regression else self._renumber_classes()
        if not self.data.n_categories.any():
            return totals
        is_multiclass = self.n_present > 2
        binary_limit = ops.full(self.n_nodes, 0 if self.formulas.ABSOLUTE else 2)
        self.max_subset_categories = xp.where(is_multiclass, MAX_SUBSET_CATEGORIES, binary_limit)
        self.n_orderings = xp.where(is_multiclass, self.n_present, 1)
        ranks = xp.where(is_multiclass[:, None], ops.arange(totals.shape[0]), 1)
        if self.params.custom_criterion is not None and totals.shape[0] > 2:
            present_channels = xp.argsort(-ops.as_int64(self.mark_ordering_channels()), axis=1, stable=True)
            ranks = ops.gather_elements(present_channels, ops.arange(self.n_nodes)[:, None], ranks)
        self.ordering_channels = ranks
        return totals

    def mark_ordering_channels(self) -> Array:
        """Return a (nodes, channels) mask of the classes present in each node, or of the target's sum."""
        if self.params.custom_criterion is not None and self.n_weight_channels > 2:
            return self.nodes.sums > 0
        channels = self.ops.arange(self.n_weight_channels + self.is_regression)
        return (channels < self.n_present[:, None]) & (channels >= int(self.is_regression))

    def _renumber_classes(self) -> Array:
        """Assign channels only to the classes present in each node, and return their totals."""
        xp, ops, sums = self.xp, self.ops, self.nodes.sums
        if sums.shape[1] == 2:
            self.local_class, self.n_weight_channels = self.target, 2
            return sums.T
        present_counts = xp.cumulative_sum(ops.as_int64(sums > 0), axis=1)
        self.n_present = xp.maximum(present_counts[:, -1], 2)
        if self.params.custom_criterion is not None:
            # It may distinguish the classes, so each keeps its channel.
            self.local_class, self.n_weight_channels = self.target, sums.shape[1]
            return xp.stack(xp.unstack(sums, axis=1))
        self.n_weight_channels, channels = int(xp.max(self.n_present)), xp.maximum(present_counts - 1, 0)
        self.local_class = ops.take(ops.flatten(channels), self.node * sums.shape[1] + self.target)
        indices = ops.flatten(channels * self.n_nodes + ops.arange(self.n_nodes)[:, None])
        totals = ops.scatter_add(indices, ops.flatten(sums), self.n_weight_channels * self.n_nodes)
        return xp.reshape(totals, (self.n_weight_channels, self.n_nodes))

    def _join_outputs(self) -> Array:
        xp, ops, is_absolute = self.xp, self.ops, self.formulas.ABSOLUTE
        is_ordering = [output.mark_ordering_channels() for output in self.outputs]
        self.n_weight_channels = self.outputs[0].n_weight_channels
        orderings = ops.as_int64(xp.concat(is_ordering, axis=1))
        self.ordering_channels = xp.argsort(-orderings, axis=1, stable=True)
        self.n_orderings = ops.full(self.n_nodes, 1) if is_absolute else xp.sum(orderings, axis=1)
        max_categories = MAX_SUBSET_CATEGORIES if len(self.statistics.predicted_outputs) > 1 else 2
        self.max_subset_categories = ops.full(self.n_nodes, 0 if is_absolute else max_categories)
        return xp.concat([output.totals for output in self.outputs])

    def look_up(self, per_feature: NDArray[Any], features: Array) -> Array:
        """Return the elements of a host array at `features` of any shape."""
        return self.ops.gather(self.ops.to_device(per_feature), features)

    def is_categorical(self, features: Array) -> Array:
        return self.look_up(self.data.n_categories, features) > 0

    def get_constraints(self, pairs: NodeFeaturePairs, pair: Array) -> list[Array]:
        """Return the monotonic direction, minimum value and maximum value of each `pair`."""
        direction = self.look_up(np.asarray(self.data.directions) * 1.0, pairs.feature)
        take, records, node = self.ops.take, self.nodes.records, self.ops.take(pairs.node, pair)
        return [take(direction, pair), take(records["left_value"], node), take(records["right_value"], node)]

    def is_monotonic(self, pairs: NodeFeaturePairs, pair: Array, left: Array, right: Array) -> Array:
        """Return whether children with the values `left` and `right` obey the monotonic constraints."""
        direction, *bounds = self.get_constraints(pairs, pair)
        return self.formulas.is_monotonic(direction, left, right, *bounds)

    def iterate_pairs(self, features: Array, mask: Array, max_width: int = 0) -> Iterator[NodeFeaturePairs]:
        """Yield the (nodes, drawn) `features` under `mask`. By default a grid has `batch_elements` values."""
        xp, ops = self.xp, self.ops
        max_width = max_width or max(ops.batch_elements // self.rows.shape[0], 1)
        is_shared = not self.params.sample_features
        is_shared = is_shared and bool(xp.all((features == features[:1, :]) & (mask == mask[:1, :])))
        if has_padding := not is_shared and not bool(xp.all(mask)):
            selected = ops.as_int64(mask)
            ranks = xp.argsort(-selected, axis=1, stable=True)[:, : int(xp.max(xp.sum(selected, axis=1)))].T
        else:
            ranks = ops.nonzero(mask[0, :])[:, None] + ops.full(self.n_nodes, 0)
        for start in range(0, ranks.shape[0], max_width):
            rank = ops.flatten(ranks[start : min(start + max_width, ranks.shape[0]), :])
            node = ops.arange(rank.shape[0]) % self.n_nodes
            feature = ops.as_int64(ops.gather_elements(features, node, rank))
            rank = xp.where(ops.gather_elements(mask, node, rank), rank, -1) if has_padding else rank
            yield NodeFeaturePairs(node, feature, rank, is_shared, has_padding)

    def select_pairs(self, pairs: NodeFeaturePairs, grid_rows: Array) -> NodeFeaturePairs:
        index = self.ops.flatten(grid_rows[:, None] * self.n_nodes + self.ops.arange(self.n_nodes))
        node, feature, rank = (self.ops.take(field, index) for field in pairs[:3])
        return pairs._replace(node=node, feature=feature, rank=rank)

    def read_matrix(self, matrix: Array, pairs: NodeFeaturePairs, entries: slice = ALL) -> Array:
        """Return the (width, entries) elements of a (rows, features) `matrix`."""
        ops, rows = self.ops, self.rows[entries]
        features = self.broadcast_features(pairs, pairs.feature, entries)
        if self.codes.is_row_major and pairs.is_shared and 4 * features.shape[0] > matrix.shape[1]:
            # For many features, reading entire rows is faster than reading single elements.
            return ops.take(ops.take(matrix, rows, axis=0).T, features[:, 0], axis=0)
        return ops.gather_elements(matrix, rows[None, :], features)

    def broadcast_features(self, pairs: NodeFeaturePairs, per_pair: Array, entries: slice = ALL) -> Array:
        """Convert `per_pair`, a function of the feature, to an array that broadcasts to (width, entries)."""
        grid = self.xp.reshape(per_pair, (-1, self.n_nodes))
        return grid[:, :1] if pairs.is_shared else self.ops.take(grid, self.node[entries], axis=1)

    def read_sort_keys(self, features: Array) -> Array:
        """Return each entry's sort key in its element of `features`, comparable with `BestSplits.key`."""
        return self.ops.gather_elements(self.codes.codes, self.rows, features)

    def compute_pair_indices(self, pairs: NodeFeaturePairs) -> Array:
        """Return the pair of each (width, entries) element."""
        return self.ops.arange(pairs.size // self.n_nodes)[:, None] * self.n_nodes + self.node

    @cached_property
    def _is_above_mean(self) -> Array:
        mean = self.broadcast_to_entries(self.statistics.mean)
        return self.ops.as_int64(self.quantize(self.nodes).target > mean)

    def list_terms(self, for_histogram: bool) -> list[OutputTerms]:
        if self.outputs:
            return [output.list_terms(for_histogram)[0] for output in self.outputs]
        _, weight, _, weighted_target = self.quantize(self.nodes)
        if not self.is_regression:
            return [OutputTerms(self.local_class, [weight], self.n_weight_channels)]
        channel, width = (self._is_above_mean, 2) if for_histogram else (None, 1)
        return [OutputTerms(channel, [weight, weighted_target], width)]

    def sum_by_group(
        self, group: Array, entries: Array | slice, n_groups: int, for_histogram: bool = False
    ) -> Array:
        """Return (channels, groups) sums. If `entries` is a slice, `group` is (width, entries)."""
        xp, ops, sums = self.xp, self.ops, []

        def select(per_entry: Array) -> Array:
            return per_entry[entries] if isinstance(entries, slice) else ops.take(per_entry, entries)

        terms = self.list_terms(for_histogram) + [OutputTerms(None, [None], 1)] * self.counts_rows
        for channel, all_values, width in terms:
            index = ops.flatten(group if channel is None else group + select(channel) * n_groups)
            for values in all_values:
                values = None if values is None else ops.flatten(xp.broadcast_to(select(values), group.shape))
                sums.append(xp.reshape(ops.scatter_add(index, values, width * n_groups), (width, n_groups)))
        return xp.concat(sums) if len(sums) > 1 else sums[0]

    def expand_entries(self, entries: Array) -> Array:
        """Return the (channels, entries) sums of single `entries`."""
        xp, ops, ones, sums = self.xp, self.ops, self.xp.ones_like(entries)[None, :], []
        for channel, all_values, width in self.list_terms(False):
            selected = [ones if array is None else ops.take(array, entries)[None, :] for array in all_values]
            if channel is not None:
                one_hot = ops.as_int64(ops.take(channel, entries) == ops.arange(width)[:, None])
                selected = [one_hot if selected[0] is ones else one_hot * selected[0]]
            sums += selected
        sums += [ones] * self.counts_rows
        return xp.concat(sums) if len(sums) > 1 else sums[0]

    def collapse_sums(self, histogram_sums: Array) -> Array:
        """Convert histogram sums, which may end with a row count, to sums."""
        count = self.n_channels - self.counts_rows
        sums = histogram_sums[:count, :]
        if self.is_regression:
            sums = histogram_sums[0 : 2 * count : 2, :] + histogram_sums[1 : 2 * count : 2, :]
        return self.xp.concat([sums, histogram_sums[-1:, :]]) if self.counts_rows else sums

    def split_channels(self, sums: Array) -> list[Array]:
        """Return each output's channels of `sums`."""
        offsets = np.cumsum([0, *(output.n_channels for output in self.outputs)]).tolist()
        return [sums[start:stop, :] for start, stop in pairwise(offsets)] or [sums]

    @property
    def criterion_channels(self) -> slice:
        """The channels that a custom criterion reads: the classes, or the sums of its statistics."""
        if not self.is_regression:
            return slice(0, self.n_weight_channels)
        return slice(2 * len(self.statistics.predicted_outputs) + 1, 2 * len(self.outputs), 2)

    def sum_weights(self, sums: Array) -> Array:
        if self.n_weight_channels <= 2:
            return sums[0, :] + sums[1, :] if self.n_weight_channels == 2 else sums[0, :]
        return self.xp.sum(sums[: self.n_weight_channels, :], axis=0)

    def compute_impurity(self, sums: Array) -> Array:
        """For the built-in classification criteria only."""
        as_float64, formulas = self.ops.as_float64, self.formulas
        if self.n_weight_channels == 2:
            return formulas.compute_binary_impurity(as_float64(sums[0, :]), as_float64(sums[1, :]))
        classes, weight = sums[: self.n_weight_channels, :], self.sum_weights(sums)
        terms = formulas.compute_class_term(as_float64(classes), as_float64(weight - classes))
        return formulas.combine_class_terms(self.xp.sum(terms, axis=0), as_float64(weight))
