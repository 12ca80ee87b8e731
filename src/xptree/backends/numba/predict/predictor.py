"""The Numba predictor, which divides the rows among threads."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.array_api.predict import ArrayApiPredictor
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.ndarray_abi import get_array_handle
from xptree.backends.numba.intrinsics.simd_narrow import TILE_ROWS
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.predict.packing import pack_trees
from xptree.backends.numba.predict.sparse import allocate_dense_block, describe_csr
from xptree.backends.numba.predict.tiles import allocate_tile
from xptree.backends.numba.predict.traversal import AVERAGE, LEAVES, traverse
from xptree.threads import ThreadPool
from xptree.tree import Tree
from xptree.tree.model import check_matrix_shape

MIN_THREAD_VISITS = 400_000
"""Fewer node visits take less time than starting a thread."""
MAX_CALL_VISITS = 40_000_000
"""Bounds the delay of an interrupt."""
CHUNKS_PER_THREAD, MIN_CHUNK_ROWS = 8, 1024
"""Several chunks balance threads that start late, but each must amortize loading the trees into cache."""


class NumbaPredictor:
    """See `Predictor` for the methods. Rows that need fractional routing use the Array API kernels."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees, self._width = trees, trees[0].value.shape[1]
        self._min_feature_count = max(tree.min_feature_count for tree in trees)
        self._packed: dict[np.dtype[Any], tuple[StructBuffer, Any]] = {}

    def find_leaves(self, X: Any, thread_pool: ThreadPool) -> NDArray[np.int64]:
        leaves = np.empty((X.shape[0], len(self._trees)), np.int64)
        if self._traverse(LEAVES, X, leaves, thread_pool):
            rows = np.flatnonzero((leaves < 0).any(axis=1))
            leaves[rows] = ArrayApiPredictor(self._trees).find_leaves(X[rows], thread_pool)
        return leaves

    def predict_mean(self, X: Any, thread_pool: ThreadPool) -> NDArray[np.float64]:
        means = np.empty((X.shape[0], self._width))
        if self._traverse(AVERAGE, X, means, thread_pool):
            rows = np.flatnonzero(np.isnan(means[:, 0]))
            means[rows] = ArrayApiPredictor(self._trees).predict_mean(X[rows], thread_pool)
        return means

    def _pack_trees(self, dtype: np.dtype[Any]) -> tuple[StructBuffer, Any]:
        """Return the `Forest` and the kernel for `dtype`. If threads race, the first result is kept."""
        forest, is_wide = pack_trees(self._trees, dtype.itemsize == 8)
        kernel = compile_kernel(traverse, f"float{8 * dtype.itemsize}", IS_WIDE=is_wide)
        return self._packed.setdefault(dtype, (forest, kernel))

    def _traverse(self, task: int, X: Any, out: NDArray[Any], thread_pool: ThreadPool) -> Any:
        check_matrix_shape(X, self._min_feature_count)
        forest, kernel = self._packed.get(X.dtype) or self._pack_trees(X.dtype)
        if len(out) < TILE_ROWS and isinstance(X, np.ndarray):
            return kernel(task, forest.address, get_array_handle(X), get_array_handle(out), 0, 0, 0)
        n_inputs, n_visits = forest.fields.n_inputs, forest.fields.mean_visits
        csr = None if isinstance(X, np.ndarray) else describe_csr(X, n_inputs)

        def traverse_chunk(rows: slice, _: int) -> Any:
            results, tile = out[rows], allocate_tile(n_inputs, n_visits)
            values = allocate_dense_block(len(results), n_inputs, X.dtype) if csr else X[rows]
            handles = (0 if array is None else get_array_handle(array) for array in (values, results, tile))
            return kernel(task, forest.address, *handles, csr.address if csr else 0, rows.start)

        n_reads = X.nnz / max(len(out), 1) if csr else min(X.shape[1], n_visits)
        chunks, n_threads = _split_rows(len(out), n_visits + n_reads + out.shape[1], thread_pool.size)
        return sum(thread_pool.map(traverse_chunk, chunks, n_threads))


def _split_rows(n_rows: int, visits_per_row: float, max_threads: int) -> tuple[list[slice], int]:
    """Return the chunks of rows and the number of threads."""
    n_threads = max(min(max_threads, int(n_rows * visits_per_row / MIN_THREAD_VISITS)), 1)
    size = -(-n_rows // n_threads)
    if n_threads > 1:
        size = min(size, max(size // CHUNKS_PER_THREAD, MIN_CHUNK_ROWS))
    size = (int(min(size, MAX_CALL_VISITS / visits_per_row)) // TILE_ROWS + 1) * TILE_ROWS
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)], n_threads
