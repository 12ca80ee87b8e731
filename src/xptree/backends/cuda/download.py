"""Copying the arrays of a fitted forest to the host.

Most of the time goes to the page faults of the new host arrays. Several threads therefore copy chunks, each
through a separate pinned buffer, which the GPU fills at the speed of the bus.
"""

from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.backends.cuda.compiler import driver
from xptree.threads import ThreadPool

CHUNK_BYTES = 4 << 20
MAX_THREADS = 8


def download_arrays(ops: ArrayOps, sources: Sequence[Array]) -> list[NDArray[Any]]:
    """Return host copies of the contiguous vectors `sources`."""
    if sum(source.nbytes for source in sources) <= 2 * CHUNK_BYTES:
        return [ops.to_host(source) for source in sources]
    targets = [np.empty(source.shape, source.dtype) for source in sources]
    chunks = [
        (source.view(np.uint8), target.view(np.uint8), slice(start, start + CHUNK_BYTES))
        for source, target in zip(sources, targets, strict=True)
        for start in range(0, target.nbytes, CHUNK_BYTES)
    ]
    thread_count = min(joblib.cpu_count(), MAX_THREADS)
    buffers = driver.allocate_pinned(thread_count * CHUNK_BYTES, ops.device).reshape(thread_count, -1)

    def copy_chunk(chunk: tuple[Array, NDArray[np.uint8], slice], thread_index: int) -> None:
        source, target, span = chunk
        with ops.device:
            target[span] = source[span].get(out=buffers[thread_index, : len(target[span])])

    # The other threads do not share this thread's stream, so its work must be complete.
    ops.to_host(sources[0][:1])
    with ThreadPool(thread_count) as thread_pool:
        thread_pool.map(copy_chunk, chunks)
    return targets
