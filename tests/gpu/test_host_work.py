"""What the host does during a fit or a prediction on a GPU, counted on the mock device."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from support import emulator, mock_gpu
from support.equality import assert_same_model
from support.gpu_cases import make_gpu_table, make_weights
from xptree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreesClassifier,
    ID3Classifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from xptree.growth import grower

MAX_LAUNCHES_PER_LEVEL = 50
MAX_SYNCHRONIZATIONS_PER_LEVEL = 4
DEPTH = 5
activity = mock_gpu.activity


@pytest.fixture
def count_growth(monkeypatch):
    """Return a function that fits a model on the mock device and returns the counts of growth alone."""
    counts, grow_levels = {}, grower.grow_levels

    def grow_and_count(*arguments):
        activity.reset()
        grow_levels(*arguments)
        counts.update(vars(activity))

    def fit_and_count(model, X, y):
        model.set_params(random_state=0).fit(mock_gpu.asarray(X), mock_gpu.asarray(y))
        return dict(counts)

    monkeypatch.setattr(grower, "grow_levels", grow_and_count)
    return fit_and_count


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(criterion="entropy", categorical_features=[5, 6], category_guard=False),
        DecisionTreeRegressor(criterion="poisson", splitter="hist", min_samples_leaf=3),
        ID3Classifier(categorical_features=[5]),
        C45Classifier(categorical_features=[5]),
        RandomForestRegressor(n_estimators=3, random_state=0),
        ExtraTreesClassifier(n_estimators=3, random_state=0, categorical_features=[5]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_array_api_kernels_give_the_cpu_model(model):
    (X, y), weights = make_gpu_table(3, 600), make_weights("fractional", 600)
    expected = clone(model).set_params(kernels="portable").fit(X, y, weights)
    actual = clone(expected).fit(*map(mock_gpu.asarray, (X, y, weights)))
    assert actual.device_ == "cuda:0"
    assert_same_model(actual, expected)
    assert_array_equal(actual.predict(mock_gpu.asarray(X)).get(), expected.predict(X))
    assert_array_equal(actual.apply(mock_gpu.asarray(X)).get(), expected.apply(X))


def test_array_api_kernels_distinguish_subnormal_float32_values():
    X, y = np.float32([[-3e-45], [0], [1e-45], [1e-40], [1]]), np.arange(5)
    model = DecisionTreeClassifier(kernels="portable").fit(mock_gpu.asarray(X), y)
    assert_same_model(model, clone(model).fit(X, y))
    assert_array_equal(model.predict(mock_gpu.asarray(X)).get(), y)


@pytest.mark.parametrize(
    "estimator_class", [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier]
)
def test_cuda_levels_cost_the_same_for_any_number_of_nodes(count_growth, estimator_class):
    emulator.install()
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 9)).astype(np.float32)
    y = X[:, 0] + random.normal(size=len(X)) > 0
    few, many = (count_growth(estimator_class(count, max_depth=DEPTH), X, y) for count in (2, 12))
    assert many["launches"] <= MAX_LAUNCHES_PER_LEVEL * DEPTH
    assert many["synchronizations"] <= MAX_SYNCHRONIZATIONS_PER_LEVEL * DEPTH
    assert few["uploaded_bytes"] == many["uploaded_bytes"] == 0
    assert max(few["downloaded_bytes"], many["downloaded_bytes"]) <= 200 * DEPTH


@pytest.mark.parametrize(
    "estimator_class", [RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier]
)
def test_array_api_levels_transfer_only_sizes(count_growth, estimator_class):
    X, y = make_gpu_table(3, 300)
    model = estimator_class(max_depth=DEPTH, kernels="portable", categorical_features=[5])
    few, many = (count_growth(model.set_params(n_estimators=count), X, y) for count in (10, 40))
    assert many["largest_download"] == 1
    for name in "synchronizations", "downloaded_bytes", "uploaded_bytes":
        assert many[name] < 1.5 * few[name]


@pytest.mark.parametrize("kernels", ["portable", "auto"])
@pytest.mark.parametrize("weights", [None, "fractional"])
@pytest.mark.parametrize("class_count", [0, 3])
def test_no_transfer_is_proportional_to_the_rows(kernels, weights, class_count):
    emulator.install()
    (X, y), weights = make_gpu_table(class_count, 20_000), make_weights(weights, 20_000)
    model = RandomForestClassifier(class_weight="balanced") if class_count else RandomForestRegressor()
    model.set_params(n_estimators=2, max_depth=2, kernels=kernels, random_state=0)
    X, y, weights = (None if array is None else mock_gpu.asarray(array) for array in (X, y, weights))
    model.fit(X, y, weights).predict(X)  # The self-tests have small tables of their own.
    activity.reset()
    model.fit(X, y, weights).predict(X)
    assert activity.downloaded_bytes < X.shape[0] / 4
    # The table of decimal scales has 17 kB, whatever the rows.
    assert activity.uploaded_bytes < X.shape[0] * 1.5


def test_out_of_bag_downloads_only_its_fitted_attribute():
    emulator.install()
    X, y = map(mock_gpu.asarray, make_gpu_table(2, 5000))
    model = RandomForestClassifier(25, max_depth=1, oob_score=True, kernels="tuned", random_state=0)
    activity.reset()
    model.fit(X, y)
    assert activity.downloaded_bytes < 1.1 * model.oob_decision_function_.nbytes


def test_prediction_does_not_synchronize():
    emulator.install()
    X, y = make_gpu_table(2, 300)
    model = (
        RandomForestClassifier(30, max_depth=DEPTH, kernels="portable").fit(X, y).set_params(kernels="tuned")
    )
    activity.reset()
    model.predict(mock_gpu.asarray(X))
    assert activity.synchronizations == 0


def test_cupy_has_every_function_of_the_mock():
    pytest.importorskip("cupy")
    import array_api_compat.cupy as real

    assert [name for name in vars(mock_gpu.xp) if name[0] != "_" and not hasattr(real, name)] == []
    assert callable(real.add.at)
    assert callable(real.maximum.at)
