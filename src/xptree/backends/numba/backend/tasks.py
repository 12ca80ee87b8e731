"""The tasks that a thread runs on a range of a frontier's nodes. `run_task` is the compiled entry point."""

from xptree.backends.numba.backend.subtrees import (
    DONE,
    FULL,
    can_store_split,
    donate_node,
    grow_subtrees,
    load_frontier_node,
)
from xptree.backends.numba.best_split import NO_GAIN, reset_best_split, update_max_gain
from xptree.backends.numba.finalize_split import finalize_split, read_deferred_values
from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.simd_ops import to_float64, where
from xptree.backends.numba.node_search import REFINE, SCAN, find_best_split
from xptree.backends.numba.node_statistics import compute_node_statistics, prepare_search
from xptree.backends.numba.partition import BOTH_BRANCHES, get_binary_branches, partition_entries
from xptree.backends.numba.state.thread import ThreadState, as_thread_state
from xptree.kernels.logarithm import LN2
from xptree.kernels.quantization import compute_impurity_scale
from xptree.tree import ALL_BRANCHES

STATISTICS, SCORE, SEARCH, PARTITION, GROW, DONATE = range(6)
SHARED_SCAN, SHARED_REFINE, SHARED_RESOLVE, SHARED_FINALIZE = range(6, 10)
"""The stages of the search of one node whose features are divided among threads."""


def run_task(address: int, task: int) -> int:
    state, status = as_thread_state(address), DONE
    if task == GROW:
        status = grow_subtrees(state)
    elif task == DONATE:
        donate_node(state)
    elif task < SHARED_SCAN:
        status = process_nodes(state, task)
    elif task < SHARED_FINALIZE:
        search_shared_node(state, task)
    elif can_store_split(state, state.node.size):
        write_split(state, state.task.next_node)
    else:
        status = FULL
    read_deferred_values(state)
    return status


def start_search(state: ThreadState, index: int) -> None:
    """Threads may share the node, so each computes its statistics in its first result record."""
    load_frontier_node(state, index)
    compute_node_statistics(state, state.results.nodes, state.results.sums, False)
    prepare_search(state, state.results.sums)
    reset_best_split(state.best, NO_GAIN)
    record = state.task.job.nodes[index]
    state.node.min_value, state.node.max_value = record.left_value, record.right_value


@inline
def process_nodes(state: ThreadState, task: int) -> int:
    job = state.task.job
    while state.task.next_node < state.task.stop_node:
        index = state.task.next_node
        if task == STATISTICS:
            load_frontier_node(state, index)
            compute_node_statistics(state, job.nodes[index], job.sums + index * state.n_sums, False)
        elif task == PARTITION:
            partition_entries(state, index)
        elif not can_store_split(state, job.offsets[index + 1] - job.offsets[index]):
            return FULL
        else:
            start_search(state, index)
            if task == SCORE:
                score_features(state, index)
            else:
                find_best_split(state, job.features + index * job.feature_step, job.n_features, SCAN | REFINE)
                write_split(state, index)
        state.task.next_node += 1
    return DONE


def write_split(state: ThreadState, index: int) -> None:
    """Finalize the split of a frontier node into the job's record and branches."""
    job, n = state.task.job, state.node.size
    binary_branches, branches = get_binary_branches(state), state.branches
    record, out = job.nodes[index], job.branches + job.offsets[index]
    state.node.record = record
    finalize_split(state)
    for i in range(n if record.n_children == 2 else 0):
        out[i] = where(binary_branches[i] == BOTH_BRANCHES, ALL_BRANCHES, binary_branches[i])
    for i in range(n if record.n_children > 2 else 0):
        out[i] = branches[i]


@inline
def score_features(state: ThreadState, index: int) -> None:
    job, best, weight = state.task.job, state.best, to_float64(state.stats.weight)
    for rank in range(state.task.first_rank, state.task.stop_rank):
        reset_best_split(best, NO_GAIN)
        state.scan.n_thresholds, best.information, i = 0, 0.0, index * job.n_features + rank
        find_best_split(state, job.features + (index * job.feature_step + rank), 1, SCAN | REFINE)
        job.gains[i] = best.gain / weight * compute_impurity_scale(1.0, state.node.record.target_scale)
        job.split_information[i] = best.information / weight / LN2
        job.n_thresholds[i] = state.scan.n_thresholds if state.params.counts_thresholds else 0


@inline
def search_shared_node(state: ThreadState, stage: int) -> None:
    task = state.task
    if stage == SHARED_SCAN:
        start_search(state, task.next_node)
    else:
        update_max_gain(state, state.best.shared_max_gain)
        if stage == SHARED_RESOLVE:
            state.histograms.n_scanned = 0  # only a rescan remains
    features = task.job.features + (task.next_node * task.job.feature_step + task.first_rank)
    stages = SCAN if stage == SHARED_SCAN else REFINE
    find_best_split(state, features, task.stop_rank - task.first_rank, stages)
