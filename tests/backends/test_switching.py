"""A job that moves from the Array API to the Numba kernels at any point gives the same result."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone

import xptree
from support.equality import assert_same_model
from xptree.backends import variants
from xptree.backends.numba import binned_data
from xptree.backends.numba.backend.kernels import NumbaKernels
from xptree.backends.numba.intrinsics import compiler

rng = np.random.default_rng(0)
X = np.column_stack([rng.integers(6, size=1500), rng.normal(size=(1500, 11))])
target = np.sin(X).sum(axis=1) + rng.normal(size=1500)
labels, weights = np.digitize(target, [-1, 1]), rng.random(1500)
X_missing = np.where(rng.random(X.shape) < 0.05, np.nan, X)

FITS = {
    "tree": (xptree.DecisionTreeClassifier(categorical_features=[0], n_jobs=3), X_missing, labels, weights),
    "regression": (xptree.DecisionTreeRegressor(max_depth=8), X.astype(np.float32), target, None),
    "monotonic": (xptree.DecisionTreeRegressor(max_depth=6, monotonic_cst=[0, 1] * 6), X, target, None),
    "best-first": (xptree.DecisionTreeClassifier(max_leaf_nodes=30), X, labels, None),
    "hist": (xptree.DecisionTreeClassifier(max_depth=6, splitter="hist", max_bins=16), X, labels, None),
    "sparse": (xptree.DecisionTreeClassifier(max_depth=6), csr_array(X * (X > 1)), labels, None),
    "outputs": (xptree.DecisionTreeClassifier(max_depth=6), X, np.c_[labels, target > 0], None),
    "forest": (xptree.RandomForestClassifier(13, max_depth=6, n_jobs=3), X, labels, None),
    "extra-trees": (xptree.ExtraTreesClassifier(3, max_depth=6, n_jobs=1), X, labels, None),
    "c45": (xptree.C45Classifier(max_depth=6), X_missing, labels, None),
}


def switch_after(monkeypatch, check_count):
    """Make every variant ready after it has not been for `check_count` checks in total."""
    counter = count()
    monkeypatch.setattr(variants.Variant, "is_ready", lambda *_: next(counter) >= check_count)


@pytest.mark.parametrize("name", FITS)
def test_fit_switches_at_any_level(monkeypatch, name):
    model, *arguments = FITS[name]
    model = clone(model).set_params(random_state=0) if name != "c45" else clone(model)
    expected = clone(model).set_params(kernels="portable").fit(*arguments)
    build_tree_arrays, calls = NumbaKernels.build_tree_arrays, []
    monkeypatch.setattr(
        NumbaKernels, "build_tree_arrays", lambda *a: calls.append(1) or build_tree_arrays(*a)
    )
    for check_count in 1, 2, 4, 5:
        switch_after(monkeypatch, check_count)
        calls.clear()
        assert_same_model(model.fit(*arguments), expected)
        assert calls


def test_fit_profile_counts_elements_of_both_backends(monkeypatch):
    values = rng.normal(size=(100_000, 3))
    model = xptree.DecisionTreeClassifier(max_depth=2)
    switch_after(monkeypatch, 3)
    binned_counts = sum(model.fit(values, values.sum(axis=1) > 0).fit_profile_.cells)[:2, 1]
    assert binned_counts.all()


def test_predictions_and_contributions_switch(monkeypatch):
    model = xptree.RandomForestClassifier(5, max_depth=4, kernels="portable", random_state=0).fit(X, labels)
    expected = model.predict_proba(X), model.explain(X).contributions
    monkeypatch.setattr("xptree.estimators.execution.can_predict_compiled", lambda *_: False)
    model.set_params(kernels="auto")
    for check_count in range(5):
        switch_after(monkeypatch, check_count)
        assert_array_equal(model.predict_proba(X), expected[0])
        assert_array_equal(model.explain(X).contributions, expected[1])


@pytest.mark.parametrize("name", FITS)
def test_variants_list_every_kernel_of_a_job(monkeypatch, name):
    """A kernel that `numba_variants` omits would be compiled by a job of any size."""
    model, values, *arguments = FITS[name]
    load_or_compile, listed, used = compiler._load_or_compile, set(), set()

    def record_kernel(*arguments, **flags):
        used.add(id(kernel := load_or_compile(*arguments, **flags)))
        return kernel

    def load_variant(variant, _):
        earlier = used.copy()
        assert variant.load()
        listed.update(used - earlier)
        return True

    compiler.compile_kernel.cache_clear()
    monkeypatch.setattr(compiler, "_load_or_compile", record_kernel)
    monkeypatch.setattr(variants.Variant, "is_ready", load_variant)
    monkeypatch.setattr(binned_data, "MAX_CACHED_BYTES", 0)  # Forests then also transpose the table.
    monkeypatch.setattr("xptree.estimators.execution.can_predict_compiled", lambda *_: False)
    model = clone(model).fit(values, *arguments)
    model.predict(values)
    if name == "forest":
        model.explain(values)
    assert len(used) >= 6
    assert used == listed
