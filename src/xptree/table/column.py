"""The fitted description of one column."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from xptree.table.categories import CategoryIndex, to_python_time

Kind = Literal["number", "boolean", "integer", "datetime", "date", "duration", "time", "category"]
CategoryType = Literal["number", "text", "datetime", "other"]
PARSED_REASON_SUFFIX = " written as text"
"""Ends the `reason` of a column that was parsed from text. Model files have no other record of that."""
_get_eq_fields = attrgetter("name", "kind", "levels", "ordered", "zone", "empty", "is_used", "close_splits")


@dataclass(frozen=True, eq=False)
class Column:
    """The name and kind of a column. Equality ignores `reason` and `level_type`."""

    name: str
    kind: Kind
    reason: str
    """Why `kind` was inferred."""
    levels: tuple[Any, ...] = ()
    """The categories, indexed by code."""
    ordered: bool = False
    """The categories are split by a threshold on their codes."""
    cuts: NDArray[Any] | None = None
    """The sorted thresholds of a time or large-integer column: int64, uint64, datetime64 or timedelta64."""
    zone: str | None = None
    """The time zone of the training datetimes. `cuts` is in UTC."""
    empty: bool = False
    """All training values were missing, so prediction accepts any value."""
    level_type: CategoryType | None = None
    """The type of the categories. None for other kinds, and in models of format 1."""
    is_used: bool = True
    """If False, no split tests the column: `levels` and `cuts` are empty, and a frame may omit it."""
    close_splits: tuple[tuple[float, float, float], ...] = ()
    """The sorted (threshold, lower, upper) of the splits whose adjacent values may be equal in float32."""

    @property
    def is_numeric(self) -> bool:
        """Whether the matrix holds the values themselves, without an encoding."""
        return self.kind in ("number", "boolean")

    @property
    def is_unordered(self) -> bool:
        return self.kind == "category" and not self.ordered

    @property
    def is_parsed(self) -> bool:
        return self.reason.endswith(PARSED_REASON_SUFFIX)

    @cached_property
    def without_split_data(self) -> "Column":
        """A copy without the data that only splits need. The trees of a forest share it."""
        cuts = None if self.cuts is None else np.empty(0, self.cuts.dtype)
        return replace(self, levels=(), cuts=cuts, close_splits=(), is_used=False)

    @cached_property
    def category_index(self) -> CategoryIndex:
        return CategoryIndex(self.levels)

    def threshold_value(self, threshold: float) -> Any:
        """Convert a tree's `threshold` to the type of the column; ``x <= value`` takes the first branch.

        An ordered category gives the last category of the first branch. An infinite threshold stays a float.
        """
        if math.isinf(threshold) or self.is_numeric:
            return float(threshold)
        if self.cuts is None:
            return self.levels[math.floor(threshold)]
        value = self.cuts[int(threshold)]
        if self.kind == "time":
            return to_python_time(value, is_time_of_day=True)
        return int(value) if self.kind == "integer" else value

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Column):
            return NotImplemented
        if _get_eq_fields(self) != _get_eq_fields(other):
            return False
        if self.cuts is None or other.cuts is None:
            return self.cuts is other.cuts
        return np.array_equal(self.cuts, other.cuts)

    def __hash__(self) -> int:
        return hash((self.name, self.kind))
