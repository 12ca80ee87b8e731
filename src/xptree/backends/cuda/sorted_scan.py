"""Scoring the split after each distinct value of entries that are sorted by code."""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import maximum, minimum
from xptree.backends.cuda.compiler.types import Float64Array, Int32, Uint32
from xptree.backends.cuda.gains import compute_gain, scan_channel
from xptree.backends.cuda.matrix import get_infinity
from xptree.backends.cuda.specialization import SumArray
from xptree.backends.cuda.state import Entry, Level, Node
from xptree.backends.cuda.warp import get_lane

NO_POSITION = 2**31 - 1


class EntryCandidate(NamedTuple):
    """The split after the entry that this lane holds."""

    entry: Entry
    carry: SumArray
    width: Int32

    def sum_left(self, channel: Any, node: Node) -> Any:
        return scan_channel(self.carry, channel, self.entry.get_addend(channel), self.width)


class SortedRun(NamedTuple):
    """Describes `count` ascending keys of ``code << index_bits | entry index - first_entry``.

    Each group of `width` lanes has a separate run. A run of more than `width` keys needs a full warp.
    """

    count: Int32
    width: Int32
    index_bits: Uint32
    first_entry: Int32
    gains: Float64Array
    """(keys, sides): the gain of the split after each key."""
    side_count: Int32

    def score_side(
        self, keys: Any, side: Any, first_position: Any, carry: Any, level: Level, node: Node
    ) -> Any:
        """Fill one column of `gains`, and return the highest gain that this lane computed.

        The scan starts at `first_position` and wraps around, which puts the keys from there on the left.
        """
        best_gain = -get_infinity()
        for chunk_start in range(0, self.count, 32):
            offset = chunk_start + (get_lane() & (self.width - 1))
            position = minimum(offset, self.count - 1) + first_position
            if position >= self.count:
                position -= self.count
            key = keys[position]
            code = key >> self.index_bits
            entry = level.frontier.entries.load(self.first_entry + np.int32(key - (code << self.index_bits)))
            gain = compute_gain(EntryCandidate(entry, carry, self.width), node)
            if offset < self.count:
                if code == keys[minimum(position + 1, self.count - 1)] >> self.index_bits:
                    gain = -get_infinity()
                self.gains[position * self.side_count + side] = gain
                best_gain = maximum(best_gain, gain)
        return best_gain

    def find_first_split(self, cutoff: Any, scored_side_count: Any) -> Any:
        """Return the minimum ``position * 2 + side`` among this lane's splits that reach `cutoff`."""
        for position in range(get_lane() & (self.width - 1), self.count, 32):
            for side in range(scored_side_count):
                if self.gains[position * self.side_count + side] >= cutoff:
                    return position * 2 + side
        return NO_POSITION
