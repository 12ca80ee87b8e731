"""Time every shape of table through every interface, fit and predict, against the fastest baseline."""

from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV

from benchmarks import baselines, cluster_matrix, encodings, interfaces, random_matrix, report
from benchmarks.options import parse
from benchmarks.shapes import SHAPES
from benchmarks.timing import Result, fit_raw, measure_baselines, run_in_subprocess, time_best

MIN_BASELINE_SECONDS = 0.002
"""If the fastest library takes less, scikit-learn is the baseline."""
MAX_RUNS = 50
PREDICTOR_ROWS, PREDICTOR_ELEMENTS = 3000, 200_000
"""Training size limits for prediction timings, so that slow learners can be included."""
SINGLE_ROWS = 20
GRID = {"max_depth": [2, 4, 8, None]}
ENCODINGS = {
    "list": interfaces.encode_lists,
    "polars": interfaces.encode_arrow,
    "arrow": interfaces.encode_arrow,
}
HEADINGS = "table", "model", "operation", "interface", "xptree", "baseline", "baseline time", "speedup"
NOTE = (
    "The baseline is the fastest other library, or scikit-learn where that library takes under "
    f"{MIN_BASELINE_SECONDS * 1000:g} ms. Its time includes the cheapest conversion of the input to a "
    "numeric matrix; square brackets exclude that. A baseline is stopped once it cannot be the fastest. "
    f"Predictions come from models of at most {PREDICTOR_ROWS:,} training rows."
)


def search_grid(module, X, table, job, **params):
    if module.startswith("sklearnex"):
        job, params = job._replace(kind=baselines.RANDOM_FOREST), {"bootstrap": False}
    return GridSearchCV(baselines.make_estimator(module, table, job, **params), GRID, cv=3).fit(X, table.y)


XPTREE_GRID = baselines.XPTREE._replace(fit=partial(search_grid, "xptree", kernels="tuned"))
GRID_BASELINES = {
    baselines.ONEDAL: baselines.ONEDAL._replace(fit=partial(search_grid, "sklearnex.ensemble")),
    baselines.SCIKIT_LEARN: baselines.SCIKIT_LEARN._replace(fit=partial(search_grid, "sklearn.tree")),
}


def time_per_input(function, inputs, budget):
    return time_best(lambda: [function(argument) for argument in inputs], budget, MAX_RUNS)[0] / len(inputs)


def add_encoding_time(results, encoding_seconds):
    return {
        name: result._replace(seconds=result.model_seconds + encoding_seconds, score=None)
        for name, result in results.items()
    }


def print_case(labels, seconds, results):
    """Print xptree's `seconds` and its speedup over the baseline in `results`."""
    if not results:
        report.print_row(*labels, report.format_seconds(seconds), *[report.ABSENT] * 3)
        return
    name = min(results, key=lambda name: results[name].seconds)
    if results[name].seconds < MIN_BASELINE_SECONDS and baselines.SCIKIT_LEARN.name in results:
        name = baselines.SCIKIT_LEARN.name
    speedup = report.format_speedup(Result(seconds, seconds), [results[name]])
    report.print_row(
        *labels, report.format_seconds(seconds), name, report.format_result(results[name]), speedup
    )


def compare_fits(options, model, interface_names, selected, table, job):
    library = baselines.XPTREE
    if model == "grid":
        library = XPTREE_GRID
        selected = [GRID_BASELINES[baseline] for baseline in selected if baseline in GRID_BASELINES]
    results = measure_baselines(selected, table, None, job, options.budget, options.cap, max_runs=MAX_RUNS)
    for interface in interface_names:
        X = interfaces.INTERFACES[interface](table.X)
        encoding_seconds = time_per_input(
            ENCODINGS.get(interface, encodings.encode_ordinal), [X], options.budget / 2
        )
        seconds = time_per_input(lambda X: library.fit(X, table, job), [X], 2 * options.budget)
        print_case(
            (table.title, model, "fit", interface), seconds, add_encoding_time(results, encoding_seconds)
        )


