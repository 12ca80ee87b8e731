"""Raises an error for a model too large for memory, before the OS kills the process."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from xptree.kernels.types import GrowthParameters
from xptree.tree import Tree
from xptree.tree.model import FIELDS

MAX_UNCHECKED_VALUES = 1_000
"""With more values per node, the worst-case tree size is checked before growth."""
BYTES_PER_SUM = 16
"""While a tree is built, both the int64 sum and its float64 value are in memory."""
CGROUP_LIMIT_PATHS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
ADVICE = "Set max_leaf_nodes, max_depth or min_samples_leaf"


@cache
def get_system_memory() -> float:
    """Return the physical memory or the cgroup limit in bytes, or infinity if neither is known."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text("ascii")))
    return min(limits)


def check_largest_tree(params: GrowthParameters, max_leaves: int | None, n_rows: int) -> None:
    """Raise if the largest possible tree exceeds memory. Random targets grow nearly that tree."""
    value_count = params.value_width
    if value_count <= MAX_UNCHECKED_VALUES:
        return
    n_leaves = min(
        n_rows / max(params.min_samples_leaf, params.min_branch_weight),
        1 / max(params.min_weight_fraction_leaf, 1 / n_rows),
        math.inf if params.multiway else min(2.0 ** min(params.max_depth, 32), max_leaves or math.inf),
    )
    if (n_bytes := 2 * n_leaves * params.n_sums * BYTES_PER_SUM) > get_system_memory():
        noun = "classes" if params.n_classes else "outputs"
        raise ValueError(
            f"y has {value_count:,} {noun}, which every node stores. A tree on {n_rows:,} rows could "
            f"take {_format_sizes(n_bytes)}. {'Increase min_samples_leaf' if params.multiway else ADVICE}."
        )


def check_forest(first_tree: Tree, n_trees: int) -> None:
    """Extrapolate from `first_tree`, because the trees of a forest have similar sizes."""
    n_bytes = n_trees * sum(getattr(first_tree, name).nbytes for name in FIELDS)
    if n_bytes > get_system_memory():
        raise MemoryError(
            f"{n_trees:,} trees like the first would take {_format_sizes(n_bytes)}. "
            f"{ADVICE}, or lower n_estimators."
        )


def _format_sizes(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB, where this machine has {get_system_memory() / 1e9:,.1f} GB"
