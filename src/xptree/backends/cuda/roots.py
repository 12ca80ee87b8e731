"""The root of each tree, with the entries of its sample or of its bootstrap draw from that sample."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.backends.cuda.compiler.intrinsics import ballot, count_bits, divide, jit, minimum, shuffle
from xptree.backends.cuda.compiler.launcher import Launcher, rawkernel
from xptree.backends.cuda.compiler.types import Boolean, Float64Array, Int32, Int32Array, Int64Array
from xptree.backends.cuda.specialization import REGRESSION, WEIGHTED
from xptree.backends.cuda.state import TILE_SIZE, Entries, Frontier, Parameters, Tile, count_label_bits
from xptree.backends.cuda.warp import (
    count_lower_lanes,
    get_lane,
    get_thread_index,
    get_warp_index,
    pack_words,
    sum_lanes,
)
from xptree.kernels.rng import draw_bootstrap_row
from xptree.kernels.types import Entries as SampleArrays


class SharedSample(NamedTuple):
    """The sample of `tree_count` consecutive trees."""

    first_tree: Int32
    tree_count: Int32
    size: Int32
    rows: Int32Array
    has_counts: Boolean
    counts: Int32Array
    weights: Float64Array
    is_bootstrapped: Boolean
    draw_counts: Int32Array
    """(trees, `size`): how often each tree drew each row."""

    def get_draw_count(self, tree_offset: Any, index: Any) -> Any:
        if index >= self.size:
            return 0
        return self.draw_counts[np.int64(tree_offset) * self.size + index] if self.is_bootstrapped else 1


@rawkernel(256)
def draw_bootstrap(sample: SharedSample, seeds: Int64Array, draw_count: Int32) -> None:
    tree_offset = divide(get_thread_index(), draw_count)
    if tree_offset < sample.tree_count:
        draw_index = get_thread_index() - tree_offset * draw_count
        index = draw_bootstrap_row(seeds[sample.first_tree + tree_offset], draw_index, np.int64(sample.size))
        jit.atomic_add(sample.draw_counts, tree_offset * sample.size + index, 1)


@rawkernel(256, min_blocks=1)
def write_root_entries(frontier: Frontier, sample: SharedSample, labels: Int32Array, capacity: Int32) -> None:
    """A warp appends the drawn rows of one tile to its tree's range of `capacity` entries."""
    tiles_per_tree = divide(sample.size + TILE_SIZE - 1, TILE_SIZE)
    tree_offset = divide(get_warp_index(), tiles_per_tree)
    if tree_offset >= sample.tree_count:
        return
    start = (get_warp_index() - tree_offset * tiles_per_tree) * TILE_SIZE
    stop = minimum(start + TILE_SIZE, sample.size)
    drawn_count = np.int32(0)
    for index in range(start + get_lane(), stop, 32):
        drawn_count += np.int32(sample.get_draw_count(tree_offset, index) > 0)
    drawn_count = sum_lanes(drawn_count)
    tree_index = sample.first_tree + tree_offset
    destination = tree_index * capacity
    if get_lane() == 0:
        previous_count = jit.atomic_add(frontier.sizes, tree_index, drawn_count)
        # Without a bootstrap, the entries keep the order of the sample.
        destination += previous_count if sample.is_bootstrapped else np.int32(start)
    destination = shuffle(destination, 0)
    entries = frontier.entries
    for chunk_start in range(start, stop, 32):
        index = chunk_start + get_lane()
        count = sample.get_draw_count(tree_offset, index)
        drawn_lanes = ballot(count > 0)
        if count > 0:
            row = sample.rows[index]
            if sample.has_counts:
                count *= sample.counts[index]
            tag = np.uint32(count) << entries.label_bits
            if not REGRESSION:
                tag |= np.uint32(labels[row])
            entry_index = destination + count_lower_lanes(drawn_lanes)
            entries.packed[entry_index] = pack_words(tag, row)
            if WEIGHTED:
                entries.sample_weights[entry_index] = sample.weights[index]
        destination += count_bits(drawn_lanes)


