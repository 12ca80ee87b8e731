"""Check a fitted CART tree node by node against brute force.

Splits are compared by the impurity that they reach, so a different tie-break cannot fail a correct tree.
"""

import math

import numpy as np
from numpy.testing import assert_allclose
from pytest import approx

from support import brute_force
from support.brute_force import ROWS, WEIGHT, compute_total_impurity

LEAF = -1
TOLERANCE = 1e-9
"""Relative to a node's impurity: far above the rounding error, far below the gap between two gains."""


def assert_optimal_splits(model, X, y, sample_weight=None):
    """Assert that every split of `model` is the best admissible one, and that no leaf has one.

    `X` is a float array, in which the columns of `model.categorical_features` hold few categories. With
    `max_features`, a split must be the best of its feature; with random thresholds, only admissible.
    """
    Oracle(model, X, y, sample_weight).check()


def compute_row_weights(y, sample_weight, class_weight):
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    if class_weight is None:
        return weight
    if class_weight == "balanced":
        labels = np.unique(y)
        class_weight = {label: weight.sum() / len(labels) / weight[y == label].sum() for label in labels}
    return weight * [class_weight.get(label, 1) for label in y]


def resolve_row_count(limit, n_rows):
    return math.ceil(limit * n_rows) if isinstance(limit, float) else limit


