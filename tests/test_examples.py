"""The examples run, and print the expected results."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xptree
from support.criteria import WeightedTsallis
from support.tables import REGRESSION, make_edge_case_table

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def run_example(capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_fish(run_example):
    assert str({"no surfacing": {0: "no", 1: {"flippers": {0: "no", 1: "yes"}}}}) in run_example("fish.py")


def test_grow_tree(run_example):
    assert "depth 0: [59. 71. 48.] splits at proline <= 755" in run_example("grow_tree.py")


@pytest.mark.parametrize(
    ("criterion", "target"), [("gini", 2), ("squared_error", REGRESSION), (WeightedTsallis(), 3)], ids=str
)
def test_the_tree_from_ops_equals_the_estimators(backend, criterion, target):
    max_depth, (X, y, *_) = 2 if backend.is_slow else 12, make_edge_case_table(600, target, missing=0.1)
    grow_tree = runpy.run_path(str(EXAMPLES / "grow_tree.py"))["grow_tree"]
    levels, sums = grow_tree(backend.move_input(X), backend.move_input(y), criterion, max_depth)
    feature, threshold, _, missing_go_to_left = (
        np.concatenate(list(map(backend.to_host, field))) for field in zip(*levels, strict=True)
    )
    estimator_class = xptree.DecisionTreeRegressor if target == REGRESSION else xptree.DecisionTreeClassifier
    tree = (
        estimator_class(criterion=criterion, max_depth=max_depth, kernels="portable").fit(X, y).tree_.native
    )
    splits = np.flatnonzero(tree.n_children)
    assert_array_equal(np.flatnonzero(feature >= 0), splits)
    assert_array_equal(feature[splits], tree.feature[splits])
    assert_array_equal(threshold[splits], tree.threshold[splits])
    assert_array_equal(missing_go_to_left[splits], tree.missing_branch[splits] == 0)
    impurity = xptree.ops.compute_impurity(np.concatenate(list(map(backend.to_host, sums))), criterion)
    assert_allclose(impurity, tree.impurity, atol=1e-9)


def test_lenses(run_example, data_dir):
    output = run_example("lenses.py", data_dir / "textbook" / "lenses.txt")
    assert "ID3Classifier: 9 leaves, accuracy 1.000" in output
    assert "C45Classifier: 4 leaves, accuracy 0.917" in output


def test_scorecard_of_synthetic_loans(run_example):
    output = run_example("scorecard.py")
    assert float(output.split("Held-out AUC:")[1].split()[0]) > 0.75
    rows = [line.split() for line in output.split("points\n")[-1].splitlines()]
    assert "loan" not in {row[0] for row in rows}
    points = [int(row[-1]) for row in rows if row[0] == "late" and "missing" not in row]
    assert len(points) > 2
    assert points == sorted(points, reverse=True)


def test_scorecard_of_a_file(run_example, data_dir):
    assert "checking_status" in run_example("scorecard.py", data_dir / "j48" / "credit-g.csv", "class")


def test_churn(run_example, data_dir, tmp_path):
    pytest.importorskip("matplotlib").use("Agg")
    output = run_example("churn.py", data_dir / "real" / "Telco-Customer-Churn.csv", tmp_path / "churn.png")
    assert 0.81 < float(output.split("Cross-validated AUC:")[1].split()[0]) < 0.84
    assert "Importances:\nContract" in output
    assert "if Contract = Month-to-month" in output
    assert (tmp_path / "churn.png").read_bytes().startswith(b"\x89PNG")
