"""A fit on a cluster gives the one-machine model, to the last bit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

pytest.importorskip("dask.distributed")

import dask.array as da

import xptree
from support.clusters import make_dask_frame, make_uneven_chunks, set_gather_limit
from support.equality import assert_same_model
from support.tables import COUNTS, REGRESSION, make_edge_case_table, make_smooth_outputs, make_smooth_table
from xptree.distributed import reduction
from xptree.estimators import dask as cluster

pytestmark = pytest.mark.usefixtures("client")

Classifier, Regressor = xptree.DecisionTreeClassifier, xptree.DecisionTreeRegressor
GATHER_LIMIT = "120 kB"
"""About 400 rows of these tables, so that the top levels are distributed and workers grow the rest."""

CASES = {
    "gini": (Classifier(), 2, None),
    "entropy, classes": (Classifier(criterion="entropy", min_samples_leaf=30), 5, "zero"),
    "class weights": (Classifier(class_weight="balanced", min_weight_fraction_leaf=0.02), 3, "fractional"),
    "gain ratio": (Classifier(criterion="gain_ratio", max_depth=4), 3, None),
    "best first": (Classifier(max_leaf_nodes=6, max_features=1, random_state=3), 2, None),
    "squared error": (Regressor(min_impurity_decrease=0.01), REGRESSION, "integer"),
    "poisson": (Regressor(criterion="poisson", max_depth=3, min_samples_leaf=5), COUNTS, "fractional"),
    "hist": (Classifier(splitter="hist", max_bins=20, max_depth=4), 2, "integer"),
    "uniform": (Regressor(splitter="hist", binning="uniform", max_depth=2), REGRESSION, None),
    "ID3": (xptree.ID3Classifier(), 3, None),
    "extra trees": (xptree.ExtraTreesRegressor(2, max_depth=3, random_state=0), REGRESSION, None),
    "forest": (
        xptree.RandomForestClassifier(3, class_weight="balanced_subsample", random_state=0),
        3,
        "zero",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_distributed_nodes_split_as_on_one_machine(case):
    model, target, weights = CASES[case]
    X, y, weights, categorical = make_edge_case_table(
        1500, target, missing=0.1, categories=True, weights=weights
    )
    model = clone(model).set_params(categorical_features=categorical, kernels="portable")
    with set_gather_limit(GATHER_LIMIT):
        actual = clone(model).fit(make_uneven_chunks(X), da.from_array(y, chunks=700), weights)
    assert actual.fit_profile_.to_dict()["search"][0] > 0
    assert_same_model(actual, model.fit(X, y, weights))
    assert actual.schema_ == model.schema_


@pytest.mark.parametrize("target", [2, REGRESSION])
def test_live_bins_of_noise_are_subdivided_by_the_compiled_kernels(target, monkeypatch):
    monkeypatch.setattr(reduction, "MAX_GATHERED_SUMS", 256)
    X, y, *_ = make_edge_case_table(20_000, target, signal=0.0, missing=0.05, dtype=np.float32)
    X[:40, 0], X[40:80, 0], X[80:120, 0] = np.inf, -np.inf, -0.0
    model = (Regressor if target == REGRESSION else Classifier)(max_depth=3, kernels="tuned")
    with set_gather_limit(1):
        actual = clone(model).fit(make_uneven_chunks(X), y)
    assert_same_model(actual, model.fit(X, y))


@pytest.mark.parametrize("case", ["gini", "gain ratio", "squared error", "hist", "ID3", "best first"])
def test_replicas_grow_one_tree_together(case, monkeypatch):
    monkeypatch.setattr(cluster, "MIN_PARALLEL_ELEMENTS", 0)
    model, target, weights = CASES[case]
    X, y, weights, categorical = make_edge_case_table(
        1500, target, missing=0.1, categories=True, weights=weights
    )
    model = clone(model).set_params(categorical_features=categorical, kernels="portable")
    actual = clone(model).fit(make_uneven_chunks(X), y, weights)
    assert_same_model(actual, model.fit(X, y, weights))
    assert actual.fit_profile_.to_dict()["finished_rows"].any() == (case != "best first")


@pytest.mark.parametrize(
    "y", [np.zeros(200), np.arange(200) % 2, np.arange(200) > 20], ids=["leaf", "chain", "stump"]
)
def test_replicas_grow_a_tree_that_cannot_be_balanced(y, monkeypatch):
    monkeypatch.setattr(cluster, "MIN_PARALLEL_ELEMENTS", 0)
    X, model = np.arange(200.0)[:, None], Classifier(kernels="tuned")
    assert_same_model(clone(model).fit(make_uneven_chunks(X), y), model.fit(X, y))


def test_a_strong_signal_leaves_few_values_live():
    X, y = make_smooth_table(50_000)
    with set_gather_limit(1):
        model = Classifier(max_depth=1, kernels="portable").fit(da.from_array(X, chunks=(25_000, 2)), y)
    assert 0 < model.fit_profile_.to_dict()["live_share"][0] < 0.02


def test_partitions_of_unknown_size():
    X, y = make_smooth_table(900)
    lazy, kept = da.from_array(X, chunks=(200, 5)), X[:, 0] > -1
    with set_gather_limit("50 kB"):
        actual = Classifier().fit(lazy[lazy[:, 0] > -1], da.from_array(y, chunks=200)[lazy[:, 0] > -1])
    assert_same_model(actual, Classifier().fit(X[kept], y[kept]))


def make_raw_frame(n_rows=900):
    """Sorted so that no partition has all categories, or determines the kind of every column."""
    rng, late = np.random.default_rng(0), np.arange(n_rows) >= 2 * n_rows // 3
    town, number = np.sort(rng.integers(40, size=n_rows)), rng.integers(-50, 50, n_rows)
    frame = pd.DataFrame(
        {
            "town": [None if i % 11 == 0 else f" town {39 - code}" for i, code in enumerate(town)],
            "doors": np.where(late & (number > 20), "5more", (number % 3).astype(str)),
            "numeric_text": np.where(late, "NA", (number / 4).astype(str)),
            "late": np.where(late, rng.normal(size=n_rows), np.nan),
            "never": np.nan,
            "stamp": pd.to_datetime(rng.integers(10**18, 10**18 + 10**17, n_rows)).where(number != 0),
            "day": (np.datetime64("2020-01-01") + rng.integers(300, size=n_rows)).astype(str),
            "serial": np.where(late, rng.integers(2**62, size=n_rows), number),
            "count": pd.array(np.where(number > 40, None, number), "Int64"),
            "size": pd.Categorical.from_codes(number % 3, ["S", "M", "L"], ordered=True),
            "flag": number % 2 == 0,
        }
    )
    score = (
        town % 3 + (frame["stamp"].dt.year > 2003) + (frame["day"] > "2020-05") + (frame["serial"] > 2**61)
    )
    return frame, pd.Series(np.where(score + number / 30 + rng.normal(size=n_rows) > 2, "yes", "no"))


def split_frame(data):
    return make_dask_frame([data.iloc[:300], data.iloc[:0], data.iloc[300:600], data.iloc[600:]])


@pytest.mark.parametrize("limit", ["100 kB", "1 GB"])
@pytest.mark.parametrize("splitter", ["best", "hist"])
def test_a_raw_frame_with_out_of_bag_scores(limit, splitter):
    X, y = make_raw_frame()
    model = xptree.RandomForestClassifier(3, oob_score=True, splitter=splitter, random_state=0)
    with set_gather_limit(limit), pytest.warns(UserWarning, match="Use more trees"):
        actual, local = clone(model).fit(split_frame(X), split_frame(y)), model.fit(X, y)
    assert [column.kind for column in actual.schema_.columns][1:8] == [
        *("category", "number", "number", "number", "datetime", "date", "integer")
    ]
    assert actual.schema_ == local.schema_
    assert_same_model(actual, local)
    assert_array_equal(actual.oob_decision_function_, local.oob_decision_function_)
    assert actual.oob_score_ == local.oob_score_
    assert_array_equal(actual.estimators_samples_, local.estimators_samples_)
    assert_array_equal(actual.fit_profile_.to_dict()["rows"], local.fit_profile_.to_dict()["rows"])


def test_categories_that_differ_between_partitions_are_united():
    X = make_dask_frame([pd.DataFrame({"c": list(letters)}) for letters in ("zzy", "aya")]).astype("category")
    model = xptree.ID3Classifier(kernels="portable").fit(X, [0, 0, 1, 2, 1, 2])
    assert model.schema_.columns[0].levels == ("y", "z", "a")
    assert model.predict(pd.DataFrame({"c": list("azy")})).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (xptree.C45Classifier(), "C4.5 sorts"),
        (Regressor(criterion="absolute_error"), "absolute_error"),
    ],
)
def test_sorting_algorithms_need_a_table_that_fits_one_worker(model, reason):
    (X, y), model = make_raw_frame(), clone(model).set_params(kernels="portable")
    assert_same_model(clone(model).fit(split_frame(X), y == "yes"), clone(model).fit(X, y == "yes"))
    with set_gather_limit("100 kB"), pytest.raises(ValueError, match=f"{reason}.*must fit on one worker"):
        clone(model).fit(split_frame(X), y == "yes")


def test_cross_validated_pruning():
    (X, y), model = make_raw_frame(), Classifier(ccp_alpha="cv", max_depth=4, kernels="portable")
    with set_gather_limit("150 kB"):
        actual = clone(model).fit(split_frame(X), y)
    assert_same_model(actual, model.fit(X, y))
    assert_array_equal(actual.ccp_curve_.losses, model.ccp_curve_.losses)


@pytest.mark.parametrize(
    ("parameters", "targets"),
    [
        ({"min_samples_leaf": 3}, [2, 4]),
        ({}, [REGRESSION] * 2),
        ({"criterion": "poisson"}, [COUNTS] * 2),
        ({"monotonic_cst": [-1, 1, 0, 1, -1]}, [2]),
        ({"monotonic_cst": [-1, 1, 0, 1, -1]}, [REGRESSION]),
    ],
)
def test_outputs_and_constraints_are_bounded_across_partitions(parameters, targets):
    X, y = make_smooth_outputs(6000, targets)
    X[::7, 1], weights = np.nan, np.random.default_rng(0).random(len(X))
    estimator = Regressor if targets[0] in (REGRESSION, COUNTS) else Classifier
    model = estimator(max_depth=4, kernels="portable", **parameters)
    with set_gather_limit("200 kB"):
        actual = clone(model).fit(make_uneven_chunks(X), make_uneven_chunks(y), weights)
    assert_same_model(actual, model.fit(X, y, weights))
    assert 0 < actual.fit_profile_.to_dict()["live_share"][0] < 0.15


def test_an_unseeded_tree_draws_from_the_clients_generator():
    X, y = make_smooth_table(200)
    models = []
    for table in X, make_uneven_chunks(X):
        np.random.seed(0)  # noqa: NPY002 - the global generator is the subject
        models.append(xptree.ExtraTreeClassifier(kernels="portable").fit(table, y))
    assert_same_model(*models)
    assert models[1].random_state is None


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "apply"])
def test_predictions_are_lazy(method):
    X, y = make_raw_frame()
    model = xptree.RandomForestClassifier(3, random_state=0).fit(X, y)
    expected, lazy = getattr(model, method)(X), getattr(model, method)(split_frame(X))
    getattr(model, method)(split_frame(X).map_partitions(lambda _: 1 / 0, meta=X.iloc[:0]))
    model.set_params(max_depth=1).fit(X, y)
    assert isinstance(lazy, da.Array)
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert_array_equal(lazy.compute(), expected, strict=True)


def test_scores_and_known_sizes():
    for model, target in (Classifier(max_depth=2), 2), (Regressor(max_depth=2), REGRESSION):
        X, y = make_smooth_table(300, target)
        model.fit(X, make_uneven_chunks(y))
        assert model.predict(make_uneven_chunks(X)).chunks == make_uneven_chunks(y).chunks
        assert model.score(make_uneven_chunks(X), make_uneven_chunks(y)) == model.score(X, y)


def test_invalid_input_raises_descriptive_errors():
    X, y = make_smooth_table(30)
    for table, labels, message in [
        (make_uneven_chunks(X), y[:-1], "X has 30 rows, y has 29"),
        (make_uneven_chunks(X)[:0], y[:0], "0 sample"),
        (make_dask_frame([pd.DataFrame(X[:0])] * 2), y[:0], "0 sample"),
        (make_uneven_chunks(X)[:, 0], y, "2D Dask array"),
    ]:
        with pytest.raises(ValueError, match=message):
            Classifier().fit(table, labels)
    with pytest.raises(TypeError, match="Compute it first"):
        Classifier().fit(X, y).prune(make_uneven_chunks(X), y)
