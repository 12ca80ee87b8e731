"""The converted estimators predict as the model does, and other tools read them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale

import xptree
from support.executables import find_program
from support.mixed import KINDS, get_fitted_model, make_boundary_rows, make_mixed_table, predict_values
from xptree import to_sklearn


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_and_column(kind):
    model = get_fitted_model(kind)
    X, converted = make_boundary_rows(model), to_sklearn(model)
    # The probes beside a threshold round to its float32 value, so they move further away.
    X["number"] = X["number"].clip(-9, 9) * np.random.default_rng(0).choice([1 - 1e-6, 1 + 1e-6], len(X))
    X = pd.concat([X, make_mixed_table(300)[0]], ignore_index=True)
    if kind in ("ID3Classifier", "C45Classifier"):
        with pytest.raises(ValueError, match="routes those fractionally"):
            converted.predict(X)
        X = X[~np.isnan(model.schema_.read(X)).any(axis=1)]
    assert_allclose(predict_values(converted, X), predict_values(model, X), rtol=1e-14)
    assert_array_equal(converted.predict(X), model.predict(X))


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "RandomForestRegressor", "ExtraTreesClassifier"])
def test_numeric_features_need_no_pipeline(kind):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X = X.astype(np.float32).mask(np.random.default_rng(0).random(X.shape) < 0.1)
    model = getattr(xptree, kind)(kernels="portable", **KINDS[kind]).fit(X, y)
    converted = to_sklearn(model)
    assert (type(converted).__name__, list(converted.feature_names_in_)) == (kind, list(X))
    assert_allclose(predict_values(converted, X), predict_values(model, X), rtol=1e-14)
    assert_array_equal(converted.apply(X), model.apply(X))
    assert_allclose(converted.feature_importances_, model.feature_importances_, atol=1e-12)


@pytest.mark.parametrize(
    "kind", ["RandomForestClassifier", "DecisionTreeRegressor", "C45Classifier", "ID3Classifier"]
)
def test_shap_values_sum_to_the_prediction(kind):
    shap, model = pytest.importorskip("shap"), get_fitted_model(kind)
    X, pipeline = make_mixed_table(30, missing=0)[0], to_sklearn(model)
    assert isinstance(pipeline, Pipeline)
    explainer = shap.TreeExplainer(pipeline[-1])
    total = explainer.expected_value + explainer.shap_values(pipeline[0].transform(X)).sum(axis=1)
    assert_allclose(total, predict_values(model, X), atol=1e-9)


def test_dtreeviz_renders_the_converted_tree():
    dtreeviz, _ = pytest.importorskip("dtreeviz"), find_program("dot")
    X, y = load_iris(return_X_y=True)
    converted = to_sklearn(xptree.DecisionTreeClassifier(max_depth=1, kernels="portable").fit(X, y))
    view = dtreeviz.model(converted, X, y, feature_names=list("abcd"), class_names=list("xyz"))
    assert "<svg" in view.view().svg()
    assert "c < 2.45" in view.explain_prediction_path(X[0])


@pytest.mark.parametrize(
    ("model", "criterion"),
    [
        (xptree.DecisionTreeClassifier(), "gini"),
        (xptree.DecisionTreeClassifier(criterion="log_loss"), "entropy"),
        (xptree.DecisionTreeRegressor(), "squared_error"),
        (xptree.ExtraTreeRegressor(criterion="poisson"), "poisson"),
        (xptree.ID3Classifier(), "entropy"),
        (xptree.C45Classifier(), "entropy"),
    ],
)
def test_exports_name_the_fitted_criterion(model, criterion):
    model.set_params(kernels="portable").fit(*load_iris(return_X_y=True))
    converted = to_sklearn(model)
    assert (converted[-1] if isinstance(converted, Pipeline) else converted).criterion == criterion
    assert f"{criterion} = " in xptree.export_graphviz(model)


def test_value_equal_to_a_decimal_threshold_goes_left():
    model = xptree.DecisionTreeClassifier().fit([[0.0], [0.2]], ["left", "right"])
    assert to_sklearn(model).predict([[0.1], [0.1000001]]).tolist() == ["left", "right"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("load", [load_iris, load_breast_cancer])
@pytest.mark.parametrize("kind", ["C45Classifier", "RandomForestClassifier", "ExtraTreesRegressor"])
def test_predictions_match_on_the_training_data(kind, load, dtype):
    X, y = load(return_X_y=True)
    options = {} if kind == "C45Classifier" else {"n_estimators": 20, "random_state": 0}
    model = getattr(xptree, kind)(**options).fit(X := X.astype(dtype), y)
    assert_allclose(predict_values(to_sklearn(model), X), predict_values(model, X), rtol=1e-14)


@pytest.mark.parametrize(
    "values",
    [
        1 + np.arange(6) * 2.0**-23,
        1 + np.arange(6) * 2.0**-23 + 1e-9,
        2**24 + 2.0 * np.arange(6),
        2**24 + 4.0 * np.arange(6) + 3,
        np.arange(6) * 2.0**-149,
    ],
)
@pytest.mark.parametrize(
    "estimator", [xptree.DecisionTreeClassifier, partial(xptree.C45Classifier, min_samples_leaf=1)]
)
def test_adjacent_float32_values_stay_separated(values, estimator):
    X, y = np.repeat(values, 4)[:, None], np.repeat(np.arange(6), 4)
    model = estimator().fit(X, y)
    assert_array_equal(to_sklearn(model).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "values", [[1.0, 1 + 1e-9], [1_700_000_000, 1_700_000_001], [1e-60, 2e-60], [1e50, 3e50]]
)
@pytest.mark.parametrize("estimator", [xptree.DecisionTreeRegressor, xptree.RandomForestRegressor])
def test_split_that_float32_cannot_express_is_rejected(values, estimator, backend, tmp_path):
    X = np.tile(np.array(values, float), 10)[:, None]
    model = backend.fit(estimator(random_state=0), X, np.tile([0.0, 1.0], 10))
    model.save(tmp_path / "model")
    for candidate in model, xptree.load(tmp_path / "model"):
        with pytest.raises(ValueError, match="float32, which cannot express the split of 'feature_0'"):
            to_sklearn(candidate)
    assert type(to_sklearn(model, strict=False)).__name__ == estimator.__name__


def test_random_thresholds_that_merge_in_float32_are_rejected():
    X = 1.7e9 + np.arange(200.0)[:, None]
    with pytest.raises(ValueError, match="cannot express"):
        to_sklearn(xptree.ExtraTreeRegressor(random_state=0).fit(X, np.arange(200.0)))


def test_pruned_close_split_is_accepted():
    X, y = [[0.0], [1.0], [1 + 1e-9]], [0.0, 100.0, 101.0]
    for options in {"ccp_alpha": 1.0}, {"max_leaf_nodes": 2}:
        model = xptree.DecisionTreeRegressor(**options).fit(X, y)
        assert_array_equal(to_sklearn(model).predict(X), [0.0, 100.5, 100.5])


@pytest.mark.parametrize("container", [np.asarray, csr_array])
@pytest.mark.parametrize("load", [load_diabetes, load_digits])
def test_out_of_bag_rows_on_a_grid_of_long_decimals(load, container):
    X, y = load(return_X_y=True)
    X, y = scale(X[:400]), y[:400]
    model = xptree.RandomForestRegressor(10, random_state=0).fit(container(X), y)
    assert_allclose(to_sklearn(model).predict(X), model.predict(X), rtol=1e-14)
