"""A model as a self-contained HTML page, without scripts."""

import os
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from xptree.export.conditions import MAX_EMPTY_BRANCHES, Conditions, count_leaves
from xptree.export.export_model import ExportModel
from xptree.export.formatting import (
    MAX_SHOWN_CATEGORIES,
    choose_digits,
    format_categories,
    format_name,
    format_split,
)
from xptree.export.plotting.colors import compute_node_colors, get_class_colors
from xptree.export.plotting.elements import (
    ACCENT_COLOR,
    render_bar,
    render_key,
    render_statistics,
    render_table,
)
from xptree.export.plotting.node_labels import truncate_text
from xptree.tree import LEAF

MAX_DEPTH = 200
"""Browsers flatten elements that are nested more than about 500 deep."""
MAX_COLUMNS = 200
MAX_CLASSES = 20
EXPANDED_DEPTHS = 2

# Selectors start at .xptree and colors are inherited, because a notebook shares its page.
CSS = """
.xptree{font:14px/1.5 system-ui,sans-serif;max-width:64em;margin:1em auto;padding:0 1em;text-align:left}
.xptree h2{font-size:1.5em;margin:0} .xptree h3{font-size:1.1em;margin:1.4em 0 .4em}
.xptree .faint,.xptree th,.xptree dt{opacity:.7;font-weight:400}
.xptree dl{display:flex;flex-wrap:wrap;gap:.5em 2.5em;margin:1em 0}
.xptree dt,.xptree dd{float:none;width:auto;margin:0;padding:0} .xptree dd{font-size:1.3em}
.xptree table{border-collapse:collapse;width:100%}
.xptree th,.xptree td{text-align:left;padding:.2em 1em .2em 0;border-bottom:1px solid #8884}
.xptree .columns td:nth-child(3),.xptree td:last-child{white-space:nowrap}
.xptree .columns{min-width:44em} .xptree code{overflow-wrap:anywhere} .xptree .scroll{overflow-x:auto}
.xptree .bar{display:inline-flex;width:7em;height:.75em;margin-right:.5em;background:#8882}
.xptree .key{display:inline-block;margin-right:1em;overflow-wrap:anywhere}
.xptree .key i{display:inline-block;width:.75em;height:.75em;margin-right:.3em}
.xptree .tree{overflow-x:auto;white-space:nowrap}
.xptree details>details,.xptree details>div{margin-left:.3em;padding-left:1.2em;border-left:1px solid #8885}
.xptree summary{display:list-item;cursor:pointer;padding:.1em 0} .xptree summary:hover{background:#8882}
.xptree .leaf{padding-block:.1em;text-indent:1.05em}
.xptree .tag{color:#000;border:1px solid #8886;border-radius:.3em;padding:0 .4em;margin:0 .5em}
.xptree .figures{display:flex;flex-wrap:wrap;gap:1.5em 4em;align-items:flex-start}
.xptree figure{margin:0;max-width:100%} .xptree figure:has(svg){width:27em}
.xptree figcaption{font-weight:600;margin-bottom:.4em} .xptree figure p{opacity:.7;margin:.4em 0 0}
.xptree .matrix,.xptree .shap{width:auto;font-variant-numeric:tabular-nums}
.xptree .matrix th,.xptree .matrix td{text-align:right;padding:.35em .6em;vertical-align:bottom}
.xptree .matrix .title{text-align:left} .xptree .matrix tr:first-child th{border:0;padding-bottom:0}
.xptree .shap td:first-child{overflow-wrap:anywhere} .xptree .shap .bar{width:min(20em,20vw)}
.xptree .dense{font-size:.8em} .xptree .dense th,.xptree .dense td{padding:.2em .3em}
.xptree .zero{opacity:.4}
.xptree svg{display:block;width:100%;height:auto;overflow:visible}
.xptree text{font-size:12px;fill:currentColor;opacity:.7;text-anchor:middle} .xptree .end{text-anchor:end}
.xptree .grid{stroke:#8884} .xptree .reference{stroke:currentColor;stroke-dasharray:4;opacity:.6}
.xptree .line{fill:none;stroke-width:2;stroke-linejoin:round}
.xptree .markers{stroke-width:3;stroke-linecap:round;opacity:.7}
"""


class Page:
    """The result of ``model.describe()``. A notebook shows it inline."""

    def __init__(self, title: str, body: str) -> None:
        self._title, self._body = title, body

    def _repr_html_(self) -> str:
        return f'<div class="xptree"><style>{CSS}</style>\n{self._body}</div>'

    @property
    def html(self) -> str:
        """The complete document."""
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width">'
            '<meta name="color-scheme" content="light dark">'
            f"<title>{escape(self._title)}</title></head>\n<body>{self._repr_html_()}</body></html>\n"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `html` to a file.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Page about a {self._title}: show it in a notebook, or call save(path)>"


def create_page(
    model: ExportModel,
    subtitle: str,
    importances: Any,
    oob_score: Any,
    held_out: list[str],
    tree: int,
    max_nodes: int | None,
) -> Page:
    """`held_out` holds the HTML of further sections."""
    selected = replace(model, trees=[model.trees[tree]])
    sections = [
        f'<h2>{escape(model.estimator_name)}</h2><code class="faint">{escape(subtitle)}</code>',
        _render_summary(model, oob_score),
        *held_out,
        "<h3>Columns</h3>",
        _render_columns(model, importances),
        f"<h3>Tree {tree} of {len(model.trees):,}</h3>" if model.is_forest else "<h3>Tree</h3>",
        _render_legend(selected),
        f'<div class="tree">{_render_tree(selected, max_nodes)}</div>',
    ]
    return Page(model.estimator_name, "\n".join(sections))


