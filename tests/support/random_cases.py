"""A random table and a random combination of options for each seed."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import xptree

CLASS_CRITERIA = ["gini", "entropy", "gain_ratio"]
VALUE_CRITERIA = ["squared_error", "poisson", "absolute_error"]
ESTIMATORS = [name for name in xptree.__all__ if name.endswith(("Classifier", "Regressor"))]
COMMON, RARE, VERY_RARE = range(3)
"""How rarely other tests need a case's kernels, which have to be compiled."""
SMALL_ROW_COUNTS, LARGE_ROW_COUNTS = [3, 10, 40, 200, 1000, 5000], [50_000, 70_000]
ORACLE_ROWS, WIDE_ROWS = 100, 1000


class Case(NamedTuple):
    model: Any
    X: Any
    y: Any
    weights: Any
    test_rows: Any
    """Rows like those of `X`, with other missing values and other combinations of categories."""
    has_oracle: bool
    """Whether the oracle can check the model. It sums naively, and supports only single exact trees."""
    rarity: int


class CaseGenerator:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_one_in(self, count):
        return bool(self.rng.integers(count) == 0)


def draw_configuration(generator, has_oracle):
    """Return an estimator name, a criterion, a splitter, a table format, and their joint rarity."""
    name = generator.choose(
        *(name for name in ESTIMATORS if name.startswith("DecisionTree") or not has_oracle)
    )
    is_cart = name[:3] not in ("ID3", "C45")
    while True:
        criteria = VALUE_CRITERIA if "Regressor" in name else CLASS_CRITERIA[: 2 if has_oracle else 3]
        criterion = None if name == "C45Classifier" else generator.choose(*criteria)
        splitter = (
            generator.choose("best", "best", "best", "hist", "random")
            if is_cart and not has_oracle
            else "best"
        )
        splitter = "random" if name.startswith("Extra") else splitter
        forms = ["array", "array", *["frame"] * 2 * (not has_oracle)]
        forms += ["sparse"] * (criterion is not None and splitter != "hist")
        forms += ["outputs"] * (is_cart and criterion != "gain_ratio")
        form = generator.choose(*forms)
        is_default_criterion, is_special = (
            criterion in ("gini", "squared_error"),
            form in ("sparse", "outputs"),
        )
        if (not is_default_criterion) + is_special + (splitter == "random") > 1:
            rarity = VERY_RARE
        else:
            rarity = RARE if is_special or criterion == "absolute_error" else COMMON
        if rarity != VERY_RARE or generator.draw_one_in(5):
            return name, criterion, splitter, form, rarity


