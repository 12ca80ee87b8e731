"""Time whole scripts in new processes, with an empty and with a filled cache, against scikit-learn."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import xptree
from benchmarks import report, tables
from benchmarks.options import parse
from benchmarks.timing import time_once

ROW_COUNTS = (150, 1_000, 10_000, 40_000, 200_000, 1_000_000)
MAX_FULL_DEPTH_ROWS = 200_000
"""Larger trees have depth 10, because scikit-learn would take minutes."""
MAX_RUNS = 5
REPEATED_ROWS, MAX_REPEATS = 100_000, 30

PRELUDE = """
import sys, numpy as np
X, target = np.load(sys.argv[1]).values()
labels = target > np.median(target)
"""
TREE = """
from {trees} import DecisionTreeClassifier
DecisionTreeClassifier(max_depth={depth}).fit(X, labels).predict(X)
"""
FIVE_FITS = """
from {trees} import DecisionTreeClassifier, DecisionTreeRegressor
from {forests} import ExtraTreesClassifier, RandomForestClassifier
DecisionTreeClassifier().fit(X, labels).predict(X)
DecisionTreeClassifier(criterion="entropy").fit(X, labels).predict(X)
DecisionTreeRegressor().fit(X, target).predict(X)
RandomForestClassifier(10).fit(X, labels).predict(X)
ExtraTreesClassifier(10).fit(X, labels).predict(X)
"""
SMALL_AFTER_LARGE = """
from {trees} import DecisionTreeClassifier, DecisionTreeRegressor
DecisionTreeClassifier(max_depth=10).fit(X, labels)
DecisionTreeRegressor().fit(X[:3], target[:3]).predict(X[:3])
"""
DEPTH_SEARCH = """
from {trees} import DecisionTreeClassifier
for depth in range(1, 21):
    DecisionTreeClassifier(max_depth=depth).fit(X, labels).predict(X)
"""
FOREST = """
from {forests} import RandomForestClassifier
RandomForestClassifier().fit(X, labels).predict(X)
"""
CHAIN = """
from {trees} import DecisionTreeClassifier
DecisionTreeClassifier().fit(np.arange(len(X))[:, None], np.arange(len(X)) % 2)
"""
SCRIPTS = {
    "five-fits": (FIVE_FITS, 40_000),
    "small-after-large": (SMALL_AFTER_LARGE, 200_000),
    "depth-search": (DEPTH_SEARCH, 40_000),
    "forest": (FOREST, 40_000),
    "chain": (CHAIN, 10_000),
}
TUNED_FIT = """
import time, xptree
start = time.perf_counter()
xptree.DecisionTree{kind}(max_depth=10, kernels="tuned").fit(X, {y}).predict(X)
print(time.perf_counter() - start)
"""
XPTREE = {"trees": "xptree", "forests": "xptree"}
SCIKIT_LEARN = {"trees": "sklearn.tree", "forests": "sklearn.ensemble"}


def write_table(directory, row_count):
    path = Path(directory, "table.npz")
    np.savez(path, *tables.make_regression(row_count))
    return path


def run_script(script, table_path, cache_directory=None):
    """Return the seconds and the output of a new process. The default cache is the filled one."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": cache_directory} if cache_directory else {})
    command = [sys.executable, "-c", PRELUDE + script, table_path]
    return time_once(lambda: subprocess.check_output(command, env=environment, text=True))


def run_uncached(script, table_path):
    with tempfile.TemporaryDirectory() as cache_directory:
        return run_script(script, table_path, cache_directory)


def compare_script(name, template, table_path, budget, **fields):
    baseline_script, script = (template.format(**modules, **fields) for modules in (SCIKIT_LEARN, XPTREE))
    cases = (run_script, baseline_script), (run_uncached, script), (run_script, script)
    runs = []
    while not runs or (len(runs) < MAX_RUNS and np.sum(runs) < budget):
        runs.append([run(source, table_path)[0] for run, source in cases])
    baseline_seconds, *times = np.min(runs, axis=0)
    cells = [f"{report.format_seconds(seconds)} (**{baseline_seconds / seconds:.2f}x**)" for seconds in times]
    report.print_row(name, report.format_seconds(baseline_seconds), *cells)


def report_scripts(options, directory):
    report.start_table(
        "Scripts in a new process",
        "Startup, imports, fits and predictions on 28 columns, with the speedup over scikit-learn.",
        *("script", "scikit-learn", "empty cache", "filled cache"),
    )
    for row_count in ROW_COUNTS if "sizes" in options.parts else ():
        if row_count <= options.rows:
            depth = None if row_count <= MAX_FULL_DEPTH_ROWS else 10
            name = f"tree, {row_count:,} rows, depth {report.format_depth(depth)}"
            compare_script(name, TREE, write_table(directory, row_count), options.budget, depth=depth)
    for name, (template, row_count) in SCRIPTS.items():
        if name in options.parts:
            table_path = write_table(directory, row_count := min(row_count, options.rows))
            compare_script(f"{name}, {row_count:,} rows", template, table_path, options.budget)


def report_compile_time(directory):
    report.start_table(
        "Compile time",
        'A first fit and prediction of 1,000 rows with kernels="tuned", after the import.',
        *("estimator", "empty cache", "filled cache"),
    )
    table_path = write_table(directory, 1000)
    for kind, y in ("Classifier", "labels"), ("Regressor", "target"):
        script = TUNED_FIT.format(kind=kind, y=y)
        times = [float(run(script, table_path)[1]) for run in (run_uncached, run_script)]
        report.print_row(f"DecisionTree{kind}", *map(report.format_seconds, times))


def report_repeated_runs(directory):
    report.start_table(
        "Repeated runs",
        f"A full tree on {REPEATED_ROWS:,} rows in processes that share a cache, until two have used Numba.",
        *("run", "time", "loaded Numba"),
    )
    script = TREE.format(**XPTREE, depth=None) + 'print("yes" if "numba" in sys.modules else "no")'
    table_path, loaded_count = write_table(directory, REPEATED_ROWS), 0
    for run in range(1, MAX_REPEATS + 1):
        seconds, answer = run_script(script, table_path, str(Path(directory, "cache")))
        report.print_row(run, report.format_seconds(seconds), answer.strip())
        if (loaded_count := loaded_count + ("yes" in answer)) == 2:
            break


def main():
    parts = ["sizes", *SCRIPTS, "compile", "repeated"]
    options = parse(__doc__, parts=parts, rows=ROW_COUNTS[-1], budget=15)
    compileall.compile_dir(Path(xptree.__file__).parent, quiet=1)  # pip does this for scikit-learn.
    xptree.precompile()
    with tempfile.TemporaryDirectory() as directory:
        if {"sizes", *SCRIPTS} & set(options.parts):
            report_scripts(options, directory)
        if "compile" in options.parts:
            report_compile_time(directory)
        if "repeated" in options.parts:
            report_repeated_runs(directory)


if __name__ == "__main__":
    main()
