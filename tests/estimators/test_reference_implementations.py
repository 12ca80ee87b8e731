"""Trees match scikit-learn's partitions and rpart's splits."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose
from pytest import approx

import xptree
from support.backends import cpu_backends
from support.equality import assert_same_partition
from support.tables import COUNTS, REGRESSION, make_smooth_table


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 40},
        {"max_leaf_nodes": 12},
        {"min_impurity_decrease": 0.005},
        {"min_weight_fraction_leaf": 0.04},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("criterion", "target"), [("gini", 2), ("entropy", 4), ("squared_error", REGRESSION), ("poisson", COUNTS)]
)
def test_tree_matches_sklearn_without_ties(backend, criterion, target, limits):
    X, y = make_smooth_table(800, target)
    X_test, _ = make_smooth_table(201, seed=1)
    # With distinct weights, two splits tie only if they give the same partition.
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    params = {"criterion": criterion, "min_samples_leaf": 15} | limits
    if backend.is_slow:
        params["max_depth"] = 3
    name = "DecisionTreeClassifier" if isinstance(target, int) else "DecisionTreeRegressor"
    reference = getattr(sklearn.tree, name)(random_state=0, **params).fit(X, y, weight)
    model = backend.fit(getattr(xptree, name)(**params), X, y, weight)

    assert_same_partition(backend.call(model.apply, X), reference.apply(X))
    assert (model.get_depth(), model.get_n_leaves()) == (reference.get_depth(), reference.get_n_leaves())
    assert_allclose(model.feature_importances_, reference.feature_importances_, atol=1e-9)
    method = "predict_proba" if isinstance(target, int) else "predict"
    # Halfway between two values of the training grid, rounding would decide the side.
    X_test += np.float32(1.234e-4)
    assert_allclose(
        backend.call(getattr(model, method), X_test), getattr(reference, method)(X_test), atol=1e-9
    )


def match_branches(model, node, split):
    """Return the branch indices of rpart's left and right children, or None if the splits differ."""
    tree = model.tree_.native
    column = model.schema_.columns[tree.feature[node]]
    if column.name != split["column"]:
        return None
    if "threshold" in split:
        branches = (0, 1) if split["left_is"] == "<" else (1, 0)
        return branches if tree.threshold[node] == approx(split["threshold"]) else None
    category_slice = slice(*tree.level_offsets[node : node + 2])
    codes, category_branches = tree.levels[category_slice], tree.level_branch[category_slice]
    sides = [{str(column.levels[code]) for code in codes[category_branches == branch]} for branch in (0, 1)]
    for left, right in (0, 1), (1, 0):
        if sides[left] <= set(split["left"]) and sides[right] <= set(split["right"]):
            return left, right
    return None


@cpu_backends
@pytest.mark.parametrize("name", ["abalone", "car", "credit-g", "diamonds", "mushroom"])
def test_splits_match_rpart(backend, data_dir, name):
    """rpart prunes by a different measure, so its tree is compared with the top nodes of xptree's."""
    rpart_result = json.loads((data_dir / "rpart" / f"{name}.json").read_text(encoding="utf-8"))
    header = [*rpart_result["features"], rpart_result["target"]] if name == "abalone" else None
    frame = pd.read_csv(data_dir / rpart_result["file"], names=header, keep_default_na=False)
    nodes = {node["id"]: node for node in rpart_result["nodes"]}
    is_regression = rpart_result["method"] == "anova"
    model = (xptree.DecisionTreeRegressor if is_regression else xptree.DecisionTreeClassifier)(
        min_samples_split=rpart_result["control"]["minsplit"],
        min_samples_leaf=rpart_result["control"]["minbucket"],
        max_depth=max(nodes).bit_length() - 1,
    )
    tree = backend.fit(model, frame[rpart_result["features"]], frame[rpart_result["target"]]).tree_.native
    weighted_impurity = tree.weight * tree.impurity

    pending, n_compared = [(0, 1)], 0
    while pending:
        node, rpart_id = pending.pop()
        reference, child = nodes[rpart_id], tree.first_child[node]
        n_compared += 1
        assert tree.n_rows[node] == reference["n"]
        if "column" not in reference:
            continue
        assert tree.n_children[node] == 2
        gain = weighted_impurity[node] - weighted_impurity[child] - weighted_impurity[child + 1]
        assert gain == approx(reference["improve"] * (reference["risk"] if is_regression else 1), rel=1e-8)
        # Another split of the same gain is a tie, below which the two trees cannot be compared.
        for side, branch in enumerate(match_branches(model, node, reference) or ()):
            pending.append((child + branch, 2 * rpart_id + side))
    assert n_compared >= 0.8 * len(nodes)
