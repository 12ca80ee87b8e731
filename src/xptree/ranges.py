"""Index arithmetic for ragged arrays, such as the children or categories of many nodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def expand_ranges(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.int64]:
    """Concatenate ``range(start, start + size)`` over all pairs."""
    indices = np.repeat(starts - np.cumsum(sizes, dtype=np.int64) + sizes, sizes)
    indices += np.arange(len(indices))
    return indices


def compute_offsets(sizes: NDArray[Any] | list[int]) -> NDArray[np.int64]:
    """Return the start of each consecutive range, and the end of the last."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets
