"""`TreeDiscretizer`."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import estimator_checks

from support.backends import cpu_backends
from support.shops import make_names
from support.tables import REGRESSION, make_smooth_table
from xptree import TreeDiscretizer

BINNINGS = ["gain", "quantile", "uniform"]


def make_discretizer(**options):
    return TreeDiscretizer(**{"kernels": "portable"} | options)


def make_mixed_frame(n_rows=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.lognormal(size=n_rows),
            "shop": rng.choice(list("abcdefg"), n_rows, p=np.arange(1, 8) / 28),
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SML"), ordered=True),
            "second": rng.integers(0, 10**9, n_rows).astype("M8[s]"),
            "instant": rng.integers(0, 10**18, n_rows).astype("M8[ns]"),
            "serial": rng.integers(2**60, 2**60 + 1000, n_rows),
            "sale": rng.random(n_rows) < 0.3,
            "constant": 7.0,
            "void": np.nan,
        }
    )
    X.iloc[::7, :5] = None
    return X, rng.random(n_rows) < np.where(X["income"] > 1, 0.7, 0.2)


@pytest.mark.parametrize("criterion", ["entropy", "gini", "squared_error"])
def test_gain_bins_match_best_first_tree_leaves(backend, criterion):
    X, y = make_smooth_table(300, REGRESSION if criterion == "squared_error" else 2)
    X, estimator_class = (
        X[:, :2].copy(),
        DecisionTreeRegressor if criterion == "squared_error" else DecisionTreeClassifier,
    )
    model = make_discretizer(criterion=criterion, max_bins=4, min_bin_size=0.05, kernels=backend.kernels)
    codes = backend.call(model.fit(backend.move_input(X), backend.move_input(y)).transform, X)
    for feature, edges in enumerate(model.bin_edges_):
        tree = (
            estimator_class(criterion=criterion, max_leaf_nodes=4, min_samples_leaf=15)
            .fit(X[:, [feature]], y)
            .tree_
        )
        assert_allclose(edges, np.sort(tree.threshold[tree.feature == 0]))
        assert_array_equal(codes[:, feature], np.digitize(X[:, feature], edges, right=True))


@pytest.mark.parametrize("max_bins", [4, 100])
def test_uniform_and_quantile_bins_have_expected_edges(max_bins):
    X = np.arange(401.0)[:, None] ** 2
    uniform = make_discretizer(binning="uniform", max_bins=max_bins).fit(X)
    assert_allclose(uniform.bin_edges_[0], np.linspace(0, 160_000, max_bins + 1)[1:-1])
    edge = uniform.bin_edges_[0][0]
    edge_codes = uniform.transform([[-np.inf], [edge], [np.nextafter(edge, np.inf)], [np.inf], [np.nan]])
    assert edge_codes.ravel().tolist() == [0, 0, 1, max_bins - 1, max_bins]
    codes = make_discretizer(binning="quantile", max_bins=max_bins).fit_transform(X[:400])
    assert_array_equal(codes[:, 0], np.arange(400) * max_bins // 400)


def test_constant_column_has_one_bin_despite_rounding():
    X = np.tile(np.arange(1, 50) / 7, (3, 1))
    assert_array_equal(make_discretizer(binning="uniform", max_bins=7).fit(X).n_bins_, 1)


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_uniform_date_bins_have_equal_duration(unit):
    X = pd.DataFrame({"day": np.array(["2020-01-01", "2020-01-02", "2020-10-27"], f"M8[{unit}]")})
    model = make_discretizer(binning="uniform", max_bins=3).fit(X)
    assert model.bin_edges_ == [[np.datetime64("2020-04-10"), np.datetime64("2020-07-19")]]
    assert model.transform([["2020-04-10"], ["2020-04-11"], ["2021-01-01"]]).ravel().tolist() == [0, 1, 2]


@cpu_backends
@pytest.mark.parametrize("min_bin_size", [0, 50])
@pytest.mark.parametrize("binning", BINNINGS)
def test_bin_table_matches_transform_and_respects_limits(backend, binning, min_bin_size):
    X, y = make_mixed_frame()
    options = {"binning": binning, "min_bin_size": min_bin_size, "kernels": backend.kernels}
    model = make_discretizer(max_bins=4, output="labels", **options).set_output(transform="pandas").fit(X, y)
    labels, table = model.transform(X), pd.DataFrame(model.bin_table())
    assert list(labels) == list(X) == model.get_feature_names_out().tolist()
    assert model.n_bins_.max() == 4
    assert model.n_bins_[-3:].tolist() == [2, 1, 1]
    for row in table.to_dict("records"):
        in_bin = labels[row["feature"]] == row["bin"]
        assert (row["count"], row["count_True"]) == (in_bin.sum(), y[in_bin].sum())
    assert table.query("bin != 'missing' and feature != 'void'")["count"].min() >= min_bin_size
    assert_array_equal(labels == "missing", X.isna())


def test_categories_are_grouped_by_gain_or_frequency():
    X, y = np.array(list("aaabccccdd"))[:, None], [0, 0, 0, 1, 0, 0, 0, 0, 1, 1]
    queries = [[category] for category in "abcdz"]
    by_gain = make_discretizer(output="labels").fit(X, y).transform(queries)
    assert by_gain.ravel().tolist() == ["{a, c}", "{b, d}", "{a, c}", "{b, d}", "missing"]
    by_frequency = make_discretizer(binning="quantile", max_bins=3, output="labels").fit(X).transform(queries)
    assert by_frequency.ravel().tolist() == ["{a}", "{b, d}", "{c}", "{b, d}", "missing"]


def test_woe_and_information_value_match_definitions():
    X, y = [[0], [0], [1], [1], [None]], [0, 1, 0, 1, 1]
    model = make_discretizer(output="woe").fit(X, y, [30, 10, 10, 35, 5])
    negative_fractions, positive_fractions = np.array([30, 10, 0.5]) / 40, np.array([10, 35, 5.5]) / 50
    assert_allclose(
        model.transform([[0], [1], [None]])[:, 0], np.log(positive_fractions / negative_fractions)
    )
    assert_allclose(
        model.information_value_,
        [(positive_fractions - negative_fractions) @ np.log(positive_fractions / negative_fractions)],
    )
    assert model.fit(X[:4], y[:4]).transform([[None]]).tolist() == [[0]]
    with pytest.raises(ValueError, match="two classes"):
        model.fit(X, [0, 1, 2, 0, 1])


@pytest.mark.parametrize("output", ["codes", "labels", "woe"])
def test_missing_values_are_preserved_without_missing_bin(output):
    X, y = make_mixed_frame()
    assert_array_equal(
        pd.isna(make_discretizer(missing_bin=False, output=output).fit_transform(X, y)), X.isna()
    )


def test_quantile_binning_ignores_regression_target():
    X, y = make_smooth_table(300, REGRESSION)
    assert make_pipeline(make_discretizer(binning="quantile"), LinearRegression()).fit(X, y).score(X, y) > 0.5


@estimator_checks.parametrize_with_checks([make_discretizer(binning=binning) for binning in BINNINGS])
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["set_output_transform_pandas", "transformer_get_feature_names_out_pandas"])
def test_sklearn_output_name_checks_pass(name):
    getattr(estimator_checks, f"check_{name}")("TreeDiscretizer", make_discretizer())


def test_quantile_binning_rejects_target_length_mismatch():
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        TreeDiscretizer(binning="quantile").fit([[1], [2], [3]], [0, 1])


def test_id_column_has_no_information_value():
    X, y = pd.DataFrame({"id": make_names(600, 600), "name": make_names(600, 150)}), np.arange(600) % 2
    model = make_discretizer().fit(X, y)
    assert model.n_bins_.tolist() == [1, 1]
    assert_allclose(model.information_value_, 0, atol=1e-12)
    assert make_discretizer(category_guard=False).fit(X, y).information_value_[0] > 10


def test_high_cardinality_information_value_holds_on_new_rows():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=44_000)
    X, y = codes[:, None], rng.normal(size=400)[codes] + rng.logistic(size=len(codes)) > 0
    model = make_discretizer(categorical_features="all", min_bin_size=0.05).fit(X[:4000], y[:4000])
    bins = model.transform(X[4000:])[:, 0]
    first, second = (
        np.bincount(bins[y[4000:] == label], minlength=5)[:5] / np.sum(y[4000:] == label) for label in (0, 1)
    )
    assert model.information_value_[0] == pytest.approx((second - first) @ np.log(second / first), rel=0.25)
    assert model.bin_table()["count"].sum() == 4000


@pytest.mark.parametrize("binning", BINNINGS)
@pytest.mark.parametrize(("trend", "signs"), [("increasing", [1]), ("decreasing", [-1]), ("auto", [1, -1])])
def test_monotonic_weight_of_evidence_follows_the_trend(binning, trend, signs):
    X, y = make_mixed_frame()
    model = make_discretizer(binning=binning, monotonic=trend, max_bins=8)
    table = pd.DataFrame(model.fit(X, y, np.arange(len(y)) % 3 + 0.5).bin_table())
    for feature, (name, rows) in enumerate(table.groupby("feature", sort=False)):
        steps = np.diff(rows["woe"][:-1])
        assert name == "shop" or any((sign * steps > 0).all() for sign in signs)
        assert_allclose(
            np.bincount(model.transform(X)[:, feature], np.arange(len(y)) % 3 + 0.5, len(rows)), rows["count"]
        )
    assert model.information_value_[0] > 0.3 or trend == "decreasing" or binning == "uniform"


@pytest.mark.parametrize("seed", range(5))
def test_monotonic_bins_have_the_least_error_of_all_monotonic_bins(seed):
    rng = np.random.default_rng(seed)
    x = np.arange(60) % 10
    y = rng.normal(size=60) - x / 4

    def compute_error(codes):
        means = np.bincount(codes, y) / np.bincount(codes)
        return ((y - means[codes]) ** 2).sum() if (np.diff(means) < 0).all() else np.inf

    model = make_discretizer(criterion="squared_error", monotonic={"x0": "auto"}, max_bins=3)
    all_edges = (edges for count in range(3) for edges in combinations(range(9), count))
    expected = min(compute_error(np.searchsorted(edges, x)) for edges in all_edges)
    assert compute_error(model.fit_transform(x[:, None], y)[:, 0]) == pytest.approx(expected)


def test_monotonic_bins_respect_min_bin_size_and_smoothing():
    x, y = np.arange(200)[:, None], (np.arange(200) % 50 == 1) | (np.arange(200) > 180)
    assert (
        np.bincount(make_discretizer(monotonic="auto", min_bin_size=30).fit_transform(x, y)[:, 0]).min() >= 30
    )
    # The first row is a pure bin, whose smoothed weight of evidence would exceed that of the next.
    assert (np.diff(make_discretizer(monotonic="auto").fit(x, y).bin_table()["woe"][:-1]) > 0).all()


@pytest.mark.parametrize(
    ("monotonic", "class_count", "message"),
    [
        ("rising", 2, "'monotonic' parameter"),
        ({"income": 1}, 2, "monotonic.income"),
        ({"shop": "auto"}, 2, "'shop', which is not an ordered column"),
        ({"absent": "auto"}, 2, "'absent', which is not an ordered column"),
        ("auto", 3, "two classes"),
    ],
)
def test_invalid_monotonic_is_rejected(monotonic, class_count, message):
    with pytest.raises(ValueError, match=message):
        make_discretizer(monotonic=monotonic).fit(make_mixed_frame()[0], np.arange(400) % class_count)
