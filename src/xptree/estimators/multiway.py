"""ID3 and C4.5: trees with one branch per category."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from xptree.backends.dispatch import should_use_compiled
from xptree.criterion import Criterion
from xptree.estimators.base import Estimator
from xptree.estimators.base_tree import BaseTreeEstimator
from xptree.estimators.docstrings import document_estimator
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import C45_PARAMETERS, CLASSIFIER_PARAMETERS
from xptree.estimators.prediction_mixins import Classifier
from xptree.estimators.single_tree import SingleTree
from xptree.growth import Sample, TreeConfig
from xptree.growth.training_data import count_categories
from xptree.kernels.constraints import C45_TOLERANCE
from xptree.kernels.types import NO_LIMIT, GrowthParameters
from xptree.pruning.c45.prune import collapse_non_improving, prune_error_based
from xptree.pruning.depth_passes import RELATIVE_TOLERANCE
from xptree.table import Schema, to_host
from xptree.tree import Tree


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class ID3Classifier(Classifier, SingleTree, BaseTreeEstimator):
    """Quinlan's ID3: information gain, one branch per category, and binary splits on numeric features.

    A category absent from a node's samples gets that node's prediction. Missing training values get a
    separate branch, or the better side of a threshold. A node that had none routes them fractionally. A
    column of over 16 categories gets one branch per category only with ``category_guard=False``.

    Examples
    --------
    >>> from xptree import ID3Classifier, export_dict
    >>> X = [[1, 1], [1, 1], [1, 0], [0, 1], [0, 1]]
    >>> model = ID3Classifier(categorical_features="all").fit(X, ["yes", "yes", "no", "no", "no"])
    >>> export_dict(model, feature_names=["no surfacing", "flippers"])
    {'no surfacing': {0: 'no', 1: {'flippers': {0: 'no', 1: 'yes'}}}}
    """

    criterion: str | Criterion = "entropy"
    max_purity: float = 1.0
    class_weight: Any = None
    scoring: Any = None

    _parameter_overrides: ClassVar = CLASSIFIER_PARAMETERS
    _multiway: ClassVar = True


@document_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class C45Classifier(Classifier, SingleTree, Estimator):
    """Quinlan's C4.5, as Weka's J48 grows and prunes it.

    Sample weights count cases; if their mean is below 1, they are scaled to a mean of 1.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from xptree import C45Classifier
    >>> C45Classifier().fit(*load_iris(return_X_y=True)).get_n_leaves()
    5
    """

    confidence: float = 0.25
    min_samples_leaf: float = 2
    pruning: bool = True
    subtree_raising: bool = True
    max_depth: int | None = None
    class_weight: Any = None
    ccp_alpha: float | str = 0.0
    scoring: Any = None

    _parameter_overrides: ClassVar = C45_PARAMETERS
    _multiway: ClassVar = True

    def _create_config(self, inputs: FitInputs) -> TreeConfig:
        params = GrowthParameters(
            "entropy",
            inputs.n_classes,
            max_depth=min(int(self.max_depth or NO_LIMIT), NO_LIMIT),
            multiway=self._multiway,
            min_branch_weight=float(self.min_samples_leaf),
            fractional_missing=True,
            counts_thresholds=True,
            gain_tolerance=C45_TOLERANCE,
        )
        return TreeConfig(params, uses_gain_ratio=True)

    def _get_sparse_error(self) -> str | None:
        return "C4.5 sorts every column at each node to count its thresholds"

    def _create_sample(self, inputs: FitInputs) -> Sample:
        sample = super()._create_sample(inputs).to_host()
        # Fractional routing requires explicit weights, even if they are all 1.
        return sample.scale(np.full(len(sample.rows), max(len(sample.rows) / sample.total_weight, 1.0)))

    def _postprocess_tree(self, tree: Tree, inputs: FitInputs, schema: Schema, sample: Sample) -> Tree:
        tree = collapse_non_improving(tree)
        if self.pruning:
            values, labels = inputs.get_matrix(schema), to_host(inputs.target)[sample.rows]
            if len(sample.rows) < len(values):
                values = values[sample.rows]
            n_categories = count_categories(inputs.table, multiway=True)
            settings = self.confidence, self.subtree_raising, should_use_compiled(self.kernels, values, 0)
            tree = prune_error_based(tree, values, labels, sample.row_weights, n_categories, *settings)
        # Equalize class fractions that differ only by rounding, so that the first class wins as in J48.
        value, maximum = tree.value, tree.value.max(axis=1, keepdims=True)
        return replace(tree, value=np.where(value >= maximum * (1 - RELATIVE_TOLERANCE), maximum, value))
