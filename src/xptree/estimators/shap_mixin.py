"""SHAP values of fitted trees and forests."""

from typing import Any

from xptree.array_ops import Array
from xptree.backends.shap.compute import compute_shap_values
from xptree.backends.shap.forest import ShapForest
from xptree.estimators import dask
from xptree.estimators.base import Estimator
from xptree.estimators.docstrings import document
from xptree.estimators.progress import open_progress_bar
from xptree.explain.shap_values import ShapValues
from xptree.export.export_model import to_python_scalar
from xptree.table import convert_like_input
from xptree.table.adapters import is_dask

STEP_COST = 0.25
"""The cost, in matrix elements, of one of `ShapForest.row_steps` on the Array API kernel."""


class ShapMixin(Estimator):
    @document(returns="ShapValues")
    def predict_shap(self, X: Any) -> ShapValues:
        """Return the exact SHAP values of the columns of `X`, by path-dependent TreeSHAP.

        A classifier's values explain its probabilities. The result has `values`, `base_values`,
        `feature_names`, `output_names`, ``to_frame()`` and ``to_explanation()``. The values are lazy if `X`
        is a Dask collection.

        Examples
        --------
        >>> from xptree import DecisionTreeRegressor
        >>> model = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [10, 10, 10, 50])
        >>> result = model.predict_shap([[1, 1], [1, 0]])
        >>> result.base_values
        20.0
        >>> result.values.round(9).tolist()
        [[15.0, 15.0], [5.0, -15.0]]
        """
        values, names = self._predict_shap_values(X), self._list_output_names()
        base_values = self._get_shap_forest().base_values.copy()
        if names is None:
            return ShapValues(values[:, :, 0], float(base_values[0]), None, self.schema_, X)
        base_values = convert_like_input(base_values, values._meta if is_dask(values) else values)
        return ShapValues(values, base_values, names, self.schema_, X)

    @dask.dispatch(dask.predict_matrices_lazily)
    def _predict_shap_values(self, X: Any) -> Array:
        matrix, forest = self._read_for_prediction(X), self._get_shap_forest()
        cost = matrix.shape[0] * forest.row_steps * STEP_COST
        with (
            self._open_thread_pool(matrix, cost) as (use_compiled, thread_pool),
            open_progress_bar(self.verbose, matrix.shape[0], "row", "Explaining") as advance,
        ):
            kernel = self._predictors_.get_shap_kernel(forest, use_compiled, matrix, self.kernels == "auto")
            return convert_like_input(compute_shap_values(forest, kernel, matrix, thread_pool, advance), X)

    def _get_shap_forest(self) -> ShapForest:
        class_counts = (self._n_classes_per_output or (len(self.classes_),)) if self._is_classifier else ()
        return self._predictors_.get_shap_forest(self.schema_.column_indices, class_counts)

    def _list_output_names(self) -> list[Any] | None:
        if not self._is_classifier:
            return list(range(self.n_outputs_)) if self.n_outputs_ > 1 else None
        if self.n_outputs_ == 1:
            return list(map(to_python_scalar, self.classes_))
        outputs = enumerate(self.classes_)
        return [(output, to_python_scalar(label)) for output, classes in outputs for label in classes]
