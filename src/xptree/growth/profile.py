"""Node counts and timings of a fit, by depth."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import ArrayOps
from xptree.kernels.types import COUNTED_DEPTHS

TIMED_STAGES = ("summarise", "survey", "search", "partition", "finish")


class Profile:
    """The ``fit_profile_`` of a model. Records are appended during the fit, and summed on demand.

    The columns of `to_dict` and `to_frame` have an element per depth, over all trees as they were grown,
    before any pruning:

    ``depth``, ``nodes``, ``rows``
        The level's nodes, and the rows in them.
    ``live_share``
        The fraction of histogram inputs in live bins, whose bound reached the best edge's gain.
        NaN without histograms, and past depth 127, which includes all deeper levels.
    ``summarise``, ``survey``, ``search``, ``partition``, ``finish``
        Seconds for node statistics, feature scores, split search, partitioning and subtree growth, summed
        over threads. A subtree's time counts at the depth of its root. On a GPU, timing synchronizes the
        device, so times are NaN unless the environment variable ``XPTREE_PROFILE`` is 1.
    ``finished_rows``
        The rows in subtrees rooted at this depth.

    A pickle keeps only ``depth``, ``nodes`` and ``rows``, so that equal fits give equal pickles.
    """

    has_timings = True

    def __init__(self) -> None:
        # Pickles store these names.
        self.levels: list[NDArray[np.int64]] = []  # `TreeArrays.depth_counts` per batch of trees
        self.cells: list[NDArray[np.int64]] = []  # `Kernels.pop_element_counts` per batch
        self.notes: list[tuple[int, str, float]] = []  # (depth, column, value)

    def merge(self, other: "Profile") -> None:
        self.levels += other.levels
        self.notes += other.notes
        self.cells += other.cells

    def copy_counts(self) -> "Profile":
        """Return a profile with only the nodes and rows, which are the same for equal fits."""
        columns, profile = self.to_dict(), Profile()
        profile.levels.append(np.stack([columns["nodes"], columns["rows"]], axis=1))
        profile.has_timings = False
        return profile

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Return the columns as arrays."""
        depth_count = max(map(len, self.levels), default=0)
        depth_counts = np.zeros((depth_count, 2), np.int64)
        for counts in self.levels:
            depth_counts[: len(counts)] += counts
        nodes, rows = depth_counts.T
        totals = {name: np.full(depth_count, 0.0 if self.has_timings else np.nan) for name in TIMED_STAGES}
        totals["finished_rows"] = np.zeros(depth_count)
        for depth, name, value in self.notes:
            totals[name][depth] += value
        counted = np.zeros((max(depth_count, COUNTED_DEPTHS), 2))
        counted[:COUNTED_DEPTHS] = sum(self.cells)
        live, binned = counted[:depth_count].T
        fraction = live / np.where(binned > 0, binned, np.nan)
        columns = {"depth": np.arange(depth_count), "nodes": nodes, "rows": rows, "live_share": fraction}
        return columns | totals | {"finished_rows": totals["finished_rows"].astype(np.int64)}

    def to_frame(self, library: str = "pandas") -> Any:
        """Return a ``"pandas"``, ``"polars"`` or ``"pyarrow"`` frame. The library must be installed."""
        import narwhals as nw

        return nw.from_dict(self.to_dict(), backend=library).to_native()  # type: ignore[arg-type]

    def __repr__(self) -> str:
        columns = [
            [name, *(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values.tolist())]
            for name, values in self.to_dict().items()
        ]
        padded = [[value.rjust(max(map(len, column))) for value in column] for column in columns]
        return "\n".join(map("  ".join, zip(*padded, strict=True)))


def strip_timings(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's `attributes` with only the counts in ``fit_profile_``."""
    if "fit_profile_" not in attributes:
        return attributes
    return attributes | {"fit_profile_": attributes["fit_profile_"].copy_counts()}


class KernelTimer:
    """Records the call times of one thread in a profile."""

    def __init__(self, profile: Profile, ops: ArrayOps) -> None:
        self.profile, self.record, self._ops = profile, profile.notes.append, ops
        self._is_on_host = ops.xp is np or str(ops.device) == "cpu"

    def time[Result](self, depth: int, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
        start = self._read_clock()
        result = function(*arguments)
        self.record((depth, name, self._read_clock() - start))
        return result

    def time_nested[Result](
        self, depth: int, name: str, outer_name: str, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Like `time`, and subtract the time from the enclosing `outer_name`."""
        start = self._read_clock()
        result = self.time(depth, name, function, *arguments)
        self.record((depth, outer_name, start - self._read_clock()))
        return result

    def time_items[Result](self, depth: int, name: str, items: Iterator[Result]) -> Iterator[Result]:
        """Time the production of each of `items`, none of which is None, without keeping it alive."""
        return iter(partial(self.time, depth, name, next, items, None), None)

    def _read_clock(self) -> float:
        if not self._is_on_host:
            if os.environ.get("XPTREE_PROFILE") != "1":
                return np.nan
            # A download synchronizes the device.
            self._ops.to_host(self._ops.full(1, 0))
        return perf_counter()
