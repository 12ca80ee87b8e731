"""Differential test: every backend, stored form and export of a random model must predict the same.

``python -m support.differential`` from `tests` runs seed after seed; ``ci/differential.py`` does that.
"""

import argparse
import itertools
import json
import pickle
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from copy import copy
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier

import xptree
from support.backends import BACKENDS, create_strict_backend
from support.differential_exports import (
    compare_onnx,
    compare_sklearn,
    compare_sql,
    compare_treelite,
    to_dense,
)
from support.emulator import has_cuda_tools
from support.equality import assert_same_model
from support.memory_limit import limit_reserved_memory
from support.mixed import predict_values
from support.optional import pl
from support.oracle import assert_optimal_splits
from support.random_cases import COMMON, LARGE_ROW_COUNTS, RARE, VERY_RARE, draw_case
from support.row_oracle import assert_optimal_splits_by_rows
from support.shapley import compute_shapley_values
from support.validity import check_categories, check_model, check_shape, get_trees
from xptree.array_ops import ArrayOps
from xptree.estimators import base, devices, fit_inputs
from xptree.growth import search_backend

FITTED_ATTRIBUTES = "classes_", "ccp_alpha_", "oob_score_", "oob_decision_function_", "oob_prediction_"
MAX_EXPORTED_NODES = 600
"""The exports of a larger model take most of a run, and show nothing new."""
CAP_BASE_BYTES, CAP_ROW_BYTES = 512 << 20, 16 << 10


def check_case(seed, max_rarity=COMMON):
    """Return the names of the checks that applied. Kernels rarer than `max_rarity` are not compiled."""
    case = draw_case(seed)
    model = fit(case, kernels="portable", n_jobs=1)
    for tree in get_trees(model):
        check_shape(tree)
        check_categories(tree)
    is_small = sum(tree.node_count for tree in get_trees(model)) <= MAX_EXPORTED_NODES
    is_exported, is_forest = is_small and model.n_outputs_ == 1, hasattr(model, "n_estimators")
    applies = {
        compare_backends: case.rarity <= max_rarity,
        compare_cuda: has_cuda_tools() and not issparse(case.X),
        compare_stored: True,
        compare_with_oracle: case.has_oracle,
        compare_libraries: is_small and len(case.y) <= 200 and not issparse(case.X),
        compare_batches: is_small and len(case.y) <= 200,
        compare_warm_start: is_small and is_forest and model.n_estimators > 1,
        compare_dask: is_small and seed % 3 == 0 and supports_dask(case),
        compare_capped: case.rarity <= max_rarity and sys.platform == "linux",
        compare_pruned: not is_forest,
        compare_shap: is_small,
        **dict.fromkeys([compare_sql, compare_sklearn, compare_explained], is_exported),
        compare_onnx: is_exported and find_spec("onnxruntime"),
        compare_treelite: find_spec("treelite"),
    }
    checks = [check for check, is_applicable in applies.items() if is_applicable]
    for check in checks:
        check(case, model)
    return [check.__name__ for check in checks] + ["large"] * (len(case.y) in LARGE_ROW_COUNTS)


def fit(case, **options):
    return fit_model(clone(case.model).set_params(**options), case)


def fit_model(model, case):
    with warnings.catch_warnings():
        # Few trees leave rows in every sample, and few rows leave no score.
        warnings.filterwarnings("ignore", "Some rows are in every|R.2 score is not")
        return model.fit(case.X, case.y, case.weights)


def assert_same_predictions(other, model, X):
    assert_same_model(other, model)
    assert other.schema_ == model.schema_
    np.testing.assert_equal(predict_values(other, X), predict_values(model, X))
    assert_array_equal(other.apply(X), model.apply(X))
    for name in FITTED_ATTRIBUTES:
        np.testing.assert_equal(getattr(other, name, None), getattr(model, name, None), name)
    if getattr(model, "quantiles", False):
        assert_array_equal(other.predict_quantiles(X, [0.1, 0.5]), model.predict_quantiles(X, [0.1, 0.5]))


def compare_backends(case, model):
    for n_jobs in 1, 2, 5:
        assert_same_predictions(fit(case, kernels="tuned", n_jobs=n_jobs), model, case.test_rows)
    if issparse(case.X):
        assert_same_predictions(
            fit(case._replace(X=to_dense(case.X)), kernels="tuned"), model, to_dense(case.test_rows)
        )


@contextmanager
def move_inputs_to_gpu():
    """A GPU if there is one, and else the emulator."""
    backend = BACKENDS["cupy-tuned" if devices._count_gpus() else "emulated"]()

    def upload(values, _):
        return backend.move_input(values)

    with patch.object(fit_inputs, "move_to_device", upload), patch.object(base, "move_to_device", upload):
        yield


def compare_cuda(case, model):
    with move_inputs_to_gpu():
        assert_same_predictions(fit(case, kernels="tuned", device="auto"), model, case.test_rows)


def compare_libraries(case, model):
    """A frame as polars reads it, and an array in a library that has only the Array API."""
    if isinstance(case.X, pd.DataFrame):
        assert_array_equal(model.apply(pl.from_pandas(case.test_rows)), model.apply(case.test_rows))
        assert_array_equal(model.apply(case.test_rows[-1:]), model.apply(case.test_rows)[-1:])
    elif max(tree.max_depth for tree in get_trees(model)) <= 6:
        assert_same_model(
            fit(case._replace(X=create_strict_backend().move_input(case.X)), kernels="portable"), model
        )


def supports_dask(case):
    return find_spec("distributed") and not issparse(case.X) and not getattr(case.model, "quantiles", False)


