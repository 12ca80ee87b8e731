"""Tie-breaking for candidates that arrive in any order: the first within the tolerance of the maximum wins.

Candidates are ordered by (rank, code, value, missing_left). On a numeric feature, an entry goes left if its
(code, value) is at most the candidate's. On a categorical feature, the code is the index of an ordering, and
the value is the index of the candidate in that ordering.
"""

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.simd_ops import load, mask_to_bits, to_float64, trailing_zeros
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.node_statistics import get_bin_weight
from xptree.backends.numba.row_blocks import get_code
from xptree.backends.numba.state import MISSING, RANDOM, REGRESSION
from xptree.backends.numba.state.search import CATEGORICAL, RANKED, SHIFTED, BestSplit, Histogram, NodeStats
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.criteria import compute_information
from xptree.kernels.types import NO_LIMIT

NO_GAIN = -1e308
"""Below every gain, and above the -inf of an invalid candidate."""


@inline
def reset_best_split(best: BestSplit, max_gain: float) -> None:
    best.max_gain, best.needs_rescan, best.gain, best.rank = max_gain, False, -np.inf, NO_LIMIT


@inline
def get_min_tied_gain(state: ThreadState) -> float:
    return state.best.max_gain - state.stats.tolerance


@inline
def is_perfect_split(state: ThreadState) -> bool:
    """Return whether the best split leaves no impurity, so that no later feature can replace it."""
    best = state.best
    if REGRESSION:
        return state.node.size == 2 and best.gain > 0.0
    return best.gain >= state.stats.impurity


@inline
def update_max_gain(state: ThreadState, gain: float) -> None:
    best = state.best
    if gain > best.max_gain:
        min_gain = gain - state.stats.tolerance
        if best.gain < min_gain:
            best.needs_rescan, best.gain, best.rank = best.max_gain >= min_gain, -np.inf, NO_LIMIT
        best.max_gain = gain


@inline
def update_best_split(
    best: BestSplit, histogram: Histogram, gain: float, code: int, value: float, missing_left: int
) -> bool:
    """Store a candidate that ties with the maximum gain if it comes first, and return whether it does."""
    if histogram.rank != best.rank:
        is_first = histogram.rank < best.rank
    elif code != best.code:
        is_first = code < best.code
    else:
        is_first = value < best.value or (value == best.value and missing_left < best.missing_left)
    if is_first:
        best.gain, best.rank, best.feature = gain, histogram.rank, histogram.feature
        best.code, best.value, best.missing_left = code, value, missing_left
    return is_first


def select_best_edge(state: ThreadState, histogram: Histogram, max_gain: float, missing_left: int) -> None:
    """Update the best split with the first scanned edge that ties with the maximum gain."""
    best, scan, stats = state.best, state.scan, state.stats
    update_max_gain(state, max_gain)
    if histogram.rank > best.rank:
        return
    edge, tied = -LANES, 0
    while not tied:
        edge += LANES
        tied = mask_to_bits(load(scan.gains + edge) >= get_min_tied_gain(state))
    edge += trailing_zeros(tied)
    code, value = locate_edge(state, histogram, edge)
    if update_best_split(best, histogram, scan.gains[edge], code, value, missing_left) and scan.is_scoring:
        left, weight = scan.left_weights[edge], get_bin_weight(stats, scan.totals, 1)
        best.information = compute_branch_information(stats, left)
        best.information += compute_branch_information(stats, weight - left)
        best.information += compute_branch_information(stats, stats.weight - weight)


def compute_branch_information(stats: NodeStats, weight: int) -> float:
    return float(compute_information(to_float64(weight), to_float64(stats.weight - weight)))


@inline
def locate_edge(state: ThreadState, histogram: Histogram, edge: int) -> tuple[int, float]:
    """Return the candidate's code and value for the upper edge of a bin."""
    if RANDOM:
        return 0, np.inf if edge else state.random.threshold
    if histogram.kind == SHIFTED:
        return min(histogram.min_code + ((edge + 1) << histogram.shift), MISSING) - 1, np.inf
    if histogram.kind == CATEGORICAL:
        return histogram.ordering, to_float64(edge)
    if histogram.kind == RANKED:
        index, value = 0, np.inf
        while histogram.bins[index] != edge:
            index += 1
    else:
        index = state.sort.bin_ends[edge]
        value = state.sort.keys[index]
    return get_code(state, histogram, histogram.entries[index] if histogram.entries else index), value
