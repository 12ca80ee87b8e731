"""Growth, inspection and pruning for estimators of a single tree."""

from copy import copy
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from xptree.array_ops import Array
from xptree.backends.dispatch import PredictorCache
from xptree.estimators import dask
from xptree.estimators.base import find_leaves
from xptree.estimators.base_tree import TreeModelMixin
from xptree.estimators.category_scores import append_scores
from xptree.estimators.class_weights import apply_class_weight, compute_class_factors
from xptree.estimators.cross_validation import N_FOLDS, choose_alpha
from xptree.estimators.docstrings import ARGUMENTS, document
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import PRUNE_SCORING, resolve_seed
from xptree.estimators.progress import open_progress_bar
from xptree.estimators.scoring import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    TreeScorer,
    list_scored_alphas,
    select_alpha,
)
from xptree.estimators.tree_view import TreeView
from xptree.export.conditions import count_leaves
from xptree.growth import Sample, TreeConfig
from xptree.growth.schemas import drop_unused_data
from xptree.growth.weight_scaling import restore_weights, scale_tiny_weights
from xptree.kernels.rng import splitmix64
from xptree.pruning.cost_complexity import compute_pruning_path, prune_cost_complexity
from xptree.pruning.reduced_error import prune_reduced_error
from xptree.pruning.simplify import simplify_tree
from xptree.pruning.validation_loss import Loss
from xptree.table import Schema, convert_like_input, read_weights
from xptree.table.read import create_unnamed_schema
from xptree.tree import Tree
from xptree.tree.outputs import ClassCounts

_UNUSED_SEEDS = splitmix64(np.zeros(1, np.int64), 0)


