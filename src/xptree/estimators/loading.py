"""Loading of model files."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import PredictorCache
from xptree.criterion import SavedCriterion
from xptree.estimators import cart, forests, multiway
from xptree.estimators.parameters import PARAMETERS, integer_range
from xptree.estimators.serialization import DERIVED_ATTRIBUTES, RECORDS
from xptree.forest.bagging import Bagging
from xptree.forest.quantiles import LeafRows
from xptree.kernels.types import NO_LIMIT
from xptree.ranges import compute_offsets
from xptree.storage.archive import read_archive
from xptree.storage.codec import Codec
from xptree.storage.state import decode_state
from xptree.storage.stored_names import ESTIMATOR_NAMES
from xptree.storage.validation import check_model
from xptree.tree import Tree

ESTIMATORS = {name: (vars(cart) | vars(forests) | vars(multiway))[name] for name in ESTIMATOR_NAMES}
PREDICTION_PARAMETERS = "device", "kernels", "n_jobs", "ccp_alpha", "criterion"
"""Read by a fitted model, so validated on loading. `fit` validates the others."""


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. This runs no code from the file, and validates every tree.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator
        The fitted tree or forest.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, or of a newer format.

    Examples
    --------
    >>> import pathlib, tempfile, xptree
    >>> model = xptree.DecisionTreeClassifier().fit([["red"], ["blue"]], ["stop", "go"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     model.save(path := pathlib.Path(directory, "lights.xptree"))
    ...     xptree.load(path).predict([["red"]]).tolist()
    ['stop']
    """
    return read_archive(path, _build_estimator)


def _build_estimator(state: dict[str, Any], arrays: list[NDArray[Any]]) -> Any:
    if state["estimator"] not in ESTIMATORS:
        raise ValueError(f"Unknown estimator {state['estimator']!r}.")
    # Parameters that are newer than the file keep their defaults.
    estimator = ESTIMATORS[state["estimator"]]()
    attributes, trees = decode_state(state, Codec(RECORDS, arrays))
    for name in attributes.keys() - vars(estimator).keys():
        if name in DERIVED_ATTRIBUTES or hasattr(type(estimator), name):
            raise ValueError(f"The attribute name {name!r} is reserved.")
    vars(estimator).update(attributes, _predictors_=PredictorCache(trees))
    for name, (constraint, _) in (PARAMETERS | estimator._parameter_overrides).items():
        value = vars(estimator).get(name)
        is_saved_criterion = name == "criterion" and type(value) is SavedCriterion and type(value.name) is str
        if name in PREDICTION_PARAMETERS and not (is_saved_criterion or constraint.test(value)):
            raise ValueError(f"Invalid value of the parameter {name}.")
    model = estimator.__fitted_model__()
    if estimator._is_classifier and model.classes is None:
        raise ValueError("classes_ is None.")
    check_model(model, estimator.n_features_in_, attributes.get("n_classes_"))
    if model.is_forest:
        if type(estimator._baggings_) is not list or not all(map(_is_valid_bagging, estimator._baggings_)):
            raise ValueError("Invalid _baggings_.")
        if "_leaf_rows_" in attributes and not _is_valid_leaf_rows(attributes["_leaf_rows_"], trees):
            raise ValueError("Invalid _leaf_rows_.")
    return estimator


def _is_valid_bagging(bagging: Any) -> bool:
    if type(bagging) is not Bagging:
        return False
    seeds, n_rows, candidates, n_draws, target_checksum, weights = bagging
    is_count = integer_range(1, NO_LIMIT).test
    return bool(
        is_count(n_rows)
        and (n_draws is None or is_count(n_draws))
        and _is_vector(seeds, np.int64)
        and isinstance(target_checksum, int | None)
        and (weights is None or (_is_vector(weights, np.float64) and len(weights) == n_rows))
        and (candidates is None or (_is_vector(candidates, np.int32) and _are_in_bounds(candidates, n_rows)))
    )


def _is_valid_leaf_rows(rows: Any, trees: list[Tree]) -> bool:
    if type(rows) is not LeafRows or not all(map(_is_vector, rows, ("f8", "f8", "i4", "i8", "i8"))):
        return False
    roots = compute_offsets([tree.node_count for tree in trees])
    return bool(
        np.array_equal(rows.roots, roots[:-1])
        and len(rows.offsets) == roots[-1] + 1
        and _are_in_bounds(rows.offsets, len(rows.ranks) + 1)
        and (np.diff(rows.offsets) >= 0).all()
        and _are_in_bounds(rows.ranks, len(rows.targets))
        and len(rows.weights) == len(rows.targets)
        and ((rows.weights > 0) & (rows.weights < np.inf)).all()
    )


def _is_vector(array: Any, dtype: Any) -> bool:
    return type(array) is np.ndarray and array.ndim == 1 and len(array) > 0 and array.dtype == dtype


def _are_in_bounds(indices: NDArray[Any], size: int) -> bool:
    return bool(0 <= indices.min() <= indices.max() < size)
