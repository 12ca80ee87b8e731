"""Multi-output trees and forests."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils.class_weight import compute_sample_weight

import xptree
from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.optional import pl
from support.row_oracle import assert_optimal_splits_by_rows
from support.tables import (
    COUNTS,
    REGRESSION,
    make_edge_case_table,
    make_outputs,
    make_smooth_outputs,
    make_smooth_table,
)
from xptree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

TASKS = {
    "gini": (DecisionTreeClassifier(), [2, 4, 3]),
    "entropy": (DecisionTreeClassifier(criterion="entropy"), [3, 2]),
    "squared_error": (DecisionTreeRegressor(), [REGRESSION] * 3),
    "poisson": (DecisionTreeRegressor(criterion="poisson"), [COUNTS] * 2),
    "absolute_error": (DecisionTreeRegressor(criterion="absolute_error"), [REGRESSION] * 2),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("table_options", "limits"),
    [
        ({"weights": "zero"}, {"max_depth": 7}),
        ({"missing": 0.2, "weights": "fractional"}, {"min_samples_leaf": 6}),
    ],
)
def test_splits_are_optimal(task, table_options, limits):
    model, targets = TASKS[task]
    X, _, weight, _ = make_edge_case_table(130, **table_options)
    y = make_outputs(X, targets)
    model = PORTABLE.fit(clone(model).set_params(**limits), X, y, weight)
    assert_optimal_splits_by_rows(model, X, y, weight)
    assert model.get_n_leaves() > 8


@pytest.mark.parametrize("task", ["gini", "squared_error"])
def test_backends_match_portable_model(backend, task):
    model, targets = TASKS[task]
    X, _, weight, categories = make_edge_case_table(
        200 if backend.is_slow else 3000, missing=0.1, categories=True, weights="integer"
    )
    y = make_outputs(X, targets)
    model = clone(model).set_params(categorical_features=categories, max_depth=3 if backend.is_slow else 9)
    reference = PORTABLE.fit(clone(model), X, y, weight)
    assert_same_model(backend.fit(model, X, y, weight), reference)
    assert_array_equal(backend.call(model.predict, X), reference.predict(X), strict=True)
    if task == "gini":
        assert_array_equal(
            backend.call(lambda X: model.predict_proba(X)[1], X), reference.predict_proba(X)[1]
        )


@pytest.mark.parametrize("task", TASKS)
def test_predictions_match_sklearn(task):
    model, targets = TASKS[task]
    X, y = make_smooth_outputs(400, targets)
    parameters = {"criterion": task, "max_depth": 2, "min_samples_leaf": 30}
    fitted = PORTABLE.fit(type(model)(**parameters), X, y)
    sklearn_model = getattr(sklearn.tree, type(model).__name__)(**parameters).fit(X, y)
    assert fitted.n_outputs_ == len(targets)
    assert_allclose(fitted.predict(X), sklearn_model.predict(X), strict=True)
    assert_allclose(fitted.feature_importances_, sklearn_model.feature_importances_, atol=1e-9)
    assert_allclose(fitted.tree_.value[0], sklearn_model.tree_.value[0], strict=True)
    if hasattr(sklearn_model, "classes_"):
        assert fitted.n_classes_ == targets
        for probabilities, log_probabilities, expected in zip(
            fitted.predict_proba(X), fitted.predict_log_proba(X), sklearn_model.predict_proba(X), strict=True
        ):
            assert_allclose(probabilities, expected, strict=True)
            assert_allclose(np.exp(log_probabilities), expected)
        assert fitted.score(X, y) == (sklearn_model.predict(X) == y).all(axis=1).mean()
    else:
        assert fitted.score(X, y) == pytest.approx(sklearn_model.score(X, y))


@pytest.mark.parametrize(
    "make_targets", [pd.DataFrame, pl.DataFrame, lambda columns: list(zip(*columns.values(), strict=True))]
)
def test_outputs_have_separate_classes(make_targets):
    X, y = [[0], [1], [2]], make_targets({"colour": ["red", "blue", "red"], "size": [7, 7, 3]})
    model = DecisionTreeClassifier().fit(X, y)
    assert [labels.tolist() for labels in model.classes_] == [["blue", "red"], [3, 7]]
    assert model.predict(X).tolist() == [["red", 7], ["blue", 7], ["red", 3]]
    assert model.score(X, y) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, DecisionTreeRegressor])
def test_single_column_target_is_single_output(estimator_class):
    X, y = make_smooth_table(50)
    assert_array_equal(
        estimator_class().fit(X, y[:, None]).predict(X), estimator_class().fit(X, y).predict(X), strict=True
    )


@pytest.mark.parametrize("class_weight", ["balanced", [{0: 3, 1: 1}, {0: 1, 1: 0.5, 2: 2}]])
def test_class_weights_multiply_across_outputs(class_weight):
    X, y = make_smooth_outputs(300, [2, 3])
    y[:100] = 0
    model = DecisionTreeClassifier(max_depth=3, kernels="portable")
    expected = clone(model).fit(X, y, compute_sample_weight(class_weight, y)).tree_
    tree = model.set_params(class_weight=class_weight).fit(X, y).tree_
    assert_array_equal(tree.threshold, expected.threshold)
    assert_allclose(tree.weighted_n_node_samples, expected.weighted_n_node_samples)


@pytest.mark.parametrize(
    ("estimator_class", "targets"),
    [(RandomForestClassifier, [2, 2, 2]), (RandomForestRegressor, [REGRESSION] * 2)],
)
def test_oob_predictions_average_trees_that_exclude_row(estimator_class, targets):
    X, y = make_smooth_outputs(200, targets)
    parameters = {"n_estimators": 30, "max_depth": 5, "oob_score": True, "random_state": 0}
    forest = PORTABLE.fit(estimator_class(**parameters), X, y)
    sklearn_model = getattr(sklearn.ensemble, estimator_class.__name__)(**parameters).fit(X, y)
    is_classification = estimator_class is RandomForestClassifier
    votes = [
        np.stack(tree.predict_proba(X), axis=2) if is_classification else tree.predict(X) for tree in forest
    ]
    is_oob = np.array([~np.isin(np.arange(200), rows) for rows in forest.estimators_samples_])
    expected = np.einsum("tr,tr...->r...", is_oob / is_oob.sum(axis=0), np.array(votes))
    name = "oob_decision_function_" if is_classification else "oob_prediction_"
    assert getattr(forest, name).shape == getattr(sklearn_model, name).shape
    assert_allclose(values := getattr(forest, name), expected)
    score = (values.argmax(axis=1) == y).all(axis=1).mean() if is_classification else r2_score(y, expected)
    assert forest.oob_score_ == pytest.approx(score)
    assert set(forest.oob_permutation_importance(X, y).argsort()[-len(targets) - 1 :]) == set(
        range(len(targets) + 1)
    )


@cpu_backends
def test_warm_start_and_serialization_preserve_forest(backend, tmp_path):
    X, y = make_smooth_outputs(200, [2, 3])
    single_fit = backend.fit(
        RandomForestClassifier(6, class_weight="balanced_subsample", random_state=0), X, y
    )
    warm_started = clone(single_fit).set_params(n_estimators=2, warm_start=True).fit(X, y)
    assert_same_model(warm_started.set_params(n_estimators=6).fit(X, y), single_fit)
    with pytest.raises(ValueError, match=r"the 2 output\(s\) of the first fit"):
        warm_started.set_params(n_estimators=7).fit(X, y[:, 0])
    single_fit.save(tmp_path / "forest")
    for restored in xptree.load(tmp_path / "forest"), pickle.loads(pickle.dumps(single_fit)):
        assert_array_equal(restored.predict(X), single_fit.predict(X), strict=True)


def test_simplify_preserves_labels_of_all_outputs():
    X, y = make_smooth_outputs(600, [2, 3])
    model = PORTABLE.fit(DecisionTreeClassifier(min_samples_leaf=8), X[:400], y[:400])
    simplified = model.simplify()
    assert simplified.get_n_leaves() < model.get_n_leaves()
    assert_array_equal(simplified.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xptree.ID3Classifier(), "Only CART trees and forests take a multi-output y"),
        (xptree.C45Classifier(), "Only CART trees and forests take a multi-output y"),
        (DecisionTreeClassifier(criterion="gain_ratio"), "defined for one output"),
        (DecisionTreeClassifier(max_purity=0.9), "max_purity is the fraction of one class"),
        (DecisionTreeClassifier(class_weight={0: 2}), "a dict for each of y's 2 output"),
        (DecisionTreeClassifier(class_weight=[{0: 2}]), "a dict for each of y's 2 output"),
        (DecisionTreeClassifier(monotonic_cst=[1]), "multiple outputs"),
        (DecisionTreeRegressor(criterion="poisson"), "Poisson regression in each output"),
        (RandomForestRegressor(quantiles=True), "needs one output"),
    ],
)
def test_single_output_options_reject_multiple_outputs(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1]], [[0, 0], [1, 0]])


def test_mismatched_output_shape_raises():
    model = DecisionTreeRegressor().fit([[0], [1]], [[0, 0], [1, 0]])
    with pytest.raises(ValueError, match=r"y has 1 output\(s\), but the model was fitted on 2"):
        model.score([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"\(rows, outputs\), got \(2, 2, 2\)"):
        model.fit([[0], [1]], np.zeros((2, 2, 2)))
    with pytest.raises(ValueError, match="2 outputs"):
        xptree.export_text(model)
