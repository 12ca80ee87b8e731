"""Any mix of arrays, series and in-memory arguments gives the in-memory result."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("dask.distributed")

import dask.array as da

import xptree
from support.clusters import make_dask_frame, make_uneven_chunks
from support.equality import assert_same_model

RNG = np.random.default_rng(0)
X, y, WEIGHTS = RNG.normal(size=(40, 2)), RNG.random(40), RNG.random(40)


def partition_frame(array):
    data = pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)
    return make_dask_frame([data[:15], data[15:]])


CONVERTERS = [np.asarray, make_uneven_chunks, partition_frame]


@pytest.mark.parametrize("convert_X", CONVERTERS)
@pytest.mark.parametrize("convert_y", CONVERTERS)
@pytest.mark.parametrize("convert_weights", CONVERTERS[1:])
def test_targets_and_weights_keep_their_roles(convert_X, convert_y, convert_weights, client):
    expected = xptree.DecisionTreeRegressor(max_depth=2).fit(X, y, WEIGHTS)
    arguments = convert_X(X), convert_y(y), convert_weights(WEIGHTS)
    model = xptree.DecisionTreeRegressor(max_depth=2).fit(*arguments)
    assert_same_model(model, expected)
    assert model.score(*arguments) == expected.score(X, y, WEIGHTS)


@pytest.mark.parametrize("argument", ["y", "sample_weight"])
def test_a_masked_target_or_weight_is_missing(argument, client):
    masked = da.from_array(np.ma.masked_array(y, np.arange(40) == 25), chunks=15)
    with pytest.raises(ValueError, match=f"{argument} contains NaN.*row 25"):
        xptree.DecisionTreeRegressor().fit(make_uneven_chunks(X), **{"y": y} | {argument: masked})


@pytest.mark.parametrize("categorical", ["from_dtype", "all"])
@pytest.mark.parametrize("dtype", [float, int])
def test_masked_values_are_missing(dtype, categorical, client):
    codes = np.ma.masked_equal(np.arange(40, dtype=dtype)[:, None] % 5, 3)
    codes[:15] = np.ma.masked
    model, expected = (xptree.DecisionTreeRegressor(categorical_features=categorical) for _ in range(2))
    assert_same_model(model.fit(da.from_array(codes, chunks=15), y), expected.fit(codes, y))
    assert model.schema_ == expected.schema_


def test_a_warm_start_checks_the_training_rows(client):
    forest = xptree.RandomForestRegressor(15, warm_start=True, oob_score=True, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="X differs"):
        forest.set_params(n_estimators=16).fit(make_uneven_chunks(X[::-1]), y)
    assert len(forest.fit(make_uneven_chunks(X), y)) == 16
