"""The state of each stage of a node's split search."""

from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, Int64s, Struct, Uint8s, Uint16s
from xptree.backends.numba.state import Node
from xptree.backends.numba.state.data import Block, SparseMatrix

SHIFTED, RANKED, SORTED, CATEGORICAL = range(4)
"""A histogram's bins are code ranges, code ranks, runs of sorted values, or categorical candidates."""

NO_END = 2**62
NO_PROXY = -1


class CurrentNode(Struct):
    record: Node
    block: Block
    positions: Int32s
    size: int
    is_contiguous: bool  # the positions are 0, 1, 2...
    entry_by_position: Int32s  # the inverse of `positions`; arbitrary at other positions
    has_entry_by_position: bool
    seed: int
    root_weight: float
    depth: int  # clipped to `COUNTED_DEPTHS`
    end: int  # of its range of subtree positions, counted over all roots; `NO_END` outside subtrees
    min_value: float  # the bounds under monotonic constraints
    max_value: float


class OutputStats(Struct):
    """One output of the current node, in quantized units."""

    index: int
    first_sum: int  # its range of columns in `Nodes.sums`
    n_sums: int
    classes: Uint16s  # the local class of each entry
    n_classes: int
    values: Float64s  # the target of each entry, overwritten by its int64 weighted, quantized target
    first_channel: int
    scale: float  # see `compute_output_scale`
    impurity: float
    parent_impurity: float  # of the entries that the current feature's candidates divide
    last_gain: float  # of the edge before the current vector of bins
    target_min: float
    target_scale: float
    target_range: float
    mean: float
    above_weight: int  # of the targets above `mean`, like `above_sum`
    above_sum: int
    offset: float  # ``target_min / target_scale``, for the Poisson criterion
    max_loss: float
    ranks: Int32s  # absolute error: each entry's index in the sorted `distinct_targets`
    distinct_targets: Float64s
    n_ranks: int


class NodeStats(Struct):
    counts: Int64s  # per entry; null if all are 1
    unit_weights: Float64s  # per entry, the quantized weight of one count; null if all are 1
    weights: Int64s  # per entry, count times unit weight; null if all are 1
    count: float
    weight: int
    outputs: OutputStats
    n_outputs: int
    n_channels: int
    totals: Int64s  # per channel
    impurity: float
    tolerance: float  # gains within this difference tie
    slack: float  # `tolerance` plus the rounding error of a bound
    min_weight: float  # of a branch
    resolution: int  # the maximum number of bins of a histogram that needs bounds


class Histogram(Struct):
    """One feature's histogram. A *root* histogram covers the node, and a *nested* one a range of bins."""

    rank: int
    feature: int
    codes: Uint16s  # by position
    entries: Int32s  # null for all entries of the node
    size: int
    proxy_entry: int  # one of `entries` that also stands for the unlisted ones, or `NO_PROXY`
    proxy_sums: Int64s  # per channel, of the unlisted entries
    has_proxy_sums: bool
    bins: Uint16s  # the bin of each of `entries`
    kind: int
    min_code: int  # `SHIFTED`: a bin is ``(code - min_code) >> shift``
    max_code: int
    shift: int
    ordering: int  # `CATEGORICAL`: the index of the category ordering
    n_bins: int
    sums: Int64s  # channel-major, `stride` bins apart; the missing bin is at ``pad_to_vector(n_bins)``
    stride: int
    has_missing: bool
    needs_bounds: bool  # a bin may hold several values
    base_sums: Int64s  # per channel, of the non-missing entries left of the first bin
    bounds: Float64s  # per bin, an upper bound on the gain of a threshold inside it
    max_bound: float
    next_bin: int  # where refinement resumes


class HistogramState(Struct):
    roots: Histogram
    nested: Histogram  # by refinement depth; the first also serves searches that keep no root histogram
    root_indices: Int32s  # by rank, the index in `roots`
    max_bounds: Float64s  # by rank
    n_scanned: int
    has_reused_roots: bool  # the node has more features than `roots` can keep
    selected: Int32s  # the indices of the root histograms that are built in one pass
    max_exact_bins: int  # a feature with fewer codes in the node gets a bin per code
    bin_buffer: Uint16s
    bin_capacity: int
    bin_step: int  # between the root histograms in `bin_buffer`
    sum_buffer: Int64s
    sum_capacity: int
    sum_step: int
    bound_buffer: (
        Float64s  # laid out like `sum_buffer`: each root's `bounds`, and at the end its `proxy_sums`
    )
    pairs: Int64s  # see `accumulate_paired`


class ScanState(Struct):
    totals: Int64s  # per channel, of the entries that the feature's candidates divide
    non_missing: Int64s
    missing: Int64s
    n_passes: int  # 2 if missing values are tried on the right and then on the left
    min_weight: float  # of a side
    running_sums: Int64s  # per channel, through the previous vector of bins; elsewhere scratch
    left_sums: Int64s  # a vector per local class; elsewhere scratch
    gains: Float64s  # per bin, of its upper edge
    is_scoring: bool  # whether `left_weights`, `n_thresholds` and `BestSplit.information` are computed
    left_weights: Int64s
    n_thresholds: int


class BestSplit(Struct):
    """The first candidate so far whose gain ties with `max_gain`; see `best_split`."""

    max_gain: float
    shared_max_gain: float  # over all threads that search the node
    needs_rescan: bool  # a discarded candidate may tie with `max_gain`
    gain: float  # -inf if there is no candidate
    rank: int
    feature: int
    code: int
    value: float
    missing_left: int
    information: float


class DeferredValues(Struct):
    """If `record` is set, the addresses from which its left and right values are still to be read."""

    record: Node
    left_address: Uint8s
    right_address: Uint8s


class SortState(Struct):
    keys: Float64s
    temp_keys: Float64s
    bin_ends: Int32s  # `SORTED`: the index in `keys` of each bin's last entry
    entries: Int32s  # see `sort_entries`


class PrefixState(Struct):
    """For absolute error and many classes, which score every prefix of the sorted entries."""

    gains: Float64s
    sums: Int64s  # the sums by target rank, or the weight of each prefix
    right_losses: Float64s
    right_medians: Float64s
    n_non_missing: int
    max_gain: float  # the highest approximate gain over all features


class RandomSplitState(Struct):
    codes: Uint16s  # of the current eight features
    ranges: Float64s  # their minima, maxima and thresholds
    candidates: Float64s  # see `random_split`
    masks: Uint16s  # see `random_masks`
    threshold: float  # of the histogram being scanned


class SparseState(Struct):
    """The node's stored values grouped by feature, and the current feature's values by entry."""

    matrix: SparseMatrix
    entry_by_row: Int32s  # entry + 1; all 0 between uses, like the next two
    rank_by_feature: Int32s  # rank + 1
    cursors: Int64s  # by rank
    ranks: Int32s  # per group
    ends: Int64s  # per group, in `entries` and `value_indices`
    entries: Int32s
    value_indices: Int32s  # into `values`
    values: Uint8s
    feature_entries: Int32s
    entry_values: Float64s
    entry_codes: Uint16s


class CategoricalState(Struct):
    sums: Int64s  # the current feature's histogram: a root histogram's sums, or `sum_buffer`
    stride: int
    n_bins: int
    sum_buffer: Int64s
    present: Int32s  # the categories in the node
    bins: Int32s  # the bin of each of `present`
    n_present: int
    is_sorted: bool
    order: Int32s  # indices into `present`; see `order_categories`
    lookup: Int32s  # by category; all 0 between uses
