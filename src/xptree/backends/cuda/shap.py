"""TreeSHAP: a warp takes 32 rows through one tree. Every row visits every split, in the same order.

Each warp has a stack in global memory, in which the 32 lanes of a value are adjacent. The lanes divide among
them what does not depend on the row.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from xptree.array_ops import Array, ArrayOps
from xptree.backends.array_api.shap import ArrayApiShap
from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.compiler.intrinsics import divide, minimum, round_to_even, sync_warp
from xptree.backends.cuda.compiler.launcher import WARP_SIZE, Launcher, rawkernel
from xptree.backends.cuda.compiler.types import (
    Float64Array,
    Int32,
    Int32Array,
    Int64,
    Int64Array,
    Pointer,
    define_record,
)
from xptree.backends.cuda.predict import create_self_test_case
from xptree.backends.cuda.warp import add_atomically, get_lane, get_warp_index
from xptree.backends.shap.compute import compute_shap_values
from xptree.backends.shap.forest import ShapForest
from xptree.backends.shap.schedule import CATEGORY_SPLIT, CONSTANT, OUTPUT, SPLIT, create_schedule, find_side
from xptree.kernels.shap import (
    compute_expectation,
    compute_posterior,
    compute_probability,
    compute_shift,
    compute_slope,
    compute_term,
)
from xptree.threads import ThreadPool

MAX_WARPS = 1 << 12
"""About as many as the largest GPUs keep resident."""
MAX_STACK_BYTES = 1 << 30
SHIFTS, POSTERIORS = WARP_SIZE, 2 * WARP_SIZE
"""Offsets in a stack frame. It starts with the sides, and the slopes and reaches follow the posteriors."""


class DeviceSchedule(NamedTuple):
    """See `Schedule`."""

    splits: Annotated[Any, Pointer(define_record("ShapSplit", SPLIT))]
    outputs: Annotated[Any, Pointer(define_record("ShapOutput", OUTPUT))]
    category_splits: Annotated[Any, Pointer(define_record("ShapCategorySplit", CATEGORY_SPLIT))]
    codes: Int32Array
    branches: Int32Array
    features: Int64Array
    columns: Int64Array
    tree_offsets: Int64Array
    point_counts: Int64Array
    points: Float64Array
    scaled_weights: Float64Array
    tree_count: Int32
    feature_count: Int32
    point_stride: Int32
    frame_count: Int32
    slot_count: Int32


class ShapBatch(NamedTuple):
    values: Float64Array
    """(`DeviceSchedule.features`, rows)."""
    totals: Int64Array
    """(columns, outputs, rows)."""
    stacks: Float64Array
    """Per warp, its frames and then its slots."""
    row_count: Int64
    output_count: Int64
    warp_count: Int64
    stack_size: Int64


def enter_split(schedule: Any, split: Any, tree: Any, value: Any, frame: Any, frame_size: Any) -> None:
    lane = get_lane()
    point_count = np.int32(schedule.point_counts[tree])
    slopes = POSTERIORS + schedule.point_stride
    sync_warp()  # All lanes have read the posteriors and slopes of the frame's last split.
    for point in range(lane, point_count, WARP_SIZE):
        index = tree * schedule.point_stride + point
        posterior = compute_posterior(schedule.points[index], split.cover)
        frame[POSTERIORS + point] = posterior
        frame[slopes + point] = compute_slope(schedule.scaled_weights[index], split.cover, posterior)
    sync_warp()
    side = np.float64(0)
    if frame[(split.previous_depth - split.depth) * frame_size + lane] == split.previous_side:
        side = find_side(schedule, split, value)
    frame[lane] = side
    frame[SHIFTS + lane] = compute_shift(side, split.fraction)
    parent = frame + -frame_size
    shift = parent[SHIFTS + lane] * split.edge_side
    for point in range(point_count):
        reach_index = slopes + schedule.point_stride + point * WARP_SIZE + lane
        probability = compute_probability(split.edge_fraction, shift, parent[POSTERIORS + point])
        frame[reach_index] = parent[reach_index] * probability


def exit_split(schedule: Any, split: Any, output: Any, point_count: Any, frame: Any, slots: Any) -> Any:
    """Store the split's expectations in the lane's `slots` of one output, and return its rounded amount."""
    slopes = frame + (POSTERIORS + schedule.point_stride)
    reaches = slopes + (schedule.point_stride + get_lane())
    shift = frame[SHIFTS + get_lane()]
    slot_size = schedule.point_stride * WARP_SIZE
    left = output.left_value
    right = output.right_value
    integral = np.float64(0)
    for point in range(point_count):
        index = point * WARP_SIZE
        if output.left_slot != CONSTANT:
            left = slots[output.left_slot * slot_size + index]
        if output.right_slot != CONSTANT:
            right = slots[output.right_slot * slot_size + index]
        probability = compute_probability(split.fraction, shift, frame[POSTERIORS + point])
        slots[split.slot * slot_size + index] = compute_expectation(right, left - right, probability)
        integral += compute_term(slopes[point], reaches[index], left - right)
    return np.int64(round_to_even(integral * shift))


@rawkernel(128)
def accumulate_shap(schedule: DeviceSchedule, batch: ShapBatch) -> None:
    warp = np.int64(get_warp_index())
    if warp >= batch.warp_count:
        return
    frames = batch.stacks + warp * batch.stack_size
    frame_size = np.int64(POSTERIORS + (2 + WARP_SIZE) * schedule.point_stride)
    slots = frames + (schedule.frame_count * frame_size + get_lane())
    output_size = np.int64(schedule.slot_count * schedule.point_stride * WARP_SIZE)
    for offset in range(np.int64(get_lane()), frame_size, WARP_SIZE):
        frames[offset] = np.float64(offset != SHIFTS + get_lane())
    block_count = divide(batch.row_count + WARP_SIZE - 1, WARP_SIZE)
    for task in range(warp, block_count * schedule.tree_count, batch.warp_count):
        tree = divide(task, block_count)
        row = (task - tree * block_count) * WARP_SIZE + get_lane()
        values = batch.values + minimum(row, batch.row_count - 1)
        point_count = np.int32(schedule.point_counts[tree])
        for index in range(schedule.tree_offsets[tree], schedule.tree_offsets[tree + 1]):
            split = schedule.splits[index]
            value = values[split.feature * batch.row_count]
            enter_split(schedule, split, tree, value, frames + split.depth * frame_size, frame_size)
            exited = np.int32(index)
            for _ in range(split.depth + 1 - schedule.splits[index + 1].depth):
                split = schedule.splits[exited]
                frame = frames + split.depth * frame_size
                for position in range(split.first_output, schedule.splits[exited + 1].first_output):
                    output = schedule.outputs[position]
                    own_slots = slots + output.index * output_size
                    amount = exit_split(schedule, split, output, point_count, frame, own_slots)
                    if (amount != 0) & (row < batch.row_count):
                        total = schedule.columns[split.feature] * batch.output_count + output.index
                        add_atomically(batch.totals, total * batch.row_count + row, amount)
                exited = split.parent


class CudaShap:
    """See `ArrayApiShap`."""

    def __init__(self, ops: ArrayOps, forest: ShapForest) -> None:
        self._launcher, self._forest = Launcher(ops, {}), forest
        self._schedules: dict[slice, DeviceSchedule] = {}

    def load_group(self, X: Array, group: slice) -> DeviceSchedule:
        if group not in self._schedules:
            fields: Any = create_schedule(self._forest.convert_group(group))
            fields = [field.view(np.uint8) for field in fields[:3]] + list(fields[3:])
            self._schedules[group] = DeviceSchedule._make(map(self._launcher.ops.to_device, fields))
        return self._schedules[group]

    def accumulate(self, X: Array, group: slice, sums: Array, thread_pool: ThreadPool) -> None:
        launcher, ops, xp = self._launcher, self._launcher.ops, self._launcher.ops.xp
        schedule, (row_count, column_count, output_count) = self.load_group(X, group), sums.shape
        frame_size = POSTERIORS + (2 + WARP_SIZE) * schedule.point_stride
        slot_size = output_count * schedule.point_stride * WARP_SIZE
        stack_size = schedule.frame_count * frame_size + schedule.slot_count * slot_size
        budget = min(MAX_STACK_BYTES, driver.get_free_bytes(ops.device) // 4)
        task_count = -(-row_count // WARP_SIZE) * schedule.tree_count
        warp_count = min(task_count, MAX_WARPS, max(budget // (8 * stack_size), 1))
        values = ops.flatten(xp.take(X.T, schedule.features, axis=0))
        totals = xp.zeros((column_count, output_count, row_count), dtype=xp.int64)
        stacks = launcher.allocate(np.float64, warp_count * stack_size)
        batch = ShapBatch(values, totals, stacks, row_count, output_count, warp_count, stack_size)
        launcher.launch_warps(accumulate_shap, warp_count, schedule, batch)
        sums[...] += xp.permute_dims(totals, (2, 0, 1))


def run_self_test(ops: ArrayOps) -> bool:
    """Return whether the kernel gives NumPy's values."""
    trees, rows = create_self_test_case()
    forest, pool = ShapForest(trees, np.arange(rows.shape[1]), ()), ThreadPool(1)
    actual = compute_shap_values(forest, CudaShap(ops, forest), ops.to_device(rows), pool)
    return np.array_equal(ops.to_host(actual), compute_shap_values(forest, ArrayApiShap(forest), rows, pool))
