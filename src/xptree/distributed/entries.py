"""A frontier's entries, of which each partition holds those of its rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.backends.array_api.partition import partition_entries
from xptree.backends.array_api.partition_kernels import PartitionKernels
from xptree.backends.dispatch import create_partition_kernels, should_use_compiled
from xptree.distributed.shards import ShardedList, Shards
from xptree.growth import Sample
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import NO_LIMIT, Entries, Frontier, GrowthParameters, TrainingData
from xptree.ranges import expand_ranges
from xptree.tree.routing import Routes, pack_category_keys, route_values


class PartitionEntries(NamedTuple):
    """Rows count from the start of the partition. A node may have no entries."""

    entries: Entries
    sizes: NDArray[np.int64]

    def select(self, node_indices: NDArray[Any]) -> "PartitionEntries":
        arguments = map(get_array_ops(self.entries.rows).to_device, (self.sizes, node_indices))
        return PartitionEntries(self.entries.select_nodes(*arguments), self.sizes[node_indices])


class DistributedEntries(NamedTuple):
    """`Frontier.entries` on the client: the nodes `node_indices` of each partition's `PartitionEntries`."""

    shards: Shards
    futures: ShardedList
    node_indices: NDArray[Any]

    def select_nodes(self, sizes: Array, node_indices: NDArray[Any]) -> "DistributedEntries":
        return self._replace(node_indices=self.node_indices[node_indices])

    def join(self, *others: "DistributedEntries") -> "DistributedEntries":
        _, futures, node_indices = zip(self, *others, strict=True)
        joined = self.shards.map(partial(_join_entries, node_indices), *futures)
        return DistributedEntries(self.shards, joined, np.arange(sum(map(len, node_indices))))


def _join_entries(node_indices: tuple[NDArray[Any], ...], *chunks: PartitionEntries) -> PartitionEntries:
    entries, sizes = zip(*map(PartitionEntries.select, chunks, node_indices), strict=True)
    return PartitionEntries(Entries.join(*entries), np.concatenate(sizes))


class TaskContext(NamedTuple):
    """The arguments that a call sends to every partition."""

    params: GrowthParameters
    data: TrainingData
    """Without values."""
    frontier: Frontier
    """Without entries."""
    kernels: str
    """The estimator's parameter, which each worker applies."""
    node_indices: Array = None
    """The index of each node of `frontier` in `PartitionEntries`."""
    max_count: int = 1
    """The maximum count of an entry."""

    def create_kernels(self, values: Array) -> PartitionKernels:
        n_values = int(self.frontier.sizes.sum()) * values.shape[1]
        return create_partition_kernels(values, should_use_compiled(self.kernels, values, n_values))

    def create_frontier(self, partition_entries: PartitionEntries) -> Frontier:
        entries, sizes = partition_entries.select(self.node_indices)
        return self.frontier._replace(entries=entries, sizes=sizes).to_device(get_array_ops(entries.rows))

    def create_samples(self, target: Array, entries: PartitionEntries) -> SampleStatistics:
        return SampleStatistics(get_array_ops(target), self.params, target, self.create_frontier(entries))


class PackedSample:
    """A range of a sample's rows, compacted for transfer: a bit per row, and counts in a small dtype."""

    def __init__(self, sample: Sample, start: int, stop: int) -> None:
        ends = np.searchsorted(sample.rows, np.array([start, stop], sample.rows.dtype))
        rows, counts, self._weights = sample.select(slice(*ends))
        self._n_rows, self._mask = stop - start, None
        if len(rows) < self._n_rows:
            mask = np.zeros(self._n_rows, bool)
            mask[rows - start] = True
            self._mask = np.packbits(mask)
        self._counts = None if counts is None else counts.astype(np.min_scalar_type(counts.max(initial=0)))

    def unpack(self) -> Sample:
        """Rows count from the start of the range."""
        if self._mask is None:
            rows = np.arange(self._n_rows, dtype=np.int32)
        else:
            rows = np.flatnonzero(np.unpackbits(self._mask)).astype(np.int32)
        return Sample(rows, None if self._counts is None else self._counts.astype(np.int32), self._weights)


def pack_target(target: NDArray[Any]) -> NDArray[Any]:
    """Return `target` in a smaller dtype if that is lossless, since Dask retains what it has sent."""
    with np.errstate(over="ignore"):
        packed = target.astype(np.min_scalar_type(target.max()) if target.dtype.kind == "i" else np.float32)
    return packed if target.dtype.kind == "i" or (packed == target).all() else target


def unpack_target(target: NDArray[Any], is_classifier: bool) -> NDArray[Any]:
    return target.astype(np.int32 if is_classifier else np.float64, copy=False)


def create_root_entries(target: Array, packed: list[PackedSample]) -> PartitionEntries:
    samples = [sample.unpack() for sample in packed]
    entries = Entries(*map(get_array_ops(target).to_device, Sample.join(samples)))
    return PartitionEntries(entries, np.array([len(sample.rows) for sample in samples]))


def split_entries(
    context: TaskContext, nodes: Nodes, values: Array, target: Array, entries: PartitionEntries
) -> PartitionEntries:
    """Return the entries of the children of `nodes`."""
    samples, records = context.create_samples(target, entries), nodes.records
    ops, missing, counts = samples.ops, records["missing_branch"], records["n_categories"]
    threshold = np.where(counts > 0, np.nan, records["left_value"])
    categories = nodes.categories[expand_ranges(records["first_category"], counts)]
    keys = pack_category_keys(counts, categories[:, 0])
    routes = Routes(*map(ops.to_device, (threshold, missing, missing, keys, categories[:, 1])))
    split_values = context.create_kernels(values).read_values(samples, np.maximum(records["feature"], 0))
    branches = route_values(ops.xp, routes, samples.node, split_values)
    children, sizes = next(partition_entries(samples, nodes.to_device(ops), branches, NO_LIMIT))
    return PartitionEntries(children, ops.to_host(sizes))


def get_sizes(entries: PartitionEntries) -> NDArray[np.int64]:
    return entries.sizes


def add_arrays(arrays: Sequence[NDArray[Any]]) -> Any:
    return sum(arrays[1:], arrays[0])
