"""Translation of the parameter `criterion`, a name or a `Criterion`, for the kernels."""

from typing import Any

from xptree.criterion import Criterion, SavedCriterion, is_regression_criterion
from xptree.estimators.fit_inputs import FitInputs, check_poisson_targets
from xptree.estimators.parameters import REGRESSION_CRITERIA
from xptree.kernels.types import GrowthParameters

_IMPURITY_NAMES = {"log_loss": "entropy", "gain_ratio": "entropy", "friedman_mse": "squared_error"}


def get_impurity_name(criterion: str | Criterion | SavedCriterion) -> str:
    """Return the kernels' name for the impurity that `criterion` decreases, or the name of its class."""
    if isinstance(criterion, str):
        return _IMPURITY_NAMES.get(criterion, criterion)
    return criterion.name if isinstance(criterion, SavedCriterion) else type(criterion).__name__


def is_regression(criterion: str | Criterion) -> bool:
    if isinstance(criterion, Criterion):
        return is_regression_criterion(criterion)
    return criterion in REGRESSION_CRITERIA


def create_parameters(criterion: str | Criterion, inputs: FitInputs, **fields: Any) -> GrowthParameters:
    """Return the `GrowthParameters` for `criterion` and the targets of `inputs`, with the other `fields`."""
    if isinstance(criterion, Criterion):
        name, fields["custom_criterion"] = "gini" if inputs.n_classes else "squared_error", criterion
    elif (name := get_impurity_name(criterion)) == "poisson":
        check_poisson_targets(inputs)
    return GrowthParameters(
        name, inputs.n_classes, n_classes_per_output=inputs.n_classes_per_output, **fields
    )
