"""Long-lived task results: in a worker's memory within its budget, and beyond that in its local directory."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from xptree.distributed.memory_budget import get_memory_budget


def store_or_spill(value: Any) -> Any:
    """Return `value`, or a `SpilledResult` whose file is named after the current task's key."""
    from dask.distributed import get_worker
    from dask.sizeof import sizeof

    from xptree.distributed.spilled_result import SpilledResult

    worker, n_bytes = get_worker(), sizeof(value)
    if worker.state.nbytes + n_bytes <= get_memory_budget(worker.memory_manager.memory_limit):
        return value
    delete_stale_files(worker)
    _get_directory(worker).mkdir(exist_ok=True)
    return SpilledResult(value, n_bytes, _get_directory(worker) / str(worker.get_current_task()))


def load_if_spilled(stored: Any) -> Any:
    from xptree.distributed.spilled_result import SpilledResult

    return stored.load() if isinstance(stored, SpilledResult) else stored


def delete_stale_files(dask_worker: Any, session_token: str | None = None) -> None:
    """Delete the files of results that Dask has released, or whose keys contain `session_token`."""
    for path in list(_get_directory(dask_worker).glob("*")):
        task = dask_worker.state.tasks.get(path.name)
        if task is None or task.state == "released" or (session_token and session_token in path.name):
            with suppress(OSError):  # another thread deleted it, or Windows still has it mapped
                path.unlink()


def _get_directory(worker: Any) -> Path:
    return Path(worker.local_directory, "xptree")
