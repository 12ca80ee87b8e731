"""The kernel's input and output. A node's *location* is ``chunk << NODE_INDEX_BITS | index``."""

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, Int64s, Struct, make_pointer_cast
from xptree.backends.numba.state import Node
from xptree.kernels.types import NODE_INDEX_BITS

REPLACED = -1
"""The ``n_children`` of a placeholder node, whose ``n_rows`` is the location of its replacement."""
BLOCK_SIZE = 64
"""The nodes of one depth that are located together, and then written field by field."""


class Chunk(Struct):
    records: Node
    sums: Int64s
    categories: Int32s
    n_categories: int
    first_id: int


class NodeRef(Struct):
    chunk: Chunk
    node: Node
    sums: Int64s


class Buffers(Struct):
    """An `UnorderedNodes`, followed by the `TreeArrays` under construction."""

    chunks: Chunk
    locations: Int64s
    n_trees: int
    sum_widths: Int64s
    n_outputs: int
    n_sums: int
    width: int
    is_weighted: bool
    category_counts: Int32s
    """Per feature; null unless splits are multiway."""
    scales: Float64s
    """`midpoint.DECIMAL_SCALES`; null if the caller computes all thresholds."""
    empty_leaf: int
    """The location of a leaf without rows, for multiway splits."""

    feature: Int32s
    threshold: Float64s
    n_children: Int32s
    first_child: Int32s
    missing_branch: Int32s
    n_levels: Int32s
    levels: Int32s
    level_branch: Int32s
    n_rows: Int32s
    weight: Float64s
    """Doubles as the breadth-first queue: holds a node's location until the node is written."""
    value: Float64s
    """Zeroed in advance for classification."""
    impurity: Float64s
    tree_offsets: Int64s
    category_offsets: Int64s
    split_nodes: Int64s
    split_feature: Int32s
    left_value: Float64s
    right_value: Float64s
    depth_counts: Int64s
    n_nodes: int
    n_categories: int
    n_splits: int
    n_depths: int


as_buffers, as_node_refs = make_pointer_cast(Buffers), make_pointer_cast(NodeRef)


@inline
def resolve_location(out: Buffers, location: int) -> tuple[Chunk, Node, Int64s]:
    chunk, index = out.chunks[location >> NODE_INDEX_BITS], location & ((1 << NODE_INDEX_BITS) - 1)
    return chunk, chunk.records[index], chunk.sums + index * out.n_sums
