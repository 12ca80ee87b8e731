"""Tables that mix column shapes at random, to find the slow cases that a fixed list of shapes misses."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks import baselines
from benchmarks.tables import Table

MIN_ROWS, MAX_ROWS = 20_000, 500_000
MIN_COLUMNS, MAX_COLUMNS = 6, 200
MAX_ELEMENTS = 5_000_000
N_TREES = 10
MODELS = [
    (kind, depth)
    for kind in (baselines.TREE, baselines.RANDOM_FOREST, baselines.EXTRA_TREES)
    for depth in (10, None)
]


def draw_log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def replace_fraction(rng, x, value, max_fraction):
    return np.where(rng.random(len(x)) < rng.uniform(0.05, max_fraction), value, x)


COLUMN_SHAPES = {
    "normal": lambda rng, x: x,
    "zeros": lambda rng, x: replace_fraction(rng, np.exp(x), 0, 0.98),
    "rounded amounts": lambda rng, x: replace_fraction(rng, np.exp(x + 2).round(rng.integers(3)), 0, 0.98),
    "sentinel": lambda rng, x: replace_fraction(rng, x, -999, 0.6),
    "clipped": lambda rng, x: x.clip(rng.uniform(-2, 0), rng.uniform(0.1, 2)),
    "log-normal": lambda rng, x: np.exp(rng.uniform(1, 6) * x),
    "cauchy": lambda rng, x: x / rng.standard_normal(len(x)),
    "integers": lambda rng, x: (x * draw_log_uniform(rng, 1, 5000)).round(),
    "flag": lambda rng, x: x > rng.uniform(0, 2.5),
    "sorted": lambda rng, x: np.sort(x),
    "timestamps": lambda rng, x: 1.7e9 + np.cumsum(rng.exponential(60, len(x))).round(),
    "hour of day": lambda rng, x: np.arange(len(x)) // draw_log_uniform(rng, 1, 100) % 24,
    "missing": lambda rng, x: replace_fraction(rng, x, np.nan, 0.9),
}
"""Each maps a normal column to a column of that shape."""


def draw_features(rng, n_rows, n_columns):
    """A few shapes dominate each table. Adjacent columns form correlated blocks."""
    shapes = list(COLUMN_SHAPES.values())
    probabilities = rng.dirichlet(np.full(len(shapes), 0.3))
    block_size, correlation = rng.integers(1, 9), rng.choice([0, 0.5, 0.95])
    X = np.empty((n_rows, n_columns))
    for column, shape in enumerate(rng.choice(shapes, n_columns, p=probabilities)):
        if column % block_size == 0:
            factor = rng.standard_normal(n_rows)
        noise = rng.standard_normal(n_rows)
        X[:, column] = shape(rng, np.sqrt(correlation) * factor + np.sqrt(1 - correlation) * noise)
    return X


def draw_scores(rng, X):
    """A noisy function of the ranks of a few columns, with mean 0 and variance 1."""
    columns = rng.choice(X.shape[1], min(X.shape[1], rng.integers(3, 13)), replace=False)
    ranks = rankdata(np.nan_to_num(X[:, columns]), axis=0) / len(X) - 0.5
    scores = 4 * ranks[:, 0] * ranks[:, 1] + ranks @ rng.standard_normal(len(columns))
    scores += rng.normal(0, scores.std() * rng.uniform(0.2, 2), len(X))
    return (scores - scores.mean()) / scores.std()


def split_into_classes(scores, probabilities):
    return np.searchsorted(np.quantile(scores, np.cumsum(probabilities)[:-1]), scores)


TARGETS = {
    "two classes": lambda rng, scores: split_into_classes(scores, [0.5, 0.5]),
    "rare class": lambda rng, scores: (scores > rng.uniform(1.6, 2.8)).astype(int),
    "many classes": lambda rng, scores: split_into_classes(
        scores, rng.dirichlet(np.ones(draw_log_uniform(rng, 3, 40)))
    ),
    "regression": lambda rng, scores: scores,
    "zero-inflated": lambda rng, scores: np.where(scores > rng.uniform(0, 1.6), np.exp(scores), 0.0),
}
"""Integers are classes."""


def draw_table(seed):
    rng = np.random.default_rng(seed)
    n_rows = draw_log_uniform(rng, MIN_ROWS, MAX_ROWS)
    n_columns = draw_log_uniform(rng, MIN_COLUMNS, min(MAX_COLUMNS, MAX_ELEMENTS // n_rows))
    X, target = draw_features(rng, n_rows, n_columns), rng.choice(list(TARGETS))
    if rng.random() < 0.25:
        X = X[np.sort(rng.integers(n_rows // rng.integers(2, 20), size=n_rows))]
    y, n_classes = TARGETS[target](rng, draw_scores(rng, X)), 0
    if y.dtype.kind == "i":
        classes, y = np.unique(y, return_inverse=True)
        n_classes = len(classes)
    X = X.astype(rng.choice(["f4", "f8"]))
    # A frame, so that the baselines without missing-value support have NaN filled.
    return Table(f"seed {seed}, {target}", pd.DataFrame(X) if np.isnan(X).any() else X, y, n_classes)


def choose_job(seed, table):
    return baselines.make_job(*MODELS[seed % len(MODELS)], N_TREES, table)
