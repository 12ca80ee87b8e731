"""A criterion written in Python gives exact trees, the same on every backend."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import xptree
from support.backends import PORTABLE
from support.criteria import (
    Gini,
    LogVariance,
    Oscillating,
    Variance,
    WeightedTsallis,
    assert_optimal_custom_splits,
)
from support.equality import assert_same_model
from support.tables import REGRESSION, make_edge_case_table, make_smooth_outputs, make_smooth_table
from support.validity import get_trees
from xptree import DecisionTreeClassifier, DecisionTreeRegressor

CRITERIA = {
    "concave-2": (WeightedTsallis(), 2),
    "concave-4": (WeightedTsallis(), 4),
    "oscillating-2": (Oscillating(), 2),
    "oscillating-3": (Oscillating(), 3),
    "log_variance": (LogVariance(), REGRESSION),
}


def create_tree(criterion, target, **params):
    tree_class = DecisionTreeRegressor if target == REGRESSION else DecisionTreeClassifier
    return tree_class(criterion=criterion, random_state=0, **params)


def assert_equivalent_models(actual, expected):
    """The trees are equal but for the rounding of their impurities."""
    assert_same_model(actual, expected, ignore=["impurity"])
    for trees in zip(get_trees(actual), get_trees(expected), strict=True):
        assert_allclose(*(tree.impurity for tree in trees), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize(("weights", "min_samples_leaf"), [(None, 1), ("fractional", 7), ("zero", 1)])
def test_splits_are_optimal(name, weights, min_samples_leaf, monkeypatch):
    # Small batches make the top levels use histograms.
    monkeypatch.setattr("xptree.array_ops.ArrayOps.batch_elements", 1 << 14)
    criterion, target = CRITERIA[name]
    X, y, weights, categorical = make_edge_case_table(
        4000, target, signal=0.3, missing=0.1, categories=True, weights=weights
    )
    model = create_tree(
        criterion, target, max_depth=5, min_samples_leaf=min_samples_leaf, categorical_features=categorical
    )
    assert model.fit(X, y, weights).get_n_leaves() >= 4
    assert not criterion.is_concave or model.fit_profile_.to_dict()["live_share"][0] < 1
    assert_optimal_custom_splits(model, X, y, weights, categorical)


@pytest.mark.parametrize("name", ["oscillating-2", "log_variance"])
def test_the_best_subset_of_16_categories_is_found(name):
    criterion, target = CRITERIA[name]
    X, y = np.arange(500.0)[:, None] % 16, make_smooth_table(500, target)[1]
    model = create_tree(criterion, target, max_depth=2, categorical_features="all").fit(X, y)
    assert_optimal_custom_splits(model, X, y, None, [0])


@pytest.mark.parametrize("name", ["concave-4", "oscillating-2", "log_variance"])
def test_every_backend_gives_the_same_model(backend, name, monkeypatch):
    monkeypatch.setattr("xptree.array_ops.ArrayOps.batch_elements", 1 << 14)
    criterion, target = CRITERIA[name]
    X, y, weights, categorical = make_edge_case_table(
        900, target, missing=0.1, categories=True, weights="fractional"
    )
    model = create_tree(
        criterion, target, max_depth=2 if backend.is_slow else 6, categorical_features=categorical
    )
    assert_equivalent_models(backend.fit(clone(model), X, y, weights), PORTABLE.fit(model, X, y, weights))


@pytest.mark.parametrize("class_count", [2, 9])
def test_bounds_exclude_most_thresholds_and_change_nothing(class_count):
    X, y = make_smooth_table(30_000, class_count)
    evaluation_counts = []

    class Counted(WeightedTsallis):
        def compute_impurity(self, sums, weight, xp):
            evaluation_counts[-1] += weight.size
            return super().compute_impurity(sums, weight, xp)

    models = []
    for Counted.is_concave in True, False:
        evaluation_counts.append(0)
        models.append(DecisionTreeClassifier(criterion=Counted(), max_depth=2, n_jobs=1).fit(X, y))
    assert_same_model(*models)
    assert 2 * evaluation_counts[0] < evaluation_counts[1]


@pytest.mark.parametrize("name", ["concave-4", "log_variance"])
def test_threads_and_batches_change_no_bit(name, monkeypatch):
    criterion, target = CRITERIA[name]
    X, y, *_ = make_edge_case_table(3000, 9 if target == 4 else target, missing=0.1)
    expected = create_tree(criterion, target, n_jobs=1, max_depth=8).fit(X, y)
    monkeypatch.setattr("xptree.array_ops.ArrayOps.batch_elements", 1 << 12)
    assert_same_model(create_tree(criterion, target, n_jobs=3, max_depth=8).fit(X, y), expected)


ESTIMATORS = {
    "tree": ("DecisionTree", {}),
    "limits": ("DecisionTree", {"min_impurity_decrease": 0.00317, "min_samples_split": 20}),
    # Under a leaf limit, a scan of all subsets of categories can beat the built-in scan of an ordering.
    "leaf_limits": ("DecisionTree", {"min_weight_fraction_leaf": 0.0137, "categorical_features": None}),
    "best_first": ("DecisionTree", {"max_leaf_nodes": 11}),
    "pruned": ("DecisionTree", {"ccp_alpha": 0.00413}),
    "cross_validated": ("DecisionTree", {"ccp_alpha": "cv", "max_depth": 3}),
    "hist": ("DecisionTree", {"splitter": "hist", "max_bins": 16}),
    "forest": ("RandomForest", {"n_estimators": 3, "max_features": 2}),
    "extra_trees": ("ExtraTrees", {"n_estimators": 3}),
}


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("criterion", "target"), [(Gini(), 2), (Gini(), 4), (Gini(True), 4), (Variance(), REGRESSION)], ids=str
)
def test_gini_and_variance_give_the_built_in_trees(estimator, criterion, target):
    prefix, params = ESTIMATORS[estimator]
    X, y, weights, categorical = make_edge_case_table(
        1200, target, missing=0.1, categories=True, weights="integer"
    )
    estimator_class = getattr(xptree, prefix + ("Regressor" if target == REGRESSION else "Classifier"))
    model = estimator_class(categorical_features=categorical, kernels="portable", random_state=0, max_depth=7)
    expected = clone(model.set_params(**params)).fit(X, y, weights)
    assert_equivalent_models(model.set_params(criterion=criterion).fit(X, y, weights), expected)
    assert_allclose(model.feature_importances_, expected.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("is_concave", [False, True])
def test_id3_with_gini_gives_the_built_in_tree(is_concave):
    X, y, weights, categorical = make_edge_case_table(
        1500, 3, missing=0.1, categories=True, weights="fractional"
    )
    model = xptree.ID3Classifier(criterion="gini", categorical_features=categorical, kernels="portable")
    expected = clone(model).fit(X, y, weights)
    assert expected.tree_.native.n_children.max() > 2
    assert_equivalent_models(model.set_params(criterion=Gini(is_concave)).fit(X, y, weights), expected)


@pytest.mark.parametrize(("criterion", "target"), [(Gini(True), 2), (Variance(), REGRESSION)], ids=str)
def test_monotonic_sparse_and_high_cardinality_fits_give_the_built_in_trees(criterion, target):
    X, y = make_smooth_table(1500, target)
    frame = pd.DataFrame({"number": X[:, 1], "text": [f"c{code}" for code in (X[:, 0] * 9).astype(int)]})
    directions = [1, -1] + [0] * (X.shape[1] - 2)
    for table, params in (X, {"monotonic_cst": directions}), (csr_array(X * (X > 0)), {}), (frame, {}):
        model = create_tree(criterion, target, max_depth=4, kernels="portable", **params)
        expected = clone(model).set_params(criterion=type(model)().criterion)
        assert_equivalent_models(model.fit(table, y), expected.fit(table, y))


def test_several_outputs():
    class MeanVariance(xptree.Criterion):
        def compute_statistics(self, y, xp):
            return xp.concat([y, y * y], axis=1)

        def compute_impurity(self, sums, weight, xp):
            moments = sums / weight[..., None]
            return xp.mean(moments[..., 2:] - moments[..., :2] ** 2, axis=-1)

    for criterion, targets in (MeanVariance(), [REGRESSION] * 2), (Gini(True), [2, 3]):
        X, y = make_smooth_outputs(2500, targets)
        model = create_tree(criterion, targets[0], max_depth=4, kernels="portable")
        expected = clone(model).set_params(criterion=type(model)().criterion)
        assert_equivalent_models(model.fit(X, y), expected.fit(X, y))


@pytest.mark.parametrize("factor", [2.0**-200, 2.0**200])
def test_the_scale_of_the_impurity_changes_no_split(factor):
    class Scaled(WeightedTsallis):
        def compute_impurity(self, sums, weight, xp):
            return factor * super().compute_impurity(sums, weight, xp)

    X, y = make_smooth_table(5000, 3)
    models = (create_tree(criterion, 3, max_depth=6).fit(X, y) for criterion in (Scaled(), WeightedTsallis()))
    assert_same_model(*models, ignore=["impurity"])


def test_a_change_of_spread_is_found_and_leaves_predict_the_mean():
    generator = np.random.default_rng(0)
    X = generator.random((2000, 2))
    y = generator.normal(size=2000) * np.where(X[:, 1] > 0.5, 5, 1)
    model = DecisionTreeRegressor(criterion=LogVariance(), max_depth=1).fit(X, y)
    assert (model.tree_.feature[0], round(model.tree_.threshold[0], 1)) == (1, 0.5)
    is_left = X[:, 1] <= model.tree_.threshold[0]
    assert_allclose(model.predict(X), np.where(is_left, y[is_left].mean(), y[~is_left].mean()))


@pytest.mark.parametrize(
    ("estimator_class", "params"),
    [
        (DecisionTreeClassifier, {}),
        (DecisionTreeClassifier, {"splitter": "random"}),
        (DecisionTreeClassifier, {"monotonic_cst": {"x0": 1}}),
        (xptree.ID3Classifier, {}),
    ],
)
def test_a_side_that_the_limits_exclude_is_not_evaluated(estimator_class, params):
    class UnbiasedGini(Gini):
        def compute_impurity(self, sums, weight, xp):
            return super().compute_impurity(sums, weight, xp) * weight / (weight - 1)

    X, y, _, categorical = make_edge_case_table(300, missing=0.1, categories=True)
    model = estimator_class(
        criterion=UnbiasedGini(),
        min_samples_leaf=2,
        categorical_features=categorical,
        random_state=0,
        **params,
    )
    assert model.fit(pd.DataFrame(X).add_prefix("x"), y).get_n_leaves() > 5


def test_a_criterion_may_overwrite_its_arguments():
    class InPlace(xptree.Criterion):
        def compute_impurity(self, sums, weight, xp):
            sums /= weight[..., None]
            weight[...] = 1
            return weight - xp.sum(sums**2, axis=-1)

    X, y = make_smooth_table(500, 3)
    assert_same_model(*(create_tree(criterion, 3).fit(X, y) for criterion in (InPlace(), Gini())))


@pytest.mark.parametrize(
    ("compute_impurity", "message"),
    [
        (
            lambda sums, weight, xp: sums,
            r"returned shape \(\d+, 2\) for sums of shape .* expected the shape of weight",
        ),
        (lambda sums, weight, xp: 0.5, "returned a float for sums"),
        (lambda sums, weight, xp: weight * 1j, "returned a ndarray of dtype complex128"),
        (
            lambda sums, weight, xp: xp.sum(sums * xp.log(sums), axis=-1),
            r"returned nan for sums=\[.*0\.0.*\] and weight=",
        ),
        (lambda sums, weight, xp: 1 / sums[..., 0], "returned inf for"),
        (lambda sums, weight, xp: sums[..., 7], "failed with IndexError: index 7"),
    ],
)
@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, xptree.RandomForestClassifier])
def test_an_invalid_impurity_names_the_criterion(estimator_class, compute_impurity, message):
    criterion = type("Faulty", (xptree.Criterion,), {"compute_impurity": staticmethod(compute_impurity)})()
    with pytest.raises(ValueError, match=rf"Faulty\.compute_impurity {message}"):
        estimator_class(criterion=criterion).fit(*make_smooth_table(50))


@pytest.mark.parametrize(
    ("compute_statistics", "message"),
    [
        (lambda y, xp: y, r"returned shape \(3,\); expected \(3, k\)"),
        (lambda y, xp: xp.log(y)[:, None], r"returned \[nan\] for y\[1\] = -1.0"),
        (lambda y, xp: y[:, None] * 1j, "failed with TypeError"),
        (lambda y, xp: y.missing, "failed with AttributeError"),
    ],
)
def test_invalid_statistics_name_the_criterion(compute_statistics, message):
    criterion = type("Faulty", (Variance,), {"compute_statistics": staticmethod(compute_statistics)})()
    with pytest.raises(ValueError, match=rf"Faulty\.compute_statistics {message}"):
        DecisionTreeRegressor(criterion=criterion).fit([[0], [1], [2]], [1.0, -1.0, 2.0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(criterion=Variance()), r"without compute_statistics. Got Variance\(\)"),
        (DecisionTreeRegressor(criterion=Gini()), r"with compute_statistics. Got Gini\(is_concave=False\)"),
        (DecisionTreeClassifier(criterion=Gini), "Criterion instance .* Got <class"),
        (DecisionTreeClassifier(criterion=xptree.Criterion()), "must define compute_impurity"),
        (
            DecisionTreeClassifier(criterion=type("Claimed", (Oscillating,), {"is_concave": True})()),
            "Claimed declares is_concave, but",
        ),
    ],
)
def test_a_criterion_of_the_wrong_kind_is_rejected(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1]], [0, 1])


def test_a_saved_model_needs_no_class(tmp_path):
    X, y = make_smooth_table(300, REGRESSION)
    model = xptree.RandomForestRegressor(3, criterion=LogVariance(), max_depth=3).fit(X, y)
    model.save(path := tmp_path / "model.xptree")
    program = f"import xptree; print(xptree.load({str(path)!r}).predict({X[:3].tolist()}).tolist())"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == str(model.predict(X[:3]).tolist())
    loaded = xptree.load(path)
    loaded.save(path)
    assert_same_model(pickle.loads(pickle.dumps(xptree.load(path))), model)
    assert "LogVariance = " in xptree.export_graphviz(loaded.estimators_[0])
    with pytest.raises(ValueError, match=r"set_params\(criterion=LogVariance\(\)\)"):
        loaded.fit(X, y)
    loaded.set_params(criterion=LogVariance()).fit(X, y)


def test_pickles_and_searches_keep_the_criterion():
    X, y = make_smooth_table(200)
    grid = {"criterion": ["gini", WeightedTsallis()]}
    search = GridSearchCV(DecisionTreeClassifier(max_depth=2), grid, cv=2, error_score="raise").fit(X, y)
    assert search.cv_results_["mean_test_score"].min() > 0.5
    model = DecisionTreeClassifier(criterion=WeightedTsallis()).fit(X, y)
    assert_same_model(pickle.loads(pickle.dumps(model)).fit(X, y), model)


def test_exports_show_the_criterion_and_predict_the_same():
    X, y, _, categorical = make_edge_case_table(400, 3, categories=True)
    model = xptree.ID3Classifier(criterion=Oscillating(), categorical_features=categorical).fit(X, y)
    assert (model.tree_.native.impurity < 0).any()
    assert "Oscillating = -" in xptree.export_graphviz(model)
    model.set_params(criterion=WeightedTsallis()).fit(X, y)
    assert model.tree_.native.n_children.max() > 2
    assert_array_equal(xptree.to_sklearn(model).predict(X), model.predict(X))
