"""Pruning through the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model, assert_same_partition
from support.tables import REGRESSION, make_edge_case_table, make_smooth_table
from support.textbook import read_expected, read_textbook
from support.validity import check_model
from xptree import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier

CLASSIFIERS = [DecisionTreeClassifier, ID3Classifier, C45Classifier]


@cpu_backends
@pytest.mark.parametrize("run_index", range(4))
def test_reduced_error_pruning_matches_textbook(backend, data_dir, run_index):
    expected = read_expected(data_dir)["pruning"]
    run, train, held_out = expected["runs"][run_index], expected["train_ids"], expected["validation_ids"]
    X, y = read_textbook(data_dir, expected["table"])
    classes = sorted(set(y), key=lambda label: label != run["class_ties_go_to"])
    X, y = X[run["gain_ties_go_to_first_of"]].astype("category"), y.map(classes.index)
    grown = backend.fit(ID3Classifier(), X.loc[train], y.loc[train])
    pruned = grown.prune(X.loc[held_out], y.loc[held_out])
    for model, expected_result in (grown, run["unpruned"]), (pruned, run["post_pruned_also_on_ties"]):
        assert xptree.export_dict(model, class_names=classes) == expected_result["tree"]
        assert model.score(X.loc[held_out], y.loc[held_out]) == expected_result["validation_correct_of_7"] / 7


@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, DecisionTreeRegressor])
def test_prune_returns_smaller_copy_with_no_lower_score(backend, estimator_class):
    X, y = make_smooth_table(300, REGRESSION if estimator_class is DecisionTreeRegressor else 2)
    grown = backend.fit(estimator_class(max_depth=5), X[:200], y[:200])
    n_leaves = grown.get_n_leaves()
    pruned = grown.prune(backend.move_input(X[200:]), backend.move_input(y[200:]))
    check_model(pruned)
    assert pruned.get_n_leaves() < n_leaves == grown.get_n_leaves()
    assert pruned.score(X[200:], y[200:]) >= grown.score(X[200:], y[200:])
    assert set(np.flatnonzero(pruned.feature_importances_)) == set(pruned.tree_.native.feature) - {-1}


def test_prune_uses_validation_weights():
    grown = PORTABLE.fit(ID3Classifier(), [[0], [0], [1]], ["a", "a", "b"])
    leaves = [
        grown.prune([[1], [1]], ["a", "b"], weights).get_n_leaves() for weights in ([1, 2], [2, 1], None)
    ]
    assert leaves == [2, 1, 1]


@cpu_backends
@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_cost_complexity_pruning_matches_sklearn(backend, name):
    X, y = make_smooth_table(600, 3 if name == "DecisionTreeClassifier" else REGRESSION)
    # Distinct weights and large leaves prevent ties. With fractional weights scikit-learn splits pure nodes.
    weights, limit = np.random.default_rng(0).integers(500, 2000, 600), {"min_samples_leaf": 10}
    actual_model, sklearn_model = (
        getattr(xptree, name)(kernels=backend.kernels, **limit),
        getattr(sklearn.tree, name)(**limit),
    )
    path, expected = (
        model.cost_complexity_pruning_path(X, y, weights) for model in (actual_model, sklearn_model)
    )
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    assert_allclose(path.impurities, expected.impurities, atol=1e-12)
    for alpha in path.ccp_alphas[1::7] * 1.0001:
        leaves = (
            model.set_params(ccp_alpha=alpha).fit(X, y, weights).apply(X)
            for model in (actual_model, sklearn_model)
        )
        assert_same_partition(*leaves)


@cpu_backends
@pytest.mark.parametrize("estimator_class", [*CLASSIFIERS, DecisionTreeRegressor])
def test_cv_alpha_retains_only_informative_split(backend, estimator_class):
    rng = np.random.default_rng(0)
    timestamps = pd.date_range("2020-01-01", periods=400, unit="ns")
    X = pd.DataFrame({"noise": rng.random(400), "shop": rng.choice(list("abc"), 400), "when": timestamps})
    X.loc[::9, "noise"] = np.nan
    truth = np.arange(400) >= 150
    y = (truth ^ (np.arange(400) % 10 == 5)).astype(int)
    model = backend.fit(estimator_class(ccp_alpha="cv"), X, y)
    assert model.get_n_leaves() == 2
    assert_array_equal(model.predict(X) > 0.5, truth)
    curve = model.ccp_curve_
    assert curve.losses[curve.ccp_alphas == model.ccp_alpha_] == pytest.approx(curve.losses.min())
    assert curve.losses.min() == pytest.approx(0.1, abs=0.015)
    assert_same_model(model, backend.fit(estimator_class(ccp_alpha=model.ccp_alpha_), X, y))


@pytest.mark.parametrize("estimator_class", CLASSIFIERS)
def test_cv_alpha_handles_single_leaf_and_too_few_rows(estimator_class):
    assert (
        PORTABLE.fit(estimator_class(ccp_alpha="cv"), np.arange(9.0)[:, None], np.zeros(9, int)).ccp_alpha_
        == 0
    )
    with pytest.raises(ValueError, match="5 folds"):
        PORTABLE.fit(estimator_class(ccp_alpha="cv"), [[0], [1]], [0, 1])


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, ID3Classifier])
def test_simplify_preserves_predicted_labels(estimator_class):
    X, y, _, categories = make_edge_case_table(1500, missing=0.1, categories=True)
    grown = PORTABLE.fit(
        estimator_class(min_samples_leaf=10, categorical_features=categories), X[:1000], y[:1000]
    )
    simplified = grown.simplify()
    assert simplified.get_n_leaves() < grown.get_n_leaves()
    assert_array_equal(simplified.predict(X), grown.predict(X))


@cpu_backends
def test_pruning_and_export_handle_deep_tree(backend):
    X, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    grown = backend.fit(ID3Classifier(), X, y)
    for model in grown, grown.prune(X, y), grown.simplify(), pickle.loads(pickle.dumps(grown)):
        assert model.get_depth() == 1499
    assert xptree.export_text(grown, max_depth=None).count("class:") == 1500
    assert list(xptree.export_dict(grown)) == ["feature_0"]


def test_prune_rejects_labels_of_different_type():
    model = DecisionTreeClassifier(kernels="portable").fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="none of the model's classes"):
        model.prune([[0], [1]], ["0", "1"])
