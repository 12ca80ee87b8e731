"""The base class of estimators that analyze each feature separately."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from xptree.backends.dispatch import BackendFactory
from xptree.estimators.base import Estimator
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.progress import open_progress_bar
from xptree.growth import Grower, Sample, TreeConfig
from xptree.growth.training_data import read_column
from xptree.table import Column, Schema, Table
from xptree.tree import Tree


class SingleFeatureData(NamedTuple):
    table: Table
    """Has one column."""
    target: NDArray[Any]
    non_missing: Sample
    values: NDArray[Any]
    """The values of the `non_missing` rows, on the host."""
    missing: Sample
    backend_factory: BackendFactory

    @property
    def column(self) -> Column:
        return self.table.schema.columns[0]

    def create_grower(self, config: TreeConfig) -> Grower:
        return Grower(self.table, self.target, self.non_missing, config, self.backend_factory.create_backend)

    def grow_tree(self, config: TreeConfig) -> tuple[Schema, Tree]:
        """Grow a tree on `non_missing`, which must not be empty."""
        schema, (tree,) = self.create_grower(config).grow_trees([self.non_missing], np.zeros(1, np.int64))
        return schema, tree


class PerFeatureEstimator(Estimator):
    _supports_dask: ClassVar[bool] = False

    def _map_features[Result](
        self, inputs: FitInputs, function: Callable[[SingleFeatureData], Result], depth: int
    ) -> list[Result]:
        """Apply `function` to each feature, on threads. `depth` estimates the depth of its trees."""
        inputs, values = inputs.to_host(), inputs.table.values
        n_rows, n_features = values.shape
        cost = n_rows * n_features * (1 + depth) if depth else 0
        with (
            self._open_thread_pool(values, cost) as (use_compiled, thread_pool),
            open_progress_bar(self.verbose, n_features, "column") as advance,
        ):

            def process_feature(feature: int, _: int) -> Result:
                factory = BackendFactory(use_compiled, thread_pool.make_serial(), self.kernels == "auto")
                result = function(_extract_feature(inputs, feature, factory))
                advance(1)
                return result

            return thread_pool.map(process_feature, range(n_features))


def _extract_feature(inputs: FitInputs, feature: int, factory: BackendFactory) -> SingleFeatureData:
    source, sample = inputs.table, inputs.sample
    table = Table(
        Schema((source.schema.columns[feature],), source.schema.named),
        array_namespace(source.values).asarray(source.values[:, feature : feature + 1], copy=True),
        {0: source.int64_encodings[feature]} if feature in source.int64_encodings else {},
    )
    values = read_column(table, 0, sample)
    missing = sample.select(np.flatnonzero(is_missing := np.isnan(values)))
    if len(missing.rows):
        sample, values = sample.select(~is_missing), values[~is_missing]
    return SingleFeatureData(table, inputs.target, sample, values, missing, factory)
