"""How a worker's memory is divided."""

MEMORY_TARGET_FRACTION = 0.7
"""Beyond this fraction of its memory limit, Dask by default spills, then pauses and restarts a worker."""
PROCESS_BYTES = 350_000_000
"""The interpreter and the libraries."""
WORKING_BYTES = 128
"""The working memory per row, besides its values."""


def get_memory_budget(memory_limit: int | None) -> int:
    """Return the bytes for growing trees. Task results get as many bytes, and half as many are reserved."""
    from distributed.system import MEMORY_LIMIT

    limit = memory_limit or MEMORY_LIMIT
    return int(max(MEMORY_TARGET_FRACTION * limit - PROCESS_BYTES, limit / 10) / 2.5)


def estimate_row_bytes(n_features: int, item_size: int) -> int:
    """A gathered value is held in its partition, in the joined matrix and as a bin code."""
    return n_features * (2 * item_size + 2) + WORKING_BYTES
