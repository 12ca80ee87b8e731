"""A mock of CuPy on NumPy, which counts launches, synchronizations, transfers and allocated bytes.

It takes no NumPy operands and offers only the functions listed here, each of which CuPy has. Where CuPy is
known to differ from NumPy, it behaves as CuPy does.
"""

import operator
import time
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext
from functools import cached_property
from types import ModuleType, SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

FUNCTIONS = """abs add all any arange argmax argsort broadcast_to concat count_nonzero cumulative_sum floor
full full_like isfinite isnan log log1p log2 max maximum min minimum multiply nonzero ones ones_like
permute_dims repeat reshape round searchsorted sort sqrt stack sum take unique_inverse unique_values unstack
where zeros zeros_like""".split()  # noqa: SIM905
SYNCHRONIZATIONS = {
    "nonzero": 1,
    "repeat": 1,
    "sort": 1,
    "argsort": 1,
    "unique_inverse": 2,
    "unique_values": 2,
}
VIEW_FUNCTIONS = {"broadcast_to", "permute_dims", "reshape", "unstack"}
OPERATORS = "add sub mul truediv floordiv mod lshift rshift and or xor".split()  # noqa: SIM905
POISON = 0xA5
POINTER_SLOT_COUNT = 1 << 16


class Activity:
    """What the host has asked of the device since the last `reset`."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.launches = self.synchronizations = self.uploaded_bytes = self.downloaded_bytes = 0
        self.largest_download = 0
        """In elements."""
        self.device_seconds = 0.0

    @contextmanager
    def record_launch(self, launch_count=1):
        self.launches += launch_count
        start, earlier_seconds = time.perf_counter(), self.device_seconds
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            # An assignment, so that a nested call does not count twice.
            self.device_seconds = earlier_seconds + time.perf_counter() - start


class OutOfMemoryError(MemoryError):
    """Named as CuPy's is."""


class Memory:
    """Counts the live allocations, while `limit` is in effect."""

    def __init__(self):
        self.capacity, self.peak_bytes, self._sizes, self._is_limited = 1 << 30, 0, {}, False

    @property
    def free_bytes(self):
        return self.capacity - sum(self._sizes.values())

    @contextmanager
    def limit(self, capacity):
        self.capacity, self._is_limited = capacity, True
        try:
            yield self
        finally:
            self.__init__()

    def track(self, array):
        owner = array if array.base is None else array.base
        if self._is_limited and id(owner) not in self._sizes:
            if owner.nbytes > self.free_bytes:
                raise OutOfMemoryError(f"Out of memory allocating {owner.nbytes} bytes.")
            self._sizes[id(owner)] = owner.nbytes
            self.peak_bytes = max(self.peak_bytes, self.capacity - self.free_bytes)
            weakref.finalize(owner, self._sizes.pop, id(owner))


activity, memory = Activity(), Memory()
_pointer_table = None
_free_slots = deque(range(1, POINTER_SLOT_COUNT - 2))


def use_pointer_table(table):
    """From now on, record in `table` the address range of each array whose pointer is taken."""
    global _pointer_table
    _pointer_table = table


def _release_slot(slot):
    _pointer_table[slot] = 0
    _free_slots.appendleft(slot)


class Device(nullcontext):
    id = 0

    def __repr__(self):
        return "<mock CUDA Device 0>"


DEVICE = Device()


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value.memory if isinstance(value, DeviceArray) else value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return DeviceArray(np.asarray(value))


