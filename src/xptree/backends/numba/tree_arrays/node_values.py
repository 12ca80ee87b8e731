"""The thresholds, weights, values and impurities of a block of nodes, by the shared formulas in vectors."""

from typing import Any

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int64s,
    as_float64s,
    make_stack_allocator,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_float64,
    broadcast_integer,
    load,
    mask_to_bits,
    reduce_sum,
    store,
    to_float64,
    trailing_zeros,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.state import ABSOLUTE, MULTI_OUTPUT, REGRESSION
from xptree.backends.numba.tree_arrays.buffers import BLOCK_SIZE, Buffers, NodeRef
from xptree.kernels.criteria import combine_class_terms, reproducible_class_term
from xptree.kernels.nodes import LOSS, MEDIAN, SUM, TARGET_MIN, TARGET_RANGE, TARGET_SCALE, WEIGHT
from xptree.kernels.quantization import (
    compute_max_loss,
    compute_mean,
    compute_output_scale,
    compute_target_offset,
    dequantize_impurity,
    dequantize_loss,
    dequantize_mean,
)
from xptree.table.midpoint import compute_midpoint, find_scale_index
from xptree.tree import LEAF

WORD_BITS = 64
allocate_scratch = make_stack_allocator(8 * BLOCK_SIZE)


def write_node_values(out: Buffers, refs: NodeRef, start: int, n: int) -> None:
    scratch, first_sum = as_float64s(allocate_scratch()), 0
    if out.scales:
        write_midpoints(out, refs, start, n, scratch)
    for output in range(out.n_outputs if MULTI_OUTPUT else 1):
        if REGRESSION:
            write_regression(out, refs, start, n, output, scratch)
        else:
            write_classes(out, refs, start, n, output, first_sum, scratch)
        first_sum += out.sum_widths[output]


@inline
def write_midpoints(out: Buffers, refs: NodeRef, start: int, n: int, scratch: Float64s) -> None:
    lows, highs, scales = scratch, scratch + BLOCK_SIZE, scratch + 2 * BLOCK_SIZE
    for i in range(n):
        node = refs[optimization_barrier(i)].node
        low, high = node.left_value, node.right_value
        lows[i], highs[i], scales[i] = low, high, out.scales[find_scale_index(low, high)]
    for i in range(0, n, LANES):
        is_numeric = (load(out.feature + (start + i)) != LEAF) & (load(out.n_levels + (start + i)) == 0)
        threshold = compute_midpoint(load(lows + i), load(highs + i), load(scales + i))
        store(out.threshold + (start + i), where(is_numeric, threshold, np.nan))


@inline
def write_regression(out: Buffers, refs: NodeRef, start: int, n: int, output: int, scratch: Float64s) -> None:
    weights, totals, losses = scratch, scratch + BLOCK_SIZE, scratch + 2 * BLOCK_SIZE
    minima, ranges, scales = scratch + 3 * BLOCK_SIZE, scratch + 4 * BLOCK_SIZE, scratch + 5 * BLOCK_SIZE
    common_scales, values = scratch + 6 * BLOCK_SIZE, scratch + 7 * BLOCK_SIZE
    for i in range(n):
        node, sums = refs[optimization_barrier(i)].node, refs[i].sums
        sums = sums + output * out.sum_widths[0] if MULTI_OUTPUT else sums
        weights[i], totals[i], losses[i] = sums[WEIGHT], sums[SUM], sums[LOSS]
        out.weight[start + i] = to_float64(sums[WEIGHT]) * node.weight_scale
        if MULTI_OUTPUT:
            minima[i], ranges[i] = bits_to_float64(sums[TARGET_MIN]), bits_to_float64(sums[TARGET_RANGE])
            scales[i], common_scales[i] = bits_to_float64(sums[TARGET_SCALE]), node.target_scale
        else:
            minima[i], ranges[i], scales[i] = node.target_min, node.target_range, node.target_scale
        if ABSOLUTE:
            values[i] = bits_to_float64(sums[MEDIAN])
    for i in range(0, n, LANES):
        weight, scale = load(weights + i), load(scales + i)
        target_min, target_range = load(minima + i), load(ranges + i)
        mean, impurities = compute_mean(load(totals + i), weight, target_range), out.impurity + (start + i)
        if not ABSOLUTE:
            store(values + i, dequantize_mean(target_min, mean, scale))
        offset = compute_target_offset(target_min, target_range, scale)
        max_loss = compute_max_loss(mean, target_range, offset)
        impurity = dequantize_loss(load(losses + i), max_loss, target_range, out.is_weighted != 0)
        if MULTI_OUTPUT:
            impurity = compute_output_scale(scale, load(common_scales + i), out.n_outputs) * impurity
            impurity, scale = load(impurities) + impurity if output else impurity, load(common_scales + i)
        is_last = not MULTI_OUTPUT or output + 1 == out.n_outputs
        store(impurities, dequantize_impurity(impurity, weight, scale) if is_last else impurity)
    for i in range(n):
        out.value[(start + i) * (out.width if MULTI_OUTPUT else 1) + output] = values[i]


