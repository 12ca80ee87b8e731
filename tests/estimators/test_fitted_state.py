"""Fitted state follows scikit-learn's conventions, and out-of-bag methods validate the training rows."""

import copy
import pickle
from importlib.metadata import version

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import xptree
from support.mixed import KINDS, fit_kind, get_fitted_model, make_mixed_table, predict_values
from xptree.threads import ThreadPool

X = np.random.default_rng(0).normal(size=(300, 6))
y = np.random.default_rng(1).integers(2, size=300)


@pytest.mark.parametrize("method", ["predict", "apply", "decision_path", "explain"])
def test_schema_with_fewer_columns_raises(method):
    model = xptree.DecisionTreeClassifier(kernels="tuned").fit(X, y)
    model.schema_ = xptree.DecisionTreeClassifier().fit(X[:, :1], y).schema_
    with pytest.raises(ValueError, match="schema_ has 1 columns"):
        getattr(model, method)(X[:, :1])


def test_predictor_checks_matrix_column_count(backend):
    model = backend.fit(xptree.DecisionTreeClassifier(max_depth=4), X, y)
    model.schema_, model.n_features_in_ = xptree.DecisionTreeClassifier().fit(X[:, :1], y).schema_, 1
    with pytest.raises(ValueError, match=r"The trees need \d columns"):
        backend.call(model.predict, X[:, :1].copy())


def test_out_of_range_category_codes_are_missing():
    codes = np.arange(300.0)[:, None] % 70
    model = xptree.DecisionTreeRegressor(categorical_features="all", category_guard=False)
    model.fit(codes, codes[:, 0] % 7)
    invalid_codes = np.resize([70, 1e9, 1e300, np.inf], (400, 1))
    expected = model.predict(np.full((400, 1), np.nan))
    assert_array_equal(
        model._predictors_.get_predictor(True).predict_mean(invalid_codes, ThreadPool(1))[:, 0], expected
    )


def test_sub_estimator_rejects_in_place_modification():
    forest = xptree.RandomForestClassifier(2, random_state=0).fit(X, y)
    sub_estimator = forest.estimators_[0]
    with pytest.raises(AttributeError, match="tree_ cannot be assigned"):
        sub_estimator.tree_ = forest.estimators_[1].tree_
    with pytest.raises(TypeError, match="cannot be refitted in place"):
        sub_estimator.fit(X, y)
    for estimator_copy in (
        clone(sub_estimator),
        copy.copy(sub_estimator),
        copy.deepcopy(sub_estimator),
        sub_estimator.simplify(),
    ):
        assert estimator_copy.fit(X, y).score(X, y) == 1


def test_fit_preserves_subclass_attributes():
    class Subclass(xptree.DecisionTreeClassifier):
        def fit(self, X, y):
            self.prevalence_ = np.mean(y)
            return super().fit(X, y)

    assert Subclass().fit(X, y).prevalence_ == y.mean()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (xptree.DecisionTreeClassifier(), {"ccp_alpha": "cv"}),
        (xptree.RandomForestClassifier(20), {"oob_score": True}),
        (xptree.RandomForestRegressor(20), {"oob_score": True, "quantiles": True}),
        (xptree.TreeDiscretizer(criterion="squared_error"), {"criterion": "gini"}),
    ],
)
def test_refit_removes_stale_attributes(model, options):
    refitted = clone(model).set_params(**options).fit(pd.DataFrame(X).add_prefix("c"), y)
    for cached_attribute in "tree_", "estimators_":
        getattr(refitted, cached_attribute, None)
    assert vars(refitted.set_params(**model.get_params()).fit(X, y)).keys() == vars(model.fit(X, y)).keys()


@pytest.mark.parametrize("kind", KINDS)
def test_equal_fits_give_equal_pickles(kind):
    first, second = fit_kind(kind), fit_kind(kind)
    first.predict(make_mixed_table(5)[0])
    assert pickle.dumps(first) == pickle.dumps(second)
    assert joblib.hash(first) == joblib.hash(second)
    counts = pickle.loads(pickle.dumps(first)).fit_profile_.to_dict()
    assert_array_equal(counts["nodes"], first.fit_profile_.to_dict()["nodes"])
    assert np.isnan(counts["search"]).all()


def test_equal_discretizers_give_equal_pickles():
    assert len({pickle.dumps(xptree.TreeDiscretizer().fit(X, y)) for _ in range(2)}) == 1


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "DecisionTreeRegressor", "C45Classifier"])
def test_tree_view_methods_match_estimator(kind):
    model, rows = get_fitted_model(kind), make_mixed_table(40, seed=5, missing=0)[0]
    assert_array_equal(model.tree_.apply(rows), model.apply(rows))
    assert_array_equal(model.tree_.predict(rows), predict_values(model, rows).reshape(40, -1))
    assert (model.tree_.decision_path(rows) != model.decision_path(rows)).nnz == 0
    expected_kinds = np.where(model.tree_.feature < 0, -1, np.isnan(model.tree_.threshold))
    assert_array_equal(model.tree_.split_kind, expected_kinds)


def test_estimator_template_and_version_are_exposed():
    assert type(xptree.ExtraTreesRegressor().estimator) is xptree.ExtraTreeRegressor
    assert xptree.__version__ == version("xptree")


def permute_within_classes():
    order = np.arange(len(y))
    order[y == 1] = order[y == 1][::-1]
    return X[order], y


@pytest.mark.parametrize(
    ("table", "argument"), [((X[::-1], y[::-1]), "y"), ((X, 1 - y), "y"), (permute_within_classes(), "X")]
)
def test_oob_estimates_require_training_rows(table, argument, backend):
    forest = xptree.RandomForestClassifier(12, max_depth=3, warm_start=True, oob_score=True, random_state=0)
    score = backend.fit(forest, X, y).oob_score_
    with pytest.raises(ValueError, match=f"need the training table.* {argument} differs"):
        forest.oob_permutation_importance(*table)
    with pytest.raises(ValueError, match=f"need the training table.* {argument} differs"):
        backend.fit(forest.set_params(n_estimators=14), *(array.copy() for array in table))
    assert (len(forest), forest.oob_score_) == (12, score)
    assert len(backend.fit(forest, X, y)) == 14


def test_warm_start_on_different_rows_invalidates_oob_score():
    forest = xptree.RandomForestClassifier(10, warm_start=True, random_state=0).fit(X, y)
    forest.set_params(n_estimators=20).fit(*permute_within_classes())
    with pytest.raises(ValueError, match="X differs"):
        forest.set_params(n_estimators=30, oob_score=True).fit(X, y)
