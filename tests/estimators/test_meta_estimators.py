"""Inside scikit-learn's meta-estimators, xptree's trees give the same results as scikit-learn's.

Distinct sample weights and large leaves prevent tied splits, so both libraries grow the same trees.
"""

import pickle

import numpy as np
import pytest
import sklearn
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.impute import IterativeImputer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import cross_validate
from sklearn.multioutput import MultiOutputRegressor

import xptree
from support.tables import REGRESSION, make_smooth_table

X, LABELS = make_smooth_table(400)
TARGETS = make_smooth_table(400, REGRESSION)[1]
WEIGHTS = np.random.default_rng(0).lognormal(0, 0.3, 400)
LIMITS = {"max_depth": 2, "min_samples_leaf": 40, "random_state": 0}


def make_table_with_missing_values():
    table = X.astype(np.float64)
    table[::9, 0], table[:, 4] = np.nan, TARGETS
    return table


def make_classifier(library, **parameters):
    return library.DecisionTreeClassifier(criterion="entropy", **LIMITS | parameters)


def make_regressor(library):
    return library.DecisionTreeRegressor(**LIMITS)


META_ESTIMATOR_CASES = {
    "AdaBoostClassifier": lambda library: (
        ensemble.AdaBoostClassifier(make_classifier(library, max_depth=1), n_estimators=15)
        .fit(X, LABELS, WEIGHTS)
        .predict_proba(X)
    ),
    "AdaBoostRegressor": lambda library: (
        ensemble.AdaBoostRegressor(make_regressor(library), n_estimators=3, random_state=0)
        .fit(X, TARGETS)
        .predict(X)
    ),
    "BaggingClassifier": lambda library: (
        ensemble.BaggingClassifier(make_classifier(library), 5, max_features=4, random_state=0)
        .fit(X, LABELS)
        .predict_proba(X)
    ),
    "StackingClassifier": lambda library: (
        ensemble.StackingClassifier(
            [("tree", make_classifier(library))], make_classifier(library), cv=2, passthrough=True
        )
        .fit(X, LABELS, sample_weight=WEIGHTS)
        .predict_proba(X)
    ),
    "CalibratedClassifierCV": lambda library: (
        CalibratedClassifierCV(make_classifier(library), cv=2).fit(X, LABELS, WEIGHTS).predict_proba(X)
    ),
    "MultiOutputRegressor": lambda library: (
        MultiOutputRegressor(make_regressor(library)).fit(X, np.c_[TARGETS, -TARGETS]).predict(X)
    ),
    "RFE": lambda library: RFE(make_regressor(library), n_features_to_select=2).fit(X, TARGETS).transform(X),
    "SelectFromModel": lambda library: SelectFromModel(make_classifier(library)).fit(X, LABELS).transform(X),
    "IterativeImputer": lambda library: IterativeImputer(
        make_regressor(library), skip_complete=True
    ).fit_transform(make_table_with_missing_values()),
    "permutation_importance": lambda library: (
        permutation_importance(
            make_classifier(library).fit(X, LABELS), X, LABELS, n_repeats=2, random_state=0
        ).importances
    ),
    "partial_dependence": lambda library: (
        partial_dependence(make_classifier(library).fit(X, LABELS), X, [0, 1], grid_resolution=6).average
    ),
}


@pytest.mark.parametrize("case", META_ESTIMATOR_CASES)
def test_meta_estimator_results_match_sklearn_tree(case):
    assert_allclose(
        META_ESTIMATOR_CASES[case](xptree), META_ESTIMATOR_CASES[case](sklearn.tree), rtol=1e-6, atol=1e-9
    )


def test_forest_partial_dependence_equals_mean_prediction():
    forest = xptree.RandomForestRegressor(5, **LIMITS).fit(X, TARGETS)
    result = partial_dependence(forest, X, [0], grid_resolution=4)
    expected = [forest.predict(np.c_[np.full(400, x), X[:, 1:]]).mean() for x in result.grid_values[0]]
    assert_allclose(result.average[0], expected)


def test_feature_selectors_find_informative_features():
    forest = xptree.RandomForestClassifier(10, max_depth=4, random_state=0)
    for selector in RFE(forest, n_features_to_select=2), SelectFromModel(forest, max_features=2, threshold=0):
        assert selector.fit(X, LABELS).get_support(indices=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    "model", [make_classifier(xptree), xptree.RandomForestRegressor(2, **LIMITS), xptree.C45Classifier()]
)
def test_metadata_routing_passes_requested_sample_weight(model, tmp_path):
    halves = np.arange(200), np.arange(200, 400)
    expected = clone(model).fit(X[:200], LABELS[:200], WEIGHTS[:200]).score(X[200:], LABELS[200:])
    with sklearn.config_context(enable_metadata_routing=True):
        requester = clone(model).set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        requester = pickle.loads(pickle.dumps(requester.fit(X, LABELS)))
        result = cross_validate(requester, X, LABELS, cv=[halves], params={"sample_weight": WEIGHTS})
        routing = requester.get_metadata_routing()
    assert result["test_score"].tolist() == [expected]
    assert routing.fit.requests == {"sample_weight": True}
    assert routing.predict.requests == routing.predict_proba.requests == {}
    requester.save(tmp_path / "model")
    assert_array_equal(xptree.load(tmp_path / "model").predict(X), requester.predict(X))


def test_check_input_has_no_effect():
    model, unchecked = (
        make_classifier(xptree).fit(X, LABELS),
        make_classifier(xptree).fit(X, LABELS, check_input=False),
    )
    for method in "predict", "predict_proba", "apply":
        assert_array_equal(getattr(unchecked, method)(X, check_input=False), getattr(model, method)(X))
    assert unchecked.decision_path(X, check_input=False).nnz == model.decision_path(X).nnz


def test_friedman_mse_is_deprecated_alias_of_squared_error():
    with pytest.warns(FutureWarning, match="friedman_mse"):
        model = make_regressor(xptree).set_params(criterion="friedman_mse").fit(X, TARGETS)
    assert_array_equal(model.predict(X), make_regressor(xptree).fit(X, TARGETS).predict(X))
