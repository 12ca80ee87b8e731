"""A `FittedModel` with display names, and validation of the arguments that exports share."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xptree.growth.target_components import MAX_COMPONENTS
from xptree.table import Schema
from xptree.table.categories import to_python_time
from xptree.tree import Tree
from xptree.tree.fitted_model import FittedModel, SupportsFittedModel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExportModel(FittedModel):
    feature_names: list[Any]
    """An element for each of `Schema.features`."""
    class_names: list[Any] | None
    """None for a regressor."""

    @property
    def tree(self) -> Tree:
        """The only tree, or a forest's first."""
        return self.trees[0]

    @property
    def column_names(self) -> list[Any]:
        return self.feature_names[: len(self.schema.columns)]

    def find_class(self, probability_of: Any) -> int:
        """Return the index of a label or, failing that, of an element of `class_names`."""
        if self.class_names is None:
            raise ValueError(f"probability_of={probability_of!r} is not a class: the model is a regressor.")
        for labels in list(map(to_python_scalar, self.classes)), self.class_names:
            if probability_of in labels:
                return labels.index(probability_of)
        raise ValueError(f"probability_of={probability_of!r} is not a class: the classes are {labels[:20]}.")

    def predict_nodes(self, labels: list[Any] | None = None) -> list[Any]:
        """Return each node's mean, or its element of `labels`, which defaults to `class_names`."""
        if self.class_names is None:
            return list(self.tree.value[:, 0].tolist())
        labels = labels or self.class_names
        return [labels[code] for code in self.tree.value.argmax(axis=1).tolist()]


def create_export_model(
    estimator: Any,
    feature_names: Any = None,
    class_names: Any = None,
    allow_forest: bool = False,
    allow_multi_output: bool = False,
) -> ExportModel:
    """Validate and convert `estimator`. As in scikit-learn, a regressor ignores `class_names`."""
    check_is_fitted(estimator)
    name = type(estimator).__name__
    if not isinstance(estimator, SupportsFittedModel):
        expected = "a tree or forest" if allow_forest else "a single decision tree"
        raise TypeError(f"Expected {expected} fitted by xptree, got {name}.")
    model = estimator.__fitted_model__()
    if model.is_forest and not allow_forest:
        raise TypeError(f"Expected a single decision tree, got {name}. Pass one of its estimators_.")
    if model.n_outputs > 1 and not allow_multi_output:
        raise ValueError(
            f"This {name} has {model.n_outputs} outputs, but explanations, and exports other than "
            "to_treelite, support only one. Fit a model per output."
        )
    column_names = resolve_column_names(model.schema, feature_names)
    labels = None if model.classes is None else _resolve_names("class_names", class_names, model.classes)
    names = column_names + format_score_names(model, column_names, labels)
    return ExportModel(**vars(model), feature_names=names, class_names=labels)


def resolve_column_names(schema: Schema, feature_names: Any) -> list[Any]:
    defaults = [column.name if schema.named else f"feature_{i}" for i, column in enumerate(schema.columns)]
    return _resolve_names("feature_names", feature_names, defaults)


def format_score_names(model: FittedModel, column_names: list[Any], class_names: Any) -> list[str]:
    """Return ``score(column)`` for each of `Schema.scores`, with its class or component among several."""
    names, class_count = [], len(class_names) if class_names is not None and model.n_outputs == 1 else 0
    for scores in model.schema.scores:
        arguments = [column_names[scores.column_index]]
        if max(2, scores.component) < class_count <= MAX_COMPONENTS:
            arguments.append(class_names[scores.component])
        elif class_count > 2 or model.n_outputs > 1:
            arguments.append(f"#{scores.component}")
        names.append(f"score({', '.join(map(str, arguments))})")
    return names


def check_integer(parameter: str, value: Any, minimum: int = 0, optional: bool = True) -> None:
    if not ((optional and value is None) or (isinstance(value, Integral) and int(value) >= minimum)):
        expected = f"an integer of at least {minimum}" + " or None" * optional
        raise ValueError(f"{parameter} must be {expected}, got {value!r}.")


def _resolve_names(parameter: str, given: Any, defaults: Any) -> list[Any]:
    if given is not None and (isinstance(given, str) or not isinstance(given, Iterable)):
        raise TypeError(f"{parameter} must be a list of names or None, got {given!r}.")
    names = [to_python_scalar(name) for name in (defaults if given is None else given)]
    if len(names) != len(defaults):
        raise ValueError(f"{parameter} must contain {len(defaults)} elements, got {len(names)}.")
    return names


def to_python_scalar(label: Any) -> Any:
    """Convert a NumPy scalar to a built-in type, if that is lossless."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        return to_python_time(label)
    return label.item() if isinstance(label, np.generic) else label
