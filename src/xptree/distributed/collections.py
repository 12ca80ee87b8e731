"""Dask's arrays and frames, as lists of row partitions."""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from xptree.table import convert_like_input
from xptree.table.adapters import is_dask


def compute_on_client(*data: Any) -> tuple[Any, ...]:
    """Return the arguments, with the Dask collections among them computed in one graph."""
    if not (collections := list(filter(is_dask, data))):
        return data
    import dask

    computed = iter(apply_to_collections(lambda batch: dask.compute(*batch), collections))
    return tuple(next(computed) if is_dask(argument) else argument for argument in data)


def apply_to_collections(function: Callable[[list[Any]], Any], collections: Sequence[Any]) -> list[Any]:
    """Call Dask's `compute` or `persist` once, and return its results in the order of `collections`.

    Dask groups mixed collections by their optimizer and can return them in that order, so they are
    passed already grouped.
    """
    kinds = [type(collection).__module__.split(".")[1] for collection in collections]
    order = sorted(range(len(collections)), key=kinds.__getitem__)
    results = dict(zip(order, function([collections[index] for index in order]), strict=True))
    return [results[index] for index in range(len(collections))]


def rechunk_by_rows(data: Any) -> Any:
    """Return the collection with each row in one partition."""
    if not hasattr(type(data), "to_delayed"):
        raise TypeError(f"Expected a Dask array, frame or series, not {type(data).__name__}.")
    if not is_array(data) or data.ndim != 2:
        return data
    if np.isnan(data.shape[1]):
        raise ValueError("A Dask array has an unknown number of columns. Call its compute_chunk_sizes().")
    return data.rechunk({1: -1}) if data.numblocks[1] > 1 else data


def check_table(X: Any) -> None:
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a Dask frame or a 2D Dask array. Got {X!r}.")


def is_array(data: Any) -> bool:
    # A frame exposes its columns as attributes, so the type is checked.
    return hasattr(type(data), "chunks")


def map_rows(method: Callable[[Any], Any], X: Any, empty: Any) -> Any:
    """Return the lazy Dask array of ``method(partition)``. `empty` is the host result for no rows."""
    import dask

    X = rechunk_by_rows(X)
    check_table(X)
    empty = convert_like_input(empty, X._meta)
    # As a separate task, the model is in the graph once.
    shared = dask.delayed(identity, pure=False)(_PickledFunction(method))
    apply = partial(_apply_method, empty)
    if not is_array(X):
        return X.map_partitions(apply, shared, meta=empty, enforce_metadata=False)
    chunks = X.chunks[0], *((width,) for width in empty.shape[1:])
    return X.map_blocks(apply, shared, chunks=chunks, drop_axis=[1] * (empty.ndim == 1), meta=empty)


def identity(value: Any) -> Any:
    return value


class _PickledFunction:
    """A function that is pickled only once: the scheduler and the workers forward its bytes."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        vars(self)["function"] = function

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled}

    @cached_property
    def function(self) -> Any:
        return pickle.loads(self._pickled)

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.function))


def _apply_method(empty: Any, partition: Any, method: _PickledFunction) -> Any:
    return method.function(partition) if len(partition) else empty
