"""Timing on a GPU, and the synthetic tables, which are generated there."""

import time
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from xptree.backends.cuda.compiler.launcher import Launcher

CATEGORY_COUNTS = {1: 4, 2: 12, 4: 8, 6: 30, 12: 6, 13: 100, 14: 16}
"""The features that the variant "categories" replaces, with their numbers of categories."""


def time_on_gpu(action):
    """Return the seconds and the result of `action`. Launches are asynchronous, so both ends synchronize."""
    import cupy

    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    result = action()
    cupy.cuda.runtime.deviceSynchronize()
    return time.perf_counter() - start, result


@contextmanager
def time_kernels():
    """Yield a counter that, after the block, holds the milliseconds that each kernel ran."""
    import cupy

    launch, records, milliseconds = Launcher.launch, [], Counter()

    def launch_between_events(launcher, kernel, *arguments, **options):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(launcher, kernel, *arguments, **options)
        stop.record()
        records.append((kernel.name, start, stop))

    with patch.object(Launcher, "launch", launch_between_events):
        yield milliseconds
    cupy.cuda.runtime.deviceSynchronize()
    for name, start, stop in records:
        milliseconds[name] += cupy.cuda.get_elapsed_time(start, stop)


def run_or_describe_error(action, failures):
    """Return the result of `action`, or the text of its error, so that the other rows are still measured."""
    try:
        return action()
    except Exception as error:
        failures.append(error)
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def generate_table(row_count, feature_count=28, class_count=2, variant=None, seed=2):
    """Return the float32 table of `benchmarks.tables.make_regression` and its target, as CuPy arrays."""
    import cupy

    random = cupy.random.RandomState(seed)
    X = cupy.empty((row_count, feature_count), np.float32)
    for start in range(0, row_count, 1 << 22):
        block = X[start : start + (1 << 22)]
        block[:] = random.standard_normal(block.shape, dtype=np.float32)
        if variant == "zeros":
            block *= random.random_sample(block.shape, dtype=np.float32) < 0.3
    target = X[:, 0] * X[:, 1] + cupy.sin(2 * X[:, 2]) + 0.7 * cupy.abs(X[:, 3])
    for offset, slope in enumerate(np.linspace(0.6, 0.1, 8).tolist()):
        target += slope * X[:, 4 + offset]
    target += (100 if variant == "noise" else 0.7) * random.standard_normal(row_count, dtype=np.float32)
    if variant == "missing":
        X[random.random_sample(X.shape, dtype=np.float32) < 0.2] = np.nan
    if variant == "categories":
        for feature, category_count in CATEGORY_COUNTS.items():
            interval = cupy.clip((X[:, feature] + 2.5) * (category_count / 5), 0, category_count - 1)
            X[:, feature] = cupy.asarray(np.random.default_rng(feature).permutation(category_count))[
                interval.astype(int)
            ]
    if not class_count:
        return X, target
    edges = np.quantile(target[:100_000].get(), np.arange(1, class_count) / class_count)
    return X, cupy.searchsorted(cupy.asarray(edges, np.float32), target).astype(np.int32)
