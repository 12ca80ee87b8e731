"""Reducing and merging the schemas of fitted trees. An int64 column's thresholds index `Column.cuts`."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from xptree.table import Column, Schema
from xptree.tree import LEAF, Tree


def drop_unused_data(schema: Schema, trees: Sequence[Tree]) -> Schema:
    """Return `schema` with the `Column.without_split_data` of the columns that none of `trees` splits on."""
    if not schema.can_drop_columns:
        return schema
    # Leaves have feature -1, which indexes the extra element.
    is_used, column_indices = np.zeros(len(schema.columns) + 1, bool), np.append(schema.column_indices, -1)
    for tree in trees:
        is_used[column_indices[tree.feature] if schema.scores else tree.feature] = True
        if is_used[:-1].all():
            return schema
    pairs = zip(schema.columns, is_used.tolist(), strict=False)
    columns = tuple(column if used else column.without_split_data for column, used in pairs)
    all_scores = tuple(
        scores if is_used[scores.column_index] else replace(scores, values=np.empty(0, np.float32))
        for scores in schema.scores
    )
    return replace(schema, columns=columns, scores=all_scores)


def merge_schemas(groups: list[tuple[Schema, list[Tree]]]) -> tuple[Schema, list[Tree]]:
    """Return one schema for all groups, and their trees with features and thresholds reindexed to it."""
    first = groups[0][0]
    if all(schema is first for schema, _ in groups):
        return first, [tree for _, trees in groups for tree in trees]
    columns = tuple(map(_merge_columns, zip(*(schema.columns for schema, _ in groups), strict=True)))
    distinct = dict.fromkeys(scores for schema, _ in groups for scores in schema.scores if len(scores.values))
    all_scores = tuple(sorted(distinct, key=attrgetter("column_index", "component")))
    missing_columns = _merge_missing_columns({schema.missing_columns for schema, _ in groups})
    merged = replace(first, columns=columns, scores=all_scores, missing_columns=missing_columns)
    return merged, [
        tree
        for schema, trees in groups
        for tree in _reindex_cuts(_reindex_scores(trees, schema, merged), schema, merged)
    ]


def _merge_missing_columns(records: set[tuple[int, ...] | None]) -> tuple[int, ...] | None:
    return None if None in records else tuple(sorted(set[int]().union(*filter(None, records))))


def drop_pruned_splits(schema: Schema, trees: list[Tree]) -> tuple[Schema, list[Tree]]:
    """Remove the cuts and close splits that pruned `trees` no longer use."""
    columns = list(schema.columns)
    for feature, column in enumerate(columns):
        if column.cuts is None and not column.close_splits:
            continue
        thresholds = np.unique(np.concatenate([tree.threshold[tree.feature == feature] for tree in trees]))
        cuts = None if column.cuts is None else column.cuts[thresholds[np.isfinite(thresholds)].astype(int)]
        close_splits = tuple(split for split in column.close_splits if split[0] in thresholds)
        columns[feature] = replace(column, cuts=cuts, close_splits=close_splits)
    reduced = replace(schema, columns=tuple(columns))
    return reduced, _reindex_cuts(trees, schema, reduced)


def _reindex_scores(trees: list[Tree], source: Schema, target: Schema) -> list[Tree]:
    """Return `trees` with derived features that index the scores of `target` instead of those of `source`."""
    if source.scores == target.scores:
        return trees
    indices = {scores: feature for feature, scores in enumerate(target.scores, len(target.columns))}
    derived = (indices.get(scores, LEAF) for scores in source.scores)
    features = np.array([*range(len(source.columns)), *derived, LEAF], np.int32)
    return [replace(tree, feature=features[tree.feature]) for tree in trees]


def _reindex_cuts(trees: list[Tree], source: Schema, target: Schema) -> list[Tree]:
    """Return `trees` with thresholds that index the cuts of `target` instead of those of `source`."""
    features = [feature for feature, column in enumerate(target.columns) if column.cuts is not None]
    if not features:
        return trees
    reindexed = []
    for tree in trees:
        threshold = tree.threshold.copy()
        for feature in features:
            splits = np.flatnonzero((tree.feature == feature) & np.isfinite(threshold))
            old_cuts, new_cuts = (np.asarray(schema.columns[feature].cuts) for schema in (source, target))
            threshold[splits] = np.searchsorted(new_cuts, old_cuts[threshold[splits].astype(int)])
        reindexed.append(replace(tree, threshold=threshold))
    return reindexed


def are_compatible(first: Column, second: Column) -> bool:
    """Return whether trees that were fitted on the two columns can read one matrix column."""
    if (first.name, first.kind) != (second.name, second.kind):
        return False
    if not (first.is_used and second.is_used):
        return True
    return replace(first, cuts=None, close_splits=()) == replace(second, cuts=None, close_splits=())


def _merge_columns(columns: tuple[Column, ...]) -> Column:
    first, *others = [column for column in columns if column.is_used] or columns
    if not (others := [column for column in others if column is not first]):
        return first
    if not all(are_compatible(first, column) for column in others):
        raise ValueError(f"The trees were fitted on different categories of column {first.name!r}.")
    close_splits = sorted({split for column in (first, *others) for split in column.close_splits})
    cuts = first.cuts
    if cuts is not None:
        cuts = np.unique(np.concatenate([cuts, *(other.cuts for other in others)]))
    return replace(first, cuts=cuts, close_splits=tuple(close_splits))
