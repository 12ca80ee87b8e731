"""Bootstrap draws, as a count for each row that was drawn."""

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.kernels.formulas import bind_formulas


def count_draws(ops: ArrayOps, seed: int, draw_count: int, row_count: int) -> Array:
    """Return how often the bootstrap of `seed` draws each of `row_count` rows."""
    formulas = bind_formulas(ops.xp, "gini")
    rows = formulas.draw_bootstrap_row(ops.full(1, seed), ops.arange(draw_count), row_count)
    return ops.scatter_add(rows, None, row_count)


def draw_counts(
    ops: ArrayOps, seeds: NDArray[np.int64], draw_count: int, row_count: int
) -> list[tuple[Array, Array]]:
    """Return, per seed, the int32 rows that its bootstrap draws and their counts."""
    xp, samples = ops.xp, []
    for seed in seeds.tolist():
        counts = count_draws(ops, seed, draw_count, row_count)
        rows = ops.nonzero(counts > 0)
        samples.append((xp.astype(rows, xp.int32), xp.astype(ops.take(counts, rows), xp.int32)))
    return samples
