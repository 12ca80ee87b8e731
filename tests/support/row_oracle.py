"""The oracle for what summed statistics cannot express: several outputs, medians and monotonic bounds.

A row's vector is one-hot, so the sum over one side of a split is the set of its rows, and impurities are
computed from their definitions. The cost is quadratic in a node's rows: keep the tables small.
"""

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx

from support import brute_force
from support.brute_force import ROWS, STATISTICS, WEIGHT
from support.oracle import TOLERANCE, Oracle

MARGIN = 1e-9
"""A value this close to a bound, or to its sibling's, may count as on either side of it."""


def assert_optimal_splits_by_rows(model, X, y, sample_weight=None):
    """`assert_optimal_splits` for several outputs, any criterion and `monotonic_cst`, on numeric features."""
    RowOracle(model, X, y, sample_weight).check()


def compute_medians(y, weights):
    """Return, per row of `weights`, the midpoint of the values that minimize the weighted absolute error."""
    order = np.argsort(y)
    cumulative_weights = np.cumsum(weights[:, order], axis=1) / weights.sum(axis=1, keepdims=True)
    return (
        y[order][(cumulative_weights < 0.5 - 1e-12).sum(axis=1)]
        + y[order][(cumulative_weights <= 0.5 + 1e-12).sum(axis=1)]
    ) / 2


class RowOracle(Oracle):
    def __init__(self, model, X, y, sample_weight):
        super().__init__(model, X, y, sample_weight)
        self.outputs = self.y.reshape(len(self.y), -1).T
        self.directions = model.monotonic_cst or [0] * X.shape[1]
        self.bounds = {0: (-np.inf, np.inf)}

    def compute_vectors(self, node, rows):
        self.node, self.rows = node, rows
        return np.column_stack([np.ones(len(rows)), self.weight[rows], np.eye(len(rows))])

    def compute_side_weights(self, sides):
        return sides[:, STATISTICS] * self.weight[self.rows]

    def predict(self, sides):
        """Return the (sides, width) values, before monotonic bounds are applied."""
        weights, output_values = self.compute_side_weights(sides), []
        for y in self.outputs:
            node_targets = y[self.rows]
            if self.criterion == "absolute_error":
                output_values.append(compute_medians(node_targets, weights))
            else:
                targets = (
                    node_targets[:, None] if self.classes is None else node_targets[:, None] == np.unique(y)
                )
                output_values.append(weights @ targets / sides[:, [WEIGHT]])
        return np.column_stack(output_values)

    def compute_impurities(self, sides):
        totals = []
        for y in self.outputs[:, self.rows]:
            if self.criterion == "absolute_error":
                weights = self.compute_side_weights(sides)
                totals.append((weights @ np.abs(y[:, None] - y)).min(axis=1))
            else:
                sums = sides[:, STATISTICS] @ brute_force.compute_row_vectors(
                    y, self.weight[self.rows], self.criterion
                )
                totals.append(brute_force.compute_total_impurity(sums, self.criterion))
        return np.mean(totals, axis=0)

    def is_admissible(self, sides):
        is_valid = (sides[:, ROWS] >= self.min_leaf_rows) & (sides[:, WEIGHT] >= self.min_leaf_weight)
        if self.criterion == "poisson":
            is_valid &= (sides[:, STATISTICS] @ self.outputs[:, self.rows].T > 0).all(axis=1)
        return is_valid

    def compute_tolerance(self, vectors):
        return TOLERANCE * abs(self.compute_node_impurity(vectors)) + 1e-12

    def check_statistics(self, node, rows, vectors):
        node_vector = vectors.sum(axis=0, keepdims=True)
        value = self.predict(node_vector)[0]
        if any(self.directions):
            bounded = np.clip(value[-1], *self.bounds[node])
            value = [bounded] if self.classes is None else [1 - bounded, bounded]
        assert self.tree.n_rows[node] == len(rows), f"node {node}"
        assert self.tree.weight[node] == approx(node_vector[0, WEIGHT], rel=1e-8), f"node {node}"
        assert_allclose(self.tree.value[node], value, rtol=1e-8, atol=1e-9, err_msg=f"node {node}")
        impurity = self.compute_node_impurity(vectors) / node_vector[0, WEIGHT]
        assert self.tree.impurity[node] == approx(impurity, rel=1e-7, abs=1e-9), f"node {node}"

    def is_monotonic(self, feature, left, vectors, margin):
        """Return whether each split's child values follow the feature's direction and the node's bounds."""
        if not self.directions[feature] or not len(left):
            return np.ones(len(left), bool)
        left_value, right_value = (self.predict(side)[:, -1] for side in (left, vectors.sum(axis=0) - left))
        min_value, max_value = self.bounds[self.node]
        is_within = (np.minimum(left_value, right_value) >= min_value + margin) & (
            np.maximum(left_value, right_value) <= max_value - margin
        )
        return is_within & ((right_value - left_value) * self.directions[feature] >= margin)

    def find_best_gain(self, features, rows, vectors):
        splits = {
            feature: brute_force.list_threshold_splits(self.X[rows, feature], vectors) for feature in features
        }
        splits = {feature: left[left[:, ROWS] > 0] for feature, left in splits.items()}
        left = [left[self.is_monotonic(feature, left, vectors, MARGIN)] for feature, left in splits.items()]
        return self.find_best_gain_among(np.vstack(left), vectors)

    def check_split(self, node, rows, vectors, goes_left):
        super().check_split(node, rows, vectors, goes_left)
        feature, child = self.tree.feature[node], self.tree.first_child[node]
        sides = np.array([vectors[goes_left].sum(axis=0), vectors[~goes_left].sum(axis=0)])
        assert self.is_monotonic(feature, sides[:1], vectors, -MARGIN), f"node {node} breaks its constraint"
        (min_value, max_value), middle = self.bounds[node], self.predict(sides)[:, -1].mean()
        child_bounds = [(min_value, middle), (middle, max_value)][:: self.directions[feature] or 1]
        self.bounds[child], self.bounds[child + 1] = (
            child_bounds if self.directions[feature] else [(min_value, max_value)] * 2
        )
