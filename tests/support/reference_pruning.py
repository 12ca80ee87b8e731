"""C4.5's pruning as it is usually stated, node by node and recursively, over trees with given splits."""

from dataclasses import dataclass, field
from math import sqrt
from statistics import NormalDist

import numpy as np

from support.random_trees import Node, to_tree


@dataclass
class SplitTree:
    """The splits of a tree. A categorical split has no threshold, and a child for every declared category."""

    feature: int = -1
    threshold: float | None = None
    children: list = field(default_factory=list)


def estimate_errors(n, errors, confidence):
    if n < 1e-6:
        return 0.0
    if errors == 0:
        return n * (1 - confidence ** (1 / n))
    if errors < 1:
        return (1 - errors) * estimate_errors(n, 0, confidence) + errors * estimate_errors(n, 1, confidence)
    if errors + 0.5 >= n:
        return max(n, errors)
    z, f = NormalDist().inv_cdf(1 - confidence), (errors + 0.5) / n
    return n * (f + z * z / (2 * n) + z * sqrt(f / n - f * f / n + z * z / (4 * n * n))) / (1 + z * z / n)


@dataclass
class ReferencePruner:
    """A table. A node's rows are given as a weight for every row of it."""

    X: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    n_levels: np.ndarray
    n_classes: int

    def counts(self, weights):
        return np.bincount(self.labels, weights, self.n_classes)

    def divide(self, shape, weights):
        values = self.X[:, shape.feature]
        if shape.threshold is None:
            branch_weights = [weights * (values == category) for category in range(len(shape.children))]
        else:
            branch_weights = [weights * (values <= shape.threshold), weights * (values > shape.threshold)]
        total = np.sum(branch_weights) or 1.0
        return [
            branch_weight + weights * np.isnan(values) * branch_weight.sum() / total
            for branch_weight in branch_weights
        ]

    def grow_at_random(self, rng, depth, weights=None):
        weights = self.weights if weights is None else weights
        if depth == 0 or weights.sum() < 3:
            return SplitTree()
        for feature in rng.permutation(len(self.n_levels)):
            seen = np.unique(self.X[(weights > 0) & ~np.isnan(self.X[:, feature]), feature])
            if len(seen) > 1:
                threshold = None if self.n_levels[feature] else rng.choice(seen[:-1])
                shape = SplitTree(feature, threshold, [None] * (self.n_levels[feature] or 2))
                shape.children = [
                    self.grow_at_random(rng, depth - 1, child_weights)
                    for child_weights in self.divide(shape, weights)
                ]
                return shape
        return SplitTree()

    def tree(self, shape):
        return to_tree(self._node(shape, self.weights))

    def _node(self, shape, weights):
        node = Node(self.counts(weights), shape.feature, n_rows=np.count_nonzero(weights))
        if shape.children:
            nodes = list(map(self._node, shape.children, self.divide(shape, weights)))
            node.children = [child for child in nodes if child.n_rows]
            node.children += [child for child in nodes if not child.n_rows][:1]
            if shape.threshold is None:
                categories = [category for category, child in enumerate(nodes) if child.n_rows]
                node.levels = {category: branch for branch, category in enumerate(categories)}
            else:
                node.threshold = shape.threshold
        return node

    def errors(self, shape, weights, confidence):
        if not shape.children:
            counts = self.counts(weights)
            return estimate_errors(counts.sum(), counts.sum() - counts.max(), confidence)
        pairs = zip(shape.children, self.divide(shape, weights), strict=True)
        return sum(self.errors(child, branch_weight, confidence) for child, branch_weight in pairs)

    def prune(self, shape, weights, confidence, raising):
        if not shape.children:
            return shape
        branch_weights = self.divide(shape, weights)
        children = [
            self.prune(child, child_weights, confidence, raising)
            for child, child_weights in zip(shape.children, branch_weights, strict=True)
        ]
        shape = SplitTree(shape.feature, shape.threshold, children)
        max_weight = max(branch_weight.sum() for branch_weight in branch_weights)
        heaviest = [
            child
            for child, branch_weight in zip(children, branch_weights, strict=True)
            if branch_weight.sum() > max_weight - 1e-6
        ][-1]
        as_leaf = self.errors(SplitTree(), weights, confidence)
        as_subtree = self.errors(shape, weights, confidence)
        as_raised = self.errors(heaviest, weights, confidence) if raising else np.inf
        if as_leaf <= min(as_subtree, as_raised) + 0.100001:
            return SplitTree()
        return (
            self.prune(heaviest, weights, confidence, raising)
            if as_raised <= as_subtree + 0.100001
            else shape
        )


def make_random_training_data(seed, n_rows=300, missing=0.1):
    """Numeric and categorical columns, some with missing values, and noisy labels."""
    rng = np.random.default_rng(seed)
    n_levels = np.array([0, 0, 0, 3, 9, 2])
    X = np.column_stack(
        [rng.integers(0, category_count or 12, n_rows) for category_count in n_levels]
    ).astype(float)
    n_classes = 2 + seed % 2
    labels = ((X[:, 0] > 5) + (X[:, 4] % 2) * (X[:, 1] > 3) + (rng.random(n_rows) < 0.1)) % n_classes
    X[rng.random(X.shape) < missing * rng.integers(0, 2, len(n_levels))] = np.nan
    weights = rng.uniform(0.3, 3, n_rows) if seed % 3 == 0 else np.ones(n_rows)
    return ReferencePruner(X, labels.astype(np.int32), weights, n_levels, n_classes), rng
