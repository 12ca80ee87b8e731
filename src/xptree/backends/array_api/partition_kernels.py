"""The search steps on one partition of a distributed matrix, whose sort keys are its float64 values.

Histogram sums always end with a row count here. Pair ``rank * n_nodes + node`` is ``features[node, rank]``.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch
from xptree.backends.array_api.binning import BinEdges
from xptree.backends.array_api.histogram import Bins
from xptree.backends.array_api.node_statistics import SampleStatistics

Int64Array = NDArray[np.int64]
Float64Array = NDArray[np.float64]

MAX_UNMERGED_BINS = 1 << 17
"""Sub-bins are merged once the unmerged ones exceed the merged ones by this count."""


class Subdivision(NamedTuple):
    """Ascending ranges of values, each divided into the sub-bins ``to_ordered_bits(value) >> shift``."""

    pair: Int64Array
    low: Float64Array
    high: Float64Array
    shift: Int64Array

    def find_parents(self, bins: Bins) -> Int64Array:
        return np.searchsorted(combine_keys(*self[:2]), combine_keys(*bins[:2]), side="right") - 1

    def find_starts(self, parent: Int64Array, values: Float64Array) -> Int64Array:
        """Return where each sub-bin starts in `values`, which ascend within each `parent` range."""
        key = to_ordered_bits(values) >> self.shift[parent]
        return np.flatnonzero(np.append(len(key) > 0, (parent[1:] != parent[:-1]) | (key[1:] != key[:-1])))

    def merge_bins(self, chunks: list[Bins]) -> Bins:
        """Add the sub-bins of several partitions."""
        pair, low, high, sums = bins = sort_bins(Bins.join(chunks))
        starts = self.find_starts(self.find_parents(bins), low)
        high, sums = np.maximum.reduceat(high, starts), np.add.reduceat(sums, starts, axis=1)
        return Bins(pair[starts], low[starts], high, sums)


def combine_keys(pair: Int64Array, values: Float64Array) -> NDArray[np.complex128]:
    """NumPy orders complex numbers by their real parts, and then by their imaginary parts."""
    keys = np.empty(len(pair), np.complex128)
    keys.real, keys.imag = pair, values
    return keys


def sort_bins(bins: Bins) -> Bins:
    return bins.select(np.argsort(combine_keys(bins.pair, bins.low), stable=True))


def to_ordered_bits(values: Float64Array) -> Int64Array:
    bits = (values + 0.0).view(np.int64)
    return np.asarray(bits ^ (bits >> 63 & (2**63 - 1)))


class Accumulator(NamedTuple):
    """Each entry adds its value to its channel of the host's (channels, drawn, nodes, bins + 1) `sums`."""

    channel: Array | None
    values: Array | None
    sums: Int64Array


class PartitionKernels:
    """The loops over a partition's matrix, which a compiled subclass must reproduce."""

    def __init__(self, values: Array) -> None:
        self.values = values

    def add_to_bins(
        self, samples: SampleStatistics, features: Array, edges: BinEdges, accumulators: list[Accumulator]
    ) -> None:
        ops, xp, n_bins = samples.ops, samples.xp, edges.n_bins
        high = ops.to_device(edges.high.ravel())
        for rank, feature in enumerate(features.T.astype(np.int64)):
            values = self.read_values(samples, feature)
            start = samples.broadcast_to_entries(ops.to_device(feature * n_bins))
            code = _bisect(xp, high, values, start, start + (n_bins - 1), n_bins) - start
            bin_index = samples.node * (n_bins + 1) + xp.where(xp.isnan(values), n_bins, code)
            for channel, addends, all_sums in accumulators:
                sums = all_sums[:, rank]
                index = bin_index if channel is None else ops.as_int64(channel) * sums[0].size + bin_index
                sums += ops.to_host(ops.scatter_add(index, addends, sums.size)).reshape(sums.shape)

    def select_entries(
        self, samples: SampleStatistics, feature: NDArray[Any], ranges: Subdivision, offsets: Int64Array
    ) -> list[NDArray[Any]]:
        """Return the index, value and range of the entries in `ranges`. `offsets` delimit each node's."""
        ops, xp, values = samples.ops, samples.xp, self.read_values(samples, feature)
        low, high = (ops.to_device(np.append(limits, np.nan)) for limits in (ranges.low, ranges.high))
        start, stop = (ops.gather(ops.to_device(offsets), samples.node + end) for end in (0, 1))
        parent = _bisect(xp, high, values, start, stop, int(np.diff(offsets).max()) + 1)
        kept = ops.nonzero((parent < stop) & (values >= xp.take(low, parent)))
        return list(map(ops.to_host, (kept, xp.take(values, kept), xp.take(parent, kept))))

    def read_values(self, samples: SampleStatistics, feature: NDArray[Any]) -> Array:
        """Return each entry's float64 value of its node's `feature`."""
        feature = samples.broadcast_to_entries(samples.ops.to_device(feature.astype(np.int64)))
        return samples.ops.as_float64(self.values[samples.rows, feature])


