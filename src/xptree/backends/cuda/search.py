"""The host side of the split search: it reads counters, allocates memory and launches the kernels.

A *round* searches the next `max_features` ranks of every node that has no split yet. A round is divided into
*waves* of ranks if its bins do not fit in memory together.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda import (
    best_split,
    categorical,
    histogram,
    planning,
    random_split,
    refine,
    scan,
    small_nodes,
)
from xptree.backends.cuda.bins import LiveBins, Pair, Plan, Wave
from xptree.backends.cuda.compiler.launcher import MAX_SHARED_BYTES, Kernel, Launcher
from xptree.backends.cuda.gains import count_carry_words
from xptree.backends.cuda.state import Level, Parameters, count_tiles

MAX_INDEX = 2**31 - 2**16
"""Pairs, runs and keys have int32 indices."""
NO_LIVE_BINS = LiveBins(None, None, None, None, None)
PAIR_BYTES = 80


class RoundSizes(NamedTuple):
    """`Plan.counters` on the host."""

    small_count: int
    binned_count: int
    bins_per_rank: int
    histogram_block_count: int
    large_entry_count: int
    accepted_count: int
    split_entry_count: int
    listed_category_count: int


class SearchTotals(NamedTuple):
    split_count: int
    split_entry_count: int
    listed_category_count: int
    live_value_count: int
    """An upper bound where the weight of a bin stands for its number of rows."""
    binned_value_count: int


def select_kernels(constants: Any, has_categories: bool) -> list[Kernel]:
    kernels = [planning.plan_round, planning.describe_pairs]
    kernels += [histogram.build_large_histograms, best_split.select_numeric_splits]
    if constants["RANDOM"]:
        kernels += [random_split.find_pair_extremes, random_split.score_random_splits]
    else:
        kernels += [scan.scan_histograms, scan.mark_live_bins, small_nodes.search_small_nodes]
        kernels += [refine.gather_live_entries, refine.sort_long_runs, refine.score_live_runs]
    if has_categories:
        kernels += [categorical.score_categorical_pairs, categorical.select_categorical_splits]
    return kernels + [histogram.build_small_histograms] * (has_categories or constants["RANDOM"])


def count_bin_bytes(parameters: Parameters, sum_bytes: int) -> int:
    category_bytes = 8 * categorical.KEY_ARRAY_COUNT * (parameters.max_category_count > 0)
    return int(sum_bytes * parameters.channel_count + 8 * parameters.side_count + 32 + category_bytes)


def count_key_bytes(parameters: Parameters) -> int:
    """Return the size of one element of `LiveBins.keys` with its gains."""
    return int(8 + 8 * parameters.side_count)


class LevelSearch:
    """Fills `level.splits`, with at most about `memory_budget` bytes of bins and as many of live keys."""

    def __init__(self, launcher: Launcher, level: Level, max_features: int, memory_budget: int) -> None:
        self._launcher, self._level, self._parameters = launcher, level, level.parameters
        self._max_features, self._memory_budget = max_features, memory_budget
        self._is_random = launcher.constants["RANDOM"]
        self._sum_bytes = np.dtype(launcher.constants["SumType"]).itemsize
        carry_bytes = 8 * count_carry_words(level.parameters.label_count)
        self._launch_with_carry = partial(launcher.launch_warps, warp_bytes=carry_bytes)
        self._live_value_count = 0

    def find_splits(self) -> SearchTotals:
        node_count = self._level.frontier.node_count
        plan = self._launcher.allocate_record(Plan, node_count, first_rank=0, rank_count=0, counters=None)
        split_totals, binned_value_count = np.zeros(3, np.int64), 0
        while True:
            plan, sizes = self._plan_next_round(plan)
            split_totals += sizes[-3:]
            if not (plan.rank_count and sizes.small_count + sizes.binned_count):
                break
            self._search_round(plan, sizes)
            binned_value_count += 0 if self._is_random else sizes.large_entry_count * plan.rank_count
        return SearchTotals._make([*split_totals.tolist(), self._live_value_count, binned_value_count])

    def _plan_next_round(self, plan: Plan) -> tuple[Plan, RoundSizes]:
        launcher, level, first_rank = self._launcher, self._level, plan.first_rank + plan.rank_count
        plan = plan._replace(
            first_rank=first_rank,
            rank_count=min(self._max_features, level.table.feature_count - first_rank),
            counters=launcher.allocate(np.int64, planning.COUNTER_COUNT, zeroed=True),
        )
        shared_sum_capacity = MAX_SHARED_BYTES // self._sum_bytes
        launcher.launch(
            planning.plan_round, level.frontier.node_count, level, plan, first_rank == 0, shared_sum_capacity
        )
        return plan, RoundSizes(*launcher.ops.to_host(plan.counters).tolist())

    def _search_round(self, plan: Plan, sizes: RoundSizes) -> None:
        bin_bytes = sizes.bins_per_rank * count_bin_bytes(self._parameters, self._sum_bytes)
        bytes_per_rank = bin_bytes + sizes.binned_count * PAIR_BYTES
        max_rank_count = min(
            self._memory_budget // max(bytes_per_rank, 1), MAX_INDEX // max(sizes.bins_per_rank, 1)
        )
        stop_rank = plan.first_rank + plan.rank_count
        while stop_rank > plan.first_rank:
            first_rank = max(stop_rank - max(max_rank_count, 1), plan.first_rank)
            with self._launcher.reuse_packed_records():
                is_complete = self._search_wave(plan, sizes, first_rank, stop_rank)
            if is_complete:
                stop_rank = first_rank
            else:
                max_rank_count = (stop_rank - first_rank) // 2

    def _search_wave(self, plan: Plan, sizes: RoundSizes, first_rank: int, stop_rank: int) -> bool:
        """Return False, and store no split, if the live keys of several ranks do not fit in memory."""
        launcher, level, parameters = self._launcher, self._level, self._parameters
        wave = self._allocate_wave(plan, sizes, first_rank, stop_rank - first_rank)
        pair_count, has_categories = wave.binned_count * wave.rank_count, parameters.max_category_count > 0
        live_bins: LiveBins | None = NO_LIVE_BINS
        self._build_histograms(plan, sizes, wave)
        if has_categories:
            self._launch_with_carry(categorical.score_categorical_pairs, pair_count, level, wave)
        if self._is_random:
            launcher.launch(random_split.score_random_splits, pair_count, level, wave)
        else:
            if sizes.large_entry_count:
                launcher.launch_warps(scan.scan_histograms, pair_count, level, wave)
                live_bins = self._refine_live_bins(sizes, wave)
                if live_bins is None:
                    return False
            warp_bytes = 8 * small_nodes.count_warp_words(parameters.side_count, parameters.label_count)
            small_arguments = level, plan.small_nodes, sizes.small_count, first_rank, stop_rank
            launcher.launch_warps(
                small_nodes.search_small_nodes, sizes.small_count, *small_arguments, warp_bytes=warp_bytes
            )
        launcher.launch_warps(best_split.select_numeric_splits, wave.binned_count, level, wave, live_bins)
        if has_categories:
            self._launch_with_carry(categorical.select_categorical_splits, wave.binned_count, level, wave)
        return True

    def _allocate_wave(self, plan: Plan, sizes: RoundSizes, first_rank: int, rank_count: int) -> Wave:
        allocate, parameters = self._launcher.allocate, self._parameters
        pair_count, bin_count = sizes.binned_count * rank_count, sizes.bins_per_rank * rank_count
        category_key_count = categorical.KEY_ARRAY_COUNT * bin_count * (parameters.max_category_count > 0)
        return self._launcher.allocate_record(
            Wave,
            bin_count,
            first_rank=first_rank,
            rank_count=rank_count,
            binned_count=sizes.binned_count,
            binned_nodes=plan.binned_nodes,
            binned_indices=plan.binned_indices,
            block_owners=allocate(np.int32, sizes.histogram_block_count),
            pairs=allocate(Pair, pair_count),
            pair_gains=allocate(np.uint64, pair_count),
            pair_bounds=allocate(np.float64, pair_count),
            extremes=allocate(np.uint64, 2 * pair_count, zeroed=True) if self._is_random else None,
            sums=allocate("SumType", bin_count * parameters.channel_count),
            edge_gains=allocate(np.float64, bin_count * parameters.side_count),
            category_keys=allocate(np.uint64, category_key_count),
        )

    def _build_histograms(self, plan: Plan, sizes: RoundSizes, wave: Wave) -> None:
        launcher, level = self._launcher, self._level
        launcher.launch_warps(planning.describe_pairs, wave.binned_count * wave.rank_count, level, wave)
        if self._is_random:
            launcher.launch_warps(random_split.find_pair_extremes, count_tiles(level.frontier), level, wave)
        thread_count = sizes.histogram_block_count * histogram.BLOCK_SIZE
        launcher.launch(
            histogram.build_large_histograms, thread_count, level, wave, plan, shared_bytes=MAX_SHARED_BYTES
        )
        if self._is_random or self._parameters.max_category_count:
            launcher.launch_warps(
                histogram.build_small_histograms, sizes.small_count, level, wave, plan, sizes.small_count
            )

    def _refine_live_bins(self, sizes: RoundSizes, wave: Wave) -> LiveBins | None:
        launcher, level = self._launcher, self._level
        pair_count, bin_count = wave.binned_count * wave.rank_count, sizes.bins_per_rank * wave.rank_count
        counters = launcher.allocate(np.int64, scan.COUNTER_COUNT, zeroed=True)
        live_bins = launcher.allocate_record(LiveBins, bin_count, counters=counters, keys=None, gains=None)
        launcher.launch_warps(scan.mark_live_bins, pair_count, level, wave, live_bins)
        run_count, long_run_count, key_count = launcher.ops.to_host(counters).tolist()
        max_key_count = min(self._memory_budget // count_key_bytes(level.parameters), MAX_INDEX)
        if wave.rank_count > 1 and key_count > max_key_count:
            return None
        if not run_count:
            return live_bins
        self._live_value_count += key_count
        live_bins = live_bins._replace(
            keys=launcher.allocate(np.uint64, key_count),
            gains=launcher.allocate(np.float64, key_count * level.parameters.side_count),
        )
        launcher.launch_warps(refine.gather_live_entries, count_tiles(level.frontier), level, wave, live_bins)
        launcher.launch(refine.sort_long_runs, long_run_count * refine.SORT_BLOCK_SIZE, wave, live_bins)
        self._launch_with_carry(refine.score_live_runs, run_count, level, wave, live_bins, run_count)
        return live_bins
