"""Time the portable kernels against scikit-learn, on tables as small as those of a cold process."""

import statistics
from collections import defaultdict
from functools import partial

from benchmarks import baselines, report
from benchmarks.options import load_selected, parse
from benchmarks.timing import MAX_RUNS, fit_raw, time_once

TABLES = ["synthetic", "synthetic-regression", "adult", "diabetic", "letter", "diamonds", "california"]
CLASS_COUNT = 10
WARM_UP_ROWS = 200
MODELS = {
    "depth-10": (baselines.TREE, 10),
    "full": (baselines.TREE, None),
    "forest": (baselines.RANDOM_FOREST, None),
}
LIBRARIES = baselines.XPTREE_PORTABLE, baselines.SCIKIT_LEARN


def iterate_tables(options):
    """Yield the selected tables, and after the synthetic regression its quantiles as classes."""
    for table, _ in load_selected(options, {}):
        yield table
        if table.name == "synthetic-regression":
            classes = table.y.argsort().argsort() * CLASS_COUNT // len(table.y)
            yield table._replace(name=f"synthetic, {CLASS_COUNT} classes", y=classes, n_classes=CLASS_COUNT)


def time_alternately(functions, budget):
    """Return each function's minimum time and last result. Alternating exposes both to the same noise."""
    rounds = []
    while not rounds or (len(rounds) < MAX_RUNS and sum(map(sum, rounds)) < budget):
        seconds, results = zip(*map(time_once, functions), strict=True)
        rounds.append(seconds)
    return list(map(min, zip(*rounds, strict=True))), results


def predict_raw(encode, predict, X):
    return predict(encode(X))


def measure_model(table, job, budget):
    """Return the seconds of both libraries, for a fit and for a prediction of the training rows."""
    for library in LIBRARIES:
        fit_raw(library, table.take(slice(WARM_UP_ROWS)), job._replace(n_trees=min(job.n_trees, 2)))
    fits = [partial(fit_raw, library, table, job) for library in LIBRARIES]
    fit_seconds, models = time_alternately(fits, budget)
    predictions = [partial(predict_raw, *model, table.X) for model in models]
    return {"fit": fit_seconds, "predict": time_alternately(predictions, budget / 4)[0]}


def main():
    options = parse(__doc__, tables=TABLES, models=list(MODELS), rows=10_000, trees=100, budget=1.0)
    columns = [(model, call) for model in options.models for call in ("fit", "predict")]
    report.start_table(
        "Portable kernels",
        f"Speedup over scikit-learn, and xptree's time. Forests have {options.trees} fully grown trees. "
        "Times are from the raw table, so scikit-learn's include the ordinal encoding of a frame.",
        "table",
        *(f"{model}, {call}" for model, call in columns),
    )
    speedups = defaultdict(list)
    for table in iterate_tables(options):
        fields = []
        for model in options.models:
            job = baselines.make_job(*MODELS[model], options.trees, table)
            for call, (seconds, baseline_seconds) in measure_model(table, job, options.budget).items():
                speedups[model, call].append(baseline_seconds / seconds)
                fields.append(f"**{baseline_seconds / seconds:.2f}x** {report.format_seconds(seconds)}")
        report.print_row(table.title, *fields)
    means = (f"**{statistics.geometric_mean(values):.2f}x**" for values in speedups.values())
    report.print_row("geometric mean", *means)


if __name__ == "__main__":
    main()
