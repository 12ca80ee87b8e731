"""The records that the builder and the backends exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps, get_array_ops
from xptree.criterion import Criterion
from xptree.kernels.nodes import LOSS, TARGET_SCALE, Nodes
from xptree.tree.model import FIELDS

NO_LIMIT = 2**31 - 1
COUNTED_DEPTHS = 128
NODE_INDEX_BITS = 32
UNNUMBERED = -1


class GrowthParameters(NamedTuple):
    """How a tree grows. The limits have scikit-learn's meanings."""

    criterion: str
    n_classes: int
    """0 for regression."""
    max_features: int = NO_LIMIT
    max_depth: int = NO_LIMIT
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_purity: float = np.inf
    multiway: bool = False
    """A categorical feature splits into a branch per category."""
    random_splitter: bool = False
    """Each feature has one random candidate split."""
    sample_features: bool = False
    """Each node draws the features in a separate random order, `max_features` at a time."""
    min_branch_weight: float = 0.0
    """C4.5's minimum weight of two branches. A numeric split's minimum also grows with the node's weight."""
    fractional_missing: bool = False
    """A sample with a missing value is excluded from gains, and its weight is divided among all branches."""
    counts_thresholds: bool = False
    """Every admissible threshold of a numeric feature is counted, so none may be skipped by a bound."""
    gain_tolerance: float = 0.0
    """The absolute difference, in bits, below which two gains tie."""
    n_classes_per_output: tuple[int, ...] = ()
    """If there are several outputs, their numbers of classes; zeros for regression."""
    custom_criterion: Criterion | None = None
    """Replaces the impurity of `criterion`, which is then "gini" or "squared_error" and selects the sums."""
    n_statistics: int = 0
    """How many of the last outputs are statistics of a regression's `custom_criterion`, and not predicted."""

    @property
    def is_quadratic(self) -> bool:
        """Whether the impurity is Gini or squared error."""
        return self.criterion in ("gini", "squared_error") and self.custom_criterion is None

    @property
    def has_bounds(self) -> bool:
        """Whether the impurity is known to be concave, so that a bin's sums bound the gains inside it."""
        return self.custom_criterion is None or bool(self.n_classes and self.custom_criterion.is_concave)

    @property
    def value_width(self) -> int:
        """The columns of `Tree.value`."""
        return sum(count or 1 for count in self.n_classes_per_output or (self.n_classes,)) - self.n_statistics

    @property
    def sum_widths(self) -> list[int]:
        """Each output's columns in `Nodes.sums`."""
        is_compact = not self.n_classes_per_output and self.criterion != "absolute_error"
        class_counts = self.n_classes_per_output or (self.n_classes,)
        return [count or (LOSS if is_compact else TARGET_SCALE) + 1 for count in class_counts]

    @property
    def n_sums(self) -> int:
        return sum(self.sum_widths)

    def select_output(self, class_count: int) -> "GrowthParameters":
        """Return the parameters of one of several outputs. A regression criterion spans them all."""
        criterion = self.custom_criterion if class_count else None
        return self._replace(
            n_classes=class_count, n_classes_per_output=(), custom_criterion=criterion, n_statistics=0
        )


@dataclass
class SharedFeatures:
    """The first `count` features, which are equal in every `TrainingData` that holds this object."""

    count: int
    binned: Any = None
    """The Numba backend stores their codes here, to bin them only once."""


class TrainingData(NamedTuple):
    values: Array
    """(rows, features) floats, on the device or as a CSR array. NaN is missing; categories are codes."""
    target: Array
    """int32 class codes or float64 values, on that device; (rows, outputs) if there are several outputs."""
    features: NDArray[np.int32]
    """The features that a split may use."""
    n_categories: NDArray[np.int32]
    """Per feature; 0 if it is numeric."""
    min_gap: NDArray[np.float64]
    """Per feature: with `counts_thresholds`, no threshold lies between values that are this close."""
    weighted: bool
    """Whether entries have fractional weights."""
    edges: list[NDArray[np.float64]] | None = None
    """If given, a numeric feature's values are replaced by the number of its edges below them."""
    directions: NDArray[np.int8] | None = None
    """If given, per feature: 1 or -1 if predictions must not fall or not rise with it. A node that is to be
    searched then holds the bounds on its children's values in ``left_value`` and ``right_value``."""
    max_count: int = 1
    """The largest integer weight of a row, times the bootstrap draws per row if those are more than one."""
    total_count: int = 0
    """The expected sum of the counts at a root."""
    shared_features: SharedFeatures | None = None


