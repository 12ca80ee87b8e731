"""The division of a SHAP job into batches of rows and groups of trees, and of those among threads."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from xptree.array_ops import Array, get_array_ops, raise_allocator_thresholds
from xptree.backends.shap.forest import ShapForest
from xptree.table import is_sparse
from xptree.threads import ThreadPool
from xptree.tree.model import check_matrix_shape

ROW_ALIGNMENT = 32
"""Compiled kernels process this many rows at a time."""
MAX_CALL_BATCHES = 4096
"""A kernel call takes at most this many `batch_elements` of steps, which bounds the delay of an interrupt."""
MIN_TASK_STEPS = 10_000_000
"""Fewer steps take less time than starting a thread."""
ELEMENT_STEPS = 64
"""The cost of converting and writing one element of the result."""
TASKS_PER_THREAD = 4
MIN_DEVICE_TRAVERSALS = 1 << 18
"""Fewer (row, tree) pairs would leave part of a GPU idle."""


def compute_shap_values(
    forest: ShapForest,
    kernel: Any,
    X: Array,
    thread_pool: ThreadPool,
    progress_callback: Callable[[int], None] = lambda _: None,
) -> Array:
    """Return the (rows, columns, `forest.width`) values. `progress_callback` receives numbers of rows."""
    check_matrix_shape(X, forest.min_feature_count)
    raise_allocator_thresholds()
    ops, row_count = get_array_ops(X), X.shape[0]
    xp, groups = ops.xp, forest.list_groups(ops)
    out = xp.zeros((row_count, forest.column_count, forest.width), dtype=xp.float64, device=ops.device)
    if not len(forest.outputs):
        return out
    size = _choose_batch_size(forest, X, len(groups), thread_pool.size)
    batches = [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]
    # Threads take batches of rows or groups of trees, whichever are more.
    serial_pool = thread_pool.make_serial()
    pools = (thread_pool, serial_pool) if len(batches) >= len(groups) else (serial_pool, thread_pool)
    locks = [threading.Lock() for _ in groups]

    def compute_batch(rows: slice, _: int) -> None:
        values = ops.as_float64(X[rows, :].toarray() if is_sparse(X) else X[rows, :])
        count, thread_sums = values.shape[0], dict[int, Array]()

        def accumulate_group(index: int, thread_index: int) -> None:
            if thread_index not in thread_sums:
                shape = count, forest.column_count, len(forest.outputs)
                thread_sums[thread_index] = xp.zeros(shape, dtype=xp.int64, device=ops.device)
            with locks[index]:  # Otherwise every thread would convert the group in a model's first call.
                kernel.load_group(values, groups[index])
            kernel.accumulate(values, groups[index], thread_sums[thread_index], serial_pool)
            progress_callback(count * (index + 1) // len(groups) - count * index // len(groups))

        pools[1].map(accumulate_group, range(len(groups)))
        first, *others = thread_sums.values()
        with np.errstate(under="ignore"):
            forest.write_values(ops, sum(others, first), out, rows)

    pools[0].map(compute_batch, batches)
    return out


def _choose_batch_size(forest: ShapForest, X: Array, group_count: int, thread_count: int) -> int:
    ops = get_array_ops(X)
    row_elements = X.shape[1] * len(forest.outputs)
    row_steps = forest.row_steps // group_count + ELEMENT_STEPS * row_elements
    size = MAX_CALL_BATCHES * ops.batch_elements // row_steps
    if ops.is_asynchronous:
        size = max(size, MIN_DEVICE_TRAVERSALS * group_count // len(forest.trees))
    size = min(size, ops.batch_elements // 4 // row_elements)
    if thread_count > 1 and group_count < (task_count := TASKS_PER_THREAD * thread_count):
        size = min(size, max(X.shape[0] // task_count, MIN_TASK_STEPS // row_steps))
    return int(max(size // ROW_ALIGNMENT, 1) * ROW_ALIGNMENT)
