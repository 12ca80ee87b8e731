"""Grows a forest in batches of trees that share a frontier."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.forest.bagging import Bagging
from xptree.growth import Grower, Sample
from xptree.growth.memory_check import check_forest
from xptree.growth.sample import draw_samples
from xptree.growth.schemas import merge_schemas
from xptree.table import Schema, Table
from xptree.tree import Tree

MIN_PARALLEL_ENTRIES = 1 << 14

type TreeIndices = NDArray[np.intp]


class TreeGroup(NamedTuple):
    """The trees that are grown on one matrix."""

    indices: list[int]
    create_table: Callable[[], Table]


class GrownBatch(NamedTuple):
    indices: TreeIndices
    schema: Schema
    trees: list[Tree]


class BatchQueue:
    """The pending batches of a group. It holds the group's grower only from its first batch to its last."""

    def __init__(self, batches: list[TreeIndices], create_grower: Callable[[], Grower]) -> None:
        self._batches, self._get_grower, self._lock = deque(batches), cache(create_grower), threading.Lock()

    def __iter__(self) -> Iterator[tuple[Grower, TreeIndices]]:
        """Remove and yield batches, with a grower for the calling thread. Threads may iterate at once."""
        grower = None
        while True:
            with self._lock:
                if not self._batches:
                    return
                grower, indices = grower or self._get_grower().make_serial(), self._batches.popleft()
                if not self._batches:
                    self._get_grower.cache_clear()
            yield grower, indices


class ForestBuilder(NamedTuple):
    """Grows and prunes a tree for each of ``bagging.keys``."""

    create_grower: Callable[..., Grower]
    """Takes a table and, if several groups are grown at once, a thread pool to replace that of the fit."""
    full_sample: Sample
    bagging: Bagging
    reweight: Callable[[Sample], Sample] | None
    prune: Callable[[Tree], Tree]
    progress_callback: Callable[[int], None]
    """Receives numbers of completed trees."""

    def grow_groups(self, groups: Sequence[TreeGroup], max_tables: int) -> tuple[Schema, list[Tree]]:
        """Return the trees in the order of their indices. At most `max_tables` tables exist at a time."""
        # The smallest groups come last, so that the threads finish at about the same time.
        pending, batches = deque(sorted(groups, key=lambda group: -len(group.indices))), []
        while pending:
            batches += self._grow_next_groups(pending, max_tables)
        batches.sort(key=lambda batch: batch.indices[0])
        schema, trees = merge_schemas([(batch.schema, batch.trees) for batch in batches])
        order = np.argsort(np.concatenate([batch.indices for batch in batches]))
        return schema, [trees[index] for index in order.tolist()]

    def _grow_next_groups(self, pending: deque[TreeGroup], max_tables: int) -> list[GrownBatch]:
        """Remove some groups from `pending`, and grow them.

        All threads bin the first table. Each other table is built by the thread that first needs it, and is
        freed after its last batch, so that the next one reuses its pages.
        """
        first_grower = self.create_grower(pending[0].create_table())
        pool = first_grower.backend.thread_pool
        # Besides the first table, a thread holds one at a time.
        group_count = len(pending) if max_tables > pool.size else min(max_tables, len(pending))
        groups = [pending.popleft() for _ in range(group_count)]
        # The total number of batches should be a multiple of the number of threads.
        group_threads = pool.size // math.gcd(pool.size, group_count)
        batches = [self._split_group(first_grower, group.indices, group_threads) for group in groups]
        # Each batch runs on one thread, except a single group's remainder, which would leave threads idle.
        remainder = [batches[0].pop() for _ in range(len(batches[0]) % pool.size * (group_count == 1))]

        def create_serial_grower(group: TreeGroup) -> Grower:
            return self.create_grower(group.create_table(), pool.make_serial())

        # `first_grower.make_serial` may use the pool, so it must not be called inside a task.
        factories = [first_grower.make_serial().make_serial]
        factories += [partial(create_serial_grower, group) for group in groups[1:]]
        queues = list(map(BatchQueue, batches, factories))
        # Once every group has a thread, an idle thread joins a group that still has batches.
        tasks = [
            queue
            for rank in range(pool.size)
            for queue, group_batches in zip(queues, batches, strict=True)
            if rank < len(group_batches)
        ]
        grown = pool.map(lambda queue, _: [self._grow_batch(*batch) for batch in queue], tasks)
        return [*chain(*grown), *(self._grow_batch(first_grower, indices) for indices in remainder)]

    def _split_group(self, grower: Grower, indices: list[int], thread_count: int) -> list[TreeIndices]:
        """Return the batches. Unless they are small, their number is a multiple of `thread_count`."""
        tree_count, row_count = len(indices), self.full_sample.size
        entry_count = min(row_count, self.bagging.n_draws or row_count)
        batch_count = -(-tree_count // max(grower.backend.count_batch_trees(entry_count), 1))
        if tree_count * entry_count >= MIN_PARALLEL_ENTRIES:
            batch_count = min(-(-batch_count // thread_count) * thread_count, tree_count)
        return np.array_split(np.array(indices), batch_count)

    def _grow_batch(self, grower: Grower, indices: TreeIndices) -> GrownBatch:
        seeds, draw_count = self.bagging.keys[indices], self.bagging.n_draws
        if self.reweight is None:
            schema, trees = grower.grow_trees([self.full_sample], seeds, draw_count=draw_count)
        else:
            samples = draw_samples(grower.backend, self.full_sample, seeds, draw_count)
            schema, trees = grower.grow_trees(list(map(self.reweight, samples)), seeds)
        trees = list(map(self.prune, trees))
        check_forest(trees[0], len(self.bagging.keys))
        self.progress_callback(len(trees))
        return GrownBatch(indices, schema, trees)