class SingleTree(TreeModelMixin):
    """Must precede the base class that defines `_create_config`.

    Attributes
    ----------
    ccp_alpha_ : float
        The `ccp_alpha` that was applied.
    ccp_curve_ : Bunch
        With ``ccp_alpha="cv"``, the candidate `ccp_alphas` and their validation `losses`.
    """

    def _create_sample(self, inputs: FitInputs) -> Sample:
        return apply_class_weight(getattr(self, "class_weight", None), inputs, inputs.sample)

    def _postprocess_tree(self, tree: Tree, inputs: FitInputs, schema: Schema, sample: Sample) -> Tree:
        return tree

    def _fit(self, inputs: FitInputs) -> dict[str, Any]:
        inputs = append_scores(self._fit_scores(inputs))
        config: TreeConfig = self._create_config(inputs)
        sample, alpha, weight_scale, seeds = self._create_sample(inputs), self.ccp_alpha, 1.0, _UNUSED_SEEDS
        # C4.5 compares weights with absolute limits, so they must not be rescaled.
        if not config.params.min_branch_weight:
            sample, weight_scale = scale_tiny_weights(sample)
        if config.params.sample_features:
            seeds = splitmix64(np.array([resolve_seed(self.random_state)]), 0)
        with self._open_growers(inputs, sample, config, 1 + N_FOLDS if alpha == "cv" else 1) as create_grower:
            grower = create_grower(inputs.table)

            def grow_tree(subset: Sample) -> tuple[Schema, Tree]:
                with open_progress_bar(self.verbose, subset.size, "row") as advance:
                    schema, (tree,) = grower.grow_trees([subset], seeds, advance)
                return schema, self._postprocess_tree(tree, inputs, schema, subset)

            schema, tree = grow_tree(sample)
            fitted = inputs.get_attributes(schema)
            fitted["max_features_"] = min(config.params.max_features, len(schema.columns))
            if alpha == "cv":
                loss = self._get_cv_loss(inputs)
                alpha, curve = choose_alpha(tree, inputs.to_host(), sample.to_host(), grow_tree, loss)
                fitted["ccp_curve_"] = curve
        tree = restore_weights(prune_cost_complexity(tree, alpha), weight_scale)
        return fitted | {"_predictors_": PredictorCache([tree]), "ccp_alpha_": float(alpha)}

    def _get_loss(self, scoring: Any, n_classes_per_output: ClassCounts) -> Loss | None:
        """Return the loss that `scoring` negates, if there is one. None is the default of `prune`."""
        if scoring is None:
            is_absolute = getattr(self, "criterion", None) == "absolute_error"
            return Loss(n_classes_per_output, "absolute" if is_absolute else "error")
        names = CLASSIFICATION_LOSSES if self._is_classifier else REGRESSION_LOSSES
        return (
            Loss(n_classes_per_output, names[scoring])
            if isinstance(scoring, str) and scoring in names
            else None
        )

    def _get_cv_loss(self, inputs: FitInputs) -> Loss | TreeScorer:
        scoring = "neg_brier_score" if self.scoring is None and self._is_classifier else self.scoring

        def create_estimator(tree: Tree) -> Any:
            """Return an estimator that reads the encoded matrix."""
            estimator, schema = clone(self), create_unnamed_schema(inputs.table.values.shape[1], "number")
            vars(estimator).update(inputs.get_attributes(schema), _predictors_=PredictorCache([tree]))
            return estimator.set_params(device=None)

        return self._get_loss(scoring, inputs.n_classes_per_output) or TreeScorer(scoring, create_estimator)

    @property
    def _tree(self) -> Tree:
        check_is_fitted(self)
        tree: Tree = self._predictors_.trees[0]
        return tree

    @property
    def tree_(self) -> TreeView:
        """TreeView: scikit-learn's arrays, read-only. ``tree_.native`` also has the categorical splits."""
        if "_tree_view_" not in vars(self):
            tree = self._tree
            self._tree_view_ = TreeView(tree, self.schema_, self._is_classifier, self._n_classes_per_output)
        return self._tree_view_

    @tree_.setter
    def tree_(self, _: Any) -> NoReturn:
        raise AttributeError("tree_ cannot be assigned. Use fit, prune, simplify or ccp_alpha.")

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """ndarray of shape (n_features,): Each feature's fraction of the total impurity decrease."""
        return self._compute_importances()

    @document(returns="array of shape (n_samples,)")
    @dask.dispatch(dask.predict_lazily)
    def apply(self, X: Any, check_input: bool = True) -> Array:
        """Return each sample's leaf, as a node index of ``tree_``.

        A sample that ID3 or C4.5 routes fractionally gets the leaf with its largest fraction.
        """
        return convert_like_input(self._traverse(self._read_for_prediction(X), find_leaves)[:, 0], X)

    @document(returns="sparse matrix of shape (n_samples, n_nodes)")
    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """Return the indicator of the nodes that each sample visits, fully or fractionally."""
        return self._compute_decision_path(X)

    @document(returns="int")
    def get_depth(self) -> int:
        """Return the maximum number of splits between the root and a leaf."""
        return self._tree.max_depth

    @document(returns="int")
    def get_n_leaves(self) -> int:
        """Return the number of leaves, including the empty branches of multiway splits."""
        return count_leaves(self._tree, self.schema_)

    @document(returns="Bunch")
    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Fit a clone, and return the `ccp_alphas` at which it is pruned and its total leaf `impurities`."""
        tree = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)._tree
        alphas, impurities = compute_pruning_path(tree)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    @document(returns="estimator", X_val=ARGUMENTS["X"], y_val=ARGUMENTS["y"], scoring=PRUNE_SCORING)
    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None, *, scoring: Any = None) -> Self:
        """Return a copy without the subtrees that do no better than a leaf on the validation data.

        The loss is averaged over the outputs, and weighted by `sample_weight` and `class_weight`. A `scoring`
        that is not a sum over rows, such as ``"roc_auc"``, selects the best tree on the cost-complexity path
        instead. Leaves keep their training statistics.
        """
        PRUNE_SCORING.check("prune", "scoring", scoring)
        scoring = self.scoring if scoring is None else scoring
        values = self._read_on_host(X_val)
        n_rows = values.shape[0]
        target, weights = self._encode_targets(y_val, n_rows), read_weights(sample_weight, n_rows)
        if self._is_classifier and target.max() < 0:
            raise ValueError("y_val contains none of the model's classes_, so pruning would leave one leaf.")
        weights = np.ones(n_rows) if weights is None else weights
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            weights = weights * compute_class_factors(class_weight, self.classes_, target, weights)
        tree = self._tree
        with np.errstate(under="ignore"):
            if loss := self._get_loss(scoring, self._n_classes_per_output):
                return self._copy_with_tree(prune_reduced_error(tree, values, target, weights, loss))
            scorer, alphas = TreeScorer(scoring, self._copy_with_tree), list_scored_alphas(tree)
            alpha = select_alpha(alphas, scorer.compute_losses(tree, alphas, X_val, y_val, weights))
            return self._copy_with_tree(prune_cost_complexity(tree, alpha))

    @document(returns="estimator")
    def simplify(self) -> Self:
        """Return a copy that predicts the same labels, with sibling leaves of the same class merged."""
        if not self._is_classifier:
            raise TypeError("simplify needs a classifier. Use prune or ccp_alpha.")
        return self._copy_with_tree(simplify_tree(self._tree, self._n_classes_per_output))

    def _copy_with_tree(self, tree: Tree) -> Self:
        other, schema = copy(self), drop_unused_data(self.schema_, [tree])
        other.__dict__.update(_predictors_=PredictorCache([tree]), schema_=schema)
        other.__dict__.pop("_tree_view_", None)
        return other
