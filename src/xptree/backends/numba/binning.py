"""Binning: each value gets a 16-bit code that is non-decreasing in the value. Codes affect only speed.

- `RANKS`: a feature with few distinct values gets their ranks, from a hash table.
- `ESTIMATED`: any other gets an estimate of its distribution function, linear within each of `N_BUCKETS`.
  The random splitter must also encode its thresholds, so it uses `compute_log_code`, which needs no table.
- `PREDEFINED`: the code is the category, or the number of the feature's edges below the value.
"""

from typing import Any

import numpy as np

from xptree.backends.numba.frequent_values import (
    EXACT_BITS,
    find_frequent_values,
    hash_value,
    insert_frequent_codes,
)
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Float64s,
    Int32s,
    Int64s,
    Struct,
    Uint16s,
    as_float32s,
    as_float64s,
    as_uint16s,
    as_uint32s,
    make_pointer_cast,
    optimization_barrier,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_ops import (
    bits_to_float64,
    broadcast_integer,
    count_bits,
    float32_to_bits,
    float64_to_bits,
    get_last_lane,
    load,
    mask_to_bits,
    minimum,
    prefix_sum,
    store,
    to_int64,
    where,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.row_blocks import gather_values, locate_value, read_value
from xptree.backends.numba.sorting import sort_by_key
from xptree.backends.numba.state import MISSING, RANDOM
from xptree.backends.numba.state.data import Feature, Matrix

xp: Any = np

CHUNK_ROWS = 256
"""Rows read at a time, so that a row-major matrix passes through the cache once per group of features."""
MAX_GROUP_FEATURES = 32
N_BUCKETS = 1 << 13
"""A bucket is a float32's sign, exponent and first four mantissa bits."""
MIN_SAMPLE_SIZE, SAMPLE_SIZE = 640, 4096
"""Between these limits an eighth of the rows is sampled, so that a wide table is not read twice."""
N_PROBES = 33
"""The number of values from which a feature's center and scale are chosen."""
MAX_DISTINCT = 4096
MIN_EDGES = 2 * LANES

RANKS, ESTIMATED, PREDEFINED = range(3)


class FeatureBinner(Struct):
    method: int
    n_distinct: int
    table: Int32s  # a hash table of indices into `distinct`, or each bucket's ``first code << 16 | n codes``
    distinct: Int64s  # the bits of the values


class GroupBinner(Struct):
    """One thread's state."""

    matrix: Matrix
    features: Feature
    feature_indices: Int32s
    codes: Uint16s
    stride: int
    max_distinct: int
    distinct_values: Float64s  # (features, `max_distinct`)
    hash_bits: int
    binners: FeatureBinner
    values: Float64s
    temp_keys: Float64s
    order: Int32s
    temp_order: Int32s


as_group_binner = make_pointer_cast(GroupBinner)


def bin_features(address: int, first: int, stop: int) -> None:
    """Compute the codes of a range of at most `MAX_GROUP_FEATURES` of ``feature_indices``."""
    group = as_group_binner(address)
    features, size = group.feature_indices + first, stop - first
    for i in range(size):
        info, binner = group.features[features[i]], group.binners[i]
        binner.method, binner.n_distinct = PREDEFINED if info.n_categories or info.edges else RANKS, 0
        for slot in range(1 << group.hash_bits):
            binner.table[slot] = -1
    encode_rows(group, features, size, RANKS)
    for i in range(size):
        if group.binners[i].method == RANKS:
            rank_distinct_values(group, group.binners[i], features[i])
        elif group.binners[i].method == ESTIMATED:
            estimate_distribution(group, group.binners[i], features[i])
    encode_rows(group, features, size, ESTIMATED)


@inline
def read_chunk(matrix: Matrix, feature: int, start: int, out: Any) -> int:
    n, step = min(CHUNK_ROWS, matrix.n_rows - start), matrix.row_stride
    source = locate_value(matrix, start, feature)
    if matrix.is_double:
        for i in range(n):
            out[i] = as_float64s(source + optimization_barrier(i * step))[0]
    else:
        for i in range(n):
            out[i] = as_float32s(source + optimization_barrier(i * step))[0]
    return n


@inline
def prefetch_rows(matrix: Matrix, features: Int32s, size: int, start: int, part: int) -> None:
    """Prefetch one of `size` parts of a row-major chunk, so that its reads overlap with the encoding."""
    width = (features[size - 1] - features[0]) * matrix.column_stride
    for i in range(part, CHUNK_ROWS if 0 < width < matrix.row_stride else 0, size):
        row = locate_value(matrix, start + i, features[0])
        for offset in range(0, min(width, 8 * size) + 64, 64):
            prefetch(row + min(offset, width))


def encode_rows(group: GroupBinner, features: Int32s, size: int, method: int) -> None:
    """Encode the features of one `method`. The `RANKS` pass includes the `PREDEFINED` ones."""
    for start in range(0, group.matrix.n_rows, CHUNK_ROWS):
        for i in range(size):
            binner, info, values = group.binners[i], group.features[features[i]], group.values
            if binner.method != method and (binner.method != PREDEFINED or method != RANKS):
                continue
            n = read_chunk(group.matrix, features[i], start, values)
            if method == ESTIMATED:
                prefetch_rows(group.matrix, features, size, start + CHUNK_ROWS, i)
            codes = group.codes + (features[i] * group.stride + start)
            if RANDOM and binner.method == ESTIMATED:
                encode_by_log(info, values, n, codes)
            elif binner.method == ESTIMATED:
                encode_by_bucket(group, info, binner.table, n, codes)
            elif binner.method == RANKS:
                encode_by_hash(group, binner, n, codes)
            elif info.edges:
                encode_by_edges(info, values, n, codes, group.order)
            else:
                for row in range(n):
                    codes[row] = to_int64(minimum(values[row], MISSING))


@inline
def encode_by_hash(group: GroupBinner, binner: FeatureBinner, n: int, codes: Uint16s) -> None:
    """Number the values in order of first occurrence, or switch to `ESTIMATED` if there are too many."""
    table, distinct, values = binner.table, binner.distinct, group.values
    hash_bits, mask = group.hash_bits, (1 << group.hash_bits) - 1
    for row in range(n):
        value = where(values[row] != values[row], np.nan, values[row] + 0.0)
        bits, slot = float64_to_bits(value), hash_value(value, hash_bits)
        while table[slot] >= 0 and distinct[table[slot]] != bits:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            if binner.n_distinct == group.max_distinct:
                binner.method = ESTIMATED
                return
            table[slot], distinct[binner.n_distinct] = binner.n_distinct, bits
            binner.n_distinct += 1
        codes[row] = table[slot]


@inline
def rank_distinct_values(group: GroupBinner, binner: FeatureBinner, feature: int) -> None:
    info, values, order, ranks, n = group.features[feature], group.values, group.order, binner.table, 0
    for i in range(binner.n_distinct):
        values[n], order[n], ranks[i] = bits_to_float64(binner.distinct[i]), i, MISSING
        n += values[n] == values[n]
    sort_by_key(values, order, n, group.temp_keys, group.temp_order)
    info.is_exact, info.n_values = True, n
    for rank in range(n):
        ranks[order[rank]] = rank
        if rank and values[rank - 1] + info.min_gap >= values[rank]:
            info.is_exact = False
    if info.is_exact:
        info.values = group.distinct_values + feature * group.max_distinct
        for rank in range(n):
            info.values[rank] = values[rank]
    codes = group.codes + feature * group.stride
    for row in range(group.matrix.n_rows):
        codes[row] = ranks[optimization_barrier(codes[row])]


@inline
def compute_ordered_bits(info: Feature, value: Any) -> Any:
    """Return a 32-bit integer that is non-decreasing in `value`."""
    bits = to_int64(float32_to_bits((value - info.center) * info.scale + 0.0))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) + (1 << 31)


