"""A child process that fills the cache with one variant at a time, while this one uses the Array API kernels.

A thread would hold the GIL for most of a compilation, and could not be stopped at exit.
"""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from xptree.backends.numba.intrinsics import disk_cache
from xptree.backends.numba.intrinsics.availability import COMPILER_LOCK, show_compilation

# The child's stdin is a pipe that ends with the parent, even if that is killed.
SCRIPT = """
import os, pickle, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
pickle.loads(bytes.fromhex(sys.argv[1]))()
os._exit(0)
"""

_processes: dict[str, subprocess.Popen[bytes] | None] = {}
"""By variant name. A forked process inherits them, and `Popen` treats them there as finished."""


@cache
def is_supported() -> bool:
    """In a frozen or embedding application, `sys.executable` is not a Python interpreter."""
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    return is_python and disk_cache.create_directory() is not None


def start_once(name: str, compile_kernels: Callable[[], object]) -> None:
    """Run `compile_kernels` in a child, unless one is running or variant `name` has already had one."""
    with COMPILER_LOCK:
        if name in _processes or any(process and process.poll() is None for process in _processes.values()):
            return
        _processes[name] = None
        with suppress(OSError):
            _processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-c", SCRIPT, pickle.dumps(compile_kernels).hex()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )


def wait_for_variant(name: str) -> None:
    if (process := _processes.get(name)) and process.poll() is None:
        with show_compilation(name):
            process.wait()


@atexit.register
def _stop_processes() -> None:
    for process in filter(None, list(_processes.values())):
        with process:
            process.kill()
