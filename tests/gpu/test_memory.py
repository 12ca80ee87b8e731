"""Fits on a mock device of limited memory."""

import pytest
from sklearn.base import clone

from support import emulator, mock_gpu
from support.equality import assert_same_model
from support.gpu_cases import make_gpu_table, record_cuda_fits
from xptree import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor


@pytest.mark.parametrize(
    ("model", "class_count"),
    [
        (RandomForestClassifier(), 2),
        (RandomForestClassifier(categorical_features=[5, 6], category_guard=False), 10),
        (RandomForestRegressor(), 0),
        (ExtraTreesClassifier(), 2),
    ],
    ids=["default", "categories", "regression", "extra trees"],
)
def test_trees_are_batched_by_free_memory(model, class_count):
    emulator.install()
    X, y = make_gpu_table(class_count, 600)
    expected = clone(model).set_params(n_estimators=12, random_state=0, kernels="portable").fit(X, y)
    with mock_gpu.memory.limit(2_000_000), record_cuda_fits() as batches:
        actual = clone(expected).set_params(kernels="tuned").fit(mock_gpu.asarray(X), y)
    assert 1 < len(batches) <= 12
    assert_same_model(actual, expected)


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_exhausted_memory_leaves_the_estimator_unchanged(kernels):
    emulator.install()
    X, y = make_gpu_table(2)
    model = RandomForestClassifier(2, kernels=kernels).fit(mock_gpu.asarray(X), y)
    attributes = dict(vars(model))
    with mock_gpu.memory.limit(2 * X.nbytes), pytest.raises(MemoryError, match="GPU ran out of memory"):
        model.fit(mock_gpu.asarray(X), 1 - y)
    assert vars(model).keys() == attributes.keys()
    assert all(vars(model)[name] is value for name, value in attributes.items())
