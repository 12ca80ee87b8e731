"""From each node's best split to its record, and to the branch of each entry."""

from typing import Any

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import BestSplits
from xptree.backends.array_api.categorical import CategorySums
from xptree.backends.array_api.random_split import derive_pair_seeds, draw_category_keys
from xptree.kernels.nodes import Nodes
from xptree.tree import ALL_BRANCHES, LEAF


def finalize_splits(batch: NodeBatch, best: BestSplits) -> tuple[Nodes, Array]:
    """The branches are int32, as the compiled `partition_entries` requires."""
    xp, ops, formulas, records = batch.xp, batch.ops, batch.formulas, batch.nodes.records.copy()
    scale = formulas.compute_impurity_scale(records["weight_scale"], records["target_scale"])
    root_weights = batch.frontier.root_weights
    has_min_gain = formulas.has_min_gain(batch.params, best.gain, batch.tolerance, scale, root_weights)
    is_split = best.is_found & has_min_gain
    records["left_value"] = xp.where(best.is_found & ~has_min_gain, np.nan, records["left_value"])
    records["feature"] = xp.where(is_split, best.feature, LEAF)
    records["n_children"] = 2 * ops.as_int64(is_split)
    is_categorical = is_split & batch.is_categorical(best.feature)
    categories, branches = batch.nodes.categories, xp.zeros_like(batch.node, dtype=xp.int32)
    if bool(xp.any(is_numeric := is_split & ~is_categorical)):
        branches = _write_numeric(batch, records, best, is_numeric)
    if batch.data.n_categories.any() and bool(xp.any(is_categorical)):
        categories, category_branches = _write_categorical(batch, records, best, is_categorical)
        branches += xp.astype(category_branches, xp.int32)
    return Nodes(records, batch.nodes.sums, categories), branches


def _write_numeric(batch: NodeBatch, records: Any, best: BestSplits, is_numeric: Array) -> Array:
    """Return the branch of each entry; 0 in the other nodes."""
    xp, ops, n_nodes, is_random = batch.xp, batch.ops, batch.n_nodes, batch.params.random_splitter
    features = batch.broadcast_to_entries(best.feature)
    values = ops.as_float64(ops.gather_elements(batch.codes.values, batch.rows, features))
    keys = values if is_random else batch.read_sort_keys(features)
    # Each node has three groups of entries: left, right and missing.
    side = ops.as_int64(ops.as_float64(keys) > batch.broadcast_to_entries(best.key))
    if batch.codes.has_missing:
        is_missing = xp.isnan(values)
        side, values = xp.where(is_missing, 2, side), xp.where(is_missing, 0.0, values)
    group = side * n_nodes + batch.node
    maxima = xp.reshape(ops.scatter_max(group, values, 3 * n_nodes), (3, n_nodes))
    left_value, right_value, is_used = best.key, best.key, maxima > -np.inf
    if not is_random:
        left_value, right_value = (
            maxima[0, :],
            ops.scatter_min(group, values, 3 * n_nodes)[n_nodes : 2 * n_nodes],
        )
    records["left_value"] = xp.where(is_numeric, left_value, records["left_value"])
    right_value = xp.where(is_used[1, :], right_value, np.nan)
    records["right_value"] = xp.where(is_numeric, right_value, records["right_value"])
    if not batch.params.fractional_missing:
        records["missing_branch"] = xp.where(is_numeric & is_used[2, :], 1 - best.missing_side, ALL_BRANCHES)
    right_branch = ops.as_int64(is_numeric)
    group_branches = xp.concat([right_branch * 0, right_branch, right_branch * records["missing_branch"]])
    return ops.take(xp.astype(group_branches, xp.int32), group)


def _write_categorical(
    batch: NodeBatch, records: Any, best: BestSplits, is_categorical: Array
) -> tuple[Array, Array]:
    """Return a (category, branch) row per non-missing category, and each entry's branch; 0 in other nodes."""
    xp, ops, params = batch.xp, batch.ops, batch.params
    ranks = ops.as_int64(is_categorical) - 1
    pairs = NodeFeaturePairs(ops.arange(batch.n_nodes), best.feature, ranks, has_padding=True)
    categories = CategorySums(batch, pairs)
    node, is_missing = categories.pair, categories.is_missing
    if params.random_splitter:
        seeds = ops.take(derive_pair_seeds(batch, pairs), node)
        keys = draw_category_keys(batch, seeds, xp.where(is_missing, np.nan, ops.as_float64(categories.code)))
        branch = ops.as_int64(keys > ops.take(best.key, node))
    else:
        branch = categories.assign_branches(is_categorical, best.ordering, ops.as_int64(best.key))
    stored = ops.nonzero(~is_missing)
    counts = ops.scatter_add(ops.take(node, stored), None, batch.n_nodes)
    records["n_categories"], records["first_category"] = counts, ops.compute_offsets(counts)[:-1]
    if params.multiway:
        branch_counts = counts if params.fractional_missing else categories.sizes
        records["n_children"] = xp.where(is_categorical, branch_counts, records["n_children"])
    is_in_split = ops.as_int64(ops.take(is_categorical, node))
    if params.fractional_missing:
        branch = xp.where(is_missing, ALL_BRANCHES, branch)
    else:
        shifts = is_in_split * ops.as_int64(is_missing) * (branch - ALL_BRANCHES)
        records["missing_branch"] = records["missing_branch"] + ops.scatter_add(node, shifts, batch.n_nodes)
    rows = xp.stack([ops.take(categories.code, stored), ops.take(branch, stored)], axis=1)
    entry_branches = categories.broadcast_to_entries(branch * is_in_split)[0, :]
    return xp.astype(rows, batch.nodes.categories.dtype), entry_branches
