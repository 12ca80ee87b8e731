"""A node's statistics: its scales, the quantized weights and targets of its entries, and their sums."""

from typing import Any

import numpy as np

from xptree.backends.numba.absolute_error import rank_targets, sum_absolute_loss
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int64s, as_int64s, optimization_barrier
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_float64,
    broadcast_float,
    broadcast_integer,
    float64_to_bits,
    leading_zeros,
    load,
    mask_first_lanes,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    reduce_sum,
    store,
    to_float64,
    to_int64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.row_blocks import gather_entries, gather_targets
from xptree.backends.numba.state import ABSOLUTE, LOGARITHMIC, MULTI_OUTPUT, REGRESSION, Node
from xptree.backends.numba.state.search import CurrentNode, NodeStats, OutputStats
from xptree.backends.numba.state.small_nodes import SmallNodeBatch
from xptree.backends.numba.state.thread import ThreadState, count_outputs
from xptree.kernels.bounds import compute_bound_slack
from xptree.kernels.constraints import compute_min_branch_weight, compute_tie_tolerance
from xptree.kernels.criteria import combine_class_terms, compute_class_term, compute_row_loss
from xptree.kernels.nodes import LOSS, MEDIAN, SUM, TARGET_MIN, TARGET_RANGE, TARGET_SCALE, WEIGHT
from xptree.kernels.quantization import (
    compute_loss_scale,
    compute_max_loss,
    compute_mean,
    compute_output_scale,
    compute_target_scale,
    compute_weight_scale,
    quantize_target,
    quantize_weight,
)
from xptree.tree import ALL_BRANCHES, LEAF

xp: Any = np


def compute_node_statistics(state: ThreadState, record: Node, sums: Int64s, has_sums: bool) -> float:
    """Write the current node as a leaf to `record` and `sums`. Return its purity, or inf if it is pure.

    If `has_sums`, `sums` already holds the class weights.
    """
    node, stats = state.node, state.stats
    node.record, node.has_entry_by_position = record, False
    init_leaf(record, node.size)
    if not (MULTI_OUTPUT or ABSOLUTE):  # noqa: SIM102 (pruned at compile time)
        if node.size == 1 and not (stats.unit_weights or has_sums):
            # Half the nodes of a deep tree have one row, and need no vector reduction.
            position, block = node.positions[0], node.block
            stats.weight = block.counts[position] if stats.counts else 1
            target, label = block.targets + position, block.labels + position
            sum_single_row(record, sums, state.n_sums, stats.weight, target, label)
            return np.inf
    sum_weights(node, stats)
    purity = np.inf
    for index in range(count_outputs(stats)):
        output = stats.outputs[index]
        if REGRESSION:
            sum_targets(state, output, sums + output.first_sum)
            record.target_min = 0.0 if MULTI_OUTPUT else output.target_min
            record.target_range = max(record.target_range, output.target_range)
            record.target_scale = max(record.target_scale, output.target_scale)
            purity = 0.0 if record.target_range > 0.0 else np.inf
        else:
            max_weight = sum_classes(state, output, sums + output.first_sum, has_sums)
            if max_weight < stats.weight:
                purity = 0.0 if MULTI_OUTPUT else max_weight / stats.weight
    return purity


@inline
def init_leaf(record: Node, n_rows: int) -> None:
    record.feature, record.n_children, record.first_child, record.missing_branch = LEAF, 0, 0, ALL_BRANCHES
    record.n_categories, record.first_category, record.n_rows = 0, 0, n_rows
    record.left_value = record.right_value = record.target_min = record.target_range = 0.0
    record.weight_scale, record.target_scale = 1.0, 0.0 if REGRESSION else 1.0


@inline
def sum_single_row(record: Node, sums: Int64s, n_sums: int, count: int, target: Any, label: Any) -> None:
    if REGRESSION:
        record.target_min = target[0]
        record.target_scale = compute_target_scale(0.0, to_float64(count), False)
        sums[WEIGHT], sums[SUM], sums[LOSS] = count, 0, 0
    else:
        clear_class_sums(sums, n_sums)
        sums[label[0]] = count


@inline
def clear_class_sums(sums: Int64s, n_classes: int) -> None:
    sums[0] = sums[n_classes - 1] = 0  # two classes need no loop
    for label in range(1, n_classes - 1):
        sums[label] = 0


@inline
def apply_counts(node: CurrentNode, stats: NodeStats, i: int, values: Any) -> Any:
    """Multiply `values` by the counts of entries `i` to ``i + 7``, or by 0 past the last entry."""
    # The AND tells LLVM that a count has 32 bits, which saves a multiplication without AVX-512.
    products = values * (load(stats.counts + i) & 0xFFFFFFFF) if stats.counts else values
    return where(mask_first_lanes(node.size - i), products, 0)


@inline
def load_weights(stats: NodeStats, i: int) -> Any:
    return load(stats.weights + i) if stats.weights else broadcast_integer(1)