def flush_subnormals(value):
    """Return what arithmetic sees of float32 under flush-to-zero."""
    if isinstance(value, np.ndarray) and value.dtype == np.float32:
        return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.float32(0), value)
    return value


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None
    device = DEVICE

    def __init__(self, array):
        self.memory, self.shape, self.dtype = array, array.shape, array.dtype
        self.ndim, self.size, self.strides, self.nbytes = array.ndim, array.size, array.strides, array.nbytes
        memory.track(array)

    def __del__(self, get_time=time.perf_counter, activity=activity):
        """Unmapping NumPy's memory is no work of the host: CuPy's pool keeps a freed block."""
        start = get_time()
        self.memory = None
        activity.device_seconds += get_time() - start

    @cached_property
    def data(self):
        """The top 16 bits of the pointer select its bounds in the emulator's table."""
        with activity.record_launch(0):
            slot = _free_slots.pop()
            _pointer_table[slot] = byte_bounds(self.memory) if self.size else 0
            weakref.finalize(self, _release_slot, slot).atexit = False
            return SimpleNamespace(ptr=slot << 48 | self.memory.ctypes.data)

    def __array_namespace__(self, api_version=None):
        return xp

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __dlpack__(self, **options):
        return self.get().__dlpack__(**options)

    def __dlpack_device__(self):
        return self.memory.__dlpack_device__()

    def get(self, out=None):
        activity.synchronizations += 1
        activity.downloaded_bytes += self.memory.nbytes
        activity.largest_download = max(activity.largest_download, self.size)
        if out is None:
            return self.memory.copy()
        out[...] = self.memory
        return out

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        activity.uploaded_bytes += array.nbytes
        self.memory[...] = array

    def view(self, dtype):
        return wrap(self.memory.view(dtype))

    def sort(self):
        self.memory[...] = xp.sort(self).memory

    def cumsum(self, dtype):
        return xp.cumulative_sum(self, dtype=dtype)

    @property
    def T(self):
        return wrap(self.memory.T)

    def __getitem__(self, key):
        parts = unwrap(key if isinstance(key, tuple) else (key,))
        index_arrays = [part for part in parts if isinstance(part, np.ndarray)]
        activity.synchronizations += sum(part.dtype == bool for part in index_arrays)
        with activity.record_launch(len(index_arrays)):
            return wrap(self.memory[parts])

    def __setitem__(self, key, value):
        with activity.record_launch():
            self.memory[unwrap(key)] = unwrap(value)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


def define_operator(function, is_reflected=False):
    def method(*operands):
        with activity.record_launch():
            return wrap(
                function(*map(flush_subnormals, unwrap(operands[::-1] if is_reflected else operands)))
            )

    return method


for name in [*OPERATORS, "lt", "le", "gt", "ge", "eq", "ne", "neg", "invert"]:
    setattr(DeviceArray, f"__{name}__", define_operator(getattr(operator, f"__{name}__")))
for name in OPERATORS:
    setattr(DeviceArray, f"__r{name}__", define_operator(getattr(operator, f"__{name}__"), is_reflected=True))


def define_function(name):
    def function(*arguments, device=None, **options):
        activity.synchronizations += SYNCHRONIZATIONS.get(name, 0)
        with activity.record_launch(int(name not in VIEW_FUNCTIONS)):
            return wrap(getattr(np, name)(*unwrap(arguments), **options))

    return function


def define_scatter(ufunc):
    def at(target, index, values):
        if target.dtype not in (np.int32, np.uint32, np.uint64):
            raise TypeError(f"CuPy has no exact, reproducible {ufunc.__name__}.at for {target.dtype}")
        with activity.record_launch():
            ufunc.at(*unwrap((target, index)), np.asarray(unwrap(values), target.dtype))

    return at


def empty(shape, dtype=np.float64, device=None):
    with activity.record_launch(0):
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(POISON)
        return wrap(array)


def asarray(array, dtype=None, device=None, copy=None):
    if isinstance(array, DeviceArray):
        with activity.record_launch(int(bool(copy))):
            return wrap(np.asarray(array.memory, dtype, copy=copy))
    uploaded = np.array(array, dtype)
    activity.uploaded_bytes += uploaded.nbytes
    return wrap(uploaded)


def astype(array, dtype, copy=True):
    is_same = array.dtype == dtype
    with activity.record_launch(int(copy or not is_same)):
        return wrap((array.memory if is_same else flush_subnormals(array.memory)).astype(dtype, copy=copy))


xp = ModuleType("cupy")
vars(xp).update(
    {name: define_function(name) for name in FUNCTIONS}, asarray=asarray, astype=astype, empty=empty
)
for name in "bool uint8 int32 uint32 int64 uint64 float32 float64 finfo iinfo isdtype".split():  # noqa: SIM905
    setattr(xp, name, getattr(np, name))
xp.add.at, xp.maximum.at = define_scatter(np.add), define_scatter(np.maximum)
