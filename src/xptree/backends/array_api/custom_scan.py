"""A user-defined criterion on a grid: it is evaluated on both sides of every valid threshold."""

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.grid_scan import GridScanner

BLOCKS_PER_BATCH = 2
"""Per `ArrayOps.batch_elements` sums, so that the criterion's temporary arrays stay in the cache."""


class CustomScanner(GridScanner):
    def __init__(self, batch: NodeBatch, candidates: SplitCandidates) -> None:
        super().__init__(batch, candidates, batch.xp.int64)
        self._totals = batch.totals[batch.criterion_channels, :]
        self._before = batch.xp.cumulative_sum(self._totals, axis=1) - self._totals
        if batch.is_regression:
            outputs = batch.outputs[-batch.params.n_statistics :]
            self._terms = batch.xp.stack(
                [output.quantize(output.nodes).weighted_target for output in outputs]
            )

    def _gather_terms(self, entry: Array, weight: Array | None) -> Array:
        """Return what each element of the grid `entry` adds to the (k, width, columns) sums."""
        batch, xp, ops = self._batch, self._xp, self._ops
        if batch.is_regression:
            return xp.reshape(ops.take(self._terms, ops.flatten(entry), axis=1), (-1, *entry.shape))
        classes = ops.arange(batch.n_weight_channels)[:, None, None]
        indicators = ops.as_int64(ops.gather(batch.target, entry) == classes)
        return indicators if weight is None else indicators * weight

    def _score_grid(
        self, entry: Array, weight: Array | None, weights: tuple[Array, Array], is_valid: Array
    ) -> tuple[Array, Array]:
        batch, xp, ops, (width, size) = self._batch, self._xp, self._ops, entry.shape
        compute_impurity, blocks, carry = batch.statistics.compute_custom_impurity, [], 0
        step = ops.batch_elements // (BLOCKS_PER_BATCH * width * self._totals.shape[0]) + 1
        for start in range(0, size, step):
            columns = slice(start, min(start + step, size))
            node, mask = batch.node[columns], ops.as_float64(is_valid[:, columns])
            terms = self._gather_terms(entry[:, columns], None if weight is None else weight[:, columns])
            # One running sum serves all nodes. It may wrap around, which the differences undo.
            terms[:, :, :1] += carry
            left = xp.cumulative_sum(terms, axis=2)
            carry = xp.asarray(left[:, :, -1:], copy=True)
            left -= ops.take(self._before, node, axis=1)[:, None, :]
            right = ops.take(self._totals, node, axis=1)[:, None, :] - left
            # With a weight of 0, an invalid split is not evaluated.
            left_impurity, right_impurity = (
                compute_impurity(sums, ops.as_float64(side_weight[..., columns]) * mask, node[None, :])
                for sums, side_weight in zip((left, right), weights, strict=True)
            )
            blocks.append(ops.take(batch.statistics.impurity, node) - (left_impurity + right_impurity))
        gain = xp.where(is_valid, xp.concat(blocks, axis=1), -np.inf)
        min_gain = ops.scatter_max(batch.node, xp.max(gain, axis=0), batch.n_nodes) - batch.tolerance
        kept = ops.nonzero(ops.flatten(is_valid & (gain >= batch.broadcast_to_entries(min_gain))))
        return kept, ops.take(ops.flatten(gain), kept)