def draw_case(seed):
    generator = CaseGenerator(seed)
    has_oracle = generator.draw_one_in(3)
    name, criterion, splitter, form, rarity = draw_configuration(generator, has_oracle)
    is_cart, is_by_rows = name[:3] not in ("ID3", "C45"), criterion == "absolute_error"
    is_large = not has_oracle and is_cart and not is_by_rows and generator.draw_one_in(25)
    n_rows = (
        generator.choose(3, 10, 40, ORACLE_ROWS)
        if has_oracle
        else generator.choose(*(LARGE_ROW_COUNTS if is_large else SMALL_ROW_COUNTS))
    )
    is_monotonic = (
        is_cart and criterion != "gain_ratio" and form in ("array", "sparse") and generator.draw_one_in(6)
    )
    has_categories = form != "sparse" and not (
        has_oracle and (is_by_rows or is_monotonic or form == "outputs")
    )

    matrix, categories = draw_matrix(generator, n_rows, has_oracle, has_categories)
    y = draw_target(generator, matrix, name, criterion, has_oracle, is_monotonic)
    if form == "outputs":
        y = np.column_stack([y, draw_target(generator, matrix, name, criterion, has_oracle, False)])
    model = getattr(xptree, name)(categorical_features=categories or "from_dtype")
    options = draw_options(generator, has_oracle, y) | {"criterion": criterion, "splitter": splitter}
    if "n_estimators" in model.get_params():
        options["ccp_alpha"] = generator.choose(0, 0, 0, 0.005)
        if options["class_weight"] == "balanced" and generator.draw_one_in(2):
            options["class_weight"] = "balanced_subsample"
    if is_monotonic:
        options["monotonic_cst"] = [
            generator.choose(-1, 0, 1) * (index not in categories) for index in range(len(matrix.T))
        ]
    if has_oracle and options["max_features"]:
        # The oracle cannot know which columns a leaf drew, or its best possible gain.
        options.update(min_impurity_decrease=0, max_leaf_nodes=None)
    model.set_params(**{key: value for key, value in options.items() if key in model.get_params()})

    test_rows = generator.rng.permuted(matrix[generator.rng.integers(n_rows, size=60)], axis=0)
    test_rows[generator.rng.random(test_rows.shape) < 0.05] = np.nan
    all_rows = convert_to_container(generator, np.vstack([matrix, test_rows]), categories, form)
    X = (
        np.asfortranarray(all_rows[:n_rows])
        if form == "array" and generator.draw_one_in(2)
        else all_rows[:n_rows]
    )
    if (
        "Classifier" in name
        and form == "frame"
        and options["class_weight"] is None
        and generator.draw_one_in(2)
    ):
        y = np.char.add("class ", y.astype(str))
    return Case(
        model, X, y, draw_weights(generator, n_rows, has_oracle), all_rows[n_rows:], has_oracle, rarity
    )


def draw_matrix(generator, row_count, has_oracle, has_categories):
    rng, columns, categories = generator.rng, [], []
    regular_columns = [
        lambda: rng.normal(size=row_count),
        lambda: rng.integers(generator.choose(1, 3, 50), size=row_count) * 1.0,
        lambda: (rng.random(row_count) < 0.2) * rng.random(row_count),
        lambda: np.sort(rng.normal(size=row_count)),
    ]
    extreme_columns = [
        lambda: np.exp(rng.normal(size=row_count) * 15),
        lambda: rng.normal(size=row_count).round(3) + 1e9,
        lambda: rng.normal(size=row_count).round(generator.choose(1, 2)),
        lambda: rng.integers(-5, 30, size=row_count) / generator.choose(10, 7),
        lambda: np.where(
            rng.random(row_count) < 0.1, rng.choice([-np.inf, np.inf], row_count), rng.normal(size=row_count)
        ),
    ]
    # Wide tables have more histograms than the kernels keep at once.
    for position in range(generator.choose(7, 41, 301) if row_count == WIDE_ROWS else rng.integers(1, 9)):
        if has_categories and generator.draw_one_in(4):
            categories.append(position)
            column = (
                rng.integers(generator.choose(2, 5, *[12, 30, 400] * (not has_oracle)), size=row_count) * 1.0
            )
        else:
            column = generator.choose(*regular_columns, *extreme_columns * (not has_oracle))()
        column[rng.random(row_count) < generator.choose(0, 0, 0.05, 0.5)] = np.nan
        columns.append(column)
    return np.column_stack(columns), categories


def compute_ranks(values):
    return values.argsort(axis=0, kind="stable").argsort(axis=0)


def draw_target(generator, matrix, name, criterion, has_oracle, is_binary):
    n_rows, n_features = matrix.shape
    score = np.sin(compute_ranks(matrix) / n_rows * 5) @ generator.rng.normal(size=n_features)
    score += generator.rng.normal(size=n_rows) * generator.choose(0.1, 1, 10)
    if "Classifier" in name:
        return (
            compute_ranks(score)
            * (2 if is_binary else generator.choose(2, 2, 3, 7 if has_oracle else 30))
            // n_rows
        )
    y = generator.choose(score, score.round(), *[score + 1e9, np.exp(score.clip(-30, 30))] * (not has_oracle))
    if criterion == "poisson":
        y = np.maximum(y - np.median(y) * generator.choose(0, 1), 0) + (np.arange(n_rows) == 0)
    return y


