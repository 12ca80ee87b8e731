"""Binning. The choice of bins affects only the running time, never a split.

A matrix in memory gets `RankCodes`: a histogram of any resolution is then a shift of the codes. A partition
of a distributed matrix stores no codes, and is binned in each pass by the `BinEdges` of a sample.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from xptree.array_ops import Array, ArrayOps, get_array_ops
from xptree.kernels.types import GrowthParameters, TrainingData
from xptree.threads import ThreadPool

N_PROBES = 64
"""A value is *frequent* if it is at two of this many equally spaced ranks of its feature."""
MAX_COLUMN_MAJOR_ELEMENTS = 1 << 21
"""Larger matrices of codes exceed the cache, and are row-major so that a row's codes share a cache line."""
LOOKUP_SLOTS_PER_BIN = 4
MAX_MERGED_EDGES = 8
"""Up to this many edges in one lookup slot are replaced by the end of the slot."""
MAX_MAGNITUDE = 2.0**300
"""The slots span up to twice the exponent range of the edges, and must stay finite."""


class RankCodes(NamedTuple):
    values: Array
    """The matrix that thresholds refer to."""
    codes: Array
    """(rows, features): a category code, or a value's rank shifted to fill `bits` bits."""
    bits: int
    shifts: NDArray[np.int64]
    """Per feature, the left shift of its ranks."""
    has_missing: bool
    frequent: NDArray[np.int64] = np.empty((0, 3), np.int64)
    """Ascending (feature, code, radius) of the frequent values. No other code is within the radius."""
    is_incomplete: NDArray[np.bool_] = np.zeros(1, bool)
    """Per feature of a dense matrix, whether it has missing values."""
    is_row_major: bool = False

    @property
    def missing_code(self) -> int:
        return 1 << self.bits

    @property
    def rank_bits(self) -> NDArray[np.int64]:
        """Per feature, the bits of its maximum rank; 0 if it is categorical."""
        return self.bits - self.shifts


class SparseMatrix:
    """A CSR array plus `offset`, indexed like a dense one."""

    def __init__(self, matrix: Any, offset: int = 0) -> None:
        self._matrix, self._offset = matrix, offset

    def __getitem__(self, index: tuple[Array, Array]) -> Array:
        rows, features = np.broadcast_arrays(*index)
        return self._matrix[rows.ravel(), features.ravel()].reshape(rows.shape) + self._offset


