"""A seeded frame with every kind of column and names that need escaping, and models fitted on it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import xptree
from support.random_trees import make_chain_tree

ESCAPED_NAME = "it's \"<b>$x$\\N&amp;"
ESCAPED_CATEGORIES = ["a'b", 'say "hi"', "<script>", "back\\slash", "$1$", "two\nlines", "纹理"]
KINDS = {
    "DecisionTreeClassifier": {"max_depth": 6, "random_state": 0},
    "DecisionTreeRegressor": {"max_depth": 6, "random_state": 0},
    "ExtraTreeClassifier": {"max_depth": 6, "random_state": 0},
    "ExtraTreeRegressor": {"max_depth": 6, "random_state": 0},
    "ID3Classifier": {"max_depth": 4},
    "C45Classifier": {"pruning": False},
    "RandomForestClassifier": {"n_estimators": 3, "max_depth": 5, "random_state": 0},
    "RandomForestRegressor": {"n_estimators": 3, "max_depth": 5, "random_state": 0},
    "ExtraTreesClassifier": {"n_estimators": 3, "max_depth": 5, "random_state": 0},
    "ExtraTreesRegressor": {"n_estimators": 3, "max_depth": 5, "random_state": 0},
}
SINGLE_KINDS = [kind for kind, options in KINDS.items() if "n_estimators" not in options]


def make_mixed_table(n_rows, seed=0, missing=0.08):
    """Return a frame, and a score that depends on all its columns."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, 840, (9, n_rows))
    X = pd.DataFrame(
        {
            "number": rng.normal(size=n_rows),
            ESCAPED_NAME: np.array(ESCAPED_CATEGORIES, object)[codes[0] % 7],
            "flag": pd.array(codes[1] % 2 == 0, "boolean"),
            "size": pd.Categorical.from_codes(codes[2] % 4, ["S", "M", "L", "XL"], ordered=True),
            "shop": pd.Categorical(codes[3] % 5 * 10),
            "when": (np.datetime64("2020-01-01", "us") + codes[4] * np.timedelta64(3_600_000_001, "us")),
            "day": (np.datetime64("2021-01-01") + codes[5]).astype(object),
            "id": pd.array(2**60 + codes[6], "Int64"),
        }
    )
    score = X["number"].to_numpy() + codes[0] % 7 % 3 + codes[1] % 2 + codes[2] % 4 / 2 + codes[3] % 5 % 2
    for name in X:
        X[name] = X[name].mask(rng.random(n_rows) < missing)
    return X, score + codes[4:7].sum(axis=0) / 350


def fit_kind(kind, n_rows=300, **options):
    X, score = make_mixed_table(n_rows)
    y = np.array(["lo'w", "<mid>", "高"])[np.digitize(score, [5.5, 7])] if "Classifier" in kind else score
    return getattr(xptree, kind)(kernels="portable", **KINDS[kind] | options).fit(X, y)


get_fitted_model = cache(fit_kind)


def make_boundary_rows(model, n_rows=200):
    """Return rows with missing values and unseen categories, and rows at and next to the thresholds."""
    X, _ = make_mixed_table(n_rows, seed=1, missing=0.15)
    X.loc[::9, ESCAPED_NAME] = "never seen"
    X["shop"] = X["shop"].cat.add_categories(77)
    X.loc[::11, "shop"] = 77
    thresholds = np.concatenate([tree.threshold[tree.feature == 0] for tree in model._predictors_.trees])
    boundary_values = {
        "number": [
            *np.nextafter(thresholds, -np.inf),
            *thresholds,
            *np.nextafter(thresholds, np.inf),
            np.inf,
            -np.inf,
        ]
    }
    for column in model.schema_.columns:
        if column.cuts is not None and len(column.cuts):
            above = (column.cuts.view(np.int64) + 1).view(column.cuts.dtype)
            boundary_values[column.name] = np.concatenate([column.cuts, above]).tolist()
    boundary_rows, rng = pd.concat([X] * 3, ignore_index=True), np.random.default_rng(2)
    for name, values in boundary_values.items():
        boundary_rows[name] = pd.Series(
            [values[index] for index in rng.integers(len(values), size=len(boundary_rows))]
        )
    return pd.concat([X, boundary_rows.astype(X.dtypes)], ignore_index=True)


def predict_values(model, X):
    """Return the probabilities, or a regressor's predictions."""
    return getattr(model, "predict_proba", model.predict)(X)


def compute_outputs(model, rows):
    """Return everything that a stored model predicts for `rows`, as JSON values."""
    methods = [name for name in ("predict", "predict_proba", "apply", "transform") if hasattr(model, name)]
    outputs = {name: getattr(model, name)(rows).tolist() for name in methods}
    if getattr(model, "quantiles", False):
        outputs["predict_quantiles"] = model.predict_quantiles(rows, [0.1, 0.5, 0.9]).tolist()
    return outputs


def make_deep_model(fractional=True):
    """Return an estimator that holds a constructed tree of depth 3,000, which would take long to grow."""
    tree, X, labels = make_chain_tree(3000, run=1)
    tree = tree if fractional else replace(tree, missing_branch=0 * tree.missing_branch)
    model = xptree.DecisionTreeClassifier(kernels="portable").fit(X[:2], labels[:2])._copy_with_tree(tree)
    return model, X, labels
