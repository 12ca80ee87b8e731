"""SHAP values equal their definition and the shap package's, and are the same on every backend."""

import pickle
from copy import copy
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array
from sklearn.exceptions import NotFittedError

import xptree
from support.backends import cpu_backends
from support.mixed import KINDS, get_fitted_model, make_boundary_rows, make_deep_model, predict_values
from support.shapley import compute_shapley_values
from support.tables import REGRESSION, make_edge_case_table, make_outputs, make_smooth_table
from xptree.array_ops import ArrayOps, CupyOps
from xptree.backends.shap import compute


def fit(kind, X, y, sample_weight=None, **options):
    model = getattr(xptree, kind)(kernels="portable", **options)
    seed = {"random_state": 0} if "random_state" in model.get_params() else {}
    return model.set_params(**seed).fit(X, y, sample_weight)


def predict_shap(backend, model, X):
    model = copy(model).set_params(kernels=backend.kernels)
    return backend.call(lambda rows: model.predict_shap(rows).values, X)


def assert_additive(model, X, tolerance=1e-12):
    result, expected = model.predict_shap(X), predict_values(model, X)
    expected = np.hstack(expected) if isinstance(expected, list) else expected
    assert_allclose(result.base_values + result.values.sum(axis=1), expected, rtol=0, atol=tolerance)
    return result


def assert_exact(backend, model, X, rows=slice(3)):
    """Check some `rows` against the sum over subsets, and all against the predictions and the definition."""
    result = assert_additive(model, X)
    values, base_values = compute_shapley_values(model, getattr(X, "iloc", X)[rows])
    assert_allclose(result.values[rows].reshape(values.shape), values, rtol=0, atol=1e-12)
    assert_allclose(result.base_values, base_values, rtol=0, atol=1e-12)
    assert_array_equal(predict_shap(backend, model, X), result.values)
    return result


@cpu_backends
@pytest.mark.parametrize("kind", KINDS)
def test_every_estimator_is_exact_on_every_kind_of_column(backend, kind):
    model = get_fitted_model(kind)
    result = assert_exact(backend, model, make_boundary_rows(model, 50), [0, 11, 60])
    assert result.feature_names == model.feature_names_in_.tolist()
    assert result.values.shape == (200, 8, 3)[: 2 + hasattr(model, "classes_")]


@pytest.mark.parametrize(
    ("kind", "target", "options"),
    [
        ("RandomForestClassifier", 2, {"n_estimators": 3, "max_depth": 5}),
        ("RandomForestClassifier", 6, {"n_estimators": 2, "max_leaf_nodes": 25}),
        ("DecisionTreeRegressor", REGRESSION, {"criterion": "absolute_error", "max_depth": 4}),
        ("DecisionTreeRegressor", REGRESSION, {"monotonic_cst": [-1, 1, 1] + [0] * 6, "max_depth": 4}),
        ("DecisionTreeClassifier", 2, {"monotonic_cst": [1, -1, 1] + [0] * 6, "max_depth": 4}),
        ("ID3Classifier", 3, {"max_depth": 4}),
        ("C45Classifier", 3, {"max_depth": 4, "pruning": False}),
    ],
)
def test_backends_are_exact_with_weights_missing_values_and_categories(backend, kind, target, options):
    X, y, weights, categorical = make_edge_case_table(
        240, target, missing=0.1, categories=True, weights="fractional"
    )
    model = fit(kind, X[40:], y[40:], weights[40:], categorical_features=categorical, **options)
    X[0], X[1, 7:], X[2, 2] = np.nan, 99, np.nan
    assert_exact(backend, model, X[:34])


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "ID3Classifier", "C45Classifier"])
def test_splits_on_many_categories_are_exact(backend, kind):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(150, size=600), rng.integers(3, size=600), rng.normal(size=600)])
    y = (X[:, 0] % 3 + X[:, 1] + X[:, 2] > 2).astype(int)
    options = {"category_guard": False} if kind != "C45Classifier" else {"pruning": False}
    model = fit(kind, X, y, categorical_features=[0, 1], max_depth=3, **options)
    assert model.tree_.native.n_levels.max() > 64
    X[0, 0], X[1, 0] = np.nan, 999
    assert_exact(backend, model, X[:20])


