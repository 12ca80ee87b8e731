"""Whether this process can compile kernels. This module does not import Numba."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

COMPILER_LOCK = threading.RLock()
"""Held while Numba is imported or compiles. A fork waits for it, since the child would inherit held locks."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILER_LOCK.acquire,
        after_in_parent=COMPILER_LOCK.release,
        after_in_child=COMPILER_LOCK.release,
    )

is_usable: bool | None = None
"""None until the first import of the kernels has finished."""
may_compile = ContextVar("may_compile", default=True)
"""If False, a kernel that is not cached raises `CacheMissError`."""


class CompilationError(Exception):
    """A kernel could not be compiled. The caller repeats the operation with the Array API kernels."""


class CacheMissError(CompilationError):
    """A kernel is not cached, and `may_compile` is False."""


@contextmanager
def show_compilation(subject: str) -> Iterator[None]:
    """Name the `subject` of the compilation during the block, if stderr is a terminal."""
    message = f"xptree: compiling {subject} (only once)..."
    _overwrite_terminal_line(message)
    try:
        yield
    finally:
        _overwrite_terminal_line(" " * len(message) + "\r")


def _overwrite_terminal_line(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # stderr is None or closed.
        if sys.stderr.isatty():
            print(f"\r{text}", end="", file=sys.stderr, flush=True)


def warn_of_fallback(action: str, error: Exception) -> None:
    warnings.warn(
        f"Numba failed to {action} ({type(error).__name__}: {error}). Using the portable kernels, "
        "which give the same results more slowly.",
        RuntimeWarning,
        stacklevel=2,
    )


@contextmanager
def guard_compilation() -> Iterator[None]:
    """Hold the lock. On the first error, disable Numba and warn; from then on, raise `CompilationError`."""
    global is_usable
    with COMPILER_LOCK:
        if is_usable is False:
            raise CompilationError("Numba is disabled in this process.")
        try:
            yield
        except (MemoryError, CompilationError):
            raise
        except Exception as error:
            is_usable = False
            warn_of_fallback("compile a kernel", error)
            raise CompilationError(str(error)) from error