@rawkernel(32)
def write_root_nodes(frontier: Frontier, starts: Int32Array) -> None:
    tree = np.int32(get_thread_index())
    if tree < frontier.node_count:
        frontier.store_node(tree, starts[tree], frontier.sizes[tree], frontier.seeds[tree], tree)


KERNELS = draw_bootstrap, write_root_entries, write_root_nodes


def allocate_entries(launcher: Launcher, parameters: Parameters, capacity: int) -> Entries:
    is_weighted, is_regression = launcher.constants["WEIGHTED"], launcher.constants["REGRESSION"]
    return Entries(
        packed=launcher.allocate(np.uint64, capacity),
        label_bits=count_label_bits(parameters.label_count),
        sample_weights=launcher.allocate(np.float64, capacity) if is_weighted else None,
        weights=launcher.allocate(np.int64, capacity) if is_weighted else None,
        target_sums=launcher.allocate(np.int64, capacity) if is_regression else None,
        category_branches=launcher.allocate(np.int32, capacity) if parameters.max_category_count else None,
    )


def allocate_second_buffer(launcher: Launcher, entries: Entries) -> Entries:
    """Return the target of a partition. The arrays that every level recomputes are shared."""
    capacity = entries.packed.shape[0]
    sample_weights = None if entries.sample_weights is None else launcher.allocate(np.float64, capacity)
    return entries._replace(packed=launcher.allocate(np.uint64, capacity), sample_weights=sample_weights)


def allocate_frontier(
    launcher: Launcher, depth: int, node_count: int, entry_count: int, entries: Entries, root_weights: Array
) -> Frontier:
    return launcher.allocate_record(
        Frontier,
        node_count,
        depth=depth,
        node_count=node_count,
        entry_count=entry_count,
        entries=entries,
        sizes=launcher.allocate(np.int32, node_count, zeroed=depth == 0),
        root_weights=root_weights,
        extra_tiles=launcher.allocate(Tile, entry_count // TILE_SIZE),
        extra_tile_counter=launcher.allocate(np.int64, 1, zeroed=True),
    )


def create_roots(
    launcher: Launcher,
    parameters: Parameters,
    labels: Array,
    samples: Sequence[SampleArrays],
    seeds: Array,
    draw_count: int | None,
    sizes: Array | None,
) -> Frontier:
    """See `Backend.create_roots`."""
    tree_count, max_size = seeds.shape[0], max(sample.rows.shape[0] for sample in samples)
    capacity, range_count = min(max_size, draw_count or max_size), tree_count if sizes is None else 1
    trees_per_sample, ops = range_count // len(samples), get_array_ops(seeds)
    entries = allocate_entries(launcher, parameters, range_count * capacity)
    root_weights = launcher.allocate(np.float64, tree_count)
    frontier = allocate_frontier(launcher, 0, tree_count, range_count * capacity, entries, root_weights)
    frontier = frontier._replace(seeds=seeds)
    for index, (rows, counts, weights) in enumerate(samples):
        size = rows.shape[0]
        counter_count = trees_per_sample * size
        sample = SharedSample(
            first_tree=index * trees_per_sample,
            tree_count=trees_per_sample,
            size=size,
            rows=rows,
            has_counts=counts is not None,
            counts=counts,
            weights=weights,
            is_bootstrapped=draw_count is not None,
            draw_counts=launcher.allocate(np.int32, counter_count, zeroed=True) if draw_count else None,
        )
        if draw_count:
            launcher.launch(draw_bootstrap, trees_per_sample * draw_count, sample, seeds, draw_count)
        tile_count = trees_per_sample * -(-size // TILE_SIZE)
        launcher.launch_warps(write_root_entries, tile_count, frontier, sample, labels, capacity)
    starts = ops.arange(tree_count) * capacity if sizes is None else ops.compute_offsets(sizes)[:-1]
    if sizes is not None:
        frontier = frontier._replace(sizes=ops.xp.astype(sizes, ops.xp.int32))
    launcher.launch(write_root_nodes, tree_count, frontier, ops.xp.astype(starts, ops.xp.int32))
    return frontier
