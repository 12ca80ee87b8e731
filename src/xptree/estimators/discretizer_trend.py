"""The weight of evidence, and bins over which it, or a numeric target's mean, is monotonic."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import NONE, TREND, Parameter

SIGNS = {"increasing": [1], "decreasing": [-1], "auto": [1, -1]}
MAX_BLOCK_CANDIDATES = 128
QUANTILE_CANDIDATES = 40

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


class TrendSettings(NamedTuple):
    trend: str
    max_bins: int
    min_rows: int
    class_totals: Floats
    case_weight: float
    """The arguments of `compute_woe`."""


def read_trends(monotonic: Any, inputs: FitInputs) -> dict[str, str | None]:
    """Return the trend of each constrained column, by name."""
    columns = {column.name: column for column in inputs.table.schema.columns}
    if not isinstance(monotonic, Mapping):
        return {name: monotonic for name, column in columns.items() if not column.is_unordered}
    for name, trend in monotonic.items():
        if name not in columns or (trend is not None and columns[name].is_unordered):
            raise ValueError(f"monotonic names {name!r}, which is not an ordered column of X.")
        Parameter(TREND | NONE, "").check("TreeDiscretizer", f"monotonic[{name}]", trend)
    return dict(monotonic)


def choose_monotonic_edges(
    prebins: Indices, target: NDArray[Any], weights: Floats, settings: TrendSettings
) -> Indices:
    """Merge ordered prebins into bins. Return the last prebin of each bin, except for the final bin.

    `prebins` has each row's prebin; none is empty. The bins maximize the information value, or minimize the
    squared error of a float `target`.
    """
    if is_regression := target.dtype.kind == "f":
        target = target / 2 - target.min() / 2
        target = target / (target.max() or 1.0)
    sums = np.array(
        [np.bincount(prebins, values) for values in (None, weights * target, weights * (1 - target))],
        np.float64,
    )
    results = []
    for sign in SIGNS[settings.trend]:
        starts = _list_candidates(sums, sign, settings.min_rows)
        cumulative = np.pad(np.add.reduceat(sums, starts, axis=1).cumsum(axis=1), [(0, 0), (1, 0)])
        # Element [start, stop] describes the bin between those candidates, in either order.
        row_counts, *class_weights = np.abs(cumulative[:, None, :] - cumulative[:, :, None])
        with np.errstate(all="ignore"):
            if is_regression:
                means = class_weights[0] / sum(class_weights)
                gains = means * class_weights[0]
            else:
                means, gains = compute_woe(
                    np.stack(class_weights[::-1], -1), settings.class_totals, settings.case_weight
                )
        is_valid = np.triu(row_counts >= min(max(settings.min_rows, 1), len(prebins))) & np.isfinite(gains)
        gain, selected = _select_boundaries(
            sign * means, np.where(is_valid, gains, -np.inf), settings.max_bins
        )
        results.append((gain, starts[selected] - 1))
    return np.asarray(max(results, key=itemgetter(0))[1])


def _list_candidates(sums: Floats, sign: int, min_rows: int) -> Indices:
    """Return the ascending prebins at which a bin may start, including the first.

    Without a minimum size, the best bins consist of whole blocks of the isotonic regression.
    """
    from scipy.optimize import isotonic_regression  # It would add to the import time.

    weights, row_ends = np.maximum(sums[1] + sums[2], np.finfo(float).tiny), sums[0].cumsum()
    blocks = isotonic_regression(sign * sums[1] / weights, weights=weights).blocks[:-1]
    quantiles = row_ends.searchsorted(
        np.linspace(0, row_ends[-1], QUANTILE_CANDIDATES, endpoint=False), "right"
    )
    limits = row_ends.searchsorted(min_rows) + 1, row_ends.searchsorted(row_ends[-1] - min_rows, "right")
    starts = np.unique(np.r_[blocks[:: -(-len(blocks) // MAX_BLOCK_CANDIDATES)], quantiles, limits])
    return np.asarray(starts[starts < len(weights)])


def _select_boundaries(means: Floats, gains: Floats, max_bins: int) -> tuple[float, list[int]]:
    """Return the highest total gain of bins with strictly increasing means, and their inner boundaries.

    Both matrices are indexed by a bin's two boundaries. `means` is symmetric. An invalid bin's gain is -inf.
    """
    size = len(gains)
    # Row i orders the bins that stop or start at boundary i. Those that start there come first in a tie.
    order = size - 1 - np.argsort(means[:, ::-1], axis=1, stable=True)
    ranks = np.argsort(order, axis=1)
    # tables[k][start, stop] is the highest gain of k + 1 bins from boundary 0, of which this is the last.
    tables = [np.where(np.arange(size)[:, None] == 0, gains, -np.inf)]
    while len(tables) < max_bins and np.isfinite(tables[-1]).any():
        running_maxima = np.maximum.accumulate(np.take_along_axis(tables[-1].T, order, 1), axis=1)
        tables.append(gains + np.take_along_axis(running_maxima, ranks, 1))
    totals = [table[:, -1].max() for table in tables]
    last = int(np.argmax(totals))
    boundaries = [int(tables[last][:, -1].argmax()), size - 1]
    for table in reversed(tables[:last]):
        start, stop = boundaries[:2]
        boundaries.insert(
            0, int(np.where(ranks[start] < ranks[start, stop], table[:, start], -np.inf).argmax())
        )
    return float(totals[last]), boundaries[1:-1]


def compute_woe(weights: Floats, class_totals: Floats, case_weight: float) -> tuple[Floats, Floats]:
    """Return the weight of evidence and the information value of bins with these (..., classes) `weights`.

    Both are 0 for an empty bin, and unless there are two classes. `case_weight` is one row's weight.
    """
    if len(class_totals) != 2 or not class_totals.all():
        return np.zeros(weights.shape[:-1]), np.zeros(weights.shape[:-1])
    # A pure bin would have infinite evidence, so half a case of each class is added.
    smoothed = weights + case_weight / 2 * ~weights.all(axis=-1, keepdims=True)
    first, second = np.moveaxis(smoothed / class_totals, -1, 0)
    evidence = np.where(weights.any(axis=-1), np.log(second / first), 0.0)
    return evidence, (second - first) * evidence + 0.0
