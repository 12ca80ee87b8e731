"""The kernel that numbers grown nodes breadth-first, one block at a time."""

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import (
    as_int64s,
    as_uint8s,
    make_stack_allocator,
    optimization_barrier,
    prefetch,
)
from xptree.backends.numba.intrinsics.simd_types import LANES
from xptree.backends.numba.state import REGRESSION
from xptree.backends.numba.tree_arrays.buffers import (
    BLOCK_SIZE,
    REPLACED,
    Buffers,
    NodeRef,
    as_buffers,
    as_node_refs,
    resolve_location,
)
from xptree.backends.numba.tree_arrays.node_splits import (
    append_categories,
    fill_empty_leaves,
    needs_empty_leaf,
    resolve_missing_branches,
    write_splits,
)
from xptree.backends.numba.tree_arrays.node_values import write_node_values
from xptree.kernels.types import NODE_INDEX_BITS, UNNUMBERED

PREFETCH_DISTANCE = 32
allocate_refs = make_stack_allocator(BLOCK_SIZE * NodeRef.dtype.itemsize // 8)
allocate_indices = make_stack_allocator(BLOCK_SIZE)


def number_nodes(address: int) -> None:
    out, refs, categorical = as_buffers(address), as_node_refs(allocate_refs()), allocate_indices()
    out.tree_offsets[0] = out.category_offsets[0] = 0
    for tree in range(out.n_trees):
        root = start = out.n_nodes
        as_int64s(out.weight)[root], out.n_nodes, depth = out.locations[tree], root + 1, 0
        while start < out.n_nodes:
            stop, n_rows = out.n_nodes, 0
            for first in range(start, stop, BLOCK_SIZE):
                n = min(stop - first, BLOCK_SIZE)
                locate_nodes(out, refs, root, first, n)
                n_categorical = write_splits(out, refs, first, n, categorical)
                write_node_values(out, refs, first, n)
                # By now the prefetches of `write_splits` have completed.
                for i in range(n_categorical):
                    append_categories(out, refs[categorical[i]])
                for index in range(first, first + n):
                    n_rows += out.n_rows[index]
            counts = out.depth_counts + 2 * depth
            if depth == out.n_depths:
                counts[0], counts[1], out.n_depths = 0, 0, depth + 1
            counts[0], counts[1] = counts[0] + stop - start, counts[1] + n_rows
            start, depth = stop, depth + 1
        out.tree_offsets[tree + 1], out.category_offsets[tree + 1] = out.n_nodes, out.n_categories
        if out.category_counts:
            fill_empty_leaves(out, root)
        else:
            resolve_missing_branches(out, root)


def locate_nodes(out: Buffers, refs: NodeRef, root: int, start: int, n: int) -> None:
    """Fill `refs` for a block and enqueue its children, without branching on whether a node is a leaf."""
    queue, n_nodes, is_multiway = as_int64s(out.weight), out.n_nodes, bool(out.category_counts)
    first_child, counts = out.first_child + start, out.n_children + start
    for i in range(n):
        prefetch_node(out, queue[min(start + i + PREFETCH_DISTANCE, n_nodes - 1)])
        location = queue[start + i]
        chunk, node, sums = resolve_location(out, location)
        if node.n_children == REPLACED:
            location = node.n_rows
            chunk, node, sums = resolve_location(out, location)
        refs[i].chunk, refs[i].node, refs[i].sums = chunk, node, sums
        n_children, children = node.n_children, queue + n_nodes
        prefetch(children + 2 * BLOCK_SIZE)
        if chunk.first_id == UNNUMBERED:
            first = (location >> NODE_INDEX_BITS << NODE_INDEX_BITS) + node.first_child
            children[0], children[1] = first, first + 1
            for branch in range(2, n_children):
                children[branch] = first + optimization_barrier(branch)
        else:
            first = chunk.first_id + node.first_child
            for branch in range(n_children):
                children[branch] = out.locations[first + optimization_barrier(branch)]
        if is_multiway and needs_empty_leaf(out, node.feature, node.n_categories):
            children[n_children], n_children = out.empty_leaf, n_children + 1
        first_child[i], counts[i] = n_nodes - root, n_children
        n_nodes += n_children
    out.n_nodes = n_nodes


@inline
def prefetch_node(out: Buffers, location: int) -> None:
    _, node, sums = resolve_location(out, location)
    prefetch(node)
    prefetch(as_uint8s(node[1]) + -1)
    prefetch(sums)
    for i in range(LANES, 0 if REGRESSION else min(out.n_sums + LANES - 2, 8 * LANES), LANES):
        prefetch(sums + min(i, out.n_sums - 1))
