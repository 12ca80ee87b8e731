"""Selection, labels and lookup of one feature's bins."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import PredictorCache
from xptree.estimators.category_scores import append_scores
from xptree.estimators.discretizer_trend import TrendSettings, choose_monotonic_edges
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.per_feature import SingleFeatureData
from xptree.export.conditions import Condition
from xptree.export.formatting import MAX_SHOWN_CATEGORIES, format_categories, format_threshold
from xptree.growth import TreeConfig
from xptree.growth.bin_edges import compute_uniform_edges, find_quantile_neighbors
from xptree.growth.thresholds import encode_thresholds
from xptree.table import Column, compute_midpoints, to_host
from xptree.threads import ThreadPool
from xptree.tree import Tree

MAX_SCANNED_EDGES = 48
"""Up to this many edges, a comparison with each is faster than a binary search per value."""


class Bins(NamedTuple):
    """Bins are numbered from 0; missing values get the index `n_bins`."""

    column: Column
    edges: NDArray[np.float64] = np.empty(0)
    """Ascending matrix values; a value on an edge is in the lower bin."""
    category_bins: NDArray[np.intp] | None = None
    """For unordered categories, each one's bin; -1 if it had no training row."""

    @property
    def n_bins(self) -> int:
        if self.category_bins is None:
            return len(self.edges) + 1
        return int(self.category_bins.max(initial=0)) + 1

    def find_bins(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the bin index of each matrix value."""
        if self.category_bins is not None:
            lookup = np.append(self.category_bins, -1) % (self.n_bins + 1)
            return np.asarray(lookup[np.fmin(values, len(self.category_bins)).astype(np.intp)])
        values = np.ascontiguousarray(values, np.float64)
        if len(self.edges) > MAX_SCANNED_EDGES:
            indices = np.searchsorted(self.edges, values)
        else:
            indices = np.zeros(len(values), np.uint8)
            for edge in self.edges:
                indices += values > edge
        indices[np.isnan(values)] = self.n_bins
        return indices

    def find_training_bins(self, data: SingleFeatureData) -> NDArray[Any]:
        """Like `find_bins`, for training values, whose 64-bit encoding is not yet based on ``cuts``."""
        if encoding := data.table.int64_encodings.get(0):
            edges = encode_thresholds(encoding, np.asarray(self.column.cuts))
            return Bins(self.column, edges).find_bins(data.values)
        return self.find_bins(data.values)

    def get_thresholds(self) -> list[Any]:
        """Return the edges as values of the original column."""
        return [self.column.threshold_value(edge) for edge in self.edges.tolist()]

    def list_conditions(self) -> list[Condition]:
        """Return tests in order. The `child` of the first one that a value passes is its bin."""
        if self.column.kind in ("boolean", "category"):
            groups = self._list_members()
            if self.column.kind == "boolean":
                return [Condition(0, "in", (value,), i) for i, group in enumerate(groups) for value in group]
            return [Condition(0, "in", tuple(group), i) for i, group in enumerate(groups) if group]
        conditions = [Condition(0, "<=", value, i) for i, value in enumerate(self.get_thresholds())]
        return [] if self.column.empty else [*conditions, Condition(0, "not missing", None, self.n_bins - 1)]

    def _list_members(self) -> list[list[Any]]:
        """Return the categories or booleans of each non-missing bin."""
        categories = (False, True) if self.column.kind == "boolean" else self.column.levels
        members: list[list[Any]] = [[] for _ in range(self.n_bins + 1)]
        for code, index in enumerate(self.find_bins(np.arange(len(categories))).tolist()):
            members[index].append(categories[code])
        return members[:-1]

    def format_labels(self) -> list[str]:
        """Return a label per bin, with the missing bin last."""
        if self.column.kind == "boolean" or self.column.levels:
            labels = [format_categories(tuple(group), MAX_SHOWN_CATEGORIES) for group in self._list_members()]
            return [*labels, "missing"]
        texts = [format_threshold(value, self.column) for value in self.get_thresholds()]
        if not texts:
            return ["any", "missing"]
        between = (f"({low}, {high}]" for low, high in pairwise(texts))
        return [f"<= {texts[0]}", *between, f"> {texts[-1]}", "missing"]


def bin_by_gain(data: SingleFeatureData, config: TreeConfig) -> Bins:
    """Return a bin per leaf of a tree on the feature."""
    schema, tree = data.grow_tree(config)
    (column,) = schema.columns
    if not column.levels or column.ordered:
        edges = np.sort(tree.threshold[tree.n_children > 0])
        if column.cuts is None:
            return Bins(column, edges)
        # The schema also has the thresholds of splits that exceeded max_leaf_nodes.
        return _create_int64_bins(column, column.cuts[edges.astype(int)])
    present = np.flatnonzero(np.bincount(data.values.astype(np.intp)))
    return _group_categories(column, present, _find_leaves(tree, present[:, None]))


def bin_by_scores(
    data: SingleFeatureData, encoded: FitInputs, config: TreeConfig
) -> tuple[Bins, NDArray[Any]]:
    """Return the bins of a high-cardinality column, and the bin of each `non_missing` row.

    `encoded` is the column after `fit_scores`. A row counts in the bin of its out-of-fold scores, so that its
    own target does not inflate that bin's weight of evidence.
    """
    table, all_scores = append_scores(encoded).table, encoded.table.schema.scores
    values = to_host(table.values)[data.non_missing.rows]
    if not (has_scores := ~np.isnan(values[:, 1:]).all(axis=1)).any():
        present = np.flatnonzero(np.bincount(data.values.astype(np.intp)))
        bins = _group_categories(data.column, present, np.zeros_like(present))
        return bins, bins.find_bins(data.values)
    _, tree = data._replace(table=table, non_missing=data.non_missing.select(has_scores)).grow_tree(config)
    present = np.flatnonzero(~np.isnan(all_scores[0].values))
    leaves = _find_leaves(
        tree, np.stack([present, *(scores.values[present] for scores in all_scores)], axis=1)
    )
    bins = _group_categories(table.schema.columns[0], present, leaves)
    leaf_bins = np.full(tree.node_count, -1)
    leaf_bins[leaves] = bins.find_bins(present)
    row_bins = np.where(has_scores, leaf_bins[_find_leaves(tree, values)], bins.n_bins)
    # A leaf that only out-of-fold scores reach is not a bin.
    return bins, np.where(row_bins < 0, bins.find_bins(values[:, 0]), row_bins)


def bin_monotonically(data: SingleFeatureData, initial: Bins | None, settings: TrendSettings) -> Bins:
    """Merge the `initial` bins, by default the distinct values, so that the target's mean is monotonic."""
    keys, prebins = np.unique(
        initial.find_training_bins(data) if initial else data.values, return_inverse=True
    )
    sample = data.non_missing
    ends = choose_monotonic_edges(prebins, data.target[sample.rows], sample.row_weights, settings)
    if initial is None:
        schema, edges = data.table.place_thresholds(np.zeros(len(ends), int), keys[ends], keys[ends + 1])
        return Bins(schema.columns[0], edges)
    if (cuts := initial.column.cuts) is not None:
        return _create_int64_bins(initial.column, cuts[keys[ends]])
    return Bins(initial.column, initial.edges[keys[ends]])


def _find_leaves(tree: Tree, values: NDArray[Any]) -> NDArray[Any]:
    predictor = PredictorCache([tree]).get_predictor(False)
    return np.asarray(predictor.find_leaves(values.astype(np.float64), ThreadPool(1))[:, 0])


def bin_unsupervised(data: SingleFeatureData, binning: str, max_bins: int, min_rows: int) -> Bins:
    """Return bins of equal width or weight. Of unordered categories, the rare ones share a bin."""
    column, values, weights = data.column, data.values, data.non_missing.nonuniform_weights
    if column.levels and not column.ordered:
        return _merge_rare_categories(column, values.astype(np.intp), weights, max_bins, min_rows)
    if is_uniform := binning == "uniform" and column.kind != "boolean":
        edges = compute_uniform_edges(values, max_bins)
    else:
        edges = compute_midpoints(*find_quantile_neighbors(values, weights, max_bins))
    if column.levels:
        edges = np.unique(np.floor(edges))
    if encoding := data.table.int64_encodings.get(0):
        cuts = encoding.compute_thresholds(np.floor(edges), np.ceil(edges))
        if is_uniform:
            # The matrix may hold ranks, which do not preserve distances.
            ends = np.array([values.min(), values.max()])
            low, high = encoding.compute_thresholds(ends, ends).view(encoding.base_values.dtype).tolist()
            steps = [low + (high - low) * step // max_bins for step in range(1, max_bins)]
            cuts = np.unique(np.array(steps, encoding.base_values.dtype)).view(encoding.dtype)
        edges = encode_thresholds(encoding, cuts)
    retained = np.flatnonzero((values.min() <= edges) & (edges < values.max()))
    if min_rows:
        sizes = np.bincount(Bins(column, edges[retained]).find_bins(values))
        retained = retained[_merge_small_bins(sizes, min_rows)]
    return _create_int64_bins(column, cuts[retained]) if encoding else Bins(column, edges[retained])


def _create_int64_bins(column: Column, cuts: NDArray[Any]) -> Bins:
    return Bins(replace(column, cuts=cuts), np.arange(float(len(cuts))))


def _merge_small_bins(sizes: NDArray[Any], min_rows: int) -> list[int]:
    """Return the indices of the edges that remain after merging small bins into their neighbors."""
    retained, start, total = [], 0, int(sizes.sum())
    for edge, cumulative in enumerate(sizes.cumsum().tolist()):
        if min(cumulative - start, total - cumulative) >= min_rows:
            retained.append(edge)
            start = cumulative
    return retained


def _merge_rare_categories(
    column: Column, codes: NDArray[np.intp], weights: NDArray[Any] | None, max_bins: int, min_rows: int
) -> Bins:
    sizes = np.bincount(codes)
    order = np.argsort(-np.bincount(codes, weights), stable=True)[: np.count_nonzero(sizes)]
    sizes = sizes[order]
    is_separate = np.logical_and.accumulate(np.minimum(sizes, len(codes) - sizes.cumsum()) >= min_rows)
    groups = np.minimum(np.arange(len(order)), min(int(is_separate.sum()), max_bins - 1))
    return _group_categories(column, np.sort(order), groups[np.argsort(order)])


def _group_categories(column: Column, present: NDArray[Any], groups: NDArray[Any]) -> Bins:
    """Return a bin per group of the ascending `present` category codes, ordered by first member."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    category_bins = np.full(len(column.levels), -1, np.intp)
    category_bins[present] = np.argsort(np.argsort(first))[group]
    return Bins(column, category_bins=category_bins)