@inline
def load_unit_weights(stats: NodeStats | SmallNodeBatch, i: int) -> Any:
    return load(stats.unit_weights + i) if stats.unit_weights else broadcast_float(1.0)


@inline
def find_min_max(values: Any, n: int) -> tuple[float, float]:
    """Ignore NaN, and return (inf, -inf) if there is no other value."""
    low, high = broadcast_float(np.inf), broadcast_float(-np.inf)
    for i in range(0, n, LANES):
        value = where(mask_first_lanes(n - i), load(values + i), np.nan)
        low, high = minimum(value, low), maximum(value, high)
    return reduce_min(low), reduce_max(high)


@inline
def sum_weights(node: CurrentNode, stats: NodeStats) -> None:
    n = stats.weight = node.size
    if stats.counts:
        gather_entries(node, node.block.counts, stats.counts)
        count = broadcast_integer(0)
        for i in range(0, n, LANES):
            count += where(mask_first_lanes(n - i), load(stats.counts + i), 0)
        stats.weight = reduce_sum(count)
    stats.count = to_float64(stats.weight)
    if stats.unit_weights:
        gather_entries(node, node.block.weights, stats.unit_weights)
        scale = compute_weight_scale(find_min_max(stats.unit_weights, n)[1], stats.count)
        node.record.weight_scale, unit_weights, weight_sum = scale, stats.unit_weights, broadcast_integer(0)
        for i in range(0, n, LANES):
            sample_weight = where(mask_first_lanes(n - i), load(unit_weights + i), scale)
            unit_weight = quantize_weight(sample_weight, scale)
            weight = apply_counts(node, stats, i, to_int64(unit_weight))
            store(unit_weights + i, unit_weight)
            store(stats.weights + i, weight)
            weight_sum += weight
        stats.weight = reduce_sum(weight_sum)


@inline
def sum_classes(state: ThreadState, output: OutputStats, sums: Int64s, has_sums: bool) -> int:
    """Return the highest class weight."""
    n, labels, weights = state.node.size, output.classes, state.stats.weights
    gather_targets(state, state.node.block.labels, output.index, labels)
    if output.n_sums == 2:
        positive = broadcast_integer(0)
        for i in range(0, n, LANES):
            positive += where(
                mask_first_lanes(n - i), load_weights(state.stats, i) & (0 - load(labels + i)), 0
            )
        sums[1] = reduce_sum(positive)
        sums[0] = state.stats.weight - sums[1]
    elif not has_sums:
        clear_class_sums(sums, output.n_sums)
        for i in range(n):
            sums[labels[i]] += weights[i] if weights else 1
    max_weight = 0
    for label in range(output.n_sums):
        max_weight = max(max_weight, sums[label])
    return max_weight


@inline
def sum_targets(state: ThreadState, output: OutputStats, sums: Int64s) -> None:
    node, stats = state.node, state.stats
    gather_targets(state, node.block.targets, output.index, output.values)
    low, high = find_min_max(output.values, node.size)
    scale = compute_target_scale(high - low, stats.count, bool(stats.unit_weights))
    output.target_min, output.target_scale, output.target_range = low, scale, (high - low) / scale
    sums[WEIGHT], sums[SUM], sums[LOSS] = stats.weight, 0, 0
    output.impurity = output.max_loss = output.mean = 0.0
    output.offset, output.above_weight, output.above_sum = low > 0.0, 0, 0
    if MULTI_OUTPUT or ABSOLUTE:
        sums[MEDIAN] = float64_to_bits(low) if ABSOLUTE else 0
        sums[TARGET_MIN], sums[TARGET_SCALE] = float64_to_bits(low), float64_to_bits(scale)
        sums[TARGET_RANGE] = float64_to_bits(output.target_range)
    if high > low:
        if ABSOLUTE:
            rank_targets(state, output)
        quantize_targets(state, output, sums)
        if ABSOLUTE:
            sum_absolute_loss(state, output, sums)
    elif MULTI_OUTPUT:
        for i in range(node.size):
            output.classes[i], output.values[i] = 0, 0.0


