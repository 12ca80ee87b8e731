"""Cost-complexity pruning, against scikit-learn and against pruning at one alpha at a time."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from support.random_trees import (
    Node,
    assert_close_tree,
    from_sklearn,
    make_chain_tree,
    make_split,
    predict_values,
    to_tree,
)
from support.reference_pruning import make_random_training_data
from xptree.pruning import validation_loss
from xptree.pruning.cost_complexity import (
    compute_pruning_path,
    compute_validation_losses,
    prune_cost_complexity,
)


def fit_reference(criterion, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 4)).astype(np.float32)
    y, weights = X[:, 0] * X[:, 1] + rng.normal(size=300) / 2, rng.uniform(0.5, 2, 300)
    if criterion == "squared_error":
        model, y = DecisionTreeRegressor(min_samples_leaf=2, random_state=0), y * scale
    else:
        model, y = DecisionTreeClassifier(criterion=criterion, random_state=0), np.digitize(y, [-0.5, 0.5])
    return model.fit(X, y, sample_weight=weights), X, y, weights


def compute_leaf_impurity(tree):
    return (tree.weight * tree.impurity)[tree.n_children == 0].sum() / tree.weight[0]


def compute_min_cost(tree, alpha, node=0):
    leaf_cost = tree.weight[node] / tree.weight[0] * tree.impurity[node] + alpha * (tree.weight[node] > 0)
    children = range(tree.first_child[node], tree.first_child[node] + tree.n_children[node])
    return (
        min(leaf_cost, sum(compute_min_cost(tree, alpha, child) for child in children))
        if children
        else leaf_cost
    )


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_path_and_trees_match_scikit_learn(criterion):
    model, X, y, weights = fit_reference(criterion)
    tree, expected = from_sklearn(model), model.cost_complexity_pruning_path(X, y, weights)
    alphas, impurities = compute_pruning_path(tree)
    np.testing.assert_allclose(alphas, expected.ccp_alphas, rtol=1e-8)
    np.testing.assert_allclose(impurities, expected.impurities, rtol=1e-8, atol=1e-14)
    for step in range(0, len(alphas), 7):
        reference = (
            clone(model).set_params(ccp_alpha=expected.ccp_alphas[step]).fit(X, y, sample_weight=weights)
        )
        assert_close_tree(prune_cost_complexity(tree, alphas[step]), from_sklearn(reference))


def test_tied_alphas_repeat_in_preorder_and_merge_with_ancestors():
    def make_pair():
        return make_split(0, 0.5, [Node([1, 0, 0]), Node([0, 1, 0])])

    ancestor = make_split(0, 0.5, [make_pair(), make_pair()])
    ancestor.impurity = 1.5
    tree = to_tree(make_split(0, 0.5, [make_split(0, 0.5, [ancestor, Node([0, 0, 10])]), make_pair()]))
    alphas, impurities = compute_pruning_path(tree)
    assert list(alphas[:3] * 16) == [0, 2, 2]
    assert list(impurities[:3] * 16) == [0, 6, 8]


@pytest.mark.parametrize("seed", range(4))
def test_path_alphas_give_minimum_cost_multiway_subtrees(seed):
    training, rng = make_random_training_data(seed, n_rows=120)
    tree = training.tree(training.grow_at_random(rng, depth=5))
    alphas, impurities = compute_pruning_path(tree)
    for alpha in np.unique(alphas)[1:]:
        pruned = prune_cost_complexity(tree, alpha)
        assert compute_leaf_impurity(pruned) == pytest.approx(impurities[alphas == alpha][-1])
        n_leaves = np.count_nonzero(pruned.weight[pruned.n_children == 0])
        assert compute_leaf_impurity(pruned) + alpha * n_leaves == pytest.approx(
            compute_min_cost(tree, alpha)
        )
    assert pruned.node_count == 1


def test_path_scales_with_target():
    alphas, _ = compute_pruning_path(from_sklearn(fit_reference("squared_error")[0]))
    scaled, _ = compute_pruning_path(from_sklearn(fit_reference("squared_error", scale=2.0**40)[0]))
    np.testing.assert_allclose(scaled, alphas * 2.0**80)


def test_alpha_zero_keeps_zero_gain_split():
    tree = to_tree(make_split(0, 0.5, [Node([1, 1]), Node([2, 2])]))
    assert prune_cost_complexity(tree, 0.0).node_count == 3
    assert prune_cost_complexity(tree, 1e-12).node_count == 1


def test_single_leaf_and_deep_tree():
    assert [list(array) for array in compute_pruning_path(to_tree(Node([1, 1])))] == [[0], [1]]
    tree, _, _ = make_chain_tree(3000, run=1)
    alphas, impurities = compute_pruning_path(tree)
    assert impurities[[0, -1]] == pytest.approx([0, tree.impurity[0]])
    assert prune_cost_complexity(tree, alphas[-1]).node_count == 1


@pytest.mark.parametrize("batch_bytes", [1 << 26, 1 << 13])
@pytest.mark.parametrize("seed", [0, 3])
def test_validation_losses_score_fractionally_routed_predictions(seed, batch_bytes, monkeypatch):
    monkeypatch.setattr(validation_loss, "BATCH_BYTES", batch_bytes)
    training, rng = make_random_training_data(seed, n_rows=150)
    tree = training.tree(training.grow_at_random(rng, depth=4))
    X, target, weights = training.X[:50].copy(), training.labels[:50].copy(), rng.random(50)
    X[:35][rng.random((35, 6)) < 0.4], target[::9] = np.nan, -1
    alphas = rng.permutation([0, 0, 9, *compute_pruning_path(tree)[0][::3]])
    predictions = [predict_values(prune_cost_complexity(tree, alpha), X).argmax(axis=1) for alpha in alphas]
    expected = [weights @ (predicted != target) for predicted in predictions]
    np.testing.assert_allclose(compute_validation_losses(tree, X, target, weights, alphas), expected)


def test_validation_losses_of_a_regression_tree():
    tree = from_sklearn(fit_reference("squared_error")[0])
    X, y, weights = (array[:40] for array in fit_reference("squared_error", seed=1)[1:])
    alphas = compute_pruning_path(tree)[0][::9]
    expected = [
        weights @ (predict_values(prune_cost_complexity(tree, alpha), X)[:, 0] - y) ** 2 for alpha in alphas
    ]
    np.testing.assert_allclose(compute_validation_losses(tree, X, y, weights, alphas), expected)