@cpu_backends
def test_column_with_several_scores_is_one_player(backend):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(40, size=900), "a": rng.normal(size=900), "b": rng.random(900)})
    y = (X["shop"] + (X["a"] > 0) + (X["b"] > 0.8)) % 3
    model = fit("RandomForestClassifier", X, y, n_estimators=2, max_depth=6, categorical_features=["shop"])
    assert len({feature for tree in model for feature in tree.tree_.native.feature if feature >= 3}) > 1
    assert assert_exact(backend, model, X[:5]).values.shape == (5, 3, 3)


@pytest.mark.parametrize(
    ("kind", "targets", "names"),
    [
        ("DecisionTreeRegressor", [REGRESSION] * 2, [0, 1]),
        ("DecisionTreeClassifier", [3, 1, 2], [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0), (2, 1)]),
    ],
)
def test_outputs_are_concatenated(backend, kind, targets, names):
    X, _ = make_smooth_table(100)
    result = assert_exact(backend, fit(kind, X, make_outputs(X, targets), max_depth=4), X[:9])
    assert result.output_names == names
    assert_array_equal(result.to_frame().sort_index(axis=1)[names[-1]], result.values[:, :, -1])


@pytest.mark.parametrize("kind", ["RandomForestClassifier", "RandomForestRegressor"])
@pytest.mark.parametrize("y", [[1, 1, 1, 1], [0, 1, 1, 1]], ids=["constant", "some stumps"])
def test_trees_without_splits_add_only_to_the_base_value(backend, kind, y):
    X = np.arange(8.0).reshape(4, 2)
    model = fit(kind, X, y, n_estimators=8)
    assert min(tree.get_n_leaves() for tree in model) == 1
    assert_exact(backend, model, X)


@cpu_backends
def test_pruned_loaded_and_selected_trees_are_exact(backend, tmp_path):
    X, y = make_smooth_table(300)
    tree, forest = (
        fit("DecisionTreeClassifier", X, y),
        fit("ExtraTreesClassifier", X[:60], y[:60], n_estimators=3),
    )
    size = len(pickle.dumps(forest))
    expected = assert_exact(backend, forest, X[:5], [0]).values
    assert len(pickle.dumps(forest)) == size
    forest.save(tmp_path / "model.xptree")
    assert_array_equal(predict_shap(backend, xptree.load(tmp_path / "model.xptree"), X[:5]), expected)
    assert_additive(tree, X[:5])
    forest.estimators_ = forest.estimators_[:2]
    for model in tree.prune(*make_smooth_table(200, seed=1)), forest, forest[1]:
        assert_exact(backend, model, X[:5], [0])


@pytest.mark.parametrize("target", [REGRESSION, 2, 4])
def test_values_match_the_shap_package(target):
    shap = pytest.importorskip("shap")
    X, y = make_smooth_table(400, target)
    X = np.column_stack([X, np.random.default_rng(0).random((400, 15), np.float32)])
    model = fit(
        "RandomForest" + ("Regressor" if target == REGRESSION else "Classifier"), X, y, n_estimators=4
    )
    expected, result = shap.TreeExplainer(xptree.to_sklearn(model))(X[:20]), model.predict_shap(X[:20])
    assert_allclose(result.values, expected.values, rtol=0, atol=1e-12)
    assert_allclose(result.to_explanation().base_values, expected.base_values, rtol=0, atol=1e-12)


