"""Regression forests that can predict quantiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from xptree.array_ops import Array
from xptree.backends.dispatch import PredictorCache
from xptree.estimators import dask
from xptree.estimators.base import find_leaves
from xptree.estimators.base_forest import Forest
from xptree.estimators.category_scores import list_tree_groups
from xptree.estimators.docstrings import document
from xptree.estimators.execution import TRAVERSAL_COST
from xptree.estimators.fit_inputs import FitInputs
from xptree.estimators.parameters import Constraint, Parameter
from xptree.forest.quantiles import collect_leaf_rows, find_quantiles
from xptree.table import Schema, convert_like_input, to_host
from xptree.tree import Tree

BATCH_PATHS = 1 << 22
"""The maximum number of (row, tree) leaf indices held at a time."""


@dataclass(kw_only=True, eq=False, repr=False)
class QuantileForest(Forest):
    quantiles: bool = False

    def _check_options(self, inputs: FitInputs) -> None:
        super()._check_options(inputs)
        if self.quantiles and inputs.is_multi_output:
            raise ValueError("quantiles=True needs one output, but y has several.")
        if self.quantiles and dask.is_distributed(inputs):
            raise ValueError("quantiles=True cannot be fitted on a Dask collection. Compute X first.")

    def _compute_leaf_rows(
        self, inputs: FitInputs, schema: Schema, trees: list[Tree], seeds: NDArray[np.int64]
    ) -> dict[str, Any]:
        if not self.quantiles:
            return {}

        def iterate_leaves() -> Iterator[tuple[int, Array]]:
            for group, create_table in list_tree_groups(inputs, schema, seeds):
                values = inputs._replace(table=create_table()).get_matrix(schema)
                cost = values.shape[0] * len(group) * TRAVERSAL_COST
                with self._open_thread_pool(values, cost) as (use_compiled, thread_pool):
                    for index in group:
                        predictor = PredictorCache([trees[index]]).get_predictor(use_compiled)
                        yield index, predictor.find_leaves(values, thread_pool)[:, 0]

        target, sample = to_host(inputs.target), inputs.sample.to_host()
        return {"_leaf_rows_": collect_leaf_rows(trees, iterate_leaves(), target, sample)}

    @document(
        returns="array of shape (n_samples,) for a scalar q, else (n_samples, len(q))",
        q=Parameter(Constraint("float or list of floats"), "Quantiles from 0 to 1, in any order."),
    )
    @dask.dispatch(dask.predict_lazily)
    def predict_quantiles(self, X: Any, q: ArrayLike) -> Array:
        """Predict quantiles of the target by Meinshausen's method. Requires ``quantiles=True``.

        Each tree divides a unit weight among the training samples in the leaf, by `sample_weight`. The result
        is the smallest training target whose cumulative weight fraction reaches `q`. A `min_samples_leaf`
        of 5 to 20 gives more stable intervals than fully grown trees.

        Examples
        --------
        >>> from xptree import RandomForestRegressor
        >>> X, y = [[0]] * 10 + [[1]] * 10, [*range(1, 11), *range(110, 210, 10)]
        >>> forest = RandomForestRegressor(10, quantiles=True, random_state=0).fit(X, y)
        >>> forest.predict_quantiles([[0], [1]], [0.1, 0.5, 0.9]).tolist()
        [[1.0, 5.0, 9.0], [110.0, 150.0, 190.0]]
        """
        check_is_fitted(self)
        if "_leaf_rows_" not in vars(self):
            raise ValueError("predict_quantiles needs the trees of one fit with quantiles=True.")
        fractions = to_host(q)
        has_valid_type = fractions.dtype.kind in "iuf" and fractions.ndim <= 1
        if not has_valid_type or not ((fractions >= 0) & (fractions <= 1)).all():
            raise ValueError(f"q must be a number from 0 to 1, or a list of them. Got {q!r}.")
        values, step = self._read_for_prediction(X), max(BATCH_PATHS // len(self), 1)
        n_rows = values.shape[0]
        quantiles = np.empty((n_rows, fractions.size))
        for start in range(0, n_rows, step):
            batch = slice(start, min(start + step, n_rows))
            leaves = to_host(self._traverse(values[batch, :], find_leaves))
            quantiles[batch] = find_quantiles(self._leaf_rows_, leaves, fractions.astype(np.float64).ravel())
        return convert_like_input(quantiles if fractions.ndim else quantiles[:, 0], X)
