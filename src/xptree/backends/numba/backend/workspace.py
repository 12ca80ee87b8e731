"""One thread's `ThreadState`: the allocation of its buffers, and its calls into compiled code."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from xptree.backends.numba.backend import tasks
from xptree.backends.numba.backend.subtrees import FULL
from xptree.backends.numba.binned_data import PADDING, BinnedData
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import get_address
from xptree.backends.numba.intrinsics.simd_compress import has_fast_compress, has_shuffle_compress
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.many_classes import MIN_SCREENED_CLASSES
from xptree.backends.numba.node_search import L1_SUMS, MAX_ROOT_HISTOGRAMS
from xptree.backends.numba.partition import PARTITION_BYTES_PER_ENTRY
from xptree.backends.numba.random_split import CANDIDATE_BUFFER_SIZE
from xptree.backends.numba.refine import MAX_REFINEMENT_DEPTH
from xptree.backends.numba.row_blocks import CODE_BYTES
from xptree.backends.numba.small_nodes.buffers import allocate_small_nodes
from xptree.backends.numba.state.data import Block
from xptree.backends.numba.state.search import NO_PROXY, Histogram, OutputStats
from xptree.backends.numba.state.thread import Job, PendingNode, ThreadState
from xptree.kernels.constraints import MAX_SUBSET_CATEGORIES
from xptree.kernels.criteria import CRITERIA
from xptree.kernels.nodes import NODE, Nodes
from xptree.kernels.types import Entries, Frontier
from xptree.ranges import compute_offsets

LARGE_TABLE_ROWS = 500_000
MAX_BINS = 2048
ARENA_BYTES = 5 << 20
"""For a subtree's blocks; about a core's share of the last-level cache."""
MAX_EXCLUSIVE_BYTES = 5 << 19
"""The largest exclusive block, which with its descendants' blocks fills the arena."""
TREE_SCALE, FOREST_SCALE = 3, 6
"""A node that is not compacted reads every cache line of a large table. A forest does so once per tree."""
MOVED_BYTES_PER_GATHER = 24
"""Moving this many bytes of a row costs as much as gathering one of its codes; half as many on AVX2."""
MAX_BLOCKS = 33
"""Each block is at most half of the previous one."""
KEPT_BINS, KEPT_SUMS = 3 << 19, 1 << 17
"""The capacities for the root histograms that are kept from the scan for refinement."""


