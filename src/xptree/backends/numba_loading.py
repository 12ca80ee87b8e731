"""Importing the Numba backend so that an interrupt, a fork or a broken Numba affects no later call."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from xptree.backends.numba.intrinsics import availability

MODULES = (
    "xptree.backends.numba.backend.kernels",
    "xptree.backends.numba.predict.predictor",
    "xptree.backends.numba_variants",
)


def load_numba() -> bool:
    """Import the compiled kernels once, and return whether they can run."""
    if availability.is_usable is None:
        # Only the main thread receives KeyboardInterrupt, which would leave Numba partly imported.
        with ThreadPoolExecutor(1, "xptree") as pool:
            error = pool.submit(_import_kernels).exception()
        if isinstance(error, Exception):
            availability.warn_of_fallback("load", error)
        elif error is not None:
            raise error
    return bool(availability.is_usable)


def _import_kernels() -> None:
    with availability.COMPILER_LOCK:
        if availability.is_usable is not None:
            return
        try:
            if "numba" not in sys.modules and any(name.startswith("numba.") for name in list(sys.modules)):
                raise ImportError("an earlier import of numba was interrupted")
            is_enabled = not import_module("numba").config.DISABLE_JIT
            for name in MODULES if is_enabled else ():
                import_module(name)
        except BaseException:
            availability.is_usable = False
            raise
        availability.is_usable = is_enabled
