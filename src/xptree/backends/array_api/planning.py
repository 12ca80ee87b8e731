"""Which nodes share a batch, and which get histograms. These choices change the time, and never the result.

Sizes are in proportion to `ArrayOps.batch_elements`, which measures the fixed cost of an array call.
"""

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.backends.array_api.batch import KernelContext, NodeBatch
from xptree.backends.array_api.binning import SparseMatrix
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Frontier

SMALL_NODE_SIZE = 128
"""Nodes with fewer entries are always sorted: most of their bins would be empty or live."""
MAX_OUTPUT_CHANNELS = 64
"""The bound of several outputs loosens with their number, while their histograms grow."""
MAX_HISTOGRAM_BITS = 12
CPU_SIZE_LIMITS = SMALL_NODE_SIZE * 4 ** np.arange(12)
GPU_SIZE_LIMITS = np.array([SMALL_NODE_SIZE, 8192])
"""The node sizes that divide histogram batches. Each batch synchronizes with a GPU, so there are few."""
CLASS_COUNT_LIMITS = 2 ** np.arange(16)
SUBGROUP_COUNT = 32
"""Per range of node sizes. The groups below this number are sorted."""


def group_nodes(
    context: KernelContext, frontier: Frontier, nodes: Nodes, features: Array, thread_count: int
) -> list[Array]:
    """Return batches of the indices of nodes that are cheap to search together, the largest nodes first."""
    ops, xp, budget, width = context.ops, context.ops.xp, context.ops.batch_elements, features.shape[1]
    if frontier.entries.rows.shape[0] * width * context.params.n_sums <= budget // 8:
        return [ops.arange(frontier.sizes.shape[0])]
    groups, batches = _choose_subgroups(context, frontier, nodes, features), []
    if (has_histogram := _select_histogram_nodes(context, frontier)) is not None:
        size_limits = ops.to_device(GPU_SIZE_LIMITS if ops.is_asynchronous else CPU_SIZE_LIMITS)
        size_groups = ops.as_int64(xp.searchsorted(size_limits, frontier.sizes, side="right")) + 1
        # With a grid, the nodes that have histograms are too few to divide further.
        size_groups = size_groups * SUBGROUP_COUNT + (0 if context.supports_grid else groups)
        groups = xp.where(has_histogram, size_groups, groups)
    for group in sorted(ops.to_host(xp.unique_values(groups)).tolist(), reverse=True):
        indices = ops.nonzero(groups == group)
        sizes = ops.take(frontier.sizes, indices)
        # A sort takes a few features at a time. Its keys fit in 32 bits only if there are few entries.
        entry_count, cost = int(xp.sum(sizes)), width if group >= SUBGROUP_COUNT else max(width, 16)
        batch_count = -(-entry_count * cost // (4 * budget))
        if entry_count * width >= 2 * budget:
            batch_count += -batch_count % thread_count
        batches += [indices[chunk] for chunk in ops.split_into_batches(sizes, entry_count // batch_count + 1)]
    return batches


def _choose_subgroups(context: KernelContext, frontier: Frontier, nodes: Nodes, features: Array) -> Array:
    """Every node of a batch pays for the most classes, and features of each kind, that any of them has."""
    ops, params, data, codes, _ = context
    xp, is_categorical, zeros = ops.xp, data.n_categories > 0, frontier.sizes * 0
    if ops.is_asynchronous:
        return zeros
    if params.n_classes > 4 and (is_categorical.any() or not context.supports_grid):
        class_counts = xp.sum(ops.as_int64(nodes.sums > 0), axis=1)
        return ops.as_int64(xp.searchsorted(ops.to_device(CLASS_COUNT_LIMITS), class_counts))
    is_large = frontier.entries.rows.shape[0] * features.shape[1] > ops.batch_elements
    if not (is_large and params.sample_features and (codes.has_missing or is_categorical.any())):
        return zeros
    categorical_count, incomplete_count = (
        xp.sum(ops.gather(ops.to_device(mask * 1), ops.as_int64(features)), axis=1)
        for mask in (is_categorical, codes.is_incomplete & ~is_categorical)
    )
    return 2 * xp.minimum(categorical_count, SUBGROUP_COUNT // 2 - 1) + xp.minimum(incomplete_count, 1)


def choose_histogram_bits(batch: NodeBatch) -> int:
    """Return log2 of the bin count, or 0 to sort instead. A few times sqrt(rows) bins prune even noise."""
    if _select_histogram_nodes(batch.context, batch.frontier) is None:
        return 0
    size, rank_bits = int(batch.xp.max(batch.frontier.sizes)), int(batch.codes.rank_bits.max(initial=1))
    return min(size.bit_length() // 2 + (1 if size < 4096 else 2), MAX_HISTOGRAM_BITS, rank_bits)


def choose_exact_bits(batch: NodeBatch) -> int:
    """Return the most `RankCodes.rank_bits` for which a bin per rank is faster than sorting, or 0."""
    context, entry_count, min_elements = batch.context, batch.rows.shape[0], batch.ops.batch_elements // 8
    if entry_count * len(batch.data.features) < min_elements or not _supports_histograms(context):
        return 0
    # Scanning a bin costs about as much as sorting (channels + 10) / 3 entries.
    max_bins = 3 * entry_count // (batch.n_nodes * (batch.n_channels + 10))
    rank_bits = batch.codes.rank_bits[_list_numeric_features(context)]
    rank_bits = rank_bits[rank_bits < min(max_bins.bit_length(), MAX_HISTOGRAM_BITS)]
    # If nodes draw different features, the sorted grid gets narrower only if most features leave it.
    if batch.params.sample_features and 4 * len(rank_bits) < 3 * len(batch.data.features):
        return 0
    is_large = entry_count * len(rank_bits) * _compute_drawn_fraction(context) >= min_elements
    return int(rank_bits.max(initial=1)) if is_large else 0


def _select_histogram_nodes(context: KernelContext, frontier: Frontier) -> Array | None:
    """Return a mask of the nodes for which histograms are faster than sorting, or None if there are none."""
    ops, params, min_size, min_entries = context.ops, context.params, SMALL_NODE_SIZE, 1.0
    if not params.has_bounds:
        return None
    if context.supports_grid and not ops.is_asynchronous:
        # Bounds and refinement take twice the calls of a grid. A grid is slower with several classes, and
        # with a custom criterion.
        min_elements = ops.batch_elements // (1 if params.is_quadratic and params.n_classes <= 2 else 4)
        width = max(len(_list_numeric_features(context)), 1) * _compute_drawn_fraction(context)
        min_size = ops.batch_elements // (SMALL_NODE_SIZE * (1 if params.is_quadratic else 2))
        min_entries = min_elements / width
    if params.custom_criterion is not None:
        # A bin's bound evaluates the criterion as often as n_classes + 3 thresholds do.
        min_size = max(min_size, (4 * (params.n_classes + 3)) ** 2)
    if frontier.entries.rows.shape[0] < min_entries or not _supports_histograms(context):
        return None
    is_large = frontier.sizes >= min_size
    return is_large if int(ops.xp.sum(frontier.sizes * ops.as_int64(is_large))) >= min_entries else None


def _supports_histograms(context: KernelContext) -> bool:
    params = context.params
    return not (
        params.counts_thresholds
        or params.random_splitter
        or params.criterion == "absolute_error"
        or isinstance(context.codes.codes, SparseMatrix)
        or sum(count or 2 for count in params.n_classes_per_output) > MAX_OUTPUT_CHANNELS
    )


def _list_numeric_features(context: KernelContext) -> NDArray[np.int32]:
    features = context.data.features
    return np.extract(context.data.n_categories[features] == 0, features)


def _compute_drawn_fraction(context: KernelContext) -> float:
    return min(context.params.max_features / len(context.data.features), 1.0)
