"""`criterion="gain_ratio"` in ID3 and CART, against its definition."""

import numpy as np
import pytest

from support.backends import cpu_backends
from support.scores import compute_gain, entropy, find_best_branches
from support.tables import make_edge_case_table
from xptree import DecisionTreeClassifier, ID3Classifier
from xptree.tree.routing import iterate_node_visits


@cpu_backends
@pytest.mark.parametrize("weight_kind", [None, "fractional"])
@pytest.mark.parametrize("estimator_class", [ID3Classifier, DecisionTreeClassifier])
def test_split_maximizes_gain_ratio_among_above_average_gains(backend, estimator_class, weight_kind):
    X, y, weights, categories = make_edge_case_table(
        150, 3, categories=estimator_class is ID3Classifier, weights=weight_kind
    )
    model = estimator_class(criterion="gain_ratio", max_depth=4, categorical_features=categories)
    tree = backend.fit(model, X, y, weights).tree_.native
    weights = np.ones(len(y)) if weights is None else weights
    all_rows, nodes, _ = map(
        np.concatenate, zip(*iterate_node_visits(tree, model.schema_.read(X)), strict=True)
    )
    assert tree.max_depth == 4
    for node in np.flatnonzero(tree.n_children):
        rows, gains, ratios = all_rows[nodes == node], {}, {}
        for feature in np.flatnonzero(np.ptp(X[rows], axis=0)):
            branch = find_best_branches(
                X[rows, feature], y[rows], weights[rows], feature in (categories or [])
            )
            gains[feature] = compute_gain(branch, y[rows], weights[rows])
            ratios[feature] = gains[feature] / entropy(np.bincount(branch, weights[rows]))
        eligible = [
            candidate for candidate in gains if gains[candidate] >= np.mean(list(gains.values())) - 1e-3
        ]
        assert tree.feature[node] == max(eligible, key=lambda candidate: round(ratios[candidate], 10))
        children = tree.first_child[node] + np.arange(tree.n_children[node])
        child_impurity = tree.weight[children] @ tree.impurity[children] / tree.weight[node]
        assert tree.impurity[node] - child_impurity == pytest.approx(gains[tree.feature[node]], abs=1e-9)
