"""The HTML elements that the sections of the page share."""

from html import escape
from typing import Any

from xptree.export.formatting import format_name
from xptree.export.plotting.node_labels import truncate_text

ACCENT_COLOR = (86, 140, 200)


def render_name(name: Any) -> str:
    return escape(truncate_text(format_name(name)))


def render_statistics(texts: dict[str, str]) -> str:
    items = "".join(f"<div><dt>{name}</dt><dd>{text}</dd></div>" for name, text in texts.items())
    return f"<dl>{items}</dl>"


def render_bar(segments: list[tuple[float, tuple[int, ...]]], title: str = "") -> str:
    """`segments` holds the fraction of the width and the color of each part."""
    items = (f'<i style="width:{width:.1%};background:rgb{rgb}"></i>' for width, rgb in segments if width)
    return f'<span class="bar" title="{escape(title)}">{"".join(items)}</span>'


def render_key(name: Any, color: tuple[int, ...], suffix: str = "") -> str:
    """Return an entry of a legend."""
    return f'<span class="key"><i style="background:rgb{color}"></i>{render_name(name)}{suffix}</span>'


def render_table(rows: list[str], css_class: str) -> str:
    """`rows` holds the cells of each row. A table that is wider than the page scrolls."""
    body = "".join(f"<tr>{cells}</tr>" for cells in rows)
    return f'<div class="scroll"><table class="{css_class}">{body}</table></div>'
