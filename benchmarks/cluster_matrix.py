"""The Dask part of `matrix`: fit and lazy prediction, against baselines on the same cluster."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks import baselines, cluster_setup, encodings, report, shapes, tables
from benchmarks.timing import WARM_UP_ROWS, Result, time_best

N_WORKERS, ROWS, DEPTH, N_TREES = 2, 1_000_000, 10, 10
MIN_CLUSTER_BUDGET = 3.0
"""Seconds. A first run on a cluster is often much slower than the next."""
NOTE = (
    f"Depth {DEPTH}, and {N_TREES} trees in a forest, on {N_WORKERS} single-threaded workers that hold the "
    "raw partitions. A baseline's time includes converting text to categories; square brackets exclude "
    "that. Predictions are for the training rows, and are gathered on the client."
)


def resample_adult(n_rows):
    table = tables.load("adult")
    return table.take(np.random.default_rng(0).integers(len(table.y), size=n_rows))


TABLES = {
    "synthetic": shapes.make_synthetic,
    "adult": resample_adult,
    "many-levels": shapes.make_high_cardinality,
}


def find_category_dtypes(X):
    """Return the categorical dtypes of a Dask frame's text columns, from one pass."""
    text = X.columns[encodings.find_text_columns(X._meta)].tolist()
    return X.categorize(text).dtypes[text].to_dict() if text else {}


def encode(X, dtypes):
    return X.astype(dtypes) if dtypes else X


def time_library(fit, table, job, budget, is_raw):
    """Return the `Result` of a fit, and of a prediction for the same rows that is gathered on the client."""
    from dask.distributed import get_client, wait

    def run(table, budget):
        def prepare():
            dtypes = {} if is_raw or not hasattr(table.X, "columns") else find_category_dtypes(table.X)
            return dtypes, persist_and_wait(encode(table.X, dtypes)) if dtypes else table.X

        encoding_seconds, (dtypes, *persisted_inputs) = time_best(prepare, budget / 4)
        seconds, predict = time_best(lambda: fit(*persisted_inputs, table, job), budget)
        model_seconds = time_best(lambda: predict(*persisted_inputs).compute(), budget / 2)[0]
        # While the encoded frame is on the cluster, Dask would not encode it again.
        persisted_inputs.clear()
        total_seconds = (
            time_best(lambda: predict(encode(table.X, dtypes)).compute(), budget / 2)[0]
            if dtypes
            else model_seconds
        )
        return Result(encoding_seconds + seconds, seconds), Result(total_seconds, model_seconds)

    def persist_and_wait(collection):
        wait(persisted := get_client().persist(collection))
        return persisted

    run(cluster_setup.distribute_table(table.take(slice(5 * WARM_UP_ROWS))), 0)
    return run(cluster_setup.distribute_table(table), budget)


def measure(options):
    """Yield each case's labels, xptree's time, and the baselines' results by name."""
    selected = {
        name: fit
        for name, fit in cluster_setup.BASELINES.items()
        if find_spec(library := name.removesuffix(".dask"))
        and (options.peers is None or library in options.peers)
    }
    budget, n_rows = max(options.budget, MIN_CLUSTER_BUDGET), min(options.rows or ROWS, ROWS)
    with cluster_setup.open_cluster(N_WORKERS):
        for name in filter(TABLES.get, options.shapes):
            try:
                table = TABLES[name](n_rows)._replace(name=name)
            except FileNotFoundError as error:
                report.print_skipped(name, error)
                continue
            interface = "Dask array" if isinstance(table.X, np.ndarray) else "Dask frame"
            for model, kind in cluster_setup.KINDS.items():
                if model in options.models:
                    time_fit = partial(
                        time_library,
                        table=table,
                        job=baselines.make_job(kind, DEPTH, N_TREES, table),
                        budget=budget,
                    )
                    xptree_result = time_fit(cluster_setup.XPTREE, is_raw=True)
                    baseline_results = {name: time_fit(fit, is_raw=False) for name, fit in selected.items()}
                    for index, operation in enumerate(["fit", f"predict {n_rows:,}"]):
                        results = {name: pair[index] for name, pair in baseline_results.items()}
                        yield (
                            (table.title, model, operation, interface),
                            xptree_result[index].seconds,
                            results,
                        )
