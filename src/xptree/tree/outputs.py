"""Multiple outputs in one value matrix: one column per regression output, or concatenated probabilities.

`class_counts` holds each output's number of classes, and is empty for a single output.
"""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array

ClassCounts = tuple[int, ...]


def split_probabilities(probabilities: Array, class_counts: ClassCounts) -> list[Array]:
    """Return one (rows, classes) array per output."""
    return [probabilities[:, start:stop] for start, stop in pairwise(accumulate(class_counts, initial=0))]


def stack_probabilities(probabilities: NDArray[np.float64], class_counts: ClassCounts) -> NDArray[np.float64]:
    """Return a (rows, outputs, classes) array, padded with zeros."""
    if not class_counts:
        return probabilities[:, None, :]
    stacked = np.zeros((len(probabilities), len(class_counts), max(class_counts)))
    stacked[:, np.arange(max(class_counts)) < np.array(class_counts)[:, None]] = probabilities
    return stacked


def select_prediction(
    value: NDArray[np.float64], is_classifier: bool, class_counts: ClassCounts = ()
) -> NDArray[Any]:
    """Return the predicted class indices or targets, of shape (rows,) or (rows, outputs)."""
    if not is_classifier:
        return value if value.shape[1] > 1 else value[:, 0]
    if class_counts:
        outputs = split_probabilities(value, class_counts)
        return np.stack([select_prediction(output, True) for output in outputs], axis=1)
    if value.shape[1] == 2 and len(value) > 64:  # argmax is slow along a short axis
        return np.asarray(value[:, 1] > value[:, 0], np.intp)
    return np.asarray(value.argmax(axis=1))
