"""Frame columns are matched by the values of their labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xptree

VALUES = np.random.default_rng(0).normal(size=(60, 3))
TARGET = VALUES @ [1, 2, 3]
LABELS = {
    "tuples": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    "indices": pd.RangeIndex(3),
    "permuted indices": [2, 0, 1],
    "years": [2019, 2020, 2021],
    "dates": pd.date_range("2020", periods=3),
    "floats": [0.5, 1.5, 2.5],
}


@pytest.mark.parametrize("name", LABELS)
def test_non_string_labels_match_by_value(name, tmp_path):
    X = pd.DataFrame(VALUES, columns=LABELS[name])
    model = xptree.DecisionTreeRegressor().fit(X, TARGET)
    model.save(tmp_path / "model")
    assert not hasattr(model, "feature_names_in_")
    for candidate in model, xptree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(candidate.predict(X.iloc[:, ::-1]), TARGET)
        assert_array_equal(candidate.predict(X.iloc[:1, ::-1]), TARGET[:1])
        assert_array_equal(candidate.predict(VALUES), TARGET)
    discretizer = xptree.TreeDiscretizer(binning="quantile").fit(X)
    assert_array_equal(discretizer.transform(X.iloc[:, ::-1]), discretizer.transform(X))


@pytest.mark.parametrize("fitted", [list("abc"), [2019, 2020, 2021]])
def test_unknown_labels_raise_unless_they_are_default_labels(fitted):
    model = xptree.DecisionTreeRegressor().fit(pd.DataFrame(VALUES, columns=fitted), TARGET)
    assert_array_equal(model.predict(pd.DataFrame(VALUES)), TARGET)
    with pytest.raises(ValueError, match="yet now missing"):
        model.predict(pd.DataFrame(VALUES, columns=[2020, 2021, 2022]))


@pytest.mark.parametrize("fitted", [VALUES, pd.DataFrame(VALUES), pd.DataFrame(VALUES, columns=[0, 0, 1])])
def test_fit_without_distinct_labels_matches_by_index(fitted):
    model = xptree.DecisionTreeRegressor().fit(fitted, TARGET)
    assert_array_equal(model.predict(pd.DataFrame(VALUES, columns=list("cba"))), TARGET)
