"""Weighted medians of many ranges of one sequence, by descending a wavelet matrix bit by bit."""

from typing import NamedTuple

from xptree.array_ops import Array, ArrayOps


class TargetRanks(NamedTuple):
    rank: Array
    """Per entry, among its node's distinct targets."""
    bits: int
    targets: Array
    """The distinct targets of each node, starting at its element of `offsets`."""
    offsets: Array


def rank_targets(ops: ArrayOps, node: Array, target: Array, sizes: Array) -> TargetRanks:
    """`node` is ascending, and `sizes` are the nodes' entry counts."""
    xp, by_target, n_nodes = ops.xp, ops.xp.argsort(target), sizes.shape[0]
    order = xp.take(by_target, ops.argsort_keys(xp.take(node, by_target), n_nodes.bit_length()))
    ascending = xp.take(target, order)
    is_new = ops.mark_changes(ascending) | ops.mark_changes(node)
    global_rank, distinct = xp.cumulative_sum(ops.as_int64(is_new)) - 1, ops.nonzero(is_new)
    offsets = ops.as_int64(xp.searchsorted(xp.take(node, distinct), ops.arange(n_nodes)))
    rank = ops.scatter_add(order, global_rank - xp.take(offsets, node), node.shape[0])
    return TargetRanks(rank, (int(xp.max(sizes)) - 1).bit_length(), xp.take(ascending, distinct), offsets)


def find_medians(
    ops: ArrayOps, rank: Array, bits: int, terms: Array, start: Array, stop: Array, upper_median: bool
) -> tuple[Array, ...]:
    """Return per range: the median's rank, the two sums of the (2, n) `terms`, and their sums up to it.

    The median is the first rank where ``terms[0]`` reaches half its sum, or with `upper_median` exceeds it.
    """
    xp, indices = ops.xp, ops.arange(rank.shape[0])

    def sum_ranges(values: Array) -> Array:
        running = xp.cumulative_sum(values, axis=1, include_initial=True)
        return xp.take(running, stop, axis=1) - xp.take(running, start, axis=1)

    total, median = sum_ranges(terms), xp.zeros_like(start)
    # An empty range cannot exceed half its weight, and stays at rank 0.
    below, required = xp.zeros_like(total), total[0, :] + ops.as_int64(total[0, :] > 0) * int(upper_median)
    for bit in range(bits - 1, -1, -1):
        is_low = 1 - (rank >> bit & 1)
        low = sum_ranges(terms * is_low)
        is_higher = 2 * (below[0, :] + low[0, :]) < required
        below, median = below + low * ops.as_int64(is_higher), median * 2 + ops.as_int64(is_higher)
        n_low = xp.cumulative_sum(is_low, include_initial=True)
        start, stop = (
            xp.where(is_higher, n_low[-1] + end - xp.take(n_low, end), xp.take(n_low, end))
            for end in (start, stop)
        )
        destination = xp.where(is_low == 1, n_low[:-1], n_low[-1] + indices - n_low[:-1])
        order = ops.scatter_add(destination, indices, indices.shape[0])
        rank, terms = xp.take(rank, order), xp.take(terms, order, axis=1)
    return median, *xp.unstack(total), *xp.unstack(below + sum_ranges(terms))
