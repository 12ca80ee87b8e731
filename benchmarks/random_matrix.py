"""The parts of `matrix` that look for slow cases: random tables, and ten times the rows or columns."""

from functools import partial

import numpy as np

from benchmarks import baselines, random_shapes, report
from benchmarks.shapes import make_normal
from benchmarks.timing import measure_baselines, measure_fit, time_best

TEST_STEP = 10
"""Every tenth row is held out."""
BASE_SHAPES = (100_000, 20), (10_000, 200)
GROWTH_MODELS = (baselines.TREE, 10), (baselines.TREE, None), (baselines.RANDOM_FOREST, None)


def format_model(job):
    return f"{job.kind}, depth {report.format_depth(job.depth)}"


def compare_random_table(options, selected, seed):
    """Print one row, and return its speedup."""
    table = random_shapes.draw_table(seed)
    is_test = np.arange(len(table.y)) % TEST_STEP == 0
    train, test, job = table.take(~is_test), table.take(is_test), random_shapes.choose_job(seed, table)
    if len(np.unique(test.y)) < table.n_classes:
        test = None
    result = measure_fit(baselines.XPTREE, train, test, job, options.budget)
    candidates = [baseline for baseline in selected if baselines.is_comparable(baseline, table)]
    results = measure_baselines(candidates, train, test, job, options.budget, options.cap)
    fastest = report.find_fastest(results.values())
    name = next(name for name in results if results[name] is fastest)
    times = report.format_result(result), name, report.format_result(fastest)
    report.print_row(train.title, format_model(job), *times, report.format_speedup(result, [fastest]))
    return fastest.seconds / result.seconds


def compare_random_tables(options, selected):
    note = f"Forests have {random_shapes.N_TREES} trees. {report.FIT_NOTE}"
    report.start_table(
        "Random tables", note, "table", "model", "xptree", "baseline", "baseline time", "speedup"
    )
    speedups = [compare_random_table(options, selected, seed) for seed in range(*options.seeds)]
    print(f"\nWorst {min(speedups):.1f}x, median {np.median(speedups):.1f}x, best {max(speedups):.1f}x.")


def measure_growth(options):
    note = "The time of a fit, and the factor by which it grows."
    report.start_table("Ten times the size", note, "table", "model", "xptree", "10 x rows", "10 x columns")
    for n_rows, n_columns in BASE_SHAPES:
        sizes = (n_rows, n_columns), (10 * n_rows, n_columns), (n_rows, 10 * n_columns)
        tables = [make_normal(*size) for size in sizes]
        for kind, depth in GROWTH_MODELS:
            jobs = [baselines.make_job(kind, depth, 4, table) for table in tables]
            base, *larger = (
                time_best(partial(baselines.XPTREE.fit, table.X, table, job), 10 * options.budget)[0]
                for table, job in zip(tables, jobs, strict=True)
            )
            factors = (f"{seconds / base:.1f}" for seconds in larger)
            report.print_row(
                tables[0].title.strip(), format_model(jobs[0]), report.format_seconds(base), *factors
            )
