"""Fits the cost model of docs/performance.md to the sweep, and extrapolates to a billion rows."""

import math
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from benchmarks import report
from benchmarks.sweep_cases import Case
from xptree.distributed.kernels import MAX_SUBTREE_IMBALANCE
from xptree.distributed.memory_budget import estimate_row_bytes, get_memory_budget
from xptree.distributed.reduction import MAX_GATHERED_SUMS, choose_bin_count

CHANNELS, VALUE_BYTES = 3, 4
"""Two classes and a count of rows; float32."""
GROUP_BYTES = 8 * (3 + CHANNELS)
ROW_BYTES = 3 * 4
"""A target, and an entry in two frontiers."""
BILLION = Case(rows=10**9, depth=20)
BILLION_WORKER_BYTES, LINK_BYTES_PER_SECOND = 64e9, 1.25e9


def fit_terms(terms, measured):
    """Return the non-negative constants that minimize the relative error, and their predictions."""
    terms, measured = np.column_stack(terms).astype(float), np.asarray(measured, float)
    scale = terms.max(axis=0)
    constants = nnls(terms / scale / measured[:, None], np.ones(len(measured)))[0] / scale
    return constants, terms @ constants


def format_errors(predicted, measured):
    errors = np.abs(np.asarray(predicted) / np.asarray(measured) - 1)
    return len(errors), f"{np.median(errors):.0%}", f"{errors.max():.0%}"


def compute_level_bytes(case, n_nodes, n_live_values):
    """Return the bytes sent to search `n_nodes`: a histogram per worker, and the sums in live bins."""
    bins = choose_bin_count(case.rows, math.ceil(n_nodes), case.columns, CHANNELS)
    n_groups = min(n_live_values, case.workers * MAX_GATHERED_SUMS / CHANNELS)
    return case.workers * 8 * CHANNELS * n_nodes * case.columns * bins + GROUP_BYTES * n_groups


def compute_gather_bytes(case):
    return case.rows * (VALUE_BYTES * case.columns + 4) * (1 - 1 / case.workers)


def compute_resident_bytes(case):
    """Return the bytes of targets, entries, gathered rows and their bin codes."""
    return case.rows * ((2 + VALUE_BYTES) * case.columns + ROW_BYTES)


def predict_sent(row):
    # Levels are assumed complete, scaled by the fraction of rows that they hold.
    occupancy = row.distributed_rows / (row.rows * row.distributed_levels)
    live = row.live_share * occupancy * row.rows * row.columns
    levels = (
        compute_level_bytes(row, occupancy * 2**level, live) for level in range(int(row.distributed_levels))
    )
    return sum(levels) + compute_gather_bytes(row)


def fit_local_model(rows):
    elements = rows["rows"] * rows["columns"]
    (setup, per_level), seconds = fit_terms([elements, elements * rows["depth"]], rows["seconds"])
    (per_element, per_row), peak = fit_terms([elements, rows["rows"]], rows["peak_bytes"])
    formula = f"n f ({setup * 1e9:.2f} + {per_level * 1e9:.2f} d) ns"
    report.print_row("time, one thread", formula, *format_errors(seconds, rows["seconds"]))
    formula = f"n ({per_element:.1f} f + {per_row:.0f}) bytes"
    report.print_row("peak memory, one thread", formula, *format_errors(peak, rows["peak_bytes"]))
    return per_level


