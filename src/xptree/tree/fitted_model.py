"""The view of a fitted estimator that exports, explanations and storage read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from xptree.table import Schema
from xptree.tree.model import Tree


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    estimator_name: str
    trees: Sequence[Tree]
    schema: Schema
    classes: Any = None
    """`classes_`, or None for a regressor."""
    n_outputs: int = 1
    criterion: str = "entropy"
    """The measure in `Tree.impurity`."""
    max_features: int = 0
    is_forest: bool = False
    bootstrap: bool = False
    random_splitter: bool = False
    multiway: bool = False
    """Categorical splits have a branch per category, which a binary split does not reveal."""
    value_thresholds: bool = False
    """Thresholds are training values, as in C4.5, instead of midpoints."""


@runtime_checkable
class SupportsFittedModel(Protocol):
    def __fitted_model__(self) -> FittedModel: ...
