"""Which fits the CUDA kernels support, and how many trees fit in the free memory of the GPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.planning import MAX_SUMS_PER_ENTRY
from xptree.backends.cuda.search import count_bin_bytes, count_key_bytes
from xptree.backends.cuda.state import Parameters, count_label_bits
from xptree.kernels.types import GrowthParameters, TrainingData

CRITERIA = {"gini", "entropy", "squared_error", "poisson"}
MAX_CLASSES = 1024
"""A warp keeps a sum for each class in shared memory."""
MAX_FEATURES = 1 << 24
MAX_BATCH_ENTRIES = 1 << 30
"""Entries and codes are int32, with headroom for the end of a tile."""
MAX_DRAWS_PER_ROW = 32
"""The probability that a bootstrap draws a given row more often is below 1e-36."""
MAX_TOTAL_COUNT = 2**31
"""Counts are summed in uint32. A bootstrap doubles a total of this size with a probability below 1e-22."""

TREE_MEMORY_FRACTION = 0.6
"""The fraction of the free memory for the entries and nodes of a batch of trees of the maximum size."""
SEARCH_MEMORY_FRACTION = 0.15
"""The fraction of the memory left after the roots for a wave's bins, and again for its live keys."""
STORED_NODE_BYTES = 100
"""A node in the store and in the output arrays, without its values."""
OPEN_NODE_BYTES = 400
"""A node of the current level, with its work lists and its children, without its sums."""


def supports_fit(data: TrainingData, params: GrowthParameters) -> bool:
    return (
        params.criterion in CRITERIA
        and params.custom_criterion is None
        and not (params.multiway or params.min_branch_weight or params.n_classes_per_output)
        and data.directions is None
        and (2 <= params.n_classes <= MAX_CLASSES or not params.n_classes)
        and data.values.shape[0] <= MAX_BATCH_ENTRIES
        and data.values.shape[1] <= MAX_FEATURES
        and data.max_count * MAX_DRAWS_PER_ROW < 1 << (32 - count_label_bits(params.n_classes))
        and data.total_count <= MAX_TOTAL_COUNT
    )


def count_batch_trees(
    parameters: Parameters, constants: Mapping[str, Any], data: TrainingData, entry_count: int
) -> int:
    """Return how many trees of up to `entry_count` entries fit, with bins and keys for at least one rank."""
    sum_bytes = np.dtype(constants["SumType"]).itemsize
    has_categories = parameters.max_category_count > 0
    entry_bytes = 16 + 24 * constants["WEIGHTED"] + 8 * constants["REGRESSION"] + 4 * has_categories
    max_numeric_bins = min(0.25, MAX_SUMS_PER_ENTRY / parameters.channel_count)
    bins_per_entry = 2 if has_categories or constants["RANDOM"] else max_numeric_bins
    leaf_count = min(entry_count / parameters.min_samples_leaf, 2.0 ** min(parameters.max_depth, 32))
    bin_count = min(
        bins_per_entry * entry_count,
        leaf_count * max(parameters.max_category_count + 1, 2 * entry_count**0.5 + 32),
    )
    tree_bytes = (
        entry_count * (entry_bytes + count_key_bytes(parameters))
        + 4 * data.values.shape[0]
        + bin_count * count_bin_bytes(parameters, sum_bytes)
        + 2 * leaf_count * (STORED_NODE_BYTES + 16 * parameters.sum_count)
        + leaf_count / 2 * (OPEN_NODE_BYTES + (sum_bytes + 4) * parameters.sum_count)
    )
    memory_budget = TREE_MEMORY_FRACTION * driver.get_free_bytes(data.values.device)
    return min(int(memory_budget / tree_bytes), MAX_BATCH_ENTRIES // entry_count)
