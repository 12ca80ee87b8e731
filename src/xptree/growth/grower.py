"""`Grower` prepares a table once, and grows any number of trees on it."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array
from xptree.growth.best_first import LeafBudget, limit_leaves
from xptree.growth.builder import grow_levels
from xptree.growth.close_splits import record_close_splits
from xptree.growth.custom_criterion import prepare_criterion
from xptree.growth.feature_selection import create_gain_ratio_selector
from xptree.growth.monotonic import clip_values
from xptree.growth.profile import KernelTimer, Profile
from xptree.growth.sample import Sample
from xptree.growth.search_backend import GrowthOptions
from xptree.growth.thresholds import ThresholdFunction, bind_edge_thresholds, compute_c45_thresholds
from xptree.growth.training_data import build_training_data, choose_edges, get_table_ops
from xptree.kernels.interface import Backend
from xptree.kernels.types import GrowthParameters, SharedFeatures, TrainingData, TreeArrays
from xptree.table import Schema, Table
from xptree.tree import Tree
from xptree.tree.model import CATEGORY_FIELDS, FIELDS


class TreeConfig(NamedTuple):
    params: GrowthParameters
    max_leaf_nodes: int | None = None
    uses_gain_ratio: bool = False
    binning: str | None = None
    """``"quantile"`` or ``"uniform"``, to split only at the edges of `max_bins` bins."""
    max_bins: int = 256
    directions: NDArray[np.int8] | None = None
    """Per feature, the monotonic constraint: 1, -1 or 0."""
    draws_per_row: float = 1.0
    """The size of a bootstrap, relative to the sample that it draws from."""
    shared_features: SharedFeatures | None = None


class Grower:
    def __init__(
        self,
        table: Table,
        target: Array,
        sample: Sample,
        config: TreeConfig,
        create_backend: Callable[[TrainingData, GrowthParameters, GrowthOptions], Backend],
        profile: Profile | None = None,
    ) -> None:
        """`sample` holds every row that a tree may be grown on, and has weights if any tree's sample will."""
        self.config, self.profile, params = config, profile or Profile(), config.params
        ops, (target, params) = get_table_ops(table), prepare_criterion(target, params)
        sample = sample.to_device(ops)
        data = build_training_data(table, ops.to_device(target), sample, params, config.draws_per_row)
        data = data._replace(directions=config.directions, shared_features=config.shared_features)
        self._table, selector = table, None
        self._compute_thresholds: ThresholdFunction = table.place_thresholds
        if config.binning:
            edges = choose_edges(table, sample, data.n_categories, config.binning, config.max_bins)
            data, self._compute_thresholds = data._replace(edges=edges), bind_edge_thresholds(table, edges)
        elif params.counts_thresholds:
            self._compute_thresholds = partial(compute_c45_thresholds, table, sample.to_host())
        if config.uses_gain_ratio:
            # Where samples can be fractional, a weight is a number of samples.
            counts_weights = params.fractional_missing or sample.weights is None
            sample_count = sample.to_host().total_weight if counts_weights else sample.size
            selector = create_gain_ratio_selector(params, data.n_categories, sample_count)
        # A multiway split may be skipped for its number of leaves, which `LeafBudget` cannot predict.
        self._has_leaf_budget = bool(config.max_leaf_nodes) and not params.multiway
        options = GrowthOptions(self.profile, selector, self._has_leaf_budget, bool(table.int64_encodings))
        self.backend = create_backend(data, params, options)

    def make_serial(self) -> "Grower":
        """Return a copy for use on one thread of the pool."""
        grower = copy(self)
        grower.backend = self.backend.make_serial()
        return grower

    def grow_trees(
        self,
        samples: Sequence[Sample],
        seeds: NDArray[np.int64],
        progress_callback: Callable[[int], None] = lambda _: None,
        draw_count: int | None = None,
    ) -> tuple[Schema, list[Tree]]:
        """Grow a tree per seed; see `Backend.create_roots`. The schema gains their int64 thresholds."""
        schema, arrays = self.grow_arrays(samples, seeds, progress_callback, draw_count)
        trees, max_leaves = _create_trees(arrays), self.config.max_leaf_nodes
        if (directions := self.config.directions) is not None:
            trees = [replace(tree, value=clip_values(tree, directions)) for tree in trees]
        if max_leaves:
            trees = [limit_leaves(tree, max_leaves, self.backend.data.n_categories) for tree in trees]
        if len(numeric := arrays.numeric_splits.nodes) and not self.config.binning:
            thresholds = arrays.get_field("threshold")[numeric]
            schema = record_close_splits(schema, arrays.numeric_splits, thresholds, trees)
        return schema, trees

    def grow_arrays(
        self,
        samples: Sequence[Sample],
        seeds: NDArray[np.int64],
        progress_callback: Callable[[int], None] = lambda _: None,
        draw_count: int | None = None,
        sizes: Array = None,
    ) -> tuple[Schema, TreeArrays]:
        """The first step of `grow_trees`, which has no loop over the trees."""
        backend, max_leaves = self.backend, self.config.max_leaf_nodes
        leaf_budget = LeafBudget(max_leaves, len(seeds)) if max_leaves and self._has_leaf_budget else None
        samples = [sample.to_device(backend.ops) for sample in samples]
        timer = KernelTimer(self.profile, backend.ops)
        grow_levels(
            backend,
            backend.create_roots(samples, seeds, draw_count, backend.ops.to_device(sizes)),
            leaf_budget,
            progress_callback,
            timer,
        )
        arrays = backend.build_tree_arrays()
        self.profile.levels.append(arrays.depth_counts)
        schema, (numeric, feature, left_value, right_value) = self._table.schema, arrays.numeric_splits
        thresholds = arrays.get_field("threshold")
        if len(numeric) or self._table.int64_encodings:
            schema, thresholds[numeric] = self._compute_thresholds(feature, left_value, right_value)
        return schema, arrays


def _create_trees(arrays: TreeArrays) -> list[Tree]:
    """Return trees whose fields are read-only views of `arrays`."""
    node_slices = [slice(*ends) for ends in pairwise(arrays.tree_offsets.tolist())]
    category_slices = [slice(*ends) for ends in pairwise(arrays.category_offsets.tolist())]
    views = []
    for name, array in zip(FIELDS, arrays.fields, strict=True):
        array.setflags(write=False)
        views.append(map(array.__getitem__, category_slices if name in CATEGORY_FIELDS else node_slices))
    return list(map(Tree.from_readonly, zip(*views, strict=True)))
