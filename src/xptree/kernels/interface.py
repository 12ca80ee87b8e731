"""The protocols between the builder and the backends.

Every array with an element per entry or per node is on the device of the table. During growth the host reads
only sizes; it receives the nodes once, when the trees are complete.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, ArrayOps
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import (
    Entries,
    FeatureScores,
    Frontier,
    GrowthParameters,
    Subtrees,
    TrainingData,
    TreeArrays,
    UnorderedNodes,
)
from xptree.threads import ThreadPool


class FitContext(Protocol):
    """The members that `Kernels` and `Backend` share."""

    ops: ArrayOps
    params: GrowthParameters
    data: TrainingData
    thread_pool: ThreadPool

    def make_serial(self) -> Self:
        """Return a single-threaded copy that shares the binned data."""

    def draw_counts(
        self, seeds: NDArray[np.int64], n_draws: int, n_rows: int, /
    ) -> list[tuple[Array, Array]]:
        """Return which of `n_rows` rows each seed's bootstrap draws, and how often."""

    def pop_element_counts(self) -> NDArray[np.int64]:
        """Return the (`COUNTED_DEPTHS`, 2) counts of live and of binned values since the last call."""


class Kernels(FitContext, Protocol):
    """The kernels of one table and one set of parameters, from which `SearchBackend` makes a `Backend`."""

    grows_subtrees: bool
    """False if `select_subtree_roots` always returns None."""

    def compute_node_statistics(self, frontier: Frontier) -> Nodes:
        """Return the frontier's nodes as leaves."""

    def score_features(self, frontier: Frontier, nodes: Nodes, features: Array, /) -> FeatureScores:
        """Score each of the (nodes, drawn) `features` separately."""

    def find_splits(self, frontier: Frontier, nodes: Nodes, features: Array, /) -> tuple[Nodes, Array]:
        """Split each node on the best of its `features`, and return the nodes and each entry's branch.

        A node with no valid split stays a leaf. So does one whose split gains too little, but its
        ``left_value`` is then NaN, so that no more features are drawn for it.
        """

    def partition_entries(
        self, frontier: Frontier, nodes: Nodes, branches: Array, max_entries: int
    ) -> Iterator[tuple[Entries, Array]]:
        """Yield the entries and sizes of all children in order, in batches of up to about `max_entries`."""

    def select_subtree_roots(self, frontier: Frontier) -> NDArray[np.bool_] | None:
        """Return a host mask of the nodes to pass to `grow_subtrees`, or None if there are none."""

    def grow_subtrees(
        self, frontier: Frontier, progress_callback: Callable[[int], None], /
    ) -> list[Subtrees]:
        """Grow complete subtrees. `progress_callback` receives the number of entries assigned to leaves."""

    def build_tree_arrays(self, nodes: UnorderedNodes, /) -> TreeArrays:
        """Return the trees' arrays on the host. Their floats have the bits that `Statistics` gives.

        All nodes that the kernels have returned may be overwritten afterwards.
        """


class OpenNodes(Protocol):
    """A backend's frontier. The builder reads only these two sizes."""

    @property
    def depth(self) -> int: ...

    @property
    def entry_count(self) -> int: ...


class LevelSplits(Protocol):
    """A backend's splits of one frontier."""

    @property
    def split_entry_count(self) -> int: ...


class Backend(FitContext, Protocol):
    """The methods that the level-wise builder calls. It stores the nodes of one batch of trees at a time."""

    def count_batch_trees(self, entry_count: int) -> int:
        """Return how many trees of `entry_count` entries each should share a frontier."""

    def create_roots(
        self, samples: Sequence[Any], seeds: NDArray[np.int64], draw_count: int | None, sizes: Array = None
    ) -> Any:
        """Start a tree per seed, on separate samples, a shared sample, or `draw_count` draws from that.

        With the positive int64 `sizes`, each tree instead has that many consecutive rows of the only sample.
        """

    def grow_subtrees(self, frontier: Any, progress_callback: Callable[[int], None]) -> Any:
        """Complete the subtrees that this backend grows in one call. Return the other nodes, or None."""

    def complete_subtrees(self, progress_callback: Callable[[int], None]) -> None:
        """Complete any subtrees that `grow_subtrees` has deferred."""

    def compute_node_statistics(self, frontier: Any) -> Any:
        """Store the nodes of `frontier` as leaves, and return their statistics."""

    def get_total_impurities(self, statistics: Any) -> NDArray[np.float64]:
        """Return each node's weight times its impurity on the host, for `max_leaf_nodes`."""

    def find_splits(self, frontier: Any, statistics: Any, is_allowed: NDArray[np.bool_] | None) -> Any:
        """Apply the limits on growth, draw the features, and return the `LevelSplits`."""

    def get_split_nodes(self, splits: Any) -> NDArray[np.int64]:
        """Return the indices of the split nodes on the host, in the order of their children."""

    def partition_entries(self, frontier: Any, splits: Any) -> Iterator[Any]:
        """Return the children, in one frontier or in several batches."""

    def build_tree_arrays(self) -> TreeArrays:
        """Return the arrays of the batch's trees on the host, and release its nodes."""


class Predictor(Protocol):
    """A backend's traversal of some trees. `X` is like `TrainingData.values`; results are on its device."""

    def find_leaves(self, X: Array, thread_pool: ThreadPool) -> Array:
        """Return (rows, trees) int64 nodes. Under fractional routing, a row gets its heaviest leaf."""

    def predict_mean(self, X: Array, thread_pool: ThreadPool) -> Array:
        """Return the (rows, width) values of the trees, summed in their order and divided by their number."""
