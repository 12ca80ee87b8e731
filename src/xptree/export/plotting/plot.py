"""A tree drawn with matplotlib."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.optional_imports import import_optional
from xptree.export.plotting.layout import compute_centers
from xptree.export.plotting.node_labels import NodeBox, Style, create_boxes
from xptree.table import to_host
from xptree.tree.routing import iterate_node_visits

FONT_SIZE = 10
"""In points, before scaling to the axes. The lengths below are multiples of it."""
PADDING, X_GAP, Y_GAP, LABEL_SIZE = 0.45, 0.9, 4.0, 0.9
HINTING_MARGIN = 1.06
"""Hinting widens scaled text by up to this factor."""
MAX_FIGURE_INCHES = 60
EDGE_COLOR, PATH_COLOR = "#666666", "#c1121f"


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int | None = 3,
    ax: Any = None,
    fontsize: float | None = None,
    fill_colors: Sequence[Any] | None = None,
    highlight: Any = None,
    class_counts: bool = False,
) -> list[Any]:
    """Draw a fitted tree with matplotlib, which the extra ``xptree[plot]`` installs.

    A box shows a node's test and training statistics. Edge labels mark the branch of missing values, on
    columns that had some in training.

    Parameters
    ----------
    decision_tree : estimator
        A fitted decision tree.
    max_depth : int or None, default=None
        The maximum depth shown; the root has depth 0. None shows all.
    feature_names : list, default=None
        As in `export_text`.
    class_names : list, default=None
        As in `export_text`.
    label : {"all", "root", "none"}, default="all"
        Which nodes label their statistics.
    filled : bool, default=False
        Color nodes by class and purity, or by mean.
    impurity : bool, default=True
        Show impurities.
    node_ids : bool, default=False
        Show node indices, as ``apply`` returns them.
    proportion : bool, default=False
        Show fractions instead of counts.
    rounded : bool, default=False
        Round the corners.
    precision : int or None, default=3
        The decimals shown, or below 0.1 the significant digits. None shows exact thresholds.
    ax : matplotlib axes, default=None
        By default the current axes, or a new figure of the tree's size if none is open.
    fontsize : float, default=None
        By default the largest without overlaps.
    fill_colors : list, default=None
        A matplotlib color per class, or one for a regressor. It applies if `filled` is set.
    highlight : table of one row, default=None
        Mark this row's path, or all its paths if it is routed fractionally.
    class_counts : bool, default=False
        Replace ``value`` by a line per class with its name, count and percentage: ``Yes: 1,869 (26.5%)``.
        With `proportion`, only the percentage. A regressor ignores it.

    Returns
    -------
    list of matplotlib annotations
        The boxes, in breadth-first order.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from xptree import DecisionTreeClassifier, plot_tree
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "low", "high"])
    >>> boxes = plot_tree(model, feature_names=["dose"], highlight=[[2.7]], ax=Figure().subplots())
    >>> boxes[0].get_text().splitlines()[0]
    'dose <= 2.5'
    """
    style = Style(
        max_depth, label, filled, impurity, node_ids, proportion, precision, fill_colors, class_counts
    )
    class_names = None if isinstance(class_names, bool) else class_names
    model = create_export_model(decision_tree, feature_names, class_names)
    boxes = create_boxes(model, style)
    on_path = [False] * len(boxes) if highlight is None else _find_path(model, boxes, highlight)
    is_new_figure = False
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "plot", "plot_tree")
        is_new_figure = not pyplot.get_fignums()
        ax = pyplot.figure().add_axes((0, 0, 1, 1)) if is_new_figure else pyplot.gca()
    ax.clear()
    ax.set_axis_off()
    texts, labels = _add_annotations(ax, boxes, on_path, rounded)
    x, y, extent = _compute_layout(boxes, _measure_texts(texts), _measure_texts(labels))
    if is_new_figure:
        inches = extent * (fontsize or FONT_SIZE) / 72
        ax.figure.set_size_inches(np.maximum(inches * min(1, MAX_FIGURE_INCHES / inches.max()), 1))
    axes_points = ax.get_window_extent().size * 72 / ax.figure.dpi
    size = fontsize or min((axes_points / extent).min(), 2 * FONT_SIZE)
    line_scale = min(size / FONT_SIZE, 1)
    ax.set(xlim=(0, extent[0]), ylim=(extent[1], 0))
    for index, (text, edge_label) in enumerate(zip(texts, labels, strict=True)):
        text.xy = text.xyann = x[index], y[index] + PADDING
        edge_label.xy = edge_label.xyann = x[index], y[index] - 0.35 * Y_GAP
        text.set_fontsize(size)
        edge_label.set_fontsize(size * LABEL_SIZE)
        text.get_bbox_patch().set_linewidth((2.4 if on_path[index] else 0.8) * line_scale)
    _draw_edges(ax, boxes, on_path, x, y, line_scale)
    return texts


def _find_path(model: ExportModel, boxes: list[NodeBox], row: Any) -> list[bool]:
    """Return for each box whether `row` reaches it."""
    values = to_host(model.schema.read(row))
    if len(values) != 1:
        raise ValueError(f"highlight must be a table of one row, got {len(values)} rows.")
    reached = {node for visits in iterate_node_visits(model.tree, values) for node in visits.nodes.tolist()}
    on_path = [box.node in reached for box in boxes]
    # An empty leaf has a box per category, whose position among its siblings is the category code.
    for node in reached:
        if len(copies := [index for index, box in enumerate(boxes) if box.node == node]) > 1:
            parent = boxes[copies[0]].parent
            first = next(index for index, box in enumerate(boxes) if box.parent == parent)
            for index in copies:
                on_path[index] = index - first == values[0, model.tree.feature[boxes[parent].node]]
    return on_path


def _add_annotations(ax: Any, boxes: list[NodeBox], on_path: list[bool], rounded: bool) -> list[list[Any]]:
    """Return the box texts and the edge labels, all at the origin."""
    families = _choose_fonts({character for box in boxes for character in box.edge_label + box.text})
    annotate = partial(ax.annotate, xy=(0, 0), ha="center", family=families, parse_math=False, usetex=False)
    shape = f"{'round' if rounded else 'square'},pad={PADDING}"
    texts, labels = [], []
    for box, is_marked in zip(boxes, on_path, strict=True):
        bbox = dict[str, Any](boxstyle=shape, fc=box.color, ec=PATH_COLOR if is_marked else "#333333")
        texts.append(annotate(box.text, va="top", size=FONT_SIZE, c="black", bbox=bbox))
        bbox = dict(boxstyle="square,pad=0.1", fc="white", lw=0)
        color = PATH_COLOR if is_marked else "#222222"
        labels.append(annotate(box.edge_label, va="center", size=FONT_SIZE * LABEL_SIZE, c=color, bbox=bbox))
    return [texts, labels]


def _choose_fonts(characters: set[str]) -> list[str]:
    """Return the default font families, then installed fallbacks for missing glyphs."""
    from matplotlib import font_manager, rcParams

    def find_missing(path: str, required: set[str]) -> set[str]:
        font = font_manager.get_font(path)
        return {character for character in required if not font.get_char_index(ord(character))}

    families = list(rcParams["font.family"])
    missing = find_missing(font_manager.findfont(font_manager.FontProperties()), characters - {"\n"})
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name):
        # Last Resort has a placeholder for every character.
        if missing and entry.style == "normal" and not entry.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # matplotlib's cache may list uninstalled fonts.
                remaining = find_missing(entry.fname, missing)
                families += [entry.name] * (remaining != missing)
                missing = remaining
    return families


def _measure_texts(texts: list[Any]) -> Any:
    """Return (texts, 2) widths and heights, in multiples of `FONT_SIZE`."""
    pixels = np.array([text.get_window_extent().size for text in texts])
    return pixels * HINTING_MARGIN * 72 / texts[0].figure.dpi / FONT_SIZE


def _compute_layout(boxes: list[NodeBox], sizes: Any, label_sizes: Any) -> tuple[Any, ...]:
    """Return each box's center and top, and the total (width, height)."""
    widths = np.maximum(sizes[:, 0] + 2 * PADDING, label_sizes[:, 0]) + X_GAP
    x, heights = compute_centers([box.parent for box in boxes], widths.tolist()), sizes[:, 1] + 2 * PADDING
    depths = np.array([box.depth for box in boxes])
    max_heights = np.zeros(depths[-1] + 1)
    np.maximum.at(max_heights, depths, heights)
    y = (np.cumsum(max_heights + Y_GAP) - max_heights - Y_GAP + X_GAP / 2)[depths]
    return x, y, np.array([(x + widths / 2).max(), (y + heights).max() + X_GAP / 2])


def _draw_edges(ax: Any, boxes: list[NodeBox], on_path: list[bool], x: Any, y: Any, scale: float) -> None:
    """Edges are orthogonal, so that none crosses a box or another edge's label."""
    from matplotlib.collections import LineCollection

    for is_marked, color, width in (False, EDGE_COLOR, 0.9), (True, PATH_COLOR, 2.4):
        edges = []
        for child, box in enumerate(boxes):
            if child and on_path[child] == is_marked:
                parent, bend = box.parent, y[child] - 0.75 * Y_GAP
                start = x[parent], y[parent] + PADDING
                edges.append([start, (x[parent], bend), (x[child], bend), (x[child], y[child] + PADDING)])
        ax.add_collection(LineCollection(edges, colors=color, linewidths=width * scale), autolim=False)
