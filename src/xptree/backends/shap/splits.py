"""Trees as TreeSHAP needs them: two-way splits, linked to the ancestors that test the same column."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.ranges import compute_offsets
from xptree.tree import Tree
from xptree.tree.routing import JoinedTrees, Routes, join_trees

POINT_ALIGNMENT = 4
"""Compiled kernels read quadrature points in vectors of this size."""


class BinarySplits(NamedTuple):
    """The splits of several trees, numbered by depth. A multiway split becomes a balanced tree of splits.

    Split ``s`` has the *edges* ``2 * s`` (left) and ``2 * s + 1``. The splits at depth 0 are the roots.
    """

    depth_offsets: list[int]
    """The splits at depth ``d`` are ``range(offsets[d], offsets[d + 1])``."""
    routes: Routes
    sources: NDArray[np.int64]
    """Per split, its node in `routes`."""
    pivots: NDArray[np.int64]
    """Per split, the first branch of its source that goes right."""
    features: NDArray[np.int64]
    columns: NDArray[np.int64]
    trees: NDArray[np.int64]
    """Per split, the index of its root."""
    parent_edges: NDArray[np.int64]
    """Per split; -1 for a root."""
    previous_edges: NDArray[np.int64]
    """Per split, the last edge of its path that tests the same column, or -1."""
    covers: NDArray[np.float64]
    fractions: NDArray[np.float64]
    """Per edge, its part of the split's training weight."""
    edge_values: NDArray[np.float64]
    """(edges, outputs) leaf values. They are unused for an edge that leads to a split."""
    point_counts: NDArray[np.int64]
    """Per root, the size of its quadrature rule."""
    points: NDArray[np.float64]
    scaled_weights: NDArray[np.float64]
    """(roots, a multiple of `POINT_ALIGNMENT`) rules. Padding has the weight 0, which changes no sum."""
    means: NDArray[np.float64]
    """(trees, outputs) means of the leaves by training weight, including the trees that have no split."""

    @property
    def levels(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.depth_offsets)]


def convert_trees(trees: Sequence[Tree], column_indices: NDArray[np.intp]) -> BinarySplits:
    """`column_indices` maps each feature to the column that it is read from."""
    joined = join_trees(trees)
    has_split = joined.n_children[joined.roots] > 0
    depth_offsets, (sources, pivots, parent_edges, edge_nodes) = _binarize(joined, joined.roots[has_split])
    levels = [slice(start, stop) for start, stop in pairwise(depth_offsets)]
    values = np.concatenate([tree.value for tree in trees])
    edge_values, means = values.take(edge_nodes, axis=0), values[joined.roots]
    fractions, means[has_split] = _average_leaves(
        levels, parent_edges, joined.weight[edge_nodes], edge_values
    )

    features = joined.feature[sources]
    columns = column_indices[features]
    previous_edges = _find_previous_edges(parent_edges, columns)
    roots, covers = np.arange(len(sources)), np.ones(len(sources))
    column_counts = (previous_edges < 0).astype(np.int64)
    for level in levels[1:]:
        parents, previous = parent_edges[level] >> 1, previous_edges[level]
        roots[level] = roots[parents]
        column_counts[level] += column_counts[parents]
        covers[level] = np.where(previous < 0, 1.0, covers[previous >> 1] * fractions[previous])
    max_column_counts = np.zeros(depth_offsets[1], np.int64)
    np.maximum.at(max_column_counts, roots, column_counts)
    point_counts = count_points(max_column_counts)
    return BinarySplits(
        depth_offsets,
        joined.routes,
        sources,
        pivots,
        features,
        columns,
        roots,
        parent_edges,
        previous_edges,
        covers,
        fractions,
        edge_values,
        point_counts,
        *_tabulate_rules(point_counts),
        means,
    )


