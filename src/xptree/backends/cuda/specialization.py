"""The compile-time constants of the kernels. The transpiler replaces these placeholder values by name."""

from typing import Annotated, Any

import numpy as np

from xptree.backends.cuda.compiler.types import Pointer
from xptree.kernels.criteria import CRITERIA
from xptree.kernels.types import GrowthParameters, TrainingData

REGRESSION = False
MULTICLASS = False
"""Whether there are more than two classes."""
WEIGHTED = False
"""Whether entries have fractional weights."""
RANDOM = False
"""Whether the splitter is ``"random"``."""
LOGARITHMIC = False

SumType: Any = np.int64
"""The type of summed weights: uint32 for unweighted classes, where shared-memory atomics are native."""
SortKeyType: Any = np.uint64
"""The type that holds a code above the index of an entry in a small node."""

Sum = Annotated[Any, "SumType"]
SumArray = Annotated[Any, Pointer("SumType")]

SMALL_NODE_BITS = 8
MAX_SMALL_NODE_SIZE = 1 << SMALL_NODE_BITS
"""A node of at most this many entries is sorted by one warp, without a histogram."""


def choose_constants(
    criterion: str, is_multiclass: bool, is_weighted: bool, is_random: bool, has_wide_codes: bool
) -> dict[str, Any]:
    flags = CRITERIA[criterion]
    return flags | {
        "MULTICLASS": is_multiclass,
        "WEIGHTED": is_weighted,
        "RANDOM": is_random,
        "SumType": np.int64 if is_weighted or flags["REGRESSION"] else np.uint32,
        "SortKeyType": np.uint64 if has_wide_codes else np.uint32,
    }


def get_missing_code(data: TrainingData) -> int:
    """Return the code of a missing value, which is above every rank and every category."""
    return max(int(data.values.shape[0]), int(data.n_categories.max()))


def specialize_fit(data: TrainingData, params: GrowthParameters) -> dict[str, Any]:
    has_wide_codes = get_missing_code(data) + 1 >= 1 << (32 - SMALL_NODE_BITS)
    return choose_constants(
        params.criterion, params.n_classes > 2, data.weighted, params.random_splitter, has_wide_codes
    )
