"""Validation of a loaded model. Compiled kernels do not check bounds, so they rely on it."""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from xptree.storage.stored_names import TREE_FIELDS
from xptree.table import Column, Schema
from xptree.table.category_scores import CategoryScores
from xptree.table.column import CategoryType, Kind
from xptree.tree import ALL_BRANCHES, LEAF, Tree
from xptree.tree.fitted_model import FittedModel

CUTS_DTYPE_KINDS = {"integer": "iu", "datetime": "M", "date": "M", "duration": "m", "time": "m"}
"""The valid dtype kinds of `Column.cuts`, by column kind. Other columns have none."""


def check_model(model: FittedModel, n_features: int, n_classes: Any) -> None:
    """Raise unless every traversal ends in a leaf and stays within the tree's arrays and the input."""
    if not model.trees or (len(model.trees) > 1 and not model.is_forest):
        raise ValueError(f"{model.estimator_name} cannot have {len(model.trees)} trees.")
    schema = model.schema
    if not (
        type(schema) is Schema
        and _is_tuple_of(schema.columns, Column, n_features)
        and all(map(_is_valid_column, schema.columns))
        and type(schema.named) is bool
        and (schema.labels is None or _is_tuple_of(schema.labels, str, n_features))
        and type(schema.scores) is tuple
        and all(_are_valid_scores(scores, schema) for scores in schema.scores)
        and (schema.missing_columns is None or _are_column_indices(schema.missing_columns, n_features))
    ):
        raise ValueError(f"Invalid schema_: expected a Schema of {n_features} valid columns.")
    width = int(model.n_outputs) if model.classes is None else _count_classes(model, n_classes)
    if width < 1:
        raise ValueError("n_outputs_, classes_ and n_classes_ are inconsistent or empty.")
    for tree in model.trees:
        _check_tree(tree, schema, width, model.classes is not None)


def _count_classes(model: FittedModel, n_classes: Any) -> int:
    """Return the total over all outputs, or 0 if it disagrees with `n_classes`."""
    outputs = model.classes if model.n_outputs > 1 else [model.classes]
    counts = [len(labels) for labels in outputs if isinstance(labels, np.ndarray) and labels.ndim == 1]
    expected = counts if model.n_outputs > 1 else sum(counts)
    return sum(counts) if n_classes == expected and len(counts) == len(outputs) == model.n_outputs else 0


def _is_tuple_of(value: Any, element_type: type, length: int) -> bool:
    return type(value) is tuple and len(value) == length and set(map(type, value)) <= {element_type}


def _are_column_indices(value: Any, column_count: int) -> bool:
    return type(value) is tuple and all(type(index) is int and 0 <= index < column_count for index in value)


def _is_valid_column(column: Column) -> bool:
    if not (
        type(column.name) is type(column.reason) is type(column.kind) is str
        and type(column.ordered) is type(column.empty) is type(column.is_used) is bool
        and column.level_type in (None, *get_args(CategoryType))
        and type(column.close_splits) is type(column.levels) is tuple
        and all(_is_tuple_of(split, float, 3) for split in column.close_splits)
        and isinstance(column.zone, str | None)
        and column.kind in get_args(Kind)
        and (column.kind == "category" or not column.levels)
        and len(set(column.levels)) == len(column.levels)
        and len({cls is str for cls in set(map(type, column.levels))}) < 2
    ):
        return False
    cuts, dtype_kinds = column.cuts, CUTS_DTYPE_KINDS.get(column.kind)
    if dtype_kinds is None:
        return cuts is None
    return type(cuts) is np.ndarray and cuts.ndim == 1 and cuts.dtype.kind in dtype_kinds


def _are_valid_scores(scores: Any, schema: Schema) -> bool:
    return bool(
        type(scores) is CategoryScores
        and type(scores.column_index) is type(scores.component) is int
        and 0 <= scores.column_index < len(schema.columns)
        and scores.component >= 0
        and type(scores.shrinkage) is float
        and (column := schema.columns[scores.column_index]).kind == "category"
        and type(scores.values) is np.ndarray
        and scores.values.dtype == np.float32
        and scores.values.shape == (len(column.levels),)
        and not np.isinf(scores.values).any()
    )


def _check_tree(tree: Tree, schema: Schema, value_width: int, is_classifier: bool) -> None:
    n_nodes, n_categories, n_features = tree.node_count, int(tree.n_levels.sum()), len(schema.features)
    _require(n_nodes > 0, "node_count is 0")
    shapes = {"value": (n_nodes, value_width), "levels": (n_categories,), "level_branch": (n_categories,)}
    for name in TREE_FIELDS:
        actual, expected = getattr(tree, name).shape, shapes.get(name, (n_nodes,))
        if actual != expected:
            raise ValueError(f"Invalid tree: {name} has shape {actual}; expected {expected}.")
    is_leaf, n_children = tree.feature == LEAF, tree.n_children
    _check_range("feature", tree.feature, LEAF, n_features)
    _require(
        n_children.min() >= 0
        and n_children.sum() == n_nodes - 1
        and (is_leaf == (n_children == 0)).all()
        and not (n_children == 1).any()
        and (tree.first_child > np.arange(n_nodes, dtype=np.int32)).all(),
        "feature and n_children do not define a tree",
    )
    _check_range("missing_branch", tree.missing_branch, ALL_BRANCHES, n_children + is_leaf)
    is_numeric = ~is_leaf & (tree.n_levels == 0)
    _require(
        (np.isnan(tree.threshold) != is_numeric).all() and not (is_numeric & (n_children != 2)).any(),
        "threshold must be NaN except at binary numeric splits",
    )
    _require(
        (_has_positive_sums(tree.value) if is_classifier else np.isfinite(tree.value).all())
        and 0 <= tree.weight.min() <= tree.weight.max() < np.inf
        and (is_leaf | (tree.weight > 0)).all()
        and min(tree.weight[0], tree.n_rows[0]) > 0,
        "value, weight or n_rows is out of range",
    )
    _check_range("n_levels", tree.n_levels, 0, n_categories + 1)
    if n_categories:
        nodes = np.repeat(np.arange(n_nodes), tree.n_levels)
        counts = np.array([len(column.levels) for column in schema.features])
        _check_range("level_branch", tree.level_branch, 0, n_children[nodes])
        _check_range("levels", tree.levels, 0, counts[tree.feature[nodes]])
        _require(((np.diff(tree.levels) > 0) | (np.diff(nodes) > 0)).all(), "levels is not sorted per node")
    if not all(is_unencoded := [column.is_numeric for column in schema.features]):
        # The threshold of a temporal, int64 or ordered categorical column is an index.
        counts = np.array([len(col.levels if col.cuts is None else col.cuts) for col in schema.features])
        is_index = is_numeric & (tree.threshold != np.inf) & ~np.array(is_unencoded)[tree.feature]
        stop = np.where(is_index, counts[tree.feature], 1)
        _check_range("threshold", np.where(is_index, tree.threshold, 0), 0, stop)


def _has_positive_sums(value: NDArray[np.float64]) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        sums = value @ np.ones(value.shape[1])
    return bool(0 < sums.min() <= sums.max() < np.inf)


def _check_range(name: str, array: NDArray[Any], start: int, stop: Any) -> None:
    """`stop` is exclusive: a scalar, or a bound per element."""
    if (is_invalid := (array < start) | (array >= stop)).any():
        index = is_invalid.argmax()
        raise ValueError(
            f"Invalid tree: {name}[{index}] is {array[index]}; "
            f"expected a value from {start} to {np.broadcast_to(stop, array.shape)[index] - 1}."
        )


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(f"Invalid tree: {message}.")
