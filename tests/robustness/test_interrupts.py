"""A real Ctrl-C, in a job that would otherwise take far longer than the test may."""

import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from support.backends import cpu_backends
from xptree import RandomForestClassifier
from xptree.backends.dispatch import PredictorCache

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no signal can be sent to a thread")


@contextmanager
def expect_interrupt():
    """Send SIGINT during the block, which must raise KeyboardInterrupt and leave no thread running."""
    threads = set(threading.enumerate())
    # A shell starts background jobs with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name.startswith("xptree")]


@cpu_backends
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_interrupt_stops_fit_and_threads(backend, n_jobs):
    rng = np.random.default_rng(0)
    X, y = rng.random((20_000, 8)), rng.integers(2, size=20_000)
    model = backend.fit(RandomForestClassifier(2, n_jobs=n_jobs), X[:99], y[:99])
    expected = model.predict_proba(X[:99])
    with expect_interrupt():
        model.set_params(n_estimators=2000).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X[:99]), expected)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_interrupt_stops_compiled_prediction_and_threads(n_jobs):
    rng = np.random.default_rng(0)
    X, y = rng.random((99, 8)), rng.integers(2, size=99)
    model = RandomForestClassifier(1, n_jobs=n_jobs, kernels="portable").fit(X, y).set_params(kernels="tuned")
    model._predictors_ = PredictorCache(list(model._predictors_.trees) * 20_000)
    expected = model.predict_proba(X)
    # A hundred billion traversals, of rows that take no memory.
    with expect_interrupt():
        model.predict_proba(np.broadcast_to(X[0], (5_000_000, 8)))
    np.testing.assert_array_equal(model.predict_proba(X), expected)


@cpu_backends
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_interrupt_stops_shap_values_and_threads(backend, n_jobs):
    rng = np.random.default_rng(0)
    X, y = rng.random((999, 8)), rng.integers(2, size=999)
    model = RandomForestClassifier(1, n_jobs=n_jobs, kernels="portable").fit(X, y)
    model.set_params(kernels=backend.kernels)._predictors_ = PredictorCache(
        list(model._predictors_.trees) * 500
    )
    expected = model.predict_shap(X[:1]).values
    with expect_interrupt():
        model.predict_shap(np.broadcast_to(X[0], (1_000_000, 8)))
    np.testing.assert_array_equal(model.predict_shap(X[:1]).values, expected)
