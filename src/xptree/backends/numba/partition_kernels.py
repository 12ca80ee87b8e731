"""`PartitionKernels`, compiled for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.backends.array_api.binning import BinEdges
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.backends.array_api.partition_kernels import Accumulator, PartitionKernels, Subdivision
from xptree.backends.numba.intrinsics.compiler import compile_kernel, inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int32s,
    Int64s,
    Struct,
    Uint16s,
    as_int64s,
    as_values,
    get_address,
    make_pointer_cast,
    optimization_barrier,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    float64_to_bits,
    load,
    maximum,
    minimum,
    store,
    to_float64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer
from xptree.backends.numba.row_blocks import gather_values
from xptree.ranges import compute_offsets

BUFFER_SIZE = 1024
BLOCK_BYTES = 1 << 18
"""The size of a block of rows of a row-major matrix, which stays in cache while its features are read."""
MAGNITUDE_MASK = 2**63 - 1


class PartitionState(Struct):
    """A pass over a frontier with `n_drawn` features per node. See `BinEdges` for `high` to `n_steps`."""

    values: int
    row_stride: int
    feature_stride: int
    rows: Int64s
    offsets: Int64s
    n_nodes: int
    features: Int64s
    n_drawn: int
    block_rows: int
    n_bins: int
    n_slots: int
    high: Float64s
    min_bits: Int64s
    shifts: Int64s
    lookup: Uint16s
    n_steps: Int64s
    accumulators: Int64s
    """Three addresses each: of the entries' channel offsets, of their values, and of the sums."""
    n_accumulators: int
    buffer: Float64s
    codes: Int32s
    low: Float64s  # `select_entries`: the ranges from `low` to `high`, grouped by node
    range_offsets: Int64s
    out_entries: Int64s  # the selected entries, whose values are in `buffer`
    out_ranges: Int64s


as_partition_state = make_pointer_cast(PartitionState)