def draw_weights(generator, n_rows, has_oracle):
    integer_weights = generator.rng.integers(int(has_oracle), 4, n_rows) + (np.arange(n_rows) == 0)
    skewed_weights = np.exp(generator.rng.normal(size=n_rows) * (1 if has_oracle else 6))
    return generator.choose(None, None, integer_weights, generator.rng.random(n_rows) + 0.01, skewed_weights)


def draw_options(generator, has_oracle, y):
    """Return values for the parameters of all estimators."""
    choose, bootstrap, is_single = generator.choose, not generator.draw_one_in(3), y.ndim == 1
    by_class = {0: 2.5} if is_single else [{0: 2.5}, {0: 0.5}]
    may_cross_validate = not has_oracle and 40 <= len(y) <= 1000
    return {
        "max_bins": choose(4, 256, 1000),
        "binning": choose("quantile", "uniform"),
        "max_depth": choose(None, None, 4),
        "min_samples_split": choose(2, 2, 10, *[0.05] * (not has_oracle)),
        "min_samples_leaf": choose(1, 1, 3, 20, *[0.02] * (not has_oracle)),
        "min_weight_fraction_leaf": choose(0, 0, 0, 0.03),
        "min_impurity_decrease": choose(0, 0, 0, 0.002),
        "max_leaf_nodes": choose(None, None, None, 9),
        "max_features": choose(None, None, None, 1, 0.5, "sqrt"),
        "max_purity": choose(1, 1, 0.87) if is_single else 1,
        "class_weight": choose(None, None, "balanced", by_class) if is_single or not has_oracle else None,
        "ccp_alpha": 0 if has_oracle else choose(0, 0, 0, 0.005, *["cv"] * may_cross_validate),
        "category_guard": choose(True, False),
        "pruning": choose(True, False),
        "subtree_raising": choose(True, False),
        "confidence": choose(0.25, 0.05),
        "n_estimators": choose(1, 3),
        "bootstrap": bootstrap,
        "max_samples": choose(None, 0.7, 25) if bootstrap else None,
        "oob_score": bootstrap and generator.draw_one_in(3),
        "quantiles": is_single and generator.draw_one_in(3),
        "random_state": choose(0, 1, 2),
    }


def convert_to_container(generator, matrix, categories, form):
    if form == "frame":
        columns = {
            f"c{index}": convert_column(generator, column, index in categories)
            for index, column in enumerate(matrix.T)
        }
        return pd.DataFrame(columns)
    matrix = matrix.astype(generator.choose(np.float32, np.float64))
    if form == "sparse":
        return csr_array(
            np.where(generator.rng.random(matrix.shape) < generator.choose(0.05, 0.3, 0.9), matrix, 0)
        )
    return matrix


def convert_column(generator, values, is_category):
    codes = pd.Series(np.unique(values, return_inverse=True)[1])
    if is_category:
        names = "level " + codes.astype(str)
        padded = names + generator.rng.choice(["", "\t", "\r", "\xa0"], len(names))
        column = generator.choose(
            names, padded, names.astype("category"), names.astype(pd.CategoricalDtype(ordered=True))
        )
    else:
        times = pd.Timestamp("2020-02-28") + pd.to_timedelta(codes, "s")
        large_integers, flags = (codes + 2**60).astype("Int64"), (codes % 2 == 0).astype("boolean")
        texts = (codes / 4).astype(str).mask(codes == 1, "#DIV/0!"), times.dt.strftime("%Y-%m-%dT%H:%M:%SZ")
        column = generator.choose(
            pd.Series(values), pd.Series(values), times, large_integers, flags, generator.choose(*texts)
        )
    return column.mask(np.isnan(values))
