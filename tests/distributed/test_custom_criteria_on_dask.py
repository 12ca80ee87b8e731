"""A criterion written in Python gives the one-machine model on a cluster."""

import pytest
from sklearn.base import clone

pytest.importorskip("dask.distributed")

import xptree
from support.clusters import make_uneven_chunks, set_gather_limit
from support.criteria import LogVariance, Oscillating, WeightedTsallis
from support.equality import assert_same_model
from support.tables import REGRESSION, make_edge_case_table
from xptree.distributed import reduction

pytestmark = pytest.mark.usefixtures("client")

CASES = {
    "concave": (xptree.DecisionTreeClassifier(criterion=WeightedTsallis()), 3),
    "not concave": (xptree.DecisionTreeClassifier(criterion=Oscillating(), min_samples_leaf=20), 2),
    "regression": (xptree.DecisionTreeRegressor(criterion=LogVariance(), min_samples_leaf=20), REGRESSION),
    "random": (xptree.ExtraTreesRegressor(2, criterion=LogVariance(), random_state=0), REGRESSION),
    "ID3": (xptree.ID3Classifier(criterion=WeightedTsallis()), 3),
}


@pytest.mark.parametrize("case", CASES)
def test_distributed_nodes_split_as_on_one_machine(case, monkeypatch):
    # Without bounds, the thresholds then arrive in several batches.
    monkeypatch.setattr(reduction, "MAX_GATHERED_SUMS", 1 << 14)
    model, target = CASES[case]
    X, y, weights, categorical = make_edge_case_table(
        1500, target, missing=0.1, categories=True, weights="fractional"
    )
    model = clone(model).set_params(categorical_features=categorical, kernels="portable", max_depth=3)
    with set_gather_limit("120 kB"):
        actual = clone(model).fit(make_uneven_chunks(X), y, weights)
    assert actual.fit_profile_.to_dict()["search"][0] > 0
    assert_same_model(actual, model.fit(X, y, weights))


def test_a_local_class_reaches_the_workers_and_its_error_names_it():
    class Local(xptree.Criterion):
        def compute_impurity(self, sums, weight, xp):
            return sums[..., 5]

    X, y, *_ = make_edge_case_table(300, 2)
    with pytest.raises(ValueError, match=r"Local\.compute_impurity failed with IndexError"):
        xptree.RandomForestClassifier(2, criterion=Local()).fit(make_uneven_chunks(X), y)
