"""The integer sums of each node, the floats that derive from them, and the limits on growth.

Each pass over the entries needs the totals of the previous pass: ranges give the scales, scales give the
sums, and the mean gives a regression's losses.
"""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import (
    bits_to_float,
    float_to_bits,
    jit,
    maximum,
    minimum,
    round_to_even,
    sync_warp,
    view_as,
)
from xptree.backends.cuda.compiler.launcher import Launcher, rawkernel
from xptree.backends.cuda.compiler.types import Float64
from xptree.backends.cuda.matrix import decode_float, encode_float, get_infinity
from xptree.backends.cuda.specialization import MULTICLASS, REGRESSION, WEIGHTED, SumType
from xptree.backends.cuda.state import Frontier, Node, Parameters, Statistics, Table, count_tiles
from xptree.backends.cuda.sums import add_to_global_sum, add_to_shared_sum
from xptree.backends.cuda.warp import (
    get_lane,
    get_thread_index,
    get_warp_memory,
    maximize_lanes,
    pack_words,
    sum_lanes,
)
from xptree.kernels.bounds import compute_bound_slack
from xptree.kernels.constraints import compute_min_branch_weight, compute_tie_tolerance, may_split
from xptree.kernels.criteria import combine_class_terms, compute_row_loss, reproducible_class_term
from xptree.kernels.nodes import LOSS, SUM, WEIGHT
from xptree.kernels.quantization import (
    compute_impurity_scale,
    compute_loss_scale,
    compute_max_loss,
    compute_mean,
    compute_target_offset,
    compute_target_scale,
    compute_weight_scale,
    dequantize_impurity,
    dequantize_loss,
    dequantize_mean,
    quantize_target,
    quantize_weight,
)

COUNT, MAX_WEIGHT, MAX_TARGET, MAX_NEGATED_TARGET, RANGE_COLUMNS = range(5)


class Scales(NamedTuple):
    """The fixed-point scales of a node; see `kernels.quantization`."""

    count: Float64
    weight_scale: Float64
    target_min: Float64
    target_scale: Float64
    target_range: Float64


class Moments(NamedTuple):
    """The regression statistics that derive from a node's weight and target sum."""

    mean: Float64
    offset: Float64
    max_loss: Float64


def compute_scales(statistics: Statistics, node_index: Any) -> Any:
    scales = Scales(0, 1, 0, 1, 0)
    if WEIGHTED or REGRESSION:
        ranges = statistics.ranges + np.int64(node_index) * RANGE_COLUMNS
        count = np.float64(ranges[COUNT])
        weight_scale = np.float64(1)
        if WEIGHTED:
            weight_scale = compute_weight_scale(decode_float(ranges[MAX_WEIGHT]), count)
        scales = Scales(count, weight_scale, 0, 1, 0)
        if REGRESSION:
            target_min = -decode_float(ranges[MAX_NEGATED_TARGET])
            target_range = decode_float(ranges[MAX_TARGET]) - target_min
            target_scale = compute_target_scale(target_range, count, WEIGHTED)
            scales = Scales(count, weight_scale, target_min, target_scale, target_range / target_scale)
    return scales


def compute_moments(sums: Any, scales: Scales) -> Any:
    mean = compute_mean(np.float64(sums[SUM]), np.float64(sums[WEIGHT]), scales.target_range)
    offset = compute_target_offset(scales.target_min, scales.target_range, scales.target_scale)
    return Moments(mean, offset, compute_max_loss(mean, scales.target_range, offset))


def quantize_sample_weight(frontier: Frontier, index: Any, scales: Scales) -> Any:
    """Return the weight of one count of an entry, as a float that holds an integer."""
    if WEIGHTED:
        return quantize_weight(frontier.entries.sample_weights[index], scales.weight_scale)
    else:
        return np.float64(1)


def scale_target(frontier: Frontier, index: Any, scales: Scales) -> Any:
    """`find_node_ranges` leaves the target in `target_sums`, until `sum_node_losses` overwrites it."""
    return (bits_to_float(frontier.entries.target_sums[index]) - scales.target_min) / scales.target_scale


def raise_maximum(ranges: Any, column: Any, value: Any) -> None:
    value = maximize_lanes(value)
    if get_lane() == 0:
        jit.atomic_max(ranges, column, encode_float(value))


def add_lane_sums(sums: Any, column: Any, addend: Any) -> None:
    addend = sum_lanes(addend)
    if get_lane() == 0:
        add_to_global_sum(sums, column, addend)


