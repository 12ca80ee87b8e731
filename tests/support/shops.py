"""A seeded table with a high-cardinality column that determines the target, and uninformative ones."""

import numpy as np
import pandas as pd

SHOP_COUNT = 40
TASKS = "regression", "binary", "multiclass", "outputs", "many classes"


def make_shop_codes(row_count, task="regression", seed=0):
    """Return a matrix of (shop code, number), and a target. Every seed has the same effects of the shops."""
    effects, rng = np.random.default_rng(0).normal(size=(SHOP_COUNT, 2)), np.random.default_rng(seed + 1)
    shops, numbers = rng.integers(SHOP_COUNT, size=row_count), rng.normal(size=row_count).round(2)
    signal = effects[shops] + 0.3 * numbers[:, None] + 0.3 * rng.normal(size=(row_count, 2))
    targets = {
        "regression": signal[:, 0],
        "binary": (signal[:, 0] > 0).astype(int),
        "multiclass": (signal > 0) @ [1, 2],
        "outputs": signal,
        "many classes": shops % 20,
    }
    return np.c_[np.where(rng.random(row_count) < 0.03, np.nan, shops), numbers], targets[task]


def make_shop_frame(row_count, task="regression", seed=0):
    X, y = make_shop_codes(row_count, task, seed)
    shops = [None if np.isnan(code) else f"caf\xe9's {code:.0f}" for code in X[:, 0]]
    return pd.DataFrame({"shop": shops, "number": X[:, 1]}), y


def make_names(row_count, name_count, seed=0):
    return [f"name {code % name_count}" for code in np.random.default_rng(seed).permutation(row_count)]
