"""Compiled tree arrays depend neither on which thread grew a node nor on the buffers' old contents."""

import numpy as np
import pytest

from support.equality import assert_tuned_matches_portable
from xptree import DecisionTreeClassifier, RandomForestClassifier, RandomForestRegressor
from xptree.growth import search_backend


def make_table(n_classes, n_rows):
    rng = np.random.default_rng(n_classes)
    X = np.column_stack([rng.integers(0, 21, n_rows), rng.normal(size=(n_rows, 11))])
    signal = np.sin(X).sum(axis=1) + rng.normal(size=n_rows)
    return X, signal.argsort().argsort() * n_classes // n_rows if n_classes else signal


@pytest.mark.parametrize("n_classes", [0, 2, 3, 8, 64, 139])
def test_batches_reuse_node_buffers(monkeypatch, n_classes):
    monkeypatch.setattr(search_backend, "HOST_BATCH_ENTRIES", 1)
    forest = RandomForestClassifier if n_classes else RandomForestRegressor
    assert_tuned_matches_portable(
        forest(7, n_jobs=2, categorical_features=[0], category_guard=False), *make_table(n_classes, 400)
    )


def test_wide_values_in_sparse_pages():
    assert_tuned_matches_portable(
        RandomForestClassifier(2, categorical_features=[0], category_guard=False), *make_table(800, 1700)
    )


def test_nodes_donated_between_threads():
    assert_tuned_matches_portable(
        DecisionTreeClassifier(n_jobs=4, categorical_features=[0], category_guard=False),
        *make_table(3, 12_000),
    )
