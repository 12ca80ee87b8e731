"""Inspection of fitted trees and forests."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xptree.backends.contributions import compute_contributions
from xptree.backends.dispatch import can_predict_compiled
from xptree.estimators.base import Estimator
from xptree.estimators.docstrings import document
from xptree.estimators.execution import TRAVERSAL_COST
from xptree.estimators.held_out import render_held_out
from xptree.estimators.serialization import get_base_name
from xptree.explain.explanation import Explanation
from xptree.explain.feature_condition import ScoredCategories
from xptree.explain.row_values import RowValues
from xptree.export.export_model import (
    check_integer,
    create_export_model,
    format_score_names,
    resolve_column_names,
)
from xptree.export.plotting.html import Page, create_page
from xptree.export.report import Report
from xptree.table import to_host
from xptree.tree.fitted_model import FittedModel


class InspectionMixin(Estimator):
    """Builds the `FittedModel` of a tree or forest, and explains and describes it."""

    def __fitted_model__(self) -> FittedModel:
        check_is_fitted(self)
        attributes, is_c45 = vars(self), get_base_name(self) == "C45Classifier"
        return FittedModel(
            type(self).__name__,
            self._predictors_.trees,
            self.schema_,
            self.classes_ if self._is_classifier else None,
            self.n_outputs_,
            criterion="entropy" if is_c45 else self._impurity,
            max_features=attributes.get("max_features_", self.n_features_in_),
            is_forest=hasattr(type(self), "estimators_"),
            bootstrap=attributes.get("bootstrap", False),
            random_splitter=attributes.get("splitter") == "random",
            multiway=self._multiway,
            value_thresholds=is_c45,
        )

    def explain(
        self,
        X: Any,
        *,
        probability_of: Any = None,
        feature_names: Iterable[Any] | None = None,
        class_names: Iterable[Any] | None = None,
    ) -> Explanation:
        """Return each row's decision path, and each feature's contribution to its prediction.

        A feature is credited with the change in the prediction at each of its splits on the row's path
        (Saabas's method); a forest averages its trees. For Shapley values, use `predict_shap`.

        Parameters
        ----------
        X : array, frame or list of rows
            The rows to explain.
        probability_of : label, default=None
            Explain only this class's probability. By default `contributions` has all classes, and the text
            shows each row's predicted one.
        feature_names : list, default=None
            As in `export_text`.
        class_names : list, default=None
            As in `export_text`.

        Returns
        -------
        Explanation
            It has `baseline`, `contributions`, `paths`, ``path(row, tree=0)`` and ``to_frame()``.

        Examples
        --------
        >>> from xptree import DecisionTreeRegressor
        >>> model = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [10, 12, 30, 32])
        >>> model.explain([[1, 0]], feature_names=["garden", "garage"])
        row 0: 30
          because garden > 0.5
          and garage <= 0.5
           21  baseline
          +10  garden = 1
           -1  garage = 0
        """
        model = create_export_model(self, feature_names, class_names, allow_forest=True)
        output = None if probability_of is None else model.find_class(probability_of)
        output = 0 if model.classes is None else output
        row_values = RowValues(model.schema, X, to_host(self._read_matrix(X)))
        values, width = row_values.matrix, model.tree.value.shape[1]
        # The contributions of two classes sum to 0, so only the second is computed.
        outputs = slice(int(width == 2), width) if output is None else slice(output, output + 1)
        cost = 2 * len(values) * len(model.trees) * TRAVERSAL_COST
        with self._open_thread_pool(values, cost) as (use_compiled, pool):
            contributions = compute_contributions(self._predictors_, values, outputs, use_compiled, pool)
        contributions = model.schema.sum_by_column(contributions, axis=1)
        if width == 2 and output is None:
            second, contributions = contributions[:, :, 0], np.empty((*contributions.shape[:2], 2))
            np.subtract(0.0, second, out=contributions[:, :, 0])
            contributions[:, :, 1] = second
        return Explanation(
            model, row_values, contributions, output, can_predict_compiled(self.kernels, values)
        )

    @document(returns="Report")
    def category_table(self) -> Report:
        """Return the scores by which trees split columns of over 16 categories, for ``pandas.DataFrame``.

        It has a row per score and category, with the columns `feature` (the score's name in exports),
        `category` (as text) and `score`. A category that is not listed counts as missing.

        Examples
        --------
        >>> from xptree import DecisionTreeRegressor
        >>> X, y = [[f"shop {i}"] for i in range(20)] * 5, list(range(20)) * 5
        >>> DecisionTreeRegressor().fit(X, y).category_table().category[-2:].tolist()
        ['shop 18', 'shop 19']
        """
        model = self.__fitted_model__()
        names = format_score_names(model, resolve_column_names(model.schema, None), model.classes)
        groups = [ScoredCategories.from_scores(scores, model.schema) for scores in model.schema.scores]
        return Report(
            feature=np.repeat(np.array(names, str), [len(group.scores) for group in groups]),
            category=np.array([str(category) for group in groups for category in group.categories], str),
            score=np.array([score for group in groups for score in group.scores], np.int64),
        )

    def describe(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        feature_names: Iterable[Any] | None = None,
        class_names: Iterable[Any] | None = None,
        tree: int = 0,
        max_nodes: int | None = 2000,
        shap_rows: int | None = None,
    ) -> Page:
        """Return a self-contained HTML page: model size, columns, importances and a collapsible tree.

        With `X` and `y`, the page also has their scores, a confusion matrix and ROC curves or the residuals,
        and each column's mean absolute SHAP value.

        Parameters
        ----------
        X : array, frame, sparse matrix or list of rows, default=None
            Held-out rows.
        y : array-like of shape (n_samples,), default=None
            Their labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        feature_names : list, default=None
            As in `export_text`.
        class_names : list, default=None
            As in `export_text`.
        tree : int, default=0
            The index of the forest's tree to show.
        max_nodes : int or None, default=2000
            Show as many complete depths as fit in this many nodes.
        shap_rows : int or None, default=None
            The size of the random sample of `X` for SHAP values; 0 omits them. By default 1,000, and down
            to 50 for a large forest.

        Returns
        -------
        Page
            A notebook shows it inline. ``page.save(path)`` writes it, and ``page.html`` is its source.

        Examples
        --------
        >>> from xptree import DecisionTreeClassifier
        >>> page = DecisionTreeClassifier().fit([["red"], ["blue"]], ["stop", "go"]).describe()
        >>> page.html.startswith("<!DOCTYPE html>")
        True
        """
        model = create_export_model(self, feature_names, class_names, allow_forest=True)
        check_integer("max_nodes", max_nodes, minimum=1)
        check_integer("shap_rows", shap_rows)
        if not isinstance(tree, Integral) or tree not in range(len(model.trees)):
            raise ValueError(f"tree must be from 0 to {len(model.trees) - 1}, got {tree!r}.")
        if (X is None) != (y is None) or (X is None and sample_weight is not None):
            raise ValueError("describe needs both X and y for held-out results.")
        held_out = [] if X is None else render_held_out(self, model, X, y, sample_weight, shap_rows)
        oob_score = vars(self).get("oob_score_")
        return create_page(model, repr(self), self.feature_importances_, oob_score, held_out, tree, max_nodes)
