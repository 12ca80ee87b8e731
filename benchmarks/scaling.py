"""Memory, and scaling with the row count. Memory is read from Linux's /proc."""

import math
import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import xptree
from benchmarks import baselines, report, shapes, tables
from benchmarks.options import parse
from benchmarks.timing import time_best

MAIN_TABLES = ("synthetic", "synthetic-regression")
DEPTH_10 = baselines.Job(baselines.TREE, 10)
MIB = 2**20


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def mask_half(table):
    return table._replace(X=shapes.mask_half(table.X))


def add_high_cardinality(table):
    """Replace three informative features with noisy versions of 5,000 categories each."""
    frame, rng = pd.DataFrame(table.X).add_prefix("x"), np.random.default_rng(0)
    for name in "x4", "x5", "x6":
        frame[name] = pd.Categorical(
            pd.qcut(frame[name] + rng.normal(0, 0.1, len(frame)), 5000, labels=False)
        )
    return table._replace(X=frame)


def measure_memory(model, name, n_rows, transform):
    """Return the bytes of the input, of the peak memory that the fit adds, and of the model."""
    table = tables.load(name, n_rows)
    table = transform(table) if transform else table
    sample = table.take(slice(n_rows // 50))
    model.set_params(kernels="tuned").fit(sample.X, sample.y)
    # Reset the peak RSS, which generating the table has raised.
    Path("/proc/self/clear_refs").write_text("5")
    before = read_memory("VmRSS")
    model.fit(table.X, table.y)
    return 4 * table.X.size, read_memory("VmHWM") - before, len(pickle.dumps(model))


def report_memory(options):
    report.start_table(
        "Memory",
        "The peak resident memory that a fit adds, the model included, each in a fresh process. MiB.",
        *("model", "table", "float32 input", "extra", "extra over input", "pickled model"),
    )
    rows = options.rows
    cases = [
        (xptree.DecisionTreeClassifier(max_depth=10), "synthetic", rows, None),
        (xptree.DecisionTreeRegressor(max_depth=10), "synthetic-regression", rows, None),
        (xptree.DecisionTreeClassifier(max_depth=10), "noise", rows, None),
        (xptree.DecisionTreeClassifier(), "synthetic", rows, None),
        (xptree.RandomForestClassifier(options.trees, max_depth=10), "synthetic", rows // 5, None),
        (xptree.RandomForestClassifier(8 * options.trees, max_depth=10), "synthetic", rows // 5, None),
        (xptree.C45Classifier(), "synthetic", rows // 50, mask_half),
        (xptree.C45Classifier(), "synthetic", rows // 20, add_high_cardinality),
    ]
    for model, name, n_rows, transform in cases:
        input_bytes, peak_bytes, model_bytes = run_in_new_process(
            measure_memory, model, name, n_rows, transform
        )
        title = f"{name} {n_rows:,}" + (f", {transform.__name__.replace('_', ' ')}" if transform else "")
        sizes = (
            f"{input_bytes / MIB:.1f}",
            f"{peak_bytes / MIB:.1f}",
            f"**{peak_bytes / input_bytes:.2f}**",
            f"{model_bytes / MIB:.2f}",
        )
        report.print_row(f"`{model}`", title, *sizes)


def report_model_size(options):
    report.start_table(
        "Size of a fitted forest",
        f"{options.trees} fully grown trees, pickled. MiB.",
        *("table", "xptree", "scikit-learn", "ratio"),
    )
    for name in MAIN_TABLES:
        table = tables.load(name, options.rows // 100)
        job = baselines.make_job(baselines.RANDOM_FOREST, None, options.trees, table)
        size, baseline_size = (
            len(pickle.dumps(baselines.make_estimator(module, table, job).fit(table.X, table.y))) / MIB
            for module in ("xptree", "sklearn.ensemble")
        )
        report.print_row(
            table.title, f"{size:.2f}", f"{baseline_size:.2f}", f"**{size / baseline_size:.2f}**"
        )


def time_fit(name, n_rows):
    """Return the seconds of the first fit, and of the best of three more."""
    table = tables.load(name, n_rows)
    return [
        time_best(lambda: baselines.XPTREE.fit(table.X, table, DEPTH_10), math.inf, n_runs)[0]
        for n_runs in (1, 3)
    ]


def report_rows(options):
    report.start_table(
        "Ten times the rows",
        "One tree of depth 10. A first fit incurs page faults; the other time is the best of three more.",
        *("table", "rows", "first fit", "over a tenth of the rows", "later fit", "over a tenth of the rows"),
    )
    for name in MAIN_TABLES:
        previous_times = None, None
        for n_rows in options.rows // 10, options.rows, options.rows * 10:
            times, fields = time_fit(name, n_rows), []
            for seconds, before in zip(times, previous_times, strict=True):
                fields += [
                    report.format_seconds(seconds),
                    f"**{seconds / before:.1f}x**" if before else report.ABSENT,
                ]
            report.print_row(name, f"{n_rows:,}", *fields)
            previous_times = times


PARTS = {"memory": report_memory, "size": report_model_size, "rows": report_rows}


def main():
    options = parse(__doc__, parts=list(PARTS), rows=tables.SYNTHETIC_ROWS, trees=20)
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
