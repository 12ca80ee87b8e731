"""The exact split search, for entries in memory or in partitions.

A numeric feature is searched in four steps: build a histogram; scan the bins' edges and bound the gain in
each bin; subdivide the *live* bins, which may hold the best split, while they are large; and gather the rest.
For small nodes, `SearchKernels` may instead have features sorted whole.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from xptree.array_ops import Array
from xptree.backends.array_api.batch import NodeBatch, NodeFeaturePairs
from xptree.backends.array_api.best_split import BestSplits, SplitCandidates
from xptree.backends.array_api.bounds import bound_gains, compute_slack
from xptree.backends.array_api.categorical import scan_categorical_features, select_categorical_bins
from xptree.backends.array_api.finalize_split import finalize_splits
from xptree.backends.array_api.histogram import Bins, Histograms
from xptree.backends.array_api.random_split import scan_random_splits, select_threshold_bins
from xptree.backends.array_api.refine import Thresholds
from xptree.backends.array_api.scan import SplitScanner
from xptree.backends.array_api.sorted_scan import scan_sorted_features
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import FeatureScores

BinSelector = Callable[[NodeBatch, NodeFeaturePairs, Bins], Array]
"""Returns a mask of the bins whose exact values a search needs."""


class SearchKernels(Protocol):
    """The steps that read the entries of `batch`. Their choices change the time, and never the result."""

    batch: NodeBatch
    features: Array
    """(nodes, drawn)."""
    is_sorted: Array
    """A mask of the numeric `features` to scan in sorted order. The others have histograms."""
    uses_histograms: bool

    def build_histograms(self) -> Iterator[Histograms]:
        """Yield the histograms of the numeric features. They add across partitions."""

    def should_subdivide(self, pairs: NodeFeaturePairs, bins: Bins) -> bool:
        """Return whether `bins` hold too many entries to gather."""

    def subdivide_bins(self, pairs: NodeFeaturePairs, bins: Bins) -> tuple[Bins, Array]:
        """Return narrower bins of the same entries, and the index of each one's parent."""

    def gather_entries(self, pairs: NodeFeaturePairs, bins: Bins, before: Array) -> Iterator[Thresholds]:
        """Yield a threshold per distinct value in `bins`, given the sums `before` each bin."""

    def gather_batches(self, select_bins: BinSelector) -> Iterator[NodeBatch]:
        """Yield batches that together have the features of the selected bins, with exact values there."""

    def get_split_batch(self, best: BestSplits) -> NodeBatch:
        """Return a batch that has each node's best feature, with exact values on both sides of its split."""


class LiveBins(NamedTuple):
    bins: Bins
    before: Array
    """The sums of the non-missing values left of each bin."""
    bound: Array


def find_splits(kernels: SearchKernels) -> tuple[Nodes, Array]:
    """Return the nodes with their splits, and the branch of each entry of the split batch."""
    best = _search_features(kernels, SplitCandidates(kernels.batch)).select_best()
    return finalize_splits(kernels.get_split_batch(best), best)


def score_features(kernels: SearchKernels) -> FeatureScores:
    candidates = SplitCandidates(kernels.batch, kernels.features.shape[1])
    return _search_features(kernels, candidates).compute_feature_scores()


def _search_features(kernels: SearchKernels, candidates: SplitCandidates) -> SplitCandidates:
    batch, features = kernels.batch, kernels.features
    if batch.params.random_splitter:
        for gathered in kernels.gather_batches(select_threshold_bins):
            scan_random_splits(gathered, features, candidates)
        return candidates
    # Each step skips the splits that cannot reach the best gain of the earlier ones.
    if bool(batch.xp.any(kernels.is_sorted)):
        scan_sorted_features(batch, features, kernels.is_sorted, candidates)
    if batch.data.n_categories.any():
        for gathered in kernels.gather_batches(select_categorical_bins):
            scan_categorical_features(gathered, features, candidates)
    if not kernels.uses_histograms:
        return candidates
    slack, scanned = compute_slack(batch), []
    # All edges are scanned first, since a higher best gain leaves fewer bins to refine.
    for pairs, bins, missing in kernels.build_histograms():
        missing = None if missing is None else batch.collapse_sums(missing)
        scanner = SplitScanner(batch, pairs, candidates, missing)
        left = accumulate_bins(batch, bins, bins.pair, scanner.totals * 0)
        scanned.append((scanner, _select_live(scanner, scan_histograms(scanner, bins, left), slack)))
    for scanner, live in scanned:
        refine_splits(kernels, scanner, live, slack)
    return candidates


def accumulate_bins(batch: NodeBatch, bins: Bins, parent: Array, before: Array) -> Array:
    """Return the sums up to and including each bin, given the sums `before` each ascending `parent`."""
    xp, ops = batch.xp, batch.ops
    # One running sum serves all parents. It may wrap around, which the differences undo.
    running = xp.cumulative_sum(batch.collapse_sums(bins.sums), axis=1, include_initial=True)
    starts = xp.searchsorted(parent, ops.arange(before.shape[1]))
    return running[:, 1:] + ops.take(before - ops.take(running, starts, axis=1), parent, axis=1)


def scan_histograms(scanner: SplitScanner, bins: Bins, left: Array) -> LiveBins:
    """Scan the upper edge of each bin, and bound the bins that are not exact."""
    batch = scanner.batch
    scanner.scan_splits(bins.pair, left, bins.high)
    inexact = batch.ops.nonzero(bins.low < bins.high)
    if inexact.shape[0] < bins.pair.shape[0]:
        bins, left = bins.select(inexact), batch.ops.take(left, inexact, axis=1)
    before = left - batch.collapse_sums(bins.sums)
    bound = bound_gains(scanner, bins, before) if inexact.shape[0] else batch.ops.full(0, 0.0)
    return LiveBins(bins, before, bound)


def refine_splits(kernels: SearchKernels, scanner: SplitScanner, live: LiveBins, slack: Array) -> None:
    """Scan every threshold in `live` that may be the best."""
    while (live := _select_live(scanner, live, slack)).bound.shape[0]:
        if not kernels.should_subdivide(scanner.pairs, live.bins):
            for thresholds in kernels.gather_entries(scanner.pairs, live.bins, live.before):
                scanner.scan_splits(*thresholds)
            return
        bins, parent = kernels.subdivide_bins(scanner.pairs, live.bins)
        live = scan_histograms(scanner, bins, accumulate_bins(scanner.batch, bins, parent, live.before))


def _select_live(scanner: SplitScanner, live: LiveBins, slack: Array) -> LiveBins:
    ops = scanner.ops
    min_gain = ops.take(scanner.candidates.best_gain, scanner.group) - ops.take(slack, scanner.pairs.node)
    kept = scanner.batch.ops.nonzero(~(live.bound < ops.take(min_gain, live.bins.pair)))
    return LiveBins(live.bins.select(kept), ops.take(live.before, kept, axis=1), ops.take(live.bound, kept))
