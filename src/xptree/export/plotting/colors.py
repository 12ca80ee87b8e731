"""Class and node colors."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xptree.export.export_model import ExportModel
from xptree.export.optional_imports import import_optional

PALETTE = ((230, 159, 0), (86, 180, 233), (0, 178, 130), (204, 121, 167), (240, 228, 66), (235, 110, 60))
"""Based on Okabe and Ito's colorblind-safe palette, and light enough for black text."""


def get_class_colors(n_classes: int, fill_colors: Sequence[Any] | None = None) -> list[tuple[int, ...]]:
    """Return the RGB bytes of each class: from the matplotlib `fill_colors`, or else the defaults."""
    if fill_colors is not None:
        if isinstance(fill_colors, str) or len(fill_colors) != n_classes:
            raise ValueError(
                f"fill_colors must list a color for each of the {n_classes} classes, got {fill_colors!r}."
            )
        colors = list(map(import_optional("matplotlib.colors", "plot", "fill_colors").to_rgb, fill_colors))
    elif n_classes > len(PALETTE):
        colors = [colorsys.hsv_to_rgb(0.1 + code / n_classes, 0.6, 0.92) for code in range(n_classes)]
    else:
        return list(PALETTE[:n_classes])
    return [tuple(round(255 * channel) for channel in color) for color in colors]


def compute_node_colors(model: ExportModel, n_nodes: int, fill_colors: Any = None) -> list[str]:
    """Return hex colors for the first `n_nodes` nodes: white at a class tie or at the minimum mean."""
    value = model.tree.value[:n_nodes]
    if value.shape[1] > 1:
        second, first = np.partition(value, -2, axis=1)[:, -2:].T
        opacity = (first - second) / (1 - second)
    elif model.classes is None:
        opacity = (value[:, 0] - value.min()) / (np.ptp(value) or 1.0)
    else:
        opacity = np.ones(n_nodes)
    base = np.array(get_class_colors(value.shape[1], fill_colors))[value.argmax(axis=1)]
    rgb = np.rint(255 + (base - 255) * opacity[:, None]).astype(np.int64) @ [1 << 16, 1 << 8, 1]
    return [f"#{code:06x}" for code in rgb.tolist()]
