"""`Kernels` for the compiled search. This module only distributes tasks over threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.backends.array_api.partition import partition_entries
from xptree.backends.numba.backend import tasks
from xptree.backends.numba.backend.scheduler import SubtreeScheduler
from xptree.backends.numba.backend.subtrees import INTERRUPT_CHECK_ELEMENTS
from xptree.backends.numba.backend.workspace import LARGE_TABLE_ROWS, Workspace, create_job
from xptree.backends.numba.binned_data import MIN_ELEMENTS_PER_THREAD, BinnedData
from xptree.backends.numba.bootstrap import count_draws
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import get_address
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.tree_arrays.build import build_tree_arrays
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import (
    COUNTED_DEPTHS,
    Entries,
    FeatureScores,
    Frontier,
    GrowthParameters,
    Subtrees,
    TrainingData,
    TreeArrays,
    UnorderedNodes,
)
from xptree.ranges import compute_offsets
from xptree.threads import ThreadPool
from xptree.tree import ALL_BRANCHES

MIN_SHARED_ELEMENTS = 1_000_000
"""A node of this many elements is worth searching on several threads."""


class NumbaKernels:
    """See `Kernels` for the methods."""

    ops: ArrayOps = HOST_OPS
    grows_subtrees = True

    def __init__(
        self,
        data: TrainingData,
        params: GrowthParameters,
        thread_pool: ThreadPool,
        binned: BinnedData | None = None,
    ) -> None:
        self.data, self.params, self.thread_pool = data, params, thread_pool
        self._binned = binned or BinnedData(data, params, thread_pool)
        self._workspaces: dict[int, Workspace] = {}
        self._element_counts = np.zeros((thread_pool.size, COUNTED_DEPTHS, 2), np.int64)
        self._has_shared_node = False

    def make_serial(self) -> "NumbaKernels":
        self._binned.prepare_for_forest(self.thread_pool)
        return NumbaKernels(self.data, self.params, self.thread_pool.make_serial(), self._binned)

    def draw_counts(self, seeds: NDArray[np.int64], n_draws: int, n_rows: int) -> list[tuple[Array, Array]]:
        capacity = (len(seeds) - 1) * min(n_draws, n_rows) + n_rows
        (rows, counts), ends = np.empty((2, capacity), np.int32), seeds.copy()
        compile_kernel(count_draws)(*map(get_address, (rows, counts, ends)), len(seeds), n_draws, n_rows)
        return [(rows[start:stop], counts[start:stop]) for start, stop in pairwise([0, *ends.tolist()])]

    def build_tree_arrays(self, nodes: UnorderedNodes) -> TreeArrays:
        for workspace in self._workspaces.values():
            workspace.can_reuse_results = True
        return build_tree_arrays(nodes, self._binned)

    def compute_node_statistics(self, frontier: Frontier) -> Nodes:
        nodes = Nodes.create_leaves(len(frontier.sizes), self.params.n_sums)
        job = create_job(frontier, nodes=nodes.records, sums=nodes.sums)
        self._run_tasks(frontier, job, tasks.STATISTICS, self._split_nodes(frontier.sizes))
        return nodes

    def score_features(self, frontier: Frontier, nodes: Nodes, features: NDArray[np.int32]) -> FeatureScores:
        scores = FeatureScores(*(np.empty(features.shape, dtype) for dtype in (float, float, int)))
        job = create_job(frontier, features, nodes=nodes.records, gains=scores.gain)
        job.set(split_information=scores.split_information, n_thresholds=scores.n_thresholds)
        costs = frontier.sizes * self._binned.estimate_elements(features.shape[1])
        ranges = [
            (node_range, ranks)
            for node_range, _ in self._split_nodes(costs)
            for ranks in self._split_ranks(features.shape[1], self._is_large(costs[node_range].sum(), costs))
        ]
        self._run_tasks(frontier, job, tasks.SCORE, ranges)
        return scores

    def find_splits(self, frontier: Frontier, nodes: Nodes, features: Array) -> tuple[Nodes, Array]:
        records, branches = nodes.records.copy(), np.zeros(int(frontier.sizes.sum()), np.int32)
        job = create_job(frontier, features, nodes=records, branches=branches)
        costs = frontier.sizes * self._binned.estimate_elements(features.shape[1])
        large = np.flatnonzero(self._is_large(costs, costs) & (features.shape[1] > 1)).tolist()
        ranges = self._split_nodes(costs, large)
        categories = [self._search_shared_node(frontier, job, node) for node in large]
        categories += self._run_tasks(frontier, job, tasks.SEARCH, ranges)
        offsets = accumulate(map(len, categories), initial=0)
        for selection, offset in zip(large + [node_range for node_range, _ in ranges], offsets, strict=False):
            records["first_category"][selection] += offset
        return Nodes(records, nodes.sums, np.concatenate(categories)), branches

    def _search_shared_node(self, frontier: Frontier, job: StructBuffer, node: int) -> Array:
        """Search a range of the node's features on each thread, and return the split's categories."""
        self._has_shared_node, workspaces = True, []
        for thread_index, ranks in enumerate(self._split_ranks(job.fields.n_features, True)):
            workspaces.append(self._get_workspace(thread_index, frontier))
            workspaces[-1].start_task(job, slice(node, node + 1), ranks)

        def run_stage(task: int, thread_index: int) -> None:
            workspaces[thread_index].run_task(task)

        for task in tasks.SHARED_SCAN, tasks.SHARED_REFINE:
            self.thread_pool.run_on_threads(partial(run_stage, task), len(workspaces))
            max_gain = max(workspace.fields.best.max_gain for workspace in workspaces)
            for workspace in workspaces:
                workspace.fields.best.shared_max_gain = max_gain
        for workspace in workspaces:
            workspace.run_task(tasks.SHARED_RESOLVE)
            if workspace.fields.best.gain > -np.inf:
                break
        workspace.run_task(tasks.SHARED_FINALIZE)
        return workspace.get_results().categories

    def partition_entries(
        self, frontier: Frontier, nodes: Nodes, branches: Array, max_entries: int
    ) -> Iterator[tuple[Entries, NDArray[np.int64]]]:
        if self.params.fractional_missing and (branches == ALL_BRANCHES).any():
            samples = SampleStatistics(HOST_OPS, self.params, self.data.target, frontier)
            return partition_entries(samples, nodes, branches, max_entries)
        n_children = nodes.records["n_children"]
        first_child, offsets = compute_offsets(n_children), compute_offsets(frontier.sizes * (n_children > 0))
        rows, counts, weights = (
            None if field is None else np.empty(offsets[-1], field.dtype) for field in frontier.entries
        )
        sizes = np.empty(first_child[-1], np.int64)
        job = create_job(frontier, nodes=nodes.records, branches=branches, first_child=first_child)
        job.set(child_offsets=offsets, child_sizes=sizes)
        job.set(child_rows=rows, child_counts=counts, child_weights=weights)
        self._run_tasks(frontier, job, tasks.PARTITION, self._split_nodes(frontier.sizes))
        return iter([(Entries(rows, counts, weights), sizes)] if len(sizes) else [])

    def pop_element_counts(self) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = self._element_counts.sum(axis=0)
        self._element_counts.fill(0)
        return counts

    def select_subtree_roots(self, frontier: Frontier) -> Any:
        """Select all nodes except those so large that other threads would be idle until they are split."""
        if self.thread_pool.size == 1 or self.params.fractional_missing:
            return np.full(len(frontier.sizes), not self.params.fractional_missing)
        costs = frontier.sizes * self._binned.estimate_elements(self.params.max_features)
        return ~self._is_large(costs, costs, 2 * self.thread_pool.size // 3 + 0.1)

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> list[Subtrees]:
        cost = int(frontier.sizes.sum()) * self._binned.estimate_elements(self.params.max_features)
        n_threads = min(self.thread_pool.size, 2 * cost // MIN_ELEMENTS_PER_THREAD + 1)
        if self._has_shared_node and self._binned.n_rows > LARGE_TABLE_ROWS:
            # The pages that the large nodes touched would add to the peak memory of the subtrees' blocks.
            self._workspaces.clear()
        self._has_shared_node = False
        scheduler = SubtreeScheduler(self.thread_pool, frontier, n_threads, progress_callback)
        self.thread_pool.run_on_threads(
            lambda index: scheduler.run_worker(self._get_workspace(index, frontier), self.params.max_depth),
            n_threads,
        )
        return scheduler.results

    def _get_workspace(self, index: int, frontier: Frontier) -> Workspace:
        if index not in self._workspaces:
            self._workspaces[index] = Workspace(self._binned, frontier.entries, self._element_counts[index])
        return self._workspaces[index]

    def _is_large(self, cost: Array, costs: NDArray[np.int64], n_threads: float = 0.0) -> Array:
        """Return whether `cost` reaches `MIN_SHARED_ELEMENTS`, and exceeds one thread's share of `costs`."""
        exceeds_share = cost * (n_threads or self.thread_pool.size) > costs.sum()
        return (cost >= MIN_SHARED_ELEMENTS) & exceeds_share & (self.thread_pool.size > 1)

    def _split_ranks(self, n_features: int, is_shared: bool) -> list[slice]:
        n = min(self.thread_pool.size, n_features) if is_shared else 1
        return [slice(i * n_features // n, (i + 1) * n_features // n) for i in range(n)]

    def _split_nodes(self, costs: NDArray[np.int64], skipped: Sequence[int] = ()) -> list[tuple[slice, None]]:
        """Return a few ranges of nodes per thread, short enough for interrupts, each with all ranks."""
        max_cost = max(int(costs.sum()) // (8 * self.thread_pool.size), MIN_ELEMENTS_PER_THREAD)
        max_cost = min(max_cost, 2 * INTERRUPT_CHECK_ELEMENTS)
        return [
            (slice(previous + 1 + batch.start, previous + 1 + batch.stop), None)
            for previous, stop in pairwise([-1, *skipped, len(costs)])
            for batch in HOST_OPS.split_into_batches(costs[previous + 1 : stop], max_cost)
        ]

    def _run_tasks(
        self, frontier: Frontier, job: StructBuffer, task: int, ranges: Sequence[tuple[slice, slice | None]]
    ) -> list[NDArray[np.int32]]:
        """Run `task` on each range of (nodes, ranks), and return the categories that each one listed."""

        def run_range(task_range: tuple[slice, slice | None], thread_index: int) -> Array:
            workspace = self._get_workspace(thread_index, frontier)
            workspace.start_task(job, *task_range)
            workspace.run_task(task)
            return workspace.get_results().categories

        return self.thread_pool.map(run_range, ranges)
