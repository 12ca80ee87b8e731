"""The base class of all estimators: `fit` and input conversion."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from xptree.array_ops import Array
from xptree.estimators import dask
from xptree.estimators.devices import get_prediction_device, move_to_device, use_device
from xptree.estimators.docstrings import document
from xptree.estimators.execution import ExecutionMixin
from xptree.estimators.fit_inputs import FitInputs, check_sparse_device, join_outputs, read_fit_inputs
from xptree.estimators.parameters import Parameter, check_parameters
from xptree.growth.profile import strip_timings
from xptree.growth.schemas import drop_unused_data
from xptree.kernels.interface import Predictor
from xptree.table import (
    Schema,
    is_non_numpy_array,
    is_sparse,
    match_labels,
    matrix_to_host,
    read_targets,
    split_outputs,
)
from xptree.threads import ThreadPool
from xptree.tree.outputs import ClassCounts

ENSEMBLE_ATTRIBUTES = {
    "oob_score_",
    "oob_prediction_",
    "oob_decision_function_",
    "_leaf_rows_",
    "_sub_estimators_",
}
"""Fitted attributes that are valid only for one particular list of trees."""
OPTIONAL_ATTRIBUTES = {"feature_names_in_", "classes_", "n_classes_", "ccp_curve_", "information_value_"}
OPTIONAL_ATTRIBUTES |= {"_tree_view_", *ENSEMBLE_ATTRIBUTES}
"""Fitted attributes that a refit does not always overwrite, and therefore deletes."""


def find_leaves(predictor: Predictor, values: Array, thread_pool: ThreadPool) -> Array:
    return predictor.find_leaves(values, thread_pool)


def average_leaves(predictor: Predictor, values: Array, thread_pool: ThreadPool) -> Array:
    return predictor.predict_mean(values, thread_pool)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__),))


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(ExecutionMixin, BaseEstimator):
    """Subclasses are dataclasses, whose fields are their parameters.

    Attributes
    ----------
    n_features_in_ : int
        Number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Column names of `X`, if it has any.
    n_outputs_ : int
        Number of columns of `y`.
    schema_ : xptree.table.Schema
        Each column's inferred kind, the reason for it, and its categories.
    device_ : str
        The device that `fit` used.
    fit_profile_ : xptree.growth.profile.Profile
        For trees and forests, the nodes, samples, live-bin fraction and time per depth.
    """

    categorical_features: Any = "from_dtype"
    device: str | None = None
    kernels: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    _parameter_overrides: ClassVar[dict[str, Parameter]] = {}
    _is_classifier: ClassVar[bool]
    _multi_output: ClassVar[bool] = False
    _multiway: ClassVar[bool] = False
    _supports_dask: ClassVar[bool] = True

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # Inspecting the signature for each clone would cost a grid search as much as its small fits.
        names: list[str] = super()._get_param_names()
        return names

    @document(returns="self")
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model. After an error or an interrupt, the estimator is unchanged.

        `X` may be a Dask array or frame, which stays on its cluster. Predictions on one are lazy.
        """
        if "_is_sub_estimator_" in vars(self):
            raise TypeError(
                "A tree in estimators_ cannot be refitted in place. Fit a clone, and assign a new list."
            )
        check_parameters(self, self._parameter_overrides)
        with np.errstate(under="ignore"):
            fitted = self._read_and_fit(X, y, sample_weight)
        if "_predictors_" in fitted:
            fitted["schema_"] = drop_unused_data(fitted["schema_"], fitted["_predictors_"].trees)
        retained = {name: value for name, value in vars(self).items() if name not in OPTIONAL_ATTRIBUTES}
        self.__dict__ = retained | fitted
        return self

    @dask.dispatch(dask.read_and_fit)
    def _read_and_fit(self, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        with use_device(X):
            return self._fit(self._read_fit_inputs(X, y, sample_weight))

    def _fit(self, inputs: FitInputs) -> dict[str, Any]:
        """Return the fitted attributes. All their names end in an underscore, including private ones."""
        raise NotImplementedError

    def _read_fit_inputs(self, X: Any, y: Any, sample_weight: Any) -> FitInputs:
        sparse_error = self._get_sparse_error()
        if sparse_error and is_sparse(X):
            raise TypeError(f"X is sparse, but {sparse_error}. Pass a dense array.")
        y, sample_weight = dask.materialize(y, sample_weight)
        options = self.categorical_features, self.device, self._is_classifier, self._multi_output
        allow_sparse = self.device in (None, "cpu") and not sparse_error
        return read_fit_inputs(X, y, sample_weight, *options, self._count_threads, allow_sparse)

    def _get_sparse_error(self) -> str | None:
        """Return why `fit` rejects a sparse `X`, or None if it accepts one."""
        return "only trees and forests take sparse input"

    def _get_schema(self) -> Schema:
        if "schema_" not in self.__dict__:
            check_is_fitted(self)
        schema: Schema = self.schema_
        if len(schema.columns) != self.n_features_in_:
            raise ValueError(
                f"schema_ has {len(schema.columns)} columns, but n_features_in_ is {self.n_features_in_}."
            )
        return schema

    def _read_matrix(self, X: Any, allow_sparse: bool = False) -> Array:
        return self._get_schema().read(X, type(self).__name__, self._count_threads, allow_sparse)

    def _read_on_host(self, X: Any) -> Any:
        """Return `X` as a dense or sparse matrix on the host."""
        if is_sparse(X):
            return self._get_schema().read_sparse(X, type(self).__name__)
        return matrix_to_host(self._read_matrix(X, allow_sparse=True))

    def _read_for_prediction(self, X: Any) -> Array:
        """Return `X` as a matrix on the prediction device."""
        schema = self._get_schema()
        # Traversal does not require alignment, which an array received from Dask or a socket may not have.
        if self.device is None and schema.is_matrix(X) and X.flags.forc:
            return X
        if is_sparse(X):
            check_sparse_device(self.device)
            return schema.read_sparse(X, type(self).__name__)
        if self.device in (None, "cpu") and not is_non_numpy_array(X):
            return self._read_matrix(X, allow_sparse=True)
        with use_device(X):
            return move_to_device(self._read_matrix(X), get_prediction_device(self.device))

    @property
    def _n_classes_per_output(self) -> ClassCounts:
        """The class counts of a multi-output classifier; empty otherwise."""
        return tuple(self.n_classes_) if self.n_outputs_ > 1 and self._is_classifier else ()

    def _encode_targets(self, y: Any, n_rows: int) -> NDArray[Any]:
        """Return `y` as floats or class indices, with -1 for a class not seen in `fit`."""
        outputs = split_outputs(y)
        if len(outputs) != self.n_outputs_:
            raise ValueError(
                f"y has {len(outputs)} output(s), but the model was fitted on {self.n_outputs_}."
            )
        if not self._is_classifier:
            return join_outputs([read_targets(output, n_rows) for output in outputs])
        classes = self.classes_ if self._n_classes_per_output else [self.classes_]
        return join_outputs([match_labels(*pair, n_rows) for pair in zip(outputs, classes, strict=True)])

    def __sklearn_is_fitted__(self) -> bool:
        return "schema_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        return strip_timings(super().__getstate__())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._get_sparse_error() is None
        tags.target_tags.multi_output = self._multi_output
        return tags
