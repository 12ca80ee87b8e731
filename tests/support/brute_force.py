"""Every binary split of a node's rows, scored by the textbook formulas.

A set of rows is represented by one vector: its row count, its weight, and then either its weight in each
class or the sums that the regression criterion needs. Functions take a matrix of such vectors.
"""

from itertools import product

import numpy as np
from scipy.special import xlogy

ROWS, WEIGHT, STATISTICS = 0, 1, slice(2, None)


def compute_row_vectors(y, weight, criterion):
    """Return the vector of each row."""
    if criterion == "squared_error":
        centered = y - np.average(y, weights=weight)
        statistics = [weight * centered, weight * centered**2]
    elif criterion == "poisson":
        statistics = [weight * y, weight * xlogy(y, y), y > 0]
    else:
        statistics = [weight * (y == label) for label in np.unique(y)]
    return np.column_stack([np.ones(len(y)), weight, *statistics])


def compute_total_impurity(sums, criterion):
    """Return weight times impurity for each vector."""
    weight, statistics = sums[:, WEIGHT], sums[:, STATISTICS]
    if criterion == "squared_error":
        return statistics[:, 1] - statistics[:, 0] ** 2 / weight
    clipped = np.maximum(statistics, 0)
    if criterion == "poisson":
        return statistics[:, 1] - xlogy(clipped[:, 0], clipped[:, 0] / weight)
    probabilities = clipped / weight[:, None]
    if criterion == "gini":
        return weight * (1 - (probabilities**2).sum(axis=1))
    assert criterion in ("entropy", "log_loss")
    return -weight * xlogy(probabilities, probabilities).sum(axis=1) / np.log(2)


def has_positive_target(sums):
    """Return whether each Poisson vector includes a positive target."""
    return sums[:, -1] > 0


def list_threshold_splits(x, vectors):
    """Return the left vector of every threshold, with missing rows on either side, or alone on the right."""
    is_present = ~np.isnan(x)
    order = np.argsort(x[is_present])
    values, prefix_sums = x[is_present][order], np.cumsum(vectors[is_present][order], axis=0)
    left = prefix_sums[:-1][values[:-1] < values[1:]]
    if is_present.all():
        return left
    return np.vstack([left, left + vectors[~is_present].sum(axis=0), prefix_sums[-1:]])


def sum_categories(x, vectors):
    """Return the vector of each category. NaN counts as a category."""
    _, category_index = np.unique(x, return_inverse=True, equal_nan=True)
    return np.array(
        [vectors[category_index == index].sum(axis=0) for index in range(category_index.max() + 1)]
    )


def list_subset_splits(x, vectors):
    """Return the left vector of every partition of the categories into two sets."""
    category_sums = sum_categories(x, vectors)
    subsets = [(0, *bits) for bits in product((0, 1), repeat=len(category_sums) - 1)]
    return (np.array(subsets) @ category_sums)[1:]


def list_mean_order_splits(x, vectors):
    """Return the left vector of every prefix of the categories in order of their mean target.

    Splits between categories of equal mean are omitted, since they depend on how that tie is broken.
    """
    category_sums = sum_categories(x, vectors)
    means = category_sums[:, STATISTICS][:, 0] / category_sums[:, WEIGHT]
    order = np.argsort(means)
    return np.cumsum(category_sums[order], axis=0)[:-1][np.diff(means[order]) > 1e-9 * np.abs(means).max()]