def compare_dask(case, model):
    """Each argument is in memory, a Dask array or a Dask series, by the seed."""
    from support.clusters import make_dask_frame, make_uneven_chunks

    def partition_frame(data):
        return make_dask_frame([data.iloc[: len(data) // 2], data.iloc[len(data) // 2 :]])

    def distribute_vector(vector, form):
        if vector is None or form == "memory":
            return vector
        return (
            partition_frame(pd.Series(vector))
            if form == "series" and vector.ndim == 1
            else make_uneven_chunks(vector)
        )

    forms = np.random.default_rng(model.n_features_in_ + len(case.y)).choice(["memory", "array", "series"], 2)
    X = partition_frame(case.X) if isinstance(case.X, pd.DataFrame) else make_uneven_chunks(case.X)
    y, weights = map(distribute_vector, (case.y, case.weights), forms)
    on_dask = fit(case._replace(X=X, y=y, weights=weights), kernels="portable")
    assert_same_predictions(on_dask, model, case.test_rows)
    assert on_dask.score(X, y, weights) == model.score(case.X, case.y, case.weights)


def compare_capped(case, model):
    """The tuned kernels on five threads, under a limit on reserved memory that follows the table's size."""
    with limit_reserved_memory(CAP_BASE_BYTES + CAP_ROW_BYTES * len(case.y)):
        capped = fit(case, kernels="tuned", n_jobs=5)
    assert_same_predictions(capped, model, case.test_rows)


def compare_batches(case, model):
    with patch.object(search_backend, "BATCH_BYTES", 5000), patch.object(ArrayOps, "batch_elements", 512):
        assert_same_predictions(fit(case, kernels="portable", n_jobs=2), model, case.test_rows)


def compare_warm_start(case, model):
    first = fit(case, kernels="portable", n_estimators=1, warm_start=True)
    assert_same_predictions(
        fit_model(first.set_params(n_estimators=model.n_estimators), case), model, case.test_rows
    )


def compare_pruned(case, model):
    """The test rows are paired with unrelated targets, so that many nodes are pruned."""
    n_rows = min(len(case.y), case.test_rows.shape[0])
    pruned = [model.prune(case.test_rows[:n_rows], case.y[:n_rows])]
    if is_classifier(model):
        pruned.append(model.simplify())
        assert_array_equal(pruned[-1].predict(case.test_rows), model.predict(case.test_rows))
    for candidate in pruned:
        assert candidate.tree_.node_count <= model.tree_.node_count
        compare_stored(case, candidate)


def compare_with_oracle(case, model):
    check_model(model)
    is_by_rows = case.y.ndim == 2 or model.criterion == "absolute_error" or model.monotonic_cst
    (assert_optimal_splits_by_rows if is_by_rows else assert_optimal_splits)(
        model, to_dense(case.X), case.y, case.weights
    )


def compare_stored(case, model):
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.xptree"))
        assert_same_predictions(xptree.load(path).set_params(kernels="tuned"), model, case.test_rows)
    assert_same_predictions(pickle.loads(pickle.dumps(model)), model, case.test_rows)


def compare_explained(case, model):
    X, tree = to_dense(case.test_rows), getattr(model, "estimators_", [model])[0]
    expected = predict_values(model, X)
    for kernels in "portable", "tuned":
        explanation = copy(model).set_params(kernels=kernels).explain(X)
        scale = max(np.abs(native.value).max() for native in get_trees(model))
        assert_allclose(
            explanation.baseline + explanation.contributions.sum(axis=1), expected, atol=1e-12 * scale
        )
    assert repr(explanation) and model.describe().html
    leaves, rules = tree.apply(X), xptree.export_rules(tree)
    for rule in rules[:: len(rules) // 8 + 1]:
        assert_array_equal(rule.select(X), leaves == rule.leaf)
    assert tree.decision_path(X).toarray()[np.arange(len(leaves)), leaves].all()
    assert xptree.export_text(tree) and xptree.export_graphviz(tree).startswith("digraph")
    json.dumps(xptree.export_dict(tree))


def compare_shap(case, model):
    """The kernels agree bit for bit, and with the sum over subsets if there are few columns."""
    X, fitted = case.test_rows[:37], copy(model).set_params(kernels="tuned", n_jobs=2)
    result, predictions = model.predict_shap(X), predict_values(model, X)
    tolerance = 1e-11 * max(np.abs(tree.value).max() for tree in get_trees(model)) + 1e-320
    expected = np.hstack(predictions) if isinstance(predictions, list) else predictions
    assert_allclose(result.base_values + result.values.sum(axis=1), expected, rtol=0, atol=tolerance)
    assert_array_equal(fitted.predict_shap(X).values, result.values)
    assert_array_equal(fitted.predict_shap(X[:1]).values, result.values[:1])
    if has_cuda_tools() and not issparse(X):
        with move_inputs_to_gpu():
            assert_array_equal(fitted.set_params(device="auto").predict_shap(X).values, result.values)
    if model.n_features_in_ <= 8:
        values = compute_shapley_values(model, to_dense(X[:1]))[0]
        assert_allclose(result.values[:1].reshape(values.shape), values, rtol=0, atol=tolerance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, compiling included")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, help="the maximum number of cases")
    parser.add_argument(
        "--every-kernel", action="store_true", help="also compile about 25 rarely used variants"
    )
    warnings.filterwarnings("error", "Numba failed")
    options, counts = parser.parse_args(), Counter()
    for seed in itertools.islice(itertools.count(options.first), options.cases):
        try:
            counts.update(["passed", *check_case(seed, VERY_RARE if options.every_kernel else RARE)])
        except Exception:
            counts["failed"] += 1
            print(f"Seed {seed}: {draw_case(seed).model}\n{traceback.format_exc(-3)}", flush=True)
        if time.process_time() > options.seconds:
            break
    print(f"Seeds {options.first} to {seed}: {dict(counts)}")
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
