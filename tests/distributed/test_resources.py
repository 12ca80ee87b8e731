"""Worker failures, memory limits, and the release of memory."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("dask.distributed")

import dask
import dask.array as da
import dask.dataframe as dd
from dask.distributed import Client

from support.clusters import make_uneven_chunks, set_gather_limit, start_cluster
from support.equality import assert_same_model
from support.tables import make_smooth_table
from xptree import DecisionTreeClassifier
from xptree.distributed.kernels import ClusterKernels


def make_tree(**parameters):
    return DecisionTreeClassifier(kernels="portable", **parameters)


def inject_before_call(monkeypatch, name, action):
    """Run `action` before the next call of a `ClusterKernels` method."""
    original, pending = getattr(ClusterKernels, name), [action]

    def wrapper(*arguments):
        while pending:
            pending.pop()()
        return original(*arguments)

    monkeypatch.setattr(ClusterKernels, name, wrapper)
    return pending


def wait_for_keys(client, expected):
    """Return the keys in the workers' memory, once they are as expected or after a timeout."""
    for _ in range(200):
        keys = set().union(*client.run(lambda dask_worker: set(dask_worker.data)).values())
        if keys == expected:
            break
        time.sleep(0.05)
    return keys


def kill_busiest_worker(client):
    """The workers are this test's child processes."""
    pids, keys = client.run(os.getpid), client.has_what()
    os.kill(pids[max(keys, key=lambda worker: len(keys[worker]))], getattr(signal, "SIGKILL", signal.SIGTERM))


def test_fit_survives_worker_failures_and_times_out_without_workers(monkeypatch):
    X, y = make_smooth_table(3000)
    with start_cluster(2) as cluster, Client(cluster) as client, set_gather_limit("150 kB"):
        pending = [
            inject_before_call(monkeypatch, name, lambda: kill_busiest_worker(client))
            for name in ("partition_entries", "grow_subtrees")
        ]
        assert_same_model(
            make_tree().fit(make_uneven_chunks(X), make_uneven_chunks(y)), make_tree().fit(X, y)
        )
        assert pending == [[], []]

        inject_before_call(
            monkeypatch, "find_splits", lambda: cluster.scale(0) or cluster.sync(cluster._correct_state)
        )
        model = make_tree()
        with dask.config.set({"xptree.worker-wait": "0.5s"}), pytest.raises(RuntimeError, match="no worker"):
            model.fit(make_uneven_chunks(X), y)
        assert not hasattr(model, "tree_")


def test_fit_releases_all_but_the_users_results(client, monkeypatch):
    X, y = make_smooth_table(3000)
    persisted = client.persist(make_uneven_chunks(X))
    user_keys = set(dask.core.flatten(persisted.__dask_keys__()))
    for limit in "150 kB", "1 GB":
        with set_gather_limit(limit):
            make_tree().fit(persisted, make_uneven_chunks(y))
        assert wait_for_keys(client, user_keys) == user_keys

    def interrupt():
        raise KeyboardInterrupt

    inject_before_call(monkeypatch, "grow_subtrees", interrupt)
    # The traceback keeps every frame of the fit alive, as a notebook does.
    with set_gather_limit("150 kB"), pytest.raises(KeyboardInterrupt) as caught:
        make_tree().fit(persisted, make_uneven_chunks(y))
    assert wait_for_keys(client, user_keys) == user_keys
    assert caught.traceback
    np.testing.assert_array_equal(persisted.compute(), X)


def test_only_the_rows_of_a_job_are_transferred(client):
    X, y = make_smooth_table(40_000)
    get_transfer_log = lambda dask_worker: dask_worker.transfer_incoming_log  # noqa: E731
    client.run(lambda dask_worker: get_transfer_log(dask_worker).clear())
    with set_gather_limit("2 MB"):
        make_tree(max_depth=7).fit(da.from_array(X, chunks=(10_000, 5)), y)
    transferred = [
        key for log in client.run(get_transfer_log).values() for entry in log for key in entry["keys"]
    ]
    assert any("xptree_slice_rows" in key for key in transferred)
    assert not any("xptree_reorder_rows" in key for key in transferred)


@pytest.fixture
def parquet(tmp_path):
    """12 MB in memory."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(75_000, 20))).add_prefix("x")
    frame["y"] = frame["x0"] * frame["x1"] + frame["x2"] > rng.normal(size=len(frame))
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path / "table", compute_kwargs={"scheduler": "sync"})
    return frame, dd.read_parquet(tmp_path / "table")


def count_spilled_bytes(dask_worker):
    return sum(path.stat().st_size for path in Path(dask_worker.local_directory, "xptree").glob("*"))


def test_fit_spills_to_disk_and_survives_worker_failure(parquet, monkeypatch):
    (frame, lazy), on_disk = parquet, []
    # An interpreter alone is over so small a limit, so only the data counts against it.
    only_data = {f"distributed.worker.memory.{name}": False for name in ("spill", "pause", "terminate")}
    with (
        dask.config.set(only_data),
        start_cluster(2, memory_limit="2 MB") as cluster,
        Client(cluster) as client,
        set_gather_limit("8 MB"),
    ):

        def measure_disk():
            on_disk.extend(client.run(count_spilled_bytes).values())
            on_disk.append(sum(client.run(lambda dask_worker: dask_worker.data.spilled_total.disk).values()))

        inject_before_call(monkeypatch, "partition_entries", measure_disk)
        inject_before_call(monkeypatch, "grow_subtrees", lambda: kill_busiest_worker(client))
        model = make_tree(max_depth=5).fit(lazy.drop(columns="y"), lazy["y"])
        assert not any(client.run(count_spilled_bytes).values())
    *file_bytes, dask_bytes = on_disk
    # The raw partitions are gone, and Dask has written again only those that it moved.
    assert 6e6 < sum(file_bytes) < 18e6
    assert dask_bytes < 6e6
    assert model.fit_profile_.to_dict()["finished_rows"].any()
    assert_same_model(model, make_tree(max_depth=5).fit(frame.drop(columns="y"), frame["y"]))


def test_without_a_client_a_worker_runs_in_this_process(parquet):
    frame, lazy = parquet
    with set_gather_limit("8 MB"):
        model = make_tree(max_depth=4).fit(lazy.drop(columns="y"), lazy["y"])
    assert model.fit_profile_.to_dict()["search"][0] > 0
    assert_same_model(model, make_tree(max_depth=4).fit(frame.drop(columns="y"), frame["y"]))
    with pytest.raises(ValueError, match="No clients found"):
        Client.current()