class NumbaPartitionKernels(PartitionKernels):
    def add_to_bins(
        self, samples: SampleStatistics, features: Array, edges: BinEdges, accumulators: list[Accumulator]
    ) -> None:
        state = self._create_state(samples, features)
        state.set(**{name: getattr(edges, name) for name in BinEdges._fields[1:]})
        state.set(n_bins=edges.n_bins, n_slots=edges.lookup.shape[1] - 1, n_accumulators=len(accumulators))
        state.set(buffer=np.empty(BUFFER_SIZE), codes=np.empty(BUFFER_SIZE, np.int32))
        arrays = [
            (None if channel is None else channel * np.int64(sums[0].size), values, sums)
            for channel, values, sums in accumulators
        ]
        state.set(accumulators=np.array([list(map(get_address, triple)) for triple in arrays]))
        self._run_kernel(add_to_bins, state)

    def select_entries(
        self, samples: SampleStatistics, feature: Array, ranges: Subdivision, offsets: NDArray[np.int64]
    ) -> list[NDArray[Any]]:
        entries, values, indices = (np.empty(len(samples.rows), dtype) for dtype in (int, float, int))
        low, high, starts = map(np.ascontiguousarray, (ranges.low, ranges.high, offsets))
        state = self._create_state(samples, feature[:, None], low=low, high=high, range_offsets=starts)
        state.set(out_entries=entries, buffer=values, out_ranges=indices)
        count = self._run_kernel(select_entries, state)
        return [entries[:count], values[:count], indices[:count]]

    def read_values(self, samples: SampleStatistics, feature: Array) -> Array:
        values = np.empty(len(samples.rows))
        self._run_kernel(read_values, self._create_state(samples, feature[:, None], buffer=values))
        return values

    def _create_state(self, samples: SampleStatistics, features: Array, **fields: Any) -> StructBuffer:
        row_stride, feature_stride = self.values.strides
        state = StructBuffer(PartitionState, values=get_address(self.values), rows=samples.rows, **fields)
        state.set(row_stride=row_stride, feature_stride=feature_stride, n_drawn=features.shape[1])
        state.set(offsets=compute_offsets(samples.frontier.sizes), n_nodes=len(features))
        is_row_major = abs(row_stride) > abs(feature_stride)
        block_rows = max(BLOCK_BYTES // abs(row_stride), 64) if is_row_major else len(samples.rows) + 1
        state.set(features=np.ascontiguousarray(features, np.int64), block_rows=block_rows)
        return state

    def _run_kernel(self, function: Any, state: StructBuffer) -> Any:
        return compile_kernel(function, self.values.dtype.name)(state.address)


@inline
def read_range(state: PartitionState, feature: int, start: int, count: int, out: Float64s) -> None:
    column, rows, stride = state.values + feature * state.feature_stride, state.rows + start, state.row_stride
    for i in range(count):
        out[i] = to_float64(as_values(column + optimization_barrier(rows[i] * stride))[0])


@inline
def bisect_edges(edges: Float64s, value: float, start: int, stop: int) -> int:
    """Return the first index from `start` whose edge is not below `value`, or `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        is_below = edges[middle] < value
        start, stop = where(is_below, middle + 1, start), where(is_below, stop, middle)
    return start


@inline
def encode_buffer(state: PartitionState, feature: int, count: int) -> None:
    """The binary searches advance together, so that no load waits for the previous one."""
    values, codes, last, half = state.buffer, state.codes, state.n_bins - 1, state.n_slots >> 1
    min_bits, shift = state.min_bits[feature], state.shifts[feature]
    edges, lookup = state.high + feature * state.n_bins, state.lookup + feature * (2 * half + 1)
    for i in range(0, count, LANES):
        vector = load(values + i)
        slot = minimum(maximum((float64_to_bits(vector) & MAGNITUDE_MASK) - min_bits, 0) >> shift, half - 1)
        store(codes + i, where(vector != vector, 2 * half, where(vector < 0.0, half - 1 - slot, half + slot)))
    gather_values(lookup, codes, count, codes)
    step = 1 << state.n_steps[feature] >> 1
    while step:
        for i in range(count):
            edge = edges[optimization_barrier(min(codes[i] + step - 1, last))]
            codes[i] += where(edge < values[i], step, 0)
        step >>= 1


@inline
def accumulate_codes(state: PartitionState, first_bin: int, start: int, count: int) -> None:
    codes = state.codes
    for accumulator in range(state.n_accumulators):
        addresses = state.accumulators + 3 * accumulator
        offsets, values = as_int64s(addresses[0]), as_int64s(addresses[1])
        sums = as_int64s(addresses[2]) + first_bin
        for i in range(count):
            index = optimization_barrier(codes[i] + (offsets[start + i] if offsets else 0))
            sums[index] += values[start + i] if values else 1


def add_to_bins(address: int) -> None:
    state, first_node = as_partition_state(address), 0
    for block_start in range(0, state.offsets[state.n_nodes], state.block_rows):
        block_stop = min(block_start + state.block_rows, state.offsets[state.n_nodes])
        while state.offsets[first_node + 1] <= block_start:
            first_node += 1
        for rank in range(state.n_drawn):
            node, start = first_node, block_start
            while start < block_stop:
                while state.offsets[node + 1] <= start:
                    node += 1
                count = min(BUFFER_SIZE, min(block_stop, state.offsets[node + 1]) - start)
                feature = state.features[node * state.n_drawn + rank]
                read_range(state, feature, start, count, state.buffer)
                encode_buffer(state, feature, count)
                accumulate_codes(state, (rank * state.n_nodes + node) * (state.n_bins + 1), start, count)
                start += count


def select_entries(address: int) -> int:
    state, count = as_partition_state(address), 0
    low, high, entries, values = state.low, state.high, state.out_entries, state.buffer
    ranges = state.out_ranges
    for node in range(state.n_nodes):
        first, stop, start = state.range_offsets[node], state.range_offsets[node + 1], state.offsets[node]
        if first == stop:
            continue
        # The values are filtered in place: by the span of all ranges, and then by each range.
        min_value, max_value, unfiltered, n_spanned = low[first], high[stop - 1], values + count, count
        read_range(state, state.features[node], start, state.offsets[node + 1] - start, unfiltered)
        for i in range(state.offsets[node + 1] - start):
            value = unfiltered[i]
            entries[n_spanned], values[n_spanned] = start + i, value
            n_spanned += (value >= min_value) & (value <= max_value)
        for i in range(count, n_spanned):
            index = bisect_edges(high, values[i], first, stop - 1)
            entries[count], values[count], ranges[count] = entries[i], values[i], index
            count += values[count] >= low[index]
    return count


def read_values(address: int) -> None:
    state = as_partition_state(address)
    for node in range(state.n_nodes):
        start = state.offsets[node]
        read_range(state, state.features[node], start, state.offsets[node + 1] - start, state.buffer + start)
