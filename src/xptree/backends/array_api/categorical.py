"""Splits of categories into two subsets, or into a branch each. Missing values form one more category."""

from functools import partial

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.batch import ALL, NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import SplitCandidates
from xptree.backends.array_api.bounds import compute_slack
from xptree.backends.array_api.histogram import Bins
from xptree.backends.array_api.scan import SplitScanner
from xptree.kernels.constraints import compute_gray_code

MAX_SUMS_PER_ELEMENT = 16
"""Beyond this, sorting the categories that occur costs less than a sum for every category."""
FIXED_POINT_ONE = 2.0**60
"""Floats are summed in fixed point, which needs no float scatter."""

MAX_CUSTOM_CATEGORIES = 16
"""Where an ordering would be exact for a concave impurity, any other gets all subsets of this many."""
SUBSET_ORDERING = 2**16 - 1
"""The `BestSplits.ordering` of subsets that are scanned besides a feature's orderings. They lose ties."""

_SUBSETS = compute_gray_code(np.arange(-1, 1 << MAX_CUSTOM_CATEGORIES - 1))
_MOVED_CATEGORIES = np.frexp(_SUBSETS[1:] ^ _SUBSETS[:-1])[1].astype(np.int64) - 1
"""From one subset to the next, one category changes sides: to the left where `_SIGNS` is 1."""
_SIGNS = np.sign(np.diff(_SUBSETS))


class CategorySums:
    """The categories present in each of `pairs`, by pair and then ascending, with their sums."""

    def __init__(self, batch: NodeBatch, pairs: NodeFeaturePairs) -> None:
        self.xp, self.ops = xp, ops = batch.xp, batch.ops
        self.batch, self.pairs = batch, pairs
        # A pair has a key per category, and then one for missing values. Padding has only that.
        n_categories = batch.look_up(batch.data.n_categories, pairs.feature) * ops.as_int64(pairs.rank >= 0)
        first_keys = ops.compute_offsets(n_categories + 1)
        keys, n_keys = batch.read_matrix(batch.codes.codes, pairs), int(first_keys[-1])
        if batch.codes.has_missing or pairs.has_padding:
            keys = xp.minimum(keys, batch.broadcast_features(pairs, n_categories))
        keys = keys + ops.take(xp.reshape(first_keys[:-1], (-1, batch.n_nodes)), batch.node, axis=1)
        if n_keys * batch.n_channels <= MAX_SUMS_PER_ELEMENT * keys.shape[0] * keys.shape[1]:
            sums = batch.sum_by_group(keys, ALL, n_keys)
            present = self._sum_indices = ops.nonzero(batch.sum_weights(sums) > 0)
            self.sums, self._groups, self._n_groups = ops.take(sums, present, axis=1), keys, n_keys
        else:
            sorted_keys, order = ops.sort_with_order(ops.flatten(keys), n_keys.bit_length())
            is_new = ops.mark_changes(sorted_keys)
            present = ops.take(sorted_keys, ops.nonzero(is_new))
            self._groups = xp.reshape(ops.scatter(order, ops.compute_offsets(is_new)[1:] - 1), keys.shape)
            self._sum_indices, self._n_groups = ops.arange(present.shape[0]), present.shape[0]
            self.sums = batch.sum_by_group(self._groups, ALL, self._n_groups)
        self.starts = ops.as_int64(xp.searchsorted(present, first_keys))
        self.sizes = self.starts[1:] - self.starts[:-1]
        self.pair = ops.segment_ids(self.sizes, present.shape[0])
        self.code = present - ops.take(first_keys, self.pair)
        self.is_missing = self.code == ops.take(n_categories, self.pair)
        self.is_exhaustive = self.sizes <= ops.take(batch.max_subset_categories, pairs.node)

    def broadcast_to_entries(self, per_category: Array) -> Array:
        """Return the int64 value of each (width, entries) element's category."""
        per_group = self.ops.scatter_add(self._sum_indices, per_category, self._n_groups)
        return self.ops.gather(per_group, self._groups)

    def rank_entries(self) -> Array:
        """Return the (width, entries) position of each entry's category in its pair's first ordering."""
        ops = self.ops
        _, position, index = self.sort_categories(ops.arange(self.pairs.size), ops.full(self.pairs.size, 0))
        return self.broadcast_to_entries(ops.scatter(index, position))

    def broadcast_to_categories(self, per_node: Array) -> Array:
        return self.ops.take(self.ops.take(per_node, self.pairs.node), self.pair)

    def sum_by_pair(self, terms: Array) -> Array:
        """Sum float `terms`, each rounded to 60 bits of the largest in its pair."""
        xp, ops = self.xp, self.ops
        max_terms = ops.scatter_max(self.pair, xp.abs(terms), self.pairs.size)
        scale = xp.maximum(max_terms, 2.0**-900) / FIXED_POINT_ONE
        integers = ops.as_int64(xp.round(terms / ops.take(scale, self.pair)))
        # Two halves are summed, to avoid an overflow.
        high, low = (
            ops.as_float64(ops.scatter_add(self.pair, half, self.pairs.size))
            for half in (integers >> 31, integers & (2**31 - 1))
        )
        return (high * 2.0**31 + low) * scale

    def sort_categories(self, pair: Array, ordering: Array) -> tuple[Array, Array, Array]:
        """Sort the categories of each (pair, ordering) segment by the mean of the ordering's channel.

        Return each one's segment, its position in that, and its index.
        """
        batch, xp, ops = self.batch, self.xp, self.ops
        segment, position = ops.expand_segments(ops.take(self.sizes, pair))
        index = ops.take(ops.take(self.starts, pair), segment) + position
        channel = ops.take(batch.ordering_channels[ops.take(self.pairs.node, pair), ordering], segment)
        weight = ops.take(batch.sum_weights(self.sums), index)
        by_mean = xp.argsort(ops.as_float64(self.sums[channel, index]) / ops.as_float64(weight), stable=True)
        order = ops.argsort_keys(ops.take(segment, by_mean), pair.shape[0].bit_length())
        return segment, position, ops.take(index, ops.take(by_mean, order))

    def assign_branches(self, is_split: Array, ordering: Array, key: Array) -> Array:
        """Return the branch of every category, given the best split of each pair that `is_split`."""
        xp, ops = self.xp, self.ops
        position = ops.arange(self.pair.shape[0]) - ops.take(self.starts, self.pair)
        if self.batch.params.multiway:
            return position
        branch = 1 - (ops.take(compute_gray_code(key), self.pair) >> xp.minimum(position, 62) & 1)
        ordered = ops.nonzero(is_split & ~self.is_exhaustive & (ordering != SUBSET_ORDERING))
        if not ordered.shape[0]:
            return branch
        segment, position, index = self.sort_categories(ordered, ops.take(ordering, ordered))
        return ops.assign(branch, index, ops.as_int64(position > ops.take(ops.take(key, ordered), segment)))


