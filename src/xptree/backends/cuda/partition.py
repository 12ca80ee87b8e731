"""Applying the splits of a level: moving the entries, creating the children and recording the conditions.

Left entries fill their parent's range upward and right entries downward. Sums are integers, so the order of
the entries within a node does not affect the model.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from xptree.backends.cuda.binning import find_edge_bin
from xptree.backends.cuda.compiler.intrinsics import ballot, count_bits, jit, maximum, shuffle
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Float64, Int32, Int32Array, Int64Array, Pointer, Uint64Array
from xptree.backends.cuda.matrix import get_infinity, get_nan
from xptree.backends.cuda.sorting import count_keys_below
from xptree.backends.cuda.specialization import RANDOM, WEIGHTED
from xptree.backends.cuda.state import Frontier, Level, Split, Table
from xptree.backends.cuda.warp import (
    add_atomically,
    count_lower_lanes,
    get_lane,
    get_thread_index,
    maximize_lanes,
    pack_words,
    sum_lanes,
)
from xptree.kernels.rng import splitmix64

LEFT_COUNT, RIGHT_COUNT, LEFT_NEIGHBOR, RIGHT_NEIGHBOR, TOTAL_COLUMNS = range(5)
"""The columns of `Partition.totals`. A neighbor is ``code << 32 | row``, inverted on the right."""


class Condition(NamedTuple):
    """The split of an inner node."""

    feature: Int32
    missing_branch: Int32
    category_count: Int32
    first_category: Int32
    left_value: Float64
    """The training values adjacent to a numeric split, as in `Nodes.records`."""
    right_value: Float64


class Partition(NamedTuple):
    split_offsets: Int32Array
    """The number of splits before each node, and after the last."""
    totals: Uint64Array
    """(splits, `TOTAL_COLUMNS`), zeroed."""
    conditions: Annotated[Any, Pointer(Condition)]
    category_branches: Int32Array
    category_counter: Int64Array
    tree_count: Int32
    tree_offsets: Int32Array
    """The first node of each tree in the level, and the end of the last."""
    child_tree_offsets: Int32Array


def find_category_branch(level: Level, split: Split, node_start: Any, category: Any) -> Any:
    branches = level.frontier.entries.category_branches + node_start
    return branches[count_keys_below(branches, split.category_count, category << 1)] & 1


@rawkernel(256)
def partition_entries(level: Level, partition: Partition, children: Frontier) -> None:
    """A warp moves one tile. Each lane stores the branches of its entries as the bits of one word."""
    tile = level.frontier.get_tile()
    if (tile.start == tile.stop) | (level.splits.is_accepted[tile.node_index] == 0):
        return
    table = level.table
    entries = level.frontier.entries
    split = level.splits.records[tile.node_index]
    node_start = level.frontier.starts[tile.node_index]
    right_bits = np.int32(0)
    left_neighbor = np.uint64(0)
    right_neighbor = np.uint64(0)
    for index in range(tile.start + get_lane(), tile.stop, 32):
        row = entries.get_row(index)
        if RANDOM:
            value = table.matrix.read_value(row, split.feature)
            is_missing = value != value
            code = np.int32(value) if (split.category_count > 0) & (value == value) else 0
            branch = np.int32(value > split.random_threshold)
        else:
            code = table.read_code(row, split.feature)
            is_missing = code == table.missing_code
            branch = np.int32(code > split.max_left_code)
            neighbor = pack_words(code, row)
            if branch == 0:
                left_neighbor = maximum(left_neighbor, neighbor)
            elif not is_missing:
                right_neighbor = maximum(right_neighbor, ~neighbor)
        if is_missing:
            branch = split.missing_branch
        elif split.category_count > 0:
            branch = find_category_branch(level, split, node_start, code)
        right_bits |= branch << ((index - tile.start) >> 5)

    right_count = sum_lanes(count_bits(right_bits))
    left_count = tile.stop - tile.start - right_count
    totals = partition.totals + np.int64(partition.split_offsets[tile.node_index]) * TOTAL_COLUMNS
    if not RANDOM:
        left_neighbor = maximize_lanes(left_neighbor)
        right_neighbor = maximize_lanes(right_neighbor)
        if get_lane() < 2:
            lane_neighbor = right_neighbor if get_lane() == 1 else left_neighbor
            jit.atomic_max(totals, LEFT_NEIGHBOR + get_lane(), lane_neighbor)
    earlier_count = np.int32(0)
    if get_lane() < 2:
        count = np.uint64(right_count if get_lane() == 1 else left_count)
        earlier_count = np.int32(jit.atomic_add(totals, LEFT_COUNT + get_lane(), count))
    left_cursor = node_start + shuffle(earlier_count, 0)
    node_stop = node_start + level.frontier.sizes[tile.node_index]
    right_cursor = node_stop - shuffle(earlier_count, 1) - right_count

    for chunk_start in range(tile.start, tile.stop, 32):
        index = chunk_start + get_lane()
        is_right = (right_bits & 1) != 0
        right_bits >>= 1
        right_lanes = ballot(is_right)
        if index < tile.stop:
            right_offset = count_lower_lanes(right_lanes)
            destination = right_cursor + right_offset if is_right else left_cursor + get_lane() - right_offset
            children.entries.packed[destination] = entries.packed[index]
            if WEIGHTED:
                children.entries.sample_weights[destination] = entries.sample_weights[index]
        right_cursor += count_bits(right_lanes)
        left_cursor += 32 - count_bits(right_lanes)


def read_neighbor(table: Table, neighbor: Any, feature: Any) -> Any:
    """Return the value of the row in the low word of `neighbor`, or under ``"hist"`` the index of its bin."""
    value = table.matrix.read_value(np.int32(neighbor), feature)
    return np.float64(find_edge_bin(table.edges, feature, value)) if table.edges.is_used else value


def describe_condition(level: Level, partition: Partition, node_index: Any, totals: Any) -> Any:
    split = level.splits.records[node_index]
    first_category = np.int32(0)
    left_value = get_nan()
    right_value = get_nan()
    if split.category_count > 0:
        first_category = np.int32(add_atomically(partition.category_counter, 0, split.category_count))
        branches = level.frontier.entries.category_branches + level.frontier.starts[node_index]
        for index in range(split.category_count):
            partition.category_branches[first_category + index] = branches[index]
    elif RANDOM:
        left_value = split.random_threshold
        if left_value < get_infinity():
            right_value = left_value
    else:
        left_value = read_neighbor(level.table, totals[LEFT_NEIGHBOR], split.feature)
        if totals[RIGHT_NEIGHBOR] != 0:
            right_value = read_neighbor(level.table, ~totals[RIGHT_NEIGHBOR], split.feature)
    return Condition(
        split.feature, split.missing_branch, split.category_count, first_category, left_value, right_value
    )


@rawkernel(128)
def create_children(level: Level, partition: Partition, children: Frontier) -> None:
    frontier = level.frontier
    node_index = np.int32(get_thread_index())
    if node_index <= partition.tree_count:
        first_node = partition.tree_offsets[node_index]
        partition.child_tree_offsets[node_index] = 2 * partition.split_offsets[first_node]
    if node_index >= frontier.node_count:
        return
    if level.splits.is_accepted[node_index] == 0:
        return
    split_index = partition.split_offsets[node_index]
    totals = partition.totals + np.int64(split_index) * TOTAL_COLUMNS
    partition.conditions[split_index] = describe_condition(level, partition, node_index, totals)
    start = frontier.starts[node_index]
    for branch in range(2):
        size = np.int32(totals[LEFT_COUNT + branch])
        seed = splitmix64(frontier.seeds[node_index], np.int64(branch))
        children.store_node(2 * split_index + branch, start, size, seed, frontier.tree_indices[node_index])
        start += size


KERNELS = partition_entries, create_children
