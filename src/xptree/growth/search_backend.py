"""The `Backend` of every set of `Kernels`: the limits on growth, the feature draws and the node store.

This is array code on the device of the kernels, and the definition that the CUDA backend reproduces.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.growth.builder import grow_levels
from xptree.growth.feature_selection import FeatureSelector, draw_features
from xptree.growth.monotonic import ParentBounds, compute_bounds
from xptree.growth.node_store import NodeStore
from xptree.growth.profile import KernelTimer, Profile
from xptree.growth.sample import Sample, draw_samples
from xptree.kernels.formulas import bind_formulas
from xptree.kernels.interface import Kernels
from xptree.kernels.nodes import NODE, Nodes
from xptree.kernels.statistics import compute_statistics
from xptree.kernels.types import NO_LIMIT, Entries, Frontier, Subtrees, TreeArrays
from xptree.tree import LEAF

BATCH_BYTES = 1 << 28
"""The approximate limit on the working memory of a frontier, unless it is a single node."""
ENTRY_BYTES = 64
"""The size of an entry and of the arrays that the kernels derive from it."""
HOST_BATCH_ENTRIES = 1 << 18
"""Per batch of trees: enough to hide the overhead of calls, and few enough to balance threads."""
HOST_BATCH_NODE_BYTES = 3 << 20
"""A batch's nodes then fit in the last-level cache, and the next batch reuses their pages."""
MAX_SPECULATIVE_ELEMENTS = 1 << 16
"""Searching this many values costs about as much as the array calls of one search."""


class GrowthOptions(NamedTuple):
    """A backend's inputs besides its `TrainingData` and `GrowthParameters`."""

    profile: Profile
    feature_selector: FeatureSelector | None = None
    """If None, the feature with the highest gain is selected."""
    has_leaf_budget: bool = False
    has_int64_features: bool = False
    """Whether some thresholds refer to 64-bit integers, which only the caller can compute."""


class NumberedFrontier(NamedTuple):
    frontier: Frontier
    node_ids: Array
    """The ids of the nodes in the `NodeStore`."""
    depth: int
    """The minimum depth of the nodes. Depths differ only below the roots that a Dask worker is given."""
    entry_count: int
    parent_bounds: ParentBounds | None = None


class SearchRound(NamedTuple):
    """The nodes that were searched on one draw of `max_features` features."""

    node_indices: Array
    frontier: Frontier
    nodes: Nodes
    branches: Array
    first_child_id: int


class SearchResult(NamedTuple):
    rounds: list[SearchRound]
    split_entry_count: int
    bounds: Array | None


def _needs_more_features(xp: Any, nodes: Nodes) -> Array:
    """See `Kernels.find_splits`."""
    return (nodes.records["feature"] == LEAF) & ~xp.isnan(nodes.records["left_value"])


