"""If any Numba compilation fails, the job finishes with the Array API kernels and warns once."""

import warnings
from functools import cache
from itertools import count

import numpy as np
import pytest
from numba.extending import intrinsic
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support.equality import assert_same_model
from xptree import C45Classifier, DecisionTreeClassifier, RandomForestClassifier
from xptree.backends import dispatch, variants
from xptree.backends.dispatch import call_array_function, should_use_compiled
from xptree.backends.numba import binned_data
from xptree.backends.numba.intrinsics import availability, compiler
from xptree.backends.numba_loading import load_numba

rng = np.random.default_rng(0)
X = np.column_stack([rng.integers(6, size=3000), rng.normal(size=(3000, 11))])
y = np.sin(X).sum(axis=1) + rng.normal(size=3000) > 0
load_or_compile = compiler._load_or_compile


@pytest.fixture(autouse=True)
def restore_numba(monkeypatch):
    assert load_numba()
    monkeypatch.setattr(availability, "is_usable", True)


def fail_compilation(monkeypatch, index, error=RuntimeError):
    """Forget the loaded kernels, and make compilation number `index` raise `error`."""
    counter = count()

    @cache  # Several threads may ask for one kernel.
    def load_or_fail(*arguments, **flags):
        if next(counter) == index:
            raise error("injected")
        return load_or_compile(*arguments, **flags)

    availability.is_usable = True
    monkeypatch.setattr(compiler, "_load_or_compile", load_or_fail)
    compiler.compile_kernel.cache_clear()


def fail_each_compilation(monkeypatch, job):
    """Run `job` once per kernel that it compiles, with that kernel failing. Return the number of kernels."""
    for index in count():
        fail_compilation(monkeypatch, index)
        with warnings.catch_warnings(record=True, action="always") as caught:
            job()
        if availability.is_usable:
            return index
        (warning,) = (warning for warning in caught if "Numba" in str(warning.message))
        assert warning.category is RuntimeWarning
        assert "RuntimeError: injected" in str(warning.message)


@pytest.mark.parametrize(
    ("model", "min_kernel_count"),
    [
        (DecisionTreeClassifier(max_depth=6, categorical_features=[0], category_guard=False), 3),
        (DecisionTreeClassifier(max_depth=6, monotonic_cst=[0, 1] + [0] * 10), 3),
        (DecisionTreeClassifier(max_depth=6, max_features=11, n_jobs=3, random_state=0), 3),
        (DecisionTreeClassifier(max_leaf_nodes=9), 3),
        (RandomForestClassifier(7, max_depth=5, n_jobs=3, random_state=0), 5),
        (C45Classifier(max_depth=4), 4),
    ],
    ids=["tree", "monotonic", "threads", "best-first", "forest", "c45"],
)
def test_fit_falls_back(monkeypatch, model, min_kernel_count):
    monkeypatch.setattr(binned_data, "MAX_CACHED_BYTES", 0)  # Forests then also transpose the table.
    model = clone(model).set_params(kernels="tuned")
    expected = clone(model).set_params(kernels="portable").fit(X, y)
    assert (
        fail_each_compilation(monkeypatch, lambda: assert_same_model(model.fit(X, y), expected))
        >= min_kernel_count
    )


def test_auto_continues_if_variant_fails_to_compile(monkeypatch):
    monkeypatch.setattr(variants, "loaded_variants", set())
    monkeypatch.setattr(dispatch, "PORTABLE_ELEMENTS_PER_SECOND", 1)
    model = DecisionTreeClassifier(max_depth=4)
    expected = clone(model).set_params(kernels="portable").fit(X, y)
    assert fail_each_compilation(monkeypatch, lambda: assert_same_model(model.fit(X, y), expected)) >= 3


def test_prediction_and_contributions_fall_back(monkeypatch):
    model = RandomForestClassifier(12, max_depth=3, n_jobs=2, kernels="portable", random_state=0)
    expected = model.fit(X, y).predict_proba(X), model.explain(X).contributions

    def predict():
        model.set_params(kernels="portable").fit(X, y).set_params(kernels="tuned")
        assert_array_equal(model.predict_proba(X), expected[0])
        assert_array_equal(model.explain(X).contributions, expected[1])

    assert fail_each_compilation(monkeypatch, predict) == 4


@pytest.mark.parametrize("gather_limit", ["20kB", "1GB"])
def test_dask_workers_fall_back(monkeypatch, gather_limit):
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("dask.distributed")
    from support.clusters import start_cluster

    partitioned = pytest.importorskip("dask.array").from_array(X, chunks=(1000, -1))
    model = DecisionTreeClassifier(max_depth=6, kernels="tuned")
    expected = clone(model).set_params(kernels="portable").fit(X, y)
    # Workers in this process see the injected failure.
    with (
        start_cluster(2, processes=False, protocol="tcp://") as cluster,
        distributed.Client(cluster),
        dask.config.set({"xptree.gather-limit": gather_limit}),
    ):
        assert fail_each_compilation(
            monkeypatch, lambda: assert_same_model(model.fit(partitioned, y), expected)
        )


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_interrupts_and_memory_errors_propagate(monkeypatch, error):
    fail_compilation(monkeypatch, 0, error)
    with pytest.raises(error):
        DecisionTreeClassifier(kernels="tuned").fit(X, y)
    assert should_use_compiled("tuned", X, 0)


@intrinsic
def emit_invalid_ir(_, value):
    return value(value), lambda context, builder, signature, args: builder.fadd(args[0], args[0])


def fail_typing(value):
    return value.bit_length()


def fail_in_llvm(value):
    return emit_invalid_ir(value)


@pytest.mark.parametrize("function", [fail_typing, fail_in_llvm])
def test_compiler_errors_disable_numba(function):
    with pytest.warns(RuntimeWarning, match="Numba failed"), pytest.raises(availability.CompilationError):
        compiler.compile_kernel(function)
    assert not should_use_compiled("tuned", X, 0)


def test_array_functions_fall_back_to_the_interpreter():
    with pytest.warns(RuntimeWarning, match="Numba failed"):
        assert call_array_function(fail_typing, True, np.dtype(int), 5) == 3
    with warnings.catch_warnings(action="error"):
        assert call_array_function(fail_typing, True, np.dtype(int), 8) == 4
