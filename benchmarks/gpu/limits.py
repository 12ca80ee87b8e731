"""Fit the largest tables that a card should hold, and time a first fit with no compiled code."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import xptree
from benchmarks.gpu.device import generate_table, run_or_describe_error, time_on_gpu
from benchmarks.report import format_seconds, print_row, start_table

FIRST_FIT = """
import time, cupy, numpy, xptree
X = cupy.asarray(numpy.random.default_rng(0).random((100_000, 28), numpy.float32))
y = cupy.asarray(numpy.arange(100_000) % 2)
model = xptree.RandomForestClassifier(max_depth=8, device="cuda")
start = time.perf_counter()
model.fit(X, y)
print(time.perf_counter() - start)
"""


def time_first_fit(cache_directory):
    environment = os.environ | {"CUPY_CACHE_DIR": cache_directory, "CUDA_CACHE_DISABLE": "1"}
    return format_seconds(float(subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment)))


def fit_within_memory(model, row_count, max_bytes):
    """`max_bytes` limits CuPy's pool, table included; 0 leaves the whole card."""
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    X, y = generate_table(row_count)
    pool.free_all_blocks()
    pool.set_limit(max_bytes)
    try:
        return format_seconds(time_on_gpu(lambda: model.fit(X, y))[0])
    finally:
        pool.set_limit(0)


def add_arguments(parser):
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every number of rows")


def run_benchmark(options):
    failures = []
    start_table("Limits", "28 float32 features and two classes, on the device.", "work", "fit")
    with tempfile.TemporaryDirectory() as cache_directory:
        for name in "first fit, empty cache", "first fit, filled cache":
            print_row(name, run_or_describe_error(partial(time_first_fit, cache_directory), failures))
    for name, model, row_count, max_bytes in (
        (
            "10 trees of depth 16, 20M rows, in 7 GB",
            xptree.RandomForestClassifier(10, max_depth=16),
            20e6,
            7 * 10**9,
        ),
        ("10 trees of depth 16, 200M rows", xptree.RandomForestClassifier(10, max_depth=16), 200e6, 0),
        ("one tree of depth 10, 200M rows", xptree.DecisionTreeClassifier(max_depth=10), 200e6, 0),
    ):
        fit_model = partial(fit_within_memory, model, int(row_count * options.scale), max_bytes)
        print_row(name, run_or_describe_error(fit_model, failures))
    return failures
