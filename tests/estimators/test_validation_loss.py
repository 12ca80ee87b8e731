"""Pruning on validation rows uses the loss function of the model's criterion, or its `scoring`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer

from support.tables import REGRESSION, make_smooth_outputs, make_smooth_table
from xptree import DecisionTreeClassifier, DecisionTreeRegressor
from xptree.pruning.cost_complexity import compute_validation_losses

CASES = {
    "classes": (DecisionTreeClassifier(), [2, 3], np.not_equal),
    "squares": (DecisionTreeRegressor(), [REGRESSION] * 2, lambda y, predicted: (y - predicted) ** 2),
    "absolute": (
        DecisionTreeRegressor(criterion="absolute_error"),
        [REGRESSION],
        lambda y, predicted: abs(y - predicted),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    model, targets, row_loss = CASES[request.param]
    X, y = make_smooth_outputs(400, targets)
    y = y.squeeze()
    model = clone(model).set_params(max_depth=5, kernels="portable").fit(X[:200], y[:200])
    return model, X, y, lambda fitted: row_loss(y[200:], fitted.predict(X[200:])).mean()


def test_path_losses_match_pruned_tree_losses(case):
    model, X, y, compute_loss = case
    alphas = model.cost_complexity_pruning_path(X[:200], y[:200]).ccp_alphas[::5] * 1.001
    expected = [
        compute_loss(clone(model).set_params(ccp_alpha=alpha).fit(X[:200], y[:200])) for alpha in alphas
    ]
    target, weights = model._encode_targets(y[200:], 200), np.full(200, 1 / 200)
    losses = compute_validation_losses(
        model.tree_.native,
        X[200:],
        target,
        weights,
        alphas,
        model._get_loss(None, model._n_classes_per_output),
    )
    assert_allclose(losses, expected)


def test_collapsing_any_retained_subtree_increases_loss(case):
    model, X, y, compute_loss = case
    pruned = model.prune(X[200:], y[200:])
    assert 1 < pruned.get_n_leaves() < model.get_n_leaves()
    assert compute_loss(pruned) <= compute_loss(model)
    tree = pruned.tree_.native
    for node in np.flatnonzero(tree.n_children):
        assert compute_loss(
            pruned._copy_with_tree(tree.collapse(np.arange(tree.node_count) == node))
        ) > compute_loss(pruned)


def test_cross_validation_estimates_held_out_loss(case):
    model, X, y, compute_loss = case
    cv_model = clone(model).set_params(ccp_alpha="cv", scoring="accuracy" if is_classifier(model) else None)
    cv_model.fit(X[:200], y[:200])
    assert cv_model.get_n_leaves() > 1
    # Both losses are means over 200 rows, with a relative standard error of about 10%.
    assert cv_model.ccp_curve_.losses.min() == pytest.approx(compute_loss(cv_model), rel=0.35)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_brier_score", "neg_log_loss"])
def test_native_losses_equal_scikit_learn_scorers(scoring, class_count):
    X, y = make_smooth_table(300, class_count)
    model = DecisionTreeClassifier(max_depth=3, ccp_alpha="cv", kernels="portable")
    native, generic = (
        clone(model).set_params(scoring=scorer).fit(X, y, np.arange(300) % 3 + 1)
        for scorer in (scoring, get_scorer(scoring))
    )
    assert_allclose(native.ccp_curve_.losses - (scoring == "accuracy"), generic.ccp_curve_.losses)
    assert native.ccp_alpha_ == generic.ccp_alpha_


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_rare_class_is_not_pruned_away(scoring):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 2))
    y = np.where(rng.random(3000) < np.where(X[:, 0] > 0.7, 0.2, 0.01), "rare", "common")
    model = DecisionTreeClassifier(max_depth=4, kernels="portable")
    grown = clone(model).fit(X[:2000], y[:2000])
    by_errors = clone(model).set_params(ccp_alpha="cv", scoring="accuracy").fit(X, y)
    assert by_errors.get_n_leaves() == grown.prune(X[2000:], y[2000:]).get_n_leaves() == 1
    for pruned in (
        clone(model).set_params(ccp_alpha="cv", scoring=scoring).fit(X, y),
        grown.prune(X[2000:], y[2000:], scoring=scoring or "neg_brier_score"),
    ):
        assert pruned.get_n_leaves() < grown.get_n_leaves()
        assert get_scorer("roc_auc")(pruned, X, y) > 0.75


def test_invalid_scoring_is_rejected():
    X, y = make_smooth_table(50)
    with pytest.raises(ValueError, match="'scoring' parameter of DecisionTreeClassifier"):
        DecisionTreeClassifier(scoring="auc").fit(X, y)
    with pytest.raises(ValueError, match="'scoring' parameter of prune"):
        DecisionTreeClassifier(kernels="portable").fit(X, y).prune(X, y, scoring="auc")
