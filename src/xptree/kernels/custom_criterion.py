"""Calls to a user-defined `Criterion`. Every result is validated, and every error names the criterion."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.criterion import Criterion

TIE_TOLERANCE = 2.0**-40
"""Relative to the node's impurity. It exceeds that of the built-in criteria, since a user's formula may
cancel, and its transcendental functions differ in the last bits between array libraries."""
BOUND_SLACK = 2.0**-24
"""How far below the best gain the bound of a live bin may be, relative to the node's impurity."""
CONCAVITY_PROBES = 256
MAX_ABS_STATISTIC = 1e300
"""The fixed-point scale of a larger one could overflow."""


@contextmanager
def _name_errors(criterion: Criterion, method: str) -> Iterator[None]:
    """Floating-point warnings are suppressed: a formula may compute ``0 * log(0)`` and then mask it."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        message = f"{type(criterion).__name__}.{method} failed with {type(error).__name__}: {error}"
        raise ValueError(message) from error


def _describe_result(result: Any) -> str:
    return f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"


def evaluate_impurity(criterion: Criterion, sums: Array, weight: Array) -> Array:
    """Return the impurity per unit of `weight` of each column of the float64 (k, n) `sums`.

    The criterion never sees a column of weight 0, whose result is finite but arbitrary. Both arrays may be
    overwritten.
    """
    ops, size = get_array_ops(weight), weight.shape[0]
    is_empty = weight == 0
    if (empty := ops.nonzero(is_empty)).shape[0] == size:
        return weight
    if size > 1 and 4 * empty.shape[0] < size:
        if empty.shape[0]:
            # Replacing a few columns is faster than copying the others.
            source = empty * 0 + ops.xp.argmax(weight)
            sums = ops.assign(sums.T, empty, ops.take(sums, source, axis=1).T).T
            weight = ops.assign(weight, empty, ops.take(weight, source))
        return _call_impurity(criterion, sums, weight)
    # NumPy would add the k sums of a single column in another order, so one column is repeated.
    used = ops.nonzero(~is_empty)
    columns = ops.xp.concat([used, used[:1]])
    impurity = _call_impurity(criterion, ops.take(sums, columns, axis=1), ops.take(weight, columns))
    return ops.assign(ops.full(size, 0.0), used, impurity[:-1])


def _call_impurity(criterion: Criterion, sums: Array, weight: Array) -> Array:
    """Passing a transposed view keeps a reduction over the last axis fast."""
    ops, name = get_array_ops(weight), f"{type(criterion).__name__}.compute_impurity"
    with _name_errors(criterion, "compute_impurity"):
        result = criterion.compute_impurity(sums.T, weight, ops.xp)
    if getattr(result, "shape", None) != weight.shape:
        raise ValueError(
            f"{name} returned {_describe_result(result)} for sums of shape {tuple(sums.T.shape)}; "
            f"expected the shape of weight, {tuple(weight.shape)}."
        )
    if type(result) is not type(weight) or not ops.xp.isdtype(result.dtype, ("real floating", "integral")):
        raise ValueError(
            f"{name} returned a {type(result).__name__} of dtype {result.dtype}; expected real numbers in "
            f"the array type of weight, {type(weight).__name__}."
        )
    if not bool(ops.xp.all(is_finite := ops.xp.isfinite(result))):
        index = int(ops.nonzero(~is_finite)[0])
        raise ValueError(
            f"{name} returned {float(result[index])} for sums={ops.to_host(sums[:, index]).tolist()} and "
            f"weight={float(weight[index])}; expected a finite value."
        )
    return ops.as_float64(result)


def evaluate_statistics(criterion: Criterion, target: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the criterion's (rows, k) statistics of all the rows of `target`."""
    name = f"{type(criterion).__name__}.compute_statistics"
    with _name_errors(criterion, "compute_statistics"):
        statistics = np.asarray(criterion.compute_statistics(target.copy(), np))
        statistics = statistics.astype(np.float64, casting="same_kind", copy=False)
    if statistics.ndim != 2 or len(statistics) != len(target) or not statistics.size:
        raise ValueError(f"{name} returned {_describe_result(statistics)}; expected ({len(target)}, k).")
    if not (is_valid := np.abs(statistics) <= MAX_ABS_STATISTIC).all():
        row = int(np.argmin(is_valid.all(axis=1)))
        raise ValueError(
            f"{name} returned {statistics[row].tolist()} for y[{row}] = {target[row].tolist()}; "
            f"expected magnitudes of at most {MAX_ABS_STATISTIC}."
        )
    return statistics


def check_concavity(criterion: Criterion, class_count: int) -> None:
    """Test `is_concave` on pairs of class weights, since a false claim would silently give inexact splits."""
    generator = np.random.default_rng(0)
    shape = 2, class_count, CONCAVITY_PROBES
    first, second = generator.integers(0, 2 ** generator.integers(1, 8, shape)) * 2.0
    second[:, 0] = 0
    totals = [
        evaluate_impurity(criterion, sums.copy(), sums.sum(axis=0)) * sums.sum(axis=0)
        for sums in (first, second, (first + second) / 2)
    ]
    excess = (totals[0] + totals[1]) / 2 - totals[2]
    if excess[index := excess.argmax()] > BOUND_SLACK * np.abs(totals).max():
        raise ValueError(
            f"{type(criterion).__name__} declares is_concave, but weight x impurity is not concave between "
            f"the class weights {first[:, index].tolist()} and {second[:, index].tolist()}. "
            "Set is_concave = False."
        )
