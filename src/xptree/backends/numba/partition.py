"""Stable partitioning of a node's entries by branch. Child c then ends at ``state.child_ends[c]``.

The bin buffer is unused after a search, so it holds a binary split's uint8 branches, followed by scratch.
"""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, Uint8s, as_int32s, as_uint8s
from xptree.backends.numba.row_blocks import gather_values
from xptree.backends.numba.state.thread import ThreadState

PARTITION_BYTES_PER_ENTRY = 5
BOTH_BRANCHES = 2
"""`ALL_BRANCHES` among the uint8 branches."""


@inline
def get_binary_branches(state: ThreadState) -> Uint8s:
    return as_uint8s(state.histograms.bin_buffer)


@inline
def get_partition_buffer(state: ThreadState, n: int) -> Uint8s:
    return get_binary_branches(state) + ((n + 127) & -64)


def partition_binary(state: ThreadState, items: Int32s, branches: Any, n: int) -> None:
    temp, n_right = as_int32s(get_partition_buffer(state, n)), 0
    for i in range(n):
        item = items[i]
        items[i - n_right], temp[n_right] = item, item
        n_right += branches[i]
    state.child_ends[0], state.child_ends[1] = n - n_right, n
    for i in range(n_right):
        items[n - n_right + i] = temp[i]


def partition_multiway(state: ThreadState, items: Int32s, branches: Int32s, n: int, n_children: int) -> None:
    ends, temp = state.child_ends, as_int32s(get_partition_buffer(state, n))
    for child in range(n_children + 1):
        ends[child] = 0
    for i in range(n):
        ends[branches[i] + 1] += 1
    for child in range(n_children):
        ends[child + 1] += ends[child]
    for i in range(n):
        temp[ends[branches[i]]] = items[i]
        ends[branches[i]] += 1
    for i in range(n):
        items[i] = temp[i]


@inline
def partition_entries(state: ThreadState, index: int) -> None:
    """Write the entries of frontier node `index` to the job's child arrays."""
    job, order, ends = state.task.job, state.subtree.positions, state.child_ends
    start, n_children, offset = job.offsets[index], job.nodes[index].n_children, job.child_offsets[index]
    n = job.offsets[index + 1] - start
    if not n_children:
        return
    for i in range(n):
        order[i] = start + i
    if n_children == 2:
        partition_binary(state, order, job.branches + start, n)
    else:
        partition_multiway(state, order, job.branches + start, n, n_children)
    for child in range(n_children):
        job.child_sizes[job.first_child[index] + child] = ends[child] - (ends[child - 1] if child else 0)
    gather_values(job.rows, order, n, job.child_rows + offset)
    if job.counts:
        gather_values(job.counts, order, n, job.child_counts + offset)
    if job.weights:
        gather_values(job.weights, order, n, job.child_weights + offset)
