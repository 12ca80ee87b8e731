"""A tree from a Parquet table three times the workers' total memory limit, under Dask's default settings.

It needs disk for about three times the table, and Linux's /proc.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks import report, tables
from benchmarks.cluster_setup import open_cluster
from benchmarks.options import parse
from benchmarks.scaling import read_memory
from benchmarks.timing import time_once
from xptree import DecisionTreeClassifier, export_dict

N_WORKERS, FILE_ROWS, ROW_BYTES = 2, 300_000, 4 * 28


def write_table(directory, n_rows):
    """Every file holds the same rows, scaled slightly to make their values distinct."""
    table = tables.load("synthetic", FILE_ROWS)
    for index in range(n_rows // FILE_ROWS):
        frame = pd.DataFrame(table.X * (1 + index / 1000)).add_prefix("x").assign(y=table.y.astype(bool))
        frame.to_parquet(Path(directory, f"{index:05}.parquet"), compression=None, use_dictionary=False)


def fit(directory):
    import dask.dataframe as dd

    frame, model = dd.read_parquet(directory), DecisionTreeClassifier(max_depth=10)
    return time_once(lambda: model.fit(frame.drop(columns="y"), frame["y"]))


def fit_on_workers(directory, limit):
    with open_cluster(N_WORKERS, memory_limit=limit // N_WORKERS) as client:
        workers, (seconds, model) = set(client.nthreads()), fit(directory)
        peaks = client.run(read_memory, "VmHWM")
    worker_fields = format_bytes(max(peaks.values())), len(workers - set(peaks))
    return (
        model,
        f"{N_WORKERS} x {format_bytes(limit / N_WORKERS)}",
        *worker_fields,
        read_memory("VmHWM"),
        seconds,
    )


def fit_without_client(directory, limit):
    import dask

    with dask.config.set({"xptree.memory-limit": limit}):
        seconds, model = fit(directory)
    return model, format_bytes(limit), report.ABSENT, report.ABSENT, read_memory("VmHWM"), seconds


def format_bytes(size):
    return f"{size / 1e9:.2f} GB"


def main():
    runs = {"cluster": fit_on_workers, "no-client": fit_without_client}
    options, models = parse(__doc__, rows=54_000_000, parts=list(runs)), []
    report.start_table(
        "Out of core",
        f"One tree of depth 10 from {options.rows:,} x 28 float32 in Parquet files, which is "
        f"{format_bytes(options.rows * ROW_BYTES)}.",
        *("run", "memory limit", "peak of a worker", "restarts", "peak of the caller", "time"),
    )
    with tempfile.TemporaryDirectory() as directory:
        write_table(directory, options.rows)
        for name in options.parts:
            # A new process per run keeps the memory peaks separate.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                run = pool.submit(runs[name], directory, options.rows * ROW_BYTES // 3)
                model, *fields, peak, seconds = run.result()
            report.print_row(name, *fields, format_bytes(peak), report.format_seconds(seconds))
            models.append(model)
    print(
        f"\n{len(models)} run(s) gave {len({str(export_dict(model)) for model in models})} distinct model(s)."
    )
    print(f"\n```\n{models[0].fit_profile_}\n```")


if __name__ == "__main__":
    main()
