"""The random splitter's search: score the thresholds of `random_masks`, one feature per lane.

Each group of eight features has a *candidate buffer*: a vector of gains for each of the `N_CANDIDATES`, and
then vectors of the thresholds, the maximum values and the missing-value flags.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.absolute_error import tabulate_bin_gains
from xptree.backends.numba.best_split import get_min_tied_gain, update_max_gain
from xptree.backends.numba.gains import compute_gain, compute_multiclass_loss, is_valid_split
from xptree.backends.numba.histogram import build_histogram, clear_sums, set_bin_count
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, Uint16s, as_int64s
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_mask,
    broadcast_code,
    broadcast_float,
    broadcast_integer,
    count_bits,
    get_lane_indices,
    load,
    load_codes,
    mask_first_lanes,
    mask_to_bits,
    maximum,
    reduce_max,
    reduce_sum,
    store,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.node_statistics import find_min_max, load_weights
from xptree.backends.numba.partition import get_binary_branches
from xptree.backends.numba.random_masks import draw_masks, draw_threshold, get_mask_stride
from xptree.backends.numba.row_blocks import get_value
from xptree.backends.numba.scan import prepare_numeric_scan, scan_histogram
from xptree.backends.numba.state import ABSOLUTE, MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.state.search import Histogram
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.rng import derive_threshold_seed
from xptree.tree import ALL_BRANCHES

MISSING_RIGHT, MISSING_LEFT, MISSING_ALONE, N_CANDIDATES = range(4)
"""The candidates of a feature, in tie-breaking order."""
THRESHOLDS, MAX_VALUES, HAS_MISSING, CANDIDATE_BUFFER_SIZE = (LANES * (N_CANDIDATES + i) for i in range(4))


@inline
def get_candidates(state: ThreadState, first_rank: int) -> Float64s:
    return state.random.candidates + first_rank * (CANDIDATE_BUFFER_SIZE // LANES)


@inline
def get_masks(state: ThreadState, first_rank: int) -> Uint16s:
    return state.random.masks + (first_rank >> 3) * get_mask_stride(state.node.size)


@inline
def compute_left_bits(masks: Any, candidate: int) -> Any:
    """Return masks whose low byte has the features for which `candidate` sends the entry left."""
    if candidate == MISSING_ALONE:
        return (masks >> LANES) ^ 0xFF
    return masks | (masks >> LANES) * candidate


def find_random_splits(state: ThreadState, features: Int32s, n_features: int) -> None:
    max_gain = broadcast_float(-np.inf)
    for first in range(0, n_features, LANES):
        n = min(n_features - first, LANES)
        candidates, masks = get_candidates(state, first), get_masks(state, first)
        thresholds, max_values, missing = draw_masks(state, features + first, n, masks)
        store(candidates + THRESHOLDS, thresholds)
        store(candidates + MAX_VALUES, max_values)
        store(candidates + HAS_MISSING, where(bits_to_mask(missing), 1.0, 0.0))
        lanes = (mask_to_bits(thresholds < max_values) | missing) & mask_to_bits(mask_first_lanes(n))
        if not (MULTI_OUTPUT or ABSOLUTE):  # noqa: SIM102 (pruned at compile time)
            if not (state.is_monotonic or state.scan.is_scoring):
                max_gain = maximum(max_gain, score_candidates(state, masks, lanes, missing, candidates))
                continue
        scan_masks(state, features, first, lanes)
    if mask_to_bits(max_gain >= get_min_tied_gain(state)):
        update_max_gain(state, reduce_max(max_gain))
        select_best_candidate(state, features, get_min_tied_gain(state))


@inline
def score_candidates(state: ThreadState, masks: Uint16s, lanes: int, missing: int, gains: Float64s) -> Any:
    """Store the gains of the features in the bit mask `lanes`, and return each feature's maximum."""
    max_gain, left_bits = broadcast_float(-np.inf), masks
    for candidate in range(N_CANDIDATES):
        store(gains + candidate * LANES, max_gain)
    for candidate in range(N_CANDIDATES if missing else lanes != 0):
        if candidate:
            left_bits = state.histograms.nested.bins
            for i in range(0, state.node.size, CODE_LANES):
                store(left_bits + i, compute_left_bits(load_codes(masks + i), candidate))
        gain = where(bits_to_mask(lanes), score_left_bits(state, left_bits, lanes), -np.inf)
        store(gains + candidate * LANES, gain)
        max_gain = maximum(max_gain, gain)
    return max_gain


