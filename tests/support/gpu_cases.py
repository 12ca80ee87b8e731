"""Tables and comparisons that the tests of the GPU path share."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support.backends import PORTABLE
from support.equality import assert_same_model
from xptree.backends.cuda.backend import CudaBackend

cuda_backends = pytest.mark.parametrize("backend", ["emulated", "cupy-tuned"], indirect=True)


def make_gpu_table(class_count, row_count=1200, dtype=np.float32):
    """Return a table with missing values and a target, which is non-negative if `class_count` is 0.

    Column 1 repeats values, 3 is mostly zero, 4 ties with 2, and 5 and 6 hold 6 and 60 categories.
    """
    random = np.random.default_rng(0)
    X = random.normal(size=(row_count, 7)).astype(dtype)
    X[:, 5], X[:, 6] = random.integers(0, 6, row_count), random.integers(0, 60, row_count)
    y = X[:, 0] * X[:, 1] + X[:, 2] + X[:, 5] % 2 + X[:, 6] % 3 + random.normal(size=row_count)
    X[:, 1] = np.round(X[:, 1] * 3)
    X[:, 3] *= random.random(row_count) < 0.3
    X[random.random(X.shape) < 0.03] = np.nan
    X[:, 4] = X[:, 2]
    return X, np.argsort(np.argsort(y)) * class_count // row_count if class_count else np.maximum(y, 0)


def make_clustered_table(class_count):
    """Return 30,000 rows with a child of the root whose codes in column 0 fill only a few heavy bins."""
    X, y = make_gpu_table(class_count, 30_000)
    is_in_child = X[:, 2] > 1.75
    X[is_in_child, 0] += np.where(X[is_in_child, 6] == 0, 100, -100)
    X[:, 5] = is_in_child
    return X, y + 50 * is_in_child if not class_count else np.where(is_in_child, X[:, 0] > -100 + y - 0.5, 0)


def make_weights(kind, row_count):
    """`kind` is None, "integer" (with zeros) or "fractional"."""
    random = np.random.default_rng(1)
    return kind and (random.integers(0, 4, row_count) if kind == "integer" else random.random(row_count))


@contextmanager
def record_cuda_fits():
    """Yield a list that gains an element for each batch of trees that the CUDA backend completes."""
    batches, build_tree_arrays = [], CudaBackend.build_tree_arrays
    with patch.object(
        CudaBackend, "build_tree_arrays", lambda self: batches.append(1) or build_tree_arrays(self)
    ):
        yield batches


def assert_matches_numpy(backend, model, X, y, weights=None, uses_cuda=True):
    """Return the actual and the expected fitted estimator."""
    expected = PORTABLE.fit(clone(model), X, y, weights)
    with record_cuda_fits() as fits:
        actual = backend.fit(clone(model), X, y, weights)
    assert bool(fits) == uses_cuda
    assert_same_model(actual, expected)
    for method in "predict", "apply", *["predict_proba"] * hasattr(model, "predict_proba"):
        assert_array_equal(backend.call(getattr(actual, method), X[:300]), getattr(expected, method)(X[:300]))
    return actual, expected
