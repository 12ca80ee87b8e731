"""When `kernels="auto"` loads or compiles a *variant*: the Numba kernels that one kind of job needs.

A job's size predicts its duration poorly, so the main input is the time that a variant's jobs have already
taken on the Array API kernels. Only the decision to load a variant imports Numba.
"""

import atexit
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from xptree.backends import compiler_process
from xptree.backends.numba.intrinsics import availability, disk_cache
from xptree.backends.numba_loading import load_numba

LOAD_SECONDS = 0.3
"""The time to import Numba and load a cached variant. A variant with less work is never compiled."""
BACKGROUND_START_SECONDS = 1.0
"""A variant with this much work starts the compiler process."""
MAX_ELAPSED_FACTOR, MAX_EXPECTED_FACTOR = 3, 10
"""Where the compiler process can run, a job waits only at these multiples of the compile time. The second is
larger because a fit may end long before its expected depth."""
PROBE_INTERVAL = 0.1
"""The minimum seconds between two searches of the cache, which another process may fill."""
HISTORY_BYTES_PER_SECOND = 10
"""A history file stores seconds as its size, so concurrent processes can add to it by appending."""


class Job(NamedTuple):
    """A job that uses the Numba kernels if and when that pays."""

    expected_seconds: float
    """On the Array API kernels."""
    count_threads: Callable[[], int] = lambda: 1
    """The compiler process needs a core, so it runs only for a job that may use several."""


class Usage:
    """One variant's use of the Array API kernels in this process."""

    def __init__(self) -> None:
        self.seconds = self.last_end_time = self.next_probe_time = 0.0
        self.earlier_seconds: float | None = None


loaded_variants: set[str] = set()
_usages: defaultdict[str, Usage] = defaultdict(Usage)


class Variant(NamedTuple):
    name: str
    compile_seconds: float
    compile_kernels: Callable[[], object]
    """Calls `compile_kernel` for each kernel. It is pickled for the compiler process."""

    def is_ready(self, job: Job) -> bool:
        """Return whether `job` should use this variant now. That may load or compile it."""
        if self.name in loaded_variants:
            return True
        usage = _usages[self.name]
        seconds = usage.seconds + job.expected_seconds
        if availability.is_usable is False or (seconds < LOAD_SECONDS and not availability.is_usable):
            return False
        if self._load_cached(usage):
            return True
        if seconds < LOAD_SECONDS:
            return False
        if usage.earlier_seconds is None:
            usage.earlier_seconds = _read_history(self.name)
        if job.count_threads() > 1 and compiler_process.is_supported():
            work = max(usage.seconds / MAX_ELAPSED_FACTOR, job.expected_seconds / MAX_EXPECTED_FACTOR)
            should_start = seconds >= BACKGROUND_START_SECONDS
        else:
            work, should_start = seconds, False
        if max(work, usage.earlier_seconds) >= self.compile_seconds:
            compiler_process.wait_for_variant(self.name)
            return self.load()
        if should_start:
            compiler_process.start_once(self.name, self.compile_kernels)
        return False

    def call_portable(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start_time = time.perf_counter()
        result = function(*arguments)
        self.add_portable_time(start_time)
        return result

    def add_portable_time(self, start_time: float) -> None:
        """Count the time since `start_time`, except what a concurrent thread has already counted."""
        usage, end_time = _usages[self.name], time.perf_counter()
        usage.seconds += max(end_time - max(start_time, usage.last_end_time), 0.0)
        usage.last_end_time = end_time

    def load(self, may_compile: bool = True) -> bool:
        """Return whether all kernels could be loaded from the cache or, if `may_compile`, compiled."""
        token = availability.may_compile.set(may_compile)
        try:
            if not load_numba():
                return False
            self.compile_kernels()
        except availability.CompilationError:
            return False
        finally:
            availability.may_compile.reset(token)
        loaded_variants.add(self.name)
        _delete_history(self.name)
        return True

    def _load_cached(self, usage: Usage) -> bool:
        if time.perf_counter() < usage.next_probe_time:
            return False
        may_be_cached = availability.is_usable or disk_cache.find_files(f"*{disk_cache.KERNEL_SUFFIX}")
        is_loaded = bool(may_be_cached) and self.load(may_compile=False)
        usage.next_probe_time = time.perf_counter() + PROBE_INTERVAL
        return is_loaded


def require_cache_directory() -> Path:
    if directory := disk_cache.create_directory():
        return directory
    paths = list(map(str, disk_cache.list_directories()))
    raise PermissionError(
        f"Cannot write kernels to any of {paths}. Set NUMBA_CACHE_DIR to a writable directory."
    )


def _read_history(name: str) -> float:
    """Return the seconds that earlier processes spent on the Array API kernels for lack of variant `name`."""
    with suppress(OSError):
        paths = disk_cache.find_files(f"{name}.history")
        return sum(path.stat().st_size for path in paths) / HISTORY_BYTES_PER_SECOND
    return 0.0


def _delete_history(name: str) -> None:
    for path in disk_cache.find_files(f"{name}.history"):
        with suppress(OSError):
            path.unlink()


@atexit.register
def _write_history() -> None:
    """This runs at exit, so that concurrent workers do not count each other's time and all compile."""
    for name, usage in list(_usages.items()):
        was_missed = usage.seconds >= LOAD_SECONDS and name not in loaded_variants
        if was_missed and availability.is_usable is not False and (path := disk_cache.create_directory()):
            with suppress(OSError), (path / f"{name}.history").open("ab") as file:
                file.write(bytes(int(usage.seconds * HISTORY_BYTES_PER_SECOND)))
