"""Absolute error has no additive statistics, so the gain of each prefix of a feature's order is tabulated."""

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs


def tabulate_gains(batch: NodeBatch, pairs: NodeFeaturePairs, keys: Array, bits: int) -> tuple[Array, Array]:
    """Return ``gains, offsets``: the split with ``r`` left rows has ``gains[offsets[pair] + r - 1]``.

    `keys` are the (width, entries) sort keys, of `bits` bits.
    """
    xp, ops = batch.xp, batch.ops
    pair = ops.flatten(batch.compute_pair_indices(pairs))
    order = ops.argsort_keys(pair << bits | ops.flatten(keys), bits + pairs.size.bit_length())
    size = pair.shape[0]
    entry, node, boundary = order % keys.shape[1], pair % batch.n_nodes, ops.arange(size) + 1
    offsets, gain = ops.compute_offsets(xp.take(batch.frontier.sizes, pairs.node)), 0.0
    start = xp.concat([xp.take(offsets, pair), boundary])
    stop = xp.concat([boundary, xp.take(offsets, pair + 1)])
    ranges = entry, xp.concat([node, node]), start, stop
    for output, scale in zip(batch.outputs or [batch], batch.output_scales, strict=True):
        loss, median = output.compute_absolute_losses(output.nodes, *ranges)
        decrease = xp.take(output.statistics.impurity, node) - (loss[:size] + loss[size:])
        gain = gain + decrease * xp.take(scale, node)
    if batch.data.directions is not None:
        # As in a node's value, the median is the mean of the lower and upper medians.
        median = (median + output.compute_absolute_losses(output.nodes, *ranges, upper_median=True)[1]) * 0.5
        gain = xp.where(batch.is_monotonic(pairs, pair, median[:size], median[size:]), gain, -np.inf)
    return gain, offsets