@inline
def score_left_bits(state: ThreadState, bits: Uint16s, lanes: int) -> Any:
    stats, output = state.stats, state.stats.outputs
    is_binary = REGRESSION or output.n_classes == 2
    if not is_binary:
        left, n_rows = sum_left_classes(state, bits)
        loss = compute_multiclass_loss(state.scan, output, stats.totals, left, stats.weight - left)
        gain = output.impurity - loss
    else:
        left, n_rows, left_sum = sum_left(state, bits, lanes)
        right_sum = (stats.totals[2] + stats.totals[3] if REGRESSION else stats.totals[1]) - left_sum
        gain = compute_gain(output.impurity, output.offset, left, left_sum, stats.weight - left, right_sum)
    return where(is_valid_split(state, left, n_rows), gain, -np.inf)


@inline
def sum_left(state: ThreadState, bits: Uint16s, lanes: int) -> tuple[Any, Any, Any]:
    """Return the left weight, row count and target sum of each feature in the bit mask `lanes`."""
    weights = row_counts = target_sums = broadcast_integer(0)
    store(bits + state.node.size, broadcast_code(0))
    while lanes:
        lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
        n_rows, weight, target_sum = sum_left_entries(state, bits, 1 << lane)
        is_lane = get_lane_indices() == lane
        weights, row_counts = where(is_lane, weight, weights), where(is_lane, n_rows, row_counts)
        target_sums = where(is_lane, target_sum, target_sums)
    return weights, row_counts, target_sums


@inline
def sum_left_entries(state: ThreadState, bits: Uint16s, bit: int) -> tuple[Any, Any, Any]:
    """Return the count, weight and target sum of the entries with `bit`. Unweighted classes are counted."""
    stats, n, classes, n_rows, n_positives = state.stats, state.node.size, state.stats.outputs.classes, 0, 0
    for i in range(0, n, CODE_LANES):
        left = mask_to_bits(load_codes(bits + i) & bit != 0)
        n_rows += count_bits(left)
        n_positives += 0 if REGRESSION else count_bits(left & mask_to_bits(load_codes(classes + i) != 0))
    if not (REGRESSION or stats.weights):
        return n_rows, n_rows, n_positives
    weight = target_sum = broadcast_integer(0)
    for i in range(0, n, LANES):
        is_left, weights = load(bits + i) & bit != 0, load_weights(stats, i)
        targets = (
            load(as_int64s(stats.outputs.values) + i) if REGRESSION else weights & (0 - load(classes + i))
        )
        weight, target_sum = weight + where(is_left, weights, 0), target_sum + where(is_left, targets, 0)
    return n_rows, reduce_sum(weight), reduce_sum(target_sum)


@inline
def sum_left_classes(state: ThreadState, bits: Uint16s) -> tuple[Any, Any]:
    """Write each class's left weight to ``scan.left_sums``, and return the left weight and row count.

    A large node's entries alternate between two copies of the sums, which shortens the dependency chains.
    """
    weights, classes, left_sums = state.stats.weights, state.stats.outputs.classes, state.scan.left_sums
    n = state.stats.outputs.n_classes * LANES
    left, n_rows, copy_offset = broadcast_integer(0), broadcast_integer(0), n if state.node.size > n else 0
    clear_sums(left_sums, n + copy_offset)
    for i in range(state.node.size):
        is_left = broadcast_integer(bits[i]) >> get_lane_indices() & 1
        sums = left_sums + (classes[i] * LANES + (copy_offset & -(i & 1)))
        store(sums, load(sums) + ((0 - is_left) & weights[i] if weights else is_left))
        n_rows += is_left
    for i in range(0, n, LANES):
        sums = left_sums + i
        weight = load(sums) + load(sums + copy_offset) if copy_offset else load(sums)
        store(sums, weight)
        left += weight
    return left, n_rows


