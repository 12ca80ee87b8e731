"""Time fits, predictions and SHAP values against XGBoost and, where it is installed, cuML."""

from functools import partial
from importlib.util import find_spec
from math import isqrt
from typing import NamedTuple

import numpy as np

import xptree
from benchmarks.gpu.device import (
    CATEGORY_COUNTS,
    generate_table,
    run_or_describe_error,
    time_kernels,
    time_on_gpu,
)
from benchmarks.report import ABSENT, format_seconds, print_row, start_table
from benchmarks.shap_values import count_leaves, count_xgboost_leaves
from benchmarks.tables import Table

MILLION = 1_000_000
HELD_OUT_ROWS = 100_000
WARM_UP_ROWS = 20_000
REPEAT_SECONDS = 1.5
"""A timing is the best of three, or of as many as start within this time."""


class Job(NamedTuple):
    row_count: int = MILLION
    tree_count: int = 100
    depth: int | None = 16
    class_count: int = 2
    feature_count: int = 28
    variant: str | None = None

    @property
    def drawn_feature_count(self):
        """The default of the estimators: all features, except in a classification forest."""
        return isqrt(self.feature_count) if self.class_count and self.tree_count > 1 else self.feature_count


HEADLINE_JOBS = {"forest": Job(), "forest-5m": Job(5 * MILLION), "tree-10m": Job(10 * MILLION, 1, 10)}
VARIANT_JOBS = {
    "regression": Job(tree_count=20, class_count=0),
    "10-classes": Job(tree_count=20, class_count=10),
    "missing": Job(tree_count=20, variant="missing"),
    "categories": Job(tree_count=20, variant="categories"),
    "zeros": Job(tree_count=20, variant="zeros"),
    "500-features": Job(tree_count=20, feature_count=500),
    "noise": Job(tree_count=20, variant="noise"),
    "tree-noise": Job(10 * MILLION, 1, 10, variant="noise"),
    "default-forest": Job(depth=None),
}
SHAP_JOBS = {"shap-depth-8": Job(100_000, depth=8), "shap-depth-16": Job(100_000)}
JOBS = HEADLINE_JOBS | VARIANT_JOBS | SHAP_JOBS
JOB_GROUPS = {"headline": HEADLINE_JOBS, "variants": VARIANT_JOBS, "shap": SHAP_JOBS}
SHAP_ROW_COUNTS = 100, 10_000


class Result(NamedTuple):
    fit_seconds: float
    first_predict_seconds: float
    predict_seconds: float
    score: float


def create_xptree(job):
    parameters = {"max_depth": job.depth, "random_state": 0, "device": "cuda"}
    if job.variant == "categories":
        parameters["categorical_features"] = list(CATEGORY_COUNTS)
    if job.tree_count == 1:
        return (xptree.DecisionTreeClassifier if job.class_count else xptree.DecisionTreeRegressor)(
            **parameters
        )
    return (xptree.RandomForestClassifier if job.class_count else xptree.RandomForestRegressor)(
        job.tree_count, **parameters
    )


def create_xgboost(job, **parameters):
    """One boosting round that holds all the trees, as in XGBoost's own random forests."""
    import xgboost

    if job.tree_count > 1:
        parameters |= {
            "subsample": 0.632,
            "colsample_bynode": (job.drawn_feature_count + 0.01) / job.feature_count,
        }
        parameters["colsample_bynode"] = min(parameters["colsample_bynode"], 1.0)
    if job.variant == "categories":
        feature_types = ["c" if feature in CATEGORY_COUNTS else "q" for feature in range(job.feature_count)]
        parameters |= {"enable_categorical": True, "feature_types": feature_types}
    estimator_class = xgboost.XGBClassifier if job.class_count else xgboost.XGBRegressor
    return estimator_class(
        n_estimators=1,
        num_parallel_tree=job.tree_count,
        max_depth=job.depth,
        learning_rate=1,
        reg_lambda=1e-5,
        device="cuda",
        **parameters,
    )


def create_cuml(job):
    from cuml import ensemble

    estimator_class = ensemble.RandomForestClassifier if job.class_count else ensemble.RandomForestRegressor
    return estimator_class(
        n_estimators=job.tree_count,
        max_depth=job.depth,
        max_features=job.drawn_feature_count,
        bootstrap=job.tree_count > 1,
    )


def list_baselines(job):
    """Return the installed libraries that can run `job`. Their depth is always limited."""
    baselines = {}
    if find_spec("xgboost") and job.depth:
        baselines["XGBoost"] = create_xgboost
        if job.class_count > 2:
            baselines["XGBoost, vector leaves"] = partial(create_xgboost, multi_strategy="multi_output_tree")
    if find_spec("cuml") and job.depth and job.variant not in ("missing", "categories"):
        baselines["cuML"] = create_cuml
    return baselines


def time_repeatedly(action):
    """Return the seconds of each run, and the last result."""
    timings = []
    while len(timings) < 3 and sum(timings) < REPEAT_SECONDS:
        result = None  # The previous model is released before the next is timed.
        seconds, result = time_on_gpu(action)
        timings.append(seconds)
    return timings, result


