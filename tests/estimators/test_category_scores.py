"""Columns of more than 16 categories, which trees split by out-of-fold target means."""

import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

import xptree
from support.equality import assert_same_model
from support.mixed import predict_values
from support.shops import TASKS, make_names, make_shop_codes, make_shop_frame
from support.tables import make_smooth_table
from xptree.estimators.category_scores import append_scores, fit_scores
from xptree.estimators.fit_inputs import read_fit_inputs
from xptree.growth.target_encoding import TargetEncoder


def create_model(kind, task="regression", **options):
    suffix = "Regressor" if task in ("regression", "outputs") else "Classifier"
    defaults = {"kernels": "portable", "random_state": 0, "max_depth": 6}
    if kind in ("RandomForest", "ExtraTrees"):
        defaults["n_estimators"] = 8
    return getattr(xptree, kind + suffix)(**defaults | options)


def encode(X, y, weights=None):
    return append_scores(fit_scores(read_fit_inputs(X, y, weights, "from_dtype", None, False))).table


@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_are_shrunk_standardized_means(is_weighted):
    X, y = make_shop_frame(500)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y)) if is_weighted else np.ones(len(y))
    schema = encode(X, y, weights).schema
    (scores,) = schema.scores
    centered = y - np.average(y, weights=weights)
    standardized = centered / np.sqrt(np.average(centered**2, weights=weights))
    sums = pd.DataFrame({"y": weights * standardized, "weight": weights}).groupby(X["shop"]).sum()
    expected = 10_000 * sums["y"] / (sums["weight"] + scores.shrinkage * np.average(weights, weights=weights))
    assert_allclose(scores.values, expected[list(schema.columns[0].levels)], atol=0.51)


def test_training_score_omits_the_target_of_its_row():
    X, y = make_shop_frame(2000)
    row, changed = X["shop"].first_valid_index(), y.copy()
    changed[row] += 3
    differences = np.abs(encode(X, changed).values[:, -1] - encode(X, y).values[:, -1])
    # The row still has a small part in the overall mean and variance.
    assert differences[row] < 100
    assert differences[X["shop"] == X["shop"][row]].max() > 500


@pytest.mark.parametrize("task", TASKS)
def test_every_kind_of_target_is_learned(task):
    (X, y), (X_test, y_test) = make_shop_frame(1500, task), make_shop_frame(500, task, seed=1)
    model = create_model("RandomForest", task).fit(X, y)
    assert len(model.schema_.scores) == {"multiclass": 4, "outputs": 2, "many classes": 16}.get(task, 1)
    assert model.score(X_test, y_test) > 0.75
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[0] > 0.7
    assert_array_equal(model.predict(X_test[3:4]), model.predict(X_test)[3:4])


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [("RandomForest", "regression", {"n_estimators": 2, "oob_score": True}), ("DecisionTree", "binary", {})],
)
@pytest.mark.filterwarnings("ignore:Some rows are in every")
def test_every_backend_fits_the_same_model(backend, kind, task, options):
    X, y = make_shop_codes(240, task)
    weights = np.random.default_rng(0).choice([0, 0.3, 1.7], len(y)) if options else None
    model = create_model(kind, task, categorical_features=[0], max_depth=2, **options)
    expected, actual = clone(model).fit(X, y, weights), backend.fit(model, X, y, weights)
    assert expected.schema_.scores
    assert actual.schema_ == expected.schema_
    assert_same_model(actual, expected)
    assert getattr(actual, "oob_score_", 0) == pytest.approx(getattr(expected, "oob_score_", 0))
    assert_array_equal(backend.call(actual.predict, X), expected.predict(X))


def test_groups_of_trees_give_one_model_under_any_schedule(monkeypatch):
    X, y = make_shop_frame(3000)
    model = create_model("RandomForest", n_estimators=40, max_depth=2, kernels="tuned")
    expected = clone(model).set_params(n_jobs=1).fit(X, y)
    assert_same_model(model.set_params(n_jobs=4).fit(X, y), expected)
    monkeypatch.setattr("xptree.estimators.category_scores.MAX_CONCURRENT_ELEMENTS", 1)
    assert_same_model(model.fit(X, y), expected)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize(
    ("thread_count", "max_tables", "expected"), [(1, 9, 2), (2, 9, 3), (2, 1, 1), (4, 2, 2)]
)
def test_matrix_of_a_group_is_freed_after_its_trees(monkeypatch, kernels, thread_count, max_tables, expected):
    append, matrices, live_counts = TargetEncoder.append_scores, [], []

    def append_and_count(*arguments):
        table = append(*arguments)
        matrices.append(weakref.ref(table.values))
        live_counts.append(sum(matrix() is not None for matrix in matrices))
        return table

    monkeypatch.setattr(TargetEncoder, "append_scores", append_and_count)
    monkeypatch.setattr("xptree.estimators.base_forest.count_concurrent_groups", lambda _: max_tables)
    model = create_model("RandomForest", n_estimators=40, max_depth=2, kernels=kernels, n_jobs=thread_count)
    model.fit(*make_shop_frame(3000))
    assert len(matrices) == 6
    assert max(live_counts) <= expected


