"""Bootstrap samples. They are not stored, but redrawn from each tree's seed."""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.backends.array_api.bootstrap import count_draws
from xptree.kernels.rng import draw_bootstrap_row
from xptree.table import to_host

CHECKED_ROWS = 256


def compute_target_checksum(target: Array) -> int:
    """Return the CRC-32 of the targets of up to `CHECKED_ROWS` evenly spaced rows."""
    step = -(-target.shape[0] // CHECKED_ROWS)
    return zlib.crc32(to_host(target[::step, ...]).astype("<f8").tobytes())


class Bagging(NamedTuple):
    """The bootstrap state of the trees from one call of `fit`."""

    keys: NDArray[np.int64]
    """The seed of each tree."""
    n_rows: int
    candidates: NDArray[np.int32] | None
    """The rows with positive weight, which are drawn uniformly; None for all rows."""
    n_draws: int | None
    """None without a bootstrap."""
    target_checksum: int | None = None
    """The `compute_target_checksum` of the fit. None without a bootstrap, and in models of format 1."""
    weights: NDArray[np.float64] | None = None
    """Each row's sample weight, if the fit had any and out-of-fold category scores depend on them."""

    def draw_rows(self, tree_index: int) -> NDArray[np.int32]:
        """Return the tree's rows in drawing order, with repeats."""
        row_count = self.n_rows if self.candidates is None else len(self.candidates)
        drawn = np.arange(self.n_draws or row_count)
        if self.n_draws:
            drawn = draw_bootstrap_row(self.keys[tree_index : tree_index + 1], drawn, row_count)
        return drawn.astype(np.int32) if self.candidates is None else self.candidates[drawn]

    def draw_oob_rows(self, tree_index: int, ops: ArrayOps = HOST_OPS) -> Array:
        row_count = self.n_rows if self.candidates is None else len(self.candidates)
        counts = count_draws(ops, int(self.keys[tree_index]), self.n_draws or row_count, row_count)
        if self.candidates is not None:
            counts = ops.scatter_add(ops.as_int64(ops.to_device(self.candidates)), counts, self.n_rows)
        return ops.nonzero(counts == 0)
