"""Target encoding: trees split a high-cardinality column by a threshold on its categories' target means.

The fitted model stores the means over all training rows as `CategoryScores`. A tree is grown on *out-of-fold*
scores instead, which omit the targets of the row's own fold, so it cannot memorize rare categories.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.growth.sample import Sample
from xptree.growth.target_components import Component, TargetComponents
from xptree.growth.training_data import count_categories, read_column
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.summation import sum_values
from xptree.table import Table
from xptree.table.category_scores import SCORE_UNIT, CategoryScores, fill_missing_codes
from xptree.tree.outputs import ClassCounts

MAX_UNENCODED_CATEGORIES = 16
MIN_Z_SCORE = 2.5
"""A column is ignored unless rows of one category have similar targets with this significance."""
MAX_RECURRING_FRACTION = 0.03
"""Categories of one row are dropped if fewer than this fraction of new rows are expected to have one."""
SHRINKAGE_FACTOR = 0.5
"""Relative to the shrinkage that minimizes the squared error of a mean."""
MIN_SHRINKAGE, MAX_SHRINKAGE = 0.1, 100.0
PAIR_DAMPING_ROWS = 5
"""The pairs in a category of n rows count 1 / (n + this), so that large categories do not dominate."""
MAX_SCORE = 2**22
"""The midpoint of two scores is exact in float32."""

type Floats = NDArray[np.float64]
type MatrixMapper = Callable[..., Any]
"""Returns ``function(table.values, *row_vectors)``, which it may evaluate by partitions."""


class PairSums(NamedTuple):
    """Over the pairs of distinct rows in one category: the sum of products, and its standard error."""

    total: float
    standard_error: float


class TargetEncoder:
    """Computes scores on the device of `sample`. Per-row arrays stay there, and sums are in fixed point."""

    def __init__(
        self, table: Table, target: Array, sample: Sample, class_counts: ClassCounts, map_matrix: MatrixMapper
    ) -> None:
        self._table, self._sample, self._map_matrix, self._ops = table, sample, map_matrix, sample.ops
        self._components = TargetComponents(sample.take_rows(target), sample.nonuniform_weights, class_counts)
        self._scale = 2.0 ** (62 - sample.size.bit_length())
        weights = self._components.weights
        self._weights = None if weights is None else self._ops.xp.maximum(self._quantize(weights), 1)

    def fit_scores(self, features: Sequence[int]) -> Table:
        """Return the table with `Schema.scores` for those of `features` that have many categories.

        Those columns become `Table.ignored_features`. `append_scores` adds the derived features' values.
        """
        columns, codes, recodings = list(self._table.schema.columns), {}, {}
        for feature in features:
            column = columns[feature]
            column_codes = self._read_codes(feature, len(column.levels))
            counts = self._sum_groups(column_codes, None, len(column.levels) + 1)
            if np.count_nonzero(counts) <= MAX_UNENCODED_CATEGORIES:
                continue
            codes[feature] = column_codes
            if _has_unique_texts(counts[:-1], self._sample.size):
                is_kept = np.append(counts[:-1] > 1, False)
                levels = tuple(compress(column.levels, is_kept.tolist()))
                recodings[feature] = np.where(is_kept, is_kept.cumsum() - 1, np.nan)
                columns[feature] = replace(column, levels=levels)
                recoded = self._ops.to_device(fill_missing_codes(recodings[feature], len(levels)))
                codes[feature] = self._ops.xp.take(recoded, column_codes)
        sizes = {feature: len(columns[feature].levels) + 1 for feature in codes if columns[feature].levels}
        scores = tuple(self._select_scores(codes, sizes))
        values, used = self._table.values, {derived.column_index for derived in scores}
        if recodings := {feature: recodings[feature] for feature in used & recodings.keys()}:
            values = self._map_matrix(partial(_recode_columns, recodings))
        columns = [
            columns[feature] if feature in used else column.without_split_data if feature in codes else column
            for feature, column in enumerate(self._table.schema.columns)
        ]
        schema = replace(self._table.schema, columns=tuple(columns), scores=scores)
        return replace(self._table, schema=schema, values=values, ignored_features=tuple(codes))

    def append_scores(self, fold_count: int, seed: int) -> Table:
        """Return the table with a matrix column of out-of-fold values for each of `Schema.scores`.

        Threads may call this concurrently.
        """
        ops, sample, row_count = self._ops, self._sample, self._table.values.shape[0]
        rng, lookups = bind_formulas(ops.xp, "gini"), []
        folds = rng.uniform_integer(rng.splitmix64(ops.full(1, seed), ops.arange(sample.size)), fold_count)
        for feature, group in groupby(self._table.schema.scores, attrgetter("column_index")):
            codes, category_count = self._scored_codes[feature]
            indices, shape = codes * fold_count + folds, (category_count + 1, fold_count)
            weights = self._sum_other_folds(indices, self._weights, shape)
            # A missing category has no score.
            weights[-1] = 0
            for scores in group:
                values, deviation = self._quantized_components[scores.component]
                sums = self._sum_other_folds(indices, values, shape)
                lookups.append((feature, self._compute_scores(sums, weights, deviation, scores.shrinkage)))
        if sample.size < row_count:
            # A row of weight 0 is in no fold, which selects the last column of each lookup.
            folds = ops.assign(ops.full(row_count, fold_count), ops.as_int64(sample.rows), folds)
        append = partial(_append_columns, lookups)
        return replace(self._table, values=self._map_matrix(append, ops.xp.astype(folds, ops.xp.uint8)))

    @cached_property
    def _scored_codes(self) -> dict[int, tuple[Array, int]]:
        """The category codes and the number of categories of each column that has scores."""
        sizes = {scores.column_index: len(scores.values) for scores in self._table.schema.scores}
        return {feature: (self._read_codes(feature, size), size) for feature, size in sizes.items()}

    @cached_property
    def _quantized_components(self) -> dict[int, Component]:
        components = {}
        for index in {scores.component for scores in self._table.schema.scores}:
            values, deviation = self._components.compute_component(index)
            components[index] = Component(self._quantize(values), deviation)
        return components

    def _select_scores(self, codes: dict[int, Array], sizes: dict[int, int]) -> Iterator[CategoryScores]:
        """Yield the scores of the significant columns, for each component that has a positive covariance."""
        components, candidates = self._components, {feature: list[Any]() for feature in sizes}
        weights, dampings, weight_pairs = {}, {}, {}
        powers = [None] * 3 if components.weights is None else self._quantize_powers(components.weights)
        for feature, size in sizes.items():
            weights[feature], *others = (self._sum_groups(codes[feature], power, size) for power in powers)
            dampings[feature] = 1 / (weights[feature] + PAIR_DAMPING_ROWS * components.row_weight)
            weight_pairs[feature] = _sum_pairs(dampings[feature], weights[feature], *others)
        for index in range(components.count if sizes else 0):
            values, deviation = components.compute_component(index)
            powers, variance = self._quantize_powers(values), deviation * deviation
            for feature, size in sizes.items():
                sums, *others = (self._sum_groups(codes[feature], power, size) for power in powers)
                pairs, baseline = _sum_pairs(dampings[feature], sums, *others), weight_pairs[feature]
                if min(pairs.total, *baseline, variance) <= 0:
                    continue
                # The observed error suits heavy tails, and the expected one a class that no pair has.
                z_score = pairs.total / max(pairs.standard_error, variance * baseline.standard_error)
                correlation = pairs.total / baseline.total / variance
                shrinkage = min(max(SHRINKAGE_FACTOR * (1 / correlation - 1), MIN_SHRINKAGE), MAX_SHRINKAGE)
                means = self._compute_scores(sums[:-1], weights[feature][:-1], deviation, shrinkage)
                candidates[feature].append((z_score, CategoryScores(feature, index, shrinkage, means)))
        # Each doubling of the number of tests raises the threshold.
        min_z_score = MIN_Z_SCORE + 0.25 * (components.count - 1).bit_length()
        for tested in candidates.values():
            if any(z_score >= min_z_score for z_score, _ in tested):
                yield from (scores for _, scores in tested)

    def _compute_scores(self, sums: Floats, weights: Floats, deviation: float, shrinkage: float) -> Any:
        means = sums / (weights + shrinkage * self._components.row_weight) / (deviation or 1.0)
        scores = np.rint(means * SCORE_UNIT).clip(-MAX_SCORE, MAX_SCORE) + 0.0
        return np.where(weights > 0, scores, np.nan).astype(np.float32)

    def _read_codes(self, feature: int, category_count: int) -> Array:
        return fill_missing_codes(read_column(self._table, feature, self._sample), category_count)

    def _quantize(self, values: Array) -> Array:
        """`values` lie between -1 and 1."""
        return self._ops.as_int64(self._ops.xp.round(values * self._scale))

    def _quantize_powers(self, values: Array) -> list[Array]:
        """Return the first, second and fourth powers."""
        squares = values * values
        return [self._quantize(power) for power in (values, squares, squares * squares)]

    def _sum_groups(self, groups: Array, quantized: Array | None, group_count: int) -> Floats:
        sums = self._ops.to_host(self._ops.scatter_add(groups, quantized, group_count))
        return np.asarray(sums / (1.0 if quantized is None else self._scale))

    def _sum_other_folds(self, indices: Array, quantized: Array | None, shape: tuple[int, int]) -> Floats:
        """Return the (categories, folds + 1) sums of all rows outside each fold, and then of all rows."""
        by_fold = self._ops.to_host(self._ops.scatter_add(indices, quantized, shape[0] * shape[1])).reshape(
            shape
        )
        totals = by_fold.sum(axis=1, keepdims=True)
        return np.asarray(np.hstack([totals - by_fold, totals]) / (1.0 if quantized is None else self._scale))


def find_candidate_features(table: Table, multiway: bool) -> list[int]:
    """Return the features that have enough categories for `TargetEncoder.fit_scores` to consider."""
    if table.schema.is_numeric:
        return []
    return list(np.flatnonzero(count_categories(table, multiway) > MAX_UNENCODED_CATEGORIES).tolist())


def _has_unique_texts(counts: Floats, row_count: int) -> bool:
    """Return whether the categories of one row are many, and seldom recur by the Good-Turing estimate."""
    single_count, double_count = int((counts == 1).sum()), int((counts == 2).sum())
    is_numerous = single_count > max(MAX_UNENCODED_CATEGORIES, 10 * double_count)
    return is_numerous and 2 * double_count < MAX_RECURRING_FRACTION * row_count


def _sum_pairs(damping: Floats, sums: Floats, squares: Floats, fourth_powers: Floats) -> PairSums:
    """The arguments have an element per category. The standard error is that of independent rows."""
    variance = 2 * sum_values(damping * damping * np.maximum(squares * squares - fourth_powers, 0))
    return PairSums(sum_values(damping * (sums * sums - squares)), float(np.sqrt(variance)))


def _recode_columns(recodings: dict[int, Floats], values: Array) -> Array:
    ops = get_array_ops(values)
    xp, columns = ops.xp, [values[:, feature] for feature in range(values.shape[1])]
    for feature, recoding in recodings.items():
        recoded = xp.take(ops.to_device(recoding), fill_missing_codes(columns[feature], len(recoding) - 1))
        columns[feature] = xp.astype(recoded, values.dtype)
    return xp.stack(columns).T


def _append_columns(lookups: list[tuple[int, NDArray[np.float32]]], values: Array, folds: Array) -> Array:
    """A lookup has a row per category and one for missing values, and a column per value of `folds`."""
    ops = get_array_ops(values)
    xp, folds, indices, columns = ops.xp, ops.as_int64(ops.to_device(folds)), {}, []
    for feature, lookup in lookups:
        if feature not in indices:
            indices[feature] = (
                fill_missing_codes(values[:, feature], len(lookup) - 1) * lookup.shape[1] + folds
            )
        columns.append(xp.take(ops.to_device(lookup.ravel()), indices[feature]))
    return xp.concat([values.T, xp.astype(xp.stack(columns), values.dtype, copy=False)]).T
