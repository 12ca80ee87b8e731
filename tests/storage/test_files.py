"""Saving, loading and pickling."""

import copy
import datetime as dt
import json
import os
import pickle
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

import xptree
from support.equality import assert_same_model
from support.mixed import (
    KINDS,
    get_fitted_model,
    make_boundary_rows,
    make_deep_model,
    make_mixed_table,
    predict_values,
)
from xptree.storage.archive import read_archive, write_archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xptree"


@pytest.fixture(params=["file", "pickle"])
def round_trip(request, path):
    def save_and_load(model):
        model.save(path)
        return xptree.load(path)

    return save_and_load if request.param == "file" else lambda model: pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip_preserves_the_model(kind, round_trip):
    model = get_fitted_model(kind)
    loaded, X = round_trip(model), make_boundary_rows(model)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() | {"fit_profile_"} == vars(model).keys() - {"_tree_view_"}
    assert (loaded.get_params(), loaded.schema_) == (model.get_params(), model.schema_)
    assert_same_model(loaded, model)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("format_*/*.xptree")), ids=lambda file: file.stem
)
def test_files_of_every_format_load(file):
    recorded, model = json.loads(file.with_name("answers.json").read_text()), xptree.load(file)
    rows = recorded["rows"]
    assert [model.predict(rows).tolist(), predict_values(model, rows).tolist()] == recorded["answers"][
        file.stem
    ]


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [2**63 - 1, -5],
        ["é\ud800", "\x00x"],
        np.array([3, 200], np.uint8),
        np.array([b"a", b"b"]),
        [dt.date(2020, 1, 1), dt.date(1, 2, 3)],
        [dt.time(1, 2), dt.time(3, 4, 5, 6)],
        np.array([1, 2], "M8[ns]"),
        np.array([1, 2], "m8[s]"),
        pd.Series(pd.date_range("2020", periods=2, tz="Asia/Tokyo")),
    ],
)
@pytest.mark.parametrize("categorical", ["all", "from_dtype"])
def test_labels_and_categories_keep_their_types(values, categorical, round_trip):
    X = [[value] for value in values]
    model = xptree.DecisionTreeClassifier(categorical_features=categorical, kernels="portable").fit(X, values)
    loaded = round_trip(model)
    assert repr(loaded.schema_) == repr(model.schema_)
    assert repr(loaded.predict(X)) == repr(model.predict(X))


def test_round_trip_preserves_parameter_and_attribute_types(round_trip):
    X, score = make_mixed_table(80)
    model = xptree.DecisionTreeClassifier(
        ccp_alpha="cv", class_weight={True: np.float32(2)}, categorical_features=X.columns[2:3], max_depth=2
    )
    model.set_params(kernels="portable", random_state=np.random.RandomState(3)).fit(X, score > 6)
    model.extra_ = [Bunch(a={1, 2}), (np.inf, range(3)), np.array(["x"], "T"), np.eye(2).T, np.empty((0, 2))]
    loaded = round_trip(model)
    assert repr((loaded.extra_, loaded.class_weight)) == repr((model.extra_, model.class_weight))
    assert_equal(loaded.ccp_curve_, model.ccp_curve_)
    assert list(loaded.categorical_features) == ["flag"]
    assert loaded.random_state.rand() == model.random_state.rand()


def test_warm_start_after_loading_matches_the_original(round_trip):
    X, score = make_mixed_table(80)
    forest = xptree.RandomForestRegressor(2, max_depth=3, warm_start=True, kernels="portable").fit(X, score)
    loaded = round_trip(forest)
    assert_same_model(*(model.set_params(n_estimators=3).fit(X, score) for model in (loaded, forest)))


def test_round_trip_of_a_deep_tree(round_trip):
    model = make_deep_model()[0]
    assert_array_equal(
        round_trip(model)._predictors_.trees[0].threshold, model._predictors_.trees[0].threshold
    )


def test_callables_are_pickled_but_not_saved(path):
    model = copy.copy(get_fitted_model("RandomForestRegressor")).set_params(oob_score=max)
    assert model._predictors_ is get_fitted_model("RandomForestRegressor")._predictors_
    with pytest.warns(UserWarning, match="oob_score is saved as True"):
        model.save(path)
    assert xptree.load(path).oob_score is True
    assert pickle.loads(pickle.dumps(model)).oob_score is max
    with pytest.raises(TypeError, match="max_features cannot be saved"):
        model.set_params(oob_score=False, max_features=len).save(path)
    with pytest.raises(NotFittedError):
        xptree.ID3Classifier().save(path)