def _get_buffer_scale(binned: BinnedData) -> int:
    """Buffers grow with a large table, whose subtrees would otherwise read it sparsely to a greater depth."""
    return max(binned.codes.nbytes // (10 * ARENA_BYTES), 1)


def compile_task_kernel(criterion: str, random: bool, multi_output: bool, sparse: bool) -> Any:
    flags: dict[str, Any] = {"RANDOM": random, "MULTI_OUTPUT": multi_output, "SPARSE": sparse}
    return compile_kernel(tasks.run_task, **flags, **CRITERIA[criterion])


def create_job(frontier: Frontier, features: Any = None, **fields: Any) -> StructBuffer:
    """`features` has the shape (nodes, drawn features), and may be a broadcast row."""
    rows, counts, weights = frontier.entries
    job = StructBuffer(Job, rows=rows, counts=counts, weights=weights, **fields)
    sizes, depths, seeds, root_weights = map(np.ascontiguousarray, frontier[1:])
    job.set(offsets=compute_offsets(sizes), depths=depths, seeds=seeds, root_weights=root_weights)
    if features is not None:
        n_features, is_broadcast = features.shape[1], features.strides[0] == 0
        # The random splitter loads a full vector of features, also at the end of the last row.
        job.set(features=np.append(features[0] if is_broadcast else features, np.zeros(LANES, np.int32)))
        job.set(n_features=n_features, feature_step=0 if is_broadcast else n_features)
    return job


class Workspace(StructBuffer):
    can_reuse_results = False
    """Whether the last results are no longer referenced, so that the next task may overwrite them."""

    def __init__(self, binned: BinnedData, entries: Entries, element_counts: Any) -> None:
        """Every frontier must have counts and weights exactly if `entries` has them."""
        super().__init__(ThreadState, params=binned.c_params, matrix=binned.matrix, features=binned.features)
        params, data = binned.params, binned.data
        n, n_features = binned.n_rows + 5 * PADDING, binned.n_features
        self._binned, self.releases_pages = binned, binned.n_rows > LARGE_TABLE_ROWS
        self._kernel = compile_task_kernel(
            params.criterion, params.random_splitter, bool(params.n_classes_per_output), bool(binned.sparse)
        )
        is_absolute = CRITERIA[params.criterion]["ABSOLUTE"]
        self.set(
            feature_order=np.concatenate([binned.feature_indices, np.zeros(LANES, np.int32)]),
            n_features=len(binned.feature_indices),
            n_sums=params.n_sums,
            max_categories=binned.max_categories,
            is_monotonic=data.directions is not None,
            counts_rows=params.min_samples_leaf > 1 or is_absolute,
            constant_until=np.zeros(n_features, np.int64),
            element_counts=element_counts,
        )
        self.allocate(n, "scratch", "branches", is_filled=False)
        self.allocate(n, "keys", "temp_keys", is_filled=False, embedded="sort")
        self.allocate(n, "entry_by_position", is_filled=False, embedded="node")
        self.allocate(n_features + LANES, "swaps", embedded="subtree")
        self._positions = self.allocate_bytes(4 * n).view(np.int32)
        self._pending = self.allocate_bytes(n * PendingNode.dtype.itemsize, False).view(PendingNode.dtype)
        self.set("subtree", positions=self._positions, pending=self._pending)
        self.fields.subtree.elements_per_row = binned.estimate_elements(params.max_features)
        self._allocate_statistics(entries, n, is_absolute)
        n_drawn = min(params.max_features, n_features)
        if binned.sparse:
            self._allocate_sparse(binned.sparse, n)
        elif params.random_splitter:
            self._allocate_random(-(-n_drawn // LANES), n)
        self._allocate_histograms(sum(max(width, 2) for width in params.sum_widths) + 2)
        moved_bytes = MOVED_BYTES_PER_GATHER // (2 if has_shuffle_compress() else 1)
        is_narrow = CODE_BYTES * n_features <= moved_bytes * (n_drawn + 2)
        self._allocate_blocks(entries, is_narrow)
        allocate_small_nodes(self, binned, entries.weights is not None, is_narrow)

    def _allocate_statistics(self, entries: Entries, n: int, is_absolute: bool) -> None:
        if entries.counts is not None:
            self.allocate(n, "counts", embedded="stats")
            self.fields.stats.weights = self.fields.stats.counts
        if entries.weights is not None:
            self.allocate(n, "unit_weights", "weights", embedded="stats")
        widths = self._binned.params.sum_widths
        outputs = (OutputStats.ctypes_type * len(widths))()
        for index, (output, start) in enumerate(zip(outputs, accumulate(widths, initial=0), strict=False)):
            output.index, output.first_sum = index, start
            output.n_sums, output.target_scale = widths[index], 1.0
            output.classes, output.values = self.reserve(2 * n), self.reserve(8 * n)
            if is_absolute:
                output.ranks, output.distinct_targets = self.reserve(4 * n), self.reserve(8 * n)
        self.set("stats", outputs=outputs, n_outputs=len(widths))
        if is_absolute or widths[0] >= MIN_SCREENED_CLASSES:
            self.allocate(3 * n, "entries", is_filled=False, embedded="sort")
            self.allocate(3 * n, "gains", "sums", is_filled=False, embedded="prefix")
            self.allocate(n, "right_losses", "right_medians", is_filled=False, embedded="prefix")

    def _allocate_random(self, n_groups: int, n: int) -> None:
        self.allocate(LANES * n, "codes", embedded="random")
        self.allocate(3 * LANES, "ranges", embedded="random")
        self.allocate(CANDIDATE_BUFFER_SIZE * n_groups, "candidates", embedded="random")
        self.allocate(n_groups * n, "masks", embedded="random")

    def _allocate_sparse(self, matrix: StructBuffer, n: int) -> None:
        n_features = self._binned.n_features
        self.set("sparse", matrix=matrix, cursors=np.zeros(n_features, np.int64))
        self.set("sparse", entry_by_row=np.zeros(n, np.int32), rank_by_feature=np.zeros(n_features, np.int32))
        self.allocate(n_features + 1, "ranks", "ends", embedded="sparse")
        self.allocate(matrix.fields.n_stored + 1, "entries", "value_indices", embedded="sparse")
        self.allocate(n, "feature_entries", "entry_values", "entry_codes", embedded="sparse")

    def _allocate_histograms(self, n_channels: int) -> None:
        binned, n_features, n_sums = self._binned, self._binned.n_features, 2 * n_channels * LANES
        n, n_categories = binned.n_rows + 2 * PADDING, binned.max_categories + PADDING
        max_bins = self.fields.max_bins = min(MAX_BINS, max(1 << ((1 << 17) // n_channels).bit_length(), 64))
        n_bins = max(max_bins, min(n_categories, n), 1 << MAX_SUBSET_CATEGORIES) + PADDING
        self.allocate(n_sums, "totals", embedded="stats")
        self.allocate(n_sums, "non_missing", "missing", "running_sums", "left_sums", embedded="scan")
        self.allocate(n_bins, "gains", "left_weights", embedded="scan")
        self.allocate(n_bins, "bin_ends", embedded="sort")
        self.allocate(n_categories, "child_ends")
        self.allocate(n_categories, "present", "bins", "order", embedded="categorical")
        self.allocate(n_channels * n_categories, "sum_buffer", embedded="categorical")
        self.set("categorical", lookup=np.zeros(n_categories, np.int32))

        allocate = partial(self.allocate, embedded="histograms")
        bin_capacity = max(n, min(KEPT_BINS * _get_buffer_scale(binned), n * n_features))
        sum_capacity = min(KEPT_SUMS, n_channels * (max_bins + PADDING) * n_features) + n_channels * n_bins
        self.set("histograms", bin_capacity=bin_capacity, sum_capacity=sum_capacity)
        allocate(max(bin_capacity, PARTITION_BYTES_PER_ENTRY * n // 2 + 2 * PADDING), "bin_buffer")
        allocate(sum_capacity, "sum_buffer", "bound_buffer")
        allocate(max(L1_SUMS, 4 * (max_bins + PADDING)), "pairs")
        allocate(n_features + LANES, "max_bounds", "root_indices")
        allocate(LANES, "selected")
        nested = (Histogram.ctypes_type * (MAX_REFINEMENT_DEPTH + 1))()
        self._zeros = np.zeros(n_channels, np.int64)
        for depth, histogram in enumerate(nested):
            histogram.proxy_entry = NO_PROXY
            histogram.entries = self.reserve(4 * n, is_filled=False) if depth else 0
            histogram.base_sums = self.reserve(8 * n_channels) if depth else get_address(self._zeros)
            histogram.bins, histogram.bounds = self.reserve(2 * n, is_filled=False), self.reserve(8 * n_bins)
            histogram.sums = self.reserve(8 * n_channels * n_bins, is_filled=False)
        roots = np.zeros(min(MAX_ROOT_HISTOGRAMS, n_features), Histogram.dtype)
        roots["base_sums"], roots["bounds"] = nested[0].base_sums, nested[0].bounds
        roots["proxy_sums"] = self.reserve(8 * n_channels)
        self.set("histograms", nested=nested, roots=roots)

    def _allocate_blocks(self, entries: Entries, is_narrow: bool) -> None:
        binned, params, n_rows = self._binned, self._binned.params, self._binned.n_rows
        self._counts = None if entries.counts is None else np.empty(n_rows, np.int32)
        self._weights = None if entries.weights is None else np.empty(n_rows)
        counts, weights, target = map(get_address, (self._counts, self._weights, binned.target))
        stack, codes = (Block.ctypes_type * MAX_BLOCKS)(), get_address(binned.codes)
        stack[0] = Block.ctypes_type(codes, binned.stride, n_rows, 0, counts, weights, target, target)
        target_bytes = 0 if params.n_classes_per_output else binned.target.itemsize
        row_bytes = CODE_BYTES * binned.n_features + 4 + 4 * bool(counts) + 8 * bool(weights) + target_bytes
        tree_scale = min(binned.codes.nbytes // (3 * ARENA_BYTES) + 1, TREE_SCALE)
        scale = max(_get_buffer_scale(binned), FOREST_SCALE if binned.is_forest else tree_scale)
        arena_bytes = 0 if binned.sparse else ARENA_BYTES * scale
        if is_narrow and has_fast_compress() and not (params.multiway or params.n_classes_per_output):
            max_rows = min(MAX_EXCLUSIVE_BYTES * scale // row_bytes, n_rows)
            arena_bytes = min(arena_bytes, (2 * n_rows + 2048) * row_bytes)
            self.set("blocks", max_exclusive_rows=max_rows, identity=np.arange(max_rows, dtype=np.int32))
        else:
            arena_bytes = min(arena_bytes, (n_rows + 1024) * row_bytes // 2)
        self.set("blocks", stack=stack, arena_bytes=arena_bytes, row_bytes=row_bytes)
        self.set("blocks", row_major_codes=binned.row_major_codes)
        self.allocate(arena_bytes + 8 * PADDING, "arena", embedded="blocks")

    def _set_result_buffers(self, buffers: Nodes) -> None:
        self._buffers, (nodes, sums, categories) = buffers, buffers
        self.set("results", nodes=nodes, sums=sums, node_capacity=len(nodes))
        self.set("results", categories=categories, category_capacity=len(categories))

    def start_task(self, job: StructBuffer, nodes: slice, ranks: slice | None, capacity: int = 0) -> None:
        """Select the job's `nodes` and feature `ranks` (None for all), with results for `capacity` nodes."""
        task, results = self.fields.task, self.fields.results
        self.set("task", job=job, next_node=nodes.start, stop_node=nodes.stop)
        task.first_rank, task.stop_rank = (ranks.start, ranks.stop) if ranks else (0, job.fields.n_features)
        results.n_nodes = results.n_categories = 0
        if not (self.can_reuse_results and results.nodes):
            n = max(capacity, 64)
            sums, categories = np.empty((n, self.fields.n_sums), np.int64), np.empty((64, 2), np.int32)
            self._set_result_buffers(Nodes(np.empty(n, NODE), sums, categories))
        self.can_reuse_results = False

    def run_task(self, task: int) -> int:
        """Return the status. Unless it is `DONE`, the next call resumes the task."""
        self.fields.scan.is_scoring, results = task == tasks.SCORE, self.fields.results
        while (status := self._kernel(self.address, task)) == FULL:
            nodes, sums, categories = self._buffers
            nodes = _grow_buffer(nodes, results.n_nodes, results.n_required_nodes)
            sums = _grow_buffer(sums, results.n_nodes, results.n_required_nodes)
            categories = _grow_buffer(categories, results.n_categories, results.n_required_categories)
            self._set_result_buffers(Nodes(nodes, sums, categories))
        return int(status)

    def get_results(self) -> Nodes:
        (records, sums, categories), results = self._buffers, self.fields.results
        return Nodes(records[: results.n_nodes], sums[: results.n_nodes], categories[: results.n_categories])

    def take_results(self) -> Nodes:
        """Return the results, as copies if they fill little of their buffers, which are then reused."""
        self.can_reuse_results = 4 * self.fields.results.n_nodes < self.fields.results.node_capacity
        return Nodes(*map(np.copy, self.get_results())) if self.can_reuse_results else self.get_results()

    def donate_node(self) -> tuple[int, Frontier]:
        """Replace the shallowest pending node by a leaf, and return its result index and its frontier."""
        pending = self._pending[self.fields.subtree.first_pending]
        index, start, size = (int(pending[name]) for name in ("index", "start", "size"))
        self.run_task(tasks.DONATE)
        leaf, rows = Nodes.create_leaves(1, self.fields.n_sums), self._positions[start : start + size].copy()
        self._buffers.records[index], self._buffers.sums[index] = leaf.records[0], leaf.sums[0]
        counts, weights = (None if field is None else field[rows] for field in (self._counts, self._weights))
        fields = [size], [pending["depth"]], [pending["seed"]], [self.fields.node.root_weight]
        return index, Frontier(Entries(rows, counts, weights), *map(np.array, fields))


def _grow_buffer(buffer: Any, n_used: int, n_required: int) -> Any:
    """Return `buffer` if it has `n_required` free rows, and else a larger copy."""
    if n_used + n_required <= len(buffer):
        return buffer
    grown = np.empty((4 * n_used + n_required, *buffer.shape[1:]), buffer.dtype)
    grown[:n_used].view(np.uint8)[:] = buffer[:n_used].view(np.uint8)
    return grown
