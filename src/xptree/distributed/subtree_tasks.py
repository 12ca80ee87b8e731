"""Growing the subtree of each small node on one worker, with that worker's local kernels."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.backends.dispatch import create_kernels, should_use_compiled
from xptree.distributed.entries import PartitionEntries, TaskContext
from xptree.distributed.matrix import join_partitions
from xptree.distributed.shards import ShardedList, Shards
from xptree.distributed.spill import load_if_spilled
from xptree.growth import Profile
from xptree.growth.feature_selection import FeatureSelector
from xptree.growth.search_backend import GrowthOptions, SearchBackend
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Entries, Frontier, GrowthParameters, Subtrees, TrainingData
from xptree.ranges import compute_offsets, expand_ranges
from xptree.threads import ThreadPool

JOBS_PER_SLOT = 2
"""The rows of one job are transferred while another job runs."""
TRANSPOSED_VALUES = 1 << 17
"""The values transposed at a time, so that they stay in the cache."""


class Job(NamedTuple):
    nodes: NDArray[np.int64]
    slot: int


class NodeRows(NamedTuple):
    """One partition's rows of consecutive nodes."""

    values: Array
    target: Array
    counts: Array | None
    weights: Array | None
    sizes: NDArray[np.int64]

    def slice_nodes(self, nodes: slice) -> "NodeRows":
        rows = slice(*compute_offsets(self.sizes)[[nodes.start, nodes.stop]].tolist())
        fields = (None if field is None else field[rows] for field in self[:-1])
        return NodeRows._make([*fields, self.sizes[nodes]])


def plan_jobs(sizes: NDArray[np.int64], capacity: int, n_slots: int) -> list[Job]:
    """Balance the slots, largest node first, and pack each slot's nodes into jobs of `capacity` rows."""
    loads, queues = [(0, slot) for slot in range(n_slots)], [deque[int]() for _ in range(n_slots)]
    for node in np.argsort(-sizes, stable=True).tolist():
        load, slot = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[node]), slot))
        queues[slot].append(node)

    def pack_jobs(slot: int) -> Iterator[Job]:
        while queue := queues[slot]:
            nodes = [queue.popleft()]
            n_rows = sizes[nodes[0]]
            while queue and (n_rows := n_rows + sizes[queue[-1]]) <= capacity:
                nodes.append(queue.pop())
            yield Job(np.array(nodes), slot)

    return list(filter(None, chain(*zip_longest(*map(pack_jobs, range(n_slots))))))


def grow_on_workers(
    shards: Shards,
    inputs: Sequence[ShardedList],
    context: TaskContext,
    selector: FeatureSelector | None,
    capacity: int,
) -> Iterator[Subtrees]:
    """Grow the subtrees of `context.frontier`. `inputs` are the partitions' values, targets and entries."""
    session, slots = shards.session, shards.session.slots
    jobs = plan_jobs(context.frontier.sizes, capacity, len(slots))
    order = np.concatenate([job.nodes for job in jobs])
    # With its rows in the order of the jobs, a partition is read once instead of once per job.
    reordered = shards.map(partial(_reorder_rows, context.node_indices[order]), *inputs)
    offsets, running = compute_offsets(np.array([len(job.nodes) for job in jobs])).tolist(), deque[Any]()
    for index, (nodes, slot) in enumerate(jobs):
        rows = shards.submit(partial(_slice_rows, slice(*offsets[index : index + 2])), reordered, priority=1)
        frontier = Frontier._make([Entries(None), *(field[nodes] for field in context.frontier[1:])])
        task = partial(_grow_subtrees, context._replace(frontier=frontier), selector)
        running.append((nodes, session.submit(task, rows, preferred_worker=slots[slot].address)))
        del rows
        while len(running) >= (JOBS_PER_SLOT * len(slots) if index + 1 < len(jobs) else 1):
            nodes, future = running.popleft()
            yield copy_result(session.fetch([future])[0])._replace(root_ids=nodes)


def copy_result(subtrees: Subtrees) -> Subtrees:
    """Transferred arrays are unaligned, and may be read-only."""
    return subtrees._replace(nodes=Nodes._make(field.copy() for field in subtrees.nodes))


def estimate_visits(data: TrainingData, params: GrowthParameters) -> int:
    """Return the matrix elements that a balanced tree on all of `data` visits."""
    row_count: int = data.values.shape[0]
    return row_count * len(data.features) * min(params.max_depth, row_count.bit_length())


def _reorder_rows(nodes: NDArray[Any], values: Array, target: Array, entries: PartitionEntries) -> NodeRows:
    ops, sizes = get_array_ops(values), entries.sizes[nodes]
    order = ops.to_device(expand_ranges(compute_offsets(entries.sizes)[nodes], sizes))
    rows, counts, weights = entries.entries.take(order)
    rows = ops.as_int64(rows)
    return NodeRows(_take_rows(values, rows), ops.xp.take(target, rows, axis=0), counts, weights, sizes)


def _take_rows(values: Array, rows: Array) -> Array:
    """Return a row-major matrix, in which a job's rows are contiguous on disk."""
    if not isinstance(values, np.ndarray):
        return get_array_ops(values).xp.take(values, rows, axis=0)
    # NumPy's `take` would first copy a matrix that is unaligned or not row-major.
    if values.flags.c_contiguous:
        return values.view(np.uint8).take(rows, axis=0).view(values.dtype)
    result = np.empty((len(rows), values.shape[1]), values.dtype)
    step = TRANSPOSED_VALUES // values.shape[1] + 1
    for start in range(0, len(rows), step):
        result[start : start + step] = values.T[:, rows[start : start + step]].T
    return result


def _slice_rows(nodes: slice, stored: Any) -> list[NodeRows]:
    partitions = load_if_spilled(stored)
    views = [rows.slice_nodes(nodes) for rows in partitions]
    # Views of a file would keep it open.
    return views if partitions is stored else deepcopy(views)


def _grow_subtrees(
    context: TaskContext, selector: FeatureSelector | None, shards: list[list[NodeRows]]
) -> Subtrees:
    *fields, sizes = zip(*chain(*shards), strict=True)
    values, target, *weights = (None if field[0] is None else join_partitions(field) for field in fields)
    ops, n_nodes = get_array_ops(values), len(context.frontier.sizes)
    node = np.tile(np.arange(n_nodes, dtype=np.min_scalar_type(n_nodes)), len(sizes)).repeat(np.ravel(sizes))
    rows = ops.to_device(np.argsort(node, stable=True).astype(np.int32))
    entries = Entries(rows, *(None if field is None else ops.xp.take(field, rows) for field in weights))
    data = context.data._replace(values=values, target=ops.to_host(target))
    use_compiled = should_use_compiled(context.kernels, values, estimate_visits(data, context.params))
    kernels = create_kernels(use_compiled, ThreadPool(1), data, context.params)
    frontier = context.frontier._replace(entries=entries).to_device(ops)
    return SearchBackend(kernels, GrowthOptions(Profile(), selector)).grow_frontier(frontier)
