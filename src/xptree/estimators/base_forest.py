"""The base class of forests: growth, warm starts and leaf lookup."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.backends.dispatch import PredictorCache
from xptree.estimators import dask
from xptree.estimators.base import find_leaves, warn_caller
from xptree.estimators.base_tree import BaseCart, TreeModelMixin
from xptree.estimators.category_scores import (
    count_concurrent_groups,
    create_shared_features,
    list_tree_groups,
)
from xptree.estimators.class_weights import apply_class_weight
from xptree.estimators.docstrings import document
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.out_of_bag import OutOfBagMixin
from xptree.estimators.parameters import is_integer, resolve_seed
from xptree.estimators.progress import open_progress_bar
from xptree.estimators.sub_estimators import SubEstimatorsMixin, check_compatible
from xptree.forest.bagging import Bagging, compute_target_checksum
from xptree.forest.grow import ForestBuilder
from xptree.growth import TreeConfig
from xptree.growth.close_splits import record_grid_splits
from xptree.growth.schemas import drop_pruned_splits, merge_schemas
from xptree.growth.weight_scaling import restore_weights, scale_tiny_weights
from xptree.kernels.rng import splitmix64
from xptree.pruning.cost_complexity import prune_cost_complexity
from xptree.ranges import compute_offsets
from xptree.table import Schema, convert_like_input, to_host
from xptree.tree import Tree


@dataclass(eq=False, repr=False)
class Forest(SubEstimatorsMixin, OutOfBagMixin, TreeModelMixin, BaseCart):
    n_estimators: int = 100
    _: KW_ONLY
    bootstrap: bool = True
    max_samples: int | float | None = None
    oob_score: Any = False
    warm_start: bool = False

    def _fit(self, inputs: FitInputs) -> dict[str, Any]:
        self._check_options(inputs)
        inputs = self._fit_scores(inputs)
        is_warm = self.warm_start and "schema_" in vars(self)
        if is_warm:
            self._check_warm_start(inputs)
            seed, baggings, n_fitted = self._seed_, self._baggings_, len(self)
            batches = [(self.schema_, list(self._predictors_.trees))]
        else:
            seed, baggings, n_fitted, batches = resolve_seed(self.random_state), [], 0, []
        all_seeds = splitmix64(np.array([seed]), np.arange(self.n_estimators))
        seeds = all_seeds[n_fitted:]
        config = self._create_config(inputs)
        config = config._replace(params=config.params._replace(sample_features=True))
        if len(seeds):
            bagging, batch = self._grow_trees(inputs, config, seeds)
            if self.bootstrap:
                checksum, weights = compute_target_checksum(inputs.target), _get_score_weights(inputs)
                bagging = bagging._replace(target_checksum=checksum, weights=weights)
            batches, baggings = [*batches, batch], [*baggings, bagging]
        schema, trees = merge_schemas(batches)
        if self.ccp_alpha or self.max_leaf_nodes:
            schema, trees = drop_pruned_splits(schema, trees)
        if self.bootstrap and self.splitter != "random":
            schema = record_grid_splits(schema, inputs.table.values, trees)
        fitted = inputs.get_attributes(schema)
        fitted["max_features_"] = min(config.params.max_features, len(schema.columns))
        fitted |= {"_predictors_": PredictorCache(trees), "_seed_": seed, "_baggings_": baggings}
        fitted |= self._compute_leaf_rows(inputs, schema, trees, all_seeds)
        if self.oob_score:
            fitted |= self._compute_oob_scores(inputs, schema, trees, baggings, is_warm)
        return fitted

    def _check_options(self, inputs: FitInputs) -> None:
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True.")

    def _compute_leaf_rows(
        self, inputs: FitInputs, schema: Schema, trees: list[Tree], seeds: NDArray[np.int64]
    ) -> dict[str, Any]:
        """Return the fitted attributes for quantile regression, if any."""
        return {}

    @dask.dispatch(dask.grow_trees)
    def _grow_trees(
        self, inputs: FitInputs, config: TreeConfig, seeds: NDArray[np.int64]
    ) -> tuple[Bagging, tuple[Schema, list[Tree]]]:
        class_weight, n_rows = getattr(self, "class_weight", None), inputs.target.shape[0]
        is_per_tree = class_weight == "balanced_subsample"
        sample = apply_class_weight({} if is_per_tree else class_weight, inputs, inputs.sample)
        sample, weight_scale = scale_tiny_weights(sample)
        candidates = None if sample.size == n_rows else to_host(sample.rows)
        bagging = Bagging(seeds, n_rows, candidates, self._count_draws(sample.size))
        reweight = partial(apply_class_weight, "balanced", inputs) if is_per_tree else None
        config = config._replace(draws_per_row=(bagging.n_draws or sample.size) / sample.size)

        def postprocess_tree(tree: Tree) -> Tree:
            return restore_weights(prune_cost_complexity(tree, float(self.ccp_alpha)), weight_scale)

        config = config._replace(shared_features=create_shared_features(inputs.table))
        groups = list_tree_groups(inputs, inputs.table.schema, seeds)
        with (
            self._open_growers(inputs, sample, config, len(seeds)) as create_grower,
            open_progress_bar(self.verbose, len(seeds), "tree") as advance,
        ):
            builder = ForestBuilder(create_grower, sample, bagging, reweight, postprocess_tree, advance)
            return bagging, builder.grow_groups(groups, count_concurrent_groups(inputs))

    def _count_draws(self, n_rows: int) -> int | None:
        if (size := self.max_samples) is None:
            return n_rows if self.bootstrap else None
        return int(size) if is_integer(size) else max(int(size * n_rows), 1)

    def _check_warm_start(self, inputs: FitInputs) -> None:
        if self.n_estimators < len(self):
            raise ValueError(f"n_estimators={self.n_estimators} must be >= {len(self)} with warm_start=True.")
        check_compatible(vars(self), inputs.get_attributes(inputs.table.schema), "warm_start")
        if self.n_estimators == len(self):
            warn_caller("Warm-start fitting without increasing n_estimators does not fit new trees.")

    @document(returns="array of shape (n_samples, n_estimators)")
    @dask.dispatch(dask.predict_lazily)
    def apply(self, X: Any) -> Array:
        """Return each sample's leaf in each tree, as a node index of its ``tree_``."""
        return convert_like_input(self._traverse(self._read_for_prediction(X), find_leaves), X)

    @document(returns="indicator : sparse matrix of shape (n_samples, n_nodes)\noffsets : ndarray")
    def decision_path(self, X: Any) -> tuple[Any, NDArray[np.int64]]:
        """Return the indicator of the nodes that each sample visits, and each tree's offset in it.

        The nodes of tree ``i`` are ``indicator[:, offsets[i] : offsets[i + 1]]``.
        """
        indicator = self._compute_decision_path(X)
        return indicator, compute_offsets([tree.node_count for tree in self._predictors_.trees])

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_features,): Normalized mean of the trees' importances."""
        total = self._compute_importances()
        return total / (total.sum() or 1.0)


def _get_score_weights(inputs: FitInputs) -> NDArray[np.float64] | None:
    """Return `Bagging.weights`."""
    sample, row_count = inputs.sample, inputs.target.shape[0]
    if not inputs.table.schema.scores or (sample.size == row_count and sample.nonuniform_weights is None):
        return None
    sample = sample.to_host()
    return np.asarray(np.bincount(sample.rows, sample.row_weights, row_count), np.float64)
