"""Decision paths and feature contributions of individual rows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import PredictorCache
from xptree.explain.row_values import RowValues
from xptree.export.conditions import MAX_EMPTY_BRANCHES, Conditions
from xptree.export.export_model import ExportModel
from xptree.export.formatting import MAX_SHOWN_CATEGORIES, choose_digits, format_name, format_split
from xptree.export.report import create_frame
from xptree.threads import ThreadPool
from xptree.tree import LEAF

MAX_SHOWN_ROWS = 5
MAX_SHOWN_FEATURES = 8


class Explanation:
    """The result of ``model.explain(X)``. It prints its first rows.

    Attributes
    ----------
    baseline : float, or ndarray of shape (classes,)
        The prediction without any split. A float for a regressor, or with `probability_of`.
    contributions : ndarray of shape (rows, features) or (rows, features, classes)
        ``baseline + contributions.sum(axis=1)`` equals a regressor's ``predict``, a classifier's
        ``predict_proba`` or the column of it that `probability_of` selects, up to rounding.
    feature_names : list
    class_names : list, or None for a regressor
    """

    def __init__(
        self,
        model: ExportModel,
        row_values: RowValues,
        contributions: NDArray[np.float64],
        output: int | None,
        use_compiled: bool,
    ) -> None:
        """`output` is the only column of `Tree.value` that `contributions` holds, or None for all classes."""
        self._model, self._row_values, self._values = model, row_values, row_values.matrix
        self._output, self._use_compiled = output, use_compiled
        self._cache: dict[int, tuple[Conditions, NDArray[np.int64]]] = {}
        self.feature_names, self.class_names = model.column_names, model.class_names
        self._baselines = np.mean([tree.value[0] for tree in model.trees], axis=0)
        self.baseline = self._baselines if output is None else float(self._baselines[output])
        self.contributions = contributions if output is None else contributions[:, :, 0]

    def __len__(self) -> int:
        return len(self._values)

    def path(self, row: int, tree: int = 0) -> list[str]:
        """Return a row's decision path, to the leaf that ``apply`` gives.

        Parameters
        ----------
        row : int
            The index of the row in X.
        tree : int, default=0
            The index of the tree in a forest.

        Returns
        -------
        list of str
            A condition per split, from the root.
        """
        values, selected = self._values[row], self._model.trees[tree]
        if tree not in self._cache:
            self._cache[tree] = Conditions(selected, self._model.schema), selected.parent
        conditions, parent = self._cache[tree]
        predictor = PredictorCache([selected]).get_predictor(use_compiled=False)
        steps, child = [], int(predictor.find_leaves(values[None], ThreadPool(1))[0, 0])
        while child:
            node = int(parent[child])
            steps.append(self._format_step(conditions, node, child, values))
            child = node
        return steps[::-1]

    @cached_property
    def paths(self) -> list[list[str]]:
        """The `path` of each row."""
        return [self.path(row) for row in range(len(self))]

    def _format_step(self, conditions: Conditions, node: int, child: int, values: NDArray[Any]) -> str:
        feature, branches = conditions.features[node], conditions.get_branches(node, MAX_EMPTY_BRANCHES)
        schema, is_missing = self._model.schema, bool(np.isnan(values[feature]))
        source = int(schema.column_indices[feature])
        name, column = format_name(self.feature_names[source]), schema.columns[source]
        unmarked = [branch._replace(takes_missing=False, takes_other=False) for branch in branches]
        index = [branch.child for branch in branches].index(child)
        test = format_split(unmarked, schema.features[feature], None, MAX_SHOWN_CATEGORIES)[index]
        text = f"{format_name(self._model.feature_names[feature])} {test}"
        if not is_missing:
            if column.kind != "category" or (source == feature and branches[0].relation != "in"):
                return text
            equality = f"{name} = {format_name(column.levels[int(values[source])])}"
            return equality if source == feature else f"{equality}, so {text}"
        prefix = f"{name} is missing" + " or unseen" * (column.kind == "category")
        if conditions.is_fractional(node):
            return f"{prefix}: its branches are blended, and this path takes {text}"
        return prefix if branches[index].is_missing_only else f"{prefix}, and goes with {text}"

    def to_frame(self, library: str = "pandas") -> Any:
        """Return the contributions as a data frame, for the class that the text shows.

        That class is `probability_of`, or else each row's predicted class.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            It must be installed.

        Returns
        -------
        frame
            A row per row of X and feature that the model tests, the largest contribution first. The columns
            are `row`, `feature`, `value` (as text, or null), `contribution`, `baseline`, and a regressor's
            `prediction` or a classifier's `class` and `probability`.
        """
        rows, schema = np.arange(len(self)), self._model.schema
        predictions, outputs, contributions = self._select_outputs(rows, self._use_compiled)
        tested = np.concatenate([tree.feature[tree.feature != LEAF] for tree in self._model.trees])
        features = np.unique(schema.column_indices[np.unique(tested)])
        texts = np.empty((len(rows), len(features)), object)
        for position, feature in enumerate(features.tolist()):
            texts[:, position] = self._row_values.format_values(feature, rows)
        positions = np.argsort(-np.abs(contributions[:, features]), axis=1, kind="stable").ravel()
        rows = rows.repeat(len(features))
        features, outputs = features[positions], outputs[rows]
        columns = {
            "row": rows,
            "feature": np.array(list(map(str, self.feature_names)), object)[features].tolist(),
            "value": texts[rows, positions].tolist(),
            "contribution": contributions[rows, features],
            "baseline": self._baselines[outputs],
        }
        if self.class_names is not None:
            columns["class"] = list(map(self.class_names.__getitem__, outputs.tolist()))
        columns["prediction" if self.class_names is None else "probability"] = predictions[rows, outputs]
        return create_frame(columns, library)

    def _select_outputs(self, rows: NDArray[Any], use_compiled: bool) -> tuple[NDArray[Any], ...]:
        """Return the predictions of `rows`, the output explained in each, and its (rows, features) terms."""
        predictor = PredictorCache(self._model.trees).get_predictor(use_compiled)
        predictions = predictor.predict_mean(self._values[rows], ThreadPool(1))
        if self._output is not None:
            return predictions, np.full(len(rows), self._output), self.contributions[rows]
        outputs = predictions.argmax(axis=1)
        return predictions, outputs, self.contributions[rows, :, outputs]

    def __repr__(self) -> str:
        rows = np.arange(min(len(self), MAX_SHOWN_ROWS))
        texts = list(map(self._format_row, rows.tolist(), *self._select_outputs(rows, use_compiled=False)))
        n_hidden = len(self) - len(texts)
        return "\n\n".join(texts + [f"... {n_hidden:,} more rows"] * bool(n_hidden))

    def _format_row(
        self, row: int, prediction: NDArray[Any], output: int, contributions: NDArray[Any]
    ) -> str:
        trees, names, value = self._model.trees, self.class_names, prediction[output]
        digits = choose_digits(trees[0].value) if names is None else 4
        if names is None:
            lines = [f"row {row}: {value:.{digits}g}"]
        elif (best := int(prediction.argmax())) == output:
            lines = [f"row {row}: {format_name(names[best])}, with probability {value:.4g}"]
        else:
            name, predicted = format_name(names[output]), format_name(names[best])
            lines = [f"row {row}: {name} has probability {value:.4g}; the prediction is {predicted}"]
        if len(trees) == 1:
            lines += [f"  {'and' if i else 'because'} {step}" for i, step in enumerate(self.path(row))]
        order = np.argsort(-np.abs(contributions), kind="stable")[: np.count_nonzero(contributions)]
        shown, hidden = np.split(order, [MAX_SHOWN_FEATURES])
        terms = [(f"{self._baselines[output]:.{digits}g}", "baseline")]
        for feature in shown.tolist():
            (text,) = self._row_values.format_values(feature, np.array([row]), is_rounded=True)
            description = format_name(self.feature_names[feature]) + (f" = {text}" if text else " is missing")
            terms.append((f"{contributions[feature]:+.4g}", description))
        if len(hidden):
            terms.append((f"{contributions[hidden].sum():+.4g}", f"{len(hidden)} more"))
        width = max(len(number) for number, _ in terms)
        return "\n".join(lines + [f"  {number:>{width}}  {name}" for number, name in terms])
