"""The records of the binned search: the bins of each (node, feature) pair, and the sums in them."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import maximum, minimum
from xptree.backends.cuda.compiler.types import (
    Boolean,
    Float64Array,
    Int32,
    Int32Array,
    Int64,
    Int64Array,
    Pointer,
    Uint32,
    Uint64Array,
)
from xptree.backends.cuda.specialization import MULTICLASS, REGRESSION, SumArray, SumType
from xptree.backends.cuda.state import FIRST_CLASS, ROWS, SECOND, WEIGHT, Node, Parameters

OUTER_BIN_COUNT = 3
"""The first bin of a numeric pair is below its range; the last two are above it and for missing values."""
NOT_BINNED = -1


class BinnedNode(NamedTuple):
    """A node whose pairs have bins: a large node, or any node with categories or the random splitter."""

    node_index: Int32
    numeric_bin_count: Int32
    """Per numeric pair; 0 if such pairs are sorted without a histogram."""
    bin_capacity: Int32
    """The maximum bin count of the node's pairs."""
    shared_bin_capacity: Int32
    """A pair with at most this many bins is summed in shared memory."""
    first_bin: Int64
    """The sum of `bin_capacity` over the earlier binned nodes."""
    first_block: Int32
    """The first of the thread blocks that sum a large node: one per tile and per group of ranks."""
    block_count: Int32
    group_size: Int32
    tile_size: Int32


class Plan(NamedTuple):
    """The work lists for one round of features: the ranks from `first_rank` in each open node's draw."""

    first_rank: Int32
    rank_count: Int32
    counters: Int64Array
    small_nodes: Int32Array
    binned_nodes: Annotated[Any, Pointer(BinnedNode)]
    binned_indices: Int32Array
    """Per node of the frontier, its index in `binned_nodes` or `NOT_BINNED`."""


class Pair(NamedTuple):
    """A node and one of its drawn features."""

    node_index: Int32
    feature: Int32
    category_count: Int32
    bin_count: Int32
    first_bin: Int64
    min_code: Int32
    """The lowest code of bin 1. The bins that follow hold `bin_width` codes each."""
    bin_width: Int32
    reciprocal: Uint32
    """``x * reciprocal >> reciprocal_shift`` is ``x // bin_width`` for ``x < 2**31``."""
    reciprocal_shift: Uint32

    def find_numeric_bin(self, code: Any, missing_code: Any) -> Any:
        product = np.uint64(np.uint32(code - self.min_code)) * self.reciprocal
        bin_index = minimum(np.int32(product >> self.reciprocal_shift) + 1, self.bin_count - 2)
        if code < self.min_code:
            bin_index = 0
        return self.bin_count - 1 if code == missing_code else bin_index

    def get_max_code(self, bin_index: Any, missing_code: Any) -> Any:
        """Return the highest code of a numeric bin. That of bin -1 is -1."""
        max_code = minimum(self.min_code + bin_index * self.bin_width, missing_code) - 1
        return missing_code - 1 if bin_index == self.bin_count - 2 else (max_code if bin_index >= 0 else -1)


class LiveRun(NamedTuple):
    """The entries of a live bin, as the keys from `start` up to the bin's cursor."""

    pair_index: Int32
    bin_index: Int32
    start: Int32


class Histogram(NamedTuple):
    """The (channels, bins) sums of one pair."""

    sums: SumArray
    bin_count: Int32
    channel_count: Int32

    def read_stored(self, stored_channel: Any, bin_index: Any) -> Any:
        return self.sums[stored_channel * self.bin_count + bin_index]

    def read(self, channel: Any, bin_index: Any, node: Node) -> Any:
        """Return the sum of one of the channels in `state`, from the stored channels."""
        if channel == ROWS:
            return self.read_stored(self.channel_count - 1, bin_index)
        if MULTICLASS:
            if channel >= FIRST_CLASS:
                return self.read_stored(channel - FIRST_CLASS, bin_index)
            weight = SumType(0)
            for class_index in range(node.present_class_count):
                weight += self.read_stored(node.present_classes[class_index], bin_index)
            return weight
        elif REGRESSION:
            first_channel = 0 if channel == WEIGHT else 2
            return self.read_stored(first_channel, bin_index) + self.read_stored(first_channel + 1, bin_index)
        else:
            second = self.read_stored(1, bin_index)
            return second if channel == SECOND else second + self.read_stored(0, bin_index)


class BinEdge(NamedTuple):
    """The candidate split after a bin of a histogram of prefix sums. Bin -1 gives an empty left side."""

    histogram: Histogram
    bin_index: Int32
    is_missing_left: Boolean

    def read_stored(self, stored_channel: Any) -> Any:
        stored = self.histogram.read_stored(stored_channel, maximum(self.bin_index, 0))
        return stored if self.bin_index >= 0 else SumType(0)

    def sum_left(self, channel: Any, node: Node) -> Any:
        left = self.histogram.read(channel, maximum(self.bin_index, 0), node)
        if self.bin_index < 0:
            left = SumType(0)
        if self.is_missing_left:
            left += self.histogram.read(channel, self.histogram.bin_count - 1, node)
        return left


class Wave(NamedTuple):
    """The consecutive ranks of a round that fit in memory together.

    Pair ``binned_index * rank_count + rank - first_rank`` belongs to ``binned_nodes[binned_index]``.
    """

    first_rank: Int32
    rank_count: Int32
    binned_count: Int32
    binned_nodes: Annotated[Any, Pointer(BinnedNode)]
    binned_indices: Int32Array
    block_owners: Int32Array
    """Per thread block of the histogram kernel, the index of its binned node."""
    pairs: Annotated[Any, Pointer(Pair)]
    pair_gains: Uint64Array
    """The best gain of each pair, encoded."""
    pair_bounds: Float64Array
    """The highest bound of each pair's bins, until `mark_live_bins` sets it to -inf if none is live."""
    extremes: Uint64Array
    """(pairs, 2), for the random splitter: the encoded maxima of the value and of its negation."""
    sums: SumArray
    edge_gains: Float64Array
    """(bins, sides)."""
    bounds: Float64Array
    cursors: Int32Array
    """Per bin, the index of the next key of its live run, or -1. Per hashed category bin, its category."""
    run_indices: Int32Array
    """Per live bin, the index of its run."""
    category_keys: Uint64Array
    """(3, bins) for each categorical pair; see `categorical`."""

    def get_histogram(self, pair: Pair, parameters: Parameters) -> Any:
        sums = self.sums + pair.first_bin * parameters.channel_count
        return Histogram(sums, pair.bin_count, parameters.channel_count)


class LiveBins(NamedTuple):
    counters: Int64Array
    runs: Annotated[Any, Pointer(LiveRun)]
    long_runs: Int32Array
    """The indices of the runs that a thread block sorts."""
    keys: Uint64Array
    """``code << 32 | entry index``."""
    gains: Float64Array
    """(keys, sides): the gain of the split after each key."""