def compute_rank_codes(
    ops: ArrayOps, data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool
) -> RankCodes:
    xp, values = ops.xp, data.values
    if issparse(values):
        return _rank_sparse(values)
    if data.edges is not None:
        values = apply_edges(data.edges, data.n_categories, values, thread_pool)
    n_rows, n_features = values.shape
    bits = max(n_rows - 1, int(data.n_categories.max()), 1).bit_length()
    create_matrix = partial(xp.empty, dtype=xp.int32 if bits < 31 else xp.int64, device=ops.device)
    # Without bounds, features are sorted one at a time.
    is_row_major = n_rows * n_features > MAX_COLUMN_MAJOR_ELEMENTS and params.has_bounds
    codes = create_matrix((n_rows, n_features)) if is_row_major else create_matrix((n_features, n_rows)).T
    shifts = np.full(n_features, bits)

    def rank_features(block: Array, features: NDArray[np.int64]) -> tuple[Array, NDArray[np.int64]]:
        ranks, max_ranks, frequent = _rank_rows(ops, block)
        shifts[features] -= np.frexp(max_ranks)[1]
        frequent[:, 0] = features[frequent[:, 0]]
        frequent[:, 1:] <<= shifts[frequent[:, :1]]
        return ranks << ops.to_device(shifts[features, None]), frequent

    def encode_block(features: slice, _: int) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        block = xp.asarray(values[:, features].T, copy=True)
        block = xp.reshape(ops.flatten(block), block.shape)
        is_missing = xp.isnan(block)
        is_numeric, frequent = data.n_categories[features] == 0, np.empty((0, 3), np.int64)
        block, numeric = xp.where(is_missing, -np.inf, block), np.flatnonzero(is_numeric)
        if is_numeric.all():
            ranks, frequent = rank_features(block, numeric + features.start)
        else:
            ranks = ops.as_int64(xp.where(is_missing | ops.to_device(is_numeric[:, None]), 0.0, block))
            if len(numeric):
                rows, indices = ops.to_device(numeric), numeric + features.start
                numeric_ranks, frequent = rank_features(ops.take(block, rows, axis=0), indices)
                ranks = ops.assign(ranks, rows, numeric_ranks)
        codes[:, features] = xp.astype(xp.where(is_missing, 1 << bits, ranks), codes.dtype).T
        return ops.to_host(xp.any(is_missing, axis=1)), frequent

    step = max(ops.batch_elements // n_rows, 1)
    blocks = [slice(start, min(start + step, n_features)) for start in range(0, n_features, step)]
    is_incomplete, frequent = map(np.concatenate, zip(*thread_pool.map(encode_block, blocks), strict=True))
    has_missing = bool(is_incomplete.any())
    return RankCodes(values, codes, bits, shifts, has_missing, frequent, is_incomplete, is_row_major)


def _rank_rows(ops: ArrayOps, block: Array) -> tuple[Array, NDArray[np.int64], NDArray[np.int64]]:
    """Return the ranks along each row of `block`, each row's maximum rank, and `RankCodes.frequent`.

    Ranks are dense, except for a gap on both sides of a frequent value, in proportion to its frequency. Its
    histogram bin then usually holds no other value. The maximum rank stays below the length of a row.
    """
    xp, (height, width) = ops.xp, block.shape
    row_starts = ops.arange(height)[:, None] * width
    order = ops.flatten(xp.argsort(block, axis=1, stable=False) + row_starts)
    ascending = xp.reshape(ops.as_comparable(ops.take(ops.flatten(block), order)), block.shape)
    steps = ops.as_int64(ascending[:, 1:] != ascending[:, :-1])
    ranks = xp.cumulative_sum(steps, axis=1, include_initial=True)
    stride, max_ranks = -(-width // N_PROBES), ops.to_host(ranks[:, -1])
    gaps, frequent = np.minimum(max_ranks // N_PROBES, stride) // 2, np.empty((0, 3), np.int64)
    probes = ranks[:, ::stride]
    is_repeat = (probes[:, 1:] == probes[:, :-1]) & (ascending[:, ::stride][:, 1:] > -np.inf)
    repeats = ops.nonzero(ops.flatten(is_repeat & ops.to_device(gaps[:, None] > 0)))
    if repeats.shape[0]:
        # Each repeated probe adds a gap before the first and after the last element of its run.
        keys = ops.to_host(ops.take(ops.flatten(probes[:, 1:] + row_starts), repeats))
        keys, counts = np.unique(keys, return_counts=True)
        row, radius = keys // width, counts * gaps[keys // width]
        sorted_keys = ops.flatten(ranks + row_starts)
        start, stop = (
            ops.as_int64(xp.searchsorted(sorted_keys, ops.to_device(keys), side=side))
            for side in ("left", "right")
        )
        # A slot after each row takes the gap after a run that ends the row.
        slots = xp.concat([start, stop]) + ops.to_device(np.tile(row, 2))
        added = ops.scatter_add(slots, ops.to_device(np.tile(radius, 2)), height * (width + 1))
        ranks = ranks + xp.cumulative_sum(xp.reshape(added, (height, -1)), axis=1)[:, :-1]
        frequent = np.column_stack([row, ops.to_host(ops.take(ops.flatten(ranks), start)), radius])
        max_ranks = ops.to_host(ranks[:, -1])
    ranks = ops.scatter(order, ops.flatten(ranks))
    return xp.reshape(ranks, block.shape), max_ranks, frequent


def _rank_sparse(matrix: Any) -> RankCodes:
    """All features share one ranking."""
    is_missing = np.isnan(matrix.data)
    distinct = np.unique(np.append(matrix.data[~is_missing], 0))
    bits, zero_rank = len(distinct).bit_length(), int(np.searchsorted(distinct, 0))
    ranks = np.where(is_missing, 1 << bits, np.searchsorted(distinct, matrix.data))
    codes = type(matrix)((ranks - zero_rank, matrix.indices, matrix.indptr), shape=matrix.shape)
    shifts, has_missing = np.zeros(matrix.shape[1], np.int64), bool(is_missing.any())
    return RankCodes(SparseMatrix(matrix), SparseMatrix(codes, zero_rank), bits, shifts, has_missing)


def apply_edges(
    edges: list[NDArray[np.float64]],
    n_categories: NDArray[np.int32],
    values: Array,
    thread_pool: ThreadPool | None = None,
) -> Array:
    """Apply `TrainingData.edges`. An exact search of the result finds the best of those edges."""
    ops = get_array_ops(values)
    xp = ops.xp

    def bin_feature(feature: int, _: int) -> Array:
        column = values[:, feature]
        if n_categories[feature]:
            return column
        code = xp.searchsorted(ops.to_device(np.append(edges[feature], np.inf)), ops.as_float64(column) + 0.0)
        return xp.where(xp.isnan(column), column, xp.astype(code, column.dtype))

    return xp.stack((thread_pool or ThreadPool(1)).map(bin_feature, range(len(edges)))).T


def encode_by_edges(data: TrainingData, max_code: int, thread_pool: ThreadPool) -> Array:
    """Return the integer codes of `TrainingData.edges`, with `max_code` for a missing value."""
    assert data.edges is not None
    xp = get_array_ops(data.values).xp
    codes = apply_edges(data.edges, data.n_categories, data.values, thread_pool)
    dtype = xp.uint8 if max_code < 256 else xp.int16
    return xp.astype(xp.where(xp.isnan(codes), float(max_code), codes), dtype)


class BinEdges(NamedTuple):
    """(features, bins) value ranges. A value's code is the number of `high` edges below it.

    A value's sign and leading bits select a slot of `lookup`. Most edges are moved to the end of a slot,
    so that the lookup needs no search.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    min_bits: NDArray[np.int64]
    shifts: NDArray[np.int64]
    """Per feature: the slot of a magnitude, among those of its sign, is ``(bits - min_bits) >> shift``."""
    lookup: NDArray[np.uint16]
    """(features, slots + 1): the minimum code of each slot, then the code of a missing value."""
    n_steps: NDArray[np.int64]
    """Per feature, the steps of the binary search that follows the lookup."""

    @property
    def n_bins(self) -> int:
        """A power of two, and the code of a missing value."""
        return int(self.high.shape[1])


def choose_bin_edges(sample: NDArray[Any], n_categories: NDArray[np.int32], n_bins: int) -> BinEdges:
    """`sample` is (features, rows), sorted along its rows."""
    fields = (
        _choose_feature_edges(values[np.isfinite(values)].astype(np.float64), count, n_bins)
        for values, count in zip(sample, n_categories.tolist(), strict=True)
    )
    return BinEdges._make(map(np.array, zip(*fields, strict=True)))


@np.errstate(over="ignore")
def _choose_feature_edges(values: NDArray[np.float64], n_categories: int, n_bins: int) -> tuple[object, ...]:
    if n_categories:
        counts = np.unique(np.arange(1, n_bins + 1) * n_categories // n_bins)
        edges: NDArray[np.float64] = counts[counts > 0].astype(np.float64) - 1
        min_bits, shift, ends = _choose_slots(edges, LOOKUP_SLOTS_PER_BIN * n_bins)
    else:
        quantiles = values[np.arange(1, n_bins) * len(values) // n_bins] if len(values) else values
        edges, repeats = np.unique(quantiles, return_counts=True)
        min_bits, shift, ends = _choose_slots(edges, LOOKUP_SLOTS_PER_BIN * n_bins)
        # A frequent value gets a separate bin, which never needs to be gathered.
        slots, is_frequent = np.searchsorted(ends, edges), repeats > 1
        moved = np.where(is_frequent | (np.bincount(slots)[slots] > MAX_MERGED_EDGES), edges, ends[slots])
        edges = np.union1d(moved, np.nextafter(edges[is_frequent], -np.inf))
    high = np.append(edges + 0.0, np.full(n_bins - len(edges), np.inf))
    low = np.r_[0.0, high[:-1] + 1] if n_categories else np.r_[-np.inf, np.nextafter(high[:-1], np.inf)]
    first, last = np.append(0, np.searchsorted(high, ends[:-1], side="right")), np.searchsorted(high, ends)
    lookup = np.append(first, n_bins).astype(np.uint16)
    return low + 0.0, high, min_bits, shift, lookup, int((last - first).max()).bit_length()


def _choose_slots(edges: NDArray[np.float64], n_slots: int) -> tuple[int, int, NDArray[np.float64]]:
    """Return the `min_bits` and shift that span the magnitudes of `edges`, and each slot's maximum value."""
    magnitudes = np.abs(edges[edges != 0]) if edges.any() else np.ones(1)
    magnitudes = np.sort(magnitudes.clip(1 / MAX_MAGNITUDE, MAX_MAGNITUDE))
    # The few edges nearest to zero would take up most of the exponent range.
    min_bits, max_bits = magnitudes[[len(magnitudes) // 256, -1]].view(np.int64).tolist()
    shift = ((max_bits - min_bits) // (n_slots // 2)).bit_length()
    starts = (min_bits + (np.arange(1, n_slots // 2) << shift)).view(np.float64)
    return min_bits, shift, np.concatenate([-starts[::-1], [-5e-324], np.nextafter(starts, 0), [np.inf]])
