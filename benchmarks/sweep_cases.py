"""The cases of the sweep, and how one is measured."""

import ctypes
import pkgutil
import runpy
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import baselines, cluster_setup, tables
from benchmarks.scaling import read_memory
from benchmarks.timing import measure_fit

TEST_ROWS = 20_000
DEFAULT_BASELINES = baselines.LIGHTGBM, baselines.XGBOOST
BASELINES = *DEFAULT_BASELINES, baselines.ONEDAL, baselines.YDF, baselines.SCIKIT_LEARN


class Case(NamedTuple):
    """One tree, or a random forest of several. 0 classes is a regression, and 0 workers one process."""

    library: str = "xptree"
    rows: int = 200_000
    columns: int = 28
    depth: int = 8
    classes: int = 2
    trees: int = 1
    bins: int = 256
    threads: int = 1
    workers: int = 0
    backend: str = "tuned"
    splitter: str = "best"


def list_axes(base, n_cores):
    """For each axis, its cases and whether baselines are included."""
    cores = [2**power for power in range(n_cores.bit_length())]

    def vary(name, values, **fixed):
        return [base._replace(**fixed, **{name: value}) for value in values]

    return {
        "rows": (vary("rows", [base.rows * 4**power // 16 for power in range(4)]), True),
        "columns": (vary("columns", [14, 28, 56, 112]), True),
        "depth": (vary("depth", [2, 4, 8, 12]), True),
        "classes": (vary("classes", [2, 4, 8] if base.classes else []), True),
        "trees": (vary("trees", [2, 6, 18]), True),
        "bins": (vary("bins", [16, 256, 4096], splitter="hist"), False),
        "threads": (vary("threads", cores), True),
        "backend": (vary("backend", ["tuned", "portable"] + ["cuda"] * has_gpu()), False),
        "splitter": (vary("splitter", ["best", "hist", "random"]), False),
        "workers": (vary("workers", cores, rows=10 * base.rows), False),
        "weak": ([base._replace(workers=n, rows=5 * base.rows * n) for n in cores], False),
    }


def load_criterion(text):
    """Return a built-in criterion's name, or the `Criterion` at ``FILE.py:NAME`` or ``MODULE:NAME``."""
    source, _, name = text.rpartition(":")
    if not source:
        return text
    criterion = runpy.run_path(source)[name] if source.endswith(".py") else pkgutil.resolve_name(text)
    return criterion() if isinstance(criterion, type) else criterion


def has_gpu():
    return Path("/dev/nvidia0").exists()


def make_table(case):
    """Return the synthetic table with balanced classes. Features after the first 28 are noise."""
    n_rows = case.rows + TEST_ROWS
    X, target = tables.make_regression(n_rows)
    noise = np.random.default_rng(4).standard_normal((n_rows, max(case.columns - X.shape[1], 0)), np.float32)
    y = target
    if case.classes:
        y = np.searchsorted(np.quantile(target, np.arange(1, case.classes) / case.classes), target)
    table = tables.Table("synthetic", np.hstack([X[:, : case.columns], noise]), y, case.classes)
    return table.take(slice(case.rows)), table.take(slice(case.rows, None))


def make_job(case, table):
    return baselines.make_job(
        baselines.RANDOM_FOREST if case.trees > 1 else baselines.TREE, case.depth, case.trees, table
    )


def make_library(case, settings):
    if case.library != "xptree":
        return next(baseline for baseline in BASELINES if baseline.name == case.library)
    params = settings | {"splitter": case.splitter, "max_bins": case.bins, "n_jobs": case.threads}
    params |= {"device": "cuda"} if case.backend == "cuda" else {"kernels": case.backend}
    if not case.workers:
        return baselines.make_xptree("xptree", **params)
    fit = partial(cluster_setup.fit_xptree_distributed, **params)
    return baselines.XPTREE._replace(
        encode=lambda X: (cluster_setup.distribute(X), lambda rows: rows), fit=fit
    )


def reset_peak_memory():
    """Release freed memory, reset the peak RSS, and return the current RSS."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory("VmRSS")


def measure(case, settings, budget):
    """Return the case's metrics, empty if the library does not support it. Call it in a new process."""
    baselines.N_CORES = case.threads
    (train, test), library, readings, profiles = make_table(case), make_library(case, settings), [], []
    if not library.supports(train, job := make_job(case, train)):
        return {}

    def fit(*arguments):
        predict = library.fit(*arguments)
        profiles.append(getattr(getattr(predict, "__self__", None), "fit_profile_", None))
        return predict

    with ExitStack() as stack:
        client = stack.enter_context(cluster_setup.open_cluster(case.workers)) if case.workers else None

        def record_memory():
            read = partial(read_memory, "VmHWM") if len(readings) % 2 else reset_peak_memory
            worker_bytes = sum(client.run(read).values()) if client else 0
            readings.append(
                np.array([read() + worker_bytes, cluster_setup.count_sent_bytes(client) if client else 0])
            )

        # A fit on a cluster takes seconds, and its first run still loads kernels on the workers.
        budget *= 12 if client else 1
        result = measure_fit(library._replace(fit=fit), train, test, job, budget, record_memory)
    peak, sent = (readings[-1] - readings[-2]).tolist()
    metrics = {"seconds": result.model_seconds, "peak_bytes": peak, "auc": result.score}
    return metrics | ({"sent_bytes": sent} | describe_levels(profiles[-1].to_dict()) if client else {})


def describe_levels(profile):
    """Return the metrics of a Dask fit's distributed levels and subtree growth."""
    rows, searched = profile["rows"] - profile["finished_rows"], profile["search"] > 0
    return {
        "distributed_levels": int(searched.sum()),
        "distributed_rows": int(rows[searched].sum()),
        "live_share": float(np.average(profile["live_share"][searched], weights=rows[searched])),
        "distributed_seconds": sum(profile[call].sum() for call in ("summarise", "search", "partition")),
        "subtree_seconds": profile["finish"].sum(),
    }
