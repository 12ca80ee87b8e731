"""The backend and the threads that run an estimator's job."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from xptree.array_ops import Array
from xptree.backends.dispatch import PredictorCache, UseCompiled, can_predict_compiled, should_use_compiled
from xptree.estimators.devices import use_device
from xptree.estimators.threads import count_threads
from xptree.kernels.interface import Predictor
from xptree.table import is_sparse
from xptree.threads import ThreadPool

MIN_THREADED_COST = 20_000
"""A job that visits fewer matrix elements runs serially, without even counting the cores."""
TRAVERSAL_COST = 8
"""The cost, in matrix elements, of one row's traversal of one tree on the Array API kernels."""
SERIAL_POOL = ThreadPool(1)
"""Stateless, and shared because creating a pool takes longer than predicting one row."""


class ExecutionMixin:
    kernels: str
    n_jobs: int | None
    _predictors_: PredictorCache

    def _count_threads(self) -> int:
        return count_threads(self.n_jobs)

    def _open_thread_pool(
        self, values: Array, cost: float
    ) -> AbstractContextManager[tuple[UseCompiled, ThreadPool]]:
        """Yield ``(use_compiled, thread_pool)`` for a job that visits `cost` elements of `values`."""
        use_compiled = should_use_compiled(self.kernels, values, cost, self._count_threads)
        if use_compiled and self.n_jobs is None and cost < MIN_THREADED_COST and type(values) is np.ndarray:
            return nullcontext((use_compiled, SERIAL_POOL))
        return self._start_threads(values, use_compiled)

    @contextmanager
    def _start_threads(
        self, values: Array, use_compiled: UseCompiled
    ) -> Iterator[tuple[UseCompiled, ThreadPool]]:
        is_on_host = isinstance(values, np.ndarray) or is_sparse(values)
        thread_pool = ThreadPool(self._count_threads() if is_on_host else 1)
        with thread_pool, use_device(values):
            yield use_compiled, thread_pool

    def _traverse(self, values: Array, traversal: Callable[[Predictor, Array, ThreadPool], Array]) -> Array:
        """Run `traversal`, `find_leaves` or `average_leaves`, on the backend that suits `values`."""
        predictors: PredictorCache = self._predictors_
        n_paths = values.shape[0] * len(predictors.trees)
        is_small = n_paths < MIN_THREADED_COST and type(values) is np.ndarray
        if is_small and can_predict_compiled(self.kernels, values):
            return traversal(predictors.get_predictor(True), values, SERIAL_POOL)
        with self._open_thread_pool(values, n_paths * TRAVERSAL_COST) as (use_compiled, thread_pool):
            predictor = predictors.get_predictor(use_compiled, values, self.kernels == "auto")
            return traversal(predictor, values, thread_pool)
