"""The names in model files match the classes, and the files of released versions."""

import inspect
from pathlib import Path

import pytest

import xptree
from support.mixed import fit_kind
from xptree.estimators.serialization import RECORDS
from xptree.storage.archive import read_archive
from xptree.storage.stored_names import ESTIMATOR_NAMES, RECORD_FIELDS, TREE_FIELDS
from xptree.tree import Tree

DIRECTORY = Path(__file__).parent
FILES = sorted(DIRECTORY.glob("format_4/*.xptree"))
QUANTILE_FILE = DIRECTORY / "released_cffede6" / "quantiles.xptree"


def read_state(path):
    return read_archive(path, lambda state, arrays: state)


def test_table_lists_every_estimator_tag_and_field():
    assert set(ESTIMATOR_NAMES) == {path.stem for path in FILES}
    assert (
        list(RECORDS)
        == list(RECORD_FIELDS)
        == ["Schema", "CategoryScores", "Column", "Bagging", "LeafRows", "Bunch", "Report", "SavedCriterion"]
    )
    for tag, cls in RECORDS.items():
        assert RECORD_FIELDS[tag] == (
            None if issubclass(cls, dict) else tuple(inspect.signature(cls).parameters)
        )
    assert {*TREE_FIELDS, "first_child"} == set(inspect.signature(Tree).parameters)


def test_a_released_file_of_a_custom_criterion_opens():
    model = xptree.load(DIRECTORY / "custom_criterion.xptree")
    assert model.criterion.name == "Variance"
    assert model.predict([[0], [3]]).tolist() == [1.5, 8.0]
    assert model.tree_.impurity.tolist() == [11.1875, 0.25, 1.0]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_resaving_a_released_file_gives_identical_bytes(path, tmp_path):
    xptree.load(path).save(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "path", [*FILES, *sorted(DIRECTORY.glob("format_2/*.xptree")), QUANTILE_FILE], ids=lambda path: path.stem
)
def test_new_fit_stores_the_released_attribute_names(path, tmp_path):
    expected = read_state(path)
    options = {"quantiles": True} if path == QUANTILE_FILE else {}
    fit_kind(expected["estimator"], 60, max_depth=3, **options).save(tmp_path / "model")
    actual = read_state(tmp_path / "model")["attributes"].keys()
    newer_parameters = set() if path in FILES else actual & {"scoring", "category_guard"}
    assert actual == expected["attributes"].keys() | newer_parameters
