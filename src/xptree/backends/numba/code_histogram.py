"""Histograms of given bin codes and statistics, by the paired additions of `histogram.accumulate_paired`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int64s,
    Struct,
    as_address,
    as_float64s,
    as_values,
    get_address,
    make_pointer_cast,
)
from xptree.backends.numba.intrinsics.simd_ops import add_pair, to_float64, to_int64
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.kernels.quantization import compute_weight_scale
from xptree.threads import ThreadPool

xp: Any = np

MIN_BLOCK_ROWS = 8192
"""The codes and terms of this many rows stay in the cache while all features read them."""
ROWS_PER_BIN = 16
"""A block is also long enough to amortize loading a feature's sums into the cache."""
MIN_THREAD_ADDITIONS = 1_000_000
"""Fewer take less time than starting a thread."""


class CodeSums(Struct):
    """The kernels take two features and two terms at a time, so `sums` is padded to even counts."""

    codes: int
    row_stride: int
    feature_stride: int
    n_features: int
    nodes: Int64s
    """Null if there is one node."""
    n_nodes: int
    n_bins: int
    n_rows: int
    statistics: Float64s
    """(rows, `n_statistics`)."""
    n_statistics: int
    n_terms: int
    """`n_statistics`, rounded up to an even number."""
    terms: Int64s
    """(`n_terms` / 2, rows, 2): the quantized statistics."""
    scales: Float64s
    """(nodes, terms)."""
    sums: Int64s
    """(features, nodes, bins, terms)."""


as_code_sums = make_pointer_cast(CodeSums)


def sum_codes(
    codes: NDArray[Any],
    statistics: NDArray[np.float64],
    nodes: NDArray[np.int64] | None,
    n_nodes: int,
    n_bins: int,
    thread_pool: ThreadPool,
) -> NDArray[np.float64]:
    """See `array_api.histogram.sum_codes`."""
    quantize, add, scale = compile_kernels(codes.dtype.name)
    (n_rows, n_features), n_statistics = codes.shape, statistics.shape[1]
    n_terms = n_statistics + n_statistics % 2
    sums = np.zeros((n_features + n_features % 2, n_nodes, n_bins, n_terms), np.int64)
    state = StructBuffer(CodeSums, codes=get_address(codes), nodes=nodes, sums=sums, n_features=n_features)
    state.set(row_stride=codes.strides[0], feature_stride=codes.strides[1], n_nodes=n_nodes, n_bins=n_bins)
    state.set(statistics=np.ascontiguousarray(statistics), n_statistics=n_statistics, n_rows=n_rows)
    state.set(
        terms=np.empty(n_terms * n_rows, np.int64), n_terms=n_terms, scales=np.zeros((n_nodes, n_terms))
    )
    quantize(state.address)
    block_rows = max(MIN_BLOCK_ROWS, ROWS_PER_BIN * n_nodes * n_bins)
    step = 2 * -(-n_features // (2 * thread_pool.size))

    def sum_features(first: int, _: int) -> None:
        stop = min(first + step, n_features)
        for start in range(0, n_rows, block_rows):
            thread_pool.check_cancelled()
            add(state.address, first, stop, start, min(start + block_rows, n_rows))
        scale(state.address, first, stop)

    thread_pool.map(
        sum_features, range(0, n_features, step), codes.size * n_terms // MIN_THREAD_ADDITIONS + 1
    )
    return sums.view(np.float64)[:n_features, :, :, :n_statistics]


def compile_kernels(dtype: str) -> tuple[Any, Any, Any]:
    return compile_kernel(quantize_statistics), compile_kernel(add_codes, dtype), compile_kernel(scale_sums)


def quantize_statistics(address: int) -> None:
    """See `summation.quantize_by_group`. `scales` are 0, and first accumulate the maximum magnitudes."""
    state = as_code_sums(address)
    nodes, scales, n_rows, n_terms, width = (
        state.nodes,
        state.scales,
        state.n_rows,
        state.n_terms,
        state.n_statistics,
    )
    for row in range(n_rows):
        maxima, values = scales + (nodes[row] * n_terms if nodes else 0), state.statistics + row * width
        for term in range(width):
            # Storing only a new maximum keeps each row from waiting for the previous one's store.
            if xp.abs(values[term]) > maxima[term]:
                maxima[term] = xp.abs(values[term])
    for index in range(state.n_nodes * n_terms):
        scales[index] = compute_weight_scale(scales[index], to_float64(n_rows))
    for row in range(n_rows):
        node_scales, values = scales + (nodes[row] * n_terms if nodes else 0), state.statistics + row * width
        for term in range(0, width, 2):
            pair, second = state.terms + (term * n_rows + 2 * row), min(term + 1, width - 1)
            pair[0] = to_int64(xp.round(values[term] / node_scales[term]))
            pair[1] = to_int64(xp.round(values[second] / node_scales[second]))


def add_codes(address: int, first_feature: int, stop_feature: int, first_row: int, stop_row: int) -> None:
    state = as_code_sums(address)
    nodes, stride, n_terms = state.nodes, state.row_stride, state.n_terms
    node_size = state.n_bins * n_terms
    for feature in range(first_feature, stop_feature, 2):
        column = state.codes + feature * state.feature_stride
        next_column = state.codes + min(feature + 1, state.n_features - 1) * state.feature_stride
        for term in range(0, n_terms, 2):
            terms = state.terms + term * state.n_rows
            sums = state.sums + (feature * state.n_nodes * node_size + term)
            next_sums = sums + state.n_nodes * node_size
            for row in range(first_row, stop_row):
                offset, first, second = (
                    nodes[row] * node_size if nodes else 0,
                    terms[2 * row],
                    terms[2 * row + 1],
                )
                code, next_code = (
                    as_values(column + row * stride)[0],
                    as_values(next_column + row * stride)[0],
                )
                add_pair(sums + (offset + code * n_terms), first, second)
                add_pair(next_sums + (offset + next_code * n_terms), first, second)


def scale_sums(address: int, first_feature: int, stop_feature: int) -> None:
    """Convert the sums to floats, in place."""
    state = as_code_sums(address)
    n_terms, node_size = state.n_terms, state.n_bins * state.n_terms
    for feature in range(first_feature, stop_feature):
        for node in range(state.n_nodes):
            sums = state.sums + (feature * state.n_nodes + node) * node_size
            floats = as_float64s(as_address(sums))
            for term in range(n_terms):
                scale = state.scales[node * n_terms + term]
                for index in range(term, node_size, n_terms):
                    floats[index] = to_float64(sums[index]) * scale
