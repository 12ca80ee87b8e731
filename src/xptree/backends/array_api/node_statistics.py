"""The fixed-point sums of each node, in steps whose results can be reduced across partitions."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

from xptree.array_ops import Array, ArrayOps
from xptree.backends.array_api.medians import TargetRanks, find_medians, rank_targets
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.nodes import LOSS, MEDIAN, SUM, TARGET_FIELDS, WEIGHT, Nodes
from xptree.kernels.statistics import Statistics
from xptree.kernels.types import Frontier, GrowthParameters


class QuantizedValues(NamedTuple):
    """Per entry, in its node's fixed-point scales."""

    unit_weight: Array
    """float64: the weight of one count."""
    weight: Array | None
    """int64; None for ones."""
    target: Array | None = None
    weighted_target: Array | None = None


class SampleStatistics:
    """The row, node, target and count of each entry of a frontier."""

    def __init__(self, ops: ArrayOps, params: GrowthParameters, target: Array, frontier: Frontier) -> None:
        self.ops, self.xp, self.params, self.frontier = ops, ops.xp, params, frontier
        self.formulas = bind_formulas(ops.xp, params.criterion)
        self.n_nodes = frontier.sizes.shape[0]
        self._entries, self._sizes, self._all_targets = frontier.entries, frontier.sizes, target
        self.weights, self.offsets = frontier.entries.weights, ops.compute_offsets(frontier.sizes)
        self._quantized: QuantizedValues | None = None

    @cached_property
    def rows(self) -> Array:
        return self.ops.as_int64(self._entries.rows)

    @cached_property
    def node(self) -> Array:
        return self.ops.segment_ids(self._sizes, self._entries.rows.shape[0])

    @cached_property
    def target(self) -> Array:
        return self.ops.take(self._all_targets, self.rows, axis=0)

    @cached_property
    def counts(self) -> Array | None:
        return None if self._entries.counts is None else self.ops.as_int64(self._entries.counts)

    def split_outputs(self) -> "list[SampleStatistics]":
        outputs = []
        for index, class_count in enumerate(self.params.n_classes_per_output):
            target = self.target[:, index]
            outputs.append(output := copy(self))
            output.params = self.params.select_output(class_count)
            output.target = target
        return outputs or [self]

    def broadcast_to_entries(self, per_node: Array) -> Array:
        return self.ops.take(per_node, self.node)

    def sum_by_node(self, values: Array | None) -> Array:
        if values is None:
            return self._sizes
        ends = self.ops.take(self.ops.compute_offsets(values), self.offsets)
        return ends[1:] - ends[:-1]

    def sum_counts(self) -> Array:
        return self.sum_by_node(self.counts)

    def multiply_by_counts(self, values: Array) -> Array:
        integers = self.ops.as_int64(values)
        return integers if self.counts is None else integers * self.counts

    def quantize(self, nodes: Nodes) -> QuantizedValues:
        """Quantize one output. The result is cached, so the scales of `nodes` must not change."""
        if self._quantized is None:
            broadcast, records = self.broadcast_to_entries, nodes.records
            unit_weight, weight, target, weighted_target = 1.0, self.counts, None, None
            if self.weights is not None:
                unit_weight = self.formulas.quantize_weight(self.weights, broadcast(records["weight_scale"]))
                weight = self.multiply_by_counts(unit_weight)
            if self.formulas.REGRESSION:
                target = (self.target - broadcast(records["target_min"])) / broadcast(records["target_scale"])
                weighted_target = self.multiply_by_counts(self.formulas.quantize_target(unit_weight, target))
            self._quantized = QuantizedValues(unit_weight, weight, target, weighted_target)
        return self._quantized

    @cached_property
    def _target_ranks(self) -> TargetRanks:
        return rank_targets(self.ops, self.node, self.target, self.frontier.sizes)

    def compute_absolute_losses(
        self, nodes: Nodes, order: Array, node: Array, start: Array, stop: Array, upper_median: bool = False
    ) -> tuple[Array, Array]:
        """Return the absolute error and median of each range ``order[start:stop]`` of entries of `node`."""
        xp, ranks, quantized = self.xp, self._target_ranks, self.quantize(nodes)
        weight = xp.ones_like(self.node) if quantized.weight is None else quantized.weight
        terms = xp.take(xp.stack([weight, quantized.weighted_target]), order, axis=1)
        rank = xp.take(ranks.rank, order)
        rank, *sums = find_medians(self.ops, rank, ranks.bits, terms, start, stop, upper_median)
        median = xp.take(ranks.targets, xp.take(ranks.offsets, node) + rank)
        target_min, scale = (xp.take(nodes.records[name], node) for name in ("target_min", "target_scale"))
        return self.formulas.compute_absolute_loss(*sums, (median - target_min) / scale), median


Step = Callable[[SampleStatistics, Any], list[Array]]
"""Maps one output's entries and `Nodes` to arrays that partitions merge by int64 sum or float64 maximum."""


