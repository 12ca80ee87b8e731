"""The statistics of a batch: `compute_node_statistics` with one node per lane."""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int64s,
    as_float64s,
    as_int32s,
    as_int64s,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    broadcast_float,
    broadcast_integer,
    count_lane_bits,
    gather,
    load,
    mask_to_bits,
    maximum,
    minimum,
    reduce_max,
    store,
    to_float64,
    to_int64,
    trailing_zeros,
    transpose_tile,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.node_statistics import (
    clear_class_sums,
    init_leaf,
    invert_power_of_two,
    load_unit_weights,
    quantize_loss,
    sum_single_row,
)
from xptree.backends.numba.row_blocks import locate_tile_rows
from xptree.backends.numba.state import LOGARITHMIC, REGRESSION
from xptree.backends.numba.state.small_nodes import SmallNode
from xptree.backends.numba.state.thread import ThreadState
from xptree.kernels.constraints import compute_tie_tolerance, may_split
from xptree.kernels.criteria import combine_class_terms, compute_class_term
from xptree.kernels.nodes import LOSS, SUM, WEIGHT
from xptree.kernels.quantization import (
    compute_loss_scale,
    compute_max_loss,
    compute_mean,
    compute_target_scale,
    compute_weight_scale,
    quantize_target,
    quantize_weight,
)


class TargetStats(NamedTuple):
    """Each field is a vector with one node per lane, as in `BatchStats`."""

    target_sum: Any  # in classification, the weight of the second local class
    impurity: Any
    tolerance: Any
    purity: Any
    offset: Any
    scale: Any


class BatchStats(NamedTuple):
    seed: Any
    depth: Any
    root_weight: Any
    size: Any
    weight: Any
    weight_scale: Any
    target: TargetStats


_, SEEDS, DEPTHS, ROOT_WEIGHTS, FIRST_POSITIONS, ROW_MASKS = range(0, 6 * LANES, LANES)
TARGET_MINS, TARGET_RANGES, TARGET_SCALES, WEIGHT_SCALES, SIZES, SUMS = range(0, 6 * LANES, LANES)
"""Offsets of vectors in ``batch.scratch``: first the transposed `SmallNode` fields, later the statistics."""


@inline
def load_batch(state: ThreadState, nodes: SmallNode, n_nodes: int) -> BatchStats:
    """Compute the statistics of `n_nodes` nodes. The remaining lanes repeat the last node."""
    fields, row_bits, positions = state.batch.scratch, state.batch.row_bits, state.batch.positions
    sources = locate_tile_rows(as_int64s(nodes), (0, 1, 2, 3, 4, 5, 6, 7), n_nodes - 1, LANES)
    transpose_tile(fields, LANES, sources)
    first, row_mask = load(fields + FIRST_POSITIONS), load(fields + ROW_MASKS)
    remaining = row_mask
    for i in range(0, state.batch.n_elements, LANES):
        bit = get_lowest_bit(remaining)
        store(row_bits + i, bit)
        store(positions + i, first + count_lane_bits(where(bit != 0, bit, get_lowest_bit(row_mask)) - 1))
        remaining ^= bit
    count, weight, scale = sum_batch_weights(state)
    seed, depth = load(fields + SEEDS), load(fields + DEPTHS)
    root_weight = load(as_float64s(fields) + ROOT_WEIGHTS)
    target = sum_batch_targets(state, count, weight) if REGRESSION else sum_batch_classes(state, weight)
    return BatchStats(seed, depth, root_weight, count_lane_bits(row_mask), weight, scale, target)


@inline
def get_lowest_bit(bits: Any) -> Any:
    return bits & (0 - bits)


@inline
def gather_vectors(source: Any, indices: Any, n: int, out: Any) -> None:
    for i in range(0, n, LANES):
        store(out + i, gather(indices + i, source))


