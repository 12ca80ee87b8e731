"""Two-way splits on the categories of a feature. Missing is one more category, after all others.

A *group* is a category that is present in the node. Few groups are tried in every subset. Otherwise they are
ordered by their mean target, or by the fraction of each class in turn, and every prefix is tried. The random
splitter orders them by random keys and tries one prefix.
"""

from typing import Any, NamedTuple

import numpy as np

from xptree.backends.cuda.best_split import compute_cutoff, find_first_pair
from xptree.backends.cuda.bins import Histogram, Pair, Wave
from xptree.backends.cuda.compiler.intrinsics import (
    ballot,
    bits_to_float,
    count_bits,
    float_to_bits,
    maximum,
    minimum,
    sync_warp,
)
from xptree.backends.cuda.compiler.launcher import rawkernel
from xptree.backends.cuda.compiler.types import Float64, Int32, Int64, Uint64Array
from xptree.backends.cuda.gains import clear_carry, compute_gain, get_carry, scan_channel
from xptree.backends.cuda.matrix import get_infinity
from xptree.backends.cuda.random_split import draw_threshold, get_pair_seed
from xptree.backends.cuda.scan import record_gain
from xptree.backends.cuda.sorting import count_keys_below, sort_keys
from xptree.backends.cuda.specialization import MULTICLASS, RANDOM, SumArray, SumType
from xptree.backends.cuda.state import FIRST_CLASS, SECOND, WEIGHT, Level, Node, Split
from xptree.backends.cuda.warp import (
    count_lower_lanes,
    get_lane,
    get_warp_index,
    maximize_lanes,
    minimize_lanes,
    pack_words,
)
from xptree.kernels.constraints import MAX_SUBSET_CATEGORIES, compute_gray_code
from xptree.kernels.rng import MISSING_CATEGORY, splitmix64, uniform_mantissa
from xptree.tree import ALL_BRANCHES

KEY_ARRAY_COUNT = 3
NO_CANDIDATE = np.int64(2**63 - 1)


def encode_mean(mean: Any) -> Any:
    """The bits of a non-negative float have its order."""
    return np.uint64(float_to_bits(mean))


def decode_mean(key: Any) -> Any:
    return bits_to_float(np.int64(key))


class Groups(NamedTuple):
    histogram: Histogram
    count: Int32
    missing_category: Int32
    seed: Int64
    keys: Uint64Array
    """``category << 32 | bin``, ascending."""
    sorted_means: Uint64Array
    order: Uint64Array
    """The low word is the index of the group at each position of the current ordering."""

    def get_category(self, group: Any) -> Any:
        return np.int32(self.keys[group] >> 32)

    def read(self, channel: Any, group: Any, node: Node) -> Any:
        return self.histogram.read(channel, np.int32(self.keys[group]), node)

    def compute_mean_key(self, group: Any, ordering: Any, node: Node) -> Any:
        if RANDOM:
            category = self.get_category(group)
            counter = np.int64(category if category != self.missing_category else MISSING_CATEGORY)
            return encode_mean(np.float64(uniform_mantissa(splitmix64(self.seed, counter))))
        else:
            channel = SECOND
            if MULTICLASS:
                channel = FIRST_CLASS + node.present_classes[ordering if node.present_class_count > 2 else 1]
            weight = np.float64(self.read(WEIGHT, group, node))
            return encode_mean(np.float64(self.read(channel, group, node)) / weight)

    def sort_by_mean(self, ordering: Any, node: Node) -> None:
        """A stable sort. A mean and an index exceed 64 bits, so each mean is first replaced by its rank."""
        sync_warp()
        for group in range(get_lane(), self.count, 32):
            self.sorted_means[group] = self.compute_mean_key(group, ordering, node)
        sort_keys(self.sorted_means, self.count, get_lane(), 32)
        for group in range(get_lane(), self.count, 32):
            key = self.compute_mean_key(group, ordering, node)
            self.order[group] = pack_words(count_keys_below(self.sorted_means, self.count, key), group)
        sort_keys(self.order, self.count, get_lane(), 32)

    def tries_subsets(self, node: Node) -> Any:
        if RANDOM:
            return False
        else:
            return self.count <= (MAX_SUBSET_CATEGORIES if node.present_class_count > 2 else 2)


class SubsetCandidate(NamedTuple):
    groups: Groups
    left_mask: Int32

    def sum_left(self, channel: Any, node: Node) -> Any:
        left = SumType(0)
        for group in range(self.groups.count - 1):
            addend = self.groups.read(channel, group, node)
            if (self.left_mask >> group) & 1:
                left += addend
        return left


class PrefixCandidate(NamedTuple):
    """The split after the group that this lane holds."""

    groups: Groups
    group: Int32
    carry: SumArray

    def sum_left(self, channel: Any, node: Node) -> Any:
        return scan_channel(self.carry, channel, self.groups.read(channel, self.group, node), 32)


class SearchResult(NamedTuple):
    """The reduction over the candidates that one lane scored."""

    best_gain: Float64
    first_candidate: Int64
    """The minimum ``ordering << 32 | index`` that reaches the cutoff."""

    def add_candidate(self, gain: Any, candidate: Any, cutoff: Any) -> Any:
        first_candidate = minimum(self.first_candidate, candidate if gain >= cutoff else NO_CANDIDATE)
        return SearchResult(maximum(self.best_gain, gain), first_candidate)


