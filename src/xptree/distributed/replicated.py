"""One tree on a few workers that each hold a replica of the table.

All replicas split the same top nodes, so they divide the subtrees below without communication.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import get_array_ops
from xptree.backends.array_api.base_kernels import BaseKernels
from xptree.backends.dispatch import create_kernels, should_use_compiled
from xptree.distributed.entries import PackedSample, TaskContext, pack_target, unpack_target
from xptree.distributed.matrix import DistributedMatrix, join_partitions
from xptree.distributed.spill import load_if_spilled
from xptree.distributed.subtree_tasks import copy_result, estimate_visits, plan_jobs
from xptree.growth import Profile, Sample
from xptree.growth.feature_selection import FeatureSelector
from xptree.growth.search_backend import GrowthOptions, NumberedFrontier, SearchBackend
from xptree.kernels.interface import Kernels
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import NO_LIMIT, Entries, Frontier, GrowthParameters, Subtrees, TrainingData
from xptree.threads import ThreadPool

MAX_REPLICAS = 4
"""Each doubling adds a level that all replicas repeat, and more transfers."""
MIN_PARTITIONED_WORKERS, MIN_PARTITIONED_VALUES = 8, 1 << 26
"""If both minimums are reached, a table stays partitioned even if it fits on a worker."""
MAX_LOAD_IMBALANCE = 1.1
MAX_SPLITS_PER_REPLICA = 8
"""The limit on the top nodes that are split to balance the load."""


def should_replicate(matrix: DistributedMatrix) -> bool:
    is_large = matrix.shape[0] * matrix.shape[1] >= MIN_PARTITIONED_VALUES
    has_many_workers = len(matrix.session.workers) >= MIN_PARTITIONED_WORKERS
    return matrix.fits_one_worker and not (is_large and has_many_workers)


class ReplicatedKernels(BaseKernels):
    """The methods of `Kernels` that the builder calls if its only root goes to `grow_subtrees`."""

    def __init__(
        self, kernels: str, data: TrainingData, params: GrowthParameters, selector: FeatureSelector | None
    ) -> None:
        super().__init__(data, params, ThreadPool(1))
        self._kernels, self._selector = kernels, selector

    def create_entries(self, samples: Sequence[Sample]) -> Entries:
        return Entries(*Sample.join(samples))

    def select_subtree_roots(self, frontier: Frontier) -> NDArray[np.bool_]:
        return np.ones(len(frontier.sizes), bool)

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> list[Subtrees]:
        matrix: DistributedMatrix = self.data.values
        session, sample = matrix.session, PackedSample(Sample(*frontier.entries), 0, matrix.shape[0])
        workers, root = session.workers[:MAX_REPLICAS], frontier._replace(entries=Entries(None))
        data = self.data._replace(values=None, target=pack_target(self.data.target))
        context = TaskContext(self.params, data, root, self._kernels)
        task = partial(_grow_replica, context, self._selector, sample, len(workers))
        futures = [
            session.submit(task, index, matrix.partitions, preferred_worker=worker.address)
            for index, worker in enumerate(workers)
        ]
        results = session.fetch(futures)
        progress_callback(int(frontier.sizes.sum()))
        self._element_counts += sum(counts for _, all_counts in results for counts in all_counts)
        return [copy_result(subtrees) for all_subtrees, _ in results for subtrees in all_subtrees]


class SingleSplitBackend(SearchBackend):
    """Splits its root, and stores the children as placeholders."""

    def __init__(self, kernels: Kernels, options: GrowthOptions) -> None:
        super().__init__(kernels, options)
        self.children: list[Frontier] = []

    def grow_subtrees(self, level: NumberedFrontier, progress_callback: Any) -> NumberedFrontier | None:
        if int(level.node_ids[0]) == 0:  # the root
            return level
        self.children.append(level.frontier)
        leaves = Nodes.create_leaves(level.node_ids.shape[0], self.params.n_sums, self.ops)
        self.node_store.add(level.node_ids, leaves)
        return None


def _grow_replica(
    context: TaskContext,
    selector: FeatureSelector | None,
    sample: PackedSample,
    n_replicas: int,
    replica: int,
    partitions: list[Any],
) -> tuple[list[Subtrees], list[NDArray[np.int64]]]:
    """Return the replica's subtrees, after the top nodes if it is the first, and their element counts."""
    from dask.distributed import get_worker

    params, data, root, kernel_name, *_ = context
    values = join_partitions(list(map(load_if_spilled, partitions)))
    ops, options = get_array_ops(values), GrowthOptions(Profile(), selector)
    data = data._replace(values=values, target=unpack_target(data.target, params.n_classes > 0))
    frontier = root._replace(entries=Entries(*sample.unpack())).to_device(ops)
    with ThreadPool(get_worker().state.nthreads if isinstance(values, np.ndarray) else 1) as thread_pool:
        use_compiled = should_use_compiled(kernel_name, values, estimate_visits(data, params))
        kernels = create_kernels(use_compiled, thread_pool, data, params)
        top_options = GrowthOptions(Profile(), selector) if replica else options
        top, frontier, locations = _split_top_nodes(kernels, top_options, frontier, n_replicas)
        results, is_assigned = [] if replica else top, np.zeros(len(locations), bool)
        for job in plan_jobs(ops.to_host(frontier.sizes), NO_LIMIT, n_replicas):
            is_assigned[job.nodes] = job.slot == replica
        for parent in np.unique(locations[is_assigned, 0]).tolist():
            nodes = np.flatnonzero(is_assigned & (locations[:, 0] == parent))
            subtrees = SearchBackend(kernels, options).grow_frontier(frontier.select(ops.to_device(nodes)))
            results.append(subtrees._replace(root_ids=locations[nodes, 1], parent_result=parent))
    return results, options.profile.cells


def _split_top_nodes(
    kernels: Kernels, options: GrowthOptions, frontier: Frontier, n_replicas: int
) -> tuple[list[Subtrees], Frontier, NDArray[np.int64]]:
    """Split the largest node until the load is balanced.

    Return the splits, the open nodes, and each open node's `Subtrees.parent_result` and `root_ids`.
    """
    ops, top, locations = kernels.ops, list[Subtrees](), np.array([[-1, 0]])
    while len(top) < MAX_SPLITS_PER_REPLICA * n_replicas:
        if _is_balanced(sizes := ops.to_host(frontier.sizes), n_replicas):
            break
        is_largest = np.arange(len(locations)) == sizes.argmax()
        indices = map(np.flatnonzero, (is_largest, ~is_largest))
        node, others = map(frontier.select, map(ops.to_device, indices))
        backend = SingleSplitBackend(kernels, options)
        split = backend.grow_frontier(node)
        ((parent, root_id),) = locations[is_largest].tolist()
        children = np.arange(1, len(split.nodes.records))
        locations = np.vstack([locations[~is_largest], np.c_[np.full_like(children, len(top)), children]])
        top.append(split._replace(root_ids=np.array([root_id]), parent_result=parent))
        frontier = Frontier.join(([others] if others.sizes.shape[0] else []) + backend.children or [others])
    return top, frontier, locations


def _is_balanced(sizes: NDArray[np.int64], n_replicas: int) -> bool:
    max_load = MAX_LOAD_IMBALANCE * sizes.sum() / n_replicas
    return all(sizes[job.nodes].sum() <= max_load for job in plan_jobs(sizes, NO_LIMIT, n_replicas))
