"""Labels, targets and weights on a device give the results and the errors of the same vectors on the host."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.equality import assert_same_model
from xptree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = pytest.mark.parametrize("backend", ["strict", "torch", "emulated", "cupy-tuned"], indirect=True)
X = np.arange(6.0)[:, None]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64, np.float32, np.float64])
def test_labels_keep_their_dtype(backend, dtype):
    y = np.array([5, 0, 5, 100, 0, 100]).astype(dtype)
    model, expected = backend.fit(DecisionTreeClassifier(), X, y), DecisionTreeClassifier().fit(X, y)
    assert_array_equal(model.classes_, expected.classes_, strict=True)
    assert_same_model(model, expected)
    assert_array_equal(backend.call(model.predict, X), y, strict=True)


@pytest.mark.parametrize(
    ("estimator_class", "y", "weights", "message"),
    [
        (DecisionTreeClassifier, [0, 1, 0, np.nan, 1, 0], None, "first in row 3"),
        (DecisionTreeClassifier, [0, 1, 0, 0.5, 1, 0], None, "continuous"),
        (DecisionTreeClassifier, [0, 1, 0], None, "inconsistent numbers"),
        (DecisionTreeRegressor, [0, 1, np.inf, 0, 1, 0], None, "in row 2"),
        (DecisionTreeRegressor, [0, 1, np.nan, 0, 1, 0], None, "first in row 2"),
        (DecisionTreeRegressor, [0] * 6, [1, 1, 1, 1, -1, 1], "in row 4"),
        (DecisionTreeRegressor, [0] * 6, [0] * 6, "zero in every row"),
        (DecisionTreeRegressor, [0] * 6, [1, np.nan, 1, 1, 1, 1], "first in row 1"),
    ],
)
def test_invalid_vectors_raise_the_host_error(backend, estimator_class, y, weights, message):
    with pytest.raises(ValueError, match=message):
        backend.fit(estimator_class(), X, np.array(y, float), weights and np.array(weights, float))
