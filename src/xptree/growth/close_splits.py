"""Records the splits within a float32 ulp of a training value, for exports that round to float32."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import get_array_ops
from xptree.growth.training_data import gather_host_rows
from xptree.kernels.types import NumericSplits
from xptree.table import Schema, is_sparse
from xptree.table.midpoint import are_close
from xptree.tree import Tree

SAMPLED_VALUES = 1 << 17
PROBED_ROWS = 256
SHORT_DECIMALS = 6


def record_close_splits(
    schema: Schema, numeric: NumericSplits, thresholds: NDArray[np.float64], trees: Sequence[Tree]
) -> Schema:
    """Return `schema` with those `numeric` splits of `trees` whose adjacent values satisfy `are_close`."""
    with np.errstate(all="ignore"):
        close = np.flatnonzero(are_close(numeric.left_value, numeric.right_value))
        if not len(close):
            return schema
        splits = np.stack([thresholds[close], numeric.left_value[close], numeric.right_value[close]], axis=1)
        is_recorded = (splits[:, 1:].astype(np.float32) != splits[:, 1:]).any(axis=1)
    features = numeric.feature[close]
    for feature in np.unique(features[is_recorded]).tolist():
        # `max_leaf_nodes` removes splits after they are listed.
        kept = np.concatenate([tree.threshold[tree.feature == feature] for tree in trees])
        is_recorded &= (features != feature) | np.isin(splits[:, 0], kept)
    return _add_splits(schema, features[is_recorded], splits[is_recorded])


def record_grid_splits(schema: Schema, values: Any, trees: Sequence[Tree]) -> Schema:
    """Return `schema` with the splits of `trees` that lie a rounding error below a sampled value.

    On a grid, such as standardized integers, the midpoint of two values is often a third value, held by an
    out-of-bag row. For short decimals that midpoint is exact, and needs no record.
    """
    if hasattr(values, "dtype") and values.dtype == get_array_ops(values).xp.float32:
        return schema
    with np.errstate(all="ignore"):
        # A small probe rules out most tables.
        keys, minima, maxima = _list_grid_values(values, PROBED_ROWS)
        if len(keys) and values.shape[0] > PROBED_ROWS:
            max_rows = max(SAMPLED_VALUES // values.shape[1], PROBED_ROWS)
            keys, minima, maxima = _list_grid_values(values, max_rows)
        if not len(keys):
            return schema
        features = np.concatenate([tree.feature for tree in trees])
        thresholds = np.concatenate([tree.threshold for tree in trees])
        is_numeric = np.isfinite(thresholds)
        features, thresholds = features[is_numeric], thresholds[is_numeric]
        split_keys = _pack_keys(features, thresholds)
        indices = np.minimum(keys.searchsorted(split_keys), len(keys) - 1)
        below = np.flatnonzero((keys[indices] == split_keys) & (thresholds < maxima[indices]))
        thresholds, minima, upper = thresholds[below], minima[indices[below]], maxima[indices[below]]
        lower = np.where(minima <= thresholds, minima, np.nextafter(upper.astype(np.float32), -np.inf))
    return _add_splits(schema, features[below], np.stack([thresholds, lower, upper], axis=1))


def _list_grid_values(values: Any, max_rows: int) -> tuple[NDArray[np.int64], NDArray[Any], NDArray[Any]]:
    """Return the sorted `_pack_keys` of repeated values that are not short decimals, and each key's range."""
    row_count, feature_count = values.shape
    rows = np.arange(0, row_count, -(-row_count // max_rows))
    if is_sparse(values):
        stored = values[rows].tocoo()
        features, sampled = stored.col, stored.data
    else:
        features = np.tile(np.arange(feature_count), len(rows))
        sampled = gather_host_rows(values, rows).ravel()
    sampled = sampled.astype(np.float64, copy=False)
    is_long = np.isfinite(sampled) & (sampled.round(SHORT_DECIMALS) != sampled)
    is_long &= sampled.astype(np.float32) != sampled
    sampled, keys = sampled[is_long], _pack_keys(features[is_long], sampled[is_long])
    sorted_keys = np.sort(keys)
    repeated_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
    repeat_counts = np.bincount(repeated_keys >> 32, minlength=feature_count)
    # Continuous values seldom share a float32 by chance.
    is_on_grid = (repeat_counts > len(rows) // 100)[keys >> 32]
    keys, groups = np.unique(keys[is_on_grid], return_inverse=True)
    minima, maxima = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(minima, groups, sampled[is_on_grid])
    np.maximum.at(maxima, groups, sampled[is_on_grid])
    return keys, minima, maxima


def _pack_keys(features: NDArray[Any], values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return integers that are equal for the same feature and the same rounded value."""
    return np.asarray(features.astype(np.int64) << 32 | values.astype(np.float32).view(np.uint32))


def _add_splits(schema: Schema, features: NDArray[Any], splits: NDArray[np.float64]) -> Schema:
    if not len(features):
        return schema
    columns = list(schema.columns)
    for feature in np.unique(features).tolist():
        if feature < len(columns) and (column := columns[feature]).is_numeric:
            rows = splits[features == feature]
            rows = rows[np.lexsort(rows.T)]
            distinct = rows[np.append(True, (rows[1:] != rows[:-1]).any(axis=1))].tolist()
            close_splits = sorted({*column.close_splits, *map(tuple, distinct)})
            columns[feature] = replace(column, close_splits=tuple(close_splits))
    return replace(schema, columns=tuple(columns))