def select_categorical_bins(batch: NodeBatch, pairs: NodeFeaturePairs, bins: Bins) -> Array:
    return batch.ops.take(batch.is_categorical(pairs.feature), bins.pair)


def scan_categorical_features(batch: NodeBatch, features: Array, candidates: SplitCandidates) -> None:
    for pairs in batch.iterate_pairs(features, batch.is_categorical(features)):
        categories = CategorySums(batch, pairs)
        if batch.params.multiway:
            _scan_multiway(categories, candidates)
            continue
        scanner = SplitScanner(batch, pairs, candidates)
        has_bound = batch.params.is_quadratic and not batch.outputs
        bound = _bound_gains(categories, scanner) if has_bound else np.inf
        if batch.formulas.ABSOLUTE:
            scanner.tabulate_absolute_error(
                categories.rank_entries(), int(batch.data.n_categories.max()).bit_length()
            )
        # Two categories have one split, with key 0 in both scans, so most batches need only one scan.
        has_subsets = categories.is_exhaustive & (batch.ops.take(batch.n_orderings, pairs.node) > 1)
        can_split = categories.sizes > 1
        scans = [(_scan_subsets, has_subsets), (_scan_orderings, ~has_subsets)]
        if not batch.params.has_bounds:
            # Only for a concave impurity is the best subset a prefix of an ordering.
            is_binary = batch.ops.take(batch.max_subset_categories, pairs.node) == 2
            is_small = is_binary & ~categories.is_exhaustive & (categories.sizes <= MAX_CUSTOM_CATEGORIES)
            scans.append((partial(_scan_subsets, ordering=SUBSET_ORDERING), is_small))
        for scan, mask in scans:
            is_live = batch.ops.take(candidates.best_gain, scanner.group) <= bound
            if (selected := batch.ops.nonzero(can_split & mask & is_live)).shape[0]:
                scan(categories, scanner, selected)