def measure_library(create_model, job, X, y):
    def predict_rows(model, rows):
        return model.predict_proba(rows) if job.class_count else model.predict(rows)

    small_model = create_model(job._replace(tree_count=min(job.tree_count, 2), depth=4))
    predict_rows(small_model.fit(X[:WARM_UP_ROWS], y[:WARM_UP_ROWS]), X[:WARM_UP_ROWS])
    training_rows = slice(HELD_OUT_ROWS, None)
    fit_timings, model = time_repeatedly(lambda: create_model(job).fit(X[training_rows], y[training_rows]))
    predict_timings, predicted = time_repeatedly(lambda: predict_rows(model, X[:MILLION]))
    predicted = predicted if isinstance(predicted, np.ndarray) else predicted.get()
    score = Table("", None, y[:HELD_OUT_ROWS].get(), job.class_count).score(predicted[:HELD_OUT_ROWS])
    return Result(min(fit_timings), predict_timings[0], min(predict_timings), score)


def print_result(job_name, library, result, reference):
    if isinstance(result, str):
        print_row(job_name, library, result, *[ABSENT] * 5)
        return
    ratios = [ABSENT, ABSENT]
    if isinstance(reference, Result):
        ratios = [f"{result[index] / reference[index]:.1f}x" for index in (0, 2)]
    print_row(job_name, library, *map(format_seconds, result[:3]), f"{result.score:.4f}", *ratios)


def profile_job(job, X, y):
    with time_kernels() as milliseconds:
        model = create_xptree(job).fit(X[HELD_OUT_ROWS:], y[HELD_OUT_ROWS:])
    node_count = int(model.fit_profile_.to_dict()["nodes"].sum())
    kernel_times = ", ".join(f"{name} {value:.1f}" for name, value in milliseconds.most_common(10))
    return f"{node_count:,}", f"{milliseconds.total():.0f}", kernel_times


def measure_shap(job, X, y, has_baseline):
    """Return, per row count, each library's nanoseconds per row and leaf, and their ratio."""

    def time_visit(explain, leaf_count, rows):
        explain(rows[:1])
        return min(time_repeatedly(partial(explain, rows))[0]) / (len(rows) * leaf_count) * 1e9

    model = create_xptree(job).fit(X[HELD_OUT_ROWS:], y[HELD_OUT_ROWS:])
    results = [[time_visit(model.predict_shap, count_leaves(model), X[:count])] for count in SHAP_ROW_COUNTS]
    if has_baseline:
        import xgboost

        booster = create_xgboost(job).fit(X[HELD_OUT_ROWS:], y[HELD_OUT_ROWS:]).get_booster()
        leaf_count = count_xgboost_leaves(booster)
        for count, result in zip(SHAP_ROW_COUNTS, results, strict=True):
            baseline = time_visit(
                lambda rows: booster.predict(xgboost.DMatrix(rows), pred_contribs=True), leaf_count, X[:count]
            )
            result += baseline, baseline / result[0]
    return results


def print_shap(jobs, options, failures):
    note = "Nanoseconds per row and leaf, after a first call. XGBoost returns its values on the host."
    start_table("SHAP values", note, "job", "rows", "xptree", "XGBoost", "ratio")
    for name, job in jobs.items():
        has_baseline = find_spec("xgboost") and not options.no_baselines
        X, y = generate_job_table(job, options.scale)
        results = run_or_describe_error(partial(measure_shap, job, X, y, has_baseline), failures)
        if isinstance(results, str):
            print_row(name, results, *[ABSENT] * 3)
            continue
        for count, result in zip(SHAP_ROW_COUNTS, results, strict=True):
            print_row(
                name, f"{count:,}", *(f"{value:.3g}" for value in result), *[ABSENT] * (3 - len(result))
            )


def generate_job_table(job, scale):
    row_count = int(job.row_count * scale) + HELD_OUT_ROWS
    return generate_table(row_count, job.feature_count, job.class_count, job.variant)


def add_arguments(parser):
    parser.add_argument(
        "jobs", nargs="*", choices=[*JOB_GROUPS, *JOBS], help="jobs or groups; all by default"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every number of rows")
    parser.add_argument("--no-baselines", action="store_true")


def print_fits(jobs, options, failures):
    profiles = {}
    headings = (
        "job",
        "library",
        "fit",
        "first predict",
        "predict",
        "held-out score",
        "fit ratio",
        "predict ratio",
    )
    note = (
        "The table is on the device. A fit ends with the model on the host. A prediction takes up to 1M rows."
    )
    start_table("Speed", note, *headings)
    for name, job in jobs.items():
        X, y = generate_job_table(job, options.scale)
        reference = run_or_describe_error(partial(measure_library, create_xptree, job, X, y), failures)
        print_result(name, "xptree", reference, None)
        if isinstance(reference, Result):
            profiles[name] = profile_job(job, X, y)
        for library, create_model in ({} if options.no_baselines else list_baselines(job)).items():
            result = run_or_describe_error(partial(measure_library, create_model, job, X, y), [])
            print_result(name, library, result, reference)
    start_table(
        "Kernels", "Milliseconds between events around each launch.", "job", "nodes", "total", "longest"
    )
    for name, profile in profiles.items():
        print_row(name, *profile)


def run_benchmark(options):
    failures = []
    names = [name for group in options.jobs or JOB_GROUPS for name in JOB_GROUPS.get(group, [group])]
    for print_results, known_jobs in (print_fits, HEADLINE_JOBS | VARIANT_JOBS), (print_shap, SHAP_JOBS):
        if jobs := {name: known_jobs[name] for name in names if name in known_jobs}:
            print_results(jobs, options, failures)
    return failures
