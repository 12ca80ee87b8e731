"""Horizontal tree layout without overlaps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def compute_centers(parents: Sequence[int], widths: Sequence[float]) -> NDArray[np.float64]:
    """Return the x coordinates of nodes in breadth-first order, with the leftmost edge at 0.

    Each subtree abuts the contour of its left siblings, and a parent is centered above its children.
    """
    children: list[list[int]] = [[] for _ in parents]
    for node, parent in enumerate(parents[1:], 1):
        children[parent].append(node)
    centers = np.zeros(len(parents))
    # A subtree's left and right edges at each depth, relative to the center of its root.
    contours: dict[int, tuple[NDArray[np.float64], NDArray[np.float64]]] = {}
    for node in reversed(range(len(parents))):
        left, right, siblings = np.empty(0), np.empty(0), children[node]
        for child in siblings:
            child_left, child_right = contours.pop(child)
            depth = min(len(right), len(child_left))
            centers[child] = shift = (right[:depth] - child_left[:depth]).max() if depth else 0.0
            left = np.concatenate([left, child_left[depth:] + shift])
            right = np.concatenate([child_right + shift, right[depth:]])
        middle, half_width = centers[siblings[-1]] / 2 if siblings else 0.0, widths[node] / 2
        centers[siblings] -= middle
        contours[node] = np.append(-half_width, left - middle), np.append(half_width, right - middle)
    centers[0] = -contours[0][0].min()
    for node, parent in enumerate(parents[1:], 1):
        centers[node] += centers[parent]
    return centers