def _bisect(xp: Any, edges: Array, values: Array, start: Array, stop: Array, max_size: int) -> Array:
    """Return the first index from `start` whose edge is not below the value, or `stop`."""
    for _ in range((max_size - 1).bit_length()):
        middle = (start + stop) >> 1
        is_below = (middle < stop) & (xp.take(edges, middle) < values)
        start, stop = xp.where(is_below, middle + 1, start), xp.where(is_below, stop, middle)
    return start


Partitions = Iterable[tuple[NodeBatch, PartitionKernels]]


def build_histograms(features: NDArray[Any], edges: BinEdges, partitions: Partitions) -> Int64Array:
    """Return (channels, pairs, bins + 1) histogram sums, with the missing values last."""
    sums = np.empty(0, np.int64)
    for batch, kernels in partitions:
        outputs = batch.list_terms(for_histogram=True)
        terms = [(channel, values, width) for channel, arrays, width in outputs for values in arrays]
        offsets, is_weighted = np.cumsum([width for _, _, width in terms]), terms[0][1] is not None
        if not sums.size:
            sums = np.zeros((offsets[-1] + 1, *features.T.shape, edges.n_bins + 1), np.int64)
        views = zip(terms + [(None, None, 1)] * is_weighted, np.split(sums, offsets), strict=False)
        kernels.add_to_bins(batch, features, edges, [Accumulator(*term[:2], view) for term, view in views])
    if not is_weighted:
        sums[-1] = sums[: offsets[0]].sum(axis=0)
    return sums.reshape(len(sums), features.size, -1)


def subdivide_bins(features: NDArray[Any], subdivision: Subdivision, partitions: Partitions) -> Bins:
    chunks, n_nodes = list[Bins](), len(features)
    offsets = np.searchsorted(subdivision.pair, np.arange(features.size + 1))
    for batch, kernels in partitions:
        # One feature per node at a time, since on noise most values are live.
        for rank in np.unique(subdivision.pair // n_nodes).tolist():
            node_offsets = offsets[rank * n_nodes :][: n_nodes + 1]
            selected = kernels.select_entries(batch, features[:, rank], subdivision, node_offsets)
            chunks.append(_sum_sub_bins(batch, subdivision, *selected))
        if sum(len(chunk.pair) for chunk in chunks[1:]) > len(chunks[0].pair) + MAX_UNMERGED_BINS:
            chunks = [subdivision.merge_bins(chunks)]
    return subdivision.merge_bins(chunks)


def _sum_sub_bins(batch: NodeBatch, subdivision: Subdivision, *selected: NDArray[Any]) -> Bins:
    ops, (entries, values, parent) = batch.ops, selected
    order = np.argsort(values)
    order = order[np.argsort(parent[order].astype(np.min_scalar_type(len(subdivision.pair))), stable=True)]
    entries, values, parent = entries[order], values[order] + 0.0, parent[order]
    starts = subdivision.find_starts(parent, values)
    sizes = np.diff(starts, append=len(order))
    group = ops.to_device(np.arange(len(starts)).repeat(sizes))
    sums = ops.to_host(batch.sum_by_group(group, ops.to_device(entries), len(starts), for_histogram=True))
    sums = sums if batch.counts_rows else np.vstack([sums, sizes])
    return Bins(subdivision.pair[parent[starts]], values[starts], values[starts + sizes - 1], sums)
