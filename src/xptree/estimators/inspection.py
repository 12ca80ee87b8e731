"""Split statistics without a model: a target's impurity, and each feature's best split."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import BackendFactory
from xptree.criterion import Criterion
from xptree.estimators import dask
from xptree.estimators.criteria import create_parameters, is_regression
from xptree.estimators.docstrings import DENSE_X, VECTOR, document
from xptree.estimators.fit_inputs import FitInputs, read_target_inputs
from xptree.estimators.parameters import (
    CLASS_IMPURITIES,
    IMPURITY_CRITERION,
    SPLIT_SCORE_PARAMETERS,
    Parameter,
)
from xptree.estimators.per_feature import PerFeatureEstimator, SingleFeatureData
from xptree.export.conditions import Conditions
from xptree.export.formatting import MAX_SHOWN_CATEGORIES, format_categories, format_split
from xptree.export.report import Report
from xptree.growth import Grower, Sample, TreeConfig
from xptree.kernels.statistics import compute_class_impurity
from xptree.kernels.types import GrowthParameters
from xptree.table import Column, Schema
from xptree.table.targets import ContinuousLabelsError
from xptree.threads import ThreadPool
from xptree.tree import Tree


@document(returns="float", y=Parameter(VECTOR, "Labels or targets."), criterion=IMPURITY_CRITERION)
def impurity(y: Any, criterion: str | Criterion = "entropy", sample_weight: Any = None) -> float:
    """Return the impurity of `y`, as in the root of a tree.

    Examples
    --------
    >>> from xptree import impurity
    >>> y = ["yes"] * 6 + ["no"] * 4
    >>> round(impurity(y, "entropy"), 3), round(impurity(y, "gini"), 3)
    (0.971, 0.48)
    """
    IMPURITY_CRITERION.check("impurity", "criterion", criterion)
    y, sample_weight = dask.materialize(y, sample_weight)
    inputs = read_target_inputs(y, sample_weight, not is_regression(criterion))
    config = TreeConfig(create_parameters(criterion, inputs, max_depth=0))
    create_backend = BackendFactory(False, ThreadPool(1)).create_backend
    grower = Grower(inputs.table, inputs.target, inputs.sample, config, create_backend)
    _, (root,) = grower.grow_trees([inputs.sample], np.zeros(1, np.int64))
    return float(root.impurity[0])


@document(returns="Report", X=DENSE_X, y=Parameter(VECTOR, "Labels or targets."), **SPLIT_SCORE_PARAMETERS)
def split_scores(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    criterion: str | Criterion | None = None,
    multiway: bool = True,
    categorical_features: Any = "from_dtype",
    device: str | None = None,
    kernels: str = "auto",
    n_jobs: int | None = None,
) -> Report:
    """Return each feature's best split of the full table, with its scores.

    As in C4.5, the split is found on the non-missing samples, and its gains are multiplied by their weight
    fraction. Missing values count as one more branch in the split information. C4.5's minimum branch weights
    and threshold penalty do not apply.

    The result is a dict of arrays with an element per feature, which ``pandas.DataFrame`` accepts: `feature`,
    `split` (text), `threshold` (a value of the feature, or None), `gain` and `split_information` (in bits),
    `gain_ratio` and `gini_decrease`. A feature that cannot be split scores 0. For a regression or a
    `Criterion`, `gain` is the decrease of that impurity, and there is no `gini_decrease`.

    Examples
    --------
    >>> from xptree import split_scores
    >>> X = [["red", 1.0], ["red", 2.0], ["blue", 3.0], ["green", 4.0]]
    >>> split_scores(X, ["no", "yes", "yes", "yes"])
    feature  split                         gain  split_information  gain_ratio  gini_decrease
    x0       each of {blue, green, red}  0.3113             1.5000      0.2075         0.1250
    x1       <= 1.5                      0.8113             0.8113      1.0000         0.3750
    """
    SPLIT_SCORE_PARAMETERS["criterion"].check("split_scores", "criterion", criterion)
    scorer = SplitScorer(
        criterion="entropy" if criterion is None else criterion,
        multiway=multiway,
        categorical_features=categorical_features,
        device=device,
        kernels=kernels,
        n_jobs=n_jobs,
    )
    try:
        scores: Report = scorer.fit(X, y, sample_weight).scores_
    except ContinuousLabelsError:
        if criterion is not None:
            raise
        scores = scorer.set_params(criterion="squared_error").fit(X, y, sample_weight).scores_
    return scores


class Score(NamedTuple):
    feature: str
    split: str = "none"
    threshold: Any = None
    gain: float = 0.0
    split_information: float = 0.0
    gain_ratio: float = 0.0
    gini_decrease: float = 0.0


@dataclass(kw_only=True, eq=False, repr=False)
class SplitScorer(PerFeatureEstimator):
    """`split_scores` as an estimator, for parameter validation and backend selection."""

    criterion: str | Criterion
    multiway: bool

    _parameter_overrides: ClassVar = SPLIT_SCORE_PARAMETERS

    @property
    def _is_classifier(self) -> bool:  # type: ignore[override]
        return not is_regression(self.criterion)

    def _fit(self, inputs: FitInputs) -> dict[str, Any]:
        params = create_parameters(self.criterion, inputs, max_depth=1, multiway=bool(self.multiway))
        scores = self._map_features(inputs, partial(_score_feature, params), depth=1)
        columns = zip(Score._fields, zip(*scores, strict=True), strict=True)
        arrays = {name: np.array(values, object if name == "threshold" else None) for name, values in columns}
        if self.criterion not in CLASS_IMPURITIES:
            del arrays["gini_decrease"]
        return {"scores_": Report(**arrays)}


def _score_feature(params: GrowthParameters, data: SingleFeatureData) -> Score:
    if not len(data.values):
        return Score(data.column.name)
    is_multiway = params.multiway and data.column.kind == "category"
    if is_multiway and not params.n_classes:
        return _score_categories(params, data)
    schema, stump = data.grow_tree(TreeConfig(params._replace(multiway=is_multiway)))
    if stump.node_count == 1:
        return Score(data.column.name)
    impurities = [stump.impurity]
    if params.n_classes and params.custom_criterion is None:
        impurities = [compute_class_impurity(stump.value, criterion) for criterion in ("entropy", "gini")]
    split = (
        (_format_branches(data.column, stump.levels), None) if is_multiway else _format_split(stump, schema)
    )
    return _create_score(data, split, stump.weight[1:], impurities)


def _score_categories(params: GrowthParameters, data: SingleFeatureData) -> Score:
    """The kernels have no multiway split for a regression, so each category becomes a root."""
    codes, sizes = np.unique(data.values.astype(np.int64), return_counts=True)
    if len(codes) == 1:
        return Score(data.column.name)
    by_category = data.non_missing.select(np.argsort(data.values, stable=True))
    grower = data.create_grower(TreeConfig(params._replace(max_depth=0, multiway=False)))
    sample, sizes = Sample(*Sample.join([data.non_missing, by_category])), np.append(by_category.size, sizes)
    _, nodes = grower.grow_arrays([sample], np.zeros(len(sizes), np.int64), sizes=sizes)
    split = _format_branches(data.column, codes), None
    return _create_score(data, split, nodes.get_field("weight")[1:], [nodes.get_field("impurity")])


def _create_score(
    data: SingleFeatureData, split: tuple[str, Any], weights: NDArray[Any], impurities: list[NDArray[Any]]
) -> Score:
    """`weights` are those of the branches. Each of `impurities` has the parent's, and then the branches'."""
    weights = np.append(weights, data.missing.total_weight)
    fractions = weights / weights.sum()
    gain, *gini_decrease = (max(float(fractions[:-1] @ (nodes[0] - nodes[1:])), 0.0) for nodes in impurities)
    information = float(compute_class_impurity(fractions[None, :], "entropy")[0])
    ratio = gain / information if information else 0.0
    return Score(data.column.name, *split, gain, information, ratio, *gini_decrease)


def _format_branches(column: Column, codes: NDArray[Any]) -> str:
    return f"each of {format_categories(tuple(column.levels[code] for code in codes), MAX_SHOWN_CATEGORIES)}"


def _format_split(stump: Tree, schema: Schema) -> tuple[str, Any]:
    """Return the split's text and threshold."""
    (column,) = schema.columns
    first = Conditions(stump, schema).get_branches(0)[0]._replace(takes_missing=False, takes_other=False)
    (text,) = format_split([first], column, max_categories=MAX_SHOWN_CATEGORIES)
    return text, first.operand if first.relation == "<=" else None
