"""C4.5's minimum gap between the two values adjacent to a threshold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.growth.bin_edges import sort_non_missing

MIN_GAP = 1e-5
MAX_RUN_WEIGHT = 25.0
"""The upper limit of `compute_min_side_weight`."""
MAX_RUN_FRACTION = 0.05


def choose_min_gap(values: NDArray[Any], weights: NDArray[np.float64] | None) -> float:
    """Return J48's gap, or 0 if it would exclude too many thresholds of this feature.

    Consecutive distinct values within the gap form a *run*, which no threshold can split. With tiny or
    dense values, one run covers much of the table.
    """
    values, weights = sort_non_missing(values, weights)
    values = values.astype(np.float64)
    has_gap = values[:-1] + MIN_GAP < values[1:]
    if not (~has_gap & (values[:-1] < values[1:])).any():
        return 0.0
    starts = np.flatnonzero(np.append(True, has_gap))
    stops = np.append(starts[1:], len(values))
    run_weights = stops - starts if weights is None else np.add.reduceat(weights, starts)
    max_weight = run_weights[values[starts] < values[stops - 1]].max()
    return MIN_GAP if max_weight <= min(MAX_RUN_WEIGHT, MAX_RUN_FRACTION * run_weights.sum()) else 0.0