@inline
def select_best_candidate(state: ThreadState, features: Int32s, min_gain: float) -> None:
    """Set the best split to the first candidate that reaches `min_gain`."""
    best, first, tied = state.best, -LANES, 0
    while not tied:
        first += LANES
        gains = get_candidates(state, first)
        max_gain = maximum(maximum(load(gains + LANES), load(gains + 2 * LANES)), load(gains))
        tied = mask_to_bits(max_gain >= min_gain)
    lane, candidate = trailing_zeros(tied), MISSING_RIGHT
    while gains[candidate * LANES + lane] < min_gain:
        candidate += 1
    best.gain, best.rank, best.feature = gains[candidate * LANES + lane], first + lane, features[first + lane]
    best.value = np.inf if candidate == MISSING_ALONE else gains[THRESHOLDS + lane]
    best.missing_left = candidate & 1


@inline
def write_random_split(state: ThreadState) -> None:
    """Write each entry's branch and, for a numeric feature, the record's threshold."""
    best, record, branches = state.best, state.node.record, get_binary_branches(state)
    first, lane, threshold = best.rank & -LANES, best.rank & (LANES - 1), best.value
    candidates, masks = get_candidates(state, first) + lane, get_masks(state, first)
    candidate = MISSING_ALONE if threshold == np.inf else best.missing_left
    for i in range(0, state.node.size, CODE_LANES):
        store(branches + i, (compute_left_bits(load_codes(masks + i), candidate) >> lane & 1) ^ 1)
    if not state.features[best.feature].n_categories:
        record.left_value = threshold
        record.right_value = threshold if threshold < candidates[MAX_VALUES] else np.nan
        record.missing_branch = 1 - best.missing_left if candidates[HAS_MISSING] else ALL_BRANCHES


def scan_masks(state: ThreadState, features: Int32s, first: int, lanes: int) -> None:
    """Score one feature at a time with `scan_histogram`, which supports every option."""
    histogram = state.histograms.nested
    candidates, masks = get_candidates(state, first), get_masks(state, first)
    while lanes:
        lane, lanes = trailing_zeros(lanes), lanes & (lanes - 1)
        histogram.rank, histogram.feature = first + lane, features[first + lane]
        histogram.size = state.node.size
        for i in range(0, state.node.size, CODE_LANES):
            mask = load_codes(masks + i) >> lane
            store(histogram.bins + i, where(mask & 1 << LANES != 0, LANES, (mask & 1) ^ 1))
        scan_threshold(state, histogram, candidates[THRESHOLDS + lane], candidates[HAS_MISSING + lane] != 0.0)


@inline
def scan_sparse_threshold(state: ThreadState, root: Histogram) -> None:
    """Draw and score the threshold of a sparse feature, whose rank and entries are set in `root`."""
    n, values, has_missing = root.size, state.sort.keys, False
    for i in range(n):
        values[i] = get_value(state, root.entries[i] if root.entries else i, root.feature)
        has_missing |= values[i] != values[i]
    low, high = find_min_max(values, n)
    threshold = draw_threshold(derive_threshold_seed(state.node.seed, root.feature), low, high)
    for i in range(0, n, LANES):
        value = load(values + i)
        store(root.bins + i, where(value != value, LANES, where(value > threshold, 1, 0)))
    if low < high or (low == high and has_missing):
        scan_threshold(state, root, threshold, has_missing)


def scan_threshold(state: ThreadState, histogram: Histogram, threshold: float, has_missing: bool) -> None:
    """Each entry's bin must be its branch, or `LANES` if its value is missing."""
    state.random.threshold, histogram.has_missing, histogram.needs_bounds = threshold, has_missing, False
    set_bin_count(histogram, 2)
    build_histogram(state, histogram)
    if ABSOLUTE:
        tabulate_bin_gains(state, histogram.feature, histogram.bins, LANES)
    prepare_numeric_scan(state, histogram)
    scan_histogram(state, histogram)