def integrate_chain(tree, row, column):
    """Return a Shapley value as a fraction, for a tree that splits off a leaf to the right at each depth."""

    def multiply(polynomial, node, child):
        fraction = Fraction(tree.weight[child]) / Fraction(tree.weight[node])
        goes_right = row[tree.feature[node]] > tree.threshold[node]
        slope = (goes_right == (child > tree.first_child[node])) - fraction
        constant, slope = (slope, 0) if tree.feature[node] == column else (fraction, slope)
        return [a * constant + b * slope for a, b in zip([*polynomial, 0], [0, *polynomial], strict=True)]

    def integrate(polynomial, leaf):
        return Fraction(tree.value[leaf, 0]) * sum(term / power for power, term in enumerate(polynomial, 1))

    polynomial, node, total, is_tested = [Fraction(1)], 0, 0, False
    while tree.n_children[node]:
        is_tested, left = is_tested or tree.feature[node] == column, tree.first_child[node]
        total += integrate(multiply(polynomial, node, left + 1), left + 1) if is_tested else 0
        polynomial, node = multiply(polynomial, node, left), left
    return total + integrate(polynomial, node)


@pytest.mark.parametrize("backend", ["tuned", "emulated", "cupy-tuned"], indirect=True)
def test_depth_100_loses_no_precision(backend):
    rng = np.random.default_rng(0)
    model = fit("DecisionTreeRegressor", np.eye(101, 100), rng.normal(size=101), rng.integers(1, 50, 101))
    X = (rng.random((6, 100)) < np.array([0, 0.02, 0.1, 0.5, 0.9, 1])[:, None]).astype(float)
    tree, values = model.tree_.native, assert_additive(model, X, 1e-13).values
    assert model.get_depth() == 100
    assert_array_equal(predict_shap(backend, model, X), values)
    for row, column in (0, tree.feature[0]), (1, tree.feature[99]):
        assert values[row, column] == pytest.approx(integrate_chain(tree, X[row], column), rel=0, abs=1e-14)


@cpu_backends
def test_depth_3000_needs_no_recursion(backend):
    model, X, _ = make_deep_model()
    X[-1] = np.nan
    assert_additive(model.set_params(kernels=backend.kernels), X[-5:])


@pytest.mark.parametrize("exponent", [-1000, 490])
def test_values_scale_with_the_target(exponent):
    X, y = make_smooth_table(60, REGRESSION)
    models = [
        fit("RandomForestRegressor", X, target, n_estimators=2) for target in (y, np.ldexp(y, exponent))
    ]
    with np.errstate(all="raise"):
        small, large = (model.predict_shap(X[:9]) for model in models)
    assert_allclose(np.ldexp(large.values, -exponent), small.values, rtol=0, atol=1e-15)
    assert np.ldexp(large.base_values, -exponent) == pytest.approx(small.base_values)


def test_offset_of_the_target_costs_no_precision():
    X, y = make_smooth_table(60, 50)
    values = [fit("DecisionTreeRegressor", X, y + offset).predict_shap(X).values for offset in (0, 2.0**45)]
    assert_array_equal(*values)


def test_values_do_not_depend_on_threads_batches_or_layout(backend, monkeypatch):
    X, y = make_smooth_table(75, 3)
    model = fit("RandomForestClassifier", X, y, n_estimators=5, max_depth=3)
    expected = model.predict_shap(X).values
    for count in 1, 3, 17:
        assert_array_equal(
            predict_shap(backend, model, np.asfortranarray(X, float)[::-1][:count]), expected[::-1][:count]
        )
    monkeypatch.setattr(compute, "MIN_TASK_STEPS", 1)
    for ops_class in ArrayOps, CupyOps:
        monkeypatch.setattr(ops_class, "batch_elements", 128)
    for count in 5, 75:
        assert_array_equal(predict_shap(backend, model.set_params(n_jobs=3), X[:count]), expected[:count])


@cpu_backends
@pytest.mark.parametrize("convert", [csr_array, csc_array])
def test_sparse_input_equals_dense(backend, convert):
    X, y = make_smooth_table(100)
    X[X < 0.5] = 0
    model = fit("DecisionTreeClassifier", convert(X), y).set_params(kernels=backend.kernels)
    assert_array_equal(assert_additive(model, convert(X)).values, model.predict_shap(X).values)


