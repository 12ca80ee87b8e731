"""Trees for tests that need no fit: written out as nested nodes, or taken from scikit-learn."""

from dataclasses import dataclass, field

import numpy as np

from xptree.table import Column
from xptree.tree import ALL_BRANCHES, LEAF, Tree


@dataclass
class Node:
    """A node with its class weights, or with ``[weight]`` and a `mean`."""

    counts: list
    feature: int = LEAF
    threshold: float = np.nan
    children: list = field(default_factory=list)
    levels: dict = field(default_factory=dict)
    """The branch of each listed category."""
    missing: int = ALL_BRANCHES
    mean: float | None = None
    n_rows: int | None = None
    impurity: float | None = None


def make_split(feature, test, children, missing=ALL_BRANCHES):
    """Return an internal node that holds the sum of its children; `test` is a threshold or `Node.levels`."""
    counts = np.sum([child.counts for child in children], axis=0)
    node = Node(counts, feature, children=children, missing=missing)
    if children[0].mean is not None:
        node.mean = sum(child.mean * child.counts[0] for child in children) / counts[0]
    setattr(node, "levels" if isinstance(test, dict) else "threshold", test)
    return node


def entropy(counts):
    probabilities = np.array([count for count in counts if count > 0]) / (np.sum(counts) or 1)
    return float(-(probabilities * np.log2(probabilities)).sum())


def to_tree(root):
    nodes, values = [root], [np.divide(root.counts, np.sum(root.counts))]
    for node, value in zip(nodes, values, strict=True):
        nodes += node.children
        values += [
            np.divide(child.counts, np.sum(child.counts)) if np.any(child.counts) else value
            for child in node.children
        ]

    def collect_field(read, dtype):
        return np.array([read(node) for node in nodes], dtype)

    n_children = collect_field(lambda node: len(node.children), np.int32)
    listed = np.array([pair for node in nodes for pair in sorted(node.levels.items())], np.int32).reshape(
        -1, 2
    )
    return Tree(
        feature=collect_field(lambda node: node.feature, np.int32),
        threshold=collect_field(lambda node: node.threshold, float),
        n_children=n_children,
        first_child=(1 + np.cumsum(n_children) - n_children).astype(np.int32),
        missing_branch=collect_field(lambda node: node.missing if node.children else 0, np.int32),
        n_levels=collect_field(lambda node: len(node.levels), np.int32),
        levels=listed[:, 0].copy(),
        level_branch=listed[:, 1].copy(),
        n_rows=collect_field(
            lambda node: np.sum(node.counts) if node.n_rows is None else node.n_rows, np.int32
        ),
        weight=collect_field(lambda node: np.sum(node.counts), float),
        value=np.array(values) if root.mean is None else collect_field(lambda node: [node.mean], float),
        impurity=collect_field(
            lambda node: entropy(node.counts) if node.impurity is None else node.impurity, float
        ),
    )


def from_sklearn(model):
    source = model.tree_
    nodes = []
    for weight, value, n_rows, impurity in zip(
        source.weighted_n_node_samples,
        source.value[:, 0],
        source.n_node_samples,
        source.impurity,
        strict=True,
    ):
        counts, mean = (weight * value, None) if hasattr(model, "classes_") else ([weight], value[0])
        nodes.append(Node(counts, mean=mean, n_rows=n_rows, impurity=impurity))
    for index in np.flatnonzero(source.children_left >= 0):
        node = nodes[index]
        node.feature, node.threshold = source.feature[index], source.threshold[index]
        node.children = [nodes[source.children_left[index]], nodes[source.children_right[index]]]
        node.missing = 1 - int(source.missing_go_to_left[index])
    return to_tree(nodes[0])


def make_chain_tree(depth, run):
    """Return a tree that splits off `run` rows at each depth, and those rows, with alternating labels."""
    X = np.arange(run * (depth + 1.0))[:, None]
    labels = (np.arange(len(X)) // run % 2).astype(np.int32)
    node = Node(run * np.eye(2)[depth % 2])
    for step in reversed(range(depth)):
        node = make_split(0, run * (step + 1.0) - 1, [Node(run * np.eye(2)[step % 2]), node])
    return to_tree(node), X, labels


def compute_node_fractions(tree, row, node=0):
    """Return the fraction of one row that reaches each node, by the rules as `Tree` states them."""
    fractions = {node: 1.0}
    if tree.feature[node] == LEAF:
        return fractions
    children = range(tree.first_child[node], tree.first_child[node] + tree.n_children[node])
    value, branch = row[tree.feature[node]], tree.missing_branch[node]
    if not np.isnan(value) and tree.n_levels[node]:
        listed = slice(*tree.level_offsets[node : node + 2])
        other = len(children) - 1 if tree.weight[children[-1]] == 0 else branch
        branch = dict(zip(tree.levels[listed], tree.level_branch[listed], strict=True)).get(value, other)
    elif not np.isnan(value):
        branch = int(value > tree.threshold[node])
    for child in children if branch == ALL_BRANCHES else [children[branch]]:
        fraction = tree.weight[child] / tree.weight[node] if branch == ALL_BRANCHES else 1.0
        fractions |= {
            descendant: fraction * descendant_fraction
            for descendant, descendant_fraction in compute_node_fractions(tree, row, child).items()
        }
    return fractions


def predict_values(tree, X):
    """Return the probabilities or means that the tree predicts."""
    fractions = [compute_node_fractions(tree, row).items() for row in X]
    return np.array(
        [
            sum(fraction * tree.value[node] for node, fraction in pairs if tree.feature[node] == LEAF)
            for pairs in fractions
        ]
    )


def assert_close_tree(actual, expected):
    for name in Tree.__dataclass_fields__:
        assert getattr(actual, name).dtype == getattr(expected, name).dtype, name
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-9, 1e-12, err_msg=name)


def make_column(name, kind="number", **details):
    return Column(name, "category" if "levels" in details else kind, "drawn", **details)
