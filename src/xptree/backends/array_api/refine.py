"""Gathering, subdividing and sorting the entries of live bins, by their rank codes."""

from collections.abc import Iterator
from typing import NamedTuple

from xptree.array_ops import Array, get_array_ops
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.histogram import Bins, choose_shifts

N_SUB_BINS = 64


class SegmentEntries(NamedTuple):
    """Entries, each in a segment: a live bin, or all non-missing values of a pair."""

    segment: Array
    code: Array
    entry: Array

    def select(self, mask: Array) -> "SegmentEntries":
        ops = get_array_ops(mask)
        kept = ops.nonzero(mask)
        return SegmentEntries(*(ops.take(field, kept) for field in self))


class Thresholds(NamedTuple):
    """Numeric splits, as the arguments of `SplitScanner.scan_splits`."""

    pair: Array
    left: Array
    key: Array


def gather_entries(
    batch: NodeBatch, pairs: NodeFeaturePairs, bins: Bins, bits: int, is_subdivided: bool
) -> Iterator[tuple[slice, SegmentEntries]]:
    """Yield slices of `bins` with their entries. Unless `is_subdivided`, the bins have `bits` bits."""
    xp, ops, codes = batch.xp, batch.ops, batch.codes
    shift, n_bins = codes.bits - bits, (1 << bits) + 1
    bin_counts = ops.scatter_add(bins.pair, None, pairs.size)
    live_pairs = ops.nonzero(bin_counts > 0)
    bin_offsets, nodes = (
        ops.compute_offsets(ops.take(bin_counts, live_pairs)),
        ops.take(pairs.node, live_pairs),
    )
    sizes = ops.take(batch.frontier.sizes, nodes)
    starts = ops.take(ops.compute_offsets(batch.frontier.sizes), nodes)
    for chunk in ops.split_into_batches(sizes, ops.batch_elements):
        bin_slice = slice(int(bin_offsets[chunk.start]), int(bin_offsets[chunk.stop]))
        bin_pair = ops.as_int64(xp.searchsorted(live_pairs[chunk], bins.pair[bin_slice]))
        low = bins.low[bin_slice]
        bin_indices, lookup_size = bin_pair * n_bins + (low >> shift), (chunk.stop - chunk.start) * n_bins
        lookup = ops.scatter_add(bin_indices, ops.arange(low.shape[0]) + 1, lookup_size)
        pair, entry = ops.expand_segments(sizes[chunk], starts[chunk])
        feature = ops.take(ops.take(pairs.feature, live_pairs[chunk]), pair)
        code = ops.gather_elements(codes.codes, ops.take(batch.rows, entry), feature)
        segment = ops.take(lookup, pair * n_bins + (code >> shift))
        kept = ops.nonzero(segment > 0)
        segment, code, entry = (ops.take(field, kept) for field in (segment, code, entry))
        if is_subdivided:
            # The lookup has only found the enclosing histogram bin.
            keys, first_key = ops.take(pair, kept) << codes.bits | code, bin_pair << codes.bits
            segment = ops.as_int64(xp.searchsorted(first_key | low, keys, side="right"))
            n_below = ops.as_int64(xp.searchsorted(first_key | bins.high[bin_slice], keys))
            segment, code, entry = SegmentEntries(segment, code, entry).select(segment > n_below)
        yield bin_slice, SegmentEntries(segment - 1, code, entry)


def subdivide_bins(batch: NodeBatch, bins: Bins, entries: SegmentEntries) -> tuple[Bins, Array]:
    """Return the sub-bins of `bins`, which hold `entries`, and the index of each one's parent."""
    ops = batch.ops
    shifts = choose_shifts(bins.low, bins.high, N_SUB_BINS)
    counts = (bins.high >> shifts) - (bins.low >> shifts) + 1
    parent, _ = ops.expand_segments(counts)
    offsets, size = ops.compute_offsets(counts)[:-1] - (bins.low >> shifts), parent.shape[0]
    code = ops.as_int64(entries.code)
    index = (code >> ops.take(shifts, entries.segment)) + ops.take(offsets, entries.segment)
    low, high = (extreme(index, ops.as_float64(code), size) for extreme in (ops.scatter_min, ops.scatter_max))
    sums, kept = batch.sum_by_group(index, entries.entry, size, for_histogram=True), ops.nonzero(low <= high)
    pair, low, high, sums = Bins(ops.take(bins.pair, parent), low, high, sums).select(kept)
    return Bins(pair, ops.as_int64(low), ops.as_int64(high), sums), ops.take(parent, kept)


def sort_entries(
    batch: NodeBatch,
    pairs: NodeFeaturePairs,
    entries: SegmentEntries,
    pair: Array,
    before: Array,
    inside: Array,
) -> Iterator[Thresholds]:
    """Yield a threshold per distinct code, given each segment's `pair` and sums `before` and `inside`."""
    xp, ops, bits, size = batch.xp, batch.ops, batch.codes.bits, entries.entry.shape[0]
    if not size:
        return
    key_bits = bits + pair.shape[0].bit_length()
    keys, order = ops.sort_with_order(entries.segment << bits | entries.code, key_bits)
    entry, is_last = ops.take(entries.entry, order), keys[1:] != keys[:-1]
    if batch.params.counts_thresholds:
        feature = ops.take(pairs.feature, ops.take(pair, keys >> bits))
        values = ops.as_float64(batch.codes.values[ops.take(batch.rows, entry), feature])
        is_last &= values[:-1] + batch.look_up(batch.data.min_gap, feature[1:]) < values[1:]
    is_last = xp.concat([is_last, ops.full(1, True)])
    # One running sum serves all segments. It may wrap around, which the differences undo.
    offsets = before - (xp.cumulative_sum(inside, axis=1) - inside)
    step, carry = max(ops.batch_elements // (2 * batch.n_channels), 256), 0
    for start in range(0, size, step):
        chunk = slice(start, min(start + step, size))
        running = xp.cumulative_sum(batch.expand_entries(entry[chunk]), axis=1) + carry
        carry, kept, key = running[:, -1:], ops.nonzero(is_last[chunk]), keys[chunk]
        if kept.shape[0] < key.shape[0]:
            key, running = ops.take(key, kept), ops.take(running, kept, axis=1)
        segment, code = key >> bits, key & ((1 << bits) - 1)
        yield Thresholds(ops.take(pair, segment), running + ops.take(offsets, segment, axis=1), code)