def time_requests(baseline, train, job, requests, budget):
    encode, predict = fit_raw(baseline, train, job)
    predict(encode(train.take([0]).X))
    return {name: time_per_input(predict, list(map(encode, rows)), budget) for name, rows in requests.items()}


def compare_predictions(options, model, interface_names, selected, table, job, batch_rows):
    n_rows, budget = len(table.y), options.budget / 4
    max_rows = min(PREDICTOR_ROWS, PREDICTOR_ELEMENTS // table.X.shape[1])
    train = table.take(slice(None, None, -(-n_rows // max_rows)))
    batch = table.take(np.arange(batch_rows) % n_rows).X
    if isinstance(batch, np.ndarray) and np.isfortran(table.X):
        batch = np.asfortranarray(batch)
    requests = {f"predict {batch_rows:,}": [batch]}
    requests["predict 1"] = [table.take([row % n_rows]).X for row in range(SINGLE_ROWS)]
    baseline_times = {
        baseline.name: run_in_subprocess(
            lambda _, baseline=baseline: time_requests(baseline, train, job, requests, budget)
        )
        for baseline in selected
        if baseline.supports(train, job)
    }
    for interface in interface_names:
        convert = interfaces.INTERFACES[interface]
        _, encode = ENCODINGS.get(interface, encodings.encode_ordinal)(convert(train.X))
        predict = baselines.XPTREE.fit(convert(train.X), train, job)
        for request, inputs in requests.items():
            converted = list(map(convert, inputs))
            results = {
                name: Result(times[request], times[request])
                for name, times in baseline_times.items()
                if times
            }
            seconds, encoding_seconds = (
                time_per_input(function, converted, budget) for function in (predict, encode)
            )
            print_case(
                (table.title, model, request, interface),
                seconds,
                add_encoding_time(results, encoding_seconds),
            )


def compare_shape(options, selected, name):
    shape = SHAPES[name]
    try:
        table = shape.make(min(filter(None, [shape.n_rows, options.rows]), default=None))._replace(name=name)
    except FileNotFoundError as error:
        report.print_skipped(name, error)
        return
    interface_names = shape.interfaces or [interfaces.get_interface_name(table.X)]
    interface_names = [
        interface for interface in interface_names if interface in (options.interfaces or interface_names)
    ]
    selected = [baseline for baseline in selected if baselines.is_comparable(baseline, table)]
    for model in options.models if interface_names else ():
        kind = baselines.RANDOM_FOREST if model == "forest" else baselines.TREE
        job = baselines.make_job(kind, shape.depth, shape.n_trees, table)
        if "fit" in options.parts and (model != "grid" or shape.has_grid):
            compare_fits(options, model, interface_names, selected, table, job)
        if "predict" in options.parts and model != "grid":
            compare_predictions(options, model, interface_names, selected, table, job, shape.batch_rows)


def main():
    options = parse(
        __doc__,
        parts=["fit", "predict", "random", "growth", "dask"],
        models=["tree", "forest", "grid"],
        shapes=list(SHAPES),
        budget=0.15,
        cap=0.02,
        seeds=[2000, 2050],
        **dict.fromkeys(["interfaces", "rows", "peers"]),
    )
    selected = baselines.select_installed(baselines.ALL_BASELINES, options.peers)
    if {"fit", "predict"} & set(options.parts):
        report.start_table("Every shape and interface", NOTE, *HEADINGS)
        for name in options.shapes:
            compare_shape(options, selected, name)
    if "random" in options.parts:
        random_matrix.compare_random_tables(options, selected)
    if "growth" in options.parts:
        random_matrix.measure_growth(options)
    if "dask" in options.parts:
        # The workers write to stdout, so the table is printed afterward.
        cases = list(cluster_matrix.measure(options))
        report.start_table("On Dask", cluster_matrix.NOTE, *HEADINGS)
        for case in cases:
            print_case(*case)


if __name__ == "__main__":
    main()
