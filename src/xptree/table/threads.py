"""Reading columns in parallel. NumPy, Arrow and polars release the GIL while they process a column."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from xptree.threads import ThreadPool

ThreadCounter = Callable[[], int]
"""Called only for a large table, since counting the cores would dominate reading a small one."""

MIN_PARALLEL_ROWS = 50_000
"""A shorter column takes less time to read than a transfer of the GIL between threads."""


def get_serial_thread_count() -> int:
    return 1


def map_columns[Result](
    function: Callable[[int], Result], shape: Sequence[int], count_threads: ThreadCounter
) -> list[Result]:
    """Return ``function(index)`` for every column index of a table of this `shape`."""
    n_rows, n_columns = shape
    if n_rows >= MIN_PARALLEL_ROWS and n_columns > 1 and (n_threads := count_threads()) > 1:
        # An invalid table is read again serially, so that the error always names its first invalid column.
        with suppress(TypeError, ValueError), ThreadPool(n_threads) as thread_pool:
            return thread_pool.map(lambda index, _: function(index), range(n_columns))
    return list(map(function, range(n_columns)))
