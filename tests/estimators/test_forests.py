"""Random forests and extra trees."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from sklearn.base import clone, is_classifier
from sklearn.metrics import balanced_accuracy_score, r2_score

import xptree
from support.backends import PORTABLE, cpu_backends
from support.equality import assert_same_model
from support.oracle import assert_optimal_splits
from support.tables import REGRESSION, make_edge_case_table, make_smooth_table, make_step_table
from xptree import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor

TARGETS = {
    "RandomForestClassifier": 3,
    "RandomForestRegressor": REGRESSION,
    "ExtraTreesClassifier": 3,
    "ExtraTreesRegressor": REGRESSION,
}
parametrize_forests = pytest.mark.parametrize("name", TARGETS)
parametrize_random_forests = pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "RandomForestRegressor"]
)


def make_forest(name, n_trees, **params):
    return getattr(xptree, name)(n_trees, random_state=0, **params)


def predict_values(backend, model, X):
    """Return class probabilities, or regression predictions as one column."""
    values = backend.call(model.predict_proba if is_classifier(model) else model.predict, X)
    return values.reshape(len(X), -1)


def count_draws(forest, n_rows):
    """Return the bootstrap counts, with shape (n_trees, n_rows)."""
    return np.array([np.bincount(rows, minlength=n_rows) for rows in forest.estimators_samples_])


@parametrize_forests
def test_backends_match_portable_forest(backend, name):
    n_rows, depth = (200, 3) if backend.is_slow else (1500, None)
    X, y, weight, categories = make_edge_case_table(
        n_rows, TARGETS[name], missing=0.1, categories=True, weights="zero"
    )
    forest = make_forest(name, 3, max_depth=depth, categorical_features=categories)
    reference = PORTABLE.fit(clone(forest), X, y, weight)
    assert_same_model(backend.fit(forest, X, y, weight), reference)
    assert_array_equal(predict_values(backend, forest, X), predict_values(PORTABLE, reference, X))


@cpu_backends
@parametrize_forests
@pytest.mark.parametrize("max_features", [None, 2])
def test_trees_are_optimal_for_their_bootstrap_samples(backend, name, max_features):
    X, y, weight, categories = make_edge_case_table(
        3000, TARGETS[name], missing=0.1, categories=True, weights="zero"
    )
    forest = make_forest(name, 3, max_depth=3, max_features=max_features, categorical_features=categories)
    backend.fit(forest, X, y, weight)
    for tree, draws in zip(forest.estimators_, count_draws(forest, len(y)), strict=True):
        assert_optimal_splits(tree, X, y, weight * draws)


@parametrize_forests
def test_predictions_and_importances_average_trees(backend, name):
    X, y = make_smooth_table(150, TARGETS[name])
    forest = backend.fit(make_forest(name, 4, max_depth=3), X, y)
    trees = forest.estimators_
    mean = np.mean([predict_values(backend, tree, X) for tree in trees], axis=0)
    assert_allclose(predict_values(backend, forest, X), mean, atol=1e-12)
    assert_array_equal(backend.call(forest.apply, X).T, [backend.call(tree.apply, X) for tree in trees])
    assert_allclose(
        forest.feature_importances_, np.mean([tree.feature_importances_ for tree in trees], axis=0)
    )
    assert len({xptree.export_text(tree) for tree in trees}) == len(trees) == 4


@cpu_backends
def test_sub_estimators_accept_frames_and_return_forest_labels(backend):
    X = pd.DataFrame({"colour": ["red", "green"] * 20})
    y = ["stop", "go"] * 20
    tree = backend.fit(RandomForestClassifier(3, random_state=0), X, y).estimators_[-1]
    assert isinstance(tree, DecisionTreeClassifier)
    assert pickle.loads(pickle.dumps(tree)).predict(X).tolist() == y


@cpu_backends
@parametrize_forests
def test_forest_matches_sklearn_score_with_smaller_pickle(backend, name):
    X, y = make_smooth_table(3000, TARGETS[name])
    forest = backend.fit(make_forest(name, 30), X[:600], y[:600])
    sklearn_forest = getattr(sklearn.ensemble, name)(30, random_state=0).fit(X[:600], y[:600])
    assert forest.score(X[600:], y[600:]) >= sklearn_forest.score(X[600:], y[600:]) - 0.025
    assert len(pickle.dumps(forest)) < len(pickle.dumps(sklearn_forest))


@cpu_backends
@parametrize_forests
def test_warm_start_equals_single_fit(backend, name):
    X, y = make_smooth_table(200, TARGETS[name])
    params = {"max_depth": 4, "bootstrap": True, "oob_score": True}
    warm_started = backend.fit(make_forest(name, 10, warm_start=True, **params), X, y)
    backend.fit(warm_started.set_params(n_estimators=20), X, y)
    single_fit = backend.fit(make_forest(name, 20, **params), X, y)
    assert_same_model(warm_started, single_fit)
    assert warm_started.oob_score_ == single_fit.oob_score_
    with pytest.raises(ValueError, match="n_estimators"):
        warm_started.set_params(n_estimators=5).fit(X, y)


@cpu_backends
def test_ccp_alpha_prunes_each_tree(backend):
    X, y = make_smooth_table(400, REGRESSION)
    forest = backend.fit(RandomForestRegressor(3, ccp_alpha=0.02, random_state=0), X, y)
    for tree, draws in zip(forest.estimators_, count_draws(forest, len(y)), strict=True):
        expected = sklearn.tree.DecisionTreeRegressor(ccp_alpha=0.02, random_state=0).fit(X, y, draws)
        assert tree.get_n_leaves() == expected.get_n_leaves()


@cpu_backends
class TestSampling:
    @pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 100), (0.5, 50), (30, 30)])
    def test_max_samples_counts_rows_with_normalized_weights(self, backend, max_samples, n_draws):
        forest = RandomForestClassifier(3, max_samples=max_samples, random_state=0)
        draws = count_draws(backend.fit(forest, *make_step_table(), np.full(100, 0.01)), 100)
        assert draws.sum(axis=1).tolist() == [n_draws] * 3
        assert [tree.tree_.native.n_rows[0] for tree in forest.estimators_] == (draws > 0).sum(
            axis=1
        ).tolist()

    def test_bootstrap_is_uniform_over_positive_weight_rows(self, backend):
        weight = np.tile([0.0, 1, 1, 50], 25)
        forest = backend.fit(RandomForestClassifier(100, random_state=0), *make_step_table(), weight)
        draws = count_draws(forest, 100)
        assert not draws[:, weight == 0].any()
        assert draws[:, weight == 50].mean() == approx(draws[:, weight == 1].mean(), rel=0.1)
        assert (draws[:, weight > 0] == 0).mean() == approx(np.exp(-1), abs=0.03)

    def test_bootstrap_false_uses_all_rows(self, backend):
        forest = backend.fit(RandomForestClassifier(2, bootstrap=False), *make_step_table())
        assert (count_draws(forest, 100) == 1).all()

    def test_balanced_subsample_balances_classes_per_tree(self, backend):
        X, y = make_smooth_table(300, 6)
        forest = RandomForestClassifier(5, class_weight="balanced_subsample", max_depth=2, random_state=0)
        for tree in backend.fit(forest, X, y == 0).estimators_:
            assert_allclose(tree.tree_.native.value[0], [0.5, 0.5])

    @pytest.mark.parametrize("max_features", ["sqrt", None])
    def test_duplicate_features_have_equal_use_and_importance(self, backend, max_features):
        X, y = make_smooth_table(200)
        forest = RandomForestClassifier(300, max_features=max_features, max_depth=3, random_state=0)
        backend.fit(forest, np.repeat(X[:, :1], 10, axis=1), y)
        split_features = np.concatenate([tree.tree_.native.feature for tree in forest.estimators_])
        assert_allclose(
            np.bincount(split_features[split_features >= 0]) / (split_features >= 0).sum(),
            [0.1] * 10,
            atol=0.03,
        )
        assert_allclose(forest.feature_importances_, 0.1, atol=0.055)


class TestOutOfBag:
    @pytest.mark.filterwarnings("ignore::UserWarning")
    @parametrize_random_forests
    def test_oob_predictions_average_trees_that_exclude_row(self, backend, name):
        X, y = make_smooth_table(150, TARGETS[name])
        forest = backend.fit(make_forest(name, 3, max_depth=3, oob_score=True), X, y)
        is_oob = count_draws(forest, len(y)) == 0
        has_oob_prediction = is_oob.any(axis=0)
        assert 0 < has_oob_prediction.sum() < len(y)
        values = np.array([predict_values(PORTABLE, tree, X) for tree in forest.estimators_])
        expected = (values * is_oob[..., None]).sum(axis=0)[has_oob_prediction] / is_oob.sum(axis=0)[
            has_oob_prediction, None
        ]
        if is_classifier(forest):
            oob_values, score = (
                forest.oob_decision_function_,
                np.mean(expected.argmax(axis=1) == y[has_oob_prediction]),
            )
        else:
            oob_values, score = forest.oob_prediction_[:, None], r2_score(y[has_oob_prediction], expected)
        assert_allclose(oob_values[has_oob_prediction], expected, atol=1e-12)
        assert np.isnan(oob_values[~has_oob_prediction]).all()
        assert forest.oob_score_ == approx(score)

    @cpu_backends
    def test_callable_oob_score_includes_rare_class(self, backend):
        y = np.repeat([0, 1], [195, 5])
        X = np.random.default_rng(0).standard_normal((200, 2)) + 8 * y[:, None]
        forest = RandomForestClassifier(
            40, class_weight="balanced", oob_score=balanced_accuracy_score, random_state=0
        )
        probabilities = backend.fit(forest, X, y).oob_decision_function_
        assert (probabilities[y == 1, 1] > 0.5).all()
        assert forest.oob_score_ == balanced_accuracy_score(y, probabilities.argmax(axis=1))

    @cpu_backends
    def test_oob_score_is_chance_level_on_random_labels(self, backend):
        X, y, _, _ = make_edge_case_table(1000, signal=0)
        forest = backend.fit(RandomForestClassifier(25, oob_score=True, random_state=0), X, y)
        assert forest.oob_score_ == approx(0.5, abs=0.06)

    @cpu_backends
    @parametrize_random_forests
    def test_permutation_importance_has_no_cardinality_bias(self, backend, name):
        rng = np.random.default_rng(0)
        X = pd.DataFrame({"flag": rng.integers(2, size=600), "noise": rng.random(600)})
        y = (X["flag"] ^ (rng.random(600) < 0.25)).to_numpy()
        forest = backend.fit(make_forest(name, 20), X, y)
        assert forest.feature_importances_.argmax() == 1
        flag, noise = forest.oob_permutation_importance(X, y)
        assert flag > 3 * abs(noise)

    @parametrize_random_forests
    def test_permutation_importance_ignores_zero_weight_rows(self, name):
        (X, y), has_weight = make_smooth_table(200, TARGETS[name]), np.arange(200) % 3 > 0
        weighted = PORTABLE.fit(make_forest(name, 5, max_depth=3), X, y, has_weight * 1.0)
        filtered = PORTABLE.fit(make_forest(name, 5, max_depth=3), X[has_weight], y[has_weight])
        expected = filtered.oob_permutation_importance(X[has_weight], y[has_weight])
        assert_array_equal(weighted.oob_permutation_importance(X, y), expected)

    def test_permutation_importance_requires_oob_rows(self):
        with pytest.raises(ValueError, match="none is out of bag"):
            PORTABLE.fit(RandomForestClassifier(2), [[0]], [0]).oob_permutation_importance([[0]], [0])


def test_prediction_does_not_allocate_per_tree_probabilities():
    X, y = make_smooth_table(20_000, 40)
    forest = PORTABLE.fit(RandomForestClassifier(100, max_depth=2, random_state=0), X[:400], y[:400])
    tracemalloc.start()
    try:
        probabilities = forest.predict_proba(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < probabilities.nbytes * forest.n_estimators / 4


def test_working_memory_is_independent_of_tree_count():
    X, y = make_smooth_table(30_000)

    def measure_peak_memory(n_trees):
        forest = RandomForestClassifier(n_trees, max_depth=1, max_features=1, n_jobs=1, random_state=0)
        tracemalloc.start()
        try:
            PORTABLE.fit(forest, X, y)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(160) < 1.5 * measure_peak_memory(40)