@pytest.mark.parametrize("splitter", ["best", "hist", "random"])
def test_tuned_groups_bin_only_their_scores_and_equal_the_portable_model(monkeypatch, splitter):
    from xptree.backends.numba.binned_data import BinnedData

    compute_codes, feature_counts = BinnedData._compute_codes, []

    def compute_and_count(binned, feature_indices, thread_pool):
        feature_counts.append(len(feature_indices))
        compute_codes(binned, feature_indices, thread_pool)

    monkeypatch.setattr(BinnedData, "_compute_codes", compute_and_count)
    (X, y), rng = make_shop_frame(1000), np.random.default_rng(0)
    X = X[["shop"]].assign(
        ranked=y.round(), estimated=rng.normal(y).clip(0), color=rng.choice([*"rgb"], len(y))
    )
    model = create_model("RandomForest", n_estimators=20, splitter=splitter, max_features=2, n_jobs=2)
    assert_same_model(clone(model).set_params(kernels="tuned").fit(X, y), model.fit(X, y))
    assert feature_counts == [4, 1, 1, 1, 1, 1]


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "ExtraTrees", "ID3"])
@pytest.mark.parametrize("name_count", [30, 300, 600])
def test_uninformative_column_changes_nothing(kind, name_count):
    X, y = make_smooth_table(600)
    X, model = pd.DataFrame(X).add_prefix("x"), create_model(kind, "binary")
    with_names = clone(model).fit(X.assign(name=make_names(len(y), name_count)), y)
    assert_same_model(with_names, model.fit(X, y))
    assert with_names.feature_importances_[-1] == 0
    assert not with_names.schema_.columns[-1].levels


def test_repeated_names_that_lack_a_rare_class_are_not_significant():
    names = [f"name {row // 2 if row < 200 else row}" for row in range(2000)]
    y = np.arange(2000) >= 1980
    assert create_model("DecisionTree", "binary").fit(pd.DataFrame({"name": names}), y).get_n_leaves() == 1


def test_id3_has_a_branch_per_id_only_without_category_guard():
    X, y = pd.DataFrame({"id": make_names(100, 100)}), np.arange(100) % 2
    assert create_model("ID3", "binary").fit(X, y).get_n_leaves() == 1
    assert create_model("ID3", "binary", category_guard=False).fit(X, y).get_n_leaves() == 100


@pytest.mark.parametrize(("category_count", "guard"), [(16, True), (17, False), (17, True)])
def test_subset_search_is_kept_up_to_16_categories_or_without_category_guard(category_count, guard):
    codes = np.arange(340) % category_count
    model = create_model("DecisionTree", categorical_features="all", category_guard=guard)
    tree = model.fit(codes[:, None], codes % 3).tree_.native
    assert tree.n_levels[0] == (0 if guard and category_count > 16 else category_count)


def test_free_text_keeps_only_its_repeated_values():
    X, y = make_shop_frame(1000)
    X.loc[400:, "shop"] = make_names(600, 600)
    model = create_model("DecisionTree").fit(X, y)
    assert all(category.startswith("caf") for category in model.schema_.columns[0].levels)
    assert model.score(X[:400], y[:400]) > 0.6


def test_unseen_category_is_missing():
    X, y = make_shop_frame(500)
    model = create_model("RandomForest").fit(X, y)
    assert_array_equal(model.predict(X.assign(shop="new")), model.predict(X.assign(shop=None)))


def test_zero_weight_equals_removing_the_row():
    X, y = make_shop_frame(600)
    is_kept, model = np.arange(600) % 3 > 0, create_model("DecisionTree")
    assert_same_model(clone(model).fit(X, y, is_kept * 1.0), model.fit(X[is_kept], y[is_kept]))


def test_scores_ignore_the_scale_of_the_target_and_one_outlier():
    X, y = make_shop_frame(1000)
    expected = encode(X, y).schema.scores[0].values
    for target in y * 1e-9, y + 1e9, y * 1e149:
        assert_allclose(encode(X, target).schema.scores[0].values, expected, atol=1)
    y[0] = 1e12
    assert (
        np.median(
            np.abs(encode(X, y).schema.scores[0].values.argsort().argsort() - expected.argsort().argsort())
        )
        < 3
    )


