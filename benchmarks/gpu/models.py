"""Compare large models with the CPU's, bit for bit."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn.base import clone

import xptree
from benchmarks.gpu.device import run_or_describe_error
from benchmarks.report import print_row, start_table
from benchmarks.tables import make_labels, make_regression

KERNELS = "tuned", "portable"
PREDICTED_ROWS = 20_000


def list_comparisons(row_count):
    """Return by name an estimator and its arguments of `fit`."""
    X, labels = make_labels(row_count)
    target, random = make_regression(row_count)[1], np.random.default_rng(0)
    categories = [np.digitize(X[:, 4], np.linspace(-2, 2, 11)), np.digitize(X[:, 5], np.linspace(-2, 2, 299))]
    mixed = np.column_stack([*categories, X[:, :7] * (random.random((row_count, 7)) < 0.5)])
    mixed[random.random(mixed.shape) < 0.02] = np.nan
    many_labels, weights = np.argsort(np.argsort(target)) * 40 // row_count, random.random(row_count)
    forest = {"n_estimators": 2, "max_depth": 16, "random_state": 0}
    categorical = {"categorical_features": [0, 1]}
    return {
        "forest": (xptree.RandomForestClassifier(**forest), X, labels),
        "full tree": (xptree.DecisionTreeClassifier(), X[:, :8], labels),
        "weighted regression": (xptree.DecisionTreeRegressor(max_depth=12), X[:, :8], target, weights),
        "40 classes, missing values": (
            xptree.DecisionTreeClassifier(criterion="entropy", max_depth=6),
            mixed,
            many_labels,
        ),
        "Poisson, categories": (
            xptree.RandomForestRegressor(criterion="poisson", max_features=3, **forest, **categorical),
            mixed,
            np.maximum(target, 0),
        ),
        "extra trees, categories": (xptree.ExtraTreesClassifier(**forest, **categorical), mixed, labels),
        "C4.5": (
            xptree.C45Classifier(min_samples_leaf=2 + row_count // 50, categorical_features=[0]),
            mixed,
            labels,
        ),
    }


def find_difference(model, expected, rows, device_rows):
    """Return the name of the first field that differs, or None."""
    for pair in zip(*(getattr(fitted, "estimators_", [fitted]) for fitted in (model, expected)), strict=True):
        actual_tree, expected_tree = (estimator.tree_.native for estimator in pair)
        for field in fields(expected_tree):
            if not np.array_equal(
                getattr(actual_tree, field.name), getattr(expected_tree, field.name), equal_nan=True
            ):
                return field.name
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    is_same = np.array_equal(getattr(model, method)(device_rows).get(), getattr(expected, method)(rows))
    return None if is_same else "predictions"


def compare_model(expected, kernels, upload, X, *targets):
    model = clone(expected).set_params(kernels=kernels).fit(upload(X), *map(upload, targets))
    if difference := find_difference(model, expected, X[:PREDICTED_ROWS], upload(X[:PREDICTED_ROWS])):
        raise AssertionError(f"differs in {difference}")
    return "same"


def compare_models(comparisons, upload, executor):
    """`executor` fits the expected models, on the portable kernels, which need no compilation."""
    failures = []
    futures = [
        executor.submit(model.set_params(kernels="portable").fit, *data)
        for model, *data in comparisons.values()
    ]
    for (name, (_, *data)), future in zip(comparisons.items(), futures, strict=True):
        actions = (partial(compare_model, future.result(), kernels, upload, *data) for kernels in KERNELS)
        print_row(name, *(run_or_describe_error(action, failures) for action in actions))
    return failures


def add_arguments(parser):
    parser.add_argument("--rows", type=int, default=1_000_000)


def run_benchmark(options):
    import cupy

    start_table("Models", f"{options.rows:,} rows, compared with NumPy's bit for bit.", "model", *KERNELS)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as executor:
        return compare_models(list_comparisons(options.rows), cupy.asarray, executor)
