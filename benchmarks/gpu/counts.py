"""Count a default forest's operations on an emulated GPU. The last line of the output is JSON."""

import json
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import xptree
from benchmarks.tables import make_labels
from xptree.growth import grower

COUNTER_NAMES = "launches", "synchronizations", "uploaded_bytes", "downloaded_bytes"


def count_activity(row_count, tree_count, depth):
    """The counts cover growth, from the first level to the last. `host_seconds` covers the whole fit."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
    from support import emulator, mock_gpu

    emulator.install()
    X, y = map(mock_gpu.asarray, make_labels(row_count))
    model = xptree.RandomForestClassifier(tree_count, max_depth=depth, random_state=0)
    # Compilation and the self-test happen once per process.
    xptree.RandomForestClassifier(1, max_depth=1).fit(X[:100], y[:100])
    activity, grow_levels, totals = mock_gpu.activity, grower.grow_levels, np.zeros(len(COUNTER_NAMES), int)

    def grow_and_count(*arguments):
        totals[:] -= [getattr(activity, name) for name in COUNTER_NAMES]
        grow_levels(*arguments)
        totals[:] += [getattr(activity, name) for name in COUNTER_NAMES]

    activity.reset()
    with (
        patch.object(grower, "grow_levels", grow_and_count),
        patch.object(mock_gpu.memory, "capacity", 80 * 10**9),
    ):
        start = time.perf_counter()
        model.fit(X, y)
        host_seconds = time.perf_counter() - start - activity.device_seconds
    launches, synchronizations, uploaded_bytes, downloaded_bytes = totals.tolist()
    return {
        "levels": sum(map(len, model.fit_profile_.levels)),
        "launches": launches,
        "synchronizations": synchronizations,
        "transferred_bytes": uploaded_bytes + downloaded_bytes,
        "host_seconds": host_seconds,
        "nodes": int(model.fit_profile_.to_dict()["nodes"].sum()),
    }


def add_arguments(parser):
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--trees", type=int, default=4)
    parser.add_argument("--depth", type=int, default=16)


def run_benchmark(options):
    print(json.dumps(count_activity(options.rows, options.trees, options.depth)))
