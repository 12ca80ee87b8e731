"""Gains and ratios from their definitions, by trying every split."""

import numpy as np


def entropy(weights):
    probabilities = weights[weights > 0] / weights.sum()
    return -(probabilities * np.log2(probabilities)).sum()


def gini(weights):
    return 1 - ((weights / weights.sum()) ** 2).sum()


def compute_gain(branch, y, weights, measure=entropy):
    branch_weights = [
        np.bincount(y[branch == index], weights[branch == index]) for index in np.unique(branch)
    ]
    return (
        measure(np.bincount(y, weights))
        - sum(class_weights.sum() * measure(class_weights) for class_weights in branch_weights)
        / weights.sum()
    )


def find_best_branches(x, y, weights, by_level, measure=entropy):
    """Return each row's branch in the column's best split; the lowest threshold wins a tie."""
    if by_level:
        return np.unique(x, return_inverse=True)[1]
    splits = [(x > value).astype(int) for value in np.unique(x)[:-1]]
    return max(splits, key=lambda branch: round(compute_gain(branch, y, weights, measure), 12))
