"""`impurity` and `split_scores`, against the textbooks and the definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from support import scores
from support.backends import cpu_backends
from support.criteria import Gini, Variance
from support.optional import pl
from support.tables import REGRESSION, make_edge_case_table
from support.textbook import read_expected, read_textbook
from xptree import impurity, split_scores


def test_impurity_matches_known_values(backend):
    y = np.repeat([3, 8], [6, 4])
    assert impurity(backend.move_input(y), "entropy") == pytest.approx(0.9709505944546686)
    assert impurity(backend.move_input(y), "gini") == pytest.approx(0.48)
    assert impurity(backend.move_input(y), "squared_error") == pytest.approx(y.var())


def test_impurity_handles_weighted_and_pure_labels():
    assert impurity(pd.Series(["a", "b", "c"]), "gini", [0.6, 0.4, 0]) == pytest.approx(0.48)
    assert impurity(["a"]) == 0


@pytest.mark.parametrize(
    ("y", "criterion", "message"),
    [
        ([], "gini", "at least one"),
        (3, "gini", "sequence"),
        ([1], "x", "criterion"),
        ([0.5], "gini", "contin"),
    ],
)
def test_impurity_rejects_invalid_input(y, criterion, message):
    with pytest.raises(ValueError, match=message):
        impurity(y, criterion)


@cpu_backends
def test_scores_match_textbooks(backend, data_dir):
    expected = read_expected(data_dir)
    lenses = [("lenses", f"gain {name}", gain) for name, gain in expected["lenses_root_gains"].items()]
    for table, quantity, value in lenses + [
        (figure["table"], figure["what"], figure["computed"]) for figure in expected["figures"]
    ]:
        X, y = read_textbook(data_dir, table)
        quantity, _, condition = quantity.removesuffix(" (scaled by known share)").partition(" where ")
        if condition:
            name, category = condition.split("=")
            X, y = X[X[name] == category], y[X[name] == category]
        if quantity == "entropy":
            assert impurity(y) == pytest.approx(value, abs=1e-6)
        elif not quantity.startswith("weight"):
            score_name, name = quantity.rsplit(" ", 1)
            result = split_scores(
                X.assign(编号=X.index), y, categorical_features=["编号"], kernels=backend.kernels
            )
            result = pd.DataFrame(result).set_index("feature")
            assert result.loc[name, score_name.replace(" ", "_")] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("criterion", ["entropy", "gini"])
def test_split_scores_match_definitions(backend, criterion):
    X, y, weights, categories = make_edge_case_table(
        120, 3, missing=0.2, categories=True, weights="fractional"
    )
    options = {"criterion": criterion, "categorical_features": categories, "kernels": backend.kernels}
    result = split_scores(*map(backend.move_input, (X, y, weights)), **options)
    assert (result.split[5], result.gain[5]) == ("none", 0)
    for feature in set(range(9)) - {5}:
        non_missing = ~np.isnan(X[:, feature])
        labels_and_weights, non_missing_fraction = (
            (y[non_missing], weights[non_missing]),
            weights[non_missing].sum() / weights.sum(),
        )
        branch = scores.find_best_branches(
            X[non_missing, feature], *labels_and_weights, feature in categories, getattr(scores, criterion)
        )
        gain, gini = (
            non_missing_fraction * scores.compute_gain(branch, *labels_and_weights, measure)
            for measure in (scores.entropy, scores.gini)
        )
        information = scores.entropy(
            np.append(np.bincount(branch, labels_and_weights[1]), weights[~non_missing].sum())
        )
        actual = [
            result[name][feature] for name in ("gain", "split_information", "gain_ratio", "gini_decrease")
        ]
        assert_allclose(actual, [gain, information, gain / information, gini], atol=1e-12)


@cpu_backends
def test_splits_are_reported_in_original_column_values(backend):
    X = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-04", "2020-01-09"]),
            "shop": list("acbb"),
            "size": pd.Categorical(list("SSML"), list("SML"), ordered=True),
            "sale": [True, True, False, False],
            "void": np.nan,
        }
    )
    result = split_scores(X, [0, 0, 1, 1], multiway=False, kernels=backend.kernels)
    assert result.threshold.tolist() == [np.datetime64("2020-01-03"), None, "S", None, None]
    assert result.split[1] in ("in {a, c}", "= b")
    assert result.split[2:].tolist() == ["<= S", "= False", "none"]
    assert_allclose(result.gain, [1, 1, 1, 1, 0])
    assert pl.DataFrame(result).shape == pd.DataFrame(result).shape == (5, 7)


@pytest.mark.parametrize("criterion", [None, "poisson", "absolute_error", Variance()], ids=str)
def test_split_scores_of_a_regression(criterion):
    X = pd.DataFrame(
        {"color": ["red", "red", "blue", "green", None], "size": [1, 2, 3, 4, 5], "same": ["a"] * 5}
    )
    y, weights = np.array([0.5, 1.5, 7.5, 9.0, 7.0]), np.array([1.0, 3.0, 1.0, 2.0, 1.0])

    def compute_cost(rows):
        return (
            impurity(y[rows], criterion or "squared_error", weights[rows])
            * weights[rows].sum()
            / weights.sum()
        )

    scores = split_scores(X, y, weights, criterion=criterion)
    assert list(scores) == ["feature", "split", "threshold", "gain", "split_information", "gain_ratio"]
    assert scores["split"].tolist() == ["each of {blue, green, red}", "<= 2.5", "none"]
    color_gain = compute_cost([0, 1, 2, 3]) - compute_cost([0, 1])
    size_gain = compute_cost([0, 1, 2, 3, 4]) - compute_cost([0, 1]) - compute_cost([2, 3, 4])
    np.testing.assert_allclose(scores["gain"], [color_gain, size_gain, 0])
    assert scores["split_information"][:2].tolist() == pytest.approx([1.75, 1.0])
    assert split_scores(X, y, weights, criterion=criterion, multiway=False)["gain"][0] < color_gain


def test_multiway_regression_scores_are_equal_on_every_backend(backend):
    X, y, weights, categorical = make_edge_case_table(
        1500, REGRESSION, missing=0.1, categories=True, weights="zero"
    )
    X, options = X[:, categorical], {"categorical_features": "all"}
    actual = split_scores(*map(backend.move_input, (X, y, weights)), kernels=backend.kernels, **options)
    expected = split_scores(X, y, weights, kernels="portable", **options)
    assert actual["gain"].tolist() == expected["gain"].tolist()
    assert min(expected["gain"]) > 0


def test_split_scores_of_a_custom_classification_criterion():
    X, y = [["red", 1.0], ["red", 2.0], ["blue", 3.0], ["green", 4.0]], ["no", "yes", "yes", "yes"]
    expected = split_scores(X, y, criterion="gini")["gini_decrease"]
    np.testing.assert_allclose(split_scores(X, y, criterion=Gini())["gain"], expected)
    with pytest.raises(ValueError, match="continuous"):
        split_scores(X, [0.5, 1, 2, 3], criterion="gini")
