"""User-defined criteria, and a brute-force check of the trees that they give."""

import numpy as np

import xptree
from support.brute_force import list_subset_splits, list_threshold_splits


class Gini(xptree.Criterion):
    def __init__(self, is_concave=False):
        self.is_concave = is_concave

    def compute_impurity(self, sums, weight, xp):
        assert bool(xp.all(weight > 0))
        return 1 - xp.sum((sums / weight[..., None]) ** 2, axis=-1)


class Variance(xptree.Criterion):
    def compute_statistics(self, y, xp):
        return xp.stack([y, y * y], axis=1)

    def compute_impurity(self, sums, weight, xp):
        assert bool(xp.all(weight > 0))
        return sums[..., 1] / weight - (sums[..., 0] / weight) ** 2


class WeightedTsallis(xptree.Criterion):
    """Concave, and different for each class."""

    is_concave = True

    def compute_impurity(self, sums, weight, xp):
        fractions = sums / weight[..., None]
        costs = xp.cumulative_sum(xp.ones_like(fractions), axis=-1)
        return xp.sum(costs * (fractions - fractions**1.5), axis=-1)


class Oscillating(xptree.Criterion):
    """Not concave, of either sign, and dependent on the absolute weight."""

    def compute_impurity(self, sums, weight, xp):
        return xp.sin(20 * sums[..., 1] / weight) + 1 / (weight + 3)


class LogVariance(xptree.Criterion):
    """The Gaussian likelihood with a variance per leaf, which a change of spread alone decreases."""

    def compute_statistics(self, y, xp):
        return xp.stack([y, y * y], axis=1)

    def compute_impurity(self, sums, weight, xp):
        return xp.log(sums[..., 1] / weight - (sums[..., 0] / weight) ** 2 + 1 / weight)


def compute_row_vectors(criterion, y, weight):
    """Return the row count, weight and statistics of each row, as in `brute_force`."""
    is_regression = isinstance(criterion, Variance | LogVariance)
    statistics = criterion.compute_statistics(y, np) if is_regression else y[:, None] == np.unique(y)
    weight = np.ones(len(y)) if weight is None else weight
    return np.column_stack([np.ones(len(y)), weight, statistics * weight[:, None]])


def compute_total_impurity(criterion, sums):
    statistics = sums[:, 2:] if isinstance(criterion, Variance | LogVariance) else sums[:, 2:].clip(min=0)
    return sums[:, 1] * criterion.compute_impurity(statistics, sums[:, 1], np)


def assert_optimal_custom_splits(model, X, y, weight, categorical=()):
    """Every split of a binary tree is the best by brute force, and every impurity is the criterion's."""
    criterion, tree, vectors = model.criterion, model.tree_, compute_row_vectors(model.criterion, y, weight)
    paths = model.decision_path(X).toarray().astype(bool).T & (vectors[:, 1] > 0)
    sums = paths @ vectors
    totals = compute_total_impurity(criterion, sums)
    np.testing.assert_allclose(tree.impurity, totals / sums[:, 1], rtol=1e-7, atol=1e-9)
    is_open = (tree.compute_node_depths() <= model.max_depth) & [len(set(y[rows])) > 1 for rows in paths]
    for node in np.flatnonzero(is_open):
        rows, children = paths[node], [tree.children_left[node], tree.children_right[node]]
        left = np.vstack(
            [
                (list_subset_splits if index in categorical else list_threshold_splits)(x, vectors[rows])
                for index, x in enumerate(X[rows].T)
            ]
        )
        left = left[np.minimum(left[:, 0], rows.sum() - left[:, 0]) >= model.min_samples_leaf]
        costs = sum(compute_total_impurity(criterion, side) for side in (left, sums[node] - left))
        # A node stays a leaf if every split would increase the impurity.
        actual = totals[children].sum() if children[0] >= 0 else totals[node]
        assert actual <= costs.min(initial=totals[node]) + 1e-8 * sums[node, 1], f"node {node}"
