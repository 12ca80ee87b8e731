"""The progress bar that `verbose` enables."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def open_progress_bar(
    verbose: Any, total: int, unit: str, description: str = "Growing"
) -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe function that advances the bar by a number of units."""
    if not verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=unit, desc=description) as bar:

        def advance(count: int) -> None:
            with lock:
                bar.update(min(count, total - bar.n))

        yield advance
