"""The rows that a tree is grown on, with their weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps, get_array_ops
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.interface import Backend
from xptree.kernels.quantization import compute_weight_scale
from xptree.kernels.types import Entries

MAX_COUNT = 2**24
MAX_TOTAL_COUNT = 2**31
"""Integer weights within these limits become counts, which give the same bits as repeated rows."""


class Sample(NamedTuple):
    """Like `Entries`, with all arrays on one device. Rows are ascending, and all have a positive weight."""

    rows: Array
    """int32, as are `counts`."""
    counts: Array | None = None
    weights: Array | None = None

    @property
    def ops(self) -> ArrayOps:
        return get_array_ops(self.rows)

    @property
    def size(self) -> int:
        return int(self.rows.shape[0])

    @property
    def row_weights(self) -> Array:
        weights = self.ops.full(self.size, 1.0) if self.weights is None else self.weights
        return weights if self.counts is None else weights * self.ops.as_float64(self.counts)

    @property
    def nonuniform_weights(self) -> Array | None:
        """`row_weights`, unless the sample has neither counts nor weights."""
        return None if self.counts is None and self.weights is None else self.row_weights

    @property
    def total_count(self) -> int:
        return self.size if self.counts is None else int(self.ops.xp.sum(self.counts))

    @property
    def total_weight(self) -> float:
        """The sum of the weights. Unlike `compute_root_weight`, its last bits depend on the device."""
        return float(self.total_count if self.weights is None else self.ops.xp.sum(self.row_weights))

    def compute_root_weight(self) -> float:
        """Return the weight that a tree on this sample stores at its root."""
        if self.weights is None:
            return float(self.total_count)
        ops, xp = self.ops, self.ops.xp
        scale = float(compute_weight_scale(float(xp.max(self.weights)), float(self.total_count)))
        quantized = ops.as_int64(bind_formulas(xp, "gini").quantize_weight(self.weights, ops.full(1, scale)))
        weights = quantized if self.counts is None else quantized * ops.as_int64(self.counts)
        return int(xp.sum(weights)) * scale

    def take_rows(self, array: Array) -> Array:
        """Return the sample's rows of `array`, without a copy if it has no others."""
        ops = self.ops
        return array if self.size == array.shape[0] else ops.xp.take(array, ops.as_int64(self.rows), axis=0)

    def select(self, selection: Array) -> "Sample":
        """`selection` is a mask or ascending indices, on the sample's device."""
        return Sample(*(None if array is None else array[selection] for array in self))

    def scale(self, factors: Array) -> "Sample":
        """Multiply each row's weight, and drop those that become 0."""
        weights = factors if self.weights is None else self.weights * factors
        scaled, is_positive = Sample(self.rows, self.counts, weights), weights > 0
        return scaled if bool(self.ops.xp.all(is_positive)) else scaled.select(is_positive)

    def to_host(self) -> "Sample":
        return Sample(*(None if array is None else self.ops.to_host(array) for array in self))

    def to_device(self, ops: ArrayOps) -> "Sample":
        return Sample(*map(ops.to_device, self))

    @staticmethod
    def join(samples: "Sequence[Sample]") -> Entries:
        first, *others = (Entries(*sample) for sample in samples)
        return first.join(*others) if others else first


def create_full_sample(n_rows: int, sample_weight: Array | None, ops: ArrayOps = HOST_OPS) -> Sample:
    """Return all rows of positive weight, on the device of `ops`."""
    xp = ops.xp
    if sample_weight is None:
        return Sample(xp.arange(n_rows, dtype=xp.int32, device=ops.device))
    weights = ops.to_device(sample_weight)
    rows = ops.nonzero(weights > 0)
    weights, rows = xp.take(weights, rows), xp.astype(rows, xp.int32)
    max_weight = float(xp.max(weights))
    is_too_large = max_weight > MAX_COUNT or float(xp.sum(weights)) > MAX_TOTAL_COUNT
    if is_too_large or bool(xp.any(weights != xp.round(weights))):
        return Sample(rows, None, weights)
    return Sample(rows, xp.astype(weights, xp.int32) if max_weight > 1 else None)


def draw_samples(
    backend: Backend, sample: Sample, seeds: NDArray[np.int64], draw_count: int | None
) -> list[Sample]:
    """Return the bootstrap of `sample` for each seed, as a count for each row that was drawn."""
    if draw_count is None:
        return [sample] * len(seeds)
    has_all_rows, gather = sample.size == backend.data.values.shape[0], sample.ops.gather
    return [
        Sample(
            indices if has_all_rows else gather(sample.rows, indices),
            counts if sample.counts is None else counts * gather(sample.counts, indices),
            None if sample.weights is None else gather(sample.weights, indices),
        )
        for indices, counts in backend.draw_counts(seeds, draw_count, sample.size)
    ]
