"""Base classes of trees and forests, and the translation of their parameters to a `TreeConfig`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from xptree.backends.dispatch import BackendFactory
from xptree.criterion import Criterion
from xptree.estimators import dask
from xptree.estimators.base import Estimator, find_leaves, warn_caller
from xptree.estimators.category_scores import fit_scores
from xptree.estimators.criteria import create_parameters, get_impurity_name
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.inspection_mixin import InspectionMixin
from xptree.estimators.monotonic import read_directions
from xptree.estimators.parameters import resolve_max_features, resolve_sample_count
from xptree.estimators.serialization import SerializationMixin
from xptree.estimators.shap_mixin import ShapMixin
from xptree.estimators.tree_view import convert_sparse_interface
from xptree.growth import Grower, Sample, TreeConfig
from xptree.growth.memory_check import check_largest_tree
from xptree.kernels.types import NO_LIMIT
from xptree.table import Schema, Table, to_host
from xptree.threads import ThreadPool
from xptree.tree.paths import compute_fractional_paths, compute_leaf_paths


class TreeModelMixin(SerializationMixin, InspectionMixin, ShapMixin):
    """Methods common to single trees and forests.

    Attributes
    ----------
    max_features_ : int
        Number of features drawn per node.
    """

    @dask.dispatch(dask.open_growers)
    @contextmanager
    def _open_growers(
        self, inputs: FitInputs, sample: Sample, config: TreeConfig, n_trees: int
    ) -> Iterator[Callable[..., Grower]]:
        """Yield ``create_grower(table, pool=thread_pool)``, for `inputs.table` after `append_scores`."""
        check_largest_tree(config.params, config.max_leaf_nodes, sample.size)
        n_rows, n_features = inputs.table.values.shape[0], len(inputs.table.schema.features)
        depth = min(config.params.max_depth, 1.5 * n_rows.bit_length())
        cost = n_rows * (n_features + min(config.params.max_features, n_features) * depth * n_trees)
        cost *= 1 + inputs.n_classes / 8
        with self._open_thread_pool(inputs.table.values, cost) as (use_compiled, thread_pool):

            def create_grower(table: Table, pool: ThreadPool = thread_pool) -> Grower:
                create_backend = BackendFactory(use_compiled, pool, self.kernels == "auto").create_backend
                return Grower(table, inputs.target, sample, config, create_backend, inputs.profile)

            yield create_grower

    def _fit_scores(self, inputs: FitInputs) -> FitInputs:
        return fit_scores(inputs, self._multiway) if getattr(self, "category_guard", False) else inputs

    def _compute_importances(self) -> NDArray[np.float64]:
        """Return the sum of the trees' normalized importances, by column."""
        check_is_fitted(self)
        schema: Schema = self.schema_
        total = np.zeros(len(schema.features))
        for tree in self._predictors_.trees:
            total += tree.compute_importances(len(total))
        return schema.sum_by_column(total)

    def _compute_decision_path(self, X: Any) -> Any:
        """Return the sparse (n_samples, nodes of all trees) indicator matrix."""
        check_is_fitted(self)
        trees = self._predictors_.trees
        if self._multiway:
            return convert_sparse_interface(compute_fractional_paths(trees[0], self._read_on_host(X)))
        leaves = self._traverse(self._read_for_prediction(X), find_leaves)
        return convert_sparse_interface(compute_leaf_paths(trees, to_host(leaves)))


@dataclass(kw_only=True, eq=False, repr=False)
class BaseTreeEstimator(Estimator):
    """The growth limits common to CART, ID3 and forests."""

    criterion: str | Criterion
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    max_features: int | float | str | None = None
    ccp_alpha: float | str = 0.0
    random_state: Any = None
    category_guard: bool = True

    @property
    def _impurity(self) -> str:
        return get_impurity_name(self.criterion)

    def _create_config(self, inputs: FitInputs) -> TreeConfig:
        n_rows, table = inputs.sample.size, inputs.table
        n_features = max(len(table.schema.features) - len(table.ignored_features), 1)
        if self.criterion == "friedman_mse":
            warn_caller("criterion='friedman_mse' is deprecated. Use 'squared_error'.", FutureWarning)
        if self.criterion == "gain_ratio" and inputs.is_multi_output:
            raise ValueError("criterion='gain_ratio' is defined for one output, but y has several.")
        if (max_purity := getattr(self, "max_purity", 1)) < 1 and inputs.is_multi_output:
            raise ValueError("max_purity is the fraction of one class, so y must have one output.")
        max_features = resolve_max_features(self.max_features, n_features)
        if isinstance(self.max_features, Integral) and int(self.max_features) >= len(table.schema.columns):
            max_features = n_features
        max_leaf_nodes = self.max_leaf_nodes and int(self.max_leaf_nodes)
        # Each split on a path adds a leaf. If gains tie, only this bound ends a best-first search.
        depth_bound = max_leaf_nodes - 1 if max_leaf_nodes else NO_LIMIT
        params = create_parameters(
            self.criterion,
            inputs,
            max_features=max_features,
            max_depth=min(int(self.max_depth or NO_LIMIT), depth_bound, NO_LIMIT),
            min_samples_split=resolve_sample_count(self.min_samples_split, n_rows, 2),
            min_samples_leaf=resolve_sample_count(self.min_samples_leaf, n_rows, 1),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            # A class fraction that merely rounds to 1 must not stop growth.
            max_purity=float(max_purity) if max_purity < 1 else np.inf,
            multiway=self._multiway,
            sample_features=max_features < n_features,
        )
        return TreeConfig(params, max_leaf_nodes, self.criterion == "gain_ratio")

    def _get_sparse_error(self) -> str | None:
        return None


@dataclass(kw_only=True, eq=False, repr=False)
class BaseCart(BaseTreeEstimator):
    splitter: str = "best"
    max_bins: int = 256
    binning: str = "quantile"
    monotonic_cst: Any = None

    _multi_output: ClassVar[bool] = True

    @property
    def is_categorical_(self) -> NDArray[np.bool_] | None:
        """ndarray of shape (n_features,) or None: Mask of the categorical features, if there are any."""
        check_is_fitted(self)
        mask = np.array([column.kind == "category" for column in self.schema_.columns])
        return mask if mask.any() else None

    def _get_sparse_error(self) -> str | None:
        return "splitter='hist' bins every element, which is dense" if self.splitter == "hist" else None

    def _create_config(self, inputs: FitInputs) -> TreeConfig:
        config = super()._create_config(inputs)
        params = config.params
        if self.splitter == "random":
            params = params._replace(random_splitter=True, sample_features=True)
        return config._replace(
            params=params,
            binning=self.binning if self.splitter == "hist" else None,
            max_bins=int(self.max_bins),
            directions=read_directions(self.monotonic_cst, inputs, self.criterion),
        )
