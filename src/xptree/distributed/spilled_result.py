"""A result in a file on its worker. Importing this module imports Dask and registers its serializers.

Dask's own spilling would write a result again after each use, and every level of a tree uses them all. A
spilled result is written once and mapped when it is needed, so only the pages that a task reads are loaded.
To Dask it is a value of its full size, which costs nothing to spill and is transferred by value.
"""

import mmap
import pickle
from pathlib import Path
from typing import Any

from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.serialize import pickle_dumps, pickle_loads

ALIGNMENT = 64


class SpilledResult:
    def __init__(self, value: Any, n_bytes: int, path: Path) -> None:
        self._n_bytes, self._path, self._spans, buffers = n_bytes, path, list[slice](), list[Any]()
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        with path.open("wb") as file:
            for buffer in pickled, *(view.raw() for view in buffers):
                file.write(bytes(-file.tell() % ALIGNMENT))
                self._spans.append(slice(file.tell(), file.tell() + len(buffer)))
                file.write(buffer)

    def __sizeof__(self) -> int:
        return self._n_bytes

    def load(self) -> Any:
        with self._path.open("rb") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled, *buffers = (memory[span] for span in self._spans)
        return pickle.loads(pickled, buffers=buffers)


def _serialize(result: SpilledResult, context: dict[str, Any] | None = None) -> Any:
    """Only a transfer has a context."""
    return pickle_dumps(result.load() if context else result)


dask_serialize.register(SpilledResult)(_serialize)
dask_deserialize.register(SpilledResult)(pickle_loads)
