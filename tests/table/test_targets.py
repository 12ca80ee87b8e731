"""Labels, regression targets and weights."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from support.optional import pl
from xptree.table import match_labels, read_labels, read_targets, read_weights

CONTAINERS = [list, np.array, pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "labels", [["c", " a", "b", "c"], ["2", "10"], [7, -1, 7, 3], [2**62, 0], [1.0, -1.0], [True, False]]
)
def test_classes_are_sorted_and_keep_their_type(container, labels):
    classes, codes = read_labels(container(labels), len(labels))
    assert classes.tolist() == sorted(set(labels))
    assert type(classes.tolist()[0]) is type(labels[0])
    assert codes.dtype == np.int32
    assert classes[codes].tolist() == labels
    assert_array_equal(match_labels(container(labels), classes[1:], len(labels)), codes - 1)
    without_last = np.where(codes == codes.max(), -1, codes)
    assert_array_equal(match_labels(container(labels), classes[:-1], len(labels)), without_last)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8", "f4"])
def test_rare_class_in_the_last_row(dtype):
    y = np.array([0, 127] * 2000 + [5], dtype)
    classes, codes = read_labels(y, len(y))
    assert (classes.tolist(), classes.dtype) == ([0, 5, 127], dtype)
    assert_array_equal(classes[codes], y)


def test_unused_categories_are_not_classes():
    classes, codes = read_labels(pd.Categorical(["b", "a"], ["z", "b", "a"]), 2)
    assert (classes.tolist(), codes.tolist()) == (["a", "b"], [1, 0])


@pytest.mark.parametrize("y", [[[1], [0]], np.array([[1], [0]]), pl.DataFrame({"y": [1, 0]})])
def test_column_vector_warns(y):
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert_array_equal(read_labels(y, 2)[1], [1, 0])


@pytest.mark.parametrize("container", CONTAINERS)
def test_targets_and_weights(container):
    for read in (read_targets, read_weights):
        for values in ([3, 0], ["3", " 0.0"]):
            floats = read(container(values), 2)
            assert (floats.tolist(), floats.dtype) == ([3, 0], np.float64)


def test_none_and_scalar_weights():
    assert read_weights(None, 2) is None
    assert_array_equal(read_weights(2, 2), [2, 2])


@pytest.mark.parametrize(
    ("read", "data", "message"),
    [
        (read_labels, None, "requires y to be passed, but the target y is None"),
        (read_labels, [0.5, 1], "Unknown label type: continuous"),
        (read_labels, [np.inf, 1], "Unknown label type: continuous"),
        (read_labels, [1, "a"], "Unknown label type"),
        (read_labels, [1, np.nan], "y contains NaN.*first in row 1"),
        (read_labels, np.full(2, np.nan), "y contains NaN"),
        (read_labels, pl.Series(["a", None]), "y contains NaN"),
        (read_labels, ["a", ""], "y contains NaN"),
        (read_labels, np.ma.array([1, 2], mask=[0, 1]), "y contains NaN"),
        (read_labels, np.eye(2), "multi-output"),
        (read_labels, [1, 2, 3], "X has 2 rows, y has 3"),
        (read_labels, [], "X has 2 rows, y has 0"),
        (read_labels, np.array([1j, 2]), "Complex data not supported"),
        (read_targets, [1, None], "y contains NaN"),
        (read_targets, [1, np.inf], "y contains infinity"),
        (read_targets, [1, -1e151], "too large"),
        (read_targets, ["1", "high"], "y: expected number values, found the text 'high'"),
        (read_weights, [1, -1], "sample_weight has a negative value"),
        (read_weights, [1, np.nan], "sample_weight contains NaN"),
        (read_weights, [1, np.inf], "sample_weight contains infinity"),
        (read_weights, [0, 0], "sample_weight is zero in every row"),
        (read_weights, np.ones((2, 2)), "sample_weight should be a 1d array"),
    ],
)
def test_invalid_input(read, data, message):
    with pytest.raises(ValueError, match=message):
        read(data, 2)
