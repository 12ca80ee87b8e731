"""Rules select the rows of their leaves, and print their conditions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xptree
from export.mock_estimator import MockEstimator
from support.mixed import (
    SINGLE_KINDS,
    get_fitted_model,
    make_boundary_rows,
    make_deep_model,
    make_mixed_table,
)
from support.random_trees import Node, make_column, make_split
from xptree import export_rules

NO, YES, EMPTY = Node([3, 1]), Node([0, 2]), Node([0, 0])


def get_premises(root, *columns):
    return [rule.premise for rule in export_rules(MockEstimator().fit(root, columns, ["no", "yes"]))]


@pytest.mark.parametrize("kind", SINGLE_KINDS)
def test_rules_select_the_rows_of_their_leaves(kind):
    model = get_fitted_model(kind)
    X, rules = make_boundary_rows(model, 100), export_rules(model)
    leaves = model.apply(X)
    assert (
        sorted(rule.leaf for rule in rules)
        == np.flatnonzero(model._predictors_.trees[0].feature < 0).tolist()
    )
    for rule in rules:
        assert_array_equal(rule.select(X), leaves == rule.leaf)
        assert len({condition.name for condition in rule.conditions}) == len(rule.conditions)


@pytest.mark.parametrize("kind", ["DecisionTreeClassifier", "ExtraTreeRegressor"])
def test_condition_fields_select_the_training_rows(kind):
    model, X = get_fitted_model(kind), make_mixed_table(300)[0]

    def is_match(value, condition):
        if pd.isna(value):
            return condition.missing == "yes"
        rank = condition.column.levels.index if condition.column.ordered else lambda operand: operand
        return (
            (condition.levels is None or value in condition.levels)
            and (condition.above is None or rank(value) > rank(condition.above))
            and (condition.up_to is None or rank(value) <= rank(condition.up_to))
        )

    rows, predictions = X.to_dict("records"), model.predict(X)
    for rule in export_rules(model):
        mask = [
            all(is_match(row[condition.name], condition) for condition in rule.conditions) for row in rows
        ]
        assert (sum(mask), set(predictions[mask])) == (rule.support, {rule.prediction})


def test_conditions_on_one_feature_are_merged():
    numeric = make_split(0, 5.0, [make_split(0, 1.5, [NO, YES], 1), make_split(0, np.inf, [NO, YES], 1)], 1)
    assert get_premises(numeric, make_column("x")) == ["x <= 1.5", "1.5 < x <= 5", "x > 5", "x is missing"]
    subsets = make_split(0, {0: 0, 1: 0, 2: 1}, [make_split(0, {0: 0, 1: 1}, [NO, YES], 1), YES], 0)
    assert get_premises(subsets, make_column("c", levels=tuple("abcd"))) == [
        "c = a",
        "c in {b, d} (or missing)",
        "c = c",
    ]


def test_category_lists_are_not_truncated():
    premise = get_premises(
        make_split(0, {0: 0, 1: 1}, [NO, YES, EMPTY]), make_column("c", levels=tuple(range(500)))
    )[2]
    assert premise == "c in {" + ", ".join(map(str, range(2, 500))) + "}"


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_str_and_to_frame(library):
    rules = export_rules(
        MockEstimator().fit(make_split(0, 2.5, [NO, YES]), [make_column("x")], ["no", "yes"])
    )
    first, second, note = str(rules).splitlines()
    assert first == "if x <= 2.5 then no (support 4, confidence 0.750)"
    assert second == "if x > 2.5 then yes (support 2, confidence 1.000)"
    assert "blends" in note
    frame = rules.to_frame(library)
    assert [frame[name][0] for name in frame.columns] == [1, "x <= 2.5", "no", 4, 0.75]


def test_single_leaf_and_deep_tree():
    assert (
        str(export_rules(xptree.DecisionTreeRegressor().fit([[1], [1]], [2, 3])))
        == "if true then 2.5 (support 2)"
    )
    rules = export_rules(make_deep_model()[0])
    assert (len(rules), rules[2999].premise) == (3001, "2998 < feature_0 <= 2999")


def test_weighted_statistics_are_labeled():
    model = xptree.DecisionTreeClassifier(class_weight={"rare": 6}).fit([[0]] * 4, ["rare", *["usual"] * 3])
    (rule,) = rules = export_rules(model)
    assert repr(rule) == "if true then rare (4 rows, weighted support 9, weighted confidence 0.667)"
    assert rules.to_frame()[["row_count", "is_weighted"]].iloc[0].tolist() == [4, True]
    assert "percentages are weighted" in model.describe().html
