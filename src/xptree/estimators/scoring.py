"""The `scoring` of pruning: a `Loss` that is evaluated at every node at once, or a scikit-learn scorer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xptree.pruning.cost_complexity import iterate_pruned_trees, list_candidate_alphas
from xptree.pruning.depth_passes import RELATIVE_TOLERANCE, Floats
from xptree.pruning.validation_loss import LossName
from xptree.tree import Tree

CLASSIFICATION_LOSSES: dict[str, LossName] = {
    "accuracy": "error",
    "neg_brier_score": "brier",
    "neg_log_loss": "log",
}
REGRESSION_LOSSES: dict[str, LossName] = {
    "neg_mean_squared_error": "error",
    "neg_mean_absolute_error": "absolute",
}
MAX_SCORED_ALPHAS = 40


class TreeScorer(NamedTuple):
    """Evaluates a scikit-learn scorer, which predicts once per pruned tree."""

    scoring: Any
    create_estimator: Callable[[Tree], Any]

    def compute_losses(self, tree: Tree, alphas: Floats, X: Any, y: Any, weights: Floats) -> Floats:
        """Return the negated score of `tree`, pruned at each alpha."""
        from sklearn.metrics import get_scorer  # It would double the import time.

        scorer = get_scorer(self.scoring)
        options = {} if (weights == 1).all() else {"sample_weight": weights}
        estimators = map(self.create_estimator, iterate_pruned_trees(tree, alphas))
        return -np.array([scorer(estimator, X, y, **options) for estimator in estimators], np.float64)


def list_scored_alphas(tree: Tree) -> Floats:
    """Return at most `MAX_SCORED_ALPHAS` candidates, whose trees grow geometrically in size."""
    alphas = list_candidate_alphas(tree)
    if len(alphas) <= MAX_SCORED_ALPHAS:
        return alphas
    ranks = np.geomspace(1, len(alphas), MAX_SCORED_ALPHAS).round().astype(int)
    return np.asarray(alphas[np.unique(len(alphas) - ranks)])


def select_alpha(alphas: Floats, losses: Floats) -> float:
    """Return the last of the ascending `alphas` that has the minimum loss."""
    if np.isnan(losses).all():
        raise ValueError("scoring gave NaN for every pruned tree. Each fold may need rows of every class.")
    minimum = np.nanmin(losses)
    return float(alphas[(losses == minimum) | (losses <= minimum + abs(minimum) * RELATIVE_TOLERANCE)][-1])