@inline
def quantize_targets(state: ThreadState, output: OutputStats, sums: Int64s) -> None:
    """Quantize ``output.values`` in place, and compute the local classes, the sums and the impurity."""
    node, stats, values = state.node, state.stats, output.values
    n, target_min, target_range = node.size, output.target_min, output.target_range
    target_sum, inverse_scale = broadcast_integer(0), invert_power_of_two(output.target_scale)
    is_weighted, scaled, targets = bool(stats.unit_weights), state.sort.temp_keys, as_int64s(values)
    for i in range(0, n, LANES):
        value = where(mask_first_lanes(n - i), (load(values + i) - target_min) * inverse_scale, 0.0)
        target = apply_counts(node, stats, i, to_int64(quantize_target(load_unit_weights(stats, i), value)))
        store(scaled + i, value)
        store(targets + i, target)
        target_sum += target
    sums[SUM] = reduce_sum(target_sum)
    mean = output.mean = compute_mean(to_float64(sums[SUM]), to_float64(stats.weight), target_range)
    offset = output.offset = target_min / output.target_scale if LOGARITHMIC else 0.0
    output.max_loss = compute_max_loss(mean, target_range, offset)
    loss_scale = compute_loss_scale(output.max_loss, target_range, is_weighted)
    loss = above_weight = above_sum = broadcast_integer(0)
    for i in range(0, n, LANES):
        value, weight = load(scaled + i), load_unit_weights(stats, i)
        loss += apply_counts(node, stats, i, quantize_loss(weight, value, mean, offset, loss_scale))
        store(output.classes + i, where(value > mean, 1, 0))
        above_weight += where(value > mean, load_weights(stats, i), 0)
        above_sum += where(value > mean, load(targets + i), 0)
    output.above_weight, output.above_sum = reduce_sum(above_weight), reduce_sum(above_sum)
    sums[LOSS] = reduce_sum(loss)
    output.impurity = sums[LOSS] * loss_scale


@inline
def quantize_loss(weight: Any, value: Any, mean: Any, offset: Any, scale: Any) -> Any:
    return to_int64(xp.round(weight * (compute_row_loss(value, mean, offset) / scale)))


@inline
def invert_power_of_two(value: Any) -> Any:
    """Return ``1 / value`` without the latency of a division."""
    return bits_to_float64((2046 << 52) - float64_to_bits(value))


@inline
def get_bin_weight(stats: NodeStats, sums: Int64s, stride: int) -> int:
    weight = 0
    for channel in range(stats.outputs.n_classes):
        weight += sums[optimization_barrier(channel * stride)]
    return weight


def compute_bin_impurity(stats: NodeStats, output: OutputStats, sums: Int64s, stride: int) -> Any:
    """Classification only. `sums` points at the bin in channel 0."""
    weight, terms = get_bin_weight(stats, sums, stride), 0.0
    for k in range(output.n_classes):
        class_weight = sums[optimization_barrier((output.first_channel + k) * stride)]
        terms += compute_class_term(to_float64(class_weight), to_float64(weight - class_weight))
    return combine_class_terms(terms, to_float64(weight))


def prepare_search(state: ThreadState, sums: Int64s) -> None:
    """Set the channels, impurity, tolerances and resolution from the `sums` of `compute_node_statistics`."""
    node, stats = state.node, state.stats
    weight, n_outputs = to_float64(stats.weight), count_outputs(stats)
    stats.n_channels, stats.impurity, stats.slack = 0, 0.0, 0.0
    for index in range(n_outputs):
        output, totals, rounding = stats.outputs[index], stats.totals + stats.n_channels, 0.0
        output.first_channel = stats.n_channels
        output.scale = compute_output_scale(output.target_scale, node.record.target_scale, n_outputs)
        if REGRESSION:
            output.n_classes, rounding = 2, stats.count / output.target_range if output.target_range else 0.0
            totals[0], totals[1] = stats.weight - output.above_weight, output.above_weight
            totals[2], totals[3] = sums[output.first_sum + SUM] - output.above_sum, output.above_sum
        else:
            assign_local_classes(state, output, sums + output.first_sum)
            output.max_loss, output.impurity = 1.0, compute_bin_impurity(stats, output, stats.totals, 1)
        stats.n_channels += 4 if REGRESSION else output.n_classes
        stats.impurity += output.scale * output.impurity
        if not ABSOLUTE:
            stats.slack += output.scale * compute_bound_slack(0.0, weight, rounding, output.max_loss)
    if state.counts_rows:
        stats.totals[stats.n_channels] = node.size
        stats.n_channels += 1
    stats.tolerance = compute_tie_tolerance(state.params, stats.impurity, weight)
    stats.slack += stats.tolerance
    stats.min_weight = compute_min_branch_weight(state.params, node.root_weight, node.record.weight_scale)
    stats.resolution = min(choose_bin_count(node.size), state.max_bins)
    # The histogram must fit in the L1 cache.
    while stats.resolution > 64 and stats.resolution * stats.n_channels > 4096 * n_outputs:
        stats.resolution >>= 1


@inline
def choose_bin_count(n_entries: int) -> int:
    """With a few times sqrt(`n_entries`) bins, the bounds prune most bins even of pure noise."""
    return int(2 << ((65 - leading_zeros(n_entries)) >> 1))


@inline
def assign_local_classes(state: ThreadState, output: OutputStats, sums: Int64s) -> None:
    """Renumber the classes, so that the cost of the search depends only on those present."""
    totals, classes = state.stats.totals + output.first_channel, output.classes
    local_class, n_classes, totals[1] = state.scan.running_sums, 0, 0
    for label in range(output.n_sums):
        local_class[label], totals[n_classes] = n_classes, sums[label]
        n_classes += sums[label] > 0
    output.n_classes = max(n_classes, 2)
    if n_classes < output.n_sums:
        for i in range(state.node.size):
            classes[i] = local_class[classes[i]]
