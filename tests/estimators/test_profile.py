"""`fit_profile_`, against per-depth counts of the fitted trees."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.tables import make_edge_case_table, make_smooth_table
from support.validity import get_trees
from xptree import DecisionTreeClassifier, ID3Classifier, RandomForestClassifier
from xptree.array_ops import ArrayOps

TIMING_COLUMNS = ["summarise", "survey", "search", "partition", "finish"]


def count_by_depth(model):
    depths, rows = [], []
    for tree in get_trees(model):
        depth = np.zeros(tree.node_count, int)
        for node, parent in enumerate(tree.parent[1:], 1):
            depth[node] = depth[parent] + 1
        depths.append(depth)
        rows.append(tree.n_rows)
    return np.bincount(np.concatenate(depths)), np.bincount(np.concatenate(depths), np.concatenate(rows))


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        ID3Classifier(criterion="gini", categorical_features=[7, 8]),
        RandomForestClassifier(5, random_state=0),
    ],
    ids=["CART", "ID3", "forest"],
)
def test_node_and_row_counts_match_trees(model, kernels):
    X, y, *_ = make_edge_case_table(600, categories=True, missing=0.1)
    profile = model.set_params(kernels=kernels).fit(X, y).fit_profile_.to_dict()
    nodes, rows = count_by_depth(model)
    assert_array_equal(profile["nodes"], nodes)
    assert_array_equal(profile["rows"], rows)
    assert_array_equal(profile["depth"], np.arange(len(nodes)))


def test_timings_are_recorded_at_call_depth(monkeypatch):
    monkeypatch.setattr(ArrayOps, "batch_elements", 2048)  # Otherwise so small a table has no histograms.
    X, y = make_smooth_table(500)
    portable, tuned = (
        DecisionTreeClassifier(max_depth=3, kernels=kernels).fit(X, y).fit_profile_.to_dict()
        for kernels in ("portable", "tuned")
    )
    was_called = {name: (portable[name] > 0).tolist() for name in TIMING_COLUMNS}
    assert was_called["summarise"] == [True] * 4
    assert was_called["search"] == was_called["partition"] == [True, True, True, False]
    assert was_called["survey"] == was_called["finish"] == [False] * 4
    assert tuned["finished_rows"].tolist() == [500, 0, 0, 0]
    assert (tuned["finish"] > 0).tolist() == [True, False, False, False]
    assert not tuned["search"].any()
    for profile in portable, tuned:
        assert 0 < profile["live_share"][0] < 1
        assert np.isnan(profile["live_share"][3])


def test_profile_counts_nodes_before_pruning():
    X, y = make_smooth_table(500)
    grown, pruned = (DecisionTreeClassifier(ccp_alpha=alpha).fit(X, y) for alpha in (0.0, 0.02))
    assert pruned.tree_.node_count < grown.tree_.node_count == pruned.fit_profile_.to_dict()["nodes"].sum()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_pickled_profile_converts_to_frame(library):
    pytest.importorskip(library)
    model = pickle.loads(pickle.dumps(DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 1])))
    frame = model.fit_profile_.to_frame(library)
    assert type(frame).__module__.startswith(library)
    assert np.asarray(frame["nodes"]).tolist() == [1, 2]
    assert repr(model.fit_profile_).splitlines()[2].split()[:3] == ["1", "2", "3"]


def test_device_timings_require_environment_variable(monkeypatch):
    xp = pytest.importorskip("array_api_strict")
    X, y = make_smooth_table(100)
    X, model = xp.asarray(X, device=xp.Device("device1")), DecisionTreeClassifier(max_depth=1)
    monkeypatch.delenv("XPTREE_PROFILE", raising=False)
    assert np.isnan(model.fit(X, y).fit_profile_.to_dict()["search"][0])
    monkeypatch.setenv("XPTREE_PROFILE", "1")
    assert model.fit(X, y).fit_profile_.to_dict()["search"][0] > 0
