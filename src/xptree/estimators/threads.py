"""Conversion of `n_jobs` to a thread count."""

import os
from functools import cache

import joblib

_count_cores = cache(joblib.cpu_count)
_THREAD_QUOTA = os.environ.get("OMP_NUM_THREADS", "")
"""joblib and Dask set each worker process's quota here. It is read once, as in OpenMP, because a
`LocalCluster` also sets it to 1 in the process that starts the workers."""


def count_threads(n_jobs: int | None) -> int:
    if n_jobs is not None:
        return int(n_jobs) if n_jobs > 0 else max(int(_count_cores() + 1 + n_jobs), 1)
    if _THREAD_QUOTA.isdecimal():
        return max(min(int(_THREAD_QUOTA), int(_count_cores())), 1)
    return 1 if joblib.parallel.get_active_backend()[0].nesting_level else int(_count_cores())