def _render_summary(model: ExportModel, oob_score: Any) -> str:
    trees = model.trees
    counts = {"Trees": len(trees)} if model.is_forest else {"Training rows": int(trees[0].n_rows[0])}
    counts["Columns"] = len(model.column_names)
    if model.class_names is not None:
        counts["Classes"] = len(model.class_names)
    counts["Leaves"] = sum(count_leaves(tree, model.schema) for tree in trees)
    counts["Depth"] = max(tree.max_depth for tree in trees)
    texts = {name: f"{count:,}" for name, count in counts.items()}
    if oob_score is not None:
        texts["Out-of-bag score"] = f"{oob_score:.3f}"
    return render_statistics(texts)


def _render_columns(model: ExportModel, importances: Any) -> str:
    rows = ["<th>name</th><th>kind</th><th>read from</th><th>levels</th><th>importance</th>"]
    for feature in np.argsort(-importances, kind="stable")[:MAX_COLUMNS].tolist():
        column = model.schema.columns[feature]
        kind = "ordered " * column.ordered + column.kind + f" ({column.zone})" * bool(column.zone)
        categories = format_categories(column.levels, MAX_SHOWN_CATEGORIES)[1:-1]
        categories = categories if column.is_used else "(no split uses it)"
        texts = format_name(model.feature_names[feature]), kind, column.reason, categories
        bar = render_bar([(importances[feature] / (importances.max() or 1), ACCENT_COLOR)])
        rows.append(
            "".join(f"<td>{cell}</td>" for cell in [*map(escape, texts), f"{bar}{importances[feature]:.3f}"])
        )
    if (n_hidden := len(importances) - MAX_COLUMNS) > 0:
        rows.append(f'<td colspan="5" class="faint">{n_hidden:,} less important columns</td>')
    return render_table(rows, "columns")


def _render_legend(model: ExportModel) -> str:
    text = "Click a branch to fold it."
    if model.tree.has_fractional_routing:
        text += " Missing values and unseen levels blend all branches, unless one is marked for them."
    else:
        text += " Missing values and unseen levels take the marked branch, or else the heavier one."
    if model.tree.is_weighted:
        text += " Predictions and percentages are weighted; the row counts are not."
    names = model.class_names or []
    keys = "".join(map(render_key, names[:MAX_CLASSES], get_class_colors(len(names))))
    return f'<p><span class="faint">{text}</span><br>{keys}</p>'


def _render_tree(model: ExportModel, max_nodes: int | None) -> str:
    tree, conditions = model.tree, Conditions(model.tree, model.schema, for_display=True)
    n_shown = max(stop for stop in tree.depth_offsets[: MAX_DEPTH + 2] if stop <= (max_nodes or stop))
    summaries, lines = _render_nodes(model, n_shown), []
    stack: list[tuple[int, int, str] | None] = [(0, 0, "all rows")]
    while stack:
        if (entry := stack.pop()) is None:
            lines.append("</details>")
            continue
        node, depth, condition = entry
        line, feature = escape(condition) + summaries[node], conditions.features[node]
        if feature == LEAF or tree.first_child[node] >= n_shown:
            note = ' <i class="faint">(deeper splits are not shown)</i>' * (feature != LEAF)
            lines.append(f'<div class="leaf">{line}{note}</div>')
            continue
        lines.append(f"<details{' open' * (depth < EXPANDED_DEPTHS)}><summary>{line}</summary>")
        branches = conditions.get_branches(node, MAX_EMPTY_BRANCHES)
        name = format_name(model.feature_names[feature])
        texts = format_split(branches, model.schema.features[feature], None, MAX_SHOWN_CATEGORIES)
        stack.append(None)
        while branches:
            stack.append((branches.pop().child, depth + 1, f"{name} {texts.pop()}"))
    return "\n".join(lines)


def _render_nodes(model: ExportModel, n_nodes: int) -> list[str]:
    """Return the prediction, class distribution and row count of each of the first `n_nodes` nodes."""
    tree, names, digits = model.tree, model.class_names, choose_digits(model.tree.value)
    colors, texts = get_class_colors(len(names or [])), []
    for node, fill in enumerate(compute_node_colors(model, n_nodes)):
        value, n_rows = tree.value[node], tree.n_rows[node]
        if names is None:
            prediction, bar = f"{value[0]:.{digits}g}", ""
        else:
            top = np.argsort(-value, kind="stable")[: min(np.count_nonzero(value), MAX_CLASSES)].tolist()
            labels = [f"{truncate_text(format_name(names[code]))} {value[code]:.1%}" for code in top]
            prediction = labels[0]
            bar = render_bar([(value[code], colors[code]) for code in sorted(top)], ", ".join(labels))
        tag = f'<span class="tag" style="background:{fill}">{escape(prediction)}</span>'
        texts.append(f'{tag}{bar}<span class="faint">{n_rows:,} row{"s" * int(n_rows != 1)}</span>')
    return texts
