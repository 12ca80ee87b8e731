"""The node labels and colors that the matplotlib and Graphviz exports share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import MAX_EMPTY_BRANCHES, Condition, Conditions
from xptree.export.export_model import ExportModel, check_integer
from xptree.export.formatting import choose_digits, format_name, format_split
from xptree.export.plotting.colors import compute_node_colors
from xptree.tree import LEAF, Tree

MAX_CATEGORIES = 4
MAX_CHARACTERS = 60
MAX_CLASSES = 12
"""With more classes, a box lists only the largest `TOP_CLASSES`."""
TOP_CLASSES = 3
VALUES_PER_LINE = 4
MAX_COUNT_LINES = 6


class NodeBox(NamedTuple):
    node: int
    parent: int
    """The index of the parent box; -1 for the root."""
    depth: int
    edge_label: str
    text: str
    color: str
    is_leaf: bool


@dataclass
class Style:
    """The arguments of `plot_tree` that determine labels and colors."""

    max_depth: int | None
    label: str
    filled: bool
    impurity: bool
    node_ids: bool
    proportion: bool
    precision: int | None
    fill_colors: Sequence[Any] | None
    class_counts: bool
    less_equal: str = "<="

    def __post_init__(self) -> None:
        check_integer("max_depth", self.max_depth)
        check_integer("precision", self.precision)
        if self.label not in ("all", "root", "none"):
            raise ValueError(f"label must be 'all', 'root' or 'none', got {self.label!r}.")


def create_boxes(model: ExportModel, style: Style) -> list[NodeBox]:
    """Return a box per node in breadth-first order. An empty leaf has one per category."""
    conditions, offsets = Conditions(model.tree, model.schema, for_display=True), model.tree.depth_offsets
    n_shown = offsets[-1] if style.max_depth is None else offsets[: style.max_depth + 2][-1]
    statistics = _format_statistics(model, style, n_shown)
    colors = compute_node_colors(model, n_shown, style.fill_colors) if style.filled else ["#ffffff"] * n_shown
    names = [truncate_text(format_name(name)) for name in model.feature_names]
    boxes, queue = list[NodeBox](), [(0, -1, 0, "")]
    for node, parent, depth, edge_label in queue:
        if node >= n_shown:
            boxes.append(NodeBox(node, parent, depth, edge_label, "(...)", "#e4e4e4", True))
            continue
        lines, feature = statistics[node], conditions.features[node]
        if feature != LEAF:
            branches = conditions.get_branches(node, MAX_EMPTY_BRANCHES)
            test, labels = _format_test(model, style, node, branches)
            lines.insert(int(style.node_ids), names[feature] + test)
            for branch, label in zip(branches, labels, strict=True):
                queue.append((branch.child, len(boxes), depth + 1, label))
        text = "\n".join(lines)
        boxes.append(NodeBox(node, parent, depth, edge_label, text, colors[node], feature == LEAF))
    return boxes


def truncate_text(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 3] + "..."


def _round_number(number: float, precision: int | None) -> float:
    """Round to `precision` decimals, or below 0.1 to that many significant digits."""
    if precision is None:
        return number
    return float(f"{number:.{precision}g}") if precision and abs(number) < 0.1 else round(number, precision)


def _format_test(
    model: ExportModel, style: Style, node: int, branches: list[Condition]
) -> tuple[str, list[str]]:
    """Return the text after the feature name in a split's box, and the edge labels."""
    first = branches[0]
    column, operand = model.schema.features[first.feature], first.operand
    if model.multiway and model.tree.n_levels[node]:
        texts = format_split(branches, column, None, MAX_CATEGORIES)
        return "", [truncate_text(text.removeprefix("= ").removeprefix("is ")) for text in texts]
    if column.kind == "number" and first.relation == "<=":
        operand = _round_number(operand, style.precision)
    unmarked = Condition(first.feature, first.relation, operand, first.child)
    (test,) = format_split([unmarked], column, None, MAX_CATEGORIES)
    if first.relation == "<=":
        test = style.less_equal + test[2:]
    labels = ["yes", "no"]
    if first.takes_missing and not first.is_missing_only:
        labels[0] = "yes, other or missing" if first.takes_other else "yes or missing"
    elif first.takes_other:
        labels[0] = "yes or other"
    elif branches[1].takes_missing and first.relation != "not missing":
        labels[1] = "no or missing"
    return " " + truncate_text(test), labels


