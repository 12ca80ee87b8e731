"""The Array API search steps, mapped over partitions and reduced to the client."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, get_array_ops
from xptree.backends.array_api import partition_kernels
from xptree.backends.array_api.batch import KernelContext, NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import BestSplits
from xptree.backends.array_api.binning import BinEdges
from xptree.backends.array_api.histogram import Bins, Histograms, choose_shifts
from xptree.backends.array_api.node_statistics import Step
from xptree.backends.array_api.partition_kernels import Subdivision, combine_keys, sort_bins, to_ordered_bits
from xptree.backends.array_api.refine import Thresholds
from xptree.backends.array_api.search import BinSelector, accumulate_bins
from xptree.distributed.entries import PartitionEntries, TaskContext, add_arrays
from xptree.distributed.merged_batch import MergedBatch
from xptree.distributed.session import get_function_name
from xptree.distributed.shards import ShardedList, Shards
from xptree.kernels.nodes import Nodes
from xptree.ranges import expand_ranges

MIN_BINS, DEFAULT_BINS, MAX_BINS = 16, 256, 4096
MAX_HISTOGRAM_SUMS = 1 << 21
"""The limit on the result of one shard. A merge holds three results at once."""
CHEAP_SUMS, VALUES_PER_SUM = 1 << 18, 512
"""This many sums, or one per this many values, add little to the time of a pass."""
MAX_GATHERED_SUMS = 1 << 20
"""Live bins whose rows would give more sums are subdivided."""


def choose_bin_count(n_rows: int, n_nodes: int, n_drawn: int, n_channels: int) -> int:
    """Return a power of two near the square root of a node's size; above `DEFAULT_BINS` only if cheap."""
    budget = min(max(n_rows * n_drawn // VALUES_PER_SUM, CHEAP_SUMS), MAX_HISTOGRAM_SUMS)
    limit = min(max(budget // (n_nodes * n_drawn * n_channels), DEFAULT_BINS), MAX_BINS)
    return max(1 << min(2 * math.isqrt(n_rows // n_nodes), limit).bit_length() >> 1, MIN_BINS)


def run_statistics_step(
    context: TaskContext, step: Step, outputs: list[Nodes | None], target: Array, entries: PartitionEntries
) -> list[list[NDArray[Any]]]:
    ops, results = get_array_ops(target), []
    for samples, nodes in zip(context.create_samples(target, entries).split_outputs(), outputs, strict=True):
        results.append(list(map(ops.to_host, step(samples, nodes and nodes.to_device(ops)))))
    return results


def merge_statistics(results: list[list[list[NDArray[Any]]]]) -> list[list[NDArray[Any]]]:
    def merge_arrays(*arrays: NDArray[Any]) -> Any:
        return np.max(arrays, axis=0) if arrays[0].dtype.kind == "f" else add_arrays(arrays)

    return [list(map(merge_arrays, *output)) for output in zip(*results, strict=True)]


def _is_large(bins: Bins) -> bool:
    return bool(bins.sums[-1].sum() > MAX_GATHERED_SUMS // len(bins.sums))


class ReducedSearchKernels:
    """`SearchKernels` on the client, which holds merged bins in place of entries."""

    uses_histograms = True

    def __init__(
        self,
        shards: Shards,
        inputs: Sequence[ShardedList],
        context: TaskContext,
        nodes: Nodes,
        features: NDArray[np.int32],
        edges: BinEdges,
    ) -> None:
        """`inputs` are the partitions' values, targets and entries."""
        self._shards, self._inputs, self._context, self._nodes = shards, inputs, context, nodes
        self.features, self._n_nodes, self.is_sorted = features, len(features), np.zeros(features.shape, bool)
        rank, node = np.divmod(np.arange(features.size), self._n_nodes)
        self._pairs = NodeFeaturePairs(node, features.T.ravel().astype(np.int64), rank)
        sums = self._reduce(partial(partition_kernels.build_histograms, features, edges), add_arrays)
        pair, code = np.nonzero(sums[-1, :, :-1])
        index = self._pairs.feature[pair], code
        self._bins = Bins(pair, edges.low[index], edges.high[index], sums[:, pair, code])
        """All non-missing values of all pairs, at the finest resolution fetched so far."""
        self._missing, self._is_refined = sums[:, :, -1], np.zeros(features.size, bool)
        self.batch = self._merge_batch(np.zeros(self._n_nodes, np.int64))
        self._is_categorical = self.batch.is_categorical(self._pairs.feature)
        self.n_live, self.n_binned = 0, int(context.frontier.sizes.sum()) * features.shape[1]

    def build_histograms(self) -> Iterator[Histograms]:
        bins = self._bins.select(np.flatnonzero(~self._is_categorical[self._bins.pair]))
        yield Histograms(self._pairs, bins, self._missing if self._missing.any() else None)

    def should_subdivide(self, pairs: NodeFeaturePairs, bins: Bins) -> bool:
        # Without bounds, narrower bins would all stay live.
        return self._context.params.has_bounds and _is_large(bins)

    def subdivide_bins(self, pairs: NodeFeaturePairs, bins: Bins) -> tuple[Bins, Array]:
        """Bins that are small or categorical are divided into exact bins."""
        sizes, count = bins.sums[-1], max(MAX_GATHERED_SUMS // len(bins.sums) // len(bins.pair), MIN_BINS)
        is_large = (sizes > count) & ~self._is_categorical[bins.pair] & _is_large(bins)
        shifts = choose_shifts(to_ordered_bits(bins.low), to_ordered_bits(bins.high), count) * is_large
        sub_bins, parents = self._fetch_sub_bins(bins, shifts)
        replaced = np.searchsorted(combine_keys(*self._bins[:2]), combine_keys(*bins[:2]))
        kept = self._bins.select(np.delete(np.arange(len(self._bins.pair)), replaced))
        self._bins = sort_bins(Bins.join([kept, sub_bins]))
        return sub_bins, parents

    def gather_entries(self, pairs: NodeFeaturePairs, bins: Bins, before: Array) -> Iterator[Thresholds]:
        """Without bounds, every bin is live. Their values are then fetched in batches, and not stored."""
        has_bounds, max_rows = self._context.params.has_bounds, MAX_GATHERED_SUMS // len(bins.sums)
        for batch in HOST_OPS.split_into_batches(bins.sums[-1], max_rows):
            parents = Bins(*(field[..., batch] for field in bins))
            exact, parent = (
                self.subdivide_bins(pairs, parents)
                if has_bounds
                else self._fetch_sub_bins(parents, parents.pair * 0)
            )
            yield Thresholds(
                exact.pair, accumulate_bins(self.batch, exact, parent, before[:, batch]), exact.high
            )

    def gather_batches(self, select_bins: BinSelector) -> Iterator[NodeBatch]:
        for rank in np.unique(self._pairs.rank[self._make_exact(select_bins)]).tolist():
            yield self._merge_batch(np.full(self._n_nodes, rank))

    def get_split_batch(self, best: BestSplits) -> NodeBatch:
        def select_neighbors(_: NodeBatch, pairs: NodeFeaturePairs, bins: Bins) -> Array:
            node, is_first = pairs.node[bins.pair], np.diff(bins.pair, prepend=-1) > 0
            is_adjacent = (bins.high >= best.key[node]) & (
                is_first | (np.roll(bins.low, 1) <= best.key[node])
            )
            return is_adjacent & best.is_found[node] & (pairs.rank[bins.pair] == best.rank[node])

        # A bound includes the bin's edges, so it has made the bins on both sides of the split exact.
        if not (self._context.params.has_bounds or self._context.params.random_splitter):
            self._make_exact(select_neighbors)
        return self._merge_batch(best.rank)

    def _make_exact(self, select_bins: BinSelector) -> Array:
        """Subdivide the selected bins until they are exact, and return their pairs."""
        while True:
            bins, is_selected = self._bins, select_bins(self.batch, self._pairs, self._bins)
            if not len(inexact := np.flatnonzero(is_selected & (bins.low < bins.high))):
                return bins.pair[is_selected]
            self.subdivide_bins(self._pairs, bins.select(inexact))

    def _fetch_sub_bins(self, bins: Bins, shifts: Array) -> tuple[Bins, Array]:
        subdivision = Subdivision(bins.pair, bins.low, bins.high, shifts)
        task = partial(partition_kernels.subdivide_bins, self.features, subdivision)
        sub_bins = self._reduce(task, subdivision.merge_bins)
        self.n_live += int(bins.sums[-1][~self._is_refined[bins.pair]].sum())
        self._is_refined[bins.pair] = True
        return sub_bins, subdivision.find_parents(sub_bins)

    def _merge_batch(self, ranks: Array) -> NodeBatch:
        pair = ranks * self._n_nodes + np.arange(self._n_nodes)
        start, stop = np.searchsorted(self._bins.pair, [pair, pair + 1])
        bins = self._bins.select(expand_ranges(start, stop - start))
        pair = pair[self._missing[-1, pair] > 0]
        nan = np.full(len(pair), np.nan)
        bins = Bins.join([bins, Bins(pair, nan, nan, self._missing[:, pair])])
        bins = bins.select(np.argsort(bins.pair % self._n_nodes, stable=True))
        return MergedBatch(self._context, self._nodes, self.features, ranks, bins)

    def _reduce(self, step: Callable[..., Any], merge: Callable[[list[Any]], Any]) -> Any:
        task = partial(_run_search_step, self._context, self._nodes, step)
        return self._shards.fold(task, merge, *self._inputs, name=get_function_name(step))


def _run_search_step(
    context: TaskContext, nodes: Nodes, step: Callable[..., Any], inputs: Iterable[tuple[Any, ...]]
) -> Any:
    def create_batch(target: Array, entries: PartitionEntries) -> NodeBatch:
        ops, no_codes = get_array_ops(target), cast(Any, None)
        kernel_context = KernelContext(ops, context.params, context.data, no_codes, target)
        return NodeBatch(kernel_context, context.create_frontier(entries), nodes.to_device(ops))

    return step((create_batch(*others), context.create_kernels(values)) for values, *others in inputs)
