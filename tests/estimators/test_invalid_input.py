"""Errors name the invalid argument or column, and leave the estimator unchanged."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from support.backends import PORTABLE
from xptree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

X = np.arange(8.0).reshape(4, 2)
y = np.array([0.0, 0, 1, 1])

parametrize_estimators = pytest.mark.parametrize(
    "estimator",
    [DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier, RandomForestRegressor],
)

INVALID_DATA = {
    "no rows": ({"X": X[:0], "y": y[:0]}, r"\bX\b", "0 sample|no rows|empty"),
    "no columns": ({"X": X[:, :0]}, r"\bX\b", "0 feature|no columns"),
    "flat X": ({"X": X[:, 0]}, r"\bX\b", "2D|2-D|dimension"),
    "short y": ({"y": y[:3]}, r"\by\b", "3"),
    "missing y": ({"y": np.array([0, np.nan, 1, 1])}, r"\by\b", "missing|NaN"),
    "infinite y": ({"y": np.array([0, np.inf, 1, 1])}, r"\by\b", "inf|finite"),
    "short weights": ({"sample_weight": np.ones(3)}, "sample_weight", "3"),
    "negative weights": ({"sample_weight": np.array([1.0, -1, 1, 1])}, "sample_weight", "negative"),
    "zero weights": ({"sample_weight": np.zeros(4)}, "sample_weight", "zero"),
    "missing weights": (
        {"sample_weight": np.array([1, np.nan, 1, 1])},
        "sample_weight",
        "missing|NaN|finite",
    ),
}

INVALID_PARAMETERS = [
    ("criterion", "variance"),
    ("splitter", "fast"),
    ("binning", "equal"),
    ("kernels", "numba"),
    ("device", "abacus"),
    ("max_bins", 1),
    ("max_depth", 0),
    ("max_depth", 2.5),
    ("min_samples_split", 1),
    ("min_samples_leaf", 0),
    ("min_weight_fraction_leaf", 0.6),
    ("min_impurity_decrease", -1.0),
    ("max_leaf_nodes", 1),
    ("max_features", 0),
    ("max_features", "half"),
    ("ccp_alpha", -1.0),
    ("categorical_features", [5]),
    ("random_state", "seed"),
    ("n_jobs", 0),
]


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, DecisionTreeRegressor])
@pytest.mark.parametrize("case", INVALID_DATA)
def test_invalid_data_raises_and_preserves_fitted_state(backend, estimator, case):
    overrides, argument, cause = INVALID_DATA[case]
    model = backend.fit(estimator(), X[:, :1], y)
    tree = model.tree_
    with pytest.raises(ValueError, match=argument) as raised:
        backend.fit(model, **{"X": X, "y": y} | overrides)
    raised.match(f"(?i){cause}")
    assert model.tree_ is tree
    assert model.n_features_in_ == 1


@parametrize_estimators
@pytest.mark.parametrize(("name", "value"), INVALID_PARAMETERS)
def test_invalid_parameter_error_names_parameter(estimator, name, value):
    with pytest.raises(ValueError, match=name):
        estimator(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (DecisionTreeClassifier(max_purity=1.5), "max_purity"),
        (DecisionTreeClassifier(class_weight="even"), "class_weight"),
        (DecisionTreeClassifier(class_weight={0: -1, 1: 1}), "class_weight"),
        (RandomForestClassifier(n_estimators=0), "n_estimators"),
        (RandomForestClassifier(max_samples=0), "max_samples"),
        (RandomForestClassifier(bootstrap=False, max_samples=0.5), "max_samples"),
        (RandomForestClassifier(bootstrap=False, oob_score=True), "bootstrap"),
    ],
    ids=repr,
)
def test_invalid_classifier_or_forest_parameter_raises(model, name):
    with pytest.raises(ValueError, match=name):
        model.fit(X, y)


@pytest.mark.parametrize("target", [[1, -1, 2, 3], [0, 0, 0, 0]], ids=["negative", "all zero"])
def test_poisson_rejects_negative_or_all_zero_targets(target):
    with pytest.raises(ValueError, match=r"(?i)poisson"):
        DecisionTreeRegressor(criterion="poisson").fit(X, target)


def test_fit_rejects_missing_string_label():
    with pytest.raises(ValueError, match=r"\by\b"):
        DecisionTreeClassifier().fit(X, ["a", None, "b", "b"])


def test_predict_rejects_text_in_numeric_column():
    model = PORTABLE.fit(DecisionTreeClassifier(), pd.DataFrame({"age": [1, 2, 3, 4]}), y)
    with pytest.raises(ValueError, match="age") as raised:
        model.predict(pd.DataFrame({"age": ["3", "old"]}))
    raised.match("old")


def test_predict_rejects_wrong_feature_count(backend):
    model = backend.fit(DecisionTreeClassifier(), X, y)
    with pytest.raises(ValueError, match="X has 1 feature"):
        backend.call(model.predict, X[:, :1])


@parametrize_estimators
def test_unfitted_estimator_raises_not_fitted_error(estimator):
    with pytest.raises(NotFittedError):
        estimator().apply(X)
    assert not hasattr(estimator(), "feature_importances_")
