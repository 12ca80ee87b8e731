"""A tree as indented text, in the layout of scikit-learn's `export_text`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import MAX_EMPTY_BRANCHES, Conditions
from xptree.export.export_model import ExportModel, check_integer, create_export_model
from xptree.export.formatting import MAX_SHOWN_CATEGORIES, choose_digits, format_name, format_split
from xptree.tree import LEAF, Tree


def export_text(
    decision_tree: Any,
    *,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | None = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """Return a fitted tree as text.

    On a column that had missing values in training, ``(or missing)`` marks the branch that takes them and
    unseen categories. ``or other`` adds the categories that no branch lists. ID3 and C4.5 send missing
    values down every branch, so their lines have no mark, except where ID3 saw some at that node. Long
    category lists are truncated, and more than 20 empty branches of a split share a line.

    Parameters
    ----------
    decision_tree : estimator
        A fitted decision tree.
    feature_names : list, default=None
        A name per feature. By default the column names, or else ``feature_0``, ``feature_1``, ...
    class_names : list, default=None
        A name per class, in the order of ``classes_``. By default the labels.
    max_depth : int or None, default=10
        The depth of the deepest splits shown; the root has depth 0. None shows all.
    spacing : int, default=3
        The indentation per depth.
    decimals : int or None, default=None
        Round numbers to this many decimals. By default thresholds are exact, means have at least six
        significant digits, and weights have two decimals.
    show_weights : bool, default=False
        Show the training weight of each class in a classifier's leaves.

    Returns
    -------
    str
        A line per branch and per leaf.

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier, export_text
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "low", "high"])
    >>> print(export_text(model, feature_names=["dose"]), end="")
    |--- dose <= 2.5
    |   |--- class: low
    |--- dose >  2.5
    |   |--- class: high
    """
    check_integer("max_depth", max_depth)
    check_integer("spacing", spacing, minimum=1, optional=False)
    check_integer("decimals", decimals)
    model = create_export_model(decision_tree, feature_names, class_names)
    tree, columns = model.tree, model.schema.features
    conditions = Conditions(tree, model.schema, for_display=True)
    names = list(map(format_name, model.feature_names))
    format_leaf = _make_leaf_formatter(model, decimals, show_weights)
    max_depth = tree.max_depth if max_depth is None else min(max_depth, tree.max_depth)
    heights = _compute_heights(tree) if max_depth + 1 < tree.max_depth else None
    indents = [("|" + " " * spacing) * depth + "|" + "-" * spacing + " " for depth in range(max_depth + 2)]

    lines, stack = [], [("", 0, 0)]
    while stack:
        branch_line, node, depth = stack.pop()
        feature, indent = conditions.features[node], indents[depth]
        if feature == LEAF:
            lines.append(f"{branch_line}{indent}{format_leaf(node)}\n")
        elif heights is not None and depth > max_depth:
            lines.append(f"{branch_line}{indent}truncated branch of depth {heights[node]}\n")
        else:
            lines.append(branch_line)
            branches, name = conditions.get_branches(node, MAX_EMPTY_BRANCHES), names[feature]
            texts = format_split(branches, columns[feature], decimals, MAX_SHOWN_CATEGORIES, align=True)
            while branches:
                stack.append((f"{indent}{name} {texts.pop()}\n", branches.pop().child, depth + 1))
    return "".join(lines)


def _compute_heights(tree: Tree) -> NDArray[np.int64]:
    """Return the height of each node's subtree, which is 1 at a leaf."""
    heights, parent, offsets = np.ones(tree.node_count, np.int64), tree.parent, tree.depth_offsets
    for start, stop in zip(offsets[-2:0:-1], offsets[:1:-1], strict=True):
        np.maximum.at(heights, parent[start:stop], heights[start:stop] + 1)
    return heights


def _make_leaf_formatter(
    model: ExportModel, decimals: int | None, show_weights: bool
) -> Callable[[int], str]:
    tree = model.tree
    if model.class_names is None:
        means = model.predict_nodes()
        spec = f".{choose_digits(tree.value)}g" if decimals is None else f".{decimals}f"
        return lambda node: f"value: [{means[node]:{spec}}]"
    labels = [f"class: {format_name(name)}" for name in model.class_names]
    classes: list[str] = model.predict_nodes(labels)
    if not show_weights:
        return classes.__getitem__
    weights = tree.value * tree.weight[:, None]
    template = "weights: [" + ", ".join([f"%.{2 if decimals is None else decimals}f"] * len(labels)) + "] "
    return lambda node: template % tuple(weights[node].tolist()) + classes[node]
