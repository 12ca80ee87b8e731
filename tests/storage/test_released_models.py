"""Pickles and a model file that the release at commit cffede6 wrote."""

import json
import pickle
from pathlib import Path

import pytest
import sklearn
from numpy.testing import assert_allclose

import xptree
from support.mixed import compute_outputs, fit_kind

DIRECTORY = Path(__file__).parent / "released_cffede6"
RECORDED = json.loads((DIRECTORY / "outputs.json").read_text())


def load_model(name):
    # The pipeline holds scikit-learn's own tree, whose pickles open only in the version that wrote them.
    if name == "pipeline.pickle" and not sklearn.__version__.startswith("1.10."):
        pytest.skip("the pipeline was pickled under scikit-learn 1.10")
    path = DIRECTORY / name
    return pickle.loads(path.read_bytes()) if name.endswith(".pickle") else xptree.load(path)


@pytest.mark.parametrize("name", RECORDED["outputs"])
def test_released_model_gives_the_recorded_outputs(name):
    model = load_model(name)
    assert compute_outputs(model, RECORDED["rows"]) == RECORDED["outputs"][name]
    assert compute_outputs(pickle.loads(pickle.dumps(model)), RECORDED["rows"]) == RECORDED["outputs"][name]


def test_released_forest_keeps_its_fitted_attributes():
    loaded = load_model("forest.pickle")
    expected = fit_kind("RandomForestClassifier", 60, max_depth=3, oob_score=True, n_estimators=12)
    assert loaded.oob_score_ == expected.oob_score_
    assert_allclose(loaded.oob_decision_function_, expected.oob_decision_function_)
    assert (
        loaded.fit_profile_.to_dict()["nodes"].tolist() == expected.fit_profile_.to_dict()["nodes"].tolist()
    )
    assert loaded.estimators_samples_[3].tolist() == expected.estimators_samples_[3].tolist()