class Oracle:
    def __init__(self, model, X, y, sample_weight):
        self.model, self.tree, self.criterion = model, model.tree_.native, model.criterion
        self.classes = getattr(model, "classes_", None)
        weight = compute_row_weights(y, sample_weight, getattr(model, "class_weight", None))
        has_weight = weight > 0
        self.X, self.y, self.weight = X[has_weight].astype(np.float64), y[has_weight], weight[has_weight]
        declared = model.categorical_features
        self.categories = declared if isinstance(declared, list) else []
        self.min_split_rows = resolve_row_count(model.min_samples_split, len(self.y))
        self.min_leaf_rows = resolve_row_count(model.min_samples_leaf, len(self.y))
        self.min_leaf_weight = model.min_weight_fraction_leaf * self.weight.sum()
        self.min_gain = model.min_impurity_decrease * self.weight.sum()
        self.gains = {}
        """The gain of each internal node, and the best possible gain of each leaf that may split."""

    def check(self):
        stack = [(0, 0, np.arange(len(self.y)))]
        while stack:
            node, depth, rows = stack.pop()
            vectors = self.compute_vectors(node, rows)
            self.check_statistics(node, rows, vectors)
            if self.tree.feature[node] == LEAF:
                if self.may_split(depth, rows):
                    self.check_leaf(node, rows, vectors)
                continue
            assert self.may_split(depth, rows), f"node {node} should be a leaf"
            goes_left = self.route_rows(node, rows)
            self.check_split(node, rows, vectors, goes_left)
            child = self.tree.first_child[node]
            stack += [(child, depth + 1, rows[goes_left]), (child + 1, depth + 1, rows[~goes_left])]
        self.check_best_first()

    def compute_vectors(self, node, rows):
        return brute_force.compute_row_vectors(self.y[rows], self.weight[rows], self.criterion)

    def compute_impurities(self, sides):
        return compute_total_impurity(sides, self.criterion)

    def check_statistics(self, node, rows, vectors):
        y, weight = self.y[rows], self.weight[rows]
        assert self.tree.n_rows[node] == len(rows), f"node {node}"
        assert self.tree.weight[node] == approx(weight.sum(), rel=1e-8), f"node {node}"
        targets = y[:, None] if self.classes is None else y[:, None] == self.classes
        mean = np.average(targets, axis=0, weights=weight)
        assert_allclose(self.tree.value[node], mean, rtol=1e-8, atol=1e-9, err_msg=f"node {node}")
        impurity = self.compute_node_impurity(vectors) / weight.sum()
        assert self.tree.impurity[node] == approx(impurity, rel=1e-7, abs=1e-9), f"node {node}"

    def may_split(self, depth, rows):
        y, weight = self.y[rows], self.weight[rows]
        if depth == self.model.max_depth or len(rows) < self.min_split_rows or (y == y[0]).all():
            return False
        purity = getattr(self.model, "max_purity", 1)
        return purity == 1 or max(weight[y == label].sum() for label in set(y)) < purity * weight.sum()

    def compute_node_impurity(self, vectors):
        return self.compute_impurities(vectors.sum(axis=0, keepdims=True))[0]

    def is_admissible(self, sides):
        is_large = (sides[:, ROWS] >= self.min_leaf_rows) & (sides[:, WEIGHT] >= self.min_leaf_weight)
        return is_large & brute_force.has_positive_target(sides) if self.criterion == "poisson" else is_large

    def find_best_gain_among(self, left, vectors):
        """Return the best gain of the splits with these `left` vectors, or -inf if none is admissible."""
        right = vectors.sum(axis=0) - left
        is_valid = self.is_admissible(left) & self.is_admissible(right)
        child_impurity = sum(self.compute_impurities(side[is_valid]) for side in (left, right))
        return self.compute_node_impurity(vectors) - child_impurity.min(initial=np.inf)

    def find_best_gain(self, features, rows, vectors):
        # The best subset of categories is a prefix of their mean order, unless that split is not admissible.
        # Then only the other prefixes are guaranteed to be searched.
        is_limited = self.min_leaf_rows > 1 or self.min_leaf_weight > 0 or self.criterion == "poisson"
        has_order = self.classes is None or len(set(self.y[rows])) == 2
        list_category_splits = (
            brute_force.list_mean_order_splits if is_limited and has_order else brute_force.list_subset_splits
        )
        left = [
            (list_category_splits if feature in self.categories else brute_force.list_threshold_splits)(
                x, vectors
            )
            for feature, x in zip(features, self.X[rows][:, features].T, strict=True)
        ]
        return self.find_best_gain_among(np.vstack(left), vectors)

    def compute_tolerance(self, vectors):
        # The second term is the rounding left when nearly equal targets cancel.
        return TOLERANCE * abs(self.compute_node_impurity(vectors)) + 1e-13 * np.abs(vectors[:, 2:]).sum()

    def check_leaf(self, node, rows, vectors):
        gain = self.find_best_gain(list(range(self.X.shape[1])), rows, vectors)
        if gain == -np.inf or (self.min_gain and gain < self.min_gain + self.compute_tolerance(vectors)):
            return
        assert self.model.max_leaf_nodes == (self.tree.feature == LEAF).sum(), f"node {node} can gain {gain}"
        self.gains[node] = gain

    def check_split(self, node, rows, vectors, goes_left):
        gain = self.find_best_gain_among(vectors[goes_left].sum(axis=0, keepdims=True), vectors)
        assert gain >= self.min_gain - self.compute_tolerance(vectors), (
            f"the split of node {node} is not admissible"
        )
        self.gains[node] = gain
        if self.model.splitter == "best":
            is_sampled = self.model.max_features is not None
            features = [self.tree.feature[node]] if is_sampled else list(range(self.X.shape[1]))
            best = self.find_best_gain(features, rows, vectors)
            assert gain >= best - self.compute_tolerance(vectors), (
                f"node {node} gains {gain} but can gain {best}"
            )

    def route_rows(self, node, rows):
        """Return which rows take branch 0, and check the form of the node's split."""
        tree, feature = self.tree, self.tree.feature[node]
        x = self.X[rows, feature]
        missing = np.isnan(x)
        route_present = self.route_categories if feature in self.categories else self.route_numbers
        goes_left = np.full(len(x), tree.missing_branch[node] == 0)
        goes_left[~missing] = route_present(node, x[~missing])
        assert tree.n_children[node] == 2
        assert tree.missing_branch[node] in (0, 1)
        if not missing.any():
            missing_branch_weight = tree.weight[tree.first_child[node] + tree.missing_branch[node]]
            assert missing_branch_weight >= tree.weight[node] * (0.5 - TOLERANCE), (
                f"node {node} sends NaN to its lighter child"
            )
        return goes_left

    def route_numbers(self, node, x):
        threshold = self.tree.threshold[node]
        goes_left = x <= threshold
        assert goes_left.any(), f"node {node}"
        if goes_left.all():
            assert threshold == np.inf, f"node {node}"
        elif self.model.splitter == "best":
            midpoint = (x[goes_left].max() + x[~goes_left].min()) / 2
            assert threshold == approx(midpoint, rel=1e-14, abs=1e-15), f"node {node}"
        return goes_left

    def route_categories(self, node, x):
        tree = self.tree
        start = tree.n_levels[:node].sum()
        category_slice = slice(start, start + tree.n_levels[node])
        categories = self.model.schema_.columns[tree.feature[node]].levels
        values = np.array([float(categories[code]) for code in tree.levels[category_slice]])
        assert sorted(values) == sorted(set(x)), f"node {node} should list the categories of its rows"
        return np.isin(x, values[tree.level_branch[category_slice] == 0])

    def check_best_first(self):
        """Replay the growth: no node was split while a final leaf had a higher gain."""
        compute_tolerance = TOLERANCE * self.tree.weight[0] * self.tree.impurity[0]
        frontier = {0}
        while inner := [node for node in frontier if self.tree.feature[node] != LEAF]:
            node = max(inner, key=self.gains.get)
            assert self.gains[node] >= max(self.gains[other] for other in frontier) - compute_tolerance, (
                f"node {node}"
            )
            child = self.tree.first_child[node]
            frontier = (frontier - {node}) | ({child, child + 1} & self.gains.keys())