class SearchBackend:
    """See `Backend` for the methods."""

    subtrees_use_feature_selector = False
    """Whether `Kernels.grow_subtrees` applies `GrowthOptions.feature_selector`."""

    def __init__(self, kernels: Kernels, options: GrowthOptions) -> None:
        self.kernels, self._options, self.ops = kernels, options, kernels.ops
        self.params, self.data, self.thread_pool = kernels.params, kernels.data, kernels.thread_pool
        self.timer = KernelTimer(options.profile, self.ops)
        # A leaf budget compares all nodes of a level, and monotonic bounds need both siblings.
        needs_full_levels = options.has_leaf_budget or self.data.directions is not None
        self._max_entries = NO_LIMIT if needs_full_levels else max(BATCH_BYTES // ENTRY_BYTES, 1)
        supports_selector = options.feature_selector is None or self.subtrees_use_feature_selector
        self._may_grow_subtrees = supports_selector and not options.has_leaf_budget
        self.node_store, self._tree_count = NodeStore(self.ops), 0

    def make_serial(self) -> Self:
        return type(self)(self.kernels.make_serial(), self._options)

    def count_batch_trees(self, entry_count: int) -> int:
        params, tree_count = self.params, BATCH_BYTES // ENTRY_BYTES // entry_count
        if self.ops.xp is not np:
            return tree_count
        node_count = entry_count // 4 + 1 if params.n_classes else entry_count
        node_bytes = min(node_count, 2 << min(params.max_depth, 30)) * (NODE.itemsize + 8 * params.n_sums)
        max_entries, max_node_bytes = HOST_BATCH_ENTRIES, HOST_BATCH_NODE_BYTES
        if not self.kernels.grows_subtrees:
            # Every level has a high fixed cost, which a batch's trees share.
            max_entries, max_node_bytes = 2 * max_entries, BATCH_BYTES // 4
        return min(tree_count, max_entries // entry_count, max_node_bytes // node_bytes)

    def draw_counts(self, seeds: NDArray[np.int64], n_draws: int, n_rows: int) -> list[tuple[Array, Array]]:
        return self.kernels.draw_counts(seeds, n_draws, n_rows)

    def create_roots(
        self, samples: Sequence[Sample], seeds: NDArray[np.int64], draw_count: int | None, sizes: Array = None
    ) -> NumberedFrontier:
        if sizes is None:
            if len(samples) < len(seeds) or draw_count:
                samples = draw_samples(self, samples[0], seeds, draw_count)
            sizes = np.array([sample.size for sample in samples])
        root_weights, entry_count = np.zeros(len(seeds)), sum(sample.size for sample in samples)
        if self.params.min_weight_fraction_leaf or self.params.min_impurity_decrease:
            root_weights = np.array([sample.compute_root_weight() for sample in samples])
        per_node = map(self.ops.to_device, (sizes, np.zeros(len(seeds), np.int64), seeds, root_weights))
        return self.register_roots(Frontier(self._create_entries(samples), *per_node), 0, entry_count)

    def _create_entries(self, samples: Sequence[Sample]) -> Any:
        return Entries(*Sample.join(samples))

    def register_roots(self, frontier: Frontier, depth: int, entry_count: int) -> NumberedFrontier:
        """Start a new node store, with the nodes of `frontier` as its roots."""
        self.node_store, self._tree_count = NodeStore(self.ops), frontier.sizes.shape[0]
        node_ids = self.ops.arange(self._tree_count) + self.node_store.reserve(self._tree_count)
        return NumberedFrontier(frontier, node_ids, depth, entry_count)

    def grow_frontier(
        self, frontier: Frontier, progress_callback: Callable[[int], None] = lambda _: None
    ) -> Subtrees:
        """Grow the subtree of each node of `frontier`, for another `NodeStore` to add."""
        depth = int(self.ops.xp.min(frontier.depths))
        roots = self.register_roots(frontier, depth, frontier.entries.rows.shape[0])
        grow_levels(self, roots, None, progress_callback, self.timer)
        return self.node_store.to_subtrees(self._tree_count)

    def grow_subtrees(
        self, level: NumberedFrontier, progress_callback: Callable[[int], None]
    ) -> NumberedFrontier | None:
        is_root = self.kernels.select_subtree_roots(level.frontier) if self._may_grow_subtrees else None
        if is_root is None or not (root_count := np.count_nonzero(is_root)):
            return level
        are_all_roots = root_count == len(is_root)
        # The kernels are not passed monotonic bounds, so under those they grow only entire trees.
        if self.data.directions is not None and (level.depth or not are_all_roots):
            return level
        roots = level if are_all_roots else self._select_nodes(level, is_root)
        self.timer.record((level.depth, "finished_rows", roots.entry_count))
        self._submit_subtrees(roots, progress_callback)
        return None if are_all_roots else self._select_nodes(level, ~is_root)

    def complete_subtrees(self, progress_callback: Callable[[int], None]) -> None:
        pass

    def compute_node_statistics(self, level: NumberedFrontier) -> Nodes:
        nodes = self.kernels.compute_node_statistics(level.frontier)
        self.node_store.add(level.node_ids, nodes)
        return nodes

    def get_total_impurities(self, nodes: Nodes) -> NDArray[np.float64]:
        statistics = compute_statistics(nodes.to_host(), self.params, self.data.weighted)
        return np.asarray(statistics.dequantized_weight * statistics.dequantized_impurity)

    def find_splits(
        self, level: NumberedFrontier, nodes: Nodes, is_allowed: NDArray[np.bool_] | None
    ) -> SearchResult:
        ops, xp, frontier, bounds = self.ops, self.ops.xp, level.frontier, None
        statistics = compute_statistics(nodes, self.params, self.data.weighted)
        weight, purity = statistics.dequantized_weight, statistics.purity
        is_open = statistics.is_impure & statistics.formulas.may_split(
            self.params, frontier.depths, frontier.sizes, weight, frontier.root_weights, purity
        )
        if is_allowed is not None:
            is_open = is_open & ops.to_device(is_allowed)
        if self.data.directions is not None:
            bounds = compute_bounds(level.parent_bounds, statistics.dequantized_value[:, -1])
            nodes.records["left_value"], nodes.records["right_value"] = bounds[:, 0], bounds[:, 1]
        rounds, split_entry_count, drawn_count = [], 0, 0
        node_indices = ops.arange(frontier.sizes.shape[0])
        while drawn_count < len(self.data.features) and (kept := ops.nonzero(is_open)).shape[0]:
            frontier, nodes = frontier.select(kept), nodes.select(kept)
            node_indices = ops.take(node_indices, kept)
            split_nodes, branches, drawn_count = self._search_draws(level.depth, frontier, nodes, drawn_count)
            is_split = split_nodes.records["feature"] != LEAF
            first_child_id = self.node_store.add_splits(ops.take(level.node_ids, node_indices), split_nodes)
            if round_entry_count := int(xp.sum(xp.where(is_split, frontier.sizes, 0))):
                rounds.append(SearchRound(node_indices, frontier, split_nodes, branches, first_child_id))
                split_entry_count += round_entry_count
            is_open = _needs_more_features(xp, split_nodes)
        return SearchResult(rounds, split_entry_count, bounds)

    def get_split_nodes(self, splits: SearchResult) -> NDArray[np.int64]:
        return self.ops.to_host(self._find_split_nodes(splits)[0])

    def partition_entries(self, level: NumberedFrontier, splits: SearchResult) -> Iterator[NumberedFrontier]:
        """Small batches are joined, because each costs the same calls whatever its size."""
        parent_bounds, depth, pending = None, level.depth + 1, []
        if splits.bounds is not None:
            node_indices, features = self._find_split_nodes(splits)
            directions = self.ops.gather(self.ops.to_device(np.asarray(self.data.directions) * 1.0), features)
            parent_bounds = ParentBounds(self.ops.take(splits.bounds, node_indices, axis=0), directions)
        rounds = splits.rounds
        del level, splits
        while rounds:
            for batch in self._create_children(rounds.pop(0), depth):
                pending.append(batch)
                del batch
                if 2 * sum(children.entry_count for children in pending) >= self._max_entries:
                    yield self._join_frontiers(pending)
        if pending:
            yield self._join_frontiers(pending)._replace(parent_bounds=parent_bounds)

    def pop_element_counts(self) -> NDArray[np.int64]:
        return self.kernels.pop_element_counts()

    def build_tree_arrays(self) -> TreeArrays:
        needs_values = self.params.counts_thresholds or self.data.edges or self._options.has_int64_features
        nodes = self.node_store.close(self._tree_count)._replace(at_midpoints=not needs_values)
        return self.kernels.build_tree_arrays(nodes)

    def _search_draws(
        self, depth: int, frontier: Frontier, nodes: Nodes, drawn_count: int
    ) -> tuple[Nodes, Array, int]:
        """Search the next draws of `max_features`. Return `_search_features`, and the new `drawn_count`.

        A call has a high fixed cost, so the nodes that the first draw did not split are copied, once for each
        of several draws. Each takes the result of its first copy that needs no further draw.
        """
        ops, xp, params, features = self.ops, self.ops.xp, self.params, self.data.features
        width, draw_count = min(params.max_features, len(features) - drawn_count), 1
        if drawn_count and isinstance(frontier.entries, Entries):
            max_draws = max(MAX_SPECULATIVE_ELEMENTS // (frontier.entries.rows.shape[0] * width), 1)
            draw_count = min((len(features) - drawn_count) // width, max_draws)
        node_count, stop = frontier.sizes.shape[0], drawn_count + draw_count * width
        drawn = draw_features(params, features, frontier.seeds, drawn_count, stop)
        if draw_count == 1:
            return *self._search_features(depth, frontier, nodes, drawn), stop
        copy = ops.arange(draw_count * node_count)
        source, draw = copy % node_count, copy // node_count
        drawn = ops.take(xp.reshape(drawn, (-1, width)), source * draw_count + draw, axis=0)
        copies = Frontier.join([frontier] * draw_count)
        split_nodes, branches = self._search_features(depth, copies, nodes.select(source), drawn)
        is_skipped = _needs_more_features(xp, split_nodes) & (draw < draw_count - 1)
        first = ops.scatter_min(source, xp.where(is_skipped, np.inf, ops.as_float64(copy)), node_count)
        first = ops.as_int64(first)
        entry_indices = ops.expand_ranges(ops.take(ops.compute_offsets(copies.sizes), first), frontier.sizes)
        return split_nodes.select(first), ops.take(branches, entry_indices), stop

    def _search_features(
        self, depth: int, frontier: Frontier, nodes: Nodes, features: Array
    ) -> tuple[Nodes, Array]:
        """Return the nodes with their splits, and the branch of each entry."""
        if (select_features := self._options.feature_selector) is None:
            return self.kernels.find_splits(frontier, nodes, features)
        scores = self.timer.time_nested(
            depth, "survey", "search", self.kernels.score_features, frontier, nodes, features
        )
        statistics = compute_statistics(nodes, self.params, self.data.weighted)
        features, is_rejected = select_features(scores, features, statistics)
        split_nodes, branches = self.kernels.find_splits(frontier, nodes, features)
        records = split_nodes.records
        for name in "feature", "n_children", "n_categories", "missing_branch", "left_value":
            records[name] = self.ops.xp.where(is_rejected, nodes.records[name], records[name])
        return split_nodes, branches

    def _find_split_nodes(self, splits: SearchResult) -> tuple[Array, Array]:
        """Return the index and the feature of each split node, in the order of their children."""
        xp = self.ops.xp
        node_indices = xp.concat([search_round.node_indices for search_round in splits.rounds])
        features = xp.concat([search_round.nodes.records["feature"] for search_round in splits.rounds])
        kept = self.ops.nonzero(features != LEAF)
        return self.ops.take(node_indices, kept), self.ops.take(features, kept)

    def _create_children(self, search_round: SearchRound, depth: int) -> Iterator[NumberedFrontier]:
        _, frontier, nodes, branches, first_child_id = search_round
        ops, xp, start = self.ops, self.ops.xp, 0
        parents, child_branches = ops.expand_segments(nodes.records["n_children"])
        splitmix64 = bind_formulas(xp, self.params.criterion).splitmix64
        for entries, sizes in self.kernels.partition_entries(frontier, nodes, branches, self._max_entries):
            batch = slice(start, start + sizes.shape[0])
            depths, seeds, root_weights = (ops.take(field, parents[batch]) for field in frontier[2:])
            seeds = splitmix64(seeds, child_branches[batch])
            children = Frontier(entries, sizes, depths + 1, seeds, root_weights)
            node_ids = ops.arange(sizes.shape[0]) + (first_child_id + start)
            yield NumberedFrontier(children, node_ids, depth, int(xp.sum(sizes)))
            start = batch.stop

    def _submit_subtrees(self, level: NumberedFrontier, progress_callback: Callable[[int], None]) -> None:
        subtrees = self.timer.time(
            level.depth, "finish", self.kernels.grow_subtrees, level.frontier, progress_callback
        )
        self.node_store.add_subtrees(self.ops.to_host(level.node_ids), subtrees)

    def _select_nodes(self, level: NumberedFrontier, mask: NDArray[np.bool_]) -> NumberedFrontier:
        ops, node_indices = self.ops, self.ops.to_device(np.flatnonzero(mask))
        frontier, node_ids = level.frontier.select(node_indices), ops.take(level.node_ids, node_indices)
        return NumberedFrontier(frontier, node_ids, level.depth, int(ops.xp.sum(frontier.sizes)))

    def _join_frontiers(self, levels: list[NumberedFrontier]) -> NumberedFrontier:
        """Concatenate `levels` and clear the list, so that the caller does not keep them alive."""
        frontiers, node_ids, depths, entry_counts, _ = zip(*levels, strict=True)
        levels.clear()
        frontier = Frontier.join(frontiers)
        return NumberedFrontier(frontier, self.ops.xp.concat(node_ids), depths[0], sum(entry_counts))
