"""Runs the CUDA kernels without a GPU: g++ builds their generated source against `cuda.h`.

Variables have the types that they have on a GPU, warp operations and barriers block, and every memory access
is checked against the array that its pointer came from. Atomics are plain updates, so a race is not detected.
"""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules

import numpy as np
import pytest

from support import mock_gpu
from xptree.backends import cuda
from xptree.backends.cuda.compiler import driver
from xptree.backends.cuda.compiler.launcher import Kernel

DIRECTORY = Path(__file__).resolve().parent
CACHE_DIRECTORY = DIRECTORY / "__pycache__"
BUILD_COMMAND = (
    *("g++", "-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique"),
    *("-Werror=conversion", "-shared", "-fPIC", f"-I{DIRECTORY}", "-x", "c++", "-"),
)
FAULTS = {
    1: "a memory access is out of bounds",
    2: "a value is misaligned, or an argument has the wrong size",
    3: "the lanes of a warp diverge at a warp operation",
    4: "the warps of a block diverge at a barrier",
}
POINTER_TYPE = re.compile(r"\b((?:unsigned )?(?:long long|int)|double|bool|[A-Z]\w+)\*")

launched_kernels = set()
"""The names of the kernels that have run."""

_launch_lock = threading.Lock()


class KernelFault(AssertionError):
    pass


def list_kernels():
    modules = [import_module(f"{cuda.__name__}.{module.name}") for module in iter_modules(cuda.__path__)]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}
    return sorted(kernels, key=lambda kernel: kernel.name)


def has_cuda_tools():
    return bool(find_spec("cupy") and shutil.which("g++"))


def require(is_present, tool_name):
    """CI sets the variable, so that these tests cannot be skipped there unnoticed."""
    if not is_present:
        (pytest.fail if os.environ.get("XPTREE_REQUIRE_CUDA_TOOLS") else pytest.skip)(f"needs {tool_name}")


def build_library(source):
    """Return the path of the compiled `source`. Test processes share the cache."""
    headers = b"".join(path.read_bytes() for path in sorted(DIRECTORY.glob("*.h")))
    digest = hashlib.sha256(headers + repr(BUILD_COMMAND).encode() + source.encode()).hexdigest()
    library = CACHE_DIRECTORY / f"{digest[:24]}.so"
    if not library.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as directory:
            output = Path(directory, "library.so")
            result = subprocess.run(
                [*BUILD_COMMAND, "-o", output], input=source, text=True, capture_output=True
            )
            if result.returncode:
                raise RuntimeError(result.stderr)
            output.replace(library)
    return library


def load_scheduler():
    scheduler = ctypes.CDLL(build_library((DIRECTORY / "scheduler.cpp").read_text()), ctypes.RTLD_GLOBAL)
    allocations = (ctypes.c_uint64 * 2 * mock_gpu.POINTER_SLOT_COUNT).in_dll(scheduler, "allocations")
    mock_gpu.use_pointer_table(np.ctypeslib.as_array(allocations))


def convert_to_host_source(source, name):
    parameter_count = re.search(rf"void {name}\((.*)\)", source)[1].count(",") + 1
    uses_fibers = bool(re.search("_sync|__sync", source))
    source = re.sub(r"extern +__shared__ long long (\w+)\[\];", r"auto \1 = get_shared_pointer();", source)
    source = POINTER_TYPE.sub(r"Pointer<\1>", source)
    arguments = ", ".join(f"arguments[{index}]" for index in range(parameter_count))
    return f"""#include "cuda.h"
        {source}
        static const Argument *arguments;
        extern "C" int launch(int block_count, int block_size, int shared_bytes, const Argument *given) {{
            arguments = given;
            auto run_thread = [] {{ {name}({arguments}); }};
            return run_grid(run_thread, block_count, block_size, shared_bytes, {int(uses_fibers)});
        }}"""


@cache
def load_emulated_kernel(source, name):
    launch = ctypes.CDLL(build_library(convert_to_host_source(source, name))).launch
    launch.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p

    def run_kernel(grid, block, arguments, shared_mem):
        with mock_gpu.activity.record_launch(), _launch_lock:
            launched_kernels.add(name)
            buffers = [np.asarray(argument) for argument in arguments]
            table = np.array([(buffer.ctypes.data, buffer.nbytes) for buffer in buffers], np.uint64)
            if fault := launch(grid[0], block[0], shared_mem, table.ctypes.data):
                raise KernelFault(f"In {name}, {FAULTS[fault]}.")

    return run_kernel


def emulate_on_mock_device(function_name, emulated_function):
    """Replace a function of `driver`, whose last parameter is the device, for the mock device only."""
    real_function = getattr(driver, function_name)

    def dispatch(*arguments):
        is_mock = arguments[-1] is mock_gpu.DEVICE
        return emulated_function(*arguments[:-1]) if is_mock else real_function(*arguments)

    setattr(driver, function_name, dispatch)


@cache
def install():
    """From now on, launches on the arrays of `mock_gpu` are emulated."""
    require(has_cuda_tools(), "CuPy and g++")
    load_scheduler()
    # Tests replace `load_emulated_kernel`, so it is looked up on each call.
    emulate_on_mock_device("load_kernel", lambda source, name: load_emulated_kernel(source, name))
    emulate_on_mock_device("get_free_bytes", lambda: mock_gpu.memory.free_bytes)
    emulate_on_mock_device("allocate_pinned", lambda byte_count: np.empty(byte_count, np.uint8))