@rawkernel(256)
def find_node_ranges(table: Table, frontier: Frontier, statistics: Statistics) -> None:
    tile = frontier.get_tile()
    if tile.start == tile.stop:
        return
    entries = frontier.entries
    count = np.uint64(0)
    max_weight = -get_infinity()
    max_target = -get_infinity()
    min_target = get_infinity()
    for index in range(tile.start + get_lane(), tile.stop, 32):
        count += entries.get_count(index)
        if WEIGHTED:
            max_weight = maximum(max_weight, entries.sample_weights[index])
        if REGRESSION:
            target = table.targets[entries.get_row(index)]
            entries.target_sums[index] = float_to_bits(target)
            max_target = maximum(max_target, target)
            min_target = minimum(min_target, target)
    ranges = statistics.ranges + np.int64(tile.node_index) * RANGE_COLUMNS
    count = sum_lanes(count)
    if get_lane() == 0:
        jit.atomic_add(ranges, COUNT, count)
    if WEIGHTED:
        raise_maximum(ranges, MAX_WEIGHT, max_weight)
    if REGRESSION:
        raise_maximum(ranges, MAX_TARGET, max_target)
        raise_maximum(ranges, MAX_NEGATED_TARGET, -min_target)


@rawkernel(128)
def sum_node_weights(parameters: Parameters, frontier: Frontier, statistics: Statistics) -> None:
    tile = frontier.get_tile()
    if tile.start == tile.stop:
        return
    entries = frontier.entries
    scales = compute_scales(statistics, tile.node_index)
    sums = statistics.sums + np.int64(tile.node_index) * parameters.sum_count
    if MULTICLASS:
        tile_sums = view_as(get_warp_memory(parameters.sum_count), SumType)
        for label in range(get_lane(), parameters.sum_count, 32):
            tile_sums[label] = SumType(0)
        sync_warp()
    first_sum = SumType(0)
    second_sum = SumType(0)
    for index in range(tile.start + get_lane(), tile.stop, 32):
        count = SumType(entries.get_count(index))
        unit_weight = quantize_sample_weight(frontier, index, scales)
        if WEIGHTED:
            entries.weights[index] = np.int64(unit_weight) * count
        entry = entries.load(index)
        if REGRESSION:
            first_sum += entry.weight
            value = scale_target(frontier, index, scales)
            second_sum += np.int64(quantize_target(unit_weight, value)) * count
        elif MULTICLASS:
            add_to_shared_sum(tile_sums, entry.label, entry.weight)
        elif entry.label == 0:
            first_sum += entry.weight
        else:
            second_sum += entry.weight
    if MULTICLASS:
        sync_warp()
        for label in range(get_lane(), parameters.sum_count, 32):
            add_to_global_sum(sums, label, tile_sums[label])
    else:
        add_lane_sums(sums, 0, first_sum)
        add_lane_sums(sums, 1, second_sum)


@rawkernel(128)
def sum_node_losses(parameters: Parameters, frontier: Frontier, statistics: Statistics) -> None:
    """Also stores each entry's quantized target, and as its label whether that is above the mean."""
    tile = frontier.get_tile()
    if tile.start == tile.stop:
        return
    entries = frontier.entries
    scales = compute_scales(statistics, tile.node_index)
    sums = statistics.sums + np.int64(tile.node_index) * parameters.sum_count
    moments = compute_moments(sums, scales)
    loss_scale = compute_loss_scale(moments.max_loss, scales.target_range, WEIGHTED)
    loss_sum = np.int64(0)
    for index in range(tile.start + get_lane(), tile.stop, 32):
        count = np.int64(entries.get_count(index))
        unit_weight = quantize_sample_weight(frontier, index, scales)
        value = scale_target(frontier, index, scales)
        loss = compute_row_loss(value, moments.mean, moments.offset) / loss_scale
        loss_sum += np.int64(round_to_even(unit_weight * loss)) * count
        entries.target_sums[index] = np.int64(quantize_target(unit_weight, value)) * count
        tag = 2 * count + np.int64(value > moments.mean)
        entries.packed[index] = pack_words(tag, entries.get_row(index))
    add_lane_sums(sums, LOSS, loss_sum)


