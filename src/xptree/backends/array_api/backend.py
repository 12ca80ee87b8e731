"""`Kernels` in Array API code. Nodes are grouped into batches, which run on threads."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from xptree.array_ops import Array, get_array_ops, raise_allocator_thresholds
from xptree.backends.array_api import search
from xptree.backends.array_api.base_kernels import BaseKernels
from xptree.backends.array_api.batch import KernelContext, NodeBatch
from xptree.backends.array_api.binning import compute_rank_codes
from xptree.backends.array_api.local_search import LocalSearchKernels
from xptree.backends.array_api.node_statistics import SampleStatistics, compute_node_statistics
from xptree.backends.array_api.partition import partition_entries
from xptree.backends.array_api.planning import group_nodes
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Entries, FeatureScores, Frontier, GrowthParameters, Subtrees, TrainingData
from xptree.threads import ThreadPool


class ArrayApiKernels(BaseKernels):
    """See `Kernels` for the methods."""

    grows_subtrees = False

    def __init__(self, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool) -> None:
        super().__init__(data, params, thread_pool)
        raise_allocator_thresholds()
        self.ops = ops = get_array_ops(data.values)
        target = (ops.as_int64 if params.n_classes else ops.as_float64)(ops.to_device(data.target))
        self.context = KernelContext(
            ops, params, data, compute_rank_codes(ops, data, params, thread_pool), target
        )

    def make_serial(self) -> Self:
        serial = copy(self)
        BaseKernels.__init__(serial, self.data, self.params, self.thread_pool.make_serial())
        return serial

    def compute_node_statistics(self, frontier: Frontier) -> Nodes:
        samples = SampleStatistics(self.ops, self.params, self.context.target, frontier).split_outputs()
        weighted = frontier.entries.weights is not None
        return compute_node_statistics(
            self.ops, self.params, frontier.sizes, weighted, lambda step, nodes: map(step, samples, nodes)
        )

    def score_features(self, frontier: Frontier, nodes: Nodes, features: Array) -> FeatureScores:
        xp = self.ops.xp
        order, scores = self._map_batches(search.score_features, frontier, nodes, features)
        positions, fields = xp.argsort(order), zip(*scores, strict=True)
        return FeatureScores(*(self.ops.take(xp.concat(field), positions, axis=0) for field in fields))

    def find_splits(self, frontier: Frontier, nodes: Nodes, features: Array) -> tuple[Nodes, Array]:
        xp, ops = self.ops.xp, self.ops

        def split_batch(kernels: LocalSearchKernels) -> tuple[Nodes, Array, tuple[int, int]]:
            return *search.find_splits(kernels), (kernels.n_live, kernels.n_binned)

        order, results = self._map_batches(split_batch, frontier, nodes, features)
        splits, branches, element_counts = zip(*results, strict=True)
        self._add_element_counts(frontier.depths, np.sum(element_counts, axis=0))
        if len(results) == 1:
            return splits[0], branches[0]
        positions = xp.argsort(order)
        starts = ops.take(ops.compute_offsets(ops.take(frontier.sizes, order)), positions)
        entry_positions = ops.expand_ranges(starts, frontier.sizes)
        return Nodes.join(splits).select(positions), ops.take(xp.concat(branches), entry_positions)

    def partition_entries(
        self, frontier: Frontier, nodes: Nodes, branches: Array, max_entries: int
    ) -> Iterator[tuple[Entries, Array]]:
        samples = SampleStatistics(self.ops, self.params, self.context.target, frontier)
        return partition_entries(samples, nodes, branches, max_entries)

    def select_subtree_roots(self, frontier: Frontier) -> None:
        return None

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> list[Subtrees]:
        return []

    def _map_batches(
        self, function: Callable[[LocalSearchKernels], Any], frontier: Frontier, nodes: Nodes, features: Array
    ) -> tuple[Array, list[Any]]:
        """Return the node indices in the order of their batches, and the result for each batch."""
        xp, batches = (
            self.ops.xp,
            group_nodes(self.context, frontier, nodes, features, self.thread_pool.size),
        )

        def run_batch(indices: Array, _: int) -> Any:
            batch = NodeBatch(self.context, frontier.select(indices), nodes.select(indices))
            return function(LocalSearchKernels(batch, self.ops.take(features, indices, axis=0)))

        return xp.concat(batches), self.thread_pool.map(run_batch, batches)
