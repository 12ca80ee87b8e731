"""Shapley values by their definition: a weighted sum over all subsets of the columns."""

from math import comb

import numpy as np

from xptree.tree import ALL_BRANCHES, LEAF
from xptree.tree.routing import compute_branches


def compute_subset_values(tree, column_indices, row, is_known, node=0):
    """Return the (subsets, outputs) expected predictions, given the (subsets, columns) mask `is_known`."""
    if (feature := tree.feature[node]) == LEAF:
        return np.tile(tree.value[node], (len(is_known), 1))
    branch, total = compute_branches(tree, np.array([node]), row[[feature]])[0], 0.0
    follows_row = is_known[:, column_indices[feature]] & (branch != ALL_BRANCHES)
    for index in range(tree.n_children[node]):
        child = tree.first_child[node] + index
        probability = np.where(follows_row, index == branch, tree.weight[child] / tree.weight[node])
        total += probability[:, None] * compute_subset_values(tree, column_indices, row, is_known, child)
    return total


def compute_shapley_values(model, X):
    """Return the (rows, columns, outputs) values and the (outputs,) base values of a fitted estimator."""
    fitted = model.__fitted_model__()
    schema, count = fitted.schema, len(fitted.schema.columns)
    subsets = np.arange(1 << count)
    is_known = (subsets[:, None] >> np.arange(count) & 1).astype(bool)
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
    values = []
    for row in schema.read(X):
        games = [compute_subset_values(tree, schema.column_indices, row, is_known) for tree in fitted.trees]
        game = np.mean(games, axis=0)
        for column in range(count):
            others = subsets[~is_known[:, column]]
            values.append(weights[is_known[others].sum(axis=1)] @ (game[others | 1 << column] - game[others]))
    return np.reshape(values, (-1, count, game.shape[1])), game[0]
