"""The threads of one fit or prediction."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any


class ThreadPool:
    """Runs tasks on the calling thread and up to ``size - 1`` worker threads.

    No pool outlives a library call, so forking and concurrent calls are safe.
    """

    def __init__(self, size: int, cancelled: threading.Event | None = None) -> None:
        self.size = size
        self.cancelled = cancelled or threading.Event()
        """Set after a failure or interrupt. Long tasks poll it with `check_cancelled`."""
        self._executor: ThreadPoolExecutor | None = None

    def __enter__(self) -> "ThreadPool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor is not None:
            self._executor.shutdown()

    def make_serial(self) -> "ThreadPool":
        """Return a single-thread pool, for use inside a task, that is cancelled with this one."""
        return ThreadPool(1, self.cancelled)

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def run_on_threads(self, function: Callable[[int], None], thread_count: int) -> None:
        """Call ``function(thread_index)`` concurrently on `thread_count` threads."""
        if thread_count <= 1:
            return function(0)
        self._executor = self._executor or ThreadPoolExecutor(self.size - 1, "xptree")
        futures = [self._executor.submit(self._run_task, function, index) for index in range(1, thread_count)]
        try:
            self._run_task(function, 0)
            for future in futures:
                future.result()
        except BaseException:
            # The other threads use memory that the caller is about to free.
            self.cancelled.set()
            wait(futures)
            raise
        return self.check_cancelled()

    def map(
        self, function: Callable[[Any, int], Any], tasks: Iterable[Any], max_threads: int | None = None
    ) -> list[Any]:
        """Return ``[function(task, thread_index) for task in tasks]``."""
        results = list(tasks)
        # Unlike an iterator, a deque is thread-safe without the GIL.
        pending = deque(range(len(results)))

        def run_pending(thread_index: int) -> None:
            while True:
                try:
                    index = pending.popleft()
                except IndexError:
                    return
                self.check_cancelled()
                results[index] = function(results[index], thread_index)

        self.run_on_threads(run_pending, min(self.size, max_threads or self.size, len(results)))
        return results

    def _run_task(self, function: Callable[[int], None], thread_index: int) -> None:
        try:
            function(thread_index)
        except Cancelled:
            pass
        except BaseException:
            self.cancelled.set()
            raise


class Cancelled(Exception):
    """Another thread has failed, and will raise the cause."""
