"""The gain of a candidate split, and the bound on the gains inside a bin, from the shared formulas.

A *candidate* is any record with a method ``sum_left(channel, node)``. That method may be a warp-wide scan,
so all lanes of a warp call `compute_gain` together, and it reads each channel once.
"""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import maximum, sync_warp, view_as
from xptree.backends.cuda.matrix import get_infinity
from xptree.backends.cuda.specialization import LOGARITHMIC, MULTICLASS, REGRESSION, Sum, SumType
from xptree.backends.cuda.state import FIRST_CLASS, ROWS, SECOND, WEIGHT, Node, Parameters
from xptree.backends.cuda.warp import get_lane, get_warp_memory, scan_lanes
from xptree.kernels.bounds import (
    approximate_grown_impurity,
    approximate_impurity,
    approximate_term,
    compute_binary_bound,
    compute_class_bound_term,
    compute_hexagon_bound,
)
from xptree.kernels.constraints import both_at_least, has_positive_sums
from xptree.kernels.criteria import (
    combine_class_terms,
    compute_binary_impurity,
    compute_class_term,
    compute_regression_gain,
)


class Sums(NamedTuple):
    """One side of a split. `second` is unused with more than two classes, and `rows` without a minimum."""

    weight: Sum
    second: Sum
    rows: Sum


def sum_left_side(candidate: Any, node: Node) -> Any:
    weight = candidate.sum_left(WEIGHT, node)
    second = SumType(0)
    if not MULTICLASS:
        second = candidate.sum_left(SECOND, node)
    rows = SumType(0)
    if node.min_rows > 1:
        rows = candidate.sum_left(ROWS, node)
    return Sums(weight, second, rows)


def compute_right_side(left: Sums, node: Node) -> Any:
    return Sums(node.weight - left.weight, node.second - left.second, SumType(node.size) - left.rows)


def satisfies_limits(left: Sums, right: Sums, node: Node) -> Any:
    is_valid = both_at_least(np.float64(left.weight), np.float64(right.weight), node.min_weight)
    if node.min_rows > 1:
        is_valid &= both_at_least(left.rows, right.rows, node.min_rows)
    if REGRESSION and LOGARITHMIC:
        is_valid &= has_positive_sums(np.float64(left.second), np.float64(right.second), node.offset)
    return is_valid


def get_first_sum(side: Sums) -> Any:
    """Return the weight of class 0, or a regression's weight."""
    if REGRESSION:
        return np.float64(side.weight)
    else:
        return np.float64(side.weight - side.second)


def compute_two_channel_gain(left: Sums, node: Node) -> Any:
    right = compute_right_side(left, node)
    left_second = np.float64(left.second)
    right_second = np.float64(right.second)
    if REGRESSION:
        return compute_regression_gain(
            get_first_sum(left), left_second, get_first_sum(right), right_second, node.offset
        )
    else:
        left_impurity = compute_binary_impurity(get_first_sum(left), left_second)
        return node.impurity - (left_impurity + compute_binary_impurity(get_first_sum(right), right_second))


def compute_multiclass_gain(candidate: Any, left_weight: Any, node: Node) -> Any:
    right_weight = node.weight - left_weight
    left_terms = np.float64(0)
    right_terms = np.float64(0)
    for class_index in range(node.present_class_count):
        label = node.present_classes[class_index]
        left = candidate.sum_left(FIRST_CLASS + label, node)
        right = node.class_weights[label] - left
        left_terms += compute_class_term(np.float64(left), np.float64(left_weight - left))
        right_terms += compute_class_term(np.float64(right), np.float64(right_weight - right))
    left_impurity = combine_class_terms(left_terms, np.float64(left_weight))
    return node.impurity - (left_impurity + combine_class_terms(right_terms, np.float64(right_weight)))


def compute_gain(candidate: Any, node: Node) -> Any:
    """Return the decrease in impurity, or -inf if the limits forbid the split."""
    left = sum_left_side(candidate, node)
    if MULTICLASS:
        gain = compute_multiclass_gain(candidate, left.weight, node)
    else:
        gain = compute_two_channel_gain(left, node)
    return gain if satisfies_limits(left, compute_right_side(left, node), node) else -get_infinity()


