"""Equivalent models in each library, with its fastest comparable settings and on all cores.

A `fit` function takes the encoded X, the table and the job, and returns a function that predicts means or
class probabilities.
"""

import importlib
import logging
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import joblib
from scipy.sparse import issparse

from benchmarks import encodings

TREE, RANDOM_FOREST, EXTRA_TREES = "DecisionTree", "RandomForest", "ExtraTrees"
N_CORES = joblib.cpu_count()
BOOTSTRAP_FRACTION = 1 - 1 / math.e
"""The fraction of distinct rows in a bootstrap: the sample size for libraries without replacement."""
LIGHTGBM_MAX_LEAVES = 2**17
MAX_ONE_VS_REST_CLASSES = 10
"""With more, a library that grows a tree for each class is not comparable."""


class Job(NamedTuple):
    kind: str
    depth: int | None
    n_trees: int = 1
    feature_fraction: float | None = None
    """The fraction of features drawn per node; None for the library's default."""


class Library(NamedTuple):
    name: str
    module: str
    encode: Callable
    fit: Callable
    supports: Callable = lambda table, job: True


def make_job(kind, depth, n_trees, table):
    """Use Breiman's feature counts: the square root for classification, a third for regression."""
    if kind == TREE:
        return Job(kind, depth, 1, 1.0)
    n_features = table.X.shape[1]
    n_drawn = math.isqrt(n_features) if table.n_classes else max(n_features // 3, 1)
    # The 0.01 prevents libraries that round down from drawing one feature too few.
    return Job(kind, depth, n_trees, min((n_drawn + 0.01) / n_features, 1.0))


def make_estimator(module, table, job, **params):
    """`module` must use scikit-learn's class and parameter names."""
    if job.kind != TREE:
        params = {"n_estimators": job.n_trees, "n_jobs": N_CORES} | params
    if job.feature_fraction is not None:
        params["max_features"] = job.feature_fraction if job.feature_fraction < 1 else None
    name = job.kind + ("Classifier" if table.n_classes else "Regressor")
    return getattr(importlib.import_module(module), name)(max_depth=job.depth, random_state=0, **params)


def get_predict_function(model, table):
    return model.predict_proba if table.n_classes else model.predict


def fit_xptree(X, table, job, **params):
    return get_predict_function(make_estimator("xptree", table, job, **params).fit(X, table.y), table)


def fit_scikit_learn(X, table, job):
    model = make_estimator("sklearn.tree" if job.kind == TREE else "sklearn.ensemble", table, job)
    if X.shape[0] < 1000:
        model.n_jobs = 1
    predict = get_predict_function(model.fit(X, table.y), table)

    def predict_with_threads(rows):
        # For a few rows, starting threads costs more than it saves.
        model.n_jobs = N_CORES if rows.shape[0] > 1000 else 1
        return predict(rows)

    return predict_with_threads


def fit_onedal(X, table, job):
    params = {}
    if job.kind == TREE:
        job, params = job._replace(kind=RANDOM_FOREST), {"bootstrap": False}
    model = make_estimator("sklearnex.ensemble", table, job, **params).fit(X, table.y)
    if not hasattr(model, "_onedal_estimator"):
        raise RuntimeError("scikit-learn-intelex fell back to scikit-learn")
    return get_predict_function(model, table)


def make_lightgbm_params(table, job):
    """Squared error on two classes is Gini. With more classes LightGBM can only grow a tree for each."""
    params = {
        "objective": "multiclass" if table.n_classes > 2 else "regression",
        "num_class": table.n_classes if table.n_classes > 2 else 1,
        "learning_rate": 1,
        "max_depth": job.depth or -1,
        "num_leaves": min(2 ** (job.depth or 30), len(table.y), LIGHTGBM_MAX_LEAVES),
        "min_data_in_leaf": 1,
        "feature_fraction_bynode": job.feature_fraction,
        "force_col_wise": True,
        # In MB. Without a limit, it allocates a histogram per possible leaf: many GB at full depth.
        "histogram_pool_size": 4096 if job.depth else 128,
        "num_threads": N_CORES,
        "verbose": -1,
    }
    if job.kind == RANDOM_FOREST:
        params |= {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": BOOTSTRAP_FRACTION}
    elif job.kind == EXTRA_TREES:
        # Forest mode requires per-tree sampling; this fraction rounds to all features.
        params |= {"boosting": "rf", "extra_trees": True, "feature_fraction": 0.9999}
    return params


def fit_lightgbm(X, table, job):
    import lightgbm

    data = lightgbm.Dataset(X, table.y, categorical_feature=encodings.find_text_columns(table.X))
    # Without keep_training_booster, the model is serialized to text and parsed again.
    booster = lightgbm.train(make_lightgbm_params(table, job), data, job.n_trees, keep_training_booster=True)
    return partial(booster.predict, num_threads=N_CORES)


def lightgbm_supports(table, job):
    return job.depth is not None or len(table.y) <= LIGHTGBM_MAX_LEAVES


def make_xgboost_params(table, job):
    """As for LightGBM, with a tree for each of more than two classes."""
    return {
        "objective": "multi:softprob" if table.n_classes > 2 else "reg:squarederror",
        "num_class": table.n_classes if table.n_classes > 2 else 0,
        "learning_rate": 1,
        "max_depth": job.depth or 0,
        "min_child_weight": 1e-3,
        "reg_lambda": 1e-5,
        "num_parallel_tree": job.n_trees,
        "subsample": 1 if job.kind == TREE else BOOTSTRAP_FRACTION,
        "colsample_bynode": job.feature_fraction,
        "nthread": N_CORES,
    }


def fit_xgboost(X, table, job):
    import xgboost

    text = encodings.find_text_columns(table.X)
    types = ["c" if position in text else "q" for position in range(X.shape[1])]
    data = xgboost.QuantileDMatrix(X, table.y, feature_types=types, enable_categorical=True)
    return xgboost.train(make_xgboost_params(table, job), data, 1).inplace_predict


def fit_ydf(X, table, job, **params):
    import ydf

    # YDF warns about every integer-coded column.
    logging.getLogger("absl").setLevel(logging.ERROR)
    task = ydf.Task.CLASSIFICATION if table.n_classes else ydf.Task.REGRESSION
    learner = ydf.RandomForestLearner(
        "y", task, num_trees=job.n_trees, compute_oob_performances=False, num_threads=N_CORES, **params
    )
    model = learner.train(X | {"y": table.y}, verbose=0)
    if table.n_classes <= 2:
        return model.predict
    order = [model.label_classes().index(str(label)) for label in sorted(set(table.y))]
    return lambda rows: model.predict(rows)[:, order]


def fit_ydf_binned(X, table, job):
    return fit_ydf(
        X,
        table,
        job,
        discretize_numerical_columns=True,
        # YDF counts the root in the depth.
        max_depth=job.depth + 1 if job.depth else -1,
        min_examples=1,
        num_candidate_attributes=int(job.feature_fraction * table.X.shape[1]),
        winner_take_all=False,
    )


def make_xptree(name, **params):
    return Library(name, "xptree", encodings.encode_identity, partial(fit_xptree, **params))


# "auto" selects "tuned" in a warm process. Setting it lets a small warm-up fit load the kernels.
XPTREE = make_xptree("xptree", kernels="tuned")
XPTREE_HIST = make_xptree("xptree hist", kernels="tuned", splitter="hist")
XPTREE_PORTABLE = make_xptree("xptree portable", kernels="portable")

LIGHTGBM = Library("LightGBM", "lightgbm", encodings.encode_ordinal, fit_lightgbm, lightgbm_supports)
ONEDAL = Library("oneDAL", "sklearnex.ensemble", encodings.encode_ordinal_filled, fit_onedal)
XGBOOST = Library(
    "XGBoost", "xgboost", encodings.encode_ordinal, fit_xgboost, lambda _, job: job.kind != EXTRA_TREES
)
YDF = Library(
    "YDF", "ydf", encodings.encode_as_dict, fit_ydf_binned, lambda _, job: job.kind == RANDOM_FOREST
)
SCIKIT_LEARN = Library("scikit-learn", "sklearn.ensemble", encodings.encode_ordinal, fit_scikit_learn)
ALL_BASELINES = [LIGHTGBM, ONEDAL, XGBOOST, YDF, SCIKIT_LEARN]

YDF_DEFAULTS = YDF._replace(fit=fit_ydf)
SCIKIT_LEARN_ONE_HOT = SCIKIT_LEARN._replace(encode=encodings.encode_one_hot)


def is_comparable(baseline, table):
    if baseline in (LIGHTGBM, XGBOOST):
        return table.n_classes <= MAX_ONE_VS_REST_CLASSES
    return baseline == SCIKIT_LEARN or not issparse(table.X)


def select_installed(candidates, names):
    """Return the installed `candidates` in `names`. They are imported here, once for all child processes."""
    selected = []
    for baseline in candidates:
        if names is None or baseline.name.lower() in names:
            try:
                importlib.import_module(baseline.module)
            except ImportError as error:
                print(f"Skipping {baseline.name}: {error}. Install the extra `benchmarks`.", file=sys.stderr)
            else:
                selected.append(baseline)
    return selected
