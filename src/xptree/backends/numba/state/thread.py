"""`ThreadState`, and the structs for its tasks, subtrees and results."""

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    Embedded,
    Float64s,
    Int32s,
    Int64s,
    Struct,
    Uint8s,
    Uint16s,
    make_pointer_cast,
)
from xptree.backends.numba.state import MULTI_OUTPUT, Node, Parameters, search
from xptree.backends.numba.state.data import Block, Feature, Matrix
from xptree.backends.numba.state.small_nodes import SmallNodeBatch, SmallNodeQueue


class Job(Struct):
    """A `Frontier` and the other arguments and results of one `Kernels` method, shared by all threads."""

    rows: Int32s
    counts: Int32s
    weights: Float64s
    offsets: Int64s
    depths: Int64s
    seeds: Int64s
    root_weights: Float64s
    features: Int32s
    n_features: int
    feature_step: int  # between the nodes' rows of `features`; 0 if all have the same
    nodes: Node
    sums: Int64s
    branches: Int32s
    gains: Float64s
    split_information: Float64s
    n_thresholds: Int64s
    first_child: Int64s
    child_offsets: Int64s
    child_sizes: Int64s
    child_rows: Int32s
    child_counts: Int32s
    child_weights: Float64s


class TaskState(Struct):
    """The ranges of a job's nodes and feature ranks that this thread processes."""

    job: Job
    next_node: int
    stop_node: int
    first_rank: int
    stop_rank: int


class PendingNode(Struct):
    index: int  # in `Results.nodes`, like `parent` and `sibling`
    parent: int
    sibling: int  # if not negative, the parent's only other child, whose statistics are computed first
    start: int  # in `SubtreeState.positions`
    size: int
    depth: int
    seed: int
    block: int
    min_value: float
    max_value: float


class SubtreeState(Struct):
    pending: PendingNode  # a stack from `first_pending` to `stop_pending`; nodes are donated from the bottom
    first_pending: int
    stop_pending: int
    positions: Int32s
    position_base: int  # grows with each root, so that `CurrentNode.end` never decreases between roots
    swaps: Int32s  # the swaps of the feature shuffle, which are undone after each node
    elements_per_row: int  # see `BinnedData.estimate_elements`
    n_idle: Int64s  # one element: the scheduler's count of idle threads
    n_leaf_entries: int  # since the last progress report


class BlockState(Struct):
    stack: Block
    row_major_codes: Uint16s  # if set, a copy of the table's codes from which a block takes one read per row
    arena: Uint8s
    arena_bytes: int
    row_bytes: int
    max_exclusive_rows: int
    identity: Int32s  # 0, 1, 2...: the positions in an exclusive block


class Results(Struct):
    """The arrays of `Nodes`. Python grows them when a task returns `FULL`."""

    nodes: Node
    sums: Int64s
    n_nodes: int
    node_capacity: int
    n_required_nodes: int
    categories: Int32s
    n_categories: int
    category_capacity: int
    n_required_categories: int
    roots: Int64s  # the index in `nodes` of each frontier node


class ThreadState(Struct):
    """The constants of a fit, and one thread's state for each stage."""

    params: Parameters
    matrix: Matrix
    features: Feature
    feature_order: Int32s  # the `n_features` features that a split may use
    n_features: int
    n_sums: int
    max_bins: int
    max_categories: int
    is_monotonic: bool
    counts_rows: bool

    branches: Int32s  # per entry; scratch until the split is finalized
    scratch: Int32s  # per entry
    child_ends: Int32s  # see `partition`
    constant_until: Int64s  # per feature, the `end` of the last node in which it was constant
    element_counts: Int64s  # see `Kernels.pop_element_counts`

    task: Embedded[TaskState]
    node: Embedded[search.CurrentNode]
    stats: Embedded[search.NodeStats]
    histograms: Embedded[search.HistogramState]
    scan: Embedded[search.ScanState]
    best: Embedded[search.BestSplit]
    deferred: Embedded[search.DeferredValues]
    sort: Embedded[search.SortState]
    prefix: Embedded[search.PrefixState]
    random: Embedded[search.RandomSplitState]
    sparse: Embedded[search.SparseState]
    categorical: Embedded[search.CategoricalState]
    blocks: Embedded[BlockState]
    subtree: Embedded[SubtreeState]
    queue: Embedded[SmallNodeQueue]
    batch: Embedded[SmallNodeBatch]
    results: Embedded[Results]


as_thread_state = make_pointer_cast(ThreadState)


@inline
def count_outputs(stats: search.NodeStats) -> int:
    return stats.n_outputs if MULTI_OUTPUT else 1
