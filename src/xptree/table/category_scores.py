"""The numeric scores that order the categories of a high-cardinality column."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops

SCORE_UNIT = 10_000
"""The score of a category whose mean is one standard deviation above the target's mean."""


@dataclass(frozen=True, eq=False)
class CategoryScores:
    """A derived feature: each category's shrunk target mean. Trees split it by a threshold."""

    column_index: int
    component: int
    """The class or output that was averaged; see `growth.target_components`."""
    shrinkage: float
    """The number of rows at the overall mean that each category's mean includes."""
    values: NDArray[np.float32]
    """Integers, by category code; NaN for a category without training rows. Empty for an unused column."""

    def look_up(self, codes: NDArray[Any]) -> NDArray[np.float32]:
        """Return the score of each category code in the floats `codes`, or NaN."""
        return np.asarray(self.padded_values[fill_missing_codes(codes, len(self.values))])

    def get_score(self, code: float) -> float:
        """Like `look_up` for one code, but faster."""
        return code if code != code else self.values.item(int(code))

    @cached_property
    def padded_values(self) -> NDArray[np.float32]:
        """`values`, followed by NaN for a missing category."""
        return np.append(self.values, np.float32(np.nan))

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.column_index, self.component, self.shrinkage, self.values.tobytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return CategoryScores, (self.column_index, self.component, self.shrinkage, self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CategoryScores) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def fill_missing_codes(codes: Array, category_count: int) -> Array:
    """Return the float category `codes` as int64, with `category_count` for NaN."""
    ops = get_array_ops(codes)
    return ops.as_int64(ops.xp.where(ops.xp.isnan(codes), float(category_count), codes))
