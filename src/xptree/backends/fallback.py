"""Continuing with the Array API kernels when a Numba kernel fails to compile.

Kernels compile on first use, possibly late in a job. Both backends take and return the same data, so only the
failed method call is repeated: finished trees and reported progress remain valid.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.backends.numba.intrinsics.availability import CompilationError
from xptree.growth.profile import Profile
from xptree.growth.search_backend import GrowthOptions, SearchBackend
from xptree.kernels.interface import Kernels
from xptree.kernels.types import Frontier, GrowthParameters, Subtrees, TrainingData
from xptree.threads import ThreadPool


class FallbackProxy:
    """Forwards to `target`, and from its first `CompilationError` on to the result of `create_fallback`.

    The methods of `target` must compile their kernels before they modify their arguments.
    """

    def __init__(self, target: Any, create_fallback: Callable[[], Any]) -> None:
        self._target, self._create_fallback = target, create_fallback

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        return partial(self._call, attribute, name) if callable(attribute) else attribute

    def _call(self, method: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except CompilationError:
            self._target = self._create_fallback()
        return getattr(self._target, name)(*args, **kwargs)


class FallbackPredictor(FallbackProxy):
    """A `FallbackProxy` for a `Predictor`. `__getattr__` would add a tenth to a one-row prediction."""

    def predict_mean(self, X: Any, thread_pool: ThreadPool) -> Any:
        return self._call(self._target.predict_mean, "predict_mean", X, thread_pool)


class FallbackKernels(FallbackProxy):
    """A `FallbackProxy` for `Kernels`."""

    def __init__(self, target: Kernels) -> None:
        super().__init__(
            target, partial(_create_fallback_kernels, target.data, target.params, target.thread_pool)
        )

    def make_serial(self) -> "FallbackKernels":
        return FallbackKernels(self._call(self._target.make_serial, "make_serial"))

    def grow_subtrees(self, frontier: Frontier, progress_callback: Callable[[int], None]) -> list[Subtrees]:
        try:
            return list(self._target.grow_subtrees(frontier, progress_callback))
        except CompilationError:
            self._target = self._create_fallback()
        # The Array API kernels grow trees only level by level.
        backend = SearchBackend(self._target, GrowthOptions(Profile()))
        return [backend.grow_frontier(frontier, progress_callback)]


def _create_fallback_kernels(
    data: TrainingData, params: GrowthParameters, thread_pool: ThreadPool
) -> Kernels:
    # The error has canceled a pool that ran it on several threads. A serial pool shares its parent's event.
    if thread_pool.size > 1:
        thread_pool.cancelled.clear()
    return ArrayApiKernels(data, params, thread_pool)
