"""The Array API traversal against the routing rule, with and without its lookup table of categories."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from xptree import ID3Classifier, RandomForestClassifier
from xptree.array_ops import HOST_OPS, ArrayOps
from xptree.backends.array_api import traversal
from xptree.backends.array_api.predict import ArrayApiPredictor
from xptree.threads import ThreadPool
from xptree.tree import ALL_BRANCHES
from xptree.tree.routing import compute_branches


def fit_trees(model):
    """Return the trees, and encoded rows with missing values and categories that some nodes do not list."""
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(4, size=900), rng.integers(70, size=900), rng.normal(size=900)])
    y = rng.normal(size=70)[X[:, 1].astype(int)] + X[:, 0] % 2 + X[:, 2] > 0.5
    X[rng.random(X.shape) < 0.05] = np.nan
    model.set_params(kernels="portable", categorical_features=[0, 1]).fit(X[:400], y[:400])
    return model._predictors_.trees, model.schema_.read(X)


def follow_routing_rule(tree, X):
    nodes = np.zeros(len(X), np.int64)
    for _ in range(tree.max_depth):
        branches = compute_branches(tree, nodes, X[np.arange(len(X)), tree.feature[nodes].clip(0)])
        is_moving = (tree.n_children[nodes] > 0) & (branches != ALL_BRANCHES)
        nodes = np.where(is_moving, tree.first_child[nodes] + branches, nodes)
    return nodes


@pytest.mark.parametrize("slots_per_traversal", [0, 1000])
@pytest.mark.parametrize("model", [RandomForestClassifier(3, random_state=0), ID3Classifier()], ids=repr)
def test_traversals_follow_the_routing_rule(model, slots_per_traversal, monkeypatch):
    trees, X = fit_trees(model)
    monkeypatch.setattr(traversal, "TABLE_SLOTS_PER_TRAVERSAL", slots_per_traversal)
    forest = traversal.upload_trees(HOST_OPS, trees)
    actual = traversal.traverse_trees(forest, X).reshape(len(trees), -1) - forest.trees.roots[:, None]
    assert_array_equal(actual, [follow_routing_rule(tree, X) for tree in trees])


@pytest.mark.parametrize("batch_elements", [1024, 4096], ids=["row batches", "tree groups"])
def test_threads_add_trees_in_order(batch_elements, monkeypatch):
    trees, X = fit_trees(RandomForestClassifier(7, max_depth=4, random_state=0))
    expected = sum(tree.value[follow_routing_rule(tree, X)] for tree in trees) / len(trees)
    monkeypatch.setattr(ArrayOps, "batch_elements", batch_elements)
    with ThreadPool(3) as thread_pool:
        assert_array_equal(ArrayApiPredictor(trees).predict_mean(X, thread_pool), expected)
