"""A Dask fit records the same columns with missing values as a local fit."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("dask.distributed")

import dask.array as da

import xptree
from support.clusters import make_dask_frame


@pytest.mark.parametrize("is_frame", [False, True])
@pytest.mark.parametrize("model", [xptree.DecisionTreeRegressor(), xptree.RandomForestRegressor(2)])
def test_records_of_all_partitions_are_united(model, is_frame):
    X = np.arange(120.0).reshape(30, 4)
    X[0, 3] = X[29, 1] = np.nan
    frame = pd.DataFrame(X).add_prefix("x")
    X = make_dask_frame([frame[:10], frame[:0], frame[10:]]) if is_frame else da.from_array(X, chunks=(7, 4))
    model.set_params(max_depth=1, kernels="portable").fit(X, np.arange(30))
    assert model.schema_.missing_columns == (1, 3)
