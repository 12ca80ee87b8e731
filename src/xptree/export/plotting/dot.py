"""A tree in Graphviz's dot language."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from xptree.export.export_model import create_export_model
from xptree.export.plotting.node_labels import Style, create_boxes


def export_graphviz(
    decision_tree: Any,
    out_file: str | os.PathLike[str] | TextIO | None = None,
    *,
    max_depth: int | None = None,
    feature_names: Iterable[Any] | None = None,
    class_names: Iterable[Any] | bool | None = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int | None = 3,
    fontname: str = "helvetica",
    fill_colors: Sequence[Any] | None = None,
    class_counts: bool = False,
) -> str | None:
    """Write a fitted tree in the dot language; ``dot -Tpng tree.dot -o tree.png`` then draws it.

    Parameters
    ----------
    decision_tree : estimator
        A fitted decision tree.
    out_file : str, path or text file, default=None
        The destination. None returns the text.
    max_depth : int or None, default=None
        The maximum depth shown. None shows all.
    feature_names : list, default=None
        As in `export_text`.
    class_names : list, default=None
        As in `export_text`.
    label : {"all", "root", "none"}, default="all"
        Which nodes label their statistics.
    filled : bool, default=False
        As in `plot_tree`.
    leaves_parallel : bool, default=False
        Draw all leaves at the bottom.
    impurity : bool, default=True
        Show impurities.
    node_ids : bool, default=False
        Show node indices.
    proportion : bool, default=False
        Show fractions instead of counts.
    rotate : bool, default=False
        Draw from left to right.
    rounded : bool, default=False
        Round the corners.
    special_characters : bool, default=False
        Write ``≤`` for ``<=``. Names and categories are always plain text.
    precision : int or None, default=3
        As in `plot_tree`.
    fontname : str, default="helvetica"
        The font of all labels.
    fill_colors : list, default=None
        As in `plot_tree`.
    class_counts : bool, default=False
        As in `plot_tree`.

    Returns
    -------
    str or None
        The dot source, if `out_file` is None.

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier, export_graphviz
    >>> model = DecisionTreeClassifier().fit([[1.0], [2.0], [3.0]], ["low", "low", "high"])
    >>> print(export_graphviz(model, feature_names=["dose"], impurity=False).splitlines()[4])
    0 [label="dose <= 2.5\\nsamples = 3\\nvalue = [1, 2]\\nclass = low"] ;
    """
    symbol = "≤" if special_characters else "<="
    style = Style(
        max_depth, label, filled, impurity, node_ids, proportion, precision, fill_colors, class_counts, symbol
    )
    class_names = None if isinstance(class_names, bool) else class_names
    boxes = create_boxes(create_export_model(decision_tree, feature_names, class_names), style)
    node_style = ", ".join(["filled"] * bool(filled) + ["rounded"] * bool(rounded)) or "solid"
    font = f"fontname={_quote_text(fontname)}"
    lines = [
        "digraph Tree {",
        f"graph [ordering=out, rankdir={'LR' if rotate else 'TB'}] ;",
        f'node [shape=box, style="{node_style}", color="black", {font}] ;',
        f"edge [{font}] ;",
    ]
    for index, box in enumerate(boxes):
        fill = f', fillcolor="{box.color}"' if filled else ""
        lines.append(f"{index} [label={_quote_text(box.text)}{fill}] ;")
        if index:
            lines.append(f"{box.parent} -> {index} [label={_quote_text(f' {box.edge_label} ')}] ;")
    if leaves_parallel:
        leaves = "; ".join(str(index) for index, box in enumerate(boxes) if box.is_leaf)
        lines.append(f"{{rank=same ; {leaves}}} ;")
    text = "\n".join([*lines, "}\n"])
    if out_file is None:
        return text
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(text, encoding="utf-8")
    else:
        out_file.write(text)
    return None


def _quote_text(text: str) -> str:
    # Graphviz reads HTML entities even in plain labels.
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'
