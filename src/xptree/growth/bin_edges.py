"""The edges of the `"hist"` splitter's bins. They are part of the model, so the host chooses them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import get_array_ops
from xptree.kernels.rng import draw_bootstrap_row

MIN_SAMPLE_SIZE = 20_000
SAMPLES_PER_BIN = 32


def sample_edge_rows(n_rows: int, max_bins: int) -> NDArray[np.int64]:
    """Return the indices of the rows that determine the quantiles. They depend only on the arguments."""
    size = max(MIN_SAMPLE_SIZE, SAMPLES_PER_BIN * max_bins)
    if n_rows <= 2 * size:
        return np.arange(n_rows)
    drawn = np.sort(draw_bootstrap_row(np.zeros(1, np.int64), np.arange(size), n_rows).astype(np.int32))
    return np.append(drawn[:1], drawn[1:].compress(drawn[1:] != drawn[:-1])).astype(np.int64)


def sort_non_missing(values: NDArray[Any], weights: Any) -> tuple[NDArray[Any], Any]:
    """Return the sorted values without NaN, and their `weights` unless those are None."""
    order = None if weights is None else np.argsort(values)
    values = np.sort(values) if order is None else values[order]
    count = np.searchsorted(values, values.dtype.type(np.nan))
    return values[:count], None if order is None else weights[order[:count]]


def find_quantile_neighbors(values: NDArray[Any], weights: Any, max_bins: int) -> tuple[Any, Any]:
    """Return the values below and above each edge, for bins of about equal weight or of one value each."""
    values, weights = sort_non_missing(values, weights)
    ends = np.flatnonzero(values[1:] != values[:-1])
    if len(ends) >= max_bins:
        running = None if weights is None else np.cumsum(weights)
        total = float(len(values)) if running is None else running[-1]
        cumulative = ends + 1.0 if running is None else running[ends]
        quantiles = total * np.arange(1, max_bins) / max_bins
        after = np.clip(np.searchsorted(cumulative, quantiles), 1, len(ends) - 1)
        # Choosing the nearer boundary gives a frequent value an edge on each side.
        ends = ends[np.unique(after - (quantiles - cumulative[after - 1] < cumulative[after] - quantiles))]
    return values[ends], values[ends + 1]


def compute_uniform_edges(values: Any, max_bins: int) -> NDArray[np.float64]:
    """Return the edges of equal-width bins over the finite `values`, which may be on any device."""
    ops = get_array_ops(values)
    finite = ops.as_comparable(values[ops.xp.isfinite(values)])
    if not finite.shape[0]:
        return np.empty(0)
    fractions = np.arange(1, max_bins) / max_bins
    low, high = float(ops.xp.min(finite)), float(ops.xp.max(finite))
    return np.unique(low * (1 - fractions) + high * fractions) + 0.0
