"""The intersection of a path's conditions on one feature."""

import math
from bisect import bisect
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import Condition
from xptree.export.formatting import format_categories, format_name, format_threshold
from xptree.table import Column, Schema
from xptree.table.category_scores import CategoryScores

Missing = Literal["no", "blended", "yes"]
_STRICTEST_FIRST = get_args(Missing)
MAX_SCORED_EXAMPLES = 5


class ScoredCategories(NamedTuple):
    """The categories that have a score, in its ascending order."""

    categories: tuple[Any, ...]
    scores: tuple[float, ...]

    @classmethod
    def from_scores(cls, scores: CategoryScores, schema: Schema) -> "ScoredCategories":
        order = np.argsort(scores.values, stable=True)[: np.count_nonzero(~np.isnan(scores.values))]
        categories = map(schema.columns[scores.column_index].levels.__getitem__, order.tolist())
        return cls(tuple(categories), tuple(scores.values[order].tolist()))


class FeatureCondition(NamedTuple):
    """Matches ``above < value <= up_to`` and ``value in levels``. None disables a test."""

    name: Any
    feature: int
    column: Column
    above: Any = None
    up_to: Any = None
    levels: tuple[Any, ...] | None = None
    """Empty if only missing values match."""
    missing: Missing = "yes"
    """Whether missing values and unseen categories match; ``"blended"`` means fractionally."""
    low: float | None = None
    high: float = math.inf
    """`above` and `up_to` as encoded values."""
    scored: ScoredCategories | None = None
    """Set if the feature is the score of a high-cardinality column."""
    had_missing: bool = True
    """The column had missing training values. Otherwise the text omits them, but they match as usual."""

    @property
    def categories(self) -> tuple[Any, ...] | None:
        """The categories that match: `levels`, or those whose score is in the range, by ascending score."""
        if self.scored is None or self.levels is not None:
            return self.levels
        categories, scores = self.scored
        return categories[0 if self.low is None else bisect(scores, self.low) : bisect(scores, self.high)]

    def intersect(
        self, condition: Condition, threshold: float, categories: tuple[Any, ...], is_fractional: bool
    ) -> Self:
        """Add a branch's `condition`, which matches `categories` if it is categorical."""
        missing: Missing = "yes" if condition.takes_missing else "blended" if is_fractional else "no"
        merged = self._replace(missing=min(self.missing, missing, key=_STRICTEST_FIRST.index))
        if condition.relation == "in":
            allowed = frozenset(categories if self.levels is None else self.levels)
            return merged._replace(levels=tuple(filter(allowed.__contains__, categories)))
        if condition.relation == "<=" and threshold < self.high:
            return merged._replace(up_to=condition.operand, high=threshold)
        if condition.relation == ">" and (self.low is None or threshold > self.low):
            return merged._replace(above=condition.operand, low=threshold)
        return merged

    def match_values(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return the mask of the encoded `values` that match, fully or fractionally."""
        values = values.astype(np.float64, copy=False)
        mask = values <= self.high
        if self.low is not None:
            mask &= values > self.low
        if self.levels is not None and self.column.kind == "category":
            codes = self.column.category_index.codes_by_value
            mask &= np.isin(values, [codes[category] for category in self.levels])
        elif self.levels is not None:
            mask &= np.isin(values, self.levels)
        return mask if self.missing == "no" else mask | np.isnan(values)

    def __str__(self) -> str:
        name, column = format_name(self.name), self.column
        if self.levels == ():
            return f"{name} is missing"
        if self.levels is not None and len(self.levels) == 1:
            text = f"{name} = {format_name(self.levels[0])}"
        elif self.levels is not None:
            text = f"{name} in {format_categories(self.levels)}"
        elif self.up_to is not None:
            prefix = "" if self.above is None else f"{format_threshold(self.above, column)} < "
            text = f"{prefix}{name} <= {format_threshold(self.up_to, column)}"
        elif self.above is not None:
            text = f"{name} > {format_threshold(self.above, column)}"
        else:
            return f"{name} is not missing"
        if self.scored is not None:
            text += " " + format_categories(self.categories or (), MAX_SCORED_EXAMPLES)
        return text + " (or missing)" * (self.missing == "yes" and self.had_missing)
