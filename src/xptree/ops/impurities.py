"""The additive statistics of a criterion, and the impurity of their sums."""

from typing import Any

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.criterion import Criterion
from xptree.estimators.criteria import create_parameters, get_impurity_name, is_regression
from xptree.estimators.devices import use_device
from xptree.estimators.fit_inputs import read_target_inputs
from xptree.kernels.custom_criterion import evaluate_impurity, evaluate_statistics
from xptree.kernels.statistics import compute_class_impurity
from xptree.ops.arguments import check_arguments, document_operation, read_numbers
from xptree.table import convert_like_input

NEGATIVE_TOLERANCE = 2.0**-20
"""A weight within this fraction of the largest below 0 is a rounding error."""


class SquaredError(Criterion):
    def compute_statistics(self, y: Array, xp: Any) -> Array:
        """Centering keeps an offset in `y` from cancelling the precision of the variance."""
        deviation = y - xp.mean(y)
        return xp.stack([deviation, deviation * deviation], axis=1)

    def compute_impurity(self, sums: Array, weight: Array, xp: Any) -> Array:
        return xp.clip(sums[..., 1] / weight - (sums[..., 0] / weight) ** 2, min=0.0)


class Poisson(Criterion):
    def compute_statistics(self, y: Array, xp: Any) -> Array:
        return xp.stack([y, y * xp.log(xp.where(y > 0, y, 1.0))], axis=1)

    def compute_impurity(self, sums: Array, weight: Array, xp: Any) -> Array:
        mean = sums[..., 0] / weight
        return xp.clip(sums[..., 1] / weight - mean * xp.log(xp.where(mean > 0, mean, 1.0)), min=0.0)


def _resolve_criterion(function_name: str, criterion: str | Criterion) -> str | Criterion:
    """The builder's regression criteria take two passes over a node, so they need another form for sums."""
    check_arguments(function_name, criterion=criterion)
    if isinstance(criterion, Criterion):
        return criterion
    if (name := get_impurity_name(criterion)) == "absolute_error":
        raise ValueError(
            f"{function_name} needs a criterion that is a function of sums, which {name!r} is not."
        )
    return {"squared_error": SquaredError(), "poisson": Poisson()}.get(name, name)


@document_operation(returns="array of shape (n_samples, k)")
def compute_statistics(y: Any, criterion: str | Criterion, sample_weight: Any = None) -> Array:
    """Return the float64 values whose sums `compute_impurity` takes, each multiplied by its sample's weight.

    For a classification, they are indicators of the sorted classes. For a regression, they are 1 followed by
    the criterion's statistics: ``d`` and ``d**2`` for squared error, where ``d = y - mean(y)``, and ``y`` and
    ``y * log(y)`` for Poisson.

    Examples
    --------
    >>> from xptree import ops
    >>> ops.compute_statistics(["b", "a"], "gini", sample_weight=[1, 3]).tolist()
    [[0.0, 1.0], [3.0, 0.0]]
    """
    resolved = _resolve_criterion("compute_statistics", criterion)
    inputs = read_target_inputs(y, sample_weight, not is_regression(criterion))
    create_parameters(criterion, inputs)  # It validates the targets.
    if isinstance(resolved, Criterion) and is_regression(resolved):
        statistics = np.column_stack(
            [np.ones(len(inputs.target)), evaluate_statistics(resolved, inputs.target)]
        )
    else:
        statistics = inputs.target[:, None] == np.arange(inputs.n_classes)
    weights = np.zeros((len(statistics), 1))
    weights[inputs.sample.rows, 0] = inputs.sample.row_weights
    with use_device(y):
        return convert_like_input(statistics * weights, y)


@document_operation(returns="array of shape (...)")
def compute_impurity(sums: Any, criterion: str | Criterion) -> Array:
    """Return the impurity per unit of weight of `sums`, or 0 where the weight is 0.

    For a classification, the last axis has the class weights. For a regression, it has the weight, and then
    the sums of the criterion's statistics, as in `compute_statistics`.

    Examples
    --------
    >>> from xptree import ops
    >>> ops.compute_impurity([[6, 4], [5, 0], [0, 0]], "gini").round(2).tolist()
    [0.48, 0.0, 0.0]
    """
    resolved, is_classifier = _resolve_criterion("compute_impurity", criterion), not is_regression(criterion)
    with use_device(sums):
        array = read_numbers("sums", sums)
        ops, shape = get_array_ops(array), tuple(array.shape)
        _check_width(shape, criterion)
        xp = ops.xp
        channels = xp.stack([ops.flatten(channel) for channel in xp.unstack(ops.as_float64(array), axis=-1)])
        weights = channels if is_classifier else channels[:1, :]
        if not bool(xp.all(xp.isfinite(channels))):
            raise ValueError("sums holds NaN or infinity; expected finite values.")
        _check_weights(weights)
        # A difference of float sums leaves rounding errors where it should be 0.
        weights = xp.clip(weights, min=0.0)
        weight = xp.sum(weights, axis=0)
        is_empty = weight == 0
        if isinstance(resolved, Criterion):
            impurity = evaluate_impurity(resolved, weights if is_classifier else channels[1:, :], weight)
        else:
            fractions = xp.where(is_empty, 1 / shape[-1], weights / xp.where(is_empty, 1.0, weight))
            impurity = compute_class_impurity(fractions.T, resolved)
        return convert_like_input(xp.reshape(xp.where(is_empty, 0.0, impurity), shape[:-1]), sums)


def _check_width(shape: tuple[int, ...], criterion: str | Criterion) -> None:
    """A regression has the weight and then its statistics, of which a built-in criterion has two."""
    width = shape[-1] if shape else 0
    if not is_regression(criterion):
        is_valid, expected = width >= 1, "k >= 1"
    elif isinstance(criterion, Criterion):
        is_valid, expected = width >= 2, "k >= 2"
    else:
        is_valid, expected = width == 3, "3"
    if not is_valid:
        raise ValueError(f"sums has the shape {shape}; expected a last axis of length {expected}.")


def _check_weights(weights: Array) -> None:
    xp = get_array_ops(weights).xp
    if weights.shape[1] and (low := float(xp.min(weights))) < -NEGATIVE_TOLERANCE * float(xp.max(weights)):
        raise ValueError(f"sums holds the weight {low}; expected non-negative weights.")
