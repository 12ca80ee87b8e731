"""Seeded tables."""

from typing import NamedTuple

import numpy as np

REGRESSION, COUNTS = "regression", "counts"


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    sample_weight: np.ndarray | None
    categorical_features: list[int] | None


def make_step_table():
    """x = 0..99, and y = 1 from 50 up."""
    x = np.arange(100.0)
    return x[:, None], (x >= 50).astype(np.int64)


def make_smooth_table(n_rows, target=2, seed=0):
    """Return five float32 columns with no repeated values; `target` is as in `make_edge_case_table`."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.permutation(np.linspace(-2, 2, n_rows)) for _ in range(5)])
    score = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2 + rng.normal(0, 0.5, n_rows)
    return X.astype(np.float32), make_target(rng, score, target)


def make_edge_case_table(
    n_rows, target=2, seed=0, *, signal=1.0, missing=0.0, categories=False, weights=None, dtype=np.float64
):
    """Return smooth, tied, skewed, zero-inflated and constant columns, and two more if `categories`.

    `target` is a number of classes, `REGRESSION` or `COUNTS`. `missing` is the fraction of missing values in
    most columns. `weights` is None, "integer", "fractional" or "zero" (integers, some of them 0).
    """
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((6, n_rows))
    columns = [
        latent[0],
        np.round(latent[1]),
        np.round(latent[2], 2),
        np.exp(3 * latent[3]),
        np.maximum(latent[4] - 1, 0),
        np.full(n_rows, 7.0),
        latent[5] > 0.5,
    ]
    score = latent[0] + latent[1] * latent[2] + np.abs(latent[3]) + 2 * columns[4] + columns[6] / 2
    for category_count in (3, 7) if categories else ():
        codes = rng.integers(category_count, size=n_rows)
        score += rng.standard_normal(category_count)[codes]
        columns.append(10 + 5 * codes)
    X = np.column_stack(columns).astype(dtype)
    is_missing = rng.random(X.shape) < missing
    is_missing[:, 2] = False
    X[is_missing] = np.nan
    # Missingness is informative, even in the constant column.
    score += is_missing[:, 0] - 1.5 * is_missing[:, 5] + is_missing[:, -1]
    y = make_target(rng, signal * score + rng.standard_normal(n_rows), target)
    return Table(X, y, make_weights(rng, n_rows, weights), [7, 8] if categories else None)


def make_outputs(X, targets, seed=0):
    """Return outputs that each depend on the first column and on one other."""
    rng, bounded = np.random.default_rng(seed), np.tanh(np.nan_to_num(X.astype(float), nan=0.5))
    scores = [
        bounded[:, 0] + (index + 1) * bounded[:, index + 1] + rng.normal(0, 0.3, len(X))
        for index in range(len(targets))
    ]
    return np.column_stack([make_target(rng, *pair) for pair in zip(scores, targets, strict=True)])


def make_smooth_outputs(n_rows, targets):
    X, _ = make_smooth_table(n_rows)
    return X, make_outputs(X, targets)


def make_target(rng, score, target):
    if target == REGRESSION:
        return score
    if target == COUNTS:
        return rng.poisson(np.exp((score - score.mean()) / score.std())).astype(np.float64)
    return np.argsort(np.argsort(score)) * target // len(score)


def make_weights(rng, n_rows, kind):
    if kind is None:
        return None
    if kind == "fractional":
        return rng.lognormal(-1, 1, n_rows)
    return rng.integers({"integer": 1, "zero": 0}[kind], 5, n_rows).astype(np.float64)
