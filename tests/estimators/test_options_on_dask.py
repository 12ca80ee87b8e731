"""Multi-output, monotonic, absolute-error and quantile models give the local results on Dask."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

distributed = pytest.importorskip("dask.distributed")

from support.clusters import make_uneven_chunks, start_cluster  # noqa: E402
from support.equality import assert_same_model  # noqa: E402
from support.tables import REGRESSION, make_smooth_outputs  # noqa: E402
from xptree import (  # noqa: E402
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    TreeDiscretizer,
    split_scores,
)

COMMON_PARAMS = {"max_depth": 3, "random_state": 0, "kernels": "portable"}
CASES = {
    "outputs": (RandomForestClassifier(20, oob_score=True, **COMMON_PARAMS), [2, 3]),
    "monotonic": (DecisionTreeRegressor(monotonic_cst=[1, -1, 0, 0, 0], **COMMON_PARAMS), [REGRESSION]),
    "absolute": (DecisionTreeRegressor(criterion="absolute_error", **COMMON_PARAMS), [REGRESSION] * 2),
}


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        start_cluster(1) as cluster,
        distributed.Client(cluster, set_as_default=False) as dask_client,
        dask_client.as_current(),
    ):
        yield dask_client


@pytest.mark.parametrize("case", CASES)
def test_single_worker_fit_matches_local_model(case):
    model, targets = CASES[case]
    X, y = make_smooth_outputs(300, targets)
    expected, dask_model = (
        clone(model).fit(X, y),
        clone(model).fit(make_uneven_chunks(X), make_uneven_chunks(y)),
    )
    assert_same_model(dask_model, expected)
    assert_array_equal(dask_model.predict(make_uneven_chunks(X)).compute(), expected.predict(X), strict=True)
    assert dask_model.score(make_uneven_chunks(X), make_uneven_chunks(y)) == expected.score(X, y)
    if case == "outputs":
        assert dask_model.oob_score_ == expected.oob_score_
        assert_array_equal(
            dask_model.predict_proba(make_uneven_chunks(X))[1].compute(), expected.predict_proba(X)[1]
        )


def test_quantiles_predict_lazily_but_reject_dask_fit():
    X, y = make_smooth_outputs(100, [REGRESSION])
    forest = RandomForestRegressor(3, quantiles=True, **COMMON_PARAMS).fit(X, y)
    for q in 0.5, np.array([0.1, 0.9]):
        assert_array_equal(
            forest.predict_quantiles(make_uneven_chunks(X), q).compute(), forest.predict_quantiles(X, q)
        )
    for call in (
        lambda: forest.fit(make_uneven_chunks(X), y),
        lambda: forest.decision_path(make_uneven_chunks(X)),
    ):
        with pytest.raises((TypeError, ValueError), match="a Dask collection"):
            call()


@pytest.mark.parametrize("fit", [TreeDiscretizer().fit, split_scores])
def test_per_feature_analysis_rejects_dask(fit):
    X, y = make_smooth_outputs(100, [2])
    with pytest.raises(TypeError, match="X is a Dask collection"):
        fit(make_uneven_chunks(X), y[:, 0])
