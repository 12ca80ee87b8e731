"""A model stores no values of a column that no split uses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xptree

ROW_COUNT = 200
X = pd.DataFrame(
    {
        "plan": np.repeat(["monthly", "yearly"], ROW_COUNT // 2),
        "customer": [f"secret-{row // 2}" for row in range(ROW_COUNT)],
        "constant": 1.5,
        "day": pd.Timestamp("2020-01-01"),
        "tier": pd.Categorical([7] * ROW_COUNT, ordered=True),
    }
)
y = np.repeat([0, 1], ROW_COUNT // 2)
NOISY_Y = np.where(np.random.default_rng(0).random(ROW_COUNT // 2).repeat(2) < 0.04, 1 - y, y)


def fit_full_tree():
    model = xptree.DecisionTreeClassifier().fit(X, NOISY_Y)
    assert len(model.schema_.columns[1].levels) == ROW_COUNT // 2
    return model


def fit_mixed_forest():
    """Return a forest in which some stumps split on "customer", and its stumps that split on "plan"."""
    forest = xptree.RandomForestClassifier(12, max_depth=1, max_features=1, random_state=0).fit(X, y)
    assert len(forest.schema_.columns[1].levels) == ROW_COUNT // 2
    return forest, [tree for tree in forest.estimators_ if tree.tree_.feature[0] == 0]


def fit_forest_subset():
    forest, forest.estimators_ = fit_mixed_forest()
    return forest


MODELS = {
    "tree": lambda: xptree.DecisionTreeClassifier().fit(X, y),
    "c45": lambda: xptree.C45Classifier().fit(X, y),
    "forest": lambda: xptree.RandomForestClassifier(3, max_features=None, random_state=0).fit(X, y),
    "ccp_alpha": lambda: xptree.DecisionTreeClassifier(ccp_alpha=0.2).fit(X, NOISY_Y),
    "prune": lambda: fit_full_tree().prune(X, y),
    "sub-estimator": lambda: fit_mixed_forest()[1][0],
    "assigned estimators": fit_forest_subset,
}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]()


def test_serialized_models_omit_unused_categories(model, tmp_path):
    model.save(tmp_path / "model")
    serialized_forms = [
        (tmp_path / "model").read_bytes(),
        pickle.dumps(model),
        pickle.dumps(xptree.to_sklearn(model)),
    ]
    serialized_forms += [
        text.encode() for text in (repr(model.schema_), model.describe().html, xptree.export_sql(model))
    ]
    assert all(b"monthly" in serialized or b"yearly" in serialized for serialized in serialized_forms)
    assert not any(b"secret" in serialized for serialized in serialized_forms)


def test_onnx_graph_keeps_inputs_and_omits_unused_categories(model):
    pytest.importorskip("onnx")
    graph = xptree.to_onnx(model).SerializeToString()
    assert b"secret" not in graph
    inputs = {name: X[name].to_numpy(object) for name in ("customer", "plan")}
    inputs |= {
        "constant": np.ones(ROW_COUNT),
        "tier": np.ones(ROW_COUNT),
        "day": np.zeros(ROW_COUNT, np.int64),
    }
    assert_array_equal(
        pytest.importorskip("onnxruntime").InferenceSession(graph).run(["label"], inputs)[0], y
    )


def test_predict_requires_only_used_columns(model):
    for table in X, X[["plan"]], X.to_numpy():
        assert_array_equal(model.predict(table), y)
        assert_array_equal(model.predict(table[:1]), y[:1])
    assert_array_equal(xptree.to_sklearn(model).predict(X[["plan"]]), y)
    with pytest.raises(ValueError, match="yet now missing:\n- plan"):
        model.predict(X.drop(columns="plan"))


def test_predict_on_numeric_frame_requires_only_used_columns():
    numbers = pd.DataFrame({"unused": 0.0, "used": y * 1.0})
    assert_array_equal(xptree.DecisionTreeClassifier().fit(numbers, y).predict(numbers[["used"]]), y)


def test_warm_start_restores_categories_used_by_new_trees():
    options = {"max_depth": 1, "max_features": 1}
    first_trees = (
        xptree.RandomForestClassifier(1, random_state=seed, warm_start=True, **options) for seed in range(20)
    )
    forest = next(forest for forest in first_trees if not forest.fit(X, y).schema_.columns[1].is_used)
    expected = xptree.RandomForestClassifier(12, random_state=forest.random_state, **options).fit(X, y)
    assert forest.set_params(n_estimators=12).fit(X, y).schema_ == expected.schema_
    assert_array_equal(forest.predict_proba(X), expected.predict_proba(X))


def test_assigning_estimators_with_different_categories_raises():
    forest = MODELS["forest"]()
    sub_estimators = [
        xptree.DecisionTreeClassifier().fit(table, NOISY_Y)
        for table in (X, X.assign(customer=X.customer + "!"))
    ]
    with pytest.raises(ValueError, match="different categories of column 'customer'"):
        forest.estimators_ = sub_estimators


@pytest.mark.parametrize("options", [{"ccp_alpha": 0.05}, {"max_leaf_nodes": 3}])
def test_schema_keeps_only_thresholds_of_remaining_splits(options):
    times = pd.DataFrame({"time": pd.date_range("2020", periods=ROW_COUNT, freq="h")})
    forest = xptree.RandomForestClassifier(4, random_state=0, **options).fit(times, NOISY_Y)
    thresholds = np.concatenate([tree.tree_.threshold[tree.tree_.feature == 0] for tree in forest])
    assert_array_equal(forest.schema_.columns[0].cuts.astype(float), np.unique(thresholds))
    assert forest.score(times, y) > 0.9
