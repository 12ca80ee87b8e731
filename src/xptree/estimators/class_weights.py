"""Conversion of `class_weight` to sample weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import non_negative
from xptree.export.export_model import to_python_scalar
from xptree.growth import Sample
from xptree.kernels.summation import sum_by_group


def apply_class_weight(class_weight: Any, inputs: FitInputs, sample: Sample) -> Sample:
    """Return `sample` with each row's weight multiplied by its class weight."""
    if class_weight is None:
        return sample
    labels = sample.take_rows(inputs.target)
    weights = sample.counts if sample.weights is None else sample.row_weights
    weighted = sample.scale(compute_class_factors(class_weight, inputs.classes, labels, weights))
    if not weighted.size:
        raise ValueError("class_weight leaves no row with a positive weight.")
    return weighted


def compute_class_factors(class_weight: Any, classes: Any, labels: Array, weights: Array | None) -> Array:
    """Return each row's product of class weights over the outputs. The class index -1 has weight 1."""
    outputs = classes if labels.ndim > 1 else [classes]
    is_shared = isinstance(class_weight, str) or (isinstance(class_weight, Mapping) and not class_weight)
    n_copies = len(outputs) if is_shared else 1
    settings = class_weight if isinstance(class_weight, list) else [class_weight] * n_copies
    if len(settings) != len(outputs):
        raise ValueError(
            f"class_weight must be a list with a dict for each of y's {len(outputs)} output(s). "
            f"Got {class_weight!r}."
        )
    ops = get_array_ops(labels)
    factors, indices = ops.full(labels.shape[0], 1.0), ops.xp.reshape(labels, (labels.shape[0], -1))
    for output, (setting, names) in enumerate(zip(settings, outputs, strict=True)):
        groups = ops.as_int64(indices[:, output]) + 1
        if isinstance(setting, Mapping):
            by_class = _look_up_weights(setting, names)
        else:
            totals = ops.to_host(sum_by_group(groups, weights, len(names) + 1))[1:]
            by_class = totals.sum() / max(np.count_nonzero(totals), 1) / np.where(totals > 0, totals, np.inf)
        factors = factors * ops.xp.take(ops.to_device(np.append(1.0, by_class)), groups)
    return factors


def _look_up_weights(class_weight: Mapping[Any, Any], classes: NDArray[Any]) -> NDArray[np.float64]:
    labels = [to_python_scalar(label) for label in classes]
    by_label = {to_python_scalar(label): factor for label, factor in class_weight.items()}
    # A class may be absent from a fold, so an unknown key is an error only if another class has no key.
    if (unknown := by_label.keys() - set(labels)) and (absent := set(labels) - by_label.keys()):
        raise ValueError(f"class_weight has unknown classes {list(unknown)} and omits {list(absent)}.")
    factors = [by_label.get(label, 1.0) for label in labels]
    if not all(map(non_negative().test, factors)):
        raise ValueError(f"class_weight must hold numbers that are finite and >= 0. Got {by_label!r}.")
    return np.array(factors, np.float64)