@inline
def find_lane_min_max(values: Any, n: int) -> tuple[Any, Any]:
    """Ignore NaN, like `find_min_max`."""
    low, high = broadcast_float(np.inf), broadcast_float(-np.inf)
    for i in range(0, n, LANES):
        low, high = minimum(load(values + i), low), maximum(load(values + i), high)
    return low, high


@inline
def sum_batch_weights(state: ThreadState) -> tuple[Any, Any, Any]:
    """Store the entries' counts and weights, and return the nodes' counts, weights and weight scales."""
    batch, n, count_sum = state.batch, state.batch.n_elements, broadcast_integer(0)
    row_bits, positions, counts = batch.row_bits, batch.positions, batch.counts
    source = state.queue.counts if state.stats.counts else as_int32s(0)
    for i in range(0, n, LANES):
        is_entry = load(row_bits + i) != 0
        count = where(is_entry, gather(positions + i, source) if source else broadcast_integer(1), 0)
        store(counts + i, count)
        count_sum += count
    if not state.stats.unit_weights:
        return to_float64(count_sum), count_sum, broadcast_float(1.0)
    unit_weights, weight_sum = batch.unit_weights, broadcast_integer(0)
    gather_vectors(state.queue.weights, positions, n, unit_weights)
    scale = compute_weight_scale(find_lane_min_max(unit_weights, n)[1], to_float64(count_sum))
    for i in range(0, n, LANES):
        store(unit_weights + i, quantize_weight(load(unit_weights + i), scale))
        store(batch.weights + i, to_int64(load(unit_weights + i)) * load(counts + i))
        weight_sum += load(batch.weights + i)
    return to_float64(count_sum), weight_sum, scale


@inline
def sum_batch_targets(state: ThreadState, count_sum: Any, weight: Any) -> TargetStats:
    batch, n, values = state.batch, state.batch.n_elements, state.batch.values
    gather_vectors(state.queue.targets, batch.positions, n, values)
    (low, high), is_weighted = find_lane_min_max(values, n), bool(state.stats.unit_weights)
    scale, target_sum = compute_target_scale(high - low, count_sum, is_weighted), broadcast_integer(0)
    target_range = (high - low) / scale
    for i in range(0, n, LANES):
        value = (load(values + i) - low) * invert_power_of_two(scale)
        store(values + i, value)
        target = to_int64(quantize_target(load_unit_weights(batch, i), value)) * load(batch.counts + i)
        store(batch.targets + i, target)
        target_sum += target
    mean = compute_mean(to_float64(target_sum), to_float64(weight), target_range)
    offset = low / scale if LOGARITHMIC else broadcast_float(0.0)
    loss_scale = compute_loss_scale(compute_max_loss(mean, target_range, offset), target_range, is_weighted)
    loss, is_impure = broadcast_integer(0), target_range > 0.0
    for i in range(0, n, LANES):
        value, unit_weight, count = load(values + i), load_unit_weights(batch, i), load(batch.counts + i)
        loss += where(is_impure, quantize_loss(unit_weight, value, mean, offset, loss_scale), 0) * count
    fields, sums = as_float64s(batch.scratch), batch.scratch + SUMS
    store(fields + TARGET_MINS, low)
    store(fields + TARGET_RANGES, target_range)
    store(fields + TARGET_SCALES, scale)
    store(sums + WEIGHT * LANES, weight)
    store(sums + SUM * LANES, target_sum)
    store(sums + LOSS * LANES, loss)
    purity, impurity = where(is_impure, 0.0, np.inf), to_float64(loss) * loss_scale
    tolerance = compute_tie_tolerance(state.params, impurity, to_float64(weight))
    return TargetStats(target_sum, impurity, tolerance, purity, offset, scale)