def _scan_subsets(categories: CategorySums, scanner: SplitScanner, pairs: Array, ordering: int = 0) -> None:
    batch, xp, ops = scanner.batch, scanner.xp, scanner.batch.ops
    n_subsets = (xp.ones_like(pairs) << (ops.take(categories.sizes, pairs) - 1)) - 1
    moved, sign = ops.to_device(_MOVED_CATEGORIES), ops.to_device(_SIGNS)
    for chunk in ops.split_into_batches(n_subsets * batch.n_channels, ops.batch_elements):
        segment, key = ops.expand_segments(n_subsets[chunk])
        pair = ops.take(pairs[chunk], segment)
        index = ops.take(categories.starts, pair) + ops.take(moved, key)
        steps = ops.take(categories.sums, index, axis=1) * ops.take(sign, key)
        scanner.scan_splits(
            pair, _accumulate_segments(batch, steps, key), key, key * 0 + ordering if ordering else None
        )


def _scan_orderings(categories: CategorySums, scanner: SplitScanner, pairs: Array) -> None:
    batch, ops = scanner.batch, scanner.ops
    source, ordering = ops.expand_segments(scanner.take_from_node(batch.n_orderings, pairs))
    pairs = ops.take(pairs, source)
    sum_counts = ops.take(categories.sizes, pairs) * batch.n_channels
    for chunk in ops.split_into_batches(sum_counts, ops.batch_elements):
        segment, position, index = categories.sort_categories(pairs[chunk], ordering[chunk])
        left = _accumulate_segments(batch, ops.take(categories.sums, index, axis=1), position)
        scanner.scan_splits(
            ops.take(pairs[chunk], segment), left, position, ops.take(ordering[chunk], segment)
        )


def _accumulate_segments(batch: NodeBatch, steps: Array, position: Array) -> Array:
    """Return cumulative sums that restart wherever `position` is 0."""
    running = batch.xp.cumulative_sum(steps, axis=1, include_initial=True)
    return running[:, 1:] - batch.ops.take(running, batch.ops.arange(position.shape[0]) - position, axis=1)


def _bound_gains(categories: CategorySums, scanner: SplitScanner) -> Array:
    """With Gini or squared error, no subset gains more than a branch per category. Includes the slack."""
    batch, ops, node, as_float64 = scanner.batch, scanner.ops, scanner.pairs.node, scanner.ops.as_float64
    pair_weight, weight = (as_float64(batch.sum_weights(sums)) for sums in (scanner.totals, categories.sums))
    channels = slice(1, 2) if batch.is_regression else slice(0, batch.n_weight_channels)
    means = ops.take(as_float64(scanner.totals[channels, :]) / pair_weight, categories.pair, axis=1)
    terms = batch.formulas.compute_between_term(as_float64(categories.sums[channels, :]), weight, means)
    scale = ops.take(batch.statistics.weight * batch.statistics.max_loss / FIXED_POINT_ONE, node)
    integers = ops.as_int64(batch.xp.sum(terms, axis=0) / ops.take(scale, categories.pair)) + 1
    bound = as_float64(ops.scatter_add(categories.pair, integers, scanner.pairs.size)) * scale
    return bound + ops.take(compute_slack(batch), node)


def _scan_multiway(categories: CategorySums, candidates: SplitCandidates) -> None:
    """ID3 needs every branch to be large enough, and C4.5 two of them."""
    batch, pair, sums, missing = categories.batch, categories.pair, categories.sums, None
    xp, ops, statistics, n_pairs = batch.xp, batch.ops, batch.statistics, categories.pairs.size
    weight = batch.sum_weights(sums)
    other_weight = categories.broadcast_to_categories(statistics.quantized_weight) - weight
    entropy = batch.formulas.compute_information(ops.as_float64(weight), ops.as_float64(other_weight))
    if batch.params.fractional_missing:
        is_missing = ops.as_int64(categories.is_missing)
        missing = xp.stack([ops.scatter_add(pair, row * is_missing, n_pairs) for row in xp.unstack(sums)])
        sums = sums * (1 - is_missing)
    scanner = SplitScanner(batch, categories.pairs, candidates, missing)
    is_large = ops.as_float64(batch.sum_weights(sums)) >= ops.take(scanner.min_weight, pair)
    if batch.counts_rows:
        is_large &= sums[-1, :] >= batch.params.min_samples_leaf
    required = 2 if batch.params.min_branch_weight else xp.maximum(categories.sizes, 2)
    if batch.params.custom_criterion is not None:
        sums = sums * ops.as_int64(is_large)  # As in `SplitScanner`, an excluded branch is not evaluated.
    gain = scanner.impurity - categories.sum_by_pair(scanner.compute_impurity(pair, sums))
    gain = xp.where(ops.scatter_add(pair, ops.as_int64(is_large), n_pairs) >= required, gain, -np.inf)
    information = categories.sum_by_pair(entropy)
    candidates.add_splits(
        categories.pairs, ops.arange(n_pairs), gain, compute_information=partial(ops.take, information)
    )