def test_subclass_with_metadata_requests_loads_as_its_base(path):
    class Subclass(xptree.DecisionTreeRegressor):
        pass

    with config_context(enable_metadata_routing=True):
        Subclass().set_fit_request(sample_weight=True).fit([[1], [2]], [3, 4]).save(path)
    loaded = xptree.load(path)
    assert (type(loaded), loaded.predict([[2]])) == (xptree.DecisionTreeRegressor, 4)


def test_failed_save_keeps_the_existing_file(path, monkeypatch):
    model = get_fitted_model("ID3Classifier")
    path.write_bytes(b"old")
    monkeypatch.setattr(zlib, "crc32", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


@pytest.mark.parametrize("create_node", [os.mkdir, getattr(os, "mkfifo", os.mkdir)])
def test_save_replaces_only_regular_files(path, create_node):
    with pytest.raises(FileNotFoundError, match="output directory"):
        get_fitted_model("ID3Classifier").save(path / "child")
    create_node(path)
    with pytest.raises(OSError, match="not a regular file"):
        get_fitted_model("ID3Classifier").save(path)
    assert not path.is_file()


def test_checksum_is_crc32_of_the_preceding_bytes(path):
    get_fitted_model("RandomForestClassifier").save(path)
    assert int.from_bytes(path.read_bytes()[-4:], "little") == zlib.crc32(path.read_bytes()[:-4])


def test_load_rejects_truncated_damaged_and_newer_files(path):
    get_fitted_model("DecisionTreeClassifier").save(path)
    content = path.read_bytes()
    cases = [(content[:size], "truncated") for size in (0, 5, 31, 200, len(content) - 1)]
    cases += [(content + b"\n", "damaged"), (b"a,b\n1,2\n", "not written by xptree")]
    cases += [(content[:8] + b"\x63" + content[9:], "format 99, which is newer")]
    for index in [16, *range(32, len(content), 53), len(content) - 1]:
        cases.append((content[:index] + bytes([content[index] ^ 4]) + content[index + 1 :], "damaged"))
    for damaged, message in cases:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=message):
            xptree.load(path)


def test_unpickling_rejects_a_newer_format():
    with pytest.raises(ValueError, match="newer"):
        xptree.ID3Classifier().__setstate__(get_fitted_model("ID3Classifier").__getstate__() | {"format": 99})


@pytest.mark.parametrize(
    ("field", "index", "value"),
    [
        ("feature", 0, 8),
        ("feature", 0, -1),
        ("feature", -1, 0),
        ("n_children", 0, 3),
        ("missing_branch", 0, 2),
        ("missing_branch", -1, 1),
        ("threshold", -1, 0.0),
        ("n_levels", -1, 1),
        ("levels", 0, 99),
        ("level_branch", 0, 2),
        ("weight", 0, 0.0),
        ("value", 0, np.nan),
    ],
)
def test_load_rejects_invalid_tree_with_valid_checksum(field, index, value, path):
    model = get_fitted_model("DecisionTreeClassifier")
    (tree,) = model._predictors_.trees
    array = getattr(tree, field).copy()
    array[index] = value
    model._copy_with_tree(replace(tree, **{field: array})).save(path)
    with pytest.raises(ValueError, match="Invalid tree"):
        xptree.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.update(estimator="Pipeline"), "Unknown estimator"),
        (lambda state: state.update(trees=[]), "0 trees"),
        (lambda state: state["attributes"].update(predict=1), "reserved"),
        (lambda state: state["attributes"].update(x_={"Path": "a"}), "Unknown type"),
        (lambda state: state["attributes"].update(criterion=[]), "Invalid.*criterion"),
        (lambda state: state["attributes"].update(schema_=None), "columns"),
        (lambda state: state["attributes"].update(classes_=[1]), "inconsistent"),
        (lambda state: state["attributes"].update(classes_=None), "classes_ is None"),
    ],
)
def test_load_rejects_invalid_state(change, message, path):
    get_fitted_model("ID3Classifier").save(path)
    state, arrays = read_archive(path, lambda *content: content)
    change(state)
    write_archive(path, state, arrays)
    with pytest.raises(ValueError, match=message):
        xptree.load(path)
