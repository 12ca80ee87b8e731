"""The level-wise builder: compute the statistics of a frontier, split it, partition it, and repeat."""

from collections.abc import Callable, Iterator
from typing import Any

from xptree.growth.best_first import LeafBudget
from xptree.growth.profile import KernelTimer
from xptree.kernels.interface import Backend, LevelSplits, OpenNodes


def grow_levels(
    backend: Backend,
    roots: OpenNodes,
    leaf_budget: LeafBudget | None,
    progress_callback: Callable[[int], None],
    timer: KernelTimer,
) -> None:
    """Grow the trees below `roots` into the backend's node store.

    `progress_callback` receives the number of entries that have been assigned to leaves.
    """
    # If a level has several batches, each batch's subtrees are completed before the next starts.
    pending_levels: list[Iterator[Any]] = []
    frontier: OpenNodes | None = roots
    del roots
    while frontier is not None:
        backend.thread_pool.check_cancelled()
        if (frontier := backend.grow_subtrees(frontier, progress_callback)) is not None:
            pending_levels.append(_split_frontier(backend, frontier, leaf_budget, progress_callback, timer))
        frontier = None
        while pending_levels and (frontier := next(pending_levels[-1], None)) is None:
            pending_levels.pop()
    backend.complete_subtrees(progress_callback)
    timer.profile.cells.append(backend.pop_element_counts())


def _split_frontier(
    backend: Backend,
    frontier: OpenNodes,
    leaf_budget: LeafBudget | None,
    progress_callback: Callable[[int], None],
    timer: KernelTimer,
) -> Iterator[Any]:
    """Return the frontiers of the children."""
    depth = frontier.depth
    statistics = timer.time(depth, "summarise", backend.compute_node_statistics, frontier)
    if depth >= backend.params.max_depth:
        progress_callback(frontier.entry_count)
        return iter(())
    is_allowed = leaf_budget.admit_nodes(backend.get_total_impurities(statistics)) if leaf_budget else None
    splits: LevelSplits = timer.time(depth, "search", backend.find_splits, frontier, statistics, is_allowed)
    progress_callback(frontier.entry_count - splits.split_entry_count)
    if not splits.split_entry_count:
        return iter(())
    if leaf_budget:
        leaf_budget.record_splits(backend.get_split_nodes(splits))
    return timer.time_items(depth, "partition", backend.partition_entries(frontier, splits))
