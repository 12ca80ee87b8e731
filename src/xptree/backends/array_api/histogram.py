"""Histograms of numeric features, as lists of their non-empty bins."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.kernels.summation import quantize_by_group
from xptree.threads import ThreadPool

POWERS_OF_TWO = 1 << np.arange(63)


class Bins(NamedTuple):
    """Non-empty ranges of sort keys, by pair and then ascending. A bin is *exact* if ``low == high``."""

    pair: Array
    low: Array
    high: Array
    sums: Array
    """Histogram sums."""

    def select(self, indices: Array) -> "Bins":
        ops = get_array_ops(self.pair)
        return Bins(*(ops.take(field, indices, axis=field.ndim - 1) for field in self))

    @staticmethod
    def join(chunks: "Sequence[Bins]") -> "Bins":
        xp = get_array_ops(chunks[0].pair).xp
        return Bins(*(xp.concat(fields, axis=-1) for fields in zip(*chunks, strict=True)))


class Histograms(NamedTuple):
    pairs: NodeFeaturePairs
    bins: Bins
    missing: Array | None
    """The histogram sums of each pair's missing values, if there are any."""


def build_histograms(batch: NodeBatch, features: Array, mask: Array, bits: int) -> Iterator[Histograms]:
    """Bin the `features` under `mask` by the leading `bits` bits of their rank codes."""
    xp, ops, shift = batch.xp, batch.ops, batch.codes.bits - bits
    max_width = max(4 * ops.batch_elements // (batch.n_nodes * batch.n_channels << bits), 1)
    bin_widths = np.maximum((1 << shift) - (1 << batch.codes.shifts), 0)
    feature, code, radius = batch.codes.frequent.T
    offset = code & ((1 << shift) - 1)
    is_alone = (offset <= radius) & ((1 << shift) - 1 - offset <= radius)
    # The bins that hold only a frequent value are exact. The last key is a sentinel.
    frequent_keys = ops.to_device(np.append((feature << batch.codes.bits | code)[is_alone], 2**63 - 1))
    for pairs in batch.iterate_pairs(features, mask, max_width):
        dense = _sum_bins(batch, pairs, bits)
        sums = xp.reshape(dense[:, :, :-1], (dense.shape[0], -1))
        weights = sums[0, :] + sums[1, :] if batch.is_regression else batch.sum_weights(sums)
        index = ops.nonzero(weights > 0)
        pair, low = index >> bits, (index & ((1 << bits) - 1)) << shift
        high = low + ops.take(batch.look_up(bin_widths, pairs.feature), pair)
        if frequent_keys.shape[0] > 1:
            key = ops.take(pairs.feature, pair) << batch.codes.bits | low
            match = ops.take(frequent_keys, xp.searchsorted(frequent_keys, key))
            is_frequent, code = match >> shift == key >> shift, match & (batch.codes.missing_code - 1)
            low, high = xp.where(is_frequent, code, low), xp.where(is_frequent, code, high)
        bins = Bins(pair, low, high, ops.take(sums, index, axis=1))
        yield Histograms(pairs, bins, dense[:, :, -1] if batch.codes.has_missing else None)


def _sum_bins(batch: NodeBatch, pairs: NodeFeaturePairs, bits: int) -> Array:
    """Return (channels, pairs, bins + 1) histogram sums, with the missing values last."""
    n_entries, n_bins, width = batch.rows.shape[0], (1 << bits) + 1, pairs.size // batch.n_nodes
    step = max(batch.ops.batch_elements, 2 * pairs.size * n_bins * batch.n_weight_channels) // width + 1
    starts = batch.ops.arange(width)[:, None] * (batch.n_nodes * n_bins)
    sums: Array = 0
    for start in range(0, n_entries, step):
        entries = slice(start, min(start + step, n_entries))
        index = (batch.read_matrix(batch.codes.codes, pairs, entries) >> (batch.codes.bits - bits)) + starts
        if batch.n_nodes > 1:
            index += batch.node[entries] * n_bins
        sums = sums + batch.sum_by_group(index, entries, pairs.size * n_bins, for_histogram=True)
    return batch.xp.reshape(sums, (-1, pairs.size, n_bins))


def sum_codes(
    codes: Array, statistics: Array, nodes: Array | None, n_nodes: int, n_bins: int, thread_pool: ThreadPool
) -> Array:
    """Return the (features, nodes, bins, k) sums of the float64 `statistics`, added in fixed point."""
    ops = get_array_ops(codes)
    xp, offsets = ops.xp, 0 if nodes is None else nodes * n_bins
    terms, scales = zip(
        *(quantize_by_group(nodes, column, n_nodes) for column in xp.unstack(statistics, axis=1)), strict=True
    )
    node_scales = xp.stack(scales, axis=1)[:, None, :]

    def sum_feature(feature: int, _: int) -> Array:
        index = offsets + ops.as_int64(codes[:, feature])
        sums = xp.stack([ops.scatter_add(index, values, n_nodes * n_bins) for values in terms], axis=1)
        return xp.reshape(ops.as_float64(sums), (n_nodes, n_bins, len(terms))) * node_scales

    return xp.stack(thread_pool.map(sum_feature, range(codes.shape[1])))


def choose_shifts(low: Array, high: Array, n_sub_bins: int) -> Array:
    """Return a shift per bin of int64 keys, such that ``key >> shift`` gives about `n_sub_bins` >= 16."""
    ops = get_array_ops(low)
    # Halving first keeps the difference of 64-bit keys from overflowing.
    width = ((high >> 1) - (low >> 1)) // (n_sub_bins // 2)
    return ops.as_int64(ops.xp.searchsorted(ops.to_device(POWERS_OF_TWO), width, side="right"))
