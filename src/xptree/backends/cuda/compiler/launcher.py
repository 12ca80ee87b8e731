"""Compiling kernels for a specialization, and launching them with arrays and records as arguments."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import repeat, starmap
from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import ArrayOps
from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.compiler.types import Pointer, get_field_types, is_record_class, resolve_dtype

WARP_SIZE = 32
MAX_SHARED_BYTES = 48 * 1024
"""The dynamic shared memory that a block may use on every CUDA GPU."""


class Kernel:
    """A kernel function, and its source for each specialization that has been requested."""

    def __init__(self, function: Callable[..., None], block_size: int, min_blocks: int) -> None:
        self.function, self.name = function, function.__name__
        self.block_size, self._min_blocks = block_size, min_blocks
        self._sources: list[tuple[dict[str, Any], str]] = []
        self._lock = threading.Lock()

    def get_source(self, constants: Mapping[str, Any]) -> str:
        from xptree.backends.cuda.compiler.transpiler import TranslationUnit

        with self._lock:
            for used_constants, source in self._sources:
                if used_constants.items() <= constants.items():
                    return source
            unit = TranslationUnit(constants)
            source = unit.transpile_kernel(self.function, self.block_size, self._min_blocks)
            self._sources.append((unit.used_constants, source))
            return source


def rawkernel(block_size: int, min_blocks: int = 0) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel. A positive `min_blocks` limits its registers to keep that many blocks resident."""
    return lambda function: Kernel(function, block_size, min_blocks)


class CompiledKernel(NamedTuple):
    function: Any
    packers: list[Callable[[Any], Any]]
    """Per parameter, converts the host argument to its device representation."""


_compiled_kernels: dict[tuple[Any, ...], dict[Kernel, CompiledKernel]] = {}
"""By device and specialization."""


class Launcher:
    """Launches kernels on one device, with one value for each compile-time constant."""

    def __init__(self, ops: ArrayOps, constants: Mapping[str, Any]) -> None:
        self.ops, self.constants = ops, constants
        self._get_dtype = cache(partial(resolve_dtype, constants=constants))
        self._packed_records: dict[int, tuple[Any, Any]] | None = None
        self._kernels = _compiled_kernels.setdefault((str(ops.device), *constants.items()), {})

    def compile_kernels(self, kernels: Iterable[Kernel]) -> None:
        """Compile in parallel the `kernels` that are not loaded yet. NVRTC releases the GIL."""
        if missing_kernels := [kernel for kernel in kernels if kernel not in self._kernels]:
            sources = (kernel.get_source(self.constants) for kernel in missing_kernels)
            names = [kernel.name for kernel in missing_kernels]
            with ThreadPoolExecutor(thread_name_prefix="xptree") as pool:
                functions = pool.map(driver.load_kernel, sources, names, repeat(self.ops.device))
            for kernel, function in zip(missing_kernels, functions, strict=True):
                packers = list(map(self._create_packer, get_field_types(kernel.function).values()))
                self._kernels[kernel] = CompiledKernel(function, packers)

    def launch(self, kernel: Kernel, thread_count: int, *arguments: Any, shared_bytes: int = 0) -> None:
        """Launch at least `thread_count` threads, with `shared_bytes` of shared memory per block."""
        if not thread_count:
            return
        if kernel not in self._kernels:
            self.compile_kernels([kernel])
        function, packers = self._kernels[kernel]
        packed = tuple(starmap(self._pack, zip(packers, arguments, strict=True)))
        block_count = -(-thread_count // kernel.block_size)
        function((block_count,), (kernel.block_size,), packed, shared_mem=shared_bytes)

    def launch_warps(self, kernel: Kernel, warp_count: int, *arguments: Any, warp_bytes: int = 0) -> None:
        """Launch at least `warp_count` warps, with `warp_bytes` of shared memory per warp."""
        shared_bytes = warp_bytes * (kernel.block_size // WARP_SIZE)
        self.launch(kernel, warp_count * WARP_SIZE, *arguments, shared_bytes=shared_bytes)

    def allocate(self, element_type: Any, count: int, zeroed: bool = False) -> Any:
        """Return a device array of `count` elements. An array of records is an array of bytes on the host."""
        dtype, xp = self._get_dtype(element_type), self.ops.xp
        if dtype.names:
            dtype, count = np.dtype(np.uint8), count * dtype.itemsize
        return xp.zeros(count, dtype=dtype) if zeroed else xp.empty(count, dtype=dtype)

    def allocate_record[Record](
        self, record_class: Callable[..., Record], count: int, **fields: Any
    ) -> Record:
        """Return a record with `fields`. Each omitted field is a new array of `count` elements."""
        for name, declared_type in get_field_types(record_class).items():
            if name not in fields:
                fields[name] = self.allocate(declared_type.element, count)
        return record_class(**fields)

    @contextmanager
    def reuse_packed_records(self) -> Iterator[None]:
        """Within the block, convert each record argument only once. The records stay alive until its end."""
        self._packed_records = {}
        try:
            yield
        finally:
            self._packed_records = None

    def _pack(self, packer: Callable[[Any], Any], argument: Any) -> Any:
        if self._packed_records is None or not isinstance(argument, tuple):
            return packer(argument)
        if id(argument) not in self._packed_records:
            self._packed_records[id(argument)] = argument, packer(argument)
        return self._packed_records[id(argument)][1]

    def _create_packer(self, declared_type: Any) -> Callable[[Any], Any]:
        dtype, convert = self._get_dtype(declared_type), _get_converter(declared_type)
        if is_record_class(declared_type):
            return lambda record: np.array([convert(record)], dtype)
        return lambda value: dtype.type(convert(value))


@cache
def _get_converter(declared_type: Any) -> Callable[[Any], Any]:
    """Return a function that replaces the arrays in a value by their addresses, and None by address 0."""
    if isinstance(declared_type, Pointer):
        return lambda array: 0 if array is None else array.data.ptr
    if is_record_class(declared_type):
        converters = [_get_converter(field) for field in get_field_types(declared_type).values()]
        return lambda record: tuple(map(operator.call, converters, record))
    return lambda scalar: scalar
