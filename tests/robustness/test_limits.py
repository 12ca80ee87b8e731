"""Tables at and beyond the size limits, and arrays with unusual memory layouts."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csr_array

from support.backends import cpu_backends
from support.equality import assert_same_model
from xptree import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestClassifier
from xptree.growth import memory_check
from xptree.table import read_table, read_targets
from xptree.table.capacity import LIMITS


@pytest.mark.parametrize(
    ("shape", "noun"), [((LIMITS["rows"] + 1, 1000), "rows"), ((10**6, LIMITS["columns"] + 1), "columns")]
)
def test_oversized_table_is_rejected_before_reading(shape, noun):
    # Neither allocates memory until it is converted.
    for X in np.broadcast_to(np.int8(0), shape), coo_array(shape):
        with pytest.raises(ValueError, match=f"{noun}; the limit is {LIMITS[noun]:,}"):
            DecisionTreeRegressor().fit(X, [0])


def test_too_many_sparse_entries(monkeypatch):
    monkeypatch.setitem(LIMITS, "stored values", 2)
    with pytest.raises(ValueError, match="3 stored values"):
        DecisionTreeRegressor().fit(csr_array(np.eye(3)), [0, 1, 2])


def test_too_many_outputs():
    with pytest.raises(ValueError, match="65,536 outputs"):
        DecisionTreeRegressor().fit([[0], [1]], np.zeros((2, 2**16)))


@pytest.mark.parametrize("backend", ["tuned"], indirect=True)
def test_class_count_at_and_above_the_limit(backend):
    rows = np.arange(3 * 2**16)
    X, y = (rows[:, None] % 2**16 >= 2**16 - 2) * 1.0, rows % 2**16
    with pytest.raises(ValueError, match="65,536 classes; the limit"):
        backend.fit(DecisionTreeClassifier(), X, y)
    model = backend.fit(DecisionTreeClassifier(max_depth=1), X, y.clip(max=2**16 - 2))
    assert model.predict([[1]]) == 2**16 - 2


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier, RandomForestClassifier])
def test_prices_are_not_classes(estimator):
    prices = np.random.default_rng(0).integers(10**5, size=30_000)
    with pytest.raises(ValueError, match=r"in 30,000 rows.*continuous.*regressor"):
        estimator().fit(prices[:, None], prices)


@pytest.fixture
def limit_memory(monkeypatch):
    monkeypatch.setattr(memory_check, "get_system_memory", lambda: 20e6)


@pytest.mark.parametrize("limit", [{"max_depth": 3}, {"max_leaf_nodes": 8}, {"min_samples_leaf": 500}])
def test_many_classes_require_a_tree_size_bound(limit_memory, limit):
    X, y = np.arange(2200.0)[:, None], np.arange(2200) // 2
    with pytest.raises(ValueError, match=r"1,100 classes.*0\.1 GB, where this machine has.*max_depth"):
        DecisionTreeClassifier().fit(X, y)
    # All candidate splits tie, which must not make best-first growth build the full tree.
    model = DecisionTreeClassifier(kernels="portable", **limit).fit(X, y)
    assert 1 < model.get_n_leaves() <= 8
    assert len(model.fit_profile_.to_dict()["depth"]) <= 8


def test_forest_exceeding_memory_stops_after_first_batch(limit_memory):
    rng, model = np.random.default_rng(0), RandomForestClassifier(10**5, kernels="portable", n_jobs=1)
    with pytest.raises(MemoryError, match="100,000 trees like the first"):
        model.fit(rng.random((500, 1)), rng.integers(100, size=500))
    assert not hasattr(model, "classes_")


@cpu_backends
def test_more_categories_than_16_bits_hold(backend):
    codes = np.arange(140_000) // 2
    y = np.random.default_rng(0).integers(2, size=70_000)[codes]
    model = backend.fit(
        DecisionTreeClassifier(categorical_features="all", category_guard=False), codes[:, None], y
    )
    assert model.get_n_leaves() == 2
    assert_array_equal(model.predict(codes[:, None]), y)


def test_manual_lists_the_limits():
    manual = (Path(__file__).parents[2] / "docs" / "guide.md").read_text("utf-8")
    assert all(f"| {noun} | {limit:,} |" in manual for noun, limit in LIMITS.items())


def misalign_array(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "unaligned": misalign_array,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "negative strides": lambda array: np.flip(np.flip(array).copy()),
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
}


@cpu_backends
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, "M8[s]"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_model(backend, layout, dtype):
    rng, convert = np.random.default_rng(0), LAYOUTS[layout]
    X, y, weights = rng.integers(2**60, size=(300, 3)).astype(dtype), rng.random(300), rng.random(300)
    expected = backend.fit(DecisionTreeRegressor(max_depth=5), X, y, weights)
    model = backend.fit(DecisionTreeRegressor(max_depth=5), convert(X), convert(y), convert(weights))
    assert_same_model(model, expected)
    assert_array_equal(model.predict(convert(X)), expected.predict(X))
    assert_array_equal(model.predict(convert(X)[:1]), expected.predict(X[:1]))


def test_kernels_get_aligned_arrays():
    X = misalign_array(np.eye(3))
    table = read_table(X)
    assert all(array.flags.aligned for array in (table.values, table.schema.read(X), read_targets(X[0], 3)))