@inline
def sum_batch_classes(state: ThreadState, weight: Any) -> TargetStats:
    """Each lane renumbers its local classes. The first two are swapped, so that class 1 is the target."""
    batch, present = state.batch, broadcast_integer(0)
    n, classes = batch.n_elements, batch.classes
    gather_vectors(state.queue.classes, batch.positions, n, classes)
    for i in range(0, n, LANES):
        present |= 1 << (load(classes + i) & 63)
    batch.n_classes = max(reduce_max(count_lane_bits(present)), 2)
    terms, max_weight = broadcast_float(0.0), broadcast_integer(0)
    for k in range(batch.n_classes):
        index, bit = k ^ (k < 2), get_lowest_bit(present)
        class_weight = label = broadcast_integer(0)
        targets, weights = batch.targets + index * n, batch.weights
        for i in range(0, n, LANES):
            packed = load(classes + i)
            is_member = 1 << (packed & 63) == bit
            target, label = where(is_member, load(weights + i), 0), where(is_member, packed, label)
            store(targets + i, target)
            class_weight += target
        store(batch.labels + index * LANES, label >> 8)
        store(batch.class_weights + index * LANES, class_weight)
        terms += compute_class_term(to_float64(class_weight), to_float64(weight - class_weight))
        present, max_weight = present ^ bit, maximum(max_weight, class_weight)
    target_sum, float_weight = load(batch.class_weights), to_float64(weight)
    purity = where(max_weight < weight, to_float64(max_weight) / float_weight, np.inf)
    impurity, offset = combine_class_terms(terms, float_weight), broadcast_float(0.0)
    tolerance = compute_tie_tolerance(state.params, impurity, float_weight)
    return TargetStats(target_sum, impurity, tolerance, purity, offset, broadcast_float(1.0))


@inline
def write_leaves(state: ThreadState, nodes: SmallNode, n_nodes: int, stats: BatchStats) -> Any:
    """Write the nodes as leaves, and return the bit mask of the lanes that may be split."""
    batch, scratch, n_sums = state.batch, as_float64s(state.batch.scratch), state.n_sums
    store(scratch + WEIGHT_SCALES, stats.weight_scale)
    store(batch.scratch + SIZES, stats.size)
    for lane in range(n_nodes):
        index, fields = nodes[optimization_barrier(lane)].index, scratch + lane
        record, sums = state.results.nodes[index], state.results.sums + index * n_sums
        init_leaf(record, as_int64s(fields)[SIZES])
        record.weight_scale = fields[WEIGHT_SCALES]
        if REGRESSION:
            record.target_min, record.target_range = fields[TARGET_MINS], fields[TARGET_RANGES]
            record.target_scale = fields[TARGET_SCALES]
            for i in range(LOSS + 1):
                sums[i] = as_int64s(fields)[SUMS + i * LANES]
        else:
            clear_class_sums(sums, n_sums)
            for i in range(lane, batch.n_classes * LANES, LANES):
                sums[batch.labels[optimization_barrier(i)]] += batch.class_weights[i]
    weight, purity = to_float64(stats.weight) * stats.weight_scale, stats.target.purity
    return mask_to_bits(may_split(state.params, stats.depth, stats.size, weight, stats.root_weight, purity))


@inline
def write_single_row_leaves(state: ThreadState, nodes: SmallNode, n: int) -> None:
    queue = state.queue
    for i in range(n):
        node = nodes[optimization_barrier(i)]
        record, sums = state.results.nodes[node.index], state.results.sums + node.index * state.n_sums
        position = node.first_position + trailing_zeros(node.row_mask)
        init_leaf(record, 1)
        count = queue.counts[position] if state.stats.counts else 1
        sum_single_row(record, sums, state.n_sums, count, queue.targets + position, queue.labels + position)


@inline
def sum_where(n: int, keys: Float64s, key: Any, first: Int64s, second: Int64s, only_equal: bool) -> Any:
    """Sum `first` and `second` over the entries whose `keys` are at most `key`, or equal to it."""
    first_sum = second_sum = broadcast_integer(0)
    for i in range(0, n, LANES):
        is_selected = load(keys + i) == key if only_equal else load(keys + i) <= key
        first_sum = where(is_selected, first_sum + load(first + i), first_sum)
        second_sum = where(is_selected, second_sum + load(second + i), second_sum)
    return first_sum, second_sum
