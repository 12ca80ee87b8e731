"""A frequent value among many distinct ones gets a bin that is never refined, and changes no split."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.oracle import assert_optimal_splits
from xptree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
)
from xptree.array_ops import ArrayOps
from xptree.backends.array_api import local_search
from xptree.backends.numba.backend import workspace

TINY = np.finfo(np.float64).smallest_subnormal
SHAPES = {
    "sentinel": lambda X, uniform: np.where(uniform < 0.2, -999, X),
    "clipped": lambda X, uniform: X.clip(-1, 1),
    "zero_median": lambda X, uniform: np.where(uniform < 0.5, 0, X),
    "mostly_zero": lambda X, uniform: np.where(uniform < 0.8, 0, np.exp(X)),
    "signed_zeros": lambda X, uniform: np.where(uniform < 0.6, np.copysign(0, X), X),
    "adjacent_floats": lambda X, uniform: np.where(uniform < 0.6, np.round(X / 2) * TINY, X),
    "infinite": lambda X, uniform: np.where(uniform < 0.5, np.copysign(np.inf, X), X),
    "missing": lambda X, uniform: np.where(uniform < 0.6, np.where(uniform < 0.2, np.nan, 1), X),
    "many_frequent": lambda X, uniform: np.where(uniform < 0.8, np.round(4 * X), 4 * X),
}
MODELS = {
    "binary": (DecisionTreeClassifier(), 2),
    "many_classes": (DecisionTreeClassifier(max_depth=9), 12),
    "forest": (RandomForestClassifier(2, min_samples_leaf=2, random_state=0), 3),
    "regression": (DecisionTreeRegressor(), 0),
    "absolute_error": (DecisionTreeRegressor(criterion="absolute_error", max_depth=4), 0),
    "c45": (C45Classifier(max_depth=5), 2),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """The portable kernels then build histograms for these small tables."""
    monkeypatch.setattr(ArrayOps, "batch_elements", 16_384)


def make_table(shape, row_count, class_count=2):
    rng = np.random.default_rng(0)
    X = SHAPES[shape](rng.normal(size=(row_count, 5)), rng.random((row_count, 5)))
    score = np.tanh(np.nan_to_num(X)) @ np.linspace(1, 0.4, 5) + rng.normal(0, 0.3, row_count)
    return X, score.argsort().argsort() * class_count // row_count if class_count else score


@cpu_backends
@pytest.mark.parametrize("shape", ["sentinel", "clipped", "zero_median", "mostly_zero", "missing"])
def test_frequent_value_is_not_live(backend, shape):
    model = backend.fit(DecisionTreeClassifier(max_depth=3), *make_table(shape, 40_000))
    assert model.fit_profile_.to_dict()["live_share"][:3].max() < 0.03


@cpu_backends
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", SHAPES)
def test_model_equals_search_by_sorting(backend, shape, name, monkeypatch):
    model, class_count = MODELS[name]
    X, y = make_table(shape, 3000, class_count)
    actual = backend.fit(clone(model), X, y)
    monkeypatch.setattr(local_search, "choose_histogram_bits", lambda batch: 0)
    assert_same_model(actual, PORTABLE.fit(clone(model), X, y))


def make_dominated_table(row_count=4000):
    """In most features one value has 90% of the rows, of all or of those that feature 0 selects."""
    rng = np.random.default_rng(0)
    X, is_other = rng.normal(size=(row_count, 9)), rng.random((row_count, 9)) < 0.1
    X[:, 5:8] = (1000 * X[:, 5]).round()[:, None] % [5000, 7, 2]
    X[:, 1:8] = np.where(is_other[:, 1:8], X[:, 1:8], [0, -999, 0.5, np.nan, 2500, 3, 0])
    X[:, 8] = np.where((X[:, 0] > 2) & ~is_other[:, 8], 0.25, X[:, 8])
    return X, np.tanh(np.nan_to_num(X)).sum(axis=1) + rng.normal(0, 0.3, row_count)


DOMINATED_MODELS = {
    **{name: model for name, (model, _) in MODELS.items()},
    "extra_trees": ExtraTreesClassifier(2, random_state=0),
    "extra_regression": ExtraTreesRegressor(2, bootstrap=True, random_state=0),
    "monotonic": DecisionTreeRegressor(max_depth=6, monotonic_cst=[0, 1, 1, -1, 0, 1, 0, 1, 0]),
    "two_outputs": DecisionTreeRegressor(max_depth=8),
}


@pytest.mark.parametrize("name", DOMINATED_MODELS)
@pytest.mark.parametrize("variant", ["exclusive_blocks", "gathered_rows", "weights", "duplicated_rows"])
def test_dominant_values_match_portable(name, variant, monkeypatch):
    (X, score), model, rng = make_dominated_table(), DOMINATED_MODELS[name], np.random.default_rng(1)
    y = (
        score.argsort().argsort() * MODELS.get(name, (None, 2))[1] // len(X)
        if is_classifier(model)
        else score
    )
    y = np.c_[y, rng.normal(size=len(X))] if name == "two_outputs" else y
    weights = rng.random(len(X)) if variant == "weights" else None
    X = X[np.arange(len(X)) // 5] if variant == "duplicated_rows" else X
    if variant == "gathered_rows":
        monkeypatch.setattr(workspace, "MAX_EXCLUSIVE_BYTES", 0)
    models = (
        clone(model).set_params(kernels=name, categorical_features=[6]) for name in ("tuned", "portable")
    )
    assert_same_model(*(model.fit(X, y, weights) for model in models))


@pytest.mark.parametrize("shape", ["zero_median", "clipped", "many_frequent"])
def test_splits_are_optimal(backend, shape):
    X, y = make_table(shape, 1500)
    assert_optimal_splits(backend.fit(DecisionTreeClassifier(max_depth=3), X, y), X, y)
