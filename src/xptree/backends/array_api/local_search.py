"""The `SearchKernels` of a matrix in memory."""

from collections.abc import Iterator

from xptree.array_ops import Array
from xptree.backends.array_api import refine
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import BestSplits
from xptree.backends.array_api.histogram import Bins, Histograms, build_histograms
from xptree.backends.array_api.planning import choose_exact_bits, choose_histogram_bits
from xptree.backends.array_api.search import BinSelector

MIN_SUBDIVIDED_BIN_SIZE = 256
"""The mean number of entries per live bin below which sorting them is cheaper than bounding sub-bins."""
MIN_SUBDIVIDED_FRACTION = 0.25
"""The minimum live fraction of the entries of the live pairs, all of which a subdivision reads."""


class LocalSearchKernels:
    def __init__(self, batch: NodeBatch, features: Array) -> None:
        self.batch, self.features = batch, features
        is_binned = is_numeric = ~batch.is_categorical(features)
        if not (bits := choose_histogram_bits(batch)) and (bits := choose_exact_bits(batch)):
            is_binned = is_numeric & batch.look_up(batch.codes.rank_bits <= bits, features)
        self._bits, self._is_binned, self.uses_histograms = bits, is_binned, bits > 0
        self.is_sorted = is_numeric & ~is_binned if bits else is_numeric
        self._subdivided_pairs: NodeFeaturePairs | None = None
        self.n_live = self.n_binned = 0

    def build_histograms(self) -> Iterator[Histograms]:
        batch, sizes = self.batch, self.batch.frontier.sizes
        self.n_binned += int(batch.xp.sum(batch.ops.as_int64(self._is_binned) * sizes[:, None]))
        return build_histograms(batch, self.features, self._is_binned, self._bits)

    def should_subdivide(self, pairs: NodeFeaturePairs, bins: Bins) -> bool:
        batch, xp, ops = self.batch, self.batch.xp, self.batch.ops
        min_size = max(ops.batch_elements, MIN_SUBDIVIDED_BIN_SIZE * bins.pair.shape[0])
        if batch.rows.shape[0] * (pairs.size // batch.n_nodes) <= min_size:
            return False
        # The histograms need not count rows, so the weights estimate them.
        sizes, node = ops.as_float64(batch.frontier.sizes), ops.take(pairs.node, bins.pair)
        weight = ops.as_float64(batch.sum_weights(batch.collapse_sums(bins.sums)))
        live_size = float(xp.sum(weight * ops.take(sizes / batch.statistics.weight, node)))
        pair_size = float(xp.sum(xp.where(ops.mark_changes(bins.pair), ops.take(sizes, node), 0.0)))
        return live_size > max(min_size, MIN_SUBDIVIDED_FRACTION * pair_size)

    def subdivide_bins(self, pairs: NodeFeaturePairs, bins: Bins) -> tuple[Bins, Array]:
        chunks, parents = [], []
        for bin_slice, entries in self._gather(pairs, bins):
            parent_bins = Bins(*(field[..., bin_slice] for field in bins))
            chunk, parent = refine.subdivide_bins(self.batch, parent_bins, entries)
            chunks.append(chunk)
            parents.append(parent + bin_slice.start)
        self._subdivided_pairs = pairs
        return Bins.join(chunks), self.batch.xp.concat(parents)

    def gather_entries(
        self, pairs: NodeFeaturePairs, bins: Bins, before: Array
    ) -> Iterator[refine.Thresholds]:
        segments = bins.pair, before, self.batch.collapse_sums(bins.sums)
        for bin_slice, entries in self._gather(pairs, bins):
            fields = (field[..., bin_slice] for field in segments)
            yield from refine.sort_entries(self.batch, pairs, entries, *fields)

    def gather_batches(self, select_bins: BinSelector) -> Iterator[NodeBatch]:
        yield self.batch

    def get_split_batch(self, best: BestSplits) -> NodeBatch:
        return self.batch

    def _gather(self, pairs: NodeFeaturePairs, bins: Bins) -> Iterator[tuple[slice, refine.SegmentEntries]]:
        is_subdivided = pairs is self._subdivided_pairs
        for bin_slice, entries in refine.gather_entries(self.batch, pairs, bins, self._bits, is_subdivided):
            self.n_live += 0 if is_subdivided else entries.entry.shape[0]
            yield bin_slice, entries
