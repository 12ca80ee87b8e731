"""Reading the arguments of a fit from Dask collections."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.distributed.collections import check_table, identity, is_array, rechunk_by_rows
from xptree.distributed.matrix import DistributedMatrix, map_partitions
from xptree.distributed.session import Future, Session
from xptree.distributed.spill import load_if_spilled
from xptree.table import Table, read_table, to_host
from xptree.table.adapters import is_dask
from xptree.table.missing import find_missing_columns
from xptree.table.partitioned import (
    collect_representative_values,
    infer_table,
    read_partition,
    resolve_partition_categorical,
)


def read_distributed(
    session: Session,
    X: Any,
    vectors: Sequence[Any],
    categorical_features: Any,
    to_device: Callable[[Array], Array],
    get_device: Callable[[Array], str],
) -> tuple[Table, list[Any]]:
    """Return the table, whose values stay on the workers, and the computed `vectors` (y, weights)."""
    check_table(X)
    empty = np.empty((0, X.shape[1]), X.dtype) if is_array(X := rechunk_by_rows(X)) else X._meta
    if not empty.shape[1]:
        read_table(empty)  # raises the usual error for an empty table
    declared = resolve_partition_categorical(empty, categorical_features)
    # Nothing else refers to a raw partition, so each is freed once it has been read.
    lazy = [rechunk_by_rows(vector) for vector in vectors if is_dask(vector)]
    partitions, *chunks = session.compute([X, *lazy])
    chunks = [
        futures if type(vector._meta) is np.ndarray else map_partitions(session, _prepare_chunk, futures)
        for vector, futures in zip(lazy, chunks, strict=True)
    ]
    raw_partitions = []
    if is_array(X) and X.dtype.kind == "f" and not any(declared):
        table = Table(read_table(np.zeros((1, len(declared)))).schema, None)
    else:
        partitions = raw_partitions = map_partitions(session, identity, partitions)
        table = infer_table(empty, declared, partial(_collect_values, session, partitions, empty))
    partitions = map_partitions(session, partial(_read_partition, table, to_device), partitions)
    # A wait that timed out may still refer to them from its traceback.
    for future in raw_partitions:
        future.release()
    # The client joins a vector: it may exceed a worker's memory.
    fetched = (_join_chunks(session.fetch(futures)) for futures in chunks)
    vectors = [next(fetched) if is_dask(vector) else vector for vector in vectors]
    matrix = DistributedMatrix(session, partitions, get_device)
    if not matrix.partitions:
        read_table(empty)
    missing_columns = set[int]().union(*matrix.shards.fetch(find_missing_columns, matrix.values))
    return replace(table, values=matrix).record_missing_columns(tuple(sorted(missing_columns))), vectors


def _collect_values(
    session: Session, partitions: list[Future], empty: Any, positions: Sequence[int], distinct: Sequence[bool]
) -> list[Any]:
    # Not by shards: the order of the partitions determines the order of the categories.
    results = session.map(partial(_collect_partition_values, positions, distinct), partitions, priority=1)
    values: list[Any] = session.reduce(_merge_values, results)
    if not values:
        read_table(empty)
    return values


def _collect_partition_values(positions: Sequence[int], distinct: Sequence[bool], stored: Any) -> list[Any]:
    partition = load_if_spilled(stored)
    return collect_representative_values(partition, positions, distinct) if len(partition) else []


def _merge_values(results: list[list[Any]]) -> list[Any]:
    joined = (_join_chunks(list(chunks)) for chunks in zip(*filter(None, results), strict=True))
    return [column if isinstance(column, np.ndarray) else column.drop_duplicates() for column in joined]


def _prepare_chunk(chunk: Any) -> Any:
    if hasattr(chunk, "iloc"):
        return chunk.reset_index(drop=True)
    return chunk if np.ma.isMaskedArray(chunk) else to_host(chunk)


def _join_chunks(chunks: list[Any]) -> Any:
    if isinstance(chunks[0], np.ndarray):
        return (np.ma.concatenate if any(map(np.ma.isMaskedArray, chunks)) else np.concatenate)(chunks)
    # With Dask's function, categories that differ between partitions are united as in `compute`.
    from dask.dataframe.dispatch import concat

    return concat(chunks, uniform=True, ignore_index=True)


def _read_partition(table: Table, to_device: Callable[[Array], Array], partition: Any) -> Array:
    if not len(partition):
        return None
    # A transferred array is unaligned. The kernels accept that, but reading would copy it.
    return to_device(partition if table.schema.is_matrix(partition) else read_partition(table, partition))
