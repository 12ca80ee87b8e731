"""The tasks of one fit. Each is a pure function of earlier ones, so Dask can redo what a worker loses."""

import time
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import count
from typing import Any, NamedTuple

from xptree.distributed.collections import apply_to_collections
from xptree.distributed.memory_budget import get_memory_budget
from xptree.distributed.spill import delete_stale_files

Future = Any

FAN_IN = 8
MAX_FETCHED = 16
WORKER_TIMEOUT = "30s"
POLL_SECONDS = 0.5


class Worker(NamedTuple):
    address: str
    n_threads: int
    memory_budget: int
    """Bytes for gathered rows."""


class Session:
    def __init__(self, client: Any) -> None:
        import dask
        from dask.utils import parse_timedelta

        self.client, self._futures = client, list[weakref.ref[Future]]()
        self._worker_timeout = parse_timedelta(dask.config.get("xptree.worker-wait", WORKER_TIMEOUT))
        self._token, self._task_ids = uuid.uuid4().hex[:24], count()
        self.workers = self._await_workers()
        self.slots = [worker for worker in self.workers for _ in range(worker.n_threads)]
        """Each worker, once per thread."""

    def submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
        """Arguments are futures, lists of them, or arrays. Dask looks inside tuples, so bind others first."""
        return self.map(function, *([argument] for argument in arguments), **options)[0]

    def map(
        self,
        function: Callable[..., Any],
        *arguments: Sequence[Any],
        preferred_worker: str | None = None,
        name: str | None = None,
        priority: int = 0,
    ) -> list[Future]:
        """The tasks run on `preferred_worker` for as long as that worker exists."""
        name = name or get_function_name(function)
        keys = [f"xptree_{name}-{self._token}{next(self._task_ids):08x}" for _ in arguments[0]]
        placement = {"workers": preferred_worker, "allow_other_workers": True} if preferred_worker else {}
        return self._track(self.client.map(function, *arguments, key=keys, priority=priority, **placement))

    def compute(self, collections: Sequence[Any]) -> list[list[Future]]:
        """Return each collection's partitions. In separate graphs, a shuffle could misalign X and y."""
        from dask.distributed import futures_of

        persisted = apply_to_collections(self.client.persist, collections)
        return [self._track(sorted(futures_of(data), key=lambda task: task.key[1:])) for data in persisted]

    def reduce(self, merge: Callable[[list[Any]], Any], futures: list[Future]) -> Any:
        """Merge results on the workers, a few at a time, and the last few on the client."""
        while len(futures) > FAN_IN:
            groups = [futures[start : start + FAN_IN] for start in range(0, len(futures), FAN_IN)]
            futures = self.map(merge, groups, priority=1)
        return merge(self.fetch(futures))

    def locate(self, futures: list[Future]) -> list[tuple[str | None, int]]:
        """Wait, and return each result's worker (None if it was just lost) and size in bytes."""
        self._wait(futures)
        workers = self.client.who_has(futures)
        sizes = self.client.nbytes([future.key for future in futures], summary=False)
        return [(min(workers[future.key], default=None), sizes[future.key]) for future in futures]

    def fetch(self, futures: list[Future]) -> list[Any]:
        # A worker loads all results of one request from disk at once.
        batches = (futures[start : start + MAX_FETCHED] for start in range(0, len(futures), MAX_FETCHED))
        return [result for batch in batches for result in self._transfer(batch)]

    def _transfer(self, futures: list[Future]) -> list[Any]:
        from asyncio import run_coroutine_threadsafe

        self._wait(futures)
        coroutine = self.client.gather(futures, asynchronous=True)
        transfer = run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        try:
            # A result can be lost between the wait and its transfer, so the transfer is polled too.
            self._poll_until_done(transfer)
            return list(transfer.result())
        finally:
            transfer.cancel()

    def _wait(self, futures: list[Future]) -> None:
        """Wait for all `futures`, and raise the first failure."""
        for future in futures:
            self._poll_until_done(future)
            if future.status in ("error", "cancelled"):
                future.result()

    def _poll_until_done(self, future: Future) -> None:
        while not future.done():
            try:
                future.exception(POLL_SECONDS)
            except TimeoutError:
                self._await_workers()

    def release(self) -> None:
        """Release every result, even those that a traceback still refers to."""
        for reference in self._futures:
            if (future := reference()) is not None:
                future.release()
        self.client.run(delete_stale_files, session_token=self._token, on_error="ignore")

    def _track(self, futures: list[Future]) -> list[Future]:
        self._futures += map(weakref.ref, futures)
        return futures

    def _await_workers(self) -> list[Worker]:
        import dask
        from dask.utils import parse_bytes

        deadline = time.monotonic() + self._worker_timeout
        while True:
            workers = self.client.scheduler_info(n_workers=-1).get("workers", {})
            if any(worker.get("status") != "paused" for worker in workers.values()):
                break
            if time.monotonic() > deadline:
                state = "all workers are paused for lack of memory" if workers else "no worker is connected"
                raise RuntimeError(
                    f"Timed out after {self._worker_timeout:g} s waiting for a running Dask worker: {state}. "
                    "Start a worker, or increase the Dask setting 'xptree.worker-wait'."
                )
            time.sleep(0.1)
        gather_limit = dask.config.get("xptree.gather-limit", None)
        budgets = (gather_limit or get_memory_budget(worker["memory_limit"]) for worker in workers.values())
        thread_counts = (worker["nthreads"] for worker in workers.values())
        return list(map(Worker, workers, thread_counts, map(parse_bytes, budgets)))


def get_function_name(function: Callable[..., Any]) -> str:
    return str(getattr(function, "func", function).__name__.strip("_"))


@contextmanager
def open_session(n_threads: int) -> Iterator[Session]:
    """Use the current client or, without one, start a worker in this process."""
    if not find_spec("distributed"):
        raise ImportError("Fitting a Dask collection needs dask.distributed: install the extra 'dask'.")
    import dask
    from dask.distributed import Client, LocalCluster, get_client

    with ExitStack() as stack:
        # Targets are embedded in the graph on purpose: the scheduler keeps them if a worker dies.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}))
        try:
            client = get_client()
        except ValueError:
            # The process's memory includes the caller's, which no pause of the worker would lower.
            with dask.config.set({f"distributed.worker.memory.{name}": False for name in ("spill", "pause")}):
                cluster = LocalCluster(
                    n_workers=1,
                    threads_per_worker=n_threads,
                    processes=False,
                    host="127.0.0.1",
                    protocol="tcp://",
                    dashboard_address=None,
                    memory_limit=dask.config.get("xptree.memory-limit", "auto"),
                    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        session = Session(client)
        stack.callback(session.release)
        yield session