class Entries(NamedTuple):
    """The rows of consecutive nodes. An entry's weight is ``count * weight``; None means all ones."""

    rows: Array
    counts: Array | None = None
    weights: Array | None = None

    def take(self, indices: Array) -> "Entries":
        xp = get_array_ops(self.rows).xp
        return Entries(*(None if field is None else xp.take(field, indices) for field in self))

    def select_nodes(self, sizes: Array, node_indices: Array) -> "Entries":
        """Return the entries of the ascending `node_indices`, given the `sizes` of all nodes."""
        ops, count = get_array_ops(sizes), node_indices.shape[0]
        if count == sizes.shape[0]:
            return self
        offsets = ops.compute_offsets(sizes)
        if count and not ops.is_asynchronous and int(node_indices[-1] - node_indices[0]) < count:
            kept = slice(int(offsets[int(node_indices[0])]), int(offsets[int(node_indices[-1]) + 1]))
            return Entries(*(None if field is None else field[kept] for field in self))
        starts = ops.xp.take(offsets, node_indices)
        return self.take(ops.expand_ranges(starts, ops.xp.take(sizes, node_indices)))

    def join(self, *others: "Entries") -> "Entries":
        xp, all_fields = get_array_ops(self.rows).xp, zip(self, *others, strict=True)
        return Entries(*(None if fields[0] is None else xp.concat(fields) for fields in all_fields))


class Frontier(NamedTuple):
    """Open nodes of any number of trees. Node ``i`` has the next ``sizes[i]`` entries, of distinct rows."""

    entries: Entries
    """Under Dask, a handle that has only `select_nodes` and `join`."""
    sizes: Array
    depths: Array
    seeds: Array
    root_weights: Array
    """The weight at the root of the node's tree, where a limit on growth depends on it."""

    def select(self, node_indices: Array) -> "Frontier":
        """`node_indices` are ascending."""
        if node_indices.shape[0] == self.sizes.shape[0]:
            return self
        fields = (get_array_ops(self.sizes).xp.take(field, node_indices) for field in self[1:])
        return Frontier(self.entries.select_nodes(self.sizes, node_indices), *fields)

    @staticmethod
    def join(frontiers: "Sequence[Frontier]") -> "Frontier":
        if len(frontiers) == 1:
            return frontiers[0]
        entries, *per_node = zip(*frontiers, strict=True)
        xp = get_array_ops(frontiers[0].sizes).xp
        return Frontier(entries[0].join(*entries[1:]), *map(xp.concat, per_node))

    def to_device(self, ops: ArrayOps) -> "Frontier":
        return Frontier(Entries(*map(ops.to_device, self.entries)), *map(ops.to_device, self[1:]))


class FeatureScores(NamedTuple):
    """The best split of each (node, feature), per unit of the node's weight."""

    gain: Array
    """In scikit-learn's units; -inf where the feature has no valid split."""
    split_information: Array
    """In bits."""
    n_thresholds: Array
    """With `counts_thresholds`, a numeric feature's admissible thresholds; else 0."""


class Subtrees(NamedTuple):
    """Complete subtrees. Their ``first_child`` fields count from the start of `nodes`."""

    nodes: Nodes
    roots: NDArray[np.int64]
    """The indices of the roots in `nodes`."""
    root_ids: NDArray[np.int64]
    """The indices of the nodes that the roots replace, in the frontier or in `parent_result`."""
    parent_result: int = -1
    """The index of an earlier result of the same call, or -1."""


class UnorderedNodes(NamedTuple):
    """The nodes of some trees, in any order. Roots have the first ids, and siblings consecutive ids."""

    chunks: list[Nodes]
    first_ids: list[int]
    """Per chunk, the id that ``first_child`` counts from; `UNNUMBERED` if it is an index into the chunk."""
    locations: NDArray[np.int64]
    """Per id: ``chunk_index << NODE_INDEX_BITS | node_index``."""
    replacements: list[tuple[int, NDArray[np.int64], NDArray[np.int64]]]
    """(chunk_index, node_indices, locations): placeholder nodes, and the subtree roots that replace them."""
    n_trees: int
    at_midpoints: bool = False
    """Whether thresholds are plain midpoints. A backend may then compute them itself, and list only
    the splits whose adjacent values satisfy `midpoint.are_close`."""


class NumericSplits(NamedTuple):
    """Numeric splits, with the training values on both sides of each threshold."""

    nodes: NDArray[Any]
    feature: NDArray[np.int32]
    left_value: NDArray[np.float64]
    right_value: NDArray[np.float64]


class TreeArrays(NamedTuple):
    """Consecutive trees, each in breadth-first order."""

    fields: list[NDArray[Any]]
    """The fields of `Tree`. The caller computes the thresholds of `numeric_splits`."""
    tree_offsets: NDArray[np.int64]
    category_offsets: NDArray[np.int64]
    """Like `tree_offsets` for nodes: the start of each tree's categories, then their total count."""
    numeric_splits: NumericSplits
    depth_counts: NDArray[np.int64]
    """(depths, 2): the numbers of nodes and of rows."""

    def get_field(self, name: str) -> NDArray[Any]:
        return self.fields[FIELDS.index(name)]
