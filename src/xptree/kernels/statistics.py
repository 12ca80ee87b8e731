"""Floats derived from nodes' integer sums, on their device. A model stores those computed on the host."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.custom_criterion import evaluate_impurity
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.nodes import LOSS, MEDIAN, SUM, TARGET_FIELDS, WEIGHT, Nodes
from xptree.kernels.quantization import SUM_LIMIT
from xptree.kernels.types import GrowthParameters


class Statistics:
    """Lazy per-node statistics. All but the `dequantized_*` ones are in the node's scales."""

    def __init__(self, nodes: Nodes, params: GrowthParameters, weighted: bool) -> None:
        self.records, self.sums = nodes.records, nodes.sums
        self.ops = get_array_ops(nodes.sums)
        self.xp = self.ops.xp
        self.formulas = bind_formulas(self.xp, params.criterion)
        self._weighted, self._criterion = weighted, params.custom_criterion

    @cached_property
    def quantized_weight(self) -> Array:
        return self.sums[:, WEIGHT] if self.formulas.REGRESSION else _sum_rows(self.sums)

    @cached_property
    def weight(self) -> Array:
        return self.ops.as_float64(self.quantized_weight)

    @cached_property
    def mean(self) -> Any:
        target_sum = self.ops.as_float64(self.sums[:, SUM])
        return self.formulas.compute_mean(target_sum, self.weight, self.records["target_range"])

    @cached_property
    def offset(self) -> Any:
        return self.formulas.compute_target_offset(*(self.records[name] for name in TARGET_FIELDS))

    @cached_property
    def max_loss(self) -> Any:
        if not self.formulas.REGRESSION:
            return 1.0
        return self.formulas.compute_max_loss(self.mean, self.records["target_range"], self.offset)

    @cached_property
    def impurity(self) -> Any:
        if self._criterion is not None:
            class_weights = self.xp.stack(self.xp.unstack(self.sums, axis=1))
            return self.compute_custom_impurity(class_weights, self.quantized_weight, self._all_nodes)
        if self.formulas.REGRESSION:
            loss, target_range = self.ops.as_float64(self.sums[:, LOSS]), self.records["target_range"]
            return self.formulas.dequantize_loss(loss, self.max_loss, target_range, self._weighted)
        other_weight = self.ops.as_float64(self.quantized_weight[:, None] - self.sums)
        terms = self.formulas.reproducible_class_term(self.ops.as_float64(self.sums), other_weight)
        return self.formulas.combine_class_terms(_sum_rows(terms), self.weight)

    @property
    def _all_nodes(self) -> Array:
        return self.ops.arange(self.sums.shape[0])

    def compute_custom_impurity(self, sums: Array, weight: Array, node: Array) -> Array:
        """Return weight x `custom_criterion` for subsets of samples, each in the scales of its `node`.

        `sums` are their (k, ...) quantized class weights or statistics, and `weight` their quantized weights.
        `node` broadcasts to the shape of `weight`. A weight of 0 gives 0.
        """
        assert self._criterion is not None
        weight = self.ops.as_float64(weight)
        sums = self._dequantize_targets(self.ops.as_float64(sums), weight, node)
        scale = self.ops.gather(self.records["weight_scale"], node) if self._weighted else 1.0
        if self._weighted:
            sums *= scale
        columns = self.xp.reshape(sums, (sums.shape[0], -1)), self.ops.flatten(weight * scale)
        return self.xp.reshape(evaluate_impurity(self._criterion, *columns), weight.shape) * weight

    def _dequantize_targets(self, sums: Array, weight: Array, node: Array) -> Array:
        return sums

    @property
    def is_impure(self) -> Any:
        if self.formulas.REGRESSION:
            return self.records["target_range"] > 0
        return self.xp.max(self.sums, axis=1) < self.quantized_weight

    @property
    def purity(self) -> Any:
        if self.formulas.REGRESSION:
            return 0.0
        return self.ops.as_float64(self.xp.max(self.sums, axis=1)) / self.weight

    @property
    def dequantized_weight(self) -> Array:
        return self.weight * self.records["weight_scale"]

    @property
    def dequantized_impurity(self) -> Array:
        return self.formulas.dequantize_impurity(self.impurity, self.weight, self.records["target_scale"])

    @property
    def dequantized_value(self) -> Array:
        if not self.formulas.REGRESSION:
            return self.ops.as_float64(self.sums) / self.weight[:, None]
        if self.formulas.ABSOLUTE:
            return self.ops.reinterpret(self.sums[:, MEDIAN], "float64")[:, None]
        target_min, target_scale = self.records["target_min"], self.records["target_scale"]
        return self.formulas.dequantize_mean(target_min, self.mean, target_scale)[:, None]


