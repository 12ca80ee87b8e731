"""A tree or forest as an ONNX model that computes in float64."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.shipping.onnx_graph import Graph, encode_inputs
from xptree.export.shipping.onnx_trees import find_leaves, route_categories
from xptree.table.object_arrays import to_string
from xptree.tree import ALL_BRANCHES, LEAF


def to_onnx(model: Any, *, feature_names: Iterable[Any] | None = None) -> Any:
    """Convert a fitted tree or forest to ONNX, which the extra ``xptree[onnx]`` installs.

    If all columns are numbers or booleans, the only input is ``X``, a float64 matrix. Otherwise each column
    is a named vector: float64 for numbers, booleans and numeric categories (missing: NaN); stripped strings
    for other categories (``""``); int64 for times and 64-bit integers (the minimum int64). Each input's
    ``doc_string`` gives its unit.

    Parameters
    ----------
    model : estimator
        A fitted tree or forest.
    feature_names : list, default=None
        As in `export_text`.

    Returns
    -------
    onnx.ModelProto
        A classifier's outputs are ``label`` and ``probabilities``, and a regressor's is ``prediction``.

    Examples
    --------
    >>> import numpy as np, onnxruntime
    >>> from xptree import DecisionTreeClassifier, to_onnx
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "low", "high"])
    >>> session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    >>> session.run(["label"], {"X": np.array([[2.5], [2.6]])})[0].tolist()
    ['low', 'high']
    """
    fitted = create_export_model(model, feature_names, allow_forest=True)
    graph = Graph(set(map(str, fitted.feature_names)))
    matrix = encode_inputs(graph, fitted)
    predict = _route_fractionally if fitted.tree.has_fractional_routing else _average_trees
    values = predict(graph, matrix, fitted)
    if fitted.class_names is None:
        graph.add_output("prediction", graph("Squeeze", values, [1]), np.float64, [])
    else:
        labels = fitted.classes
        if labels.dtype.kind not in "biuf":
            labels = np.array([to_string(label) for label in fitted.class_names], object)
        elif labels.dtype.kind == "f" and labels.itemsize not in (4, 8):
            labels = labels.astype(np.float64)
        else:
            labels = labels.astype(labels.dtype.newbyteorder("="))
        best = graph("ArgMax", values, axis=1, keepdims=0)
        graph.add_output("label", graph("Gather", labels, best), labels.dtype, [])
        graph.add_output("probabilities", values, np.float64, [len(labels)])
    return graph.build_model(fitted.estimator_name)


def _average_trees(graph: Graph, matrix: str, model: ExportModel) -> str:
    """Sum in tree order, as `predict` does."""
    leaves, total = find_leaves(graph, matrix, model), ""
    for index, tree in enumerate(model.trees):
        value = graph("Gather", tree.value[tree.feature == LEAF], graph("Gather", leaves, index, axis=1))
        total = graph("Add", total, value) if index else value
    return graph("Div", total, float(len(model.trees)))


def _route_fractionally(graph: Graph, matrix: str, model: ExportModel) -> str:
    """ONNX trees cannot divide a row, so compute its fraction in every node, depth by depth."""
    tree, weight = model.tree, model.tree.weight
    parent, is_leaf, is_categorical = tree.parent, tree.feature == LEAF, tree.n_levels > 0
    split_nodes, _, branches = route_categories(tree, model, is_categorical)
    # The table holds the two branches of numeric splits, then each categorical split's branch by category.
    table = graph.add_constant(np.concatenate([[0, 1], branches]))
    offsets = np.where(is_categorical, 2 + np.searchsorted(split_nodes, np.arange(tree.node_count)), 0)
    fractions, total = "", ""
    for previous, (start, stop) in zip(tree.depth_offsets, pairwise(tree.depth_offsets[1:]), strict=False):
        nodes, splits = np.arange(start, stop), parent[start:stop]
        branch, missing = nodes - tree.first_child[splits], tree.missing_branch[splits]
        values = graph("Gather", matrix, tree.feature[splits], axis=1)
        is_missing = graph("IsNaN", values)
        is_above = graph.add_cast(graph("Greater", values, tree.threshold[splits]), np.float64)
        index = graph("Where", is_categorical[splits], graph("Where", is_missing, 0.0, values), is_above)
        taken = graph("Gather", table, graph("Add", graph.add_cast(index, np.int64), offsets[splits]))
        ratios = np.where(missing == ALL_BRANCHES, weight[nodes] / weight[splits], missing == branch)
        step = graph("Where", is_missing, ratios, graph.add_cast(graph("Equal", taken, branch), np.float64))
        if fractions:
            step = graph("Mul", graph("Gather", fractions, splits - previous, axis=1), step)
        fractions, value = step, graph("MatMul", step, tree.value[nodes] * is_leaf[nodes, None])
        total = graph("Add", total, value) if total else value
    return total
