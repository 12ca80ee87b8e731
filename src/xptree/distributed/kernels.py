"""`Kernels` on a cluster: partitions return sums for the top levels, and workers grow small subtrees."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, get_array_ops
from xptree.backends.array_api import search
from xptree.backends.array_api.base_kernels import BaseKernels
from xptree.backends.array_api.binning import BinEdges, apply_edges, choose_bin_edges
from xptree.backends.array_api.node_statistics import Step, compute_node_statistics
from xptree.backends.array_api.search import SearchKernels
from xptree.distributed import entries, reduction
from xptree.distributed.entries import DistributedEntries, PackedSample, TaskContext
from xptree.distributed.matrix import DistributedMatrix
from xptree.distributed.shards import ShardedList
from xptree.distributed.subtree_tasks import grow_on_workers
from xptree.growth import Sample
from xptree.growth.feature_selection import FeatureSelector
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Entries, FeatureScores, Frontier, GrowthParameters, Subtrees, TrainingData
from xptree.threads import ThreadPool

MAX_SUBTREE_IMBALANCE = 1.3
"""One thread grows a node faster than the cluster splits it, up to this multiple of the rows per thread."""
MIN_DISTRIBUTED_VALUES = 1 << 24
"""A thread grows the subtree of a smaller node in about the time that the cluster needs for a level."""
SAMPLED_ROWS_PER_BIN = 4


class ClusterKernels(BaseKernels):
    """See `Kernels` for the methods. Entries and branches never leave the workers."""

    def __init__(
        self, kernels: str, data: TrainingData, params: GrowthParameters, selector: FeatureSelector | None
    ) -> None:
        super().__init__(data, params, ThreadPool(1))
        self._kernels, self._selector = kernels, selector
        matrix: DistributedMatrix = data.values
        if data.edges is not None:
            matrix = matrix.map(partial(apply_edges, data.edges, data.n_categories))
        self._matrix, self._shards = matrix, matrix.shards
        self._metadata = data._replace(values=None, target=data.target[:0].copy(), edges=None)
        targets = matrix.split_rows(entries.pack_target(data.target))
        self._targets = self._shards.map(partial(_upload_target, data.target.dtype), matrix.values, targets)
        self._max_count = self._max_subtree_size = 1
        self._edges: dict[int, BinEdges] = {}

    def make_serial(self) -> "ClusterKernels":
        return self

    def create_entries(self, samples: Sequence[Sample]) -> DistributedEntries:
        matrix, shards = self._matrix, self._shards
        ranges = pairwise(matrix.offsets.tolist())
        packed = [[PackedSample(sample, *ends) for sample in samples] for ends in ranges]
        self._max_count = max(1 if sample.counts is None else int(sample.counts.max()) for sample in samples)
        size = int(MAX_SUBTREE_IMBALANCE * sum(sample.size for sample in samples) / len(shards.session.slots))
        min_size = MIN_DISTRIBUTED_VALUES // matrix.shape[1]
        self._max_subtree_size = min(matrix.rows_per_thread, max(size, min_size))
        futures = shards.map(entries.create_root_entries, self._targets, shards.group_by_shard(packed))
        return DistributedEntries(shards, futures, np.arange(len(samples)))

    def compute_node_statistics(self, frontier: Frontier) -> Nodes:
        context, (_, *inputs) = self._prepare_tasks(frontier)

        def run_step(step: Step, outputs: Sequence[Nodes | None]) -> Any:
            task = partial(reduction.run_statistics_step, context, step, list(outputs))
            return self._shards.reduce(task, reduction.merge_statistics, *inputs)

        return compute_node_statistics(HOST_OPS, self.params, frontier.sizes, self.data.weighted, run_step)

    def score_features(self, frontier: Frontier, nodes: Nodes, features: Array) -> FeatureScores:
        scores = self._map_batches(search.score_features, frontier, nodes, features)
        return FeatureScores(*map(np.concatenate, zip(*scores, strict=True)))

    def find_splits(self, frontier: Frontier, nodes: Nodes, features: Array) -> tuple[Nodes, None]:
        """Return no branches: `partition_entries` applies the splits on the workers."""
        results = self._map_batches(search.find_splits, frontier, nodes, features)
        return Nodes.join([splits for splits, _ in results]), None

    def partition_entries(
        self, frontier: Frontier, nodes: Nodes, branches: None, max_entries: int
    ) -> Iterator[tuple[DistributedEntries, NDArray[np.int64]]]:
        context, inputs = self._prepare_tasks(frontier)
        futures = self._shards.map(partial(entries.split_entries, context, nodes), *inputs)
        del inputs
        sizes = self._shards.reduce(entries.get_sizes, entries.add_arrays, futures)
        yield DistributedEntries(self._shards, futures, np.arange(len(sizes))), sizes

    def select_subtree_roots(self, frontier: Frontier) -> NDArray[np.bool_]:
        # Searching the last level costs less than transferring its rows.
        is_last = frontier.depths >= self.params.max_depth - 1
        return np.asarray((frontier.sizes <= self._max_subtree_size) & ~is_last)

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> list[Subtrees]:
        context, inputs = self._prepare_tasks(frontier)
        results, capacity = [], self._matrix.rows_per_thread
        for subtrees in grow_on_workers(self._shards, inputs, context, self._selector, capacity):
            results.append(subtrees)
            progress_callback(int(frontier.sizes[subtrees.root_ids].sum()))
        return results

    @cached_property
    def _sorted_sample(self) -> NDArray[Any]:
        n_rows, n_features = self._matrix.shape
        size = min(SAMPLED_ROWS_PER_BIN * reduction.choose_bin_count(n_rows, 1, n_features, 1), n_rows)
        return np.sort(self._matrix[np.arange(size) * n_rows // size].T)

    def _prepare_tasks(self, frontier: Frontier) -> tuple[TaskContext, list[ShardedList]]:
        """Return the context, and the partitions' values, targets and entries."""
        _, futures, indices = cast(DistributedEntries, frontier.entries)
        frontier = frontier._replace(entries=Entries(None))
        context = TaskContext(self.params, self._metadata, frontier, self._kernels, indices, self._max_count)
        return context, [self._matrix.values, self._targets, futures]

    def _map_batches(
        self, function: Callable[[SearchKernels], Any], frontier: Frontier, nodes: Nodes, features: Array
    ) -> list[Any]:
        (n_nodes, n_drawn), n_channels, results = features.shape, self.params.n_sums + 1, []
        n_bins = reduction.choose_bin_count(int(frontier.sizes.sum()), n_nodes, n_drawn, n_channels)
        if n_bins not in self._edges:
            self._edges[n_bins] = choose_bin_edges(self._sorted_sample, self.data.n_categories, n_bins)
        step = max(reduction.MAX_HISTOGRAM_SUMS // (n_drawn * n_channels * n_bins), 1)
        for batch in np.array_split(np.arange(n_nodes), -(-n_nodes // step)):
            context, inputs = self._prepare_tasks(frontier.select(batch))
            kernels = reduction.ReducedSearchKernels(
                self._shards, inputs, context, nodes.select(batch), features[batch], self._edges[n_bins]
            )
            results.append(function(kernels))
            self._add_element_counts(frontier.depths, (kernels.n_live, kernels.n_binned))
        return results


def _upload_target(dtype: np.dtype[Any], values: Array, target: NDArray[Any]) -> Array:
    return get_array_ops(values).to_device(target.astype(dtype))
