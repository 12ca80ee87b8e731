"""Growing subtrees on several threads. While a thread is idle, a busy one donates a pending node to it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xptree.array_ops import HOST_OPS
from xptree.backends.numba.backend import subtrees, tasks
from xptree.backends.numba.backend.workspace import Workspace, create_job
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.kernels.types import Frontier, Subtrees
from xptree.threads import ThreadPool


class SubtreeTask(NamedTuple):
    job: StructBuffer
    nodes: slice
    root_ids: np.ndarray  # see `Subtrees`, also for `parent_result`
    parent_result: int
    n_entries: int


class SubtreeScheduler:
    def __init__(
        self, thread_pool: ThreadPool, frontier: Frontier, n_threads: int, callback: Callable[[int], None]
    ) -> None:
        self._thread_pool, self._callback, self._condition = thread_pool, callback, threading.Condition()
        job, sizes = create_job(frontier), frontier.sizes
        ranges = [slice(0, len(sizes))]
        if n_threads > 1:
            ranges = HOST_OPS.split_into_batches(sizes, int(sizes.sum()) // (4 * n_threads) + 1)
        self._queue = [
            SubtreeTask(job, nodes, np.arange(nodes.start, nodes.stop), -1, int(sizes[nodes].sum()))
            for nodes in ranges
        ]
        self._queue.sort(key=lambda task: task.n_entries)
        self._n_busy, self._n_idle = 0, np.array([n_threads - len(ranges)])
        self.results: list[Subtrees] = []

    def run_worker(self, workspace: Workspace, max_depth: int) -> None:
        """Run tasks until the queue is empty and no thread is left that could donate one."""
        while True:
            with self._condition:
                while not self._queue and self._n_busy:
                    self._condition.wait(0.05)
                    self._thread_pool.check_cancelled()
                if not self._queue:
                    return
                task, index = self._queue.pop(), len(self.results)
                self.results.append(None)  # type: ignore[arg-type]
                self._n_busy += 1
            self.results[index] = self._run_task(workspace, task, index, max_depth)
            with self._condition:
                self._n_busy -= 1
                self._n_idle += 1
                self._condition.notify_all()

    def _run_task(self, workspace: Workspace, task: SubtreeTask, index: int, max_depth: int) -> Subtrees:
        roots, status, state = np.empty(task.nodes.stop, np.int64), subtrees.PAUSED, workspace.fields
        capacity = min(
            2 * (task.n_entries + state.max_categories) + 8,
            len(task.root_ids) << min(max_depth + 1, 30),
            (1 << 25) // state.n_sums,
        )
        workspace.start_task(task.job, task.nodes, None, capacity)
        workspace.set("results", roots=roots)
        workspace.set("subtree", n_idle=self._n_idle, first_pending=0, stop_pending=0)
        while status != subtrees.DONE:
            state.subtree.n_leaf_entries = 0
            status = workspace.run_task(tasks.GROW)
            self._thread_pool.check_cancelled()
            self._callback(state.subtree.n_leaf_entries)
            if status == subtrees.DONATING:
                self._enqueue_donated_node(workspace, index)
        # A fit can donate thousands of nodes, which must not each keep their full result buffers.
        nodes = workspace.take_results() if task.parent_result >= 0 else workspace.get_results()
        return Subtrees(nodes, roots[task.nodes], task.root_ids, task.parent_result)

    def _enqueue_donated_node(self, workspace: Workspace, index: int) -> None:
        node, frontier = workspace.donate_node()
        task = SubtreeTask(create_job(frontier), slice(0, 1), np.array([node]), index, int(frontier.sizes[0]))
        with self._condition:
            self._queue.append(task)
            self._n_idle -= 1
            self._condition.notify()
