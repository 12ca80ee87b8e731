"""The records that describe the training table and one level of a batch of trees."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from xptree.backends.cuda.compiler.intrinsics import divide, minimum
from xptree.backends.cuda.compiler.types import (
    Boolean,
    BooleanArray,
    Float64,
    Float64Array,
    Int32,
    Int32Array,
    Int64,
    Int64Array,
    Pointer,
    Uint32,
    Uint64Array,
)
from xptree.backends.cuda.matrix import Matrix, decode_float
from xptree.backends.cuda.specialization import REGRESSION, WEIGHTED, Sum, SumArray, SumType
from xptree.backends.cuda.warp import add_atomically, get_warp_index

TILE_SIZE = 512
"""The entries of one node that a warp processes in the kernels that visit every entry."""

WEIGHT, SECOND, ROWS, FIRST_CLASS = range(4)
"""The channels of a sum: its weight, the weight of class 1 or the sum of the targets, its number of rows,
and the weight of each class if there are more than two."""

NO_RANK = 2**31 - 1


class BinEdges(NamedTuple):
    """The edges of the ``"hist"`` splitter: ``values[offsets[feature] : offsets[feature + 1]]``."""

    is_used: Boolean
    values: Float64Array
    offsets: Int32Array


class Table(NamedTuple):
    """The training table. `binning` describes the codes, which the random splitter does not use."""

    matrix: Matrix
    edges: BinEdges
    codes: Int32Array
    code_stride: Int32
    missing_code: Int32
    second_codes: Int32Array
    """(features, `lookup_size`): the second-lowest code that is at least ``index << lookup_shift``."""
    lookup_shift: Int32
    lookup_size: Int32
    category_counts: Int32Array
    """Per feature; 0 for a numeric one."""
    features: Int32Array
    """The `feature_count` features that a split may use."""
    feature_count: Int32
    targets: Float64Array

    def read_code(self, row: Any, feature: Any) -> Any:
        return self.codes[np.int64(row) * self.code_stride + feature]


class Parameters(NamedTuple):
    """The fields of `GrowthParameters` that the shared formulas read, and the sizes of a node's sums."""

    max_depth: Int32
    min_samples_split: Int64
    min_samples_leaf: Int64
    min_weight_fraction_leaf: Float64
    min_impurity_decrease: Float64
    max_purity: Float64
    min_branch_weight: Float64
    gain_tolerance: Float64
    is_shuffled: Boolean
    label_count: Int32
    """The number of classes; 2 in regression, where label 1 means a target above the node's mean."""
    sum_count: Int32
    """The columns of `Statistics.sums`."""
    channel_count: Int32
    """The channels that a histogram stores: a weight per label, two target sums, and the rows if counted."""
    counts_rows: Boolean
    side_count: Int32
    """The sides that missing values may take: 2 if the table has any, and else 1."""
    max_category_count: Int32


class Entry(NamedTuple):
    """A row in a node, with the values that it adds to the node's sums."""

    row: Int32
    label: Int32
    weight: Sum
    target_sum: Sum

    def get_addend(self, channel: Any) -> Any:
        if channel == WEIGHT:
            return self.weight
        if channel == ROWS:
            return SumType(self.weight != 0)
        if REGRESSION:
            return self.target_sum
        else:
            label = 1 if channel == SECOND else channel - FIRST_CLASS
            return self.weight if self.label == label else SumType(0)


class Entries(NamedTuple):
    """Parallel arrays, in which each node owns a range."""

    packed: Uint64Array
    """``(count << label_bits | label) << 32 | row``."""
    label_bits: Uint32
    sample_weights: Float64Array
    weights: Int64Array
    """Quantized by `node_statistics`, as are `target_sums`."""
    target_sums: Int64Array
    category_branches: Int32Array
    """In the range of a node with a categorical split, ``category << 1 | branch`` in ascending order."""

    def get_row(self, index: Any) -> Any:
        return np.int32(self.packed[index])

    def get_count(self, index: Any) -> Any:
        return np.uint32(self.packed[index] >> 32) >> self.label_bits

    def load(self, index: Any) -> Any:
        packed = self.packed[index]
        tag = np.uint32(packed >> 32)
        weight = SumType(tag >> self.label_bits)
        target_sum = SumType(0)
        if WEIGHTED:
            weight = self.weights[index]
        if REGRESSION:
            target_sum = self.target_sums[index]
        return Entry(packed, tag & ((np.uint32(1) << self.label_bits) - 1), weight, target_sum)


