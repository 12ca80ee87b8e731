"""The gain of every threshold of one feature, from the scan that otherwise keeps only the best."""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.sorted_scan import scan_distinct_codes
from xptree.kernels.types import Entries, Frontier, GrowthParameters, TrainingData
from xptree.threads import ThreadPool


class GainRecorder(SplitCandidates):
    """Stores the gains of all splits, in the order of the scan, for each side of the missing values."""

    def __init__(self, batch: NodeBatch) -> None:
        super().__init__(batch)
        self.gains: dict[int, list[Array]] = {}

    def add_splits(
        self,
        pairs: NodeFeaturePairs,
        pair: Array,
        gain: Array,
        key: Array = None,
        ordering: Array = None,
        missing_side: int = 0,
        compute_information: Any = None,
    ) -> None:
        self.gains.setdefault(missing_side, []).append(gain)


def score_thresholds(data: TrainingData, params: GrowthParameters, entries: Entries) -> tuple[Array, Array]:
    """Return the distinct values of the only feature, with NaN last, and the gain of a split after each.

    Gains are per unit of weight, in the user's units. There is none for NaN.
    """
    kernels = ArrayApiKernels(data, params, ThreadPool(1))
    ops, xp, zeros = kernels.ops, kernels.ops.xp, kernels.ops.full(1, 0)
    frontier = Frontier(entries, zeros + entries.rows.shape[0], zeros, zeros, ops.full(1, 0.0))
    batch = NodeBatch(kernels.context, frontier, kernels.compute_node_statistics(frontier))
    pairs, recorder = NodeFeaturePairs(zeros, zeros, zeros), GainRecorder(batch)
    codes = batch.read_matrix(batch.codes.codes, pairs)
    scan_distinct_codes(batch, pairs, codes, recorder)
    sorted_codes, order = ops.sort_with_order(ops.as_int64(codes[0, :]), batch.codes.bits + 1)
    rows = ops.take(batch.rows, ops.take(order, ops.nonzero(ops.mark_changes(sorted_codes))))
    sides = [xp.concat(chunks) for chunks in recorder.gains.values()] or [ops.full(0, -np.inf)]
    scale = batch.formulas.compute_impurity_scale(1.0, batch.nodes.records["target_scale"])
    gain = xp.max(xp.stack(sides), axis=0) / batch.statistics.weight
    return ops.as_float64(ops.take(data.values[:, 0], rows)), xp.where(gain > -np.inf, gain * scale, gain)