def _format_statistics(model: ExportModel, style: Style, n_nodes: int) -> list[list[str]]:
    """Return the lines of each of the first `n_nodes` nodes, except the test."""
    tree, precision = model.tree, style.precision
    fields: dict[str, list[Any]] = {"node ": [f"#{i}" for i in range(n_nodes)]} if style.node_ids else {}
    if style.impurity:
        impurities = (tree.impurity[:n_nodes] + 0.0).tolist()  # A pure node may have -0.0.
        fields[f"{model.criterion} = "] = [_round_number(impurity, precision) for impurity in impurities]
    counts = tree.n_rows[:n_nodes].tolist()
    if style.proportion:
        counts = [f"{count / counts[0]:.1%}" for count in counts]
    elif style.class_counts:
        counts = [f"{count:,}" for count in counts]
    fields["samples = "] = counts
    if model.class_names is None:
        means, digits = tree.value[:n_nodes, 0].tolist(), choose_digits(tree.value)
        means = means if precision is None else [float(f"{mean:.{digits}g}") for mean in means]
        fields["value = "] = [_round_number(mean, precision) for mean in means]
    else:
        names = [truncate_text(format_name(name)) for name in model.class_names]
        if style.class_counts:
            fields[""] = _format_class_counts(model, style, n_nodes, names)
        else:
            fields["value = "] = _format_class_weights(model, style, n_nodes, names)
        fields["class = "] = [names[code] for code in tree.value[:n_nodes].argmax(axis=1).tolist()]
    n_labeled = {"all": n_nodes, "root": 1, "none": 0}[style.label]
    return [
        [f"{name * (node < n_labeled)}{values[node]}" for name, values in fields.items()]
        for node in range(n_nodes)
    ]


def _compute_class_weights(tree: Tree, style: Style, n_nodes: int) -> NDArray[np.float64]:
    """Return the rounded (n_nodes, classes) weights, or fractions if `style.proportion` is set."""
    weights = tree.value[:n_nodes] * (1.0 if style.proportion else tree.weight[:n_nodes, None])
    if style.precision is None:
        return weights
    # Weights that sum to 1, as in boosting, would all round to 0.
    mean_weight = 1.0 if style.proportion else tree.weight[0] / tree.n_rows[0]
    return weights.round(style.precision + max(-math.floor(math.log10(mean_weight)) - 1, 0))


def _format_class_counts(model: ExportModel, style: Style, n_nodes: int, names: list[str]) -> list[str]:
    """Return for each node a line per class that it has. The smallest of many classes share a line."""
    tree, texts, prefix = model.tree, [], "weighted " * model.tree.is_weighted
    weights = _compute_class_weights(tree, style, n_nodes)
    for node, fractions in enumerate(tree.value[:n_nodes]):
        codes = np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)]
        shown, hidden = np.split(codes, [MAX_COUNT_LINES - (len(codes) > MAX_COUNT_LINES)])
        groups = [(names[code], [code]) for code in sorted(shown.tolist())]
        lines = []
        for name, group in groups + [(f"{len(hidden)} more", hidden.tolist())] * bool(len(hidden)):
            weight, percentage = weights[node, group].sum(), f"{fractions[group].sum():.1%}"
            # An empty leaf has its parent's fractions, and no count.
            has_count = tree.weight[node] and not style.proportion
            lines.append(
                f"{name}: {prefix}" + (f"{weight:,.12g} ({percentage})" if has_count else percentage)
            )
        texts.append("\n".join(lines))
    return texts


def _format_class_weights(model: ExportModel, style: Style, n_nodes: int, names: list[str]) -> list[str]:
    weights, spec = _compute_class_weights(model.tree, style, n_nodes), "%.12g"
    if len(names) <= MAX_CLASSES:
        template = "[" + ",\n".join(map(", ".join, batched([spec] * len(names), VALUES_PER_LINE))) + "]"
        return [template % tuple(row) for row in weights.tolist()]
    top, texts = np.argsort(-weights, axis=1, kind="stable")[:, : TOP_CLASSES + 1], []
    for codes, row in zip(top.tolist(), np.take_along_axis(weights, top, axis=1).tolist(), strict=True):
        items = [f"{names[code]}: {spec % weight}" for code, weight in zip(codes, row, strict=True) if weight]
        texts.append("{" + ", ".join(items[:TOP_CLASSES] + ["..."] * (len(items) > TOP_CLASSES)) + "}")
    return texts
