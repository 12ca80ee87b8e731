"""The table shapes of `matrix`. No constant in xptree was tuned on them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks import tables
from benchmarks.interfaces import FRAMES
from benchmarks.tables import Table

ROWS = 30_000


class Shape(NamedTuple):
    """`make` takes a number of rows. With no `interfaces`, the table is passed unconverted."""

    make: Callable
    n_rows: int | None = ROWS
    interfaces: tuple = ()
    depth: int | None = None
    n_trees: int = 10
    has_grid: bool = False
    batch_rows: int = 20_000


def make_table(X, y):
    classes, y = np.unique(y, return_inverse=True)
    return Table("", X, y, len(classes))


def transform_synthetic(transform):
    def make(n_rows):
        X, y = tables.make_labels(n_rows)
        return make_table(transform(X), y)

    return make


def make_normal(n_rows, n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    return make_table(X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] > rng.normal(0, 0.7, n_rows))


def make_classes(n_rows, n_classes):
    """Overlapping Gaussian clusters, one per class."""
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    return make_table(
        (rng.normal(0, 1.5, (n_classes, 16))[y] + rng.normal(size=(n_rows, 16))).astype("f4"), y
    )


def make_rare_class(n_rows):
    X, _ = tables.make_regression(n_rows)
    y = np.arange(n_rows) % 10_000 == 0
    X[y, :6] += 1
    return make_table(X, y)


def make_sorted(n_rows):
    X, y = tables.make_labels(n_rows)
    order = np.argsort(X[:, 4])
    return make_table(X[order], y[order])


def make_high_cardinality(n_rows):
    rng = np.random.default_rng(0)
    X, target = tables.make_regression(n_rows)
    frame = pd.DataFrame(X[:, :8]).add_prefix("x")
    for n_categories in 1000, 3000, 5000:
        codes = rng.integers(n_categories, size=n_rows)
        frame[f"of {n_categories}"] = [f"level {code}" for code in codes]
        target = target + rng.normal(size=n_categories)[codes]
    return make_table(frame, target > np.median(target))


def mask_half(X):
    return np.where(np.random.default_rng(0).random(X.shape, np.float32) < 0.5, np.float32("nan"), X)


def make_images(n_rows):
    table = tables.load("fashion-mnist", n_rows)
    return table._replace(X=table.X.astype(np.uint8))


def make_sparse(n_rows):
    """Counts of 2,000 words, 20 per row, of which the common ones are informative."""
    rng = np.random.default_rng(0)
    words = (2000 * rng.random(20 * n_rows) ** 3).astype(np.int32)
    rows = np.arange(len(words), dtype=np.int32) // 20
    X = scipy.sparse.csr_matrix((np.ones(len(words), np.float32), (rows, words)), (n_rows, 2000))
    target = X[:, :100] @ rng.normal(size=100) + rng.normal(size=n_rows)
    return make_table(X, target > np.median(target))


make_synthetic = partial(tables.load, "synthetic")
DENSE = ("array", "list", *FRAMES)
SHAPES = {
    "150-rows": Shape(partial(make_normal, n_columns=4), 150, DENSE, None, 100, True, 150),
    "2000-rows": Shape(make_synthetic, 2000, ("array", "pandas"), None, 100, True, 2000),
    "synthetic": Shape(make_synthetic, interfaces=DENSE),
    "regression": Shape(partial(tables.load, "synthetic-regression")),
    "adult": Shape(partial(tables.load, "adult"), None, FRAMES),
    "mostly-text": Shape(partial(tables.load, "diabetic"), interfaces=FRAMES),
    "many-levels": Shape(make_high_cardinality),
    "square": Shape(partial(make_normal, n_columns=3000), 3000, batch_rows=3000),
    "60-classes": Shape(partial(make_classes, n_classes=60)),
    "1000-classes": Shape(partial(make_classes, n_classes=1000), 4000, batch_rows=2000),
    "rare-class": Shape(make_rare_class, 200_000),
    # A frame, so that the baselines without missing-value support have NaN filled.
    "half-missing": Shape(transform_synthetic(lambda X: pd.DataFrame(mask_half(X))), interfaces=("array",)),
    "uint8-images": Shape(make_images, 5000, batch_rows=5000),
    "float64": Shape(transform_synthetic(lambda X: X / np.float64(3))),
    "fortran": Shape(transform_synthetic(np.asfortranarray)),
    "sorted": Shape(make_sorted),
    "weak-signal": Shape(partial(tables.load, "random-labels"), 100_000, depth=10),
    "million-predictions": Shape(make_synthetic, 50_000, ("array", "pandas"), depth=10, batch_rows=1_000_000),
    "ten-million": Shape(partial(make_normal, n_columns=8), 10_000_000, depth=10, n_trees=2),
    "sparse": Shape(make_sparse, 10_000),
}
