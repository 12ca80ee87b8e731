"""Selection of `ccp_alpha` by cross-validation, with one fit per fold."""

from collections.abc import Callable

import numpy as np
from sklearn.utils import Bunch

from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.prediction_mixins import decode_classes
from xptree.estimators.scoring import TreeScorer, list_scored_alphas, select_alpha
from xptree.growth import Sample
from xptree.kernels.rng import splitmix64
from xptree.pruning.cost_complexity import compute_validation_losses, list_candidate_alphas
from xptree.pruning.validation_loss import Loss
from xptree.table import Schema
from xptree.tree import Tree

N_FOLDS = 5


def choose_alpha(
    tree: Tree,
    inputs: FitInputs,
    sample: Sample,
    grow_tree: Callable[[Sample], tuple[Schema, Tree]],
    loss: Loss | TreeScorer,
) -> tuple[float, Bunch]:
    """Return the largest alpha with minimal validation loss, and the losses per unit of weight."""
    n_rows = len(sample.rows)
    if n_rows < N_FOLDS:
        raise ValueError(f"ccp_alpha='cv' uses {N_FOLDS} folds, but n_samples={n_rows}.")
    alphas = list_candidate_alphas(tree) if isinstance(loss, Loss) else list_scored_alphas(tree)
    # Round-robin assignment in target order stratifies the folds, and needs no seed.
    fold = np.empty(n_rows, np.int64)
    tie_breaker = splitmix64(np.zeros(1, np.int64), np.arange(n_rows))
    order = np.lexsort([tie_breaker, *inputs.target[sample.rows].reshape(n_rows, -1).T])
    fold[order] = np.arange(n_rows) % N_FOLDS
    losses = np.zeros(len(alphas))
    for index in range(N_FOLDS):
        schema, fold_tree = grow_tree(sample.select(fold != index))
        validation = sample.select(fold == index)
        values, target = inputs.get_matrix(schema)[validation.rows], inputs.target[validation.rows]
        weights = validation.row_weights
        if isinstance(loss, Loss):
            losses += compute_validation_losses(fold_tree, values, target, weights, alphas, loss)
        else:
            y = target if inputs.classes is None else decode_classes(inputs.classes, target)
            losses += loss.compute_losses(fold_tree, alphas, values[:], y, weights) * weights.sum()
    return select_alpha(alphas, losses), Bunch(ccp_alphas=alphas, losses=losses / sample.total_weight)