class JointStatistics(Statistics):
    """Statistics of multiple outputs. The impurity is the mean of theirs."""

    purity = 0.0

    def __init__(self, nodes: Nodes, params: GrowthParameters, weighted: bool) -> None:
        super().__init__(nodes, params, weighted)
        self.outputs = [Statistics(*output, weighted) for output in nodes.split_outputs(params)]
        self.predicted_outputs = self.outputs[: len(self.outputs) - params.n_statistics]
        self.quantized_weight = self.outputs[0].quantized_weight

    @cached_property
    def scales(self) -> list[Array]:
        common, count = self.records["target_scale"], len(self.outputs)
        return [
            self.formulas.compute_output_scale(output.records["target_scale"], common, count) + 0 * common
            for output in self.outputs
        ]

    def _average_outputs(self, values: Iterable[Array]) -> Any:
        return sum(scale * value for scale, value in zip(self.scales, values, strict=True))

    @cached_property
    def impurity(self) -> Any:
        return self._average_outputs(output.impurity for output in self.outputs)

    @property
    def is_impure(self) -> Any:
        return self.xp.any(self.xp.stack([output.is_impure for output in self.outputs]), axis=0)

    @property
    def dequantized_value(self) -> Array:
        return self.xp.concat([output.dequantized_value for output in self.predicted_outputs], axis=1)


class CustomStatistics(JointStatistics):
    """A regression under a `custom_criterion`, whose statistics are the last outputs."""

    def __init__(self, nodes: Nodes, params: GrowthParameters, weighted: bool) -> None:
        super().__init__(nodes, params, weighted)
        self._statistics = self.outputs[-params.n_statistics :]

    @cached_property
    def impurity(self) -> Any:
        sums = self.xp.stack([output.sums[:, SUM] for output in self._statistics])
        return self.compute_custom_impurity(sums, self.quantized_weight, self._all_nodes)

    @cached_property
    def _target_fields(self) -> list[Array]:
        names = "target_scale", "target_min"
        return [self.xp.stack([output.records[name] for output in self._statistics]) for name in names]

    def _dequantize_targets(self, sums: Array, weight: Array, node: Array) -> Array:
        scale, minimum = (
            self.xp.reshape(
                self.ops.take(field, self.ops.flatten(node), axis=1), (field.shape[0], *node.shape)
            )
            for field in self._target_fields
        )
        sums *= scale
        sums += minimum * weight
        return sums


def compute_statistics(nodes: Nodes, params: GrowthParameters, weighted: bool) -> Statistics:
    joint_class = CustomStatistics if params.n_statistics else JointStatistics
    return (joint_class if params.n_classes_per_output else Statistics)(nodes, params, weighted)


def compute_class_impurity(probabilities: Array, criterion: str) -> Array:
    """Return the impurity per unit of weight of each row of class `probabilities`."""
    ops, (row_count, class_count) = get_array_ops(probabilities), probabilities.shape
    sums = ops.as_int64(ops.xp.round(probabilities * SUM_LIMIT))
    nodes = Nodes.create_leaves(row_count, class_count, ops)._replace(sums=sums)
    return Statistics(nodes, GrowthParameters(criterion, class_count), weighted=True).dequantized_impurity


def _sum_rows(matrix: Array) -> Array:
    """On the host, floats are added from left to right. NumPy reduces a short axis slowly."""
    if not isinstance(matrix, np.ndarray):
        return get_array_ops(matrix).xp.sum(matrix, axis=1)
    if matrix.shape[1] > 8:
        return matrix.cumsum(axis=1)[:, -1] if matrix.dtype.kind == "f" else matrix.sum(axis=1)
    return sum(matrix.T[1:], matrix[:, 0])
