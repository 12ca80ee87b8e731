"""High-cardinality columns on a cluster give the one-machine model."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

pytest.importorskip("dask.distributed")

import xptree
from support.clusters import make_dask_frame, set_gather_limit
from support.equality import assert_same_model
from support.shops import make_names, make_shop_frame

pytestmark = [pytest.mark.usefixtures("client"), pytest.mark.filterwarnings("ignore:Some rows are in every")]


@pytest.mark.parametrize("gather_limit", ["60 kB", "1 GB"])
@pytest.mark.parametrize(
    "model",
    [xptree.DecisionTreeRegressor(), xptree.RandomForestRegressor(2, oob_score=True)],
    ids=["tree", "forest"],
)
def test_scores_match_a_local_fit(model, gather_limit):
    X, y = make_shop_frame(900)
    X.loc[600:, "shop"] = make_names(300, 300)
    X["id"], weights = make_names(900, 900), np.arange(900) % 5 / 2
    expected = clone(model).set_params(max_depth=2, kernels="portable", random_state=0)
    partitions = make_dask_frame([X[:250], X[250:251], X[251:]])
    with set_gather_limit(gather_limit):
        actual = clone(expected).fit(partitions, y, weights)
    assert_same_model(actual, expected.fit(X, y, weights))
    assert expected.schema_.scores
    assert actual.schema_ == expected.schema_
    assert getattr(actual, "oob_score_", None) == getattr(expected, "oob_score_", None)
    assert_array_equal(actual.predict(partitions).compute(), expected.predict(X))
