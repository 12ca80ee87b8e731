"""The grower and the backend of a distributed table."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from numpy.typing import NDArray

from xptree.distributed.kernels import ClusterKernels
from xptree.distributed.replicated import ReplicatedKernels, should_replicate
from xptree.growth import Grower, Profile, Sample, TreeConfig
from xptree.growth.search_backend import GrowthOptions, NumberedFrontier, SearchBackend
from xptree.kernels.interface import Backend
from xptree.kernels.types import GrowthParameters, TrainingData
from xptree.table import Table


class UnsupportedDistributedFitError(ValueError):
    """The fit needs the entire table in one process."""


class ClusterGrower(Grower):
    def __init__(
        self,
        table: Table,
        target: NDArray[Any],
        sample: Sample,
        config: TreeConfig,
        kernels: str,
        profile: Profile,
    ) -> None:
        """`kernels` is the estimator's parameter, which each worker applies."""
        params, is_replicated = config.params, should_replicate(table.values)
        is_c45 = params.counts_thresholds or params.fractional_missing
        # Sums over partitions cannot replace a sort of a node.
        if is_c45 or (params.criterion == "absolute_error" and not is_replicated):
            algorithm = "C4.5" if params.counts_thresholds else f"criterion={params.criterion!r}"
            raise UnsupportedDistributedFitError(
                f"{algorithm} sorts all rows of a node, so the table must fit on one worker. "
                "Add worker memory, increase the Dask setting 'xptree.gather-limit', or fit on a sample."
            )

        def create_backend(data: TrainingData, params: GrowthParameters, options: GrowthOptions) -> Backend:
            kernel_type: Any = ReplicatedKernels if is_replicated else ClusterKernels
            return ClusterBackend(kernel_type(kernels, data, params, options.feature_selector), options)

        super().__init__(table, target, sample, config, create_backend, profile)


class ClusterBackend(SearchBackend):
    """Defers subtrees until the top levels are complete, so that no worker idles meanwhile."""

    subtrees_use_feature_selector = True
    _deferred: NumberedFrontier | None = None

    def _create_entries(self, samples: Sequence[Sample]) -> Any:
        return cast(Any, self.kernels).create_entries(samples)

    def _submit_subtrees(self, level: NumberedFrontier, progress_callback: Callable[[int], None]) -> None:
        self._deferred = self._join_frontiers([self._deferred, level]) if self._deferred else level

    def complete_subtrees(self, progress_callback: Callable[[int], None]) -> None:
        deferred, self._deferred = self._deferred, None
        if deferred:
            super()._submit_subtrees(deferred, progress_callback)
