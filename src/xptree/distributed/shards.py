"""Partitions grouped into *shards* of one task each, since a task costs more than a small partition.

A *slot* is one thread of a worker, and has its own shards.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from xptree.distributed.session import Future, Session, get_function_name
from xptree.distributed.spill import load_if_spilled, store_or_spill

MAX_LOAD_IMBALANCE = 1.2
"""Partitions leave their worker only if its slots exceed this multiple of the mean load."""

ShardedList = Sequence[Any]
"""Per shard: a list with an element per partition, or the future of such a list."""
Merge = Callable[[list[Any]], Any]


class Shard(NamedTuple):
    worker: str
    slot: int
    partitions: list[int]


class Shards:
    def __init__(self, session: Session, partitions: list[Future]) -> None:
        """Wait for `partitions`. A shard of several stays within its slot's memory budget."""
        self.session, locations, slots = session, session.locate(partitions), session.slots
        loads, shard_bytes = [0] * len(slots), [0] * len(slots)
        max_load = MAX_LOAD_IMBALANCE * sum(size for _, size in locations) / len(slots)
        by_slot: list[list[Shard]] = [[] for _ in slots]
        for index, (address, size) in enumerate(locations):
            # Prefer the slots of the partition's worker that are not overloaded, then the lowest load.
            *_, slot = min(
                (worker.address != address or load + size / 2 > max_load, load, slot)
                for slot, (worker, load) in enumerate(zip(slots, loads, strict=True))
            )
            worker = slots[slot]
            if not by_slot[slot] or shard_bytes[slot] + size > worker.memory_budget // worker.n_threads:
                by_slot[slot].append(Shard(worker.address, slot, []))
                shard_bytes[slot] = 0
            by_slot[slot][-1].partitions.append(index)
            loads[slot] += size
            shard_bytes[slot] += size
        self.shards = list(chain(*by_slot))

    def group_by_shard(self, per_partition: Sequence[Any]) -> ShardedList:
        return [[per_partition[index] for index in shard.partitions] for shard in self.shards]

    def submit(self, task: Callable[..., Any], *inputs: ShardedList, **options: Any) -> list[Future]:
        """Run a task per shard on its worker. Dask would scatter many tasks that have few dependencies."""
        futures = []
        for worker in dict.fromkeys(shard.worker for shard in self.shards):
            indices = [index for index, shard in enumerate(self.shards) if shard.worker == worker]
            arguments = ([sharded[index] for index in indices] for sharded in inputs)
            futures += self.session.map(task, *arguments, preferred_worker=worker, **options)
        return futures

    def map(self, function: Callable[..., Any], *inputs: ShardedList) -> list[Future]:
        """Return the `ShardedList` of ``function(*elements)``."""
        return self.submit(partial(_map_shard, function), *inputs, name=get_function_name(function))

    def fetch(self, function: Callable[..., Any], *inputs: ShardedList) -> list[Any]:
        """Return ``function(*elements)`` for each partition, in partition order."""
        indices = chain(*(shard.partitions for shard in self.shards))
        results = dict(zip(indices, chain(*self.session.fetch(self.map(function, *inputs))), strict=True))
        return [results[index] for index in sorted(results)]

    def select(self, partitions: Container[int]) -> "Shards":
        selected = copy(self)
        selected.shards = [
            shard._replace(partitions=kept)
            for shard in self.shards
            if (kept := [index for index in shard.partitions if index in partitions])
        ]
        return selected

    def reduce(self, function: Callable[..., Any], merge: Merge, *inputs: ShardedList) -> Any:
        """Merge ``function(*elements)`` of all partitions, in any order."""
        task = partial(_map_and_merge, function, merge)
        return self.fold(task, merge, *inputs, name=get_function_name(function))

    def fold(self, function: Callable[[Any], Any], merge: Merge, *inputs: ShardedList, name: str) -> Any:
        """Like `reduce`, but `function` takes an iterator over the elements of a shard's partitions.

        Each slot passes one result from shard to shard, which bounds the memory of unmerged results.
        """
        task, results = partial(_fold_shard, function, merge), dict[int, Future]()
        for (worker, slot, _), *arguments in zip(self.shards, *inputs, strict=True):
            results[slot] = self.session.submit(
                task, results.get(slot), *arguments, preferred_worker=worker, name=name
            )
        return self.session.reduce(merge, list(results.values()))


def _iterate_partitions(inputs: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    return (tuple(map(load_if_spilled, stored)) for stored in zip(*map(load_if_spilled, inputs), strict=True))


def _map_shard(function: Callable[..., Any], *inputs: Any) -> Any:
    return store_or_spill([function(*elements) for elements in _iterate_partitions(inputs)])


def _fold_shard(function: Callable[[Any], Any], merge: Merge, previous: Any, *inputs: Any) -> Any:
    result = function(_iterate_partitions(inputs))
    return result if previous is None else merge([previous, result])


def _map_and_merge(function: Callable[..., Any], merge: Merge, partitions: Iterable[tuple[Any, ...]]) -> Any:
    return merge([function(*elements) for elements in partitions])
