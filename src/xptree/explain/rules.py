"""A tree as if-then rules, one per leaf."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.dispatch import PredictorCache
from xptree.explain.feature_condition import FeatureCondition, ScoredCategories
from xptree.export.conditions import Condition, Conditions
from xptree.export.export_model import ExportModel, create_export_model
from xptree.export.formatting import choose_digits, format_name
from xptree.export.report import create_frame
from xptree.table import Column, to_host
from xptree.threads import ThreadPool
from xptree.tree import LEAF

MISSING_NOTE = "A missing value that no rule takes blends the rules on its column, by their training weight."


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """The conditions and the prediction of one leaf."""

    leaf: int
    """The node index, as ``apply`` returns it."""
    conditions: tuple[FeatureCondition, ...]
    """One per feature on the path."""
    prediction: Any
    support: float
    """The leaf's training weight, including sample and class weights."""
    confidence: float | None
    """The predicted class's fraction of `support`; None for a regressor."""
    row_count: int
    """The distinct training rows that reached the leaf, fully or fractionally."""
    is_weighted: bool
    """Whether any row of the tree has a weight other than 1."""
    _model: ExportModel
    _digits: int

    def select(self, X: Any) -> NDArray[np.bool_]:
        """Return the mask of the rows that ``apply`` assigns to this leaf.

        A row that ID3 or C4.5 routes fractionally belongs to the rule with its largest fraction.

        Parameters
        ----------
        X : array, frame or list of rows
            The rows to test.

        Returns
        -------
        bool ndarray of shape (rows,)
        """
        values = to_host(self._model.schema.read(X))
        mask, is_fractional = np.ones(len(values), bool), np.zeros(len(values), bool)
        for condition in self.conditions:
            mask &= condition.match_values(values[:, condition.feature])
            if condition.missing == "blended":
                is_fractional |= np.isnan(values[:, condition.feature])
        if (rows := np.flatnonzero(mask & is_fractional)).size:
            predictor = PredictorCache(self._model.trees).get_predictor(use_compiled=False)
            mask[rows] = predictor.find_leaves(values[rows], ThreadPool(1))[:, 0] == self.leaf
        return mask

    @property
    def premise(self) -> str:
        """The conditions as text."""
        return " and ".join(map(str, self.conditions)) or "true"

    def __repr__(self) -> str:
        prefix = "weighted " * self.is_weighted
        details = f"{prefix}support {self.support:.{6 if self.support % 1 else 10}g}"
        if self.is_weighted:
            details = f"{self.row_count} row{'s' * (self.row_count != 1)}, {details}"
        if self.confidence is None:
            return f"if {self.premise} then {self.prediction:.{self._digits}g} ({details})"
        details += f", {prefix}confidence {self.confidence:.3f}"
        return f"if {self.premise} then {format_name(self.prediction)} ({details})"


class Rules(tuple[Rule, ...]):
    """A tree's rules in depth-first order. It prints as if-then lines."""

    def to_frame(self, library: str = "pandas") -> Any:
        """Return the rules as a data frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            It must be installed.

        Returns
        -------
        frame
            A row per rule.
        """
        names = ["leaf", "premise", "prediction", "support"]
        names += ["confidence"] * (self[0].confidence is not None)
        names += ["row_count", "is_weighted"] * self[0].is_weighted
        return create_frame({name: [getattr(rule, name) for rule in self] for name in names}, library)

    def __repr__(self) -> str:
        conditions = (condition for rule in self for condition in rule.conditions)
        is_fractional = any(
            condition.missing == "blended" and condition.had_missing for condition in conditions
        )
        return "\n".join([*map(repr, self), *[MISSING_NOTE] * is_fractional])


def export_rules(
    model: Any, *, feature_names: Iterable[Any] | None = None, class_names: Iterable[Any] | None = None
) -> Rules:
    """Return a fitted tree as a rule per leaf, with the conditions on each feature merged into one.

    Thresholds are exact and category lists are complete. On a column that had missing values in training,
    ``(or missing)`` marks a condition that matches them and unseen categories; a condition's `missing` and
    a rule's `select` cover every column. A range of ``score(column)`` prints its first few categories; the
    condition's `categories` has them all.

    Parameters
    ----------
    model : estimator
        A fitted decision tree.
    feature_names : list, default=None
        As in `export_text`.
    class_names : list, default=None
        As in `export_text`.

    Returns
    -------
    Rules
        A tuple that prints as if-then lines, and has ``to_frame()``. Each rule has `leaf`, `conditions`,
        `premise`, `prediction`, `support`, `confidence`, `row_count`, `is_weighted` and ``select(X)``.

    Examples
    --------
    >>> from xptree import DecisionTreeClassifier, export_rules
    >>> model = DecisionTreeClassifier().fit([[1], [2], [3], [4], [5]], ["low", "ok", "ok", "high", "high"])
    >>> export_rules(model, feature_names=["dose"])
    if dose <= 1.5 then low (support 1, confidence 1.000)
    if 1.5 < dose <= 3.5 then ok (support 2, confidence 1.000)
    if dose > 3.5 then high (support 2, confidence 1.000)
    """
    fitted = create_export_model(model, feature_names, class_names)
    tree = fitted.tree
    confidences = [None] * tree.node_count if fitted.classes is None else tree.value.max(axis=1).tolist()
    fields = fitted.predict_nodes(), tree.weight.tolist(), confidences, tree.n_rows.tolist()
    nodes = list(zip(*fields, strict=True))
    shared = tree.is_weighted, fitted, choose_digits(tree.value)
    return Rules(Rule(leaf, conditions, *nodes[leaf], *shared) for leaf, conditions in _merge_paths(fitted))


def _merge_paths(model: ExportModel) -> Iterator[tuple[int, tuple[FeatureCondition, ...]]]:
    """Yield each leaf with the merged conditions of its path."""
    conditions, thresholds = Conditions(model.tree, model.schema), model.tree.threshold.tolist()
    stack: list[tuple[int, dict[int, FeatureCondition]]] = [(0, {})]
    scored = {
        feature: ScoredCategories.from_scores(scores, model.schema)
        for feature, scores in enumerate(model.schema.scores, len(model.schema.columns))
    }
    while stack:
        node, path = stack.pop()
        if (feature := conditions.features[node]) == LEAF:
            yield node, tuple(path.values())
            continue
        column, branches = model.schema.features[feature], conditions.get_branches(node, max_empty=0)
        previous = path.get(feature) or FeatureCondition(
            model.feature_names[feature],
            feature,
            column,
            scored=scored.get(feature),
            had_missing=bool(model.schema.had_missing[feature]),
        )
        for branch in reversed(branches):
            categories = _list_categories(branch, branches, column)
            merged = previous.intersect(branch, thresholds[node], categories, conditions.is_fractional(node))
            stack.append((branch.child, path | {feature: merged}))


def _list_categories(branch: Condition, branches: list[Condition], column: Column) -> tuple[Any, ...]:
    """Return all fitted categories that take `branch`."""
    if not branch.takes_other:
        return branch.operand if branch.relation == "in" else ()
    excluded = {category for other in branches if other is not branch for category in other.operand}
    return tuple(category for category in column.levels if category not in excluded)
