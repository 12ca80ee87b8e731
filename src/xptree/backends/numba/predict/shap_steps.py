"""What compiled TreeSHAP computes at one split.

The SIMD lanes hold the rows of a block, or else the quadrature points of a single row.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int64s,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    add_lanes_in_order,
    bits_to_float64,
    broadcast_float,
    float64_to_bits,
    load,
    load_half,
    maximum,
    minimum,
    store,
    to_float64,
    to_int64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.shap.schedule import (
    CONSTANT,
    MAX_MASK_CODE,
    NUMERIC,
    find_side,
)
from xptree.backends.shap.splits import POINT_ALIGNMENT
from xptree.kernels.shap import (
    compute_expectation,
    compute_posterior,
    compute_probability,
    compute_shift,
    compute_slope,
    compute_term,
)

xp: Any = np

TILE_ROWS = 2 * LANES
"""The rows whose shifts and sums stay in registers during a loop over the points."""
BLOCK_ROWS = 2 * TILE_ROWS
"""Twice as many would save 5% of the time, and double the stack."""
SHIFTS, POSTERIORS = BLOCK_ROWS, 2 * BLOCK_ROWS
"""Offsets in a stack frame. It starts with the sides, and the slopes and reaches follow the posteriors."""


@inline
def pad_points(point_count: int) -> int:
    return point_count + POINT_ALIGNMENT - 1 & -POINT_ALIGNMENT


@inline
def route_number(split: Any, value: Any) -> Any:
    return where(value > split.threshold, -1.0, 1.0)


@inline
def route_category(left_mask: int, value: Any) -> Any:
    # Adding 2**52 moves an integer to the low bits of the mantissa.
    code = float64_to_bits(minimum(value, float(MAX_MASK_CODE)) + 2.0**52) & MAX_MASK_CODE
    return bits_to_float64(~left_mask >> code << 63 | float64_to_bits(1.0))


@inline
def restrict_side(split: Any, value: Any, side: Any, previous_side: Any) -> Any:
    side = where(value != value, to_float64(split.missing_side), side)
    return side * maximum(previous_side * split.previous_side, 0.0)


@inline
def route_row(schedule: Any, split: Any, value: float, previous_side: float, frame: Float64s) -> None:
    if split.category_split == NUMERIC:
        side = route_number(split, value)
    else:
        left_mask = schedule.category_splits[split.category_split].left_mask
        side = route_category(left_mask, value) if left_mask else find_side(schedule, split, value)
    side = restrict_side(split, value, side, previous_side)
    frame[0], frame[SHIFTS] = side, compute_shift(side, split.fraction)


@inline
def route_block(
    schedule: Any, split: Any, values: Float64s, previous_sides: Float64s, frame: Float64s, width: int
) -> None:
    is_numeric = split.category_split == NUMERIC
    left_mask = 0 if is_numeric else schedule.category_splits[split.category_split].left_mask
    for lane in range(0 if is_numeric or left_mask else width):
        frame[lane] = find_side(schedule, split, values[lane])
    for lane in range(0, width, LANES):
        value = load(values + lane)
        if is_numeric:
            side = route_number(split, value)
        else:
            side = route_category(left_mask, value) if left_mask else load(frame + lane)
        side = restrict_side(split, value, side, load(previous_sides + lane))
        store(frame + lane, side)
        store(frame + (SHIFTS + lane), compute_shift(side, split.fraction))


@inline
def write_posteriors(
    cover: float, points: Float64s, weights: Float64s, frame: Float64s, padded_count: int
) -> None:
    """Write the posteriors and the slopes, which do not depend on the row."""
    for point in range(0, padded_count, POINT_ALIGNMENT):
        posteriors, target = compute_posterior(load_half(points + point), cover), frame + (POSTERIORS + point)
        store(target, posteriors)
        store(target + padded_count, compute_slope(load_half(weights + point), cover, posteriors))


@inline
def enter_for_row(split: Any, parent: Float64s, frame: Float64s, padded_count: int) -> None:
    fraction, shift = split.edge_fraction, parent[SHIFTS] * split.edge_side
    for point in range(0, padded_count, POINT_ALIGNMENT):
        probability = compute_probability(fraction, shift, load_half(parent + (POSTERIORS + point)))
        index = POSTERIORS + 2 * padded_count + point
        store(frame + index, load_half(parent + index) * probability)


@inline
def enter_for_block(split: Any, parent: Float64s, frame: Float64s, point_count: int, width: int) -> None:
    """The reaches, like the expectations in a slot, are a (tiles, points, `TILE_ROWS`) array."""
    fraction, side, index = split.edge_fraction, split.edge_side, POSTERIORS + 2 * pad_points(point_count)
    for lane in range(SHIFTS, SHIFTS + width, TILE_ROWS):
        low_shift, high_shift = load(parent + lane) * side, load(parent + (lane + LANES)) * side
        for point in range(point_count):
            posterior, high = parent[POSTERIORS + point], index + LANES
            store(frame + index, load(parent + index) * compute_probability(fraction, low_shift, posterior))
            store(frame + high, load(parent + high) * compute_probability(fraction, high_shift, posterior))
            index += TILE_ROWS


@inline
def exit_for_row(
    fraction: float, output: Any, frame: Float64s, point_count: int, arrays: Any, total: Int64s
) -> None:
    """`arrays` has the left, right and resulting expectations. Either those of a child or its value are 0."""
    padded_count, left_value, right_value = pad_points(point_count), output.left_value, output.right_value
    shift, integral = frame[SHIFTS], 0.0
    for point in range(0, padded_count, POINT_ALIGNMENT):
        posteriors, right = frame + (POSTERIORS + point), load_half(arrays[1] + point) + right_value
        difference = load_half(arrays[0] + point) + left_value - right
        probability = compute_probability(fraction, shift, load_half(posteriors))
        store(arrays[2] + point, compute_expectation(right, difference, probability))
        slope, reach = load_half(posteriors + padded_count), load_half(posteriors + 2 * padded_count)
        integral = add_lanes_in_order(integral, compute_term(slope, reach, difference))
    total[0] = xp.add(total[0], to_int64(xp.round(integral * shift)))


@inline
def exit_for_block(
    fraction: float, output: Any, frame: Float64s, point_count: int, arrays: Any, totals: Int64s, width: int
) -> None:
    """`arrays` is as in `exit_for_row`. Each combination of constant children is compiled separately."""
    if output.left_slot == CONSTANT and output.right_slot == CONSTANT:
        integrate_block(fraction, output, frame, point_count, arrays, totals, width, True, True)
    elif output.left_slot == CONSTANT:
        integrate_block(fraction, output, frame, point_count, arrays, totals, width, True, False)
    elif output.right_slot == CONSTANT:
        integrate_block(fraction, output, frame, point_count, arrays, totals, width, False, True)
    else:
        integrate_block(fraction, output, frame, point_count, arrays, totals, width, False, False)


@inline
def integrate_block(
    fraction: float,
    output: Any,
    frame: Float64s,
    point_count: int,
    arrays: Any,
    totals: Int64s,
    width: int,
    is_left_constant: bool,
    is_right_constant: bool,
) -> None:
    slopes, index = frame + (POSTERIORS + pad_points(point_count)), 0
    reaches = slopes + pad_points(point_count)
    children = (
        (arrays[0], output.left_value, is_left_constant),
        (arrays[1], output.right_value, is_right_constant),
    )
    for lane in range(0, width, TILE_ROWS):
        low_shift, high_shift = load(frame + (SHIFTS + lane)), load(frame + (SHIFTS + lane + LANES))
        low_sum = high_sum = broadcast_float(0.0)
        for point in range(point_count):
            posterior, slope = frame[POSTERIORS + point], slopes[point]
            probability = compute_probability(fraction, low_shift, posterior)
            low_sum += combine_children(probability, slope, reaches, children, arrays[2], index)
            probability = compute_probability(fraction, high_shift, posterior)
            high_sum += combine_children(probability, slope, reaches, children, arrays[2], index + LANES)
            index += TILE_ROWS
        add_rounded(totals + lane, low_sum * low_shift)
        add_rounded(totals + (lane + LANES), high_sum * high_shift)


@inline
def combine_children(
    probability: Any, slope: float, reaches: Float64s, children: Any, result: Float64s, index: int
) -> Any:
    """Store the vector of expectations at `index`, and return its terms."""
    right = load_expectations(children[1], index)
    difference = load_expectations(children[0], index) - right
    store(result + index, compute_expectation(right, difference, probability))
    return compute_term(slope, load(reaches + index), difference)


@inline
def load_expectations(child: Any, index: int) -> Any:
    expectations, value, is_constant = child
    return broadcast_float(value) if is_constant else load(expectations + index)


@inline
def add_rounded(totals: Int64s, amounts: Any) -> None:
    store(totals, load(totals) + to_int64(xp.round(amounts)))
