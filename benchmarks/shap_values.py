"""Time `predict_shap` beside XGBoost and the shap package: ``python -m benchmarks.shap_values``.

The shap package gets the same forest, through `to_sklearn`. XGBoost grows its own on the same table, so times
are divided by the rows and the leaves. With more than two classes, a leaf of XGBoost holds one class and a
leaf of xptree all. The baselines get encoded matrices, and xptree the raw table.
"""

import argparse
import math
import pickle
from functools import partial

import numpy as np

import xptree
from benchmarks import baselines, encodings, report, tables
from benchmarks.timing import time_best, time_once

BUDGET = 0.3
"""Seconds for the runs of one measurement."""
ROW_COUNTS = 1, 100, 5000
MAX_VISITS = {"xptree": 2e8, "XGBoost": 2e7, "shap": 5e5}
"""Rows times leaves. A library that would exceed this is timed on fewer rows."""
CASES = {
    "2-classes-6": ("synthetic", 6),
    "2-classes": ("synthetic", None),
    "10-classes-6": ("10-classes", 6),
    "10-classes": ("10-classes", None),
    "regression-12": ("synthetic-regression", 12),
    "telco": ("telco", None),
    "adult": ("adult", None),
    "flights": ("flights", None),
    "diamonds": ("diamonds", None),
    "letter": ("letter", None),
}
"""The table and the maximum depth."""


def load_tables(name, row_count):
    """Return a training table of up to `row_count` rows, and ``ROW_COUNTS[-1]`` held-out rows."""
    train, test = tables.load_split("synthetic-regression" if name == "10-classes" else name, row_count)
    if name == "10-classes":
        deciles = np.quantile(train.y, np.arange(1, 10) / 10)
        train = train._replace(y=np.searchsorted(deciles, train.y), n_classes=10)
    return train, test.take(np.arange(ROW_COUNTS[-1]) % len(test.y))


def fit_models(train, depth, tree_count):
    """Return a random forest of xptree, and one of XGBoost with about as many trees for all classes."""
    import xgboost

    job = baselines.make_job(baselines.RANDOM_FOREST, depth, tree_count, train)
    forest = baselines.make_estimator("xptree", train, job, kernels="tuned").fit(train.X, train.y)
    job = job._replace(n_trees=math.ceil(tree_count / (train.n_classes if train.n_classes > 2 else 1)))
    data = create_dmatrix(train, encodings.encode_ordinal(train.X)[0], label=train.y)
    return forest, xgboost.train(baselines.make_xgboost_params(train, job), data, 1)


def create_dmatrix(table, matrix, **options):
    import xgboost

    text = encodings.find_text_columns(table.X)
    types = ["c" if index in text else "q" for index in range(matrix.shape[1])]
    return xgboost.DMatrix(matrix, feature_types=types, enable_categorical=True, **options)


def count_leaves(forest):
    return sum(tree.get_n_leaves() for tree in forest)


def count_xgboost_leaves(booster):
    return sum(tree.count("leaf=") for tree in booster.get_dump())


def list_libraries(train, test, forest, booster):
    """Return, by library, its leaf count and a function from a row count to the call to time."""
    import shap

    matrix = encodings.encode_ordinal(train.X)[1](test.X)
    converted, inputs = xptree.to_sklearn(forest, strict=False), test.X
    if hasattr(converted, "steps"):
        converted, inputs = converted[-1], converted[0].transform(inputs)
    explain = partial(shap.TreeExplainer(converted).shap_values, check_additivity=False)
    return {
        "xptree": (count_leaves(forest), lambda n: partial(forest.predict_shap, test.take(slice(n)).X)),
        "XGBoost": (
            count_xgboost_leaves(booster),
            lambda n: partial(booster.predict, create_dmatrix(train, matrix[:n]), pred_contribs=True),
        ),
        "shap": (count_leaves(forest), lambda n: partial(explain, inputs[:n])),
    }


def compare_libraries(name, libraries, row_counts=ROW_COUNTS):
    """Each number of rows is timed twice, with the libraries interleaved."""
    for row_count in row_counts:
        visit_seconds = dict.fromkeys(libraries, math.inf)
        for library, (leaf_count, create_call) in [*libraries.items()] * 2:
            count = min(row_count, math.ceil(MAX_VISITS[library] / leaf_count))
            seconds = time_best(create_call(count), BUDGET / 2)[0] / (count * leaf_count)
            visit_seconds[library] = min(visit_seconds[library], seconds)
        seconds, *baseline_seconds = visit_seconds.values()
        leaf_count = libraries["xptree"][0]
        report.print_row(
            name,
            f"{leaf_count:,}",
            f"{row_count:,}",
            report.format_seconds(seconds * leaf_count),
            f"{seconds * 1e9:.1f}",
            *(f"{other * 1e9:.0f} (**{other / seconds:.1f}x**)" for other in baseline_seconds),
        )


def time_first_call(name, forest, test):
    """A model converts its trees in its first call. The kernel is already loaded."""
    unconverted = pickle.loads(pickle.dumps(forest))
    seconds = time_once(partial(unconverted.predict_shap, test.take(slice(1)).X))[0]
    report.print_row(
        name,
        f"{count_leaves(forest):,}",
        "1, first call",
        report.format_seconds(seconds),
        *[report.ABSENT] * 3,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="all by default")
    parser.add_argument("--rows", type=int, default=20_000, help="to fit on")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--threads", type=int, default=1, help="the shap package always uses one")
    options = parser.parse_args()
    report.print_machine()
    note = f"{options.threads} thread(s). The last three columns are nanoseconds per row and leaf."
    report.start_table(
        "SHAP values", note, "forest", "leaves", "rows", "per row", "xptree", "XGBoost", "shap"
    )
    for name in options.cases or CASES:
        table_name, depth = CASES[name]
        try:
            train, test = load_tables(table_name, options.rows)
        except FileNotFoundError as error:
            report.print_skipped(name, error)
            continue
        forest, booster = fit_models(train, depth, options.trees)
        forest.set_params(n_jobs=options.threads)
        booster.set_param("nthread", options.threads)
        compare_libraries(name, list_libraries(train, test, forest, booster))
        time_first_call(name, forest, test)


if __name__ == "__main__":
    main()
