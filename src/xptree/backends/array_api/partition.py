"""Assigning entries to children. With `fractional_missing`, one with a missing value enters every child."""

from collections.abc import Iterator

from xptree.array_ops import Array
from xptree.backends.array_api.node_statistics import SampleStatistics
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import Entries
from xptree.tree import ALL_BRANCHES


def partition_entries(
    samples: SampleStatistics, nodes: Nodes, branches: Array, max_entries: int
) -> Iterator[tuple[Entries, Array]]:
    """See `Kernels.partition_entries`."""
    is_binary = not (samples.params.multiway or samples.params.fractional_missing)
    return (_partition_binary if is_binary else _partition_multiway)(samples, nodes, branches, max_entries)


def _partition_binary(
    samples: SampleStatistics, nodes: Nodes, branches: Array, max_entries: int
) -> Iterator[tuple[Entries, Array]]:
    """With all left entries before all right ones, each child's are a range, and nothing needs sorting."""
    ops, xp, entries, offsets = samples.ops, samples.xp, samples.frontier.entries, samples.offsets
    is_right = branches > 0
    order = xp.concat([ops.nonzero(~is_right), ops.nonzero(is_right)])
    right_offsets = ops.take(ops.compute_offsets(is_right), offsets)
    ends = xp.stack([offsets - right_offsets, right_offsets + (offsets[-1] - right_offsets[-1])], axis=1)
    parents = ops.nonzero(nodes.records["n_children"] > 0)
    starts, stops = (ops.flatten(ops.take(ends, index, axis=0)) for index in (parents, parents + 1))
    sizes = stops - starts
    for batch in ops.split_into_batches(sizes, max_entries):
        yield entries.take(ops.take(order, ops.expand_ranges(starts[batch], sizes[batch]))), sizes[batch]


def _partition_multiway(
    samples: SampleStatistics, nodes: Nodes, branches: Array, max_entries: int
) -> Iterator[tuple[Entries, Array]]:
    ops, xp, entries = samples.ops, samples.xp, samples.frontier.entries
    child_counts = ops.as_int64(nodes.records["n_children"])
    first_child = ops.compute_offsets(child_counts)
    child_count = int(first_child[-1])
    parent = ops.segment_ids(child_counts, child_count)
    # The children's groups are followed by one per node, for a leaf's entries or those of all branches.
    has_no_child = (branches == ALL_BRANCHES) | samples.broadcast_to_entries(child_counts == 0)
    child = samples.broadcast_to_entries(first_child) + ops.as_int64(branches)
    group = xp.where(has_no_child, samples.node + child_count, child)
    group_count = child_count + samples.n_nodes
    order = ops.argsort_keys(group, group_count.bit_length())
    group_sizes = ops.scatter_add(group, None, group_count)
    starts, sizes = ops.compute_offsets(group_sizes), group_sizes[:child_count]
    missing_sizes = ops.take(group_sizes, parent + child_count) if samples.params.fractional_missing else None
    if missing_sizes is None or not bool(xp.any(missing_sizes > 0)):
        for batch in ops.split_into_batches(sizes, max_entries):
            yield entries.take(order[int(starts[batch.start]) : int(starts[batch.stop])]), sizes[batch]
        return

    def interleave(non_missing: Array, missing: Array) -> Array:
        return ops.flatten(xp.stack([non_missing, missing], axis=1))

    weight = ops.scatter_add(group, samples.quantize(nodes).weight, group_count)[:child_count]
    parent_weight = ops.take(ops.scatter_add(parent, weight, samples.n_nodes), parent)
    fractions, child_sizes = ops.as_float64(weight) / ops.as_float64(parent_weight), sizes + missing_sizes
    for batch in ops.split_into_batches(child_sizes, max_entries):
        range_starts = interleave(starts[batch], ops.take(starts, parent[batch] + child_count))
        source, position = ops.expand_segments(interleave(sizes[batch], missing_sizes[batch]), range_starts)
        rows, counts, weights = entries.take(ops.take(order, position))
        factors = interleave(xp.ones_like(fractions[batch]), fractions[batch])
        yield Entries(rows, counts, weights * ops.take(factors, source)), child_sizes[batch]
