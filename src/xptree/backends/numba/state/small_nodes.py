"""The structs of `small_nodes`. `small_nodes.buffers` allocates their buffers."""

from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, Int64s, Struct, Uint8s, Uint16s

IS_CATEGORICAL, IS_INEXACT = 1, 2
"""The bits of `SmallNodeQueue.feature_flags`."""


class SmallNode(Struct):
    """A queued node. It is padded to one vector, so that eight are transposed into lanes at once."""

    index: int
    seed: int
    depth: int
    root_weight: float
    first_position: int
    row_mask: int  # bit i is set if the node has the row at ``first_position + i``
    padding_0: int
    padding_1: int


class SmallNodeQueue(Struct):
    """The queued nodes, and a copy of their rows, which is indexed by position."""

    max_node_rows: int  # 0 if the growth parameters are not supported
    capacity: int
    n_rows: int
    n_reserved_nodes: int  # an upper bound on the descendants of the queued nodes
    rows: Int32s
    counts: Int32s
    weights: Float64s
    targets: Float64s
    labels: Uint16s
    classes: Int32s  # ``label << 8 | local class``, with the local classes of the enqueued node
    codes: Uint16s  # feature-major; by position if `copies_codes`, and else the table's, by row
    stride: int
    copies_codes: bool
    feature_flags: Uint8s
    nodes: SmallNode  # a list per batch size, from ``starts[size]`` to ``ends[size]``
    starts: Int64s
    ends: Int64s
    active: SmallNode  # the nodes being searched


class SmallNodeBatch(Struct):
    """Eight nodes, one per lane. Arrays hold a vector per entry, unless stated otherwise."""

    n_elements: int  # entries times `LANES`
    row_bits: Int64s  # the entry's bit of `row_mask`; 0 for padding
    positions: Int64s
    row_offsets: Int64s  # of the entry in a feature's codes or values
    counts: Int64s
    unit_weights: Float64s  # null if all are 1
    weights: Int64s
    classes: Int64s
    targets: Int64s  # the weighted, quantized targets, or the weights of each local class in order 1, 0, 2...
    n_classes: int
    class_weights: Int64s  # a vector per local class, in the order of `targets`, like `labels`
    labels: Int64s
    scratch: Int64s  # for vectors whose lanes are then read individually

    features: Int64s  # a vector per rank, like `swaps` and `feature_gains`
    swaps: Int32s
    feature_gains: Float64s
    best_features: Int64s  # one vector

    # The current feature of each lane.
    categorical_lanes: int  # a bit mask
    indices: Int64s
    values: Float64s  # codes or values; NaN if missing
    keys: Float64s  # `values`, or `ranks` if a lane is categorical
    ranks: Float64s
    temp: Float64s
    thresholds: Float64s  # a vector per candidate
    n_thresholds: int  # candidates times `LANES`
    n_passes: int
    gains: Float64s  # a vector per pass and candidate
    categories: Int32s
    category_ranks: Int32s  # the number of lower categories in the node
    n_categories: Int32s  # one vector