@pytest.mark.filterwarnings("ignore:Some rows are in every")
def test_oob_score_is_at_chance_on_random_labels_even_if_the_column_is_used(monkeypatch):
    monkeypatch.setattr("xptree.growth.target_encoding.MIN_Z_SCORE", 0)
    X = pd.DataFrame({"name": make_names(3000, 600)})
    y = np.random.default_rng(2).integers(2, size=3000)
    model = create_model("RandomForest", "binary", n_estimators=12, oob_score=True).fit(X, y)
    assert model.feature_importances_[0] == 1
    assert model.oob_score_ == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("ignore:Some rows are in every")
@pytest.mark.parametrize("weights", [None, np.arange(400) % 4 / 2], ids=["unweighted", "weighted"])
def test_oob_results_estimate_held_out_ones(weights, tmp_path):
    (X, y), (X_test, y_test) = make_shop_frame(400), make_shop_frame(2000, seed=1)
    model = create_model("RandomForest", n_estimators=15, oob_score=True).fit(X, y, weights)
    assert model.oob_score_ == pytest.approx(model.score(X_test, y_test), abs=0.1)
    importances = model.oob_permutation_importance(X, y)
    assert importances[0] > 1 > importances[1] > 0
    model.save(tmp_path / "model")
    assert_array_equal(xptree.load(tmp_path / "model").oob_permutation_importance(X, y), importances)
    with pytest.raises(ValueError, match="X differs"):
        model.oob_permutation_importance(X.assign(shop=X["shop"].to_numpy()[::-1]), y)


@pytest.mark.filterwarnings("ignore:Some rows are in every")
def test_warm_start_equals_one_larger_fit():
    X, y = make_shop_frame(400)
    expected = create_model("RandomForest", oob_score=True, quantiles=True)
    actual = clone(expected).set_params(n_estimators=3, warm_start=True).fit(X, y)
    assert_same_model(actual.set_params(n_estimators=8).fit(X, y), expected.fit(X, y))
    assert_allclose(actual.oob_prediction_, expected.oob_prediction_)
    medians = actual.predict_quantiles(X, 0.5)
    assert_array_equal(medians, expected.predict_quantiles(X, 0.5))
    assert r2_score(y, medians) > 0.8


def test_trees_with_different_scores_can_share_a_forest():
    X, y = make_shop_frame(600)
    forests = [
        create_model("RandomForest", n_estimators=2, category_guard=guard).fit(X, target)
        for guard, target in [(True, y), (True, y**2), (False, y)]
    ]
    predictions = [forest.predict(X) for forest in forests]
    warm = clone(forests[0]).fit(X, y).set_params(warm_start=True, n_estimators=4).fit(X, y**2)
    assert_allclose(np.mean([tree.predict(X) for tree in warm[:2]], axis=0), predictions[0])
    forests[0].estimators_ = [tree for forest in forests for tree in forest]
    assert len(forests[0].schema_.scores) == 2
    assert_allclose(forests[0].predict(X), np.mean(predictions, axis=0))


@pytest.mark.parametrize(
    "options",
    [{"splitter": "hist"}, {"monotonic_cst": {"number": 1}}, {"ccp_alpha": "cv"}, {"max_leaf_nodes": 9}],
)
def test_growth_options_apply(options):
    X, y = make_shop_frame(800)
    assert create_model("DecisionTree", **options).fit(X, y).score(*make_shop_frame(500, seed=1)) > 0.7


def test_files_and_pickles_predict_the_same(tmp_path):
    X, y = make_shop_frame(400, "multiclass")
    model = create_model("RandomForest", "multiclass").fit(X, y)
    model.save(tmp_path / "model")
    for loaded in xptree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert loaded.schema_ == model.schema_
        assert_array_equal(predict_values(loaded, X), predict_values(model, X))


def test_tree_view_shows_a_score_as_a_categorical_split_of_its_column():
    X, y = make_shop_frame(400, "multiclass")
    model = create_model("DecisionTree", "multiclass").fit(X, y)
    view = model.tree_
    assert (view.feature[0], view.split_kind[0], view.feature.max()) == (0, 1, 1)
    assert_array_equal(np.isnan(view.threshold), view.feature == 0)
    assert_array_equal(view.compute_feature_importances(), model.feature_importances_)
    assert_array_equal(view.apply(X), model.apply(X))