def _binarize(joined: JoinedTrees, sources: NDArray[Any]) -> tuple[list[int], list[NDArray[np.int64]]]:
    """Return the depth offsets; the sources, pivots and parent edges; and each edge's node in `joined`."""
    # A split divides the branches from `starts` to `stops` of its source.
    starts, stops = np.zeros(len(sources), np.int64), joined.n_children[sources]
    levels: list[tuple[NDArray[Any], ...]] = []
    parent_edges, edge_count = np.full(len(sources), -1), 0
    while len(sources) or not levels:
        pivots = starts + stops >> 1
        starts, stops = interleave(starts, pivots), interleave(pivots, stops)
        is_child, nodes = stops - starts == 1, sources.repeat(2)
        nodes = np.where(is_child, joined.first_child[nodes] + starts, nodes)
        levels.append((sources, pivots, parent_edges, nodes))
        child_counts = joined.n_children[nodes]
        edges = np.flatnonzero(child_counts)
        starts, stops = (starts * ~is_child)[edges], np.where(is_child, child_counts, stops)[edges]
        sources, parent_edges = nodes[edges], edges + edge_count
        edge_count += len(nodes)
    depth_offsets = compute_offsets([len(level[0]) for level in levels]).tolist()
    return depth_offsets, list(map(np.concatenate, zip(*levels, strict=True)))


def interleave(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """Return the array by edge, given its two halves by split."""
    edges = np.empty(2 * len(left), left.dtype)
    edges[::2], edges[1::2] = left, right
    return edges


def _average_leaves(
    levels: list[slice], parent_edges: NDArray[Any], weights: NDArray[Any], values: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each edge's fraction and each root's mean. This overwrites the entries of non-leaf edges.

    The value that a split node stores is not that mean under absolute error or monotonic constraints.
    """
    fractions = np.empty(len(weights))
    for level in reversed(levels):
        edges = slice(2 * level.start, 2 * level.stop)
        totals = weights[edges][::2] + weights[edges][1::2]
        fractions[edges] = weights[edges] / totals.repeat(2)
        terms = values[edges] * fractions[edges, None]
        means = terms[::2] + terms[1::2]
        if level.start:
            weights[parent_edges[level]], values[parent_edges[level]] = totals, means
    return fractions, means


def _find_previous_edges(parent_edges: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.int64]:
    """Ascend from all splits at once, until an ancestor has the split's column."""
    previous_edges = np.full(len(columns), -1)
    splits = np.flatnonzero(parent_edges >= 0)
    edges, own_columns = parent_edges[splits], columns[splits]
    while len(splits):
        ancestors = edges >> 1
        is_match, next_edges = columns[ancestors] == own_columns, parent_edges[ancestors]
        matches, pending = np.flatnonzero(is_match), np.flatnonzero(~is_match & (next_edges >= 0))
        previous_edges[splits[matches]] = edges[matches]
        splits, edges, own_columns = splits[pending], next_edges[pending], own_columns[pending]
    return previous_edges


def count_points(column_counts: NDArray[np.int64]) -> Any:
    """Return the size of a rule that is exact, or exact to rounding, for paths of that many distinct columns.

    The second size is the smaller from 87 columns on. With ``d`` columns, the integrand is at most the range
    of the values times ``cosh(s) ** d`` on the Bernstein ellipse of radius ``exp(s)``. So the error of
    ``n + 1`` points is of the order ``exp(-2 * n * n / d)`` times that range.
    """
    return np.minimum(column_counts + 1 >> 1, np.ceil(np.sqrt(20 * column_counts)) + 1).astype(np.int64)


def _tabulate_rules(point_counts: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = len(point_counts), -(-point_counts.max(initial=0) // POINT_ALIGNMENT) * POINT_ALIGNMENT
    points, scaled_weights = np.ones(shape), np.zeros(shape)
    for count in set(point_counts.tolist()):
        roots = point_counts == count
        points[roots, :count], scaled_weights[roots, :count] = _compute_rule(count)
    return points, scaled_weights


@cache
def _compute_rule(point_count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the Gauss-Legendre points between 0 and 1, and their weights divided by their squares."""
    from scipy.special import roots_sh_legendre

    points, weights = roots_sh_legendre(point_count)
    return points, weights / (points * points)
