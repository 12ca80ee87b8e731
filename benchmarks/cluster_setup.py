"""A cluster of one-thread processes on the loopback address, and the libraries that run on it."""

import os
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks import baselines

KINDS = {"tree": baselines.TREE, "forest": baselines.RANDOM_FOREST}
PARTITION_ROWS = 250_000
GATHER_LIMIT_FRACTION = 1.0
"""Of the table's bytes. Growth needs over three times those, so two or three levels run distributed."""


@contextmanager
def open_cluster(n_workers, **options):
    from dask.distributed import Client, LocalCluster

    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}, "silence_logs": 40}
    with ExitStack() as stack:
        # Dask sets its workers' variables in this process too, which would limit a local fit to one thread.
        with mock.patch.dict(os.environ):
            cluster = LocalCluster(
                n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", **quiet, **options
            )
        yield stack.enter_context(Client(stack.enter_context(cluster)))


def count_partitions(n_rows, n_workers):
    return -(-n_rows // (PARTITION_ROWS * n_workers)) * n_workers


def distribute(data):
    """Return an array or pandas object as a Dask collection, persisted evenly across the workers."""
    import dask.array as da
    import dask.dataframe as dd
    from dask.distributed import get_client, wait

    client, rows = get_client(), getattr(data, "iloc", data)
    workers = list(client.nthreads())
    offsets = np.linspace(0, len(data), count_partitions(len(data), len(workers)) + 1).astype(int)
    partitions = [rows[start:stop] for start, stop in pairwise(offsets)]
    futures = [
        client.scatter(partition, workers=workers[index % len(workers)], direct=True, hash=False)
        for index, partition in enumerate(partitions)
    ]
    if rows is data:
        pairs = zip(futures, partitions, strict=True)
        lazy = da.concatenate(
            [da.from_delayed(future, partition.shape, partition.dtype) for future, partition in pairs]
        )
    else:
        lazy = dd.from_delayed(futures, rows[:0])
    wait(persisted := client.persist(lazy))
    return persisted


def distribute_table(table):
    """The targets are float32, as XGBoost and LightGBM hold them."""
    X, y = table.X, table.y.astype("float32")
    if isinstance(X, pd.DataFrame):
        X, y = X.reset_index(drop=True), pd.Series(y)
    return table._replace(X=distribute(X), y=distribute(y))


def count_sent_bytes(client):
    """Return the total bytes that the workers have sent to each other and to the client."""
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def fit_xptree_distributed(X, table, job, **params):
    """Fit as if the table exceeded one worker's memory."""
    import dask

    with dask.config.set({"xptree.gather-limit": int(GATHER_LIMIT_FRACTION * X.nbytes)}):
        return baselines.fit_xptree(X, table, job, **params)


def fit_xgboost_dask(X, table, job):
    from dask.distributed import get_client
    from xgboost import collective
    from xgboost import dask as xgboost_dask

    client, params = get_client(), baselines.make_xgboost_params(table, job) | {"nthread": 1}
    data = xgboost_dask.DaskQuantileDMatrix(client, X, table.y, enable_categorical=True)
    tracker = collective.Config(tracker_host_ip="127.0.0.1")
    booster = xgboost_dask.train(client, params | {"verbosity": 0}, data, 1, coll_cfg=tracker)["booster"]
    return lambda rows: xgboost_dask.inplace_predict(client, booster, rows)


def fit_lightgbm_dask(X, table, job):
    from lightgbm import DaskLGBMRegressor

    params = baselines.make_lightgbm_params(table, job)
    del params["num_threads"]
    return DaskLGBMRegressor(n_estimators=job.n_trees, **params).fit(X, table.y).predict


XPTREE = partial(baselines.fit_xptree, kernels="tuned")
XPTREE_DISTRIBUTED = partial(fit_xptree_distributed, kernels="tuned")
BASELINES = {"xgboost.dask": fit_xgboost_dask, "lightgbm.dask": fit_lightgbm_dask}
