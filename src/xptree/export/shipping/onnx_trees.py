"""Trees as the node lists of ONNX's TreeEnsembleRegressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import count_categories
from xptree.export.export_model import ExportModel
from xptree.export.shipping.onnx_graph import ML_DOMAIN, Graph
from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree import LEAF, Tree
from xptree.tree.routing import compute_branches

MAX_NODES = 2**24
"""Leaf indices are float32 outputs, which are exact up to this."""
MAX_CHAIN_LENGTH = 256
"""A split with more category tests uses a lookup table instead."""
MAX_DEPTH = 10_000
"""onnxruntime loads a tree by recursion, and overflows its stack at a few times this depth."""


def find_leaves(graph: Graph, matrix: str, model: ExportModel) -> str:
    """Return (rows, trees) indices among the leaves. The operator would sum leaf values in float32."""
    if max(tree.node_count for tree in model.trees) > MAX_NODES:
        raise ValueError(f"to_onnx supports at most {MAX_NODES:,} nodes per tree. Limit max_depth.")
    lookups: list[str] = []

    def add_lookup(feature: int, categories: NDArray[Any], branches: NDArray[Any], default: int) -> int:
        """Add a matrix column that holds the branch of one high-cardinality split, and return its index."""
        codes = graph("Gather", matrix, [feature], axis=1)
        codes = graph.add_cast(graph("Where", graph("IsNaN", codes), -1.0, codes), np.int64)
        branch = graph.add_lookup(codes, categories.astype(np.int64), branches, default)
        lookups.append(graph.add_cast(branch, np.float64))
        return len(model.schema.features) + len(lookups) - 1

    tables = [_convert_tree(model, index, add_lookup) for index in range(len(model.trees))]
    attributes = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    thresholds = graph.make_tensor(attributes.pop("nodes_values"))
    ranks = graph(
        "TreeEnsembleRegressor",
        graph("Concat", matrix, *lookups, axis=1) if lookups else matrix,
        domain=ML_DOMAIN,
        n_targets=len(tables),
        nodes_values_as_tensor=thresholds,
        **{name: array.tolist() for name, array in attributes.items()},
    )
    return graph.add_cast(ranks, np.int64)


def _convert_tree(model: ExportModel, index: int, add_lookup: Callable[..., int]) -> dict[str, NDArray[Any]]:
    """A categorical split becomes a chain that tests each category outside the missing branch.

    A split with a longer chain than `MAX_CHAIN_LENGTH` is a binary search on a column from `add_lookup`.
    """
    tree = model.trees[index]
    nodes, codes, branch = route_categories(tree, model, tree.other_branch != tree.missing_branch)
    is_tested = branch != tree.missing_branch[nodes]
    # onnxruntime lets tests share a child only if they are consecutive.
    order = np.flatnonzero(is_tested)[np.lexsort([branch[is_tested], nodes[is_tested]])]
    nodes, codes, branch = nodes[order], codes[order], branch[order]
    n_tests = np.bincount(nodes, minlength=tree.node_count)
    has_lookup, lookup_features = n_tests > MAX_CHAIN_LENGTH, {}
    for node in np.flatnonzero(has_lookup).tolist():
        listed = slice(*np.searchsorted(nodes, [node, node + 1]))
        feature, default = int(tree.feature[node]), int(tree.missing_branch[node])
        lookup_features[node] = add_lookup(feature, codes[listed], branch[listed], default)
    in_chain, n_tests = ~has_lookup[nodes], n_tests * ~has_lookup
    nodes, codes, branch = nodes[in_chain], codes[in_chain], branch[in_chain]
    starts = compute_offsets(np.where(has_lookup, tree.n_children - 1, np.maximum(n_tests, 1)))
    source = np.repeat(np.arange(tree.node_count), np.diff(starts))
    ids = np.arange(len(source))
    is_leaf = tree.feature[source] == LEAF
    tests = expand_ranges(starts[:-1], n_tests)
    first = np.where(is_leaf, 0, tree.first_child[source])
    values = np.where(is_leaf, 0.0, tree.threshold[source])
    true_ids, false_ids = starts[first], starts[first + 1]
    values[tests], true_ids[tests] = codes, starts[tree.first_child[nodes] + branch]
    is_last = tests + 1 == starts[nodes + 1]
    missing_ids = starts[tree.first_child[nodes] + tree.missing_branch[nodes]]
    false_ids[tests] = np.where(is_last, missing_ids, tests + 1)
    features = np.maximum(tree.feature[source], 0)
    for node, feature in lookup_features.items():
        search, children = slice(*starts[node : node + 2]), starts[tree.first_child[node] :]
        rows = _build_binary_search(int(search.start), children[: tree.n_children[node]].tolist())
        features[search] = feature
        values[search], true_ids[search], false_ids[search] = zip(*rows, strict=True)
    _check_depth(is_leaf, true_ids, false_ids)
    is_threshold, leaves = ~is_leaf & (n_tests[source] == 0), ids[is_leaf]
    return {
        "nodes_treeids": np.full(len(ids), index),
        "nodes_nodeids": ids,
        "nodes_featureids": features,
        "nodes_modes": np.where(is_leaf, "LEAF", np.where(is_threshold, "BRANCH_LEQ", "BRANCH_EQ")),
        "nodes_values": values,
        "nodes_truenodeids": true_ids * ~is_leaf,
        "nodes_falsenodeids": false_ids * ~is_leaf,
        "nodes_missing_value_tracks_true": (is_threshold & (tree.missing_branch[source] == 0)).astype(int),
        "target_treeids": np.full(len(leaves), index),
        "target_nodeids": leaves,
        "target_ids": np.full(len(leaves), index),
        "target_weights": np.arange(len(leaves), dtype=float),
    }


def _build_binary_search(first_id: int, child_ids: list[int], first_branch: int = 0) -> list[tuple[int, ...]]:
    """Return (threshold, true id, false id) of the tests that route a branch index, in preorder."""
    if not (half := len(child_ids) // 2):
        return []
    left = _build_binary_search(first_id + 1, child_ids[:half], first_branch)
    right = _build_binary_search(first_id + half, child_ids[half:], first_branch + half)
    targets = first_id + 1 if left else child_ids[0], first_id + half if right else child_ids[half]
    return [(first_branch + half - 1, *targets), *left, *right]


def _check_depth(is_leaf: NDArray[np.bool_], true_ids: NDArray[Any], false_ids: NDArray[Any]) -> None:
    if len(is_leaf) <= MAX_DEPTH:
        return
    # Targets have greater ids than their tests, so one pass finds the longest paths.
    depths = [0] * len(is_leaf)
    for node_id, true_id, false_id in np.c_[np.arange(len(is_leaf)), true_ids, false_ids][~is_leaf].tolist():
        depths[true_id] = depths[false_id] = depths[node_id] + 1
    if max(depths) > MAX_DEPTH:
        raise ValueError(
            f"A tree would be {max(depths):,} tests deep in ONNX, and onnxruntime loads only "
            f"{MAX_DEPTH:,} safely. Limit max_depth."
        )


def route_categories(tree: Tree, model: ExportModel, expand: NDArray[np.bool_]) -> tuple[NDArray[Any], ...]:
    """Return (nodes, codes, branches) for each split's listed categories, or all where `expand` is set."""
    counts = count_categories(model.schema)
    sizes = np.where(expand & (tree.n_levels > 0), counts[tree.feature], tree.n_levels)
    nodes, codes = np.repeat(np.arange(tree.node_count), sizes), expand_ranges(np.zeros_like(sizes), sizes)
    listed = ~expand[nodes]
    codes[listed] = tree.levels[tree.level_offsets[nodes[listed]] + codes[listed]]
    return nodes, codes, compute_branches(tree, nodes, codes.astype(np.float64))
