"""The table of parameters, from which both validation and documentation are derived."""

import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from math import ceil, inf, log2, sqrt
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from xptree.criterion import Criterion, SavedCriterion, is_regression_criterion
from xptree.kernels.types import NO_LIMIT


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


class Constraint(NamedTuple):
    description: str
    test: Callable[[Any], bool] = lambda _: True
    """The default is for values that are validated where they are read."""

    def __or__(self, other: "Constraint") -> "Constraint":
        description = f"{self.description.replace(' or ', ', ')} or {other.description}"
        return Constraint(description, lambda value: self.test(value) or other.test(value))


class Parameter(NamedTuple):
    constraint: Constraint
    description: str

    def check(self, owner: str, name: str, value: Any) -> None:
        if isinstance(value, SavedCriterion):
            raise ParameterError(
                f"The {name!r} parameter of {owner} is {value.name}, whose code a model file does not hold. "
                f"Call set_params({name}={value.name}()) before fit."
            )
        if not self.constraint.test(value):
            expected = self.constraint.description.replace("{", "one of {")
            message = f"The {name!r} parameter of {owner} must be {expected}. Got {value!r} instead."
            raise ParameterError(message)


def _is_scorer_name(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    from sklearn.metrics import get_scorer_names  # It would double the import time.

    return value in get_scorer_names()


def is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, Integral)


def _is_real(value: Any) -> bool:
    return isinstance(value, float | Real)


def instance_of(description: str, types: Any) -> Constraint:
    return Constraint(description, lambda value: isinstance(value, types))


def one_of(*options: str) -> Constraint:
    listed = ", ".join(map(repr, options))
    description = f"{{{listed}}}" if len(options) > 1 else listed
    return Constraint(description, lambda value: isinstance(value, str) and value in options)


def integer_range(low: int, high: float = inf) -> Constraint:
    description = f"int >= {low}" if high == inf else f"int in [{low}, {high}]"
    return Constraint(description, lambda value: is_integer(value) and low <= value <= high)


def non_negative(high: float = inf) -> Constraint:
    return Constraint(
        "float >= 0" if high == inf else f"float in [0, {high}]",
        lambda value: _is_real(value) and 0 <= value <= high and value < inf,
    )


def positive(high: float = inf, allow_int: bool = False) -> Constraint:
    is_in_range = non_negative(high).test
    return Constraint(
        "float > 0" if high == inf else f"float in (0, {high}]",
        lambda value: is_in_range(value) and value > 0 and (allow_int or not is_integer(value)),
    )


NONE = instance_of("None", type(None))
BOOL = instance_of("bool", bool | np.bool_)
DICT = instance_of("dict", Mapping)
DICTS = Constraint("list of dicts", lambda value: type(value) is list and all(map(DICT.test, value)))
GPU = Constraint("'cuda:N'", lambda value: isinstance(value, str) and bool(re.fullmatch(r"cuda:\d+", value)))
SCORER = Constraint("scorer name", _is_scorer_name)
SCORING = SCORER | Constraint("callable", callable) | NONE
TREND = one_of("increasing", "decreasing", "auto")
BIN_COUNT = integer_range(2, 32_768)
CLASS_CRITERION = Constraint(
    "Criterion instance without compute_statistics",
    lambda value: isinstance(value, Criterion) and not is_regression_criterion(value),
)
REGRESSION_CRITERION = Constraint(
    "Criterion instance with compute_statistics",
    lambda value: isinstance(value, Criterion) and is_regression_criterion(value),
)
CLASS_IMPURITIES = "gini", "entropy", "log_loss"
REGRESSION_CRITERIA = "squared_error", "absolute_error", "poisson", "friedman_mse"

