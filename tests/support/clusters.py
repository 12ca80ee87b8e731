"""Dask clusters on the loopback address, and tables split into partitions."""

import dask
import dask.array as da
import dask.dataframe as dd
from dask.distributed import LocalCluster


def start_cluster(n_workers, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=60,
        **options,
    )


def set_gather_limit(limit):
    """Return a context in which a worker may gather at most `limit` bytes of rows."""
    return dask.config.set({"xptree.gather-limit": limit})


def make_uneven_chunks(array):
    """Return a Dask array of four chunks, of which one is empty and one has a single row."""
    row_count = len(array)
    return da.from_array(
        array, chunks=((row_count // 3, 0, 1, row_count - row_count // 3 - 1), *array.shape[1:])
    )


def make_dask_frame(partitions):
    """Return a Dask collection whose partitions are exactly these pandas objects."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, partitions)), meta=partitions[0].iloc[:0])