def compute_multiclass_bound(
    before: Any, through: Any, left_weight: Any, stop_weight: Any, node: Node
) -> Any:
    bin_weight = np.float64(stop_weight - left_weight)
    left_total = np.float64(left_weight)
    right_total = np.float64(node.weight - stop_weight)
    left_terms = np.float64(0)
    right_terms = np.float64(0)
    for class_index in range(node.present_class_count):
        label = node.present_classes[class_index]
        left_terms += approximate_term(np.float64(before.sum_left(FIRST_CLASS + label, node)))
        right = np.float64(node.class_weights[label] - through.sum_left(FIRST_CLASS + label, node))
        right_terms += approximate_term(right)
    left_impurity = approximate_impurity(left_terms, left_total)
    right_impurity = approximate_impurity(right_terms, right_total)
    floor_terms = np.float64(0)
    for class_index in range(node.present_class_count):
        label = node.present_classes[class_index]
        left = before.sum_left(FIRST_CLASS + label, node)
        stop = through.sum_left(FIRST_CLASS + label, node)
        if stop != left:
            left_with_bin = approximate_grown_impurity(np.float64(left), bin_weight, left_terms, left_total)
            right = np.float64(node.class_weights[label] - stop)
            right_with_bin = approximate_grown_impurity(right, bin_weight, right_terms, right_total)
            floor_terms += compute_class_bound_term(
                np.float64(stop - left), left_with_bin, left_impurity, right_with_bin, right_impurity
            )
    return node.impurity - floor_terms / bin_weight


def compute_bin_bound(before: Any, through: Any, node: Node) -> Any:
    """Return an upper bound on the gain of a split between the edges `before` and `through` of one bin."""
    left = sum_left_side(before, node)
    stop = sum_left_side(through, node)
    right = compute_right_side(stop, node)
    if MULTICLASS:
        bound = compute_multiclass_bound(before, through, left.weight, stop.weight, node)
    else:
        if REGRESSION:
            # The stored channels are the weights below and above the mean, and then their sums.
            inner_bound = compute_hexagon_bound(
                np.float64(left.weight),
                np.float64(left.second),
                np.float64(right.weight),
                np.float64(right.second),
                np.float64(through.read_stored(0) - before.read_stored(0)),
                np.float64(through.read_stored(2) - before.read_stored(2)),
                np.float64(through.read_stored(1) - before.read_stored(1)),
                np.float64(through.read_stored(3) - before.read_stored(3)),
                node.mean,
                node.target_range,
                node.offset,
            )
        else:
            inside = Sums(stop.weight - left.weight, stop.second - left.second, 0)
            inner_bound = node.impurity - compute_binary_bound(
                get_first_sum(left),
                np.float64(left.second),
                get_first_sum(inside),
                np.float64(inside.second),
                get_first_sum(right),
                np.float64(right.second),
            )
        edge_gain = maximum(compute_two_channel_gain(left, node), compute_two_channel_gain(stop, node))
        bound = maximum(inner_bound, edge_gain)
    return bound if satisfies_limits(stop, compute_right_side(left, node), node) else -get_infinity()


def count_carry_words(label_count: Any) -> Any:
    """Return the int64 words of shared memory in which a warp carries its sums from chunk to chunk."""
    return FIRST_CLASS + label_count


def get_carry(parameters: Parameters) -> Any:
    return view_as(get_warp_memory(count_carry_words(parameters.label_count)), SumType)


def get_channel(index: Any, node: Node) -> Any:
    """Return channel number `index` of the `count_channels` that `node` uses."""
    if MULTICLASS:
        if index >= FIRST_CLASS:
            return FIRST_CLASS + node.present_classes[index - FIRST_CLASS]
    return index


def count_channels(node: Node) -> Any:
    if MULTICLASS:
        return FIRST_CLASS + node.present_class_count
    else:
        return FIRST_CLASS


def clear_carry(carry: Any, node: Node) -> None:
    sync_warp()
    for index in range(get_lane(), count_channels(node), 32):
        carry[get_channel(index, node)] = SumType(0)
    sync_warp()


def scan_channel(carry: Any, channel: Any, addend: Any, width: Any) -> Any:
    """Return ``carry[channel]`` plus the prefix sum of `addend` over `width` lanes, and advance the carry."""
    left = carry[channel] + scan_lanes(addend, width)
    sync_warp()
    if get_lane() == 31:
        carry[channel] = left
    sync_warp()
    return left
