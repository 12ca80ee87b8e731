"""Merged bins, presented to the Array API search as if each were one entry."""

from collections.abc import Iterator

import numpy as np

from xptree.array_ops import HOST_OPS, Array
from xptree.backends.array_api.batch import KernelContext, NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.binning import RankCodes
from xptree.backends.array_api.histogram import Bins
from xptree.distributed.entries import TaskContext
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Entries

CODE_BITS = 40


class MergedBatch(NodeBatch):
    """Each node's entries are the bins of ``features[node, ranks[node]]``, with `Bins.low` as their value."""

    def __init__(self, context: TaskContext, nodes: Nodes, features: Array, ranks: Array, bins: Bins) -> None:
        """`bins` are ordered by node and then by value. The missing values form a last bin of NaN."""
        data, frontier, size, node = context.data, context.frontier, len(bins.pair), bins.pair % len(ranks)
        is_category = (data.n_categories[features[node, ranks[node]]] > 0) & ~np.isnan(bins.low)
        code = np.where(is_category, bins.low, 1 << CODE_BITS).astype(np.int64)
        shape = size, len(data.n_categories)
        values, codes = (np.broadcast_to(column[:, None], shape) for column in (bins.low, code))
        rank_codes = RankCodes(values, codes, CODE_BITS, np.zeros(shape[1], np.int64), True)
        target = np.zeros((size, *data.target.shape[1:]), data.target.dtype)
        sizes = np.bincount(node, minlength=len(ranks))
        merged = frontier._replace(entries=Entries(np.arange(size)), sizes=sizes)
        super().__init__(KernelContext(HOST_OPS, context.params, data, rank_codes, target), merged, nodes)
        self.frontier = frontier
        if self.counts_rows:
            self.totals[-1, :] = frontier.sizes
        self._ranks, self._values, self._max_count = ranks, bins.low, context.max_count
        self._sums = self.collapse_sums(bins.sums)

    def sum_counts(self) -> Array:
        """Return an upper bound."""
        return self.frontier.sizes * self._max_count

    def read_sort_keys(self, features: Array) -> Array:
        return self._values

    def iterate_pairs(self, features: Array, mask: Array, max_width: int = 0) -> Iterator[NodeFeaturePairs]:
        is_present = np.arange(features.shape[1]) == self._ranks[:, None]
        return super().iterate_pairs(features, mask & is_present, 1)

    def sum_by_group(
        self, group: Array, entries: Array | slice, n_groups: int, for_histogram: bool = False
    ) -> Array:
        return np.stack([self.ops.scatter_add(group.ravel(), sums[entries], n_groups) for sums in self._sums])
