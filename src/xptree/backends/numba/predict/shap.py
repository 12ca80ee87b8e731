"""Compiled TreeSHAP. Every row visits every split, so the rows of a block share all control flow."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.compiler import compile_kernel, inline
from xptree.backends.numba.intrinsics.ndarray_abi import get_array_fields, get_array_handle
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int32s,
    Int64s,
    Struct,
    as_float64s,
    as_int64s,
    define_record_pointer,
    get_address,
    make_pointer_cast,
)
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.predict.shap_steps import (
    BLOCK_ROWS,
    POSTERIORS,
    SHIFTS,
    TILE_ROWS,
    enter_for_block,
    enter_for_row,
    exit_for_block,
    exit_for_row,
    pad_points,
    route_block,
    route_row,
    write_posteriors,
)
from xptree.backends.shap.forest import ShapForest
from xptree.backends.shap.schedule import (
    CATEGORY_SPLIT,
    CONSTANT,
    OUTPUT,
    SPLIT,
    create_schedule,
)
from xptree.backends.shap.splits import POINT_ALIGNMENT
from xptree.threads import ThreadPool

xp: Any = np

MIN_BLOCK_ROWS = 4
"""Fewer rows are faster one at a time."""


class CompiledSchedule(Struct):
    """See `Schedule`."""

    splits: Annotated[Any, define_record_pointer("ShapSplit", SPLIT)]
    outputs: Annotated[Any, define_record_pointer("ShapOutput", OUTPUT)]
    category_splits: Annotated[Any, define_record_pointer("ShapCategorySplit", CATEGORY_SPLIT)]
    codes: Int32s
    branches: Int32s
    features: Int64s
    columns: Int64s
    tree_offsets: Int64s
    point_counts: Int64s
    points: Float64s
    scaled_weights: Float64s
    tree_count: int
    feature_count: int
    point_stride: int
    frame_count: int
    slot_count: int


as_schedule = make_pointer_cast(CompiledSchedule)


def accumulate_shap(address: int, matrix_handle: int, sums_handle: int, workspace: int) -> None:
    """`workspace` holds the values and totals of a block of rows, then the frames, then the slots."""
    schedule = as_schedule(address)
    matrix, sums = get_array_fields(matrix_handle), get_array_fields(sums_handle)
    feature_count, output_count, start = schedule.feature_count, sums.shape[2], 0
    values = as_float64s(workspace + 63 & -64)
    totals = as_int64s(values + feature_count * BLOCK_ROWS)
    frames = as_float64s(totals + feature_count * output_count * BLOCK_ROWS)
    while start < matrix.shape[0]:
        count = min(BLOCK_ROWS, matrix.shape[0] - start)
        width = count + TILE_ROWS - 1 & -TILE_ROWS
        if count < MIN_BLOCK_ROWS:
            count = width = 1
        gather_rows(schedule, matrix, start, count, width, values)
        for index in range(feature_count * output_count * width):
            totals[index] = 0
        for tree in range(schedule.tree_count):
            point_count, buffers = schedule.point_counts[tree], (values, totals, frames)
            # Each call is compiled for what is known about its arguments.
            if width > 1:
                visit_splits(schedule, tree, buffers, output_count, point_count, width)
            elif point_count <= POINT_ALIGNMENT:
                visit_splits(schedule, tree, buffers, output_count, POINT_ALIGNMENT, 1)
            elif point_count <= 2 * POINT_ALIGNMENT:
                visit_splits(schedule, tree, buffers, output_count, 2 * POINT_ALIGNMENT, 1)
            elif point_count <= 3 * POINT_ALIGNMENT:
                visit_splits(schedule, tree, buffers, output_count, 3 * POINT_ALIGNMENT, 1)
            else:
                visit_splits(schedule, tree, buffers, output_count, point_count, 1)
        scatter_totals(schedule, sums, start, count, width, totals)
        start += count


def gather_rows(schedule: Any, matrix: Any, start: int, count: int, width: int, values: Float64s) -> None:
    """Fill the (features, width) `values`. The lanes from `count` on repeat the last row."""
    features, stride = schedule.features, matrix.strides[1]
    for lane in range(width):
        row = matrix.data + (start + min(lane, count - 1)) * matrix.strides[0]
        for index in range(schedule.feature_count):
            values[index * width + lane] = as_float64s(row + features[index] * stride)[0]


def scatter_totals(schedule: Any, sums: Any, start: int, count: int, width: int, totals: Int64s) -> None:
    """Add the (features, outputs, width) `totals` to `count` rows of `sums`."""
    output_count, row_size = sums.shape[2], sums.shape[1] * sums.shape[2]
    for index in range(schedule.feature_count):
        targets = as_int64s(sums.data) + (start * row_size + schedule.columns[index] * output_count)
        for output in range(output_count):
            source, target = totals + (index * output_count + output) * width, targets + output
            for lane in range(count):
                target[lane * row_size] = xp.add(target[lane * row_size], source[lane])


@inline
def visit_splits(
    schedule: Any, tree: int, buffers: Any, output_count: int, point_count: int, width: int
) -> None:
    """The (slots, outputs, `size`) expectations follow the frames. They start at the slot `CONSTANT`."""
    (values, totals, frames), splits, outputs = buffers, schedule.splits, schedule.outputs
    rule_offset, padded_count = tree * schedule.point_stride, pad_points(point_count)
    points, weights = schedule.points + rule_offset, schedule.scaled_weights + rule_offset
    size = padded_count if width == 1 else point_count * width
    frame_size, stride = POSTERIORS + 2 * padded_count + size, output_count * size
    slots = frames + (schedule.frame_count * frame_size + stride)
    for index in range(frame_size):
        frames[index] = not SHIFTS <= index < POSTERIORS
    for index in range(stride if width == 1 else 0):
        slots[CONSTANT * stride + index] = 0.0
    for index in range(schedule.tree_offsets[tree], schedule.tree_offsets[tree + 1]):
        split = splits[index]
        frame, previous_sides = frames + split.depth * frame_size, frames + split.previous_depth * frame_size
        write_posteriors(split.cover, points, weights, frame, padded_count)
        if width == 1:
            route_row(schedule, split, values[split.feature], previous_sides[0], frame)
            enter_for_row(split, frame + -frame_size, frame, padded_count)
        else:
            route_block(schedule, split, values + split.feature * width, previous_sides, frame, width)
            enter_for_block(split, frame + -frame_size, frame, point_count, width)
        for _ in range(split.depth + 1 - split[1].depth):
            own_totals, slot = totals + split.feature * output_count * width, split.slot
            for position in range(split.first_output, split[1].first_output):
                output = outputs[position]
                own_slots, total = slots + output.index * size, own_totals + output.index * width
                left, right = own_slots + output.left_slot * stride, own_slots + output.right_slot * stride
                arrays = left, right, own_slots + slot * stride
                if width == 1:
                    exit_for_row(split.fraction, output, frame, point_count, arrays, total)
                else:
                    exit_for_block(split.fraction, output, frame, point_count, arrays, total, width)
            split, frame = splits[split.parent], frame + -frame_size


class NumbaShap:
    """See `ArrayApiShap`."""

    def __init__(self, forest: ShapForest) -> None:
        self._forest = forest
        self._schedules: dict[slice, StructBuffer] = {}

    def load_group(self, X: NDArray[Any], group: slice) -> StructBuffer:
        if group not in self._schedules:
            fields = create_schedule(self._forest.convert_group(group))._asdict()
            self._schedules[group] = StructBuffer(CompiledSchedule, **fields)
        return self._schedules[group]

    def accumulate(self, X: NDArray[Any], group: slice, sums: NDArray[Any], thread_pool: ThreadPool) -> None:
        kernel, schedule = compile_kernel(accumulate_shap), self.load_group(X, group)
        sizes, output_count = schedule.fields, sums.shape[2]
        size = sizes.point_stride * (BLOCK_ROWS if len(X) >= MIN_BLOCK_ROWS else 1)
        workspace = np.empty(
            (sizes.feature_count * (1 + output_count) + 1) * BLOCK_ROWS
            + sizes.frame_count * (POSTERIORS + 2 * sizes.point_stride + size)
            + (1 + sizes.slot_count) * output_count * size
        )
        kernel(schedule.address, get_array_handle(X), get_array_handle(sums), get_address(workspace))