@rawkernel(128, min_blocks=1)
def describe_nodes(parameters: Parameters, frontier: Frontier, statistics: Statistics) -> None:
    """A thread derives the floats of one node, with the operations and order of the Array API kernels."""
    node_index = get_thread_index()
    if node_index >= frontier.node_count:
        return
    scales = compute_scales(statistics, node_index)
    sums = statistics.sums + node_index * parameters.sum_count
    present_classes = statistics.present_classes + node_index * parameters.sum_count
    present_class_count = np.int32(0)
    if REGRESSION:
        total_weight = sums[WEIGHT]
        weight = np.float64(total_weight)
        moments = compute_moments(sums, scales)
        impurity = dequantize_loss(np.float64(sums[LOSS]), moments.max_loss, scales.target_range, WEIGHTED)
        statistics.values[node_index] = dequantize_mean(scales.target_min, moments.mean, scales.target_scale)
        is_impure = scales.target_range > 0
        purity = np.float64(0)
        rounding = scales.count / scales.target_range
    else:
        total_weight = SumType(0)
        for label in range(parameters.sum_count):
            total_weight += sums[label]
        weight = np.float64(total_weight)
        moments = Moments(0, 0, 1)
        terms = np.float64(0)
        max_class_weight = SumType(0)
        for label in range(parameters.sum_count):
            class_weight = np.float64(sums[label])
            statistics.values[node_index * parameters.sum_count + label] = class_weight / weight
            if sums[label] != 0:
                other_weight = np.float64(total_weight - sums[label])
                terms += reproducible_class_term(class_weight, other_weight)
                max_class_weight = maximum(max_class_weight, sums[label])
                if MULTICLASS:
                    present_classes[present_class_count] = label
                present_class_count += 1
        impurity = combine_class_terms(terms, weight)
        is_impure = max_class_weight < total_weight
        purity = np.float64(max_class_weight) / weight
        rounding = np.float64(0)
    dequantized_weight = weight * scales.weight_scale
    statistics.weights[node_index] = dequantized_weight
    statistics.impurities[node_index] = dequantize_impurity(impurity, weight, scales.target_scale)
    if frontier.depth == 0:
        frontier.root_weights[node_index] = dequantized_weight
    root_weight = frontier.root_weights[frontier.tree_indices[node_index]]
    size = frontier.sizes[node_index]
    is_open = is_impure & may_split(parameters, frontier.depth, size, dequantized_weight, root_weight, purity)
    statistics.is_open[node_index] = is_open
    if is_open:
        tolerance = compute_tie_tolerance(parameters, impurity, weight)
        statistics.nodes[node_index] = Node(
            frontier.starts[node_index],
            size,
            total_weight,
            sums[1],
            parameters.min_samples_leaf,
            present_class_count,
            present_classes,
            sums,
            compute_min_branch_weight(parameters, root_weight, scales.weight_scale),
            impurity,
            tolerance,
            compute_bound_slack(tolerance, weight, rounding, moments.max_loss),
            compute_impurity_scale(scales.weight_scale, scales.target_scale),
            moments.mean,
            scales.target_range,
            moments.offset,
        )


def select_kernels(constants: Any) -> list[Any]:
    kernels = [sum_node_weights, describe_nodes] + [sum_node_losses] * constants["REGRESSION"]
    return kernels + [find_node_ranges] * (constants["REGRESSION"] or constants["WEIGHTED"])


def compute_node_statistics(
    launcher: Launcher, table: Table, parameters: Parameters, frontier: Frontier
) -> Statistics:
    constants, node_count, tile_count = launcher.constants, frontier.node_count, count_tiles(frontier)
    is_regression, is_multiclass = constants["REGRESSION"], constants["MULTICLASS"]
    has_ranges, sum_count = is_regression or constants["WEIGHTED"], node_count * parameters.sum_count
    statistics = launcher.allocate_record(
        Statistics,
        node_count,
        ranges=launcher.allocate(np.uint64, node_count * RANGE_COLUMNS, zeroed=True) if has_ranges else None,
        sums=launcher.allocate("SumType", sum_count, zeroed=True),
        present_classes=launcher.allocate(np.int32, sum_count) if is_multiclass else None,
        nodes=launcher.allocate(Node, node_count if frontier.depth < parameters.max_depth else 0),
        values=launcher.allocate(np.float64, node_count if is_regression else sum_count),
    )
    arguments, warp_bytes = (parameters, frontier, statistics), 8 * parameters.sum_count * is_multiclass
    if has_ranges:
        launcher.launch_warps(find_node_ranges, tile_count, table, frontier, statistics)
    launcher.launch_warps(sum_node_weights, tile_count, *arguments, warp_bytes=warp_bytes)
    if is_regression:
        launcher.launch_warps(sum_node_losses, tile_count, *arguments)
    launcher.launch(describe_nodes, node_count, *arguments)
    return statistics