def count_label_bits(class_count: int) -> int:
    """Return `Entries.label_bits`."""
    return max(class_count - 1, 1).bit_length()


class Tile(NamedTuple):
    node_index: Int32
    start: Int32
    stop: Int32


class Frontier(NamedTuple):
    """All nodes at one depth: tree after tree, and within a tree in breadth-first order."""

    depth: Int32
    node_count: Int32
    entry_count: Int64
    """At least the sum of `sizes`."""
    entries: Entries
    starts: Int32Array
    sizes: Int32Array
    seeds: Int64Array
    tree_indices: Int32Array
    root_weights: Float64Array
    """Per tree."""
    extra_tiles: Annotated[Any, Pointer(Tile)]
    """The tiles after the first of each node. Their number is in `extra_tile_counter`."""
    extra_tile_counter: Int64Array

    def get_tile(self) -> Any:
        """Return the tile of this warp, which is empty for a surplus warp."""
        index = get_warp_index()
        if index < self.node_count:
            start = self.starts[index]
            return Tile(index, start, start + minimum(self.sizes[index], TILE_SIZE))
        if index - self.node_count < self.extra_tile_counter[0]:
            return self.extra_tiles[index - self.node_count]
        return Tile(0, 0, 0)

    def store_node(self, index: Any, start: Any, size: Any, seed: Any, tree_index: Any) -> None:
        self.starts[index] = start
        self.sizes[index] = size
        self.seeds[index] = seed
        self.tree_indices[index] = tree_index
        if size > TILE_SIZE:
            tile_index = add_atomically(self.extra_tile_counter, 0, divide(size - 1, TILE_SIZE))
            for tile_start in range(start + TILE_SIZE, start + size, TILE_SIZE):
                tile_stop = minimum(tile_start + TILE_SIZE, start + size)
                self.extra_tiles[tile_index] = Tile(index, tile_start, tile_stop)
                tile_index += 1


def count_tiles(frontier: Frontier) -> int:
    """Return an upper bound on the number of tiles, which only the device knows."""
    return int(frontier.node_count + frontier.entry_count // TILE_SIZE)


class Node(NamedTuple):
    """The inputs to the gains of one node's splits. Floats are in the node's fixed-point scale."""

    start: Int32
    size: Int32
    weight: Sum
    second: Sum
    """The total of the channel `SECOND`."""
    min_rows: Int32
    present_class_count: Int32
    present_classes: Int32Array
    """With more than two classes, those of positive weight in ascending order."""
    class_weights: SumArray
    min_weight: Float64
    impurity: Float64
    tolerance: Float64
    slack: Float64
    impurity_scale: Float64
    mean: Float64
    target_range: Float64
    offset: Float64


class Statistics(NamedTuple):
    """Per node of a frontier."""

    ranges: Uint64Array
    """(nodes, 4): the count, and the encoded maxima of the weight, the target and its negation."""
    sums: SumArray
    """(nodes, `sum_count`), as in `Nodes.sums`."""
    present_classes: Int32Array
    nodes: Annotated[Any, Pointer(Node)]
    is_open: BooleanArray
    """Whether the node may be split and has no split yet."""
    weights: Float64Array
    """As a fitted tree stores them, as are `impurities` and `values`."""
    impurities: Float64Array
    values: Float64Array


class Split(NamedTuple):
    rank: Int32
    """The position of `feature` in the node's draw, or `NO_RANK` if the node has no split."""
    feature: Int32
    missing_branch: Int32
    max_left_code: Int32
    category_count: Int32
    """The elements of `Entries.category_branches`; 0 for a numeric split."""
    random_threshold: Float64


class Splits(NamedTuple):
    """Per node of a frontier."""

    best_gains: Uint64Array
    """Encoded by `encode_float`."""
    records: Annotated[Any, Pointer(Split)]
    is_accepted: Int32Array
    """1 if the split satisfies `has_min_gain`."""

    def get_best_gain(self, node_index: Any) -> Any:
        return decode_float(self.best_gains[node_index])


class Level(NamedTuple):
    """The argument that the search kernels share."""

    table: Table
    parameters: Parameters
    frontier: Frontier
    statistics: Statistics
    splits: Splits
