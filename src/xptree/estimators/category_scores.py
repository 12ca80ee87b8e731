"""Target encoding of the inputs of a fit; see `growth.target_encoding`."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from xptree.estimators.fit_inputs import FitInputs
from xptree.forest.grow import TreeGroup
from xptree.growth.target_encoding import TargetEncoder, find_candidate_features
from xptree.kernels.types import SharedFeatures
from xptree.table import Schema, Table

TREE_FOLD_COUNT = 5
FOREST_FOLD_COUNT = 3
FOREST_GROUP_COUNT = 6
"""Each group of trees has its own folds, so that a forest averages the noise of out-of-fold scores."""
MAX_CONCURRENT_ELEMENTS = 1 << 24


def fit_scores(inputs: FitInputs, multiway: bool = False) -> FitInputs:
    """Return `inputs` with `Schema.scores`. Its matrix lacks their values until `append_scores`."""
    if not (features := find_candidate_features(inputs.table, multiway)):
        return inputs
    return inputs._replace(table=_create_encoder(inputs).fit_scores(features))


def append_scores(inputs: FitInputs) -> FitInputs:
    """Return `inputs` with the matrix that a single tree is grown on."""
    if not inputs.table.schema.scores:
        return inputs
    return inputs._replace(table=_create_encoder(inputs).append_scores(TREE_FOLD_COUNT, seed=0))


def list_tree_groups(inputs: FitInputs, schema: Schema, seeds: NDArray[np.int64]) -> list[TreeGroup]:
    """Group the indices of `seeds` by their folds. Each group's table has its values of `Schema.scores`."""
    if not schema.scores:
        return [TreeGroup(list(range(len(seeds))), lambda: inputs.table)]
    table = replace(inputs.table, schema=replace(inputs.table.schema, scores=schema.scores))
    append = partial(_create_encoder(inputs._replace(table=table)).append_scores, FOREST_FOLD_COUNT)
    fold_seeds = seeds % FOREST_GROUP_COUNT
    return [
        TreeGroup(np.flatnonzero(fold_seeds == fold_seed).tolist(), partial(append, fold_seed))
        for fold_seed in np.unique(fold_seeds).tolist()
    ]


def count_concurrent_groups(inputs: FitInputs) -> int:
    """Return how many groups of trees may be grown at once. Each holds a copy of the matrix."""
    table = inputs.table
    if not isinstance(table.values, np.ndarray):
        return 1
    return max(MAX_CONCURRENT_ELEMENTS // (len(table.values) * len(table.schema.features)), 1)


def create_shared_features(table: Table) -> SharedFeatures | None:
    """Return the `TrainingData.shared_features` of the groups, whose matrices differ only in their scores."""
    is_shared = table.schema.scores and isinstance(table.values, np.ndarray)
    return SharedFeatures(len(table.schema.columns)) if is_shared else None


def _create_encoder(inputs: FitInputs) -> TargetEncoder:
    class_counts = inputs.n_classes_per_output or (inputs.n_classes,)
    return TargetEncoder(inputs.table, inputs.target, inputs.sample, class_counts, inputs.map_matrix)
