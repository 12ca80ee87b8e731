"""Thresholds for a consumer that rounds its input to float32."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.export_model import ExportModel
from xptree.tree import Tree

LOW_MANTISSA_BITS = (1 << 16) - 1
"""These bits are 0 in the midpoint of two float32 values of similar magnitude."""


def round_thresholds(tree: Tree, model: ExportModel, strict: bool, consumer: str) -> Tree:
    """Return a tree that routes rounded values as `tree` routes exact ones; if `strict`, raise otherwise."""
    exact, columns = tree.threshold, model.schema.features
    is_numeric = np.isfinite(exact) & np.array([column.is_numeric for column in columns])[tree.feature]
    # Category scores are integers, so a threshold can move to the midpoint of the two around it.
    is_score = tree.feature >= len(model.schema.columns)
    exact, is_numeric = np.where(is_score, np.floor(exact) + 0.5, exact), is_numeric & ~is_score
    # Data on a grid has values equal to a threshold, which must still go left once both are rounded.
    # A midpoint of float32 values is exact as it is.
    is_rounded = is_numeric & (model.value_thresholds | (exact.view(np.int64) & LOW_MANTISSA_BITS != 0))
    thresholds = np.where(is_rounded, _round_to_float32(exact), exact)
    has_failed = is_numeric & np.isinf(thresholds)
    for feature, column in enumerate(columns):
        if not column.close_splits:
            continue
        recorded, lower, upper = np.array(column.close_splits).T
        # One threshold may have several records, which must all hold.
        recorded, starts = np.unique(recorded, return_index=True)
        lower = _round_to_float32(np.maximum.reduceat(lower, starts))
        upper = _round_to_float32(np.minimum.reduceat(upper, starts))
        nodes = np.flatnonzero((tree.feature == feature) & np.isin(exact, recorded))
        records = recorded.searchsorted(exact[nodes])
        has_failed[nodes] |= (lower == upper)[records]
        thresholds[nodes] = np.nextafter(upper.astype(np.float32), -np.inf)[records]
    has_failed[_find_merged_splits(tree, thresholds, np.flatnonzero(is_numeric))] = True
    if strict and has_failed.any():
        node = has_failed.argmax()
        raise ValueError(
            f"{consumer} rounds its input to float32, which cannot express the split of "
            f"{model.feature_names[tree.feature[node]]!r} at {float(exact[node])!r}. Fit on float32 "
            "values, shift that column toward 0, or pass strict=False to accept other predictions near it."
        )
    return replace(tree, threshold=thresholds)


def _round_to_float32(values: NDArray[np.float64]) -> NDArray[np.float64]:
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32).astype(np.float64)


def _find_merged_splits(tree: Tree, thresholds: NDArray[Any], nodes: NDArray[Any]) -> NDArray[np.intp]:
    """Return those of `nodes` whose new threshold equals that of an ancestor on the same feature."""
    parent, merged = tree.parent, [nodes[:0]]
    ancestors = nodes
    while len(nodes):
        has_parent = ancestors > 0
        nodes, ancestors = nodes[has_parent], parent[ancestors[has_parent]]
        is_merged = thresholds[nodes] == thresholds[ancestors]
        is_merged &= tree.feature[nodes] == tree.feature[ancestors]
        merged.append(nodes[is_merged & (tree.threshold[nodes] != tree.threshold[ancestors])])
    return np.concatenate(merged)
