"""The `Kernels` methods that do not read the table, shared by the Array API and Dask kernels."""

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.backends.array_api.bootstrap import draw_counts
from xptree.backends.array_api.tree_arrays import build_tree_arrays
from xptree.kernels.types import COUNTED_DEPTHS, GrowthParameters, TrainingData, TreeArrays, UnorderedNodes
from xptree.threads import ThreadPool


class BaseKernels:
    ops: ArrayOps = HOST_OPS
    grows_subtrees = True

    def __init__(self, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool) -> None:
        self.data, self.params, self.thread_pool = data, params, thread_pool
        self._element_counts = np.zeros((COUNTED_DEPTHS, 2), np.int64)

    def draw_counts(self, seeds: NDArray[np.int64], n_draws: int, n_rows: int) -> list[tuple[Array, Array]]:
        return draw_counts(self.ops, seeds, n_draws, n_rows)

    def build_tree_arrays(self, nodes: UnorderedNodes) -> TreeArrays:
        return build_tree_arrays(nodes, self.data, self.params, self.thread_pool)

    def pop_element_counts(self) -> NDArray[np.int64]:
        counts, self._element_counts = self._element_counts, np.zeros_like(self._element_counts)
        return counts

    def _add_element_counts(self, depths: Array, counts: Array) -> None:
        """Add the live and binned `counts` of a search at the depth of its first node."""
        self._element_counts[min(int(depths[0]), COUNTED_DEPTHS - 1)] += counts
