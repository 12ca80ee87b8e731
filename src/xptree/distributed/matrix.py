"""A matrix whose partitions are on the workers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.distributed.memory_budget import estimate_row_bytes
from xptree.distributed.session import Future, Session, get_function_name
from xptree.distributed.shards import ShardedList, Shards
from xptree.distributed.spill import load_if_spilled, store_or_spill
from xptree.ranges import compute_offsets
from xptree.table import Schema, Table, to_host


class DistributedMatrix:
    """`Table.values` on the client. Indexing by a feature or by ascending rows fetches a host array."""

    def __init__(self, session: Session, futures: list[Future], get_device: Callable[[Array], str]) -> None:
        """A future's result is None if the partition has no rows."""
        self.session, self._get_device, self.shards = session, get_device, Shards(session, futures)
        metadata = self.shards.fetch(partial(_get_metadata, get_device), self.shards.group_by_shard(futures))
        self.partitions = list(compress(futures, metadata))
        if len(self.partitions) < len(futures):
            self.shards = Shards(session, self.partitions)
        self.values = self.shards.group_by_shard(self.partitions)
        metadata = list(filter(None, metadata)) or [(0, 0, 0, "cpu")]
        sizes, widths, item_sizes, devices = zip(*metadata, strict=True)
        self.offsets, self.device = compute_offsets(np.array(sizes)), devices[0]
        self.shape = int(self.offsets[-1]), int(widths[0])
        row_bytes, workers = estimate_row_bytes(self.shape[1], max(item_sizes)), session.workers
        self.fits_one_worker = self.shape[0] * row_bytes <= min(worker.memory_budget for worker in workers)
        self.rows_per_thread = min(budget // n_threads for _, n_threads, budget in workers) // row_bytes
        """How many rows all threads of a worker can gather at the same time."""

    def map(self, function: Callable[..., Array], *row_vectors: NDArray[Any]) -> "DistributedMatrix":
        """Return ``function(partition, *chunks)`` of each partition, with its chunk of each vector."""
        chunks = (np.split(vector, self.offsets[1:-1]) for vector in row_vectors)
        futures = map_partitions(self.session, function, self.partitions, *chunks)
        return DistributedMatrix(self.session, futures, self._get_device)

    def split_rows(self, per_row: NDArray[Any]) -> ShardedList:
        return self.shards.group_by_shard(np.split(per_row, self.offsets[1:-1]))

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if isinstance(index, tuple):
            return np.concatenate(self.shards.fetch(partial(_take_feature, index[1]), self.values))
        chunks = np.split(index, np.searchsorted(index, self.offsets[1:-1]))
        rows = [chunk - start for chunk, start in zip(chunks, self.offsets, strict=False)]
        shards = self.shards.select({partition for partition, chunk in enumerate(rows) if len(chunk)})
        return np.concatenate(shards.fetch(_take_rows, *map(shards.group_by_shard, (self.partitions, rows))))


class DistributedRows:
    """Some rows of ``table.encode_for_schema(schema)``, which are fetched a slice at a time."""

    def __init__(self, table: Table, schema: Schema, rows: NDArray[Any] | None = None) -> None:
        self._table, self._schema, self._rows = table, schema, rows
        self.shape = (table.values.shape[0] if rows is None else len(rows)), table.values.shape[1]

    def __getitem__(self, index: slice | NDArray[Any]) -> Any:
        """Return `DistributedRows` for ascending rows, and an array for a slice."""
        rows = (np.arange(self.shape[0], dtype=np.int32) if self._rows is None else self._rows)[index]
        if not isinstance(index, slice):
            return DistributedRows(self._table, self._schema, rows)
        return replace(self._table, values=self._table.values[rows]).encode_for_schema(self._schema)


def map_partitions(
    session: Session, function: Callable[..., Any], futures: list[Future], *arguments: list[Any]
) -> list[Future]:
    """The results may spill. The tasks have priority, so that their inputs are released early."""
    task = partial(_map_partition, function)
    return session.map(task, futures, *arguments, name=get_function_name(function), priority=1)


def _map_partition(function: Callable[..., Any], stored: Any, *arguments: Any) -> Any:
    return store_or_spill(function(load_if_spilled(stored), *arguments))


def join_partitions(arrays: Sequence[Array]) -> Array:
    can_skip_copy = len(arrays) == 1 and (not isinstance(arrays[0], np.ndarray) or arrays[0].flags.aligned)
    return arrays[0] if can_skip_copy else get_array_ops(arrays[0]).xp.concat(arrays)


def _get_metadata(get_device: Callable[[Array], str], values: Array) -> tuple[Any, ...] | None:
    return None if values is None else (*values.shape, values.dtype.itemsize, get_device(values))


def _take_feature(feature: int, values: Array) -> NDArray[Any]:
    return to_host(values[:, feature]).copy()


def _take_rows(values: Array, rows: NDArray[Any]) -> NDArray[Any]:
    return to_host(values[get_array_ops(values).to_device(rows)])