@inline
def estimate_distribution(group: GroupBinner, binner: FeatureBinner, feature: int) -> None:
    """Give each bucket a number of codes in proportion to its count in a sample."""
    values, table, n, n_rows = group.values, binner.table, 0, group.matrix.n_rows
    sample_size = MIN_SAMPLE_SIZE // 2 if RANDOM else min(max(n_rows >> 3, MIN_SAMPLE_SIZE), SAMPLE_SIZE)
    info, n_draws = group.features[feature], min(n_rows, sample_size)
    for draw in range(n_draws):
        values[n] = read_value(group.matrix, locate_value(group.matrix, draw * n_rows // n_draws, feature))
        n += values[n] == values[n]
    n_unused = find_frequent_values(info, values, n, table, group.temp_keys)
    n = remove_special_values(info, values, n)
    choose_center(group, info, n)
    if RANDOM:
        for i in range(info.n_frequent):
            info.frequent[i].code = compute_log_code(info, info.frequent[i].value)
        return
    for bucket in range(N_BUCKETS):
        table[bucket] = 0
    for i in range(n):
        table[compute_ordered_bits(info, values[i]) >> 19] += 1
    first, codes_per_value = 0, (MISSING - 1 - n_unused) // max(n, 1)
    for start in range(0, N_BUCKETS, LANES):
        widths = load(table + start)
        store(table + start, broadcast_integer(first << 16))
        if mask_to_bits(widths != 0):  # Most buckets are empty.
            widths *= codes_per_value
            ends = prefix_sum(widths) + first
            store(table + start, (ends - widths) << 16 | widths)
            first = get_last_lane(ends)
    n_unused = 0
    for i in range(info.n_frequent):
        frequent = info.frequent[i]
        bits = compute_ordered_bits(info, frequent.value)
        bucket = table[bits >> 19]
        frequent.first_code = interpolate_code(bits, bucket) + n_unused
        frequent.code = (frequent.first_code + (frequent.n_codes - EXACT_BITS) // 2) | EXACT_BITS
        n_unused += frequent.n_codes


@inline
def remove_special_values(info: Feature, values: Float64s, n: int) -> int:
    """Keep the values that are finite and not frequent, and return their number."""
    n_kept = 0
    for i in range(n):
        value = values[n_kept] = values[i]
        is_kept = abs(value) < np.inf
        for j in range(info.n_frequent):
            is_kept &= value != info.frequent[j].value
        n_kept += is_kept
    return n_kept


@inline
def interpolate_code(ordered_bits: Any, bucket: Any) -> Any:
    fraction = (ordered_bits >> 3) & 0xFFFF
    return (bucket >> 16 & 0xFFFF) + (fraction * (bucket & 0xFFFF) >> 16)


@inline
def choose_center(group: GroupBinner, info: Feature, n: int) -> None:
    """The center is 0, unless the median is far from 0 relative to the interquartile range."""
    probes, size = group.values + SAMPLE_SIZE, min(n, N_PROBES)
    probes[0] = 0.0
    for i in range(size):
        probes[i] = group.values[i * n // size]
    sort_by_key(probes, group.order, size, group.temp_keys, group.temp_order)
    median, width = probes[size // 2], probes[3 * size // 4] - probes[size // 4]
    info.center = median if abs(median) > (1.0 if RANDOM else 4.0) * width else 0.0
    for i in range(size if RANDOM else 0):
        distance = abs(probes[i] - info.center)
        width = distance if distance and (distance < width or not width) else width
    info.scale = 1.0 / min(max(width, abs(median) * 2.0**-40, 1e-300), 1e300) if width or median else 1.0


@inline
def encode_by_bucket(group: GroupBinner, info: Feature, table: Int32s, n: int, codes: Uint16s) -> None:
    values, buckets, ordered_bits = group.values, group.order, as_uint32s(group.temp_order)
    for row in range(0, n, LANES):
        bits = compute_ordered_bits(info, load(values + row))
        store(ordered_bits + row, bits)
        store(buckets + row, bits >> 19)
    gather_values(table, buckets, n, buckets)
    for row in range(0, n, LANES):
        estimate = interpolate_code(load(ordered_bits + row), load(buckets + row))
        store(codes + row, insert_frequent_codes(info, load(values + row), estimate))


@inline
def compute_log_code(info: Feature, value: Any) -> Any:
    """There are 1,024 codes for each of almost 32 powers of two on either side of the center.

    A code is inserted for each frequent value, and one more to separate it from the higher values.
    """
    offset = (value - info.center) * info.scale
    steps = (to_int64(float32_to_bits(minimum(xp.abs(offset) + 1.0, 4.2e9))) - (127 << 23)) >> 13
    code = MISSING // 2 + where(offset < 0.0, 0 - steps, steps)
    for i in range(info.n_frequent):
        code += where(value > info.frequent[i].value, 2, 0) + where(value == info.frequent[i].value, 1, 0)
    return code


@inline
def encode_by_log(info: Feature, values: Float64s, n: int, codes: Uint16s) -> None:
    for row in range(0, n, LANES):
        value = load(values + row)
        store(codes + row, where(value != value, MISSING, compute_log_code(info, value)))


@inline
def encode_by_edges(info: Feature, values: Float64s, n: int, codes: Uint16s, starts: Int32s) -> None:
    """Binary-search all values in lockstep down to `MIN_EDGES` edges, and compare those as two vectors.

    The edges are padded with inf to a power of two.
    """
    edges, step = info.edges, info.n_edges >> 1
    for row in range(n):
        starts[row] = 0
    while step >= MIN_EDGES:
        for row in range(n):
            starts[row] += where(edges[optimization_barrier(starts[row]) + step - 1] < values[row], step, 0)
        step >>= 1
    for row in range(n):
        value, last = values[row], edges + starts[row]
        low, high = mask_to_bits(load(last) < value), mask_to_bits(load(last + LANES) < value)
        codes[row] = where(value != value, MISSING, starts[row] + count_bits(low) + count_bits(high))


def transpose_codes(codes: int, stride: int, width: int, out: int, start: int, stop: int) -> None:
    """Copy a range of rows from feature-major to row-major order."""
    source, target = as_uint16s(codes), as_uint16s(out)
    for first in range(start, stop, CHUNK_ROWS):
        for feature in range(width):
            for row in range(first, min(first + CHUNK_ROWS, stop)):
                target[row * width + feature] = source[feature * stride + row]
