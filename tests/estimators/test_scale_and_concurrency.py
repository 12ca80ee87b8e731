"""Extreme table shapes, threads, forks, pickles and interrupts."""

import inspect
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.tables import REGRESSION, make_edge_case_table, make_smooth_table
from xptree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    export_dict,
    export_text,
)

parametrize_tree_and_forest = pytest.mark.parametrize(
    "model",
    [DecisionTreeClassifier(max_depth=6), RandomForestClassifier(4, max_depth=6, random_state=0)],
    ids=["tree", "forest"],
)


@cpu_backends
def test_tree_depth_can_exceed_recursion_limit(backend):
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    model = backend.fit(DecisionTreeClassifier(), X, y)
    assert model.get_depth() == 1499
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), y)
    assert model.prune(X, y).get_depth() == model.simplify().get_depth() == 1499
    assert "1498.5" in export_text(model, max_depth=1500)
    assert export_dict(model)


def make_many_classes(rng):
    X = rng.random((3000, 4))
    return X, (X[:, 0] * 300).astype(int)


def make_many_categories(rng):
    codes = rng.integers(3000, size=30_000)
    return pd.DataFrame({"shop": [f"shop {code}" for code in codes]}), codes % 3


def make_many_columns(rng):
    X = rng.random((200, 10_000), np.float32)
    return X, (X[:, 9_876] > 0.5) & (X[:, 12] > 0.2)


@cpu_backends
@pytest.mark.parametrize("make_table", [make_many_classes, make_many_categories, make_many_columns])
def test_extreme_shapes_fit_in_bounded_memory(backend, make_table):
    X, y = make_table(np.random.default_rng(0))
    # Tracing every allocation of the compiler would take minutes.
    if backend is PORTABLE:
        tracemalloc.start()
    try:
        model = backend.fit(DecisionTreeClassifier(), X, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**30
    assert_array_equal(model.predict(X), y)


@cpu_backends
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeClassifier(), 3),
        (DecisionTreeRegressor(), REGRESSION),
        (RandomForestClassifier(3), 2),
        (RandomForestRegressor(3), REGRESSION),
    ],
    ids=repr,
)
def test_model_is_independent_of_threads_and_batch_size(backend, monkeypatch, model, target):
    X, y, weight, categories = make_edge_case_table(
        8000, target, missing=0.1, categories=True, weights="fractional"
    )
    model = clone(model).set_params(max_depth=5, categorical_features=categories, random_state=0)
    expected = backend.fit(clone(model).set_params(n_jobs=1), X, y, weight)
    assert_same_model(backend.fit(model.set_params(n_jobs=3), X, y, weight), expected)
    monkeypatch.setattr("xptree.growth.search_backend.BATCH_BYTES", 50_000)
    assert_same_model(backend.fit(model, X, y, weight), expected)


@cpu_backends
@parametrize_tree_and_forest
def test_concurrent_fits_give_same_model(backend, model):
    X, y = make_smooth_table(5000)
    expected = backend.fit(clone(model), X, y)
    with ThreadPoolExecutor(4) as pool:
        for fitted in pool.map(lambda _: backend.fit(clone(model), X, y), range(4)):
            assert_same_model(fitted, expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@cpu_backends
@parametrize_tree_and_forest
def test_forked_process_can_predict_and_fit(backend, model):
    X, y = make_smooth_table(50_000)
    model = backend.fit(clone(model).set_params(n_jobs=2), X, y)
    expected = model.predict_proba(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        # The timeouts only turn a deadlock into a failure.
        assert_array_equal(pool.apply_async(model.predict_proba, [X]).get(120), expected)
        assert_same_model(pool.apply_async(clone(model).fit, [X, y]).get(120), model)


@parametrize_tree_and_forest
def test_pickled_model_predicts_on_host(backend, model):
    X, y = make_smooth_table(200)
    model = backend.fit(clone(model).set_params(max_depth=2), X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert_same_model(loaded, model)
    assert_array_equal(loaded.predict_proba(X), backend.call(model.predict_proba, X))


@contextmanager
def trace_growth_calls(on_call):
    """Call `on_call` whenever this thread enters a function in `xptree.growth`."""

    def profile(frame, event, _):
        is_growth = frame.f_globals.get("__name__", "").startswith("xptree.growth")
        # Python ignores exceptions raised while it closes a generator.
        if event == "call" and is_growth and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            on_call()

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


@cpu_backends
@parametrize_tree_and_forest
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_interrupted_fit_preserves_estimator_state(backend, model, error):
    X, y = make_smooth_table(300)
    refit_data = pd.DataFrame(X[:, :3]).add_prefix("x"), np.where(y, "yes", "no")
    fitted = backend.fit(clone(model).set_params(n_jobs=1), X, y)
    unfitted, state_before, expected = clone(fitted), dict(vars(fitted)), fitted.predict(X)
    calls = []
    with trace_growth_calls(lambda: calls.append(None)):
        clone(fitted).fit(*refit_data)

    for estimator in fitted, unfitted:
        remaining = calls[: len(calls) // 2]

        def fail_halfway(remaining=remaining):
            if not remaining:
                raise error
            remaining.pop()

        with pytest.raises(error), trace_growth_calls(fail_halfway):
            estimator.fit(*refit_data)

    assert vars(fitted).keys() == state_before.keys()
    assert all(value is state_before[name] for name, value in vars(fitted).items())
    assert_array_equal(fitted.predict(X), expected)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)


def test_first_small_fit_does_not_import_numba():
    script = (
        "import sys, xptree\n"
        "xptree.DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 1]).predict([[0]])\n"
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@parametrize_tree_and_forest
@pytest.mark.parametrize("verbose", [False, True])
def test_progress_is_shown_only_if_verbose(capsys, model, verbose):
    PORTABLE.fit(clone(model).set_params(verbose=verbose), *make_smooth_table(100))
    captured = capsys.readouterr()
    assert not captured.out
    assert bool(captured.err) == verbose


@pytest.mark.parametrize(("initial_value", "updated_value"), [("1", "64"), ("64", "1")])
def test_default_thread_count_uses_initial_omp_num_threads(initial_value, updated_value):
    """A `LocalCluster` also changes `OMP_NUM_THREADS` in the calling process."""
    program = (
        "import os; from xptree.estimators.threads import count_threads;"
        f"os.environ['OMP_NUM_THREADS'] = '{updated_value}'; print(count_threads(None))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"OMP_NUM_THREADS": initial_value}
    )
    assert int(output) == min(int(initial_value), joblib.cpu_count())