def test_base_values_are_on_the_device_of_the_values(backend):
    X, y = make_smooth_table(40, 3)
    model = fit("DecisionTreeClassifier", X, y, max_depth=2).set_params(kernels=backend.kernels)
    assert_allclose(backend.call(lambda rows: model.predict_shap(rows).base_values, X), np.bincount(y) / 40)
    assert_array_equal(
        model.predict_shap(backend.move_input(X)).to_frame(1), model.predict_shap(X).values[..., 1]
    )


@pytest.mark.parametrize("kind", ["RandomForestRegressor", "C45Classifier"])
def test_dask_frame_gives_lazy_values(kind):
    dask = pytest.importorskip("dask")
    from support.clusters import make_dask_frame

    model = get_fitted_model(kind)
    X = make_boundary_rows(model, 10).set_axis(range(100, 140))
    expected = model.predict_shap(X)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed eagerly")):
        result = model.predict_shap(make_dask_frame([X[:7], X[:0], X[7:]]))
    assert_array_equal(result.base_values, expected.base_values)
    assert_array_equal(result.values.compute(scheduler="sync"), expected.values)
    with dask.config.set(scheduler="sync"):
        pd.testing.assert_frame_equal(result.to_frame(), expected.to_frame())


def test_dask_array_keeps_its_chunks():
    pytest.importorskip("dask")
    from support.clusters import make_uneven_chunks

    X, y = make_smooth_table(30, 3)
    model = fit("DecisionTreeClassifier", X, y)
    values = model.predict_shap(make_uneven_chunks(X).rechunk({1: 2})).values
    assert values.chunks == ((10, 0, 1, 19), (5,), (3,))
    assert_array_equal(values.compute(scheduler="sync"), model.predict_shap(X).values)


def test_frame_has_the_index_and_a_column_per_class_and_feature():
    X = pd.DataFrame({"a": [0, 0, 1, 1], "b": ["u", "v", "u", "v"]}, index=list("wxyz"))
    result = fit("DecisionTreeClassifier", X, ["no", "no", "no", "yes"]).predict_shap(X[["b", "a"]])
    expected = pd.DataFrame({"a": [-1, -3, 1, 3], "b": [-1, 1, -3, 3]}, X.index) / 8
    pd.testing.assert_frame_equal(result.to_frame("yes"), expected)
    pd.testing.assert_frame_equal(result.to_frame()["no"], -expected)
    assert repr(result) == "ShapValues(shape=(4, 2, 2), output_names=['no', 'yes'])"
    with pytest.raises(ValueError, match=r"one of output_names, \['no', 'yes'\]; got 1"):
        result.to_frame(1)


def test_explanation_shows_the_original_values_in_plots():
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    model = get_fitted_model("RandomForestClassifier")
    X = make_boundary_rows(model, 10)
    X.loc[0, ["number", "size", "shop", "when"]] = 0.25, "XL", np.nan, pd.Timestamp("2020-01-02 03:04")
    result = model.predict_shap(X)
    X.loc[0, "size"] = "S"
    explanation = result.to_explanation("<mid>")
    assert_array_equal(explanation.values, result.to_explanation()[:, :, "<mid>"].values)
    pyplot.switch_backend("agg")
    labels = [
        label.get_text() for label in shap.plots.waterfall(explanation[0], show=False).get_yticklabels()
    ]
    pyplot.close("all")
    assert {"0.25 = number", "XL = size", "nan = shop", "2020-01-02 03:04:00 = when"} <= set(labels)


def test_verbose_counts_every_row(capsys):
    X, y = make_smooth_table(50)
    model = fit("DecisionTreeClassifier", X, y)
    model.predict_shap(X)
    assert not capsys.readouterr().err
    model.set_params(verbose=1).predict_shap(X[:37])
    assert "37/37" in capsys.readouterr().err


def test_invalid_input_is_rejected():
    with pytest.raises(NotFittedError):
        xptree.RandomForestClassifier().predict_shap([[1.0]])
    with pytest.raises(ValueError, match="X has 1 features, but DecisionTreeClassifier is expecting 5"):
        fit("DecisionTreeClassifier", *make_smooth_table(20)).predict_shap([[1.0]])
