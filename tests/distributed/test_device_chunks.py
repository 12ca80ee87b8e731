"""Chunks on a GPU, simulated by a mock of CuPy that rejects host operands and records transfers."""

import pytest
from sklearn.base import clone

pytest.importorskip("dask.distributed")

from support import mock_gpu
from support.clusters import make_uneven_chunks, set_gather_limit
from support.equality import assert_same_model
from support.tables import REGRESSION, make_edge_case_table
from xptree import DecisionTreeRegressor, RandomForestClassifier, array_ops
from xptree.estimators import dask as cluster


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (DecisionTreeRegressor(max_depth=4), REGRESSION),
        (RandomForestClassifier(1, max_depth=4, random_state=0), 3),
    ],
)
def test_partitions_are_searched_and_grown_on_their_device(model, target, monkeypatch):
    X, y, weights, _ = make_edge_case_table(4000, target, missing=0.1, weights="fractional")
    model = clone(model).set_params(kernels="portable", n_jobs=1)
    expected = clone(model).fit(X, y, weights)
    # With no client the worker is in this process, where the mock is patched in.
    monkeypatch.setattr(array_ops, "is_cupy_namespace", lambda xp: xp is mock_gpu.xp)
    monkeypatch.setattr(cluster, "move_to_device", upload)
    mock_gpu.activity.reset()
    with set_gather_limit("500 kB"):
        model.fit(make_uneven_chunks(X), y, weights)
    assert_same_model(model, expected)
    assert model.device_ == "cuda:0"
    profile = model.fit_profile_.to_dict()
    assert profile["search"][0] > 0 < profile["finished_rows"].sum()
    assert mock_gpu.activity.largest_download < X.size / 3


def upload(partition, device):
    return mock_gpu.asarray(partition)
