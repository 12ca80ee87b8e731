"""Pointers, structs, SIMD operations and the compile cache, each against NumPy or ctypes."""

import ctypes
import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xptree.backends.numba.intrinsics import simd_ops as simd
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.ndarray_abi import get_array_fields, get_array_handle
from xptree.backends.numba.intrinsics.pointers import (
    Embedded,
    Float64s,
    Int32s,
    Struct,
    as_address,
    as_float32s,
    as_float64s,
    as_int32s,
    as_int64s,
    as_uint8s,
    as_uint16s,
    as_uint32s,
    as_values,
    define_record_pointer,
    get_address,
    make_pointer_cast,
    make_stack_allocator,
    optimization_barrier,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_compress import (
    compress_lanes,
    count_compress_lanes,
    get_lane_count,
)
from xptree.backends.numba.intrinsics.simd_narrow import (
    TILE_ROWS,
    is_greater_unsigned,
    load_column,
    load_strided_column,
)
from xptree.backends.numba.intrinsics.simd_ops import load, store
from xptree.backends.numba.intrinsics.simd_types import CODE_LANES, LANES
from xptree.backends.numba.intrinsics.struct_buffer import SLAB_BYTES, StructBuffer
from xptree.backends.numba.scan import find_min_integer

xp = np
IS_DOUBLED = False
RECORD = np.dtype([("small", np.int16), ("ratio", np.float32), ("large", np.int64)], align=True)


class Inner(Struct):
    count: int
    values: Float64s


class Outer(Struct):
    scale: float
    inner: Embedded[Inner]
    other: Inner
    indices: Int32s
    is_null: bool


as_outer, as_records = (
    make_pointer_cast(Outer),
    make_pointer_cast(define_record_pointer("TestRecord", RECORD)),
)
allocate_vector = make_stack_allocator(LANES)


def run_kernel(function, *buffers, dtype="uint16"):
    return compile_kernel(function, dtype)(*map(get_address, buffers))


def access_scalars(unsigned, signed, single, address):
    out, stack = as_float64s(address), allocate_vector()
    stack[LANES - 1] = optimization_barrier(7)
    prefetch(out + 10**9)
    out[0], out[1], out[2] = as_uint8s(unsigned)[1], (as_int32s(signed) + 2)[-1], as_float32s(single)[0]
    out[3], out[4] = as_address(out + 3) - address, stack[LANES - 1]
    out[5], out[6] = bool(out), not as_int64s(0)
    as_uint8s(unsigned)[0] = 0x1FE


def test_pointers_widen_loads_and_truncate_stores():
    unsigned, out = np.array([0, 255], np.uint8), np.empty(7)
    run_kernel(access_scalars, unsigned, np.array([0, -5], np.int32), np.array([0.1], np.float32), out)
    assert out.tolist() == [255, -5, float(np.float32(0.1)), 24, 7, 1, 1]
    assert unsigned.tolist() == [0xFE, 255]


def access_structs(address, records):
    outer, record = as_outer(address), as_records(records)[1]
    for i in range(outer.inner.count):
        outer.inner.values[i] = outer.scale * outer.other.values[i]
    outer.is_null, outer.other.count = not outer.indices, record.small
    outer.other.values = outer.inner.values + 1
    record.large, record.ratio = -(1 << 40), record.ratio / 2


def test_structs_have_the_layout_of_ctypes_and_numpy():
    other = StructBuffer(Inner, values=np.array([1.0, 2.0, 3.0]))
    outer = StructBuffer(Outer, scale=0.5, other=other, indices=None)
    outer.set("inner", count=3, values=np.zeros(3))
    records = np.array([(1, 1, 1), (-2, 3, 4)], RECORD)
    gc.collect()
    run_kernel(access_structs, outer.fields, records)
    assert outer.arrays["inner.values"].tolist() == [0.5, 1.0, 1.5]
    assert (outer.fields.is_null, other.fields.count) == (1, -2)
    assert other.fields.values == outer.fields.inner.values + 8
    assert records.tolist() == [(1, 1, 1), (-2, 1.5, -(1 << 40))]
    assert Outer.dtype.itemsize == ctypes.sizeof(outer.fields) == 6 * 8


def test_structs_of_the_same_name_are_distinct_types():
    assert define_record_pointer("Inner", RECORD) != Inner.pointer
    assert define_record_pointer("Inner", RECORD) == define_record_pointer("Inner", RECORD)


def test_struct_buffer_allocations_are_aligned_and_disjoint():
    buffer, sizes = StructBuffer(Outer), [1, 65, *[SLAB_BYTES // 4] * 5, SLAB_BYTES, 5 * SLAB_BYTES]
    ranges = [(buffer.reserve(size, is_filled=False), size) for size in sizes]
    buffer.allocate(100, "values", embedded="inner")
    buffer.allocate(100, "indices")
    starts, lengths = np.array(
        sorted([*ranges, (buffer.fields.inner.values, 800), (buffer.fields.indices, 400)])
    ).T
    assert not (starts % 64).any()
    assert (np.diff(starts) >= lengths[:-1]).all()


def read_array_fields(handle):
    array = get_array_fields(handle)
    return array.shape[0], array.shape[1], array.strides[0], array.strides[1], as_float64s(array.data)[0]


def test_array_fields_match_numpy():
    array = np.arange(24.0).reshape(4, 6)[::-1, ::2]
    assert compile_kernel(read_array_fields)(get_array_handle(array)) == (4, 3, -48, 16, 18.0)


def compute_floats(source, target):
    a, b, out = load(as_float64s(source)), load(as_float64s(source) + LANES), as_float64s(target)
    fraction, exponent = xp.frexp(xp.abs(a))
    for result in (
        (a + b) * 2 - a / b,
        -a,
        simd.where(a < b, a, 0.0),
        simd.where(b != b, simd.broadcast_float(1), 0.0),
        simd.minimum(a, b),
        simd.maximum(b, a),
        xp.sqrt(xp.abs(a)),
        xp.round(a),
        fraction,
        simd.to_float64(exponent),
        xp.ldexp(a, exponent),
        simd.to_float64(simd.to_int64(a)),
        simd.bits_to_float64(simd.float64_to_bits(a) + 1),
        xp.log(xp.abs(a)),
    ):
        store(out, result)
        out = out + LANES
    return simd.reduce_min(a), simd.reduce_max(a), simd.reduce_sum(a), simd.get_last_lane(a)


def test_float_vectors_match_numpy():
    a, b = operands = np.array([[2.5, -3.5, 0.125, 7, -9.75, 100, 1, 6], [1, -3.5, np.nan, 8, 3, -2, 0.1, 7]])
    out, (fraction, exponent) = np.empty((14, LANES)), np.frexp(abs(a))
    assert run_kernel(compute_floats, operands, out) == (a.min(), a.max(), a.sum(), a[-1])
    expected = [(a + b) * 2 - a / b, -a, np.where(a < b, a, 0), np.isnan(b), np.minimum(a, b), np.fmax(a, b)]
    expected += [np.sqrt(abs(a)), np.round(a), fraction, exponent, np.ldexp(a, exponent), np.trunc(a)]
    assert_array_equal(out[:-1], [*expected, np.nextafter(a, a * np.inf)])
    assert_allclose(out[-1], np.log(abs(a)), rtol=1e-14)


def convert_vectors(integers, floats, converted):
    for i in range(0, 4096, LANES):
        store(as_float64s(floats) + i, load(as_int64s(integers) + i))
        store(as_int64s(converted) + i, load(as_float64s(floats) + i))


def test_conversions_round_like_numpy_at_every_magnitude():
    rng = np.random.default_rng(0)
    integers = rng.integers(-(2**63), 2**63 - 1024, 4096) >> rng.integers(64, size=4096)
    integers[:8] = 0, -1, 2**31, -(2**31), 2**32 - 1, 2**53 + 1, 2**53 + 3, -(2**63)
    floats, converted = np.empty(4096), np.empty(4096, np.int64)
    run_kernel(convert_vectors, integers, floats, converted)
    assert_array_equal(floats, integers.astype(np.float64))
    assert_array_equal(converted, floats.astype(np.int64))


def get_prefix_bits(n):
    return simd.mask_to_bits(simd.mask_first_lanes(n)), simd.mask_to_bits(simd.mask_first_code_lanes(n))


@pytest.mark.parametrize("n", [0, 1, 7, 8, 9, 31, 32, 33, 1 << 15, 1 << 16, 1 << 40])
def test_prefix_masks_saturate(n):
    assert compile_kernel(get_prefix_bits)(n) == (2 ** min(n, LANES) - 1, 2 ** min(n, CODE_LANES) - 1)


def find_weight_limit(bits):
    return find_min_integer(simd.bits_to_float64(bits))


@pytest.mark.parametrize("limit", [1.0, 1.5, 2.0**53, 2.0**53 + 2, 2.0**53 + 4, 2.0**60, 1.7 * 2.0**60])
def test_integer_weight_limit_equals_the_float_comparison(limit):
    weight = compile_kernel(find_weight_limit)(int(np.float64(limit).view(np.int64)))
    assert float(weight - 1) < limit <= float(weight)


def compute_integers(source, target):
    a, b, out = load(as_int32s(source)), load(as_int32s(source) + LANES), as_int64s(target)
    for result in (
        a * b - 3,
        (a & b) ^ (a | 5),
        (a << 40) >> 3,
        xp.multiply(a, 1 << 62),
        simd.prefix_sum(a),
        simd.shift_lanes(a, b),
        simd.even_lanes(a, b),
        simd.odd_lanes(a, b),
        simd.count_lane_bits(b),
        simd.where(simd.mask_first_lanes(3), simd.get_lane_indices(), -1),
        simd.where(simd.bits_to_mask(0b10010), simd.broadcast_integer(9), 0),
    ):
        store(out, result)
        out = out + LANES
    reductions = simd.reduce_min(a), simd.reduce_max(a), simd.reduce_sum(a), simd.reduce_or(b)
    counts = simd.count_bits(44), simd.trailing_zeros(44), simd.leading_zeros(44), simd.trailing_zeros(0)
    return reductions, counts, simd.mask_to_bits(a >= 0)


def test_integer_vectors_match_numpy():
    operands, out = (
        np.array([[5, -3, 0, 9, -70, 1, 2, 8], range(1, 9)], np.int32),
        np.empty((11, LANES), np.int64),
    )
    (a, b), joined = operands.astype(np.int64), operands.ravel()
    scalars = run_kernel(compute_integers, operands, out)
    assert scalars == ((-70, 9, -48, 15), (3, 2, 58, 64), 0b11101101)
    expected = [a * b - 3, (a & b) ^ (a | 5), a << 37, a * (1 << 62), a.cumsum(), joined[7:15], joined[::2]]
    expected += [joined[1::2], np.bitwise_count(b), [0, 1, 2, *[-1] * 5], [0, 9, 0, 0, 9, 0, 0, 0]]
    assert_array_equal(out, expected)


def move_vectors(source, indices, gathered, transposed):
    rows = as_uint16s(source)
    store(as_int64s(gathered), simd.gather(as_int64s(indices), rows))
    simd.add_pair(as_int64s(gathered) + 2, 10, 20)
    sources = rows, rows + 8, rows + 16, rows + 24, rows + 32, rows + 40, rows + 48, rows + 56
    simd.transpose_tile(as_uint16s(transposed), LANES + 1, sources)
    codes = simd.load_codes(rows)
    return simd.mask_to_bits(
        (codes > simd.broadcast_code(40_000)) & simd.mask_first_code_lanes(20)
    ), simd.reduce_max(codes)


def test_gather_transpose_and_unsigned_codes():
    rng = np.random.default_rng(0)
    source, indices = rng.integers(1 << 16, size=64, dtype=np.uint16), rng.integers(64, size=LANES)
    gathered, transposed = np.empty(LANES, np.int64), np.zeros((LANES, LANES + 1), np.uint16)
    bits, max_code = run_kernel(move_vectors, source, indices, gathered, transposed)
    assert_array_equal(gathered - source[indices], [0, 0, 10, 20, 0, 0, 0, 0])
    assert_array_equal(transposed, np.c_[source.reshape(LANES, LANES).T, np.zeros(LANES)])
    assert bits == (1 << np.flatnonzero(source[:20] > 40_000)).sum()
    assert max_code == source[:CODE_LANES].max()


def compare_columns(address):
    values = as_uint32s(address)
    return simd.mask_to_bits(is_greater_unsigned(load_strided_column(8, values + 1), load_column(values)))


def test_tile_columns_compare_as_unsigned():
    values = np.random.default_rng(0).integers(1 << 32, size=2 * TILE_ROWS, dtype=np.uint32)
    expected = np.packbits(values[1::2] > values[:TILE_ROWS], bitorder="little").view(np.int64)
    assert run_kernel(compare_columns, values) == expected[0]


def partition_lanes(bits, source, unset, selected):
    compress_lanes(as_int64s(bits)[0], (as_values(unset), as_values(selected)), as_values(source))
    return get_lane_count(as_values(source))


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
def test_compress_matches_boolean_indexing(dtype):
    source = np.arange(count_compress_lanes(np.dtype(dtype).itemsize), dtype=dtype)
    for bits in *range(256), -1, 0x9D3C_52A7:
        mask, (unset, selected) = (bits >> np.arange(len(source))) % 2 == 1, np.empty((2, len(source)), dtype)
        assert run_kernel(partition_lanes, np.array([bits]), source, unset, selected, dtype=dtype) == len(
            source
        )
        assert_array_equal(unset[: (~mask).sum()], source[~mask])
        assert_array_equal(selected[: mask.sum()], source[mask])


def scale_integer(value):
    return 2 * value if IS_DOUBLED else value


def test_each_flag_setting_compiles_once():
    doubled = compile_kernel(scale_integer, IS_DOUBLED=True)
    assert (doubled(3), compile_kernel(scale_integer, IS_DOUBLED=False)(3)) == (6, 3)
    assert compile_kernel(scale_integer, IS_DOUBLED=True) is doubled
