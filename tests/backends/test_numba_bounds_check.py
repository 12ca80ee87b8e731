"""The bounds-checked mode. It is selected at import, so the `check_*` cases run in a child pytest."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.equality import assert_tuned_matches_portable
from xptree import DecisionTreeClassifier, RandomForestClassifier
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import (
    Int64s,
    Struct,
    as_int64s,
    get_address,
    make_pointer_cast,
    make_stack_allocator,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_compress import compress_lanes, count_compress_lanes
from xptree.backends.numba.intrinsics.simd_narrow import load_strided_column, warm_cache_line
from xptree.backends.numba.intrinsics.simd_ops import (
    add_pair,
    broadcast_integer,
    gather,
    load,
    reduce_sum,
    store,
    transpose_tile,
)
from xptree.backends.numba.intrinsics.struct_buffer import StructBuffer

SIZE = 128
ACCESS_SIZES = {
    "load": 1,
    "store": 1,
    "vector load": 8,
    "vector store": 8,
    "gather": 1,
    "gather indices": 8,
    "pair": 2,
    "transpose": 64,
    "compress": count_compress_lanes(8),
    "strided load": 64,
    "cache warming": 1,
    "field load": 2,
    "field store": 2,
    "stack": 1,
}
"""The int64s that each operation of `access_memory` spans."""


class Pair(Struct):
    count: int
    values: Int64s


as_pair, allocate_stack = make_pointer_cast(Pair), make_stack_allocator(SIZE)


def test_checked_mode():
    command = [sys.executable, "-m", "pytest", "-q", "-o", "python_functions=check_", __file__]
    result = subprocess.run(
        command, env=os.environ | {"XPTREE_BOUNDS_CHECK": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def access_memory(operation, address, index):
    pointer, stack = as_int64s(address) + index, allocate_stack()
    store(stack, broadcast_integer(0))
    prefetch(pointer + 10**9)
    if operation == 0:
        return pointer[0]
    if operation == 1:
        pointer[0] = 1
    elif operation == 2:
        return reduce_sum(load(pointer))
    elif operation == 3:
        store(pointer, broadcast_integer(1))
    elif operation == 4:
        stack[5] = index
        return reduce_sum(gather(stack, as_int64s(address)))
    elif operation == 5:
        return reduce_sum(gather(pointer, stack))
    elif operation == 6:
        add_pair(pointer, 1, 1)
    elif operation == 7:
        transpose_tile(pointer, 8, (stack, stack, stack, stack, stack, stack, stack, stack))
    elif operation == 8:
        compress_lanes(0, (pointer, stack), stack)
    elif operation == 9:
        return reduce_sum(load_strided_column(8, pointer))
    elif operation == 10:
        warm_cache_line(pointer)
    elif operation == 11:
        return as_pair(pointer).count + bool(as_pair(pointer).values)
    elif operation == 12:
        as_pair(pointer).count, as_pair(pointer).values = 1, stack
    else:
        stack[index] = 1
    return 0


@pytest.mark.parametrize(
    ("operation", "size"), list(enumerate(ACCESS_SIZES.values())), ids=list(ACCESS_SIZES)
)
def check_each_access_is_confined_to_its_buffer(operation, size):
    memory, kernel = np.zeros((3, SIZE), np.int64), compile_kernel(access_memory)
    before, address, _ = map(get_address, memory)
    for index in 0, SIZE - size:
        kernel(operation, address, index)
    for index in -1, SIZE - size + 1, SIZE + 8, 1 << 40, -(1 << 50):
        memory[1] = 0
        with pytest.raises(IndexError, match="kernel access_memory"):
            kernel(operation, address, index)
    assert not memory[::2].any()
    assert kernel(0, before, SIZE - 1) == 0


def check_null_untagged_and_freed_addresses_fail():
    array = np.zeros(SIZE, np.int64)
    for address in 0, array.ctypes.data, get_address(array.copy()):
        with pytest.raises(IndexError):
            compile_kernel(access_memory)(0, address, 0)


def write_through_field(address, struct_index, index):
    pair = as_pair(address)[struct_index]
    pair.values = pair.values + 1
    pair.values[index] = 1


def check_bounds_survive_storage_in_a_struct():
    pair, kernel = StructBuffer(Pair), compile_kernel(write_through_field)
    pair.allocate(16, "values")
    kernel(pair.address, 0, 14)
    with pytest.raises(
        IndexError, match="write_through_field: 8 bytes at offset 128 of a buffer of 128 bytes"
    ):
        kernel(pair.address, 0, 14)
    with pytest.raises(IndexError, match="offset 24 of a buffer of 16 bytes"):
        kernel(pair.address, 1, 0)


def make_table():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(9, size=2000), rng.normal(size=(2000, 8))])
    return X, np.sin(X).sum(axis=1) + rng.normal(size=2000) > 0


def check_fit_and_prediction_pass():
    (X, y), model = (
        make_table(),
        RandomForestClassifier(3, categorical_features=[0], category_guard=False, n_jobs=2, random_state=0),
    )
    assert_tuned_matches_portable(model, X, y)
    expected = model.set_params(kernels="portable").fit(X, y).predict_proba(X), model.explain(X).contributions
    assert_array_equal(model.set_params(kernels="tuned").predict_proba(X), expected[0])
    assert_array_equal(model.explain(X).contributions, expected[1])


def check_undersized_workspace_buffers_fail(monkeypatch):
    def reserve_half(buffer, n_bytes, is_filled=True):
        is_workspace = type(buffer) is not StructBuffer
        return reserve(buffer, n_bytes // 2 if is_workspace else n_bytes, is_filled)

    reserve = StructBuffer.reserve
    monkeypatch.setattr(StructBuffer, "reserve", reserve_half)
    with pytest.raises(IndexError, match="Out-of-bounds access in kernel"):
        DecisionTreeClassifier(kernels="tuned").fit(*make_table())