@inline
def write_classes(
    out: Buffers, refs: NodeRef, start: int, n: int, output: int, first_sum: int, scratch: Float64s
) -> None:
    weights, terms, n_classes = scratch, scratch + BLOCK_SIZE, out.sum_widths[output]
    for i in range(n):
        sums = refs[optimization_barrier(i)].sums + first_sum
        value = out.value + ((start + i) * out.width + first_sum)
        weights[i], terms[i] = (
            write_binary(sums, value) if n_classes == 2 else write_multiclass(sums, n_classes, value)
        )
        out.weight[start + i] = weights[i] * refs[i].node.weight_scale
    for i in range(0, n, LANES):
        weight, impurities = load(weights + i), out.impurity + (start + i)
        impurity = combine_class_terms(load(terms + i), weight)
        if MULTI_OUTPUT:
            impurity = compute_output_scale(1.0, 1.0, out.n_outputs) * impurity
            impurity = load(impurities) + impurity if output else impurity
        is_last = not MULTI_OUTPUT or output + 1 == out.n_outputs
        store(impurities, dequantize_impurity(impurity, weight, 1.0) if is_last else impurity)


@inline
def write_binary(sums: Int64s, value: Float64s) -> Any:
    """Write the class probabilities to `value`. Return the weight and the sum of the class terms."""
    first, second, weight = to_float64(sums[0]), to_float64(sums[1]), to_float64(sums[0] + sums[1])
    value[0], value[1] = first / weight, second / weight
    return weight, reproducible_class_term(first, second) + reproducible_class_term(second, first)


@inline
def write_multiclass(sums: Int64s, n: int, value: Float64s) -> Any:
    """Like `write_binary`, but skip the absent classes, which are the majority and are already zero."""
    weight, terms = sum_weights(sums, n), 0.0
    for start in range(0, n, WORD_BITS):
        present = find_nonzero_bits(sums + start, min(n - start, WORD_BITS))
        while present:
            label, present = start + trailing_zeros(present), present & (present - 1)
            class_weight = sums[label]
            value[label] = to_float64(class_weight) / to_float64(weight)
            terms += reproducible_class_term(to_float64(class_weight), to_float64(weight - class_weight))
    return to_float64(weight), terms


@inline
def sum_weights(sums: Int64s, n: int) -> int:
    vector, remainder = broadcast_integer(0), 0
    for start in range(0, n & -LANES, LANES):
        vector += load(sums + optimization_barrier(start))
    for label in range(n & -LANES, n):
        remainder += sums[optimization_barrier(label)]
    return int(reduce_sum(vector) + remainder)


@inline
def find_nonzero_bits(sums: Int64s, n: int) -> int:
    bits = 0
    for start in range(0, n & -LANES, LANES):
        bits |= mask_to_bits(load(sums + optimization_barrier(start)) != 0) << start
    for label in range(n & -LANES, n):
        bits |= where(sums[optimization_barrier(label)] != 0, 1, 0) << label
    return bits
