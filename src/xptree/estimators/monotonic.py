"""Validation of `monotonic_cst`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.estimators.fit_inputs import FitInputs


def read_directions(monotonic_cst: Any, inputs: FitInputs, criterion: object) -> NDArray[np.int8] | None:
    """Return per feature 1 (increasing), -1 (decreasing) or 0, or None if nothing is constrained."""
    if monotonic_cst is None:
        return None
    if inputs.is_multi_output:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if inputs.n_classes > 2:
        raise ValueError("Monotonicity constraints are not supported with multiclass classification.")
    if criterion == "gain_ratio":
        raise ValueError("monotonic_cst is not supported with criterion='gain_ratio'.")
    columns, by_feature = inputs.table.schema.columns, monotonic_cst
    if isinstance(monotonic_cst, Mapping):
        if unknown := monotonic_cst.keys() - {column.name for column in columns}:
            raise ValueError(f"monotonic_cst names {sorted(unknown, key=str)}, which are not columns of X.")
        by_feature = [monotonic_cst.get(column.name, 0) for column in columns]
    values = np.asarray(by_feature)
    if values.shape != (len(columns),):
        raise ValueError(
            f"monotonic_cst has shape {values.shape} but the input data X has {len(columns)} features."
        )
    if values.dtype.kind not in "biufO" or not np.isin(values, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must contain only -1, 0 or 1, but got {monotonic_cst!r}.")
    directions = values.astype(np.int8)
    constrained = [columns[feature] for feature in np.flatnonzero(directions)]
    if unordered := [column.name for column in constrained if column.is_unordered]:
        raise ValueError(
            f"Categorical features cannot have monotonic constraints unless they are ordered: {unordered}."
        )
    directions = np.pad(directions, (0, len(inputs.table.schema.scores)))
    return directions if constrained and inputs.n_classes != 1 else None
