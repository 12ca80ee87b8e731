"""Weka J48's results on published tables, and our trees in the form that it prints."""

import json
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest

from xptree.export.conditions import Conditions

TABLES = [
    *("breast-cancer", "car", "contact-lenses", "credit-g", "diabetes", "glass", "hypothyroid", "iris"),
    *("labor", "mushroom", "sick", "soybean", "titanic", "vote", "weather.nominal", "weather.numeric"),
    *("watermelon_2.0", "watermelon_2.0_alpha", "watermelon_3.0"),
    *("rule_last_largest_branch", "rule_many_valued_column", "rule_zero_gain_in_average"),
]
LINE = re.compile(r"((?:\|   )*)(?:(.+?) (<=|>|=) (.*?))?(?:: (.*) \(([\d.]+)(?:/([\d.]+))?\))?")


class Line(NamedTuple):
    """A branch, and the leaf that it ends in, if any."""

    depth: int
    name: str | None
    sign: str | None
    operand: Any
    label: str | None
    weights: Any


def read_case(data_dir, table, declared=True):
    """Return a frame, its labels as codes in J48's order of classes, those classes, and J48's results."""
    expected = json.loads((data_dir / "j48" / f"{table}.json").read_text(encoding="utf-8"))
    X = pd.read_csv(data_dir / "j48" / f"{table}.csv", dtype=str, keep_default_na=False, na_values=[""])
    X = X.dropna(subset=expected["target"])
    for column in expected["columns"]:
        values = X[column["name"]]
        if "values" in column:
            categories = column["values"] if declared else sorted(set(values.dropna()))
            X[column["name"]] = pd.Categorical(values, categories)
        else:
            X[column["name"]] = values.astype(float)
    y = X.pop(expected["target"]).cat
    runs = expected if declared else expected["observed_sorted_levels"]
    return X, y.codes.to_numpy(), np.array(y.categories), runs


def parse_lines(text):
    """J48 rounds thresholds to six decimals and weights to two."""
    for line in text.splitlines():
        indent, name, sign, operand, label, weight, errors = LINE.fullmatch(line).groups()
        if sign in ("<=", ">"):
            operand = pytest.approx(float(operand), abs=1e-6)
        weights = weight and pytest.approx((float(weight), float(errors or 0)), abs=0.011)
        yield Line(len(indent) // 4, name, sign, operand, label, weights)


def list_lines(model, names, classes):
    tree, conditions = model.tree_.native, Conditions(model.tree_.native, model.schema_)

    def describe_leaf(node):
        if tree.n_children[node]:
            return None, None
        weight, value = tree.weight[node], tree.value[node]
        return classes[model.classes_[value.argmax()]], (weight, weight * (1 - value.max()))

    def list_subtree_lines(node, depth):
        for feature, relation, operand, child, *_ in (
            conditions.get_branches(node) if tree.n_children[node] else []
        ):
            test = ("=", operand[0]) if relation == "in" else (relation, operand)
            yield Line(depth, names[feature], *test, *describe_leaf(child))
            yield from list_subtree_lines(child, depth + 1)

    return list(list_subtree_lines(0, 0)) or [Line(0, None, None, None, *describe_leaf(0))]
