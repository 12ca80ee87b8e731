"""Drawing bootstrap samples."""

from xptree.backends.numba.intrinsics.pointers import as_int32s, as_int64s, make_stack_allocator
from xptree.backends.numba.intrinsics.simd_ops import get_lane_indices, store
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.kernels.rng import draw_bootstrap_row

CHUNK_DRAWS = 256
allocate_draws = make_stack_allocator(CHUNK_DRAWS)


def count_draws(rows: int, counts: int, seeds: int, n_seeds: int, n_draws: int, n_rows: int) -> int:
    """Append each seed's drawn rows and their counts, and overwrite the seed with the end of its rows."""
    ends, draws, end = as_int64s(seeds), allocate_draws(), 0
    for sample in range(n_seeds):
        seed, sample_rows, sample_counts = ends[sample], as_int32s(rows) + end, as_int32s(counts) + end
        for row in range(n_rows):
            sample_counts[row] = 0
        for start in range(0, n_draws, CHUNK_DRAWS):
            for i in range(0, CHUNK_DRAWS, LANES):
                store(draws + i, draw_bootstrap_row(seed, get_lane_indices() + (start + i), n_rows))
            for i in range(min(CHUNK_DRAWS, n_draws - start)):
                sample_counts[draws[i]] += 1
        n_drawn = 0
        for row in range(n_rows):
            count = sample_counts[row]
            sample_rows[n_drawn], sample_counts[n_drawn] = row, count
            n_drawn += count > 0
        ends[sample] = end = end + n_drawn
    return end
