"""Time the fit and prediction of forests against the baselines."""

import numpy as np
import pandas as pd

from benchmarks import baselines, interfaces, report
from benchmarks.options import choose_depths, load_selected, parse
from benchmarks.timing import Result, fit_raw, measure_baselines, measure_fit, run_in_subprocess, time_best

REAL_TABLES = ["adult", "flights", "letter", "diamonds"]
RANDOM_FOREST_TABLES = dict.fromkeys(
    ["synthetic", "synthetic-regression", "rare-positives", "random-labels", *REAL_TABLES]
)
EXTRA_TREES_TABLES = dict.fromkeys(["synthetic", "synthetic-regression", *REAL_TABLES])
PREDICTION_TABLES = {"synthetic": 30_000, "california": None}
BATCH_ROWS = 100_000
SCORE_MARGIN = 0.005


def format_score_difference(xptree_result, results):
    fastest = report.find_fastest(results)
    if fastest is None:
        return report.ABSENT
    difference = xptree_result.score - fastest.score
    return f"{difference:+.3f}" + (" (too low)" if difference < -SCORE_MARGIN else "")


def compare_fits(options, selected, title, kind, default_rows, variants):
    note = (
        f"{options.trees} trees. {report.FIT_NOTE} A ratio counts only if xptree's score minus the "
        f"fastest baseline's is at least -{SCORE_MARGIN}."
    )
    headings = [heading for library in variants for heading in (library.name, "speedup", "score difference")]
    report.start_table(title, note, "table", "depth", *headings, *(baseline.name for baseline in selected))
    for train, test in load_selected(options, default_rows):
        for depth in choose_depths(options, train):
            job = baselines.make_job(kind, depth, options.trees, train)
            results = measure_baselines(selected, train, test, job, options.budget, options.cap)
            fields = []
            for library in variants:
                result = measure_fit(library, train, test, job, options.budget)
                fields += [
                    report.format_result(result),
                    report.format_speedup(result, results.values()),
                    format_score_difference(result, results.values()),
                ]
            fields += [report.format_result(results.get(baseline.name)) for baseline in selected]
            report.print_row(train.title, report.format_depth(depth), *fields)


def measure_predictions(library, train, test, job, budget):
    """Return a `Result` for each request, by name."""
    is_frame = isinstance(train.X, pd.DataFrame)
    # Distinct rows, because a repeated row's paths would be in the CPU cache.
    single_rows = [test.take([row]).X for row in range(min(len(test.y), 100))]
    requests = {f"{BATCH_ROWS:,} rows": [test.take(np.arange(BATCH_ROWS) % len(test.y)).X]}
    requests[f"one row of {'a frame' if is_frame else 'an array'}"] = single_rows
    results = {}
    encode, predict = fit_raw(library, train, job)
    for name, inputs in requests.items():
        encoded = [encode(rows) for rows in inputs]
        predict(encoded[0])
        total_seconds, _ = time_best(lambda inputs=inputs: [predict(encode(rows)) for rows in inputs], budget)
        model_seconds = total_seconds
        if encoded[0] is not inputs[0]:
            model_seconds, _ = time_best(lambda encoded=encoded: [predict(rows) for rows in encoded], budget)
        results[name] = Result(total_seconds / len(inputs), min(total_seconds, model_seconds) / len(inputs))
    return results


def iterate_interfaces(train, test):
    """Yield the tables unchanged, and arrays also as pandas frames."""
    yield train, test
    if isinstance(train.X, np.ndarray):
        yield [table._replace(X=interfaces.to_pandas(table.X)) for table in (train, test)]


def compare_predictions(options, selected):
    report.start_table(
        "Prediction",
        f"Means or probabilities from {options.trees} trees. Square brackets exclude a baseline's encoding.",
        *("table", "depth", "request", "speedup", "xptree"),
        *(baseline.name for baseline in selected),
    )
    for split in load_selected(options, PREDICTION_TABLES):
        for depth in choose_depths(options, split[0]):
            for train, test in iterate_interfaces(*split):
                job = baselines.make_job(baselines.RANDOM_FOREST, depth, options.trees, train)
                print_predictions(selected, train, test, job, options.budget / 4)


def print_predictions(selected, train, test, job, budget):
    baseline_results = [
        run_in_subprocess(
            lambda _, baseline=baseline: measure_predictions(baseline, train, test, job, budget)
        )
        if baseline.supports(train, job)
        else None
        for baseline in selected
    ]
    title = f"{train.title} {'array' if isinstance(train.X, np.ndarray) else 'frame'}"
    for request, xptree_result in measure_predictions(baselines.XPTREE, train, test, job, budget).items():
        results = [results and results[request] for results in baseline_results]
        fields = map(report.format_result, [xptree_result, *results])
        report.print_row(
            title,
            report.format_depth(job.depth),
            request,
            report.format_speedup(xptree_result, results),
            *fields,
        )


def main():
    filters = dict.fromkeys(["tables", "tasks", "rows", "depths", "peers"])
    options = parse(__doc__, parts=["random", "extra", "predict"], trees=20, budget=0.6, cap=0.1, **filters)
    selected = baselines.select_installed(baselines.ALL_BASELINES, options.peers)
    if "random" in options.parts:
        variants = [baselines.XPTREE, baselines.XPTREE_HIST]
        compare_fits(
            options, selected, "Random forests", baselines.RANDOM_FOREST, RANDOM_FOREST_TABLES, variants
        )
    if "extra" in options.parts:
        supported = [baseline for baseline in selected if baseline not in (baselines.XGBOOST, baselines.YDF)]
        compare_fits(
            options, supported, "Extra trees", baselines.EXTRA_TREES, EXTRA_TREES_TABLES, [baselines.XPTREE]
        )
    if "predict" in options.parts:
        compare_predictions(options, selected)


if __name__ == "__main__":
    main()
