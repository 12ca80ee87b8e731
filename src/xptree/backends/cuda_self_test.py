"""The test that a CUDA backend must pass before its first fit under ``kernels="auto"``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xptree.array_ops import ArrayOps
from xptree.backends.array_api.backend import ArrayApiKernels
from xptree.backends.cuda.backend import CudaBackend
from xptree.growth.builder import grow_levels
from xptree.growth.profile import KernelTimer, Profile
from xptree.growth.sample import create_full_sample
from xptree.growth.search_backend import GrowthOptions, SearchBackend
from xptree.kernels.interface import Backend
from xptree.kernels.types import GrowthParameters, TrainingData, TreeArrays
from xptree.table import compute_midpoints
from xptree.threads import ThreadPool
from xptree.tree.model import FIELDS

SELF_TEST_ROWS = 1200
"""Enough for nodes on both sides of the limit between histograms and sorting."""


def run_self_test(
    ops: ArrayOps, fit_params: GrowthParameters, constants: Mapping[str, Any], has_categories: bool
) -> bool:
    """Return whether the kernels compiled with `constants` grow the same trees as NumPy."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(SELF_TEST_ROWS, 4)).astype(np.float32)
    values[:, 0] = np.digitize(values[:, 0], [-1, 0, 0.5, 1])
    target = np.abs(values[:, 0] % 2 + values[:, 1] * values[:, 2] + rng.normal(size=SELF_TEST_ROWS))
    values[rng.random(values.shape) < 0.05] = np.nan
    class_count = min(fit_params.n_classes, 3)
    data = TrainingData(
        values=values,
        target=np.minimum(target.astype(np.int32), class_count - 1) if class_count else target,
        features=np.arange(4, dtype=np.int32),
        n_categories=np.array([5 * has_categories, 0, 0, 0], np.int32),
        min_gap=np.zeros(4),
        weighted=constants["WEIGHTED"],
    )
    params = GrowthParameters(
        fit_params.criterion,
        class_count,
        max_features=3,
        max_depth=4,
        random_splitter=fit_params.random_splitter,
        sample_features=True,
    )
    weights = rng.random(SELF_TEST_ROWS) if data.weighted else None

    def grow_trees(backend: Backend) -> TreeArrays:
        sample = create_full_sample(SELF_TEST_ROWS, None, backend.ops)
        sample = sample._replace(weights=backend.ops.to_device(weights))
        roots = backend.create_roots([sample], np.arange(2), SELF_TEST_ROWS)
        grow_levels(backend, roots, None, lambda _: None, KernelTimer(Profile(), backend.ops))
        return backend.build_tree_arrays()

    device_data = data._replace(values=ops.to_device(values), target=ops.to_device(data.target))
    actual = grow_trees(CudaBackend(device_data, params, ThreadPool(1), constants, needs_neighbors=False))
    reference_kernels = ArrayApiKernels(data, params, ThreadPool(1))
    expected = grow_trees(SearchBackend(reference_kernels, GrowthOptions(Profile())))
    splits, thresholds = expected.numeric_splits, expected.fields[FIELDS.index("threshold")]
    thresholds[splits.nodes] = compute_midpoints(splits.left_value, splits.right_value)
    field_pairs = zip(actual.fields, expected.fields, strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in field_pairs)