def list_groups(level: Level, wave: Wave, pair: Pair, node: Node) -> Any:
    histogram = wave.get_histogram(pair, level.parameters)
    keys = wave.category_keys + pair.first_bin * KEY_ARRAY_COUNT
    is_hashed = pair.bin_count <= pair.category_count
    count = np.int32(0)
    for chunk_start in range(0, pair.bin_count, 32):
        bin_index = chunk_start + get_lane()
        is_present = histogram.read(WEIGHT, bin_index, node) != 0 if bin_index < pair.bin_count else False
        present_lanes = ballot(is_present)
        if is_present:
            category = wave.cursors[pair.first_bin + bin_index] if is_hashed else bin_index
            keys[count + count_lower_lanes(present_lanes)] = pack_words(category, bin_index)
        count += count_bits(present_lanes)
    sync_warp()
    if is_hashed:
        sort_keys(keys, count, get_lane(), 32)
    seed = get_pair_seed(level, pair)
    sorted_means = keys + pair.bin_count
    return Groups(histogram, count, pair.category_count, seed, keys, sorted_means, keys + 2 * pair.bin_count)


def find_random_position(groups: Groups) -> Any:
    """Return the last position whose random key is at most the drawn threshold."""
    min_key = decode_mean(groups.sorted_means[0])
    threshold = draw_threshold(groups.seed, min_key, decode_mean(groups.sorted_means[groups.count - 1]))
    return count_keys_below(groups.sorted_means, groups.count, encode_mean(threshold) + 1) - 1


def search_groups(level: Level, groups: Groups, node: Node, cutoff: Any) -> Any:
    result = SearchResult(-get_infinity(), NO_CANDIDATE)
    if groups.count < 2:
        return result
    if groups.tries_subsets(node):
        for index in range(get_lane(), (1 << (groups.count - 1)) - 1, 32):
            gain = compute_gain(SubsetCandidate(groups, compute_gray_code(np.int64(index))), node)
            result = result.add_candidate(gain, np.int64(index), cutoff)
        return result
    carry = get_carry(level.parameters)
    ordering_count = np.int32(1)
    if MULTICLASS and not RANDOM:
        ordering_count = node.present_class_count if node.present_class_count > 2 else 1
    for ordering in range(ordering_count):
        groups.sort_by_mean(ordering, node)
        clear_carry(carry, node)
        for chunk_start in range(0, groups.count, 32):
            index = chunk_start + get_lane()
            group = np.int32(groups.order[minimum(index, groups.count - 1)])
            gain = compute_gain(PrefixCandidate(groups, group, carry), node)
            is_candidate = index < groups.count
            if RANDOM:
                is_candidate = index == find_random_position(groups)
            if is_candidate:
                result = result.add_candidate(gain, (np.int64(ordering) << 32) | index, cutoff)
    return result


@rawkernel(128, min_blocks=1)
def score_categorical_pairs(level: Level, wave: Wave) -> None:
    """A warp scores one pair."""
    pair_index = get_warp_index()
    if pair_index >= wave.binned_count * wave.rank_count:
        return
    pair = wave.pairs[pair_index]
    if pair.category_count > 0:
        node = level.statistics.nodes[pair.node_index]
        result = search_groups(level, list_groups(level, wave, pair, node), node, get_infinity())
        record_gain(level, wave, pair_index, pair.node_index, result.best_gain)


@rawkernel(128, min_blocks=1)
def select_categorical_splits(level: Level, wave: Wave) -> None:
    """A warp searches the first pair of one node again with the final cutoff, and lists its branches."""
    pair_index = find_first_pair(level, wave, get_warp_index())
    if pair_index < 0:
        return
    pair = wave.pairs[pair_index]
    if pair.category_count == 0:
        return
    node = level.statistics.nodes[pair.node_index]
    groups = list_groups(level, wave, pair, node)
    cutoff = compute_cutoff(level.splits.get_best_gain(pair.node_index), node)
    candidate = minimize_lanes(search_groups(level, groups, node, cutoff).first_candidate)
    index = np.int32(candidate)
    tries_subsets = groups.tries_subsets(node)
    if not tries_subsets:
        groups.sort_by_mean(np.int32(candidate >> 32), node)
    missing_branch = np.int32(ALL_BRANCHES)
    for position in range(get_lane(), groups.count, 32):
        group = position
        branch = np.int32(position > index)
        if tries_subsets:
            branch = 1 - np.int32((compute_gray_code(np.int64(index)) >> group) & 1)
        else:
            group = np.int32(groups.order[position])
        category = groups.get_category(group)
        if category == groups.missing_category:
            missing_branch = branch
        else:
            level.frontier.entries.category_branches[node.start + group] = (category << 1) | branch
    missing_branch = maximize_lanes(missing_branch)
    if get_lane() == 0:
        rank = wave.first_rank + pair_index - get_warp_index() * wave.rank_count
        category_count = groups.count - np.int32(missing_branch != ALL_BRANCHES)
        split = Split(rank, pair.feature, missing_branch, 0, category_count, 0)
        level.splits.records[pair.node_index] = split