PARAMETERS = {
    "splitter": Parameter(
        one_of("best", "hist", "random"),
        "Candidate thresholds: all, the edges of `max_bins` bins, or one random threshold per feature.",
    ),
    "max_bins": Parameter(BIN_COUNT, "Maximum number of bins per feature for `splitter='hist'`."),
    "binning": Parameter(
        one_of("quantile", "uniform"), "Equal-weight or equal-width bins, for `splitter='hist'`."
    ),
    "max_depth": Parameter(integer_range(1) | NONE, "Maximum depth of a tree."),
    "min_samples_split": Parameter(
        integer_range(2) | positive(1), "Minimum number, or fraction, of samples needed to split a node."
    ),
    "min_samples_leaf": Parameter(
        integer_range(1) | positive(1), "Minimum number, or fraction, of samples per leaf."
    ),
    "min_weight_fraction_leaf": Parameter(
        non_negative(0.5), "Minimum fraction of the total weight per leaf."
    ),
    "min_impurity_decrease": Parameter(
        non_negative(), "Minimum impurity decrease of a split, multiplied by the node's weight fraction."
    ),
    "max_leaf_nodes": Parameter(
        integer_range(2) | NONE, "Maximum number of leaves; splits are chosen best-first."
    ),
    "max_features": Parameter(
        one_of("sqrt", "log2") | integer_range(1) | positive(1) | NONE,
        "Number of features drawn per node, or a fraction or function of `n_features`. None means all.",
    ),
    "max_purity": Parameter(
        positive(1, allow_int=True), "A node is a leaf if one class has at least this fraction of its weight."
    ),
    "class_weight": Parameter(
        one_of("balanced") | DICT | DICTS | NONE,
        "Weight by class, multiplied with `sample_weight`; a list has a dict per output. "
        "`'balanced'` gives all classes the same total weight.",
    ),
    "monotonic_cst": Parameter(
        Constraint("array-like of shape (n_features,), dict by feature name or None"),
        "Per feature, 1 if the prediction must never decrease with it, -1 if never increase, else 0. "
        "Requires one output: a regression target, or two classes, where it applies to `classes_[1]`.",
    ),
    "ccp_alpha": Parameter(
        non_negative() | one_of("cv"),
        "Cost per leaf in cost-complexity pruning. `'cv'` selects it by five-fold cross-validation.",
    ),
    "scoring": Parameter(
        SCORING,
        "The scikit-learn scorer that `ccp_alpha='cv'` maximizes. None is the Brier score, or in a "
        "regression the squared error (the absolute error under that criterion).",
    ),
    "categorical_features": Parameter(
        Constraint("{'from_dtype', 'all'}, array-like or None"),
        "Names, indices or a mask of categorical features, in addition to the inferred ones. "
        "`'from_dtype'` only infers them, and None allows none.",
    ),
    "category_guard": Parameter(
        BOOL,
        "Whether a column of over 16 categories is split by their out-of-fold target means, and ignored if "
        "those carry no signal. If False, it is split like any other.",
    ),
    "confidence": Parameter(positive(0.5), "Confidence of the pessimistic error bound. Lower prunes more."),
    "pruning": Parameter(BOOL, "Whether to apply error-based pruning."),
    "subtree_raising": Parameter(BOOL, "Whether pruning may replace a node by its child of highest weight."),
    "n_estimators": Parameter(integer_range(1), "Number of trees."),
    "bootstrap": Parameter(
        BOOL, "Whether each tree draws its samples with replacement, uniformly among those of weight > 0."
    ),
    "max_samples": Parameter(
        integer_range(1, NO_LIMIT) | positive() | NONE,
        "Bootstrap size, as a count or a fraction. None means 1.0.",
    ),
    "oob_score": Parameter(
        BOOL | Constraint("callable", callable),
        "Whether to compute `oob_score_`: accuracy, R², or `oob_score(y_true, y_pred)`. Needs `bootstrap`.",
    ),
    "warm_start": Parameter(
        BOOL, "Whether `fit` adds to the fitted trees. The result equals one larger fit."
    ),
    "quantiles": Parameter(
        BOOL, "Whether to store what `predict_quantiles` needs: 4 bytes per sample and tree, and 8 per node."
    ),
    "random_state": Parameter(
        integer_range(0, 2**32 - 1) | instance_of("RandomState", np.random.RandomState) | NONE,
        "Seed for drawing samples, features and thresholds. None uses NumPy's global generator.",
    ),
    "device": Parameter(
        one_of("auto", "cpu", "cuda") | GPU | NONE,
        "Where to compute. None uses the device of `X`, and `'auto'` a GPU if available. Affects only speed.",
    ),
    "kernels": Parameter(
        one_of("auto", "portable", "tuned"),
        "Array API (`'portable'`) or compiled (`'tuned'`) kernels. On a CPU, `'auto'` loads or compiles the "
        "latter only when that saves time. Affects only speed.",
    ),
    "n_jobs": Parameter(
        Constraint("nonzero int", lambda value: is_integer(value) and value != 0) | NONE,
        "Number of threads; -1 is all cores. None is all cores, or a joblib or Dask worker's quota. "
        "Affects only speed.",
    ),
    "verbose": Parameter(integer_range(0) | BOOL, "If nonzero, show a progress bar."),
}
"""The tables below extend or override this one, for particular estimators."""
CLASSIFIER_PARAMETERS = {
    "criterion": Parameter(
        one_of(*CLASS_IMPURITIES, "gain_ratio") | CLASS_CRITERION,
        "Impurity to decrease; `'log_loss'` is entropy. `'gain_ratio'` splits each feature by information "
        "gain, then takes the highest ratio among the features of at least average gain.",
    )
}
REGRESSOR_PARAMETERS = {
    "criterion": Parameter(
        one_of(*REGRESSION_CRITERIA) | REGRESSION_CRITERION,
        "Loss to decrease. Leaves predict the weighted mean, or the median for `'absolute_error'`. "
        "`'friedman_mse'` is a deprecated alias of `'squared_error'`.",
    )
}
FOREST_PARAMETERS = {
    "ccp_alpha": Parameter(non_negative(), "Cost per leaf in the cost-complexity pruning of each tree."),
    "class_weight": Parameter(
        one_of("balanced", "balanced_subsample") | DICT | DICTS | NONE,
        f"{PARAMETERS['class_weight'].description} `'balanced_subsample'` does so in each tree's sample.",
    ),
}
C45_PARAMETERS = {
    "min_samples_leaf": Parameter(positive(allow_int=True), "Weight that two branches of a split must reach.")
}
DISCRETIZER_PARAMETERS = {
    "binning": Parameter(
        one_of("gain", "quantile", "uniform"),
        "Leaves of a best-first tree on the feature, equal-weight bins, or equal-width bins. The last two "
        "need no `y`, and give each of the most frequent categories a bin.",
    ),
    "max_bins": Parameter(BIN_COUNT, "Maximum number of non-missing bins per feature."),
    "min_bin_size": Parameter(
        integer_range(0) | positive(1), "Minimum number, or fraction, of samples per non-missing bin."
    ),
    "criterion": Parameter(
        one_of(*CLASS_IMPURITIES, "squared_error"), "Impurity for `'gain'`. The last reads `y` as numbers."
    ),
    "monotonic": Parameter(
        TREND | DICT | NONE,
        "The trend of the weight of evidence, or of a numeric target's mean, over the bins of each ordered "
        "feature; a dict gives it by feature name. `'auto'` takes the better trend. These bins maximize the "
        "information value, or minimize the squared error.",
    ),
    "category_guard": Parameter(
        BOOL,
        "For `'gain'`: whether a column of over 16 categories is binned and counted by out-of-fold target "
        "means, and gets one bin if those carry no signal.",
    ),
    "missing_bin": Parameter(
        BOOL, "Whether missing values and unseen categories get the last bin. If False, they stay missing."
    ),
    "output": Parameter(
        one_of("codes", "labels", "woe"),
        "A bin's index, label, or weight of evidence: for two classes, the log of its fraction of the "
        "second class over its fraction of the first.",
    ),
}
PRUNE_SCORING = Parameter(
    SCORING,
    "A scikit-learn scorer. None is the model's `scoring` if it has one, and otherwise accuracy, or in a "
    "regression the squared error (the absolute error under that criterion).",
)
IMPURITY_CRITERION = Parameter(
    one_of(*CLASS_IMPURITIES, *REGRESSION_CRITERIA) | instance_of("Criterion instance", Criterion),
    "Entropy is in bits. A regression criterion reads `y` as numbers.",
)
SPLIT_SCORE_PARAMETERS = {
    "criterion": Parameter(
        IMPURITY_CRITERION.constraint | NONE,
        "Impurity by which each feature's split is chosen. None is `'squared_error'` if `y` has fractional "
        "numbers, and otherwise `'entropy'`.",
    ),
    "multiway": Parameter(BOOL, "Whether a categorical split has one branch per category, or two subsets."),
}


def check_parameters(estimator: Any, overrides: Mapping[str, Parameter]) -> None:
    """Raise `ParameterError` for the first invalid parameter. Default values are not checked."""
    defaults = _get_defaults(estimator.__class__)
    for name, value in vars(estimator).items():
        if value is not defaults.get(name, MISSING) and (name in overrides or name in PARAMETERS):
            (overrides.get(name) or PARAMETERS[name]).check(type(estimator).__name__, name, value)


@cache
def _get_defaults(estimator_class: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields(estimator_class)}


def resolve_sample_count(limit: float, n_rows: int, minimum: int) -> int:
    """Convert `limit`, a count or a fraction of `n_rows`, to a count."""
    return min(int(limit) if is_integer(limit) else max(ceil(limit * n_rows), minimum), NO_LIMIT)


def resolve_max_features(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if is_integer(max_features):
        return min(int(max_features), n_features)
    if isinstance(max_features, str):
        return max(int((sqrt if max_features == "sqrt" else log2)(n_features)), 1)
    return max(int(max_features * n_features), 1)


def resolve_seed(random_state: Any) -> int:
    if is_integer(random_state):
        return int(random_state)
    return int((random_state or np.random).randint(2**63, dtype=np.int64))