def fit_cluster_model(rows):
    """Return a worker's seconds per element for a distributed level and for subtrees, and a memory factor."""
    features_per_worker = rows["columns"] / rows["workers"]
    (level_cost,), level_seconds = fit_terms(
        [rows["distributed_rows"] * features_per_worker], rows["distributed_seconds"]
    )
    (subtree_cost,), subtree_seconds = fit_terms(
        [rows["rows"] * features_per_worker], rows["subtree_seconds"]
    )
    formula = f"{level_cost * 1e9:.1f} n f / w ns"
    report.print_row(
        "time of a distributed level", formula, *format_errors(level_seconds, rows["distributed_seconds"])
    )
    formula = f"{subtree_cost * 1e9:.1f} n f / w ns"
    report.print_row(
        "time to gather rows and grow subtrees",
        formula,
        *format_errors(subtree_seconds, rows["subtree_seconds"]),
    )
    resident = [compute_resident_bytes(row) for row in rows.itertuples()]
    (factor,), peak = fit_terms([resident], rows["peak_bytes"])
    formula = f"{factor:.1f} n (6 f + {ROW_BYTES}) bytes"
    report.print_row("peak memory, all processes", formula, *format_errors(peak, rows["peak_bytes"]))
    sent = [predict_sent(row) for row in rows.itertuples()]
    report.print_row("bytes sent", "counted, not fitted", *format_errors(sent, rows["sent_bytes"]))
    return level_cost, subtree_cost, factor


def print_estimate(workers, per_level, level_cost, subtree_cost, factor, measured):
    case, budget = BILLION._replace(workers=workers), get_memory_budget(BILLION_WORKER_BYTES)
    gathered = budget / estimate_row_bytes(case.columns, VALUE_BYTES)
    n_levels = math.ceil(math.log2(case.rows / min(gathered, MAX_SUBTREE_IMBALANCE * case.rows / workers)))
    elements, live_fraction = case.rows * case.columns, measured["live_share"].min()
    levels = [compute_level_bytes(case, 2**level, live_fraction * elements) for level in range(n_levels)]
    deeper = case.depth - n_levels - (measured["depth"] - measured["distributed_levels"]).mean()
    compute = elements / workers * (level_cost * n_levels + subtree_cost + per_level * deeper)
    sent = sum(levels) + compute_gather_bytes(case)
    memory = factor * compute_resident_bytes(case) + VALUE_BYTES * elements
    report.print_row(
        *(
            workers,
            n_levels,
            f"{elements / workers * level_cost:.0f} s",
            f"{levels[-1] / 1e9:.1f} GB",
            f"{sent / 1e9:.0f} GB",
        ),
        *(
            f"{memory / workers / 1e9:.0f} GB",
            f"{(compute + sent / workers / LINK_BYTES_PER_SECOND) / 60:.1f} min",
        ),
    )


def print_model(results):
    rows = results[results["library"] == "xptree"].drop_duplicates(list(Case._fields))
    local, cluster = rows[rows["axis"].isin(["rows", "columns", "depth"])], rows[rows["workers"] > 0]
    first = results.iloc[0]
    print(
        f"# The cost model's figures\n\nWritten by `python -m benchmarks.sweep` on {first.cores} cores of",
        end=" ",
    )
    print(f"{first.processor}.\n[Performance](../../../docs/performance.md#cost-model) explains the model.")
    report.start_table(
        "Against the measurements",
        "For n rows, f columns, depth d and w workers. The constants are fitted to these same cases.",
        *("quantity", "model", "cases", "median error", "worst error"),
    )
    per_level = fit_local_model(local) if len(local) else None
    if not len(cluster):
        return
    constants = fit_cluster_model(cluster)
    if per_level is None:
        return
    report.start_table(
        "A billion rows: an estimate",
        f"Not measured. One tree of depth {BILLION.depth} on {BILLION.columns} float32 columns.\n"
        "A worker has one thread, "
        f"{BILLION_WORKER_BYTES / 1e9:.0f} GB and a link of {LINK_BYTES_PER_SECOND * 8 / 1e9:.0f} Gbit/s. "
        "What it holds includes the table, and may be partly on its disk.",
        *(
            "workers",
            "distributed levels",
            "time per level",
            "sent in the last level",
            "sent in total",
            "held by a worker",
            "time",
        ),
    )
    for workers in 8, 64:
        print_estimate(workers, per_level, *constants, cluster)


def write_report(path):
    page = path.with_name("model.md")
    with page.open("w", encoding="utf-8") as file, redirect_stdout(file):
        print_model(pd.read_csv(path))
    print(page.read_text(encoding="utf-8"))
