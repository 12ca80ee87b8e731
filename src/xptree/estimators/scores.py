"""Accuracy and R², with the same bits on every device."""

from typing import Any

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.summation import sum_values


def compute_accuracy(y_true: Array, y_pred: Array, weights: Any = None) -> float:
    """Compare class indices. A row is correct if all its outputs are. `weights` requires host arrays."""
    xp = get_array_ops(y_pred).xp
    is_correct = y_true == y_pred if y_pred.ndim == 1 else xp.all(y_true == y_pred, axis=1)
    if weights is None:
        return int(xp.count_nonzero(is_correct)) / int(y_pred.shape[0])
    return float(np.average(is_correct, weights=weights))


def compute_r2(y_true: Array, y_pred: Array) -> float:
    """Return the mean R² of the outputs, with the special cases of scikit-learn's ``r2_score``."""
    xp, row_count, scores = get_array_ops(y_true).xp, y_true.shape[0], []
    if row_count < 2:
        return np.nan
    y_true, y_pred = xp.reshape(y_true, (row_count, -1)), xp.reshape(y_pred, (row_count, -1))
    for output in range(y_true.shape[1]):
        residuals = y_true[:, output] - y_pred[:, output]
        deviations = y_true[:, output] - sum_values(y_true[:, output]) / row_count
        loss, variation = sum_values(residuals * residuals), sum_values(deviations * deviations)
        scores.append(1 - loss / variation if variation else float(not loss))
    return float(np.mean(scores))
