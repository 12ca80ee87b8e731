"""The scan of every threshold of a sorted (width, entries) grid of rank codes.

Each row is sorted by node and then by code, so a node has the same columns in every row, and its totals
broadcast over the grid.
"""

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.histogram import POWERS_OF_TWO


class GridSorter:
    """Sorts keys that pack a node, a code and an entry, in 32 bits if possible: those sort twice as fast.

    A key's low bits are the entry's index in its node, and are as few as that node needs.
    """

    def __init__(self, batch: NodeBatch) -> None:
        self._ops, self._xp = ops, xp = batch.ops, batch.xp
        index_bits = ops.as_int64(xp.searchsorted(ops.to_device(POWERS_OF_TWO), batch.frontier.sizes))
        first_keys = ops.compute_offsets(2 * batch.codes.missing_code << index_bits) - 2**31
        self._dtype = xp.int32 if int(first_keys[-1]) <= 2**31 else xp.int64
        self._first_entry = batch.broadcast_to_entries(batch.offsets)
        self.index_in_node = ops.arange(batch.node.shape[0]) - self._first_entry
        self._base = xp.astype(batch.broadcast_to_entries(first_keys) + self.index_in_node, self._dtype)
        self._shift = batch.broadcast_to_entries(xp.astype(index_bits, self._dtype))
        self._mask = (1 << self._shift) - 1

    def sort_entries(self, codes: Array) -> tuple[Array, Array]:
        """Return the entries in the order of each row of `codes`, and whether the next has another code."""
        xp, ops = self._xp, self._ops
        keys = xp.astype(codes, self._dtype, copy=False) << self._shift
        keys += self._base
        keys = ops.sort_temporary(keys)
        entry = ops.as_int64(keys & self._mask)
        entry += self._first_entry
        keys = ops.flatten(keys | self._mask)
        return entry, xp.reshape(xp.concat([keys[:-1] != keys[1:], ops.full(1, True)]), entry.shape)


class SideSums:
    """Sums a grid of terms of `dtype` within each node, given the nodes' `totals`."""

    def __init__(self, batch: NodeBatch, totals: Array, dtype: object) -> None:
        self._xp = xp = batch.xp
        self._before = batch.broadcast_to_entries(xp.astype(batch.ops.compute_offsets(totals), dtype))
        self._total = batch.broadcast_to_entries(xp.astype(totals, dtype))

    def sum_left(self, terms: Array) -> Array:
        """Return the sums up to and including each element."""
        # One running sum serves all nodes. It may wrap around, which the differences undo.
        left = self._xp.cumulative_sum(terms, axis=1, dtype=terms.dtype)
        left -= self._before
        return left

    def sum_sides(self, terms: Array) -> tuple[Array, Array]:
        """Return `sum_left`, and the sums after each element."""
        left = self.sum_left(terms)
        return left, self._total - left


class GridScanner:
    """Adds the best splits of grids to `candidates`. Sums of weights have the integer `dtype`."""

    def __init__(self, batch: NodeBatch, candidates: SplitCandidates, dtype: object) -> None:
        self._batch, self._candidates, self._dtype, self._sorter = batch, candidates, dtype, GridSorter(batch)
        self._ops, self._xp = batch.ops, batch.xp
        left_rows = self._sorter.index_in_node + 1
        self._row_counts = left_rows, batch.broadcast_to_entries(batch.frontier.sizes) - left_rows
        self._has_min_rows = batch.formulas.both_at_least(*self._row_counts, batch.params.min_samples_leaf)
        output = (batch.outputs or [batch])[0]
        weight = output.quantize(output.nodes).weight
        self._weight = None if weight is None else batch.xp.astype(weight, dtype)
        if weight is not None:
            self._weight_sums = SideSums(batch, batch.statistics.quantized_weight, dtype)

    def scan_grid(self, pairs: NodeFeaturePairs, codes: Array, missing_side: int) -> None:
        """If `missing_side` is 1, the `codes` are 1 higher, and 0 where a value is missing."""
        batch, xp, ops = self._batch, self._xp, self._ops
        entry, is_valid = self._sorter.sort_entries(codes)
        is_valid &= self._has_min_rows
        if pairs.has_padding:
            is_valid &= ops.take(xp.reshape(pairs.rank >= 0, (-1, batch.n_nodes)), batch.node, axis=1)
        weight = None if self._weight is None else ops.gather(self._weight, entry)
        weights = self._row_counts if weight is None else self._weight_sums.sum_sides(weight)
        if batch.params.min_weight_fraction_leaf:
            min_weight = batch.broadcast_to_entries(batch.min_weight)
            is_valid &= batch.formulas.both_at_least(*map(ops.as_float64, weights), min_weight)
        kept, gain = self._score_grid(entry, weight, weights, is_valid)
        row, node = kept // entry.shape[1], ops.take(batch.node, kept % entry.shape[1])
        code = ops.gather_elements(codes, row, ops.take(ops.flatten(entry), kept))
        if missing_side:
            # If missing values are alone on one side, that is the right.
            gain = xp.where(code > 0, gain, -np.inf)
        pair = row * batch.n_nodes + node
        self._candidates.add_splits(pairs, pair, gain, code - missing_side, missing_side=missing_side)

    def _score_grid(
        self, entry: Array, weight: Array | None, weights: tuple[Array, Array], is_valid: Array
    ) -> tuple[Array, Array]:
        """Return the flat indices of the valid splits that may tie with their node's best, and their gains.

        `entry` and its `weight` (None for ones) are in sorted order. `weights` are those of the two sides.
        """
        raise NotImplementedError
