"""Categorical features in a batch: their ordering for the search, and the category list of a split."""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Float64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_mask,
    broadcast_float,
    broadcast_integer,
    load,
    mask_to_bits,
    store,
    to_float64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.small_nodes.node_statistics import find_lane_min_max, sum_where
from xptree.backends.numba.state import Node
from xptree.backends.numba.state.small_nodes import SmallNodeBatch
from xptree.backends.numba.state.thread import Results


@inline
def load_categories(batch: SmallNodeBatch, i: int) -> Any:
    """Missing values become inf."""
    return where(load(batch.values + i) >= 0.0, load(batch.values + i), np.inf)


@inline
def is_first_occurrence(categories: Float64s, i: int) -> Any:
    category, is_repeat = load(categories + i), broadcast_integer(0)
    for j in range(0, i, LANES):
        is_repeat = where(load(categories + j) == category, 1, is_repeat)
    return is_repeat == 0


@inline
def set_category_keys(batch: SmallNodeBatch) -> None:
    """Set the keys, ordering more than two categories by (mean, code)."""
    n, categories, means, ordered = batch.n_elements, batch.temp, batch.gains, 0
    for i in range(0, n, LANES):
        store(categories + i, load_categories(batch, i))
    low, high = find_lane_min_max(categories, n)
    for i in range(0, n, LANES):
        category = load(categories + i)
        weight, target_sum = sum_where(n, categories, category, batch.weights, batch.targets, True)
        store(means + i, to_float64(target_sum) / to_float64(weight))
        ordered |= mask_to_bits((category > low) & (category < high))
    ordered, batch.keys = ordered & batch.categorical_lanes, batch.ranks
    for i in range(0, n, LANES):
        category, mean, rank = load(categories + i), load(means + i), broadcast_float(0.0)
        for j in range(0, n if ordered else 0, LANES):
            other, is_lower = load(means + j), load(categories + j) < category
            rank = where((other < mean) | ((other == mean) & is_lower), rank + 1.0, rank)
        key = where(bits_to_mask(batch.categorical_lanes), category, load(batch.values + i))
        store(batch.keys + i, where(bits_to_mask(ordered), rank, key))


@inline
def rank_categories(batch: SmallNodeBatch) -> None:
    """Fill the batch's `categories`, `category_ranks` and `n_categories`."""
    n, categories, distinct, n_distinct = batch.n_elements, batch.temp, batch.ranks, broadcast_integer(0)
    for i in range(0, n, LANES):
        store(categories + i, load_categories(batch, i))
        store(distinct + i, where(is_first_occurrence(categories, i), load(categories + i), np.inf))
        n_distinct = where(load(distinct + i) < np.inf, n_distinct + 1, n_distinct)
    for i in range(0, n, LANES):
        category, rank = load(categories + i), broadcast_integer(0)
        for j in range(0, n, LANES):
            rank = where(load(distinct + j) < category, rank + 1, rank)
        store(batch.category_ranks + i, rank)
        store(batch.categories + i, where(category < np.inf, category, 0.0))
    store(batch.n_categories, n_distinct)


@inline
def write_categories(batch: SmallNodeBatch, results: Results, record: Node, lane: int, left: int) -> None:
    """Write in reverse, so the first entry overwrites the padding. Missing values go past the list's end."""
    pairs = results.categories + 2 * results.n_categories
    for i in range(batch.n_elements - LANES + lane, -1, -LANES):
        pair = pairs + 2 * batch.category_ranks[optimization_barrier(i)]
        pair[0], pair[1] = batch.categories[i], batch.row_bits[i] & left == 0
    record.first_category, record.n_categories = results.n_categories, batch.n_categories[lane]
    results.n_categories += record.n_categories
