"""The training data as the compiled kernels read it: its structs and its codes."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from xptree.backends.numba import binning
from xptree.backends.numba.frequent_values import MAX_FREQUENT_VALUES
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import get_address
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.row_blocks import MAX_ROW_BYTES, compute_block_stride
from xptree.backends.numba.sparse import MAX_CODE_OFFSET
from xptree.backends.numba.state import ParametersCType
from xptree.backends.numba.state.data import Feature, FrequentValue, Matrix, SparseMatrix
from xptree.kernels.types import GrowthParameters, TrainingData
from xptree.threads import ThreadPool

MAX_CACHED_BYTES = 12 << 20
PADDING = 64
"""Elements past the end of an array that a vector may access."""
MIN_ELEMENTS_PER_THREAD = 50_000
"""Fewer elements take less time than starting a thread."""


def create_matrix(values: NDArray[Any]) -> Any:
    address, strides = (0, (0, 0)) if issparse(values) else (get_address(values), values.strides)
    return Matrix.ctypes_type(address, *strides, values.dtype.itemsize == 8, *values.shape)


def create_sparse_matrix(csr: Any, thread_pool: ThreadPool) -> StructBuffer:
    jobs = csr.tocsc, partial(_choose_sparse_codes, csr.data)
    csc, code_fields = thread_pool.map(lambda job, _: job(), jobs, csr.nnz // MIN_ELEMENTS_PER_THREAD + 1)
    return StructBuffer(
        SparseMatrix,
        row_starts=csr.indptr.astype(np.int64),
        features=np.ascontiguousarray(csr.indices, np.int32),
        row_values=np.ascontiguousarray(csr.data),
        feature_starts=csc.indptr.astype(np.int64),
        rows=np.ascontiguousarray(csc.indices, np.int32),
        feature_values=np.ascontiguousarray(csc.data),
        n_stored=csr.nnz,
        **code_fields,
    )


def _choose_sparse_codes(stored: NDArray[Any]) -> dict[str, int]:
    """Return the fields that `compute_sparse_code` reads."""
    magnitudes = np.abs(stored)
    magnitudes = magnitudes[magnitudes > 0]
    if magnitudes.max(initial=0) < MAX_CODE_OFFSET and (magnitudes == np.floor(magnitudes)).all():
        return {"is_integer": True}
    with np.errstate(over="ignore"):
        low, high = np.array([magnitudes.min(), magnitudes.max()], np.float32).view(np.int32).tolist()
    return {"min_bits": low, "shift": ((high - low) // (MAX_CODE_OFFSET - 1)).bit_length()}


class BinnedFeatures(NamedTuple):
    """The first features of a `BinnedData`, without a reference to its matrix."""

    codes: NDArray[np.uint16]
    features: NDArray[np.void]
    buffers: tuple[Any, ...]
    """The arrays that `features` point to."""


class BinnedData:
    """Shared by all threads, which only read it."""

    def __init__(self, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool) -> None:
        self.data, self.params, values = data, params, data.values
        self.n_rows, self.n_features = values.shape
        self.sparse = create_sparse_matrix(values, thread_pool) if issparse(values) else None
        self.matrix = create_matrix(values)
        self.c_params = ParametersCType(*(getattr(params, name) for name, _ in ParametersCType._fields_))
        self.target = np.ascontiguousarray(data.target.T, np.uint16 if params.n_classes else np.float64)
        self.feature_indices = np.ascontiguousarray(data.features, np.int32)
        self.max_categories = int(data.n_categories.max())
        self.features = np.zeros(self.n_features, Feature.dtype)
        for name in "n_categories", "min_gap":
            self.features[name] = getattr(data, name)
        if data.directions is not None:
            self.features["direction"] = data.directions
        self._bin_values = np.arange(max(map(len, data.edges or []), default=0) + 1.0)
        self._edges = [self._set_edges(feature, edges) for feature, edges in enumerate(data.edges or [])]
        self.row_major_codes: NDArray[Any] | None = None
        self.is_forest = False
        if self.sparse:
            self.codes, self.stride = np.empty(0, np.uint16), 0
            self.features["is_exact"] = self.sparse.fields.is_integer
            return
        self.stride = compute_block_stride(self.n_rows)
        self.codes = np.empty(self.stride * self.n_features + PADDING, np.uint16)
        max_distinct = min(max(self.n_rows // 8, 256), self.n_rows, binning.MAX_DISTINCT)
        self._distinct_values = np.empty((0 if data.edges else self.n_features, max_distinct))
        self._frequent = np.empty((self.n_features, MAX_FREQUENT_VALUES), FrequentValue.dtype)
        self.features["frequent"] = get_address(self._frequent) + self._frequent.strides[0] * np.arange(
            self.n_features
        )
        self._bin_features(thread_pool)
        if params.random_splitter:
            # Small nodes gather values, which for a large matrix is fastest in row-major order.
            is_deep = params.max_depth > self.n_rows.bit_length()
            row_bytes = self.n_features * values.itemsize
            is_row_major = is_deep and values.nbytes > MAX_CACHED_BYTES and row_bytes <= MAX_ROW_BYTES
            self._values = np.require(values, requirements=["A", "C"] if is_row_major else ["A"])
            self.matrix = create_matrix(self._values)

    def estimate_elements(self, n_features: int) -> int:
        """Return the approximate cost per row of searching `n_features`, in matrix elements."""
        n_features = min(n_features, len(self.feature_indices))
        if self.sparse:
            return int(4 * self.sparse.fields.n_stored * n_features // (self.n_rows * self.n_features)) + 1
        criterion_cost = 20 if self.params.criterion == "absolute_error" else 1
        return n_features * criterion_cost * len(self.params.sum_widths)

    def prepare_for_forest(self, thread_pool: ThreadPool) -> None:
        """Add row-major codes if the trees draw few features from a table that exceeds the caches."""
        self.is_forest = True
        n_rows, width, row_bytes = self.n_rows, self.n_features, self.n_features * self.codes.itemsize
        if self.sparse or self.row_major_codes is not None or 2 * self.params.max_features > width:
            return
        if width < LANES or row_bytes > MAX_ROW_BYTES or n_rows * row_bytes < MAX_CACHED_BYTES:
            return
        self.row_major_codes = np.empty(n_rows * width, np.uint16)
        transpose, step = compile_kernel(binning.transpose_codes), 1 << 16
        arguments = get_address(self.codes), self.stride, width, get_address(self.row_major_codes)
        thread_pool.map(
            lambda start, _: transpose(*arguments, start, min(start + step, n_rows)), range(0, n_rows, step)
        )

    def _set_edges(self, feature: int, edges: NDArray[np.float64]) -> NDArray[np.float64]:
        """Point a numeric feature at a padded copy of `edges`, which the caller must keep alive."""
        padded = np.full(max(1 << len(edges).bit_length(), binning.MIN_EDGES), np.inf)
        padded[: len(edges)] = edges
        if not self.data.n_categories[feature]:
            info = self.features[feature]
            info["edges"], info["n_edges"], info["is_exact"] = get_address(padded), len(padded), True
            info["values"], info["n_values"] = get_address(self._bin_values), len(edges) + 1
        return padded

    def _bin_features(self, thread_pool: ThreadPool) -> None:
        """Copy the codes of `TrainingData.shared_features` if they are stored, and compute the others."""
        shared, indices = self.data.shared_features, self.feature_indices
        if shared and shared.binned:
            stored: BinnedFeatures = shared.binned
            self.codes[: len(stored.codes)], self.features[: shared.count] = stored.codes, stored.features
            self._shared_buffers, indices = stored.buffers, indices[indices >= shared.count]
        self._compute_codes(indices, thread_pool)
        if shared and not shared.binned:
            codes, features = self.codes[: shared.count * self.stride], self.features[: shared.count]
            buffers = self._edges, self._bin_values, self._distinct_values, self._frequent
            shared.binned = BinnedFeatures(codes, features, buffers)

    def _compute_codes(self, feature_indices: NDArray[np.int32], thread_pool: ThreadPool) -> None:
        bin_features = compile_kernel(binning.bin_features, RANDOM=self.params.random_splitter)
        n = len(feature_indices)
        max_tasks = min(self.n_rows * n // MIN_ELEMENTS_PER_THREAD, n)
        n_threads = max(min(thread_pool.size, max_tasks), 1)
        n_groups = -(-n // (binning.MAX_GROUP_FEATURES * n_threads)) * n_threads
        if self.data.values.flags.f_contiguous:
            n_groups = max(n_groups, max_tasks)
        binners = [self._create_binner(feature_indices, -(-n // max(n_groups, 1))) for _ in range(n_threads)]

        def bin_group(group: int, thread_index: int) -> None:
            bin_features(binners[thread_index].address, group * n // n_groups, (group + 1) * n // n_groups)

        thread_pool.map(bin_group, range(n_groups), n_threads)

    def _create_binner(self, feature_indices: NDArray[np.int32], group_size: int) -> StructBuffer:
        max_distinct = self._distinct_values.shape[1]
        binners = (binning.FeatureBinner.ctypes_type * group_size)()
        group = StructBuffer(binning.GroupBinner, binners=binners, matrix=self.matrix, features=self.features)
        group.set(feature_indices=feature_indices, codes=self.codes, stride=self.stride)
        group.set(max_distinct=max_distinct, distinct_values=self._distinct_values)
        group.set(hash_bits=min((4 * max_distinct - 1).bit_length(), binning.N_BUCKETS.bit_length() - 1))
        group.allocate(binning.SAMPLE_SIZE + PADDING, "values", "temp_keys", "order", "temp_order")
        for binner in binners:
            binner.table = group.reserve(4 * binning.N_BUCKETS)
            binner.distinct = group.reserve(8 * max_distinct)
        return group


def encode_by_edges(data: TrainingData, max_code: int, thread_pool: ThreadPool) -> NDArray[Any]:
    """See `array_api.binning.encode_by_edges`."""
    binned = BinnedData(data, GrowthParameters("gini", 1), thread_pool)
    codes = binned.codes[:-PADDING].reshape(binned.n_features, -1)[:, : binned.n_rows]
    out = np.empty(codes.shape, np.uint8 if max_code < 256 else np.int16)
    return np.asarray(np.minimum(codes, max_code, out=out, casting="unsafe").T)