def compute_node_statistics(
    ops: ArrayOps,
    params: GrowthParameters,
    sizes: Array,
    weighted: bool,
    run_step: Callable[[Step, Sequence[Nodes | None]], Iterable[list[Array]]],
) -> Nodes:
    """Return the nodes as leaves. `run_step` applies a `Step` to all entries, once per output."""
    xp, formulas, n_nodes = ops.xp, bind_formulas(ops.xp, params.criterion), sizes.shape[0]
    outputs = [Nodes.create_leaves(n_nodes, width, ops) for width in params.sum_widths]
    if weighted or formulas.REGRESSION:
        all_extremes = run_step(_find_extremes, [None] * len(outputs))
        for (records, _, _), (count, *maxima) in zip(outputs, all_extremes, strict=True):
            count = ops.as_float64(count)
            if weighted:
                records["weight_scale"] = formulas.compute_weight_scale(maxima[0], count)
            if formulas.REGRESSION:
                records["target_min"], target_range = -maxima[-2], maxima[-1] + maxima[-2]
                records["target_scale"] = formulas.compute_target_scale(target_range, count, weighted)
                records["target_range"] = target_range / records["target_scale"]
    for nodes, sums in zip(outputs, run_step(_sum_targets, outputs), strict=True):
        if formulas.REGRESSION:
            nodes.sums[:, WEIGHT], nodes.sums[:, SUM] = sums
        else:
            nodes.sums[...] = xp.reshape(sums[0], nodes.sums.shape)
    if formulas.REGRESSION:
        for nodes, sums in zip(outputs, run_step(_sum_losses, outputs), strict=True):
            for column, values in enumerate(sums, LOSS):
                nodes.sums[:, column] = values
            for column, name in zip(range(MEDIAN + 1, nodes.sums.shape[1]), TARGET_FIELDS, strict=False):
                nodes.sums[:, column] = ops.reinterpret(nodes.records[name], "int64")
    nodes = outputs[0]
    if params.n_classes_per_output:
        nodes = nodes._replace(sums=xp.concat([output.sums for output in outputs], axis=1))
        nodes.records["target_min"], nodes.records["target_scale"] = (
            ops.full(n_nodes, 0.0),
            ops.full(n_nodes, 1.0),
        )
        # A custom criterion's impurity is in the user's units, which the scale of 1 preserves.
        for name in ("target_range",) if params.n_statistics else ("target_range", "target_scale"):
            nodes.records[name] = xp.max(xp.stack([output.records[name] for output in outputs]), axis=0)
    nodes.records["n_rows"] = sizes
    return nodes


def _find_extremes(samples: SampleStatistics, _: None) -> list[Array]:
    """Return each node's count, then its maxima of weight, -target and target, where those apply."""
    columns = [] if samples.weights is None else [samples.weights]
    if samples.formulas.REGRESSION:
        columns += [-samples.target, samples.target]
    maxima = (samples.ops.scatter_max(samples.node, column, samples.n_nodes) for column in columns)
    return [samples.sum_counts(), *maxima]


def _sum_targets(samples: SampleStatistics, nodes: Nodes) -> list[Array]:
    quantized, width = samples.quantize(nodes), nodes.sums.shape[1]
    if samples.formulas.REGRESSION:
        return [samples.sum_by_node(quantized.weight), samples.sum_by_node(quantized.weighted_target)]
    index = samples.node * width + samples.target
    return [samples.ops.scatter_add(index, quantized.weight, samples.n_nodes * width)]


def _sum_losses(samples: SampleStatistics, nodes: Nodes) -> list[Array]:
    """Return `LOSS`, and for absolute error `MEDIAN`, which needs a single partition."""
    ops, xp, formulas, is_weighted = samples.ops, samples.xp, samples.formulas, samples.weights is not None
    if not formulas.ABSOLUTE:
        quantized, statistics = samples.quantize(nodes), Statistics(nodes, samples.params, is_weighted)
        scale = formulas.compute_loss_scale(statistics.max_loss, nodes.records["target_range"], is_weighted)
        mean, offset, scale = map(samples.broadcast_to_entries, (statistics.mean, statistics.offset, scale))
        loss = formulas.compute_row_loss(quantized.target, mean, offset) / scale
        return [samples.sum_by_node(samples.multiply_by_counts(xp.round(quantized.unit_weight * loss)))]
    offsets = samples.offsets
    ranges = ops.arange(samples.node.shape[0]), ops.arange(samples.n_nodes), offsets[:-1], offsets[1:]
    loss, lower_median = samples.compute_absolute_losses(nodes, *ranges)
    median = (lower_median + samples.compute_absolute_losses(nodes, *ranges, upper_median=True)[1]) * 0.5
    return [ops.as_int64(xp.round(xp.maximum(loss, 0.0))), ops.reinterpret(median, "int64")]
