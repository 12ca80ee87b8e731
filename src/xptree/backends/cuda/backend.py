"""The `Backend` on CUDA kernels. A level takes about 20 launches and three reads of counters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.backends.array_api.bootstrap import draw_counts
from xptree.backends.cuda import binning, node_statistics, partition, roots, search, tree_arrays
from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.compiler.launcher import Kernel, Launcher
from xptree.backends.cuda.limits import SEARCH_MEMORY_FRACTION, count_batch_trees
from xptree.backends.cuda.state import Frontier, Level, Parameters, Split, Splits, Statistics, count_tiles
from xptree.kernels.types import COUNTED_DEPTHS, GrowthParameters, TrainingData, TreeArrays
from xptree.threads import ThreadPool


class SplitLevel(NamedTuple):
    level: Level
    totals: search.SearchTotals
    split_flags: Array
    """0, and then `Splits.is_accepted`."""

    @property
    def split_entry_count(self) -> int:
        return self.totals.split_entry_count


def select_kernels(constants: Mapping[str, Any], has_categories: bool) -> list[Kernel]:
    """Return the kernels that a fit launches."""
    return [
        *search.select_kernels(constants, has_categories),
        *node_statistics.select_kernels(constants),
        *(() if constants["RANDOM"] else binning.KERNELS),
        *roots.KERNELS,
        *partition.KERNELS,
        tree_arrays.write_tree_arrays,
        *[tree_arrays.write_categories] * has_categories,
    ]


def describe_parameters(data: TrainingData, params: GrowthParameters, has_missing: bool) -> Parameters:
    is_regression, label_count = not params.n_classes, max(params.n_classes, 2)
    # Without fractional or large weights, the weight of a live bin is a tight bound on its rows.
    counts_rows = params.min_samples_leaf > 1 or data.weighted or data.max_count > 1
    return Parameters(
        max_depth=params.max_depth,
        min_samples_split=params.min_samples_split,
        min_samples_leaf=params.min_samples_leaf,
        min_weight_fraction_leaf=params.min_weight_fraction_leaf,
        min_impurity_decrease=params.min_impurity_decrease,
        max_purity=params.max_purity,
        min_branch_weight=params.min_branch_weight,
        gain_tolerance=params.gain_tolerance,
        is_shuffled=params.sample_features,
        label_count=label_count,
        sum_count=params.n_sums,
        channel_count=label_count + 2 * is_regression + counts_rows,
        counts_rows=counts_rows,
        side_count=1 + has_missing,
        max_category_count=int(data.n_categories.max()),
    )


class CudaBackend:
    """See `Backend` for the methods, and `limits.supports_fit` for the fits that this can run."""

    _spare_entries: Any
    """The buffer that the next partition writes."""
    _tree_offsets: Array
    """The first node of each tree in the current level, and the end of the last."""

    def __init__(
        self,
        data: TrainingData,
        params: GrowthParameters,
        thread_pool: ThreadPool,
        constants: Mapping[str, Any],
        needs_neighbors: bool,
    ) -> None:
        """If `needs_neighbors`, the caller computes the thresholds from the values adjacent to each split."""
        self.data, self.params, self.thread_pool = data, params, thread_pool
        self.ops = get_array_ops(data.values)
        self._launcher, self._needs_neighbors = Launcher(self.ops, constants), needs_neighbors
        self._launcher.compile_kernels(select_kernels(constants, bool(data.n_categories.any())))
        self._table, has_missing = binning.describe_table(self._launcher, data), True
        if not params.random_splitter:
            self._table, has_missing = binning.encode_table(self._launcher, self._table)
        self._parameters = describe_parameters(data, params, has_missing)
        self._release_batch()

    def make_serial(self) -> "CudaBackend":
        return copy(self)

    def count_batch_trees(self, entry_count: int) -> int:
        return count_batch_trees(self._parameters, self._launcher.constants, self.data, entry_count)

    def draw_counts(self, seeds: NDArray[np.int64], n_draws: int, n_rows: int) -> list[tuple[Array, Array]]:
        return draw_counts(self.ops, seeds, n_draws, n_rows)

    def create_roots(
        self, samples: Sequence[Any], seeds: NDArray[np.int64], draw_count: int | None, sizes: Array = None
    ) -> Frontier:
        self._release_batch()
        launcher, to_device = self._launcher, self.ops.to_device
        frontier = roots.create_roots(
            launcher, self._parameters, self.data.target, samples, to_device(seeds), draw_count, sizes
        )
        self._spare_entries = roots.allocate_second_buffer(launcher, frontier.entries)
        self._tree_offsets = to_device(np.arange(len(seeds) + 1, dtype=np.int32))
        self._search_bytes = int(SEARCH_MEMORY_FRACTION * driver.get_free_bytes(self.ops.device))
        return frontier

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> Frontier:
        return frontier

    def complete_subtrees(self, progress_callback: Callable[[int], None]) -> None:
        """Every node is grown level by level."""

    def compute_node_statistics(self, frontier: Frontier) -> Statistics:
        statistics = node_statistics.compute_node_statistics(
            self._launcher, self._table, self._parameters, frontier
        )
        self._levels.append(
            tree_arrays.StoredLevel(
                node_count=frontier.node_count,
                tree_offsets=self._tree_offsets,
                tree_indices=frontier.tree_indices,
                sizes=frontier.sizes,
                weights=statistics.weights,
                impurities=statistics.impurities,
                values=statistics.values,
            )
        )
        return statistics

    def get_total_impurities(self, statistics: Statistics) -> NDArray[np.float64]:
        return np.asarray(self.ops.to_host(statistics.weights) * self.ops.to_host(statistics.impurities))

    def find_splits(
        self, frontier: Frontier, statistics: Statistics, is_allowed: NDArray[np.bool_] | None
    ) -> SplitLevel:
        allocate, node_count = self._launcher.allocate, frontier.node_count
        if is_allowed is not None:
            statistics = statistics._replace(is_open=statistics.is_open & self.ops.to_device(is_allowed))
        # A leading zero before the first node makes the prefix sums exclusive.
        flags = allocate(np.int32, node_count + 1, zeroed=True)
        splits = Splits(allocate(np.uint64, node_count), allocate(Split, node_count), flags[1:])
        level = Level(self._table, self._parameters, frontier, statistics, splits)
        level_search = search.LevelSearch(self._launcher, level, self.params.max_features, self._search_bytes)
        totals, depth = level_search.find_splits(), min(frontier.depth, COUNTED_DEPTHS - 1)
        self._value_counts[depth] += totals.live_value_count, totals.binned_value_count
        return SplitLevel(level, totals, flags)

    def get_split_nodes(self, splits: SplitLevel) -> NDArray[np.int64]:
        return np.flatnonzero(self.ops.to_host(splits.level.splits.is_accepted))

    def partition_entries(self, frontier: Frontier, splits: SplitLevel) -> Iterator[Frontier]:
        launcher, (level, totals, flags), tree_count = self._launcher, splits, self._tree_offsets.shape[0] - 1
        allocate = launcher.allocate
        state = partition.Partition(
            split_offsets=flags.cumsum(dtype=np.int32),
            totals=allocate(np.uint64, totals.split_count * partition.TOTAL_COLUMNS, zeroed=True),
            conditions=allocate(partition.Condition, totals.split_count),
            category_branches=allocate(np.int32, totals.listed_category_count),
            category_counter=allocate(np.int64, 1, zeroed=True) if totals.listed_category_count else None,
            tree_count=tree_count,
            tree_offsets=self._tree_offsets,
            child_tree_offsets=allocate(np.int32, tree_count + 1),
        )
        depth, entry_count = frontier.depth + 1, totals.split_entry_count
        children = roots.allocate_frontier(
            launcher, depth, 2 * totals.split_count, entry_count, self._spare_entries, frontier.root_weights
        )
        arguments = level, state, children
        launcher.launch_warps(partition.partition_entries, count_tiles(frontier), *arguments)
        launcher.launch(partition.create_children, max(frontier.node_count, tree_count + 1), *arguments)
        self._levels[-1] = self._levels[-1]._replace(
            has_splits=True,
            split_offsets=state.split_offsets,
            conditions=state.conditions,
            category_branches=state.category_branches,
        )
        self._spare_entries, self._tree_offsets = frontier.entries, state.child_tree_offsets
        self._entry_counts.append(entry_count)
        # A suspended generator would otherwise keep this level's arrays until the trees are complete.
        pending = [children]
        del frontier, splits, level, flags, state, children, arguments
        yield pending.pop()

    def pop_element_counts(self) -> NDArray[np.int64]:
        return self._value_counts

    def build_tree_arrays(self) -> TreeArrays:
        levels, entry_counts = self._levels, self._entry_counts
        self._release_batch()
        return tree_arrays.build_tree_arrays(
            self._launcher, levels, entry_counts, self._table.edges, self._needs_neighbors
        )

    def _release_batch(self) -> None:
        self._levels: list[tree_arrays.StoredLevel] = []
        self._entry_counts: list[int] = []
        self._spare_entries = self._tree_offsets = None
        self._search_bytes = 0
        self._value_counts = np.zeros((COUNTED_DEPTHS, 2), np.int64)
