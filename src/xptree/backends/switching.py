"""Starting a job with the Array API kernels, and continuing with the Numba kernels once those are ready.

As in `fallback`, this relies on both backends taking and returning the same data.
"""

import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.variants import Job, Variant
from xptree.kernels.interface import Kernels
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Frontier, TreeArrays, UnorderedNodes
from xptree.threads import ThreadPool


class SwitchingProxy:
    """Forwards each method call to ``create_target(use_compiled)``.

    `get_variant` receives the first argument of the call.
    """

    def __init__(
        self, job: Job, get_variant: Callable[[Any], Variant], create_target: Callable[[bool], Any]
    ) -> None:
        self._job, self._get_variant, self._get_target = job, get_variant, cache(create_target)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def _call(self, name: str, /, *args: Any) -> Any:
        job, variant = self._job, self._get_variant(args[0])
        if job.expected_seconds >= variant.compile_seconds:
            job = Job(job.expected_seconds)  # A call cannot switch midway, so it waits for the compiler.
        if variant.is_ready(job):
            return getattr(self._get_target(True), name)(*args)
        return variant.call_portable(getattr(self._get_target(False), name), *args)


class SwitchingKernels:
    """`Kernels` that can switch to the result of `create_compiled` at the start of any tree level."""

    def __init__(
        self,
        job: Job,
        variant: Variant,
        create_portable: Callable[[], Kernels],
        create_compiled: Callable[[ThreadPool], Kernels],
    ) -> None:
        self._job, self._variant, self._create_compiled = job, variant, create_compiled
        self._start_time, self._target = time.perf_counter(), create_portable()
        self._is_compiled, self._portable_counts = False, list[NDArray[np.int64]]()
        self._create_serial_compiled = _share_binned_data(create_compiled)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def make_serial(self) -> Any:
        if self._is_compiled:
            return self._target.make_serial()
        return SwitchingKernels(
            self._job, self._variant, self._target.make_serial, self._create_serial_compiled
        )

    @property
    def grows_subtrees(self) -> bool:
        return self._choose_kernels().grows_subtrees

    def select_subtree_roots(self, frontier: Frontier) -> NDArray[np.bool_] | None:
        return self._choose_kernels().select_subtree_roots(frontier)

    def compute_node_statistics(self, frontier: Frontier) -> Nodes:
        return self._choose_kernels().compute_node_statistics(frontier)

    def pop_element_counts(self) -> NDArray[np.int64]:
        counts, self._portable_counts = self._portable_counts, []
        return sum(counts, self._target.pop_element_counts())

    def build_tree_arrays(self, nodes: UnorderedNodes) -> TreeArrays:
        arrays = self._target.build_tree_arrays(nodes)
        self._count_time()
        return arrays

    def _count_time(self) -> None:
        if not self._is_compiled:
            self._variant.add_portable_time(self._start_time)
            self._start_time = time.perf_counter()

    def _choose_kernels(self) -> Kernels:
        self._count_time()
        if not self._is_compiled and self._variant.is_ready(self._job):
            self._portable_counts.append(self._target.pop_element_counts())
            self._target, self._is_compiled = self._create_compiled(self._target.thread_pool), True
        return self._target


def _share_binned_data(create_compiled: Callable[[ThreadPool], Kernels]) -> Callable[[ThreadPool], Kernels]:
    """Return a factory of serial kernels that bins the table once, on the first thread that switches."""
    lock, originals = threading.Lock(), list[Kernels]()

    def create_serial(thread_pool: ThreadPool) -> Kernels:
        with lock:
            if not originals:
                originals.append(create_compiled(thread_pool))
            return originals[0].make_serial()

    return create_serial
