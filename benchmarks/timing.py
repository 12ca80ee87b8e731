"""Timing: the best of several runs, and fits in a child process with a timeout."""

import math
import multiprocessing
import sys
import time
from typing import NamedTuple

MIN_RUNS, MAX_RUNS = 3, 5
MIN_BUDGET = 0.6
"""The seconds that the first `MIN_RUNS` runs may take, regardless of the budget."""
WARM_UP_ROWS = 2000
WARM_UP_ELEMENTS = 60_000
TIMEOUT_MARGIN = 1.1
"""A first run is often this much slower than the best of several."""
TRIAL_TIMEOUT = 1.5
"""A baseline with a longer timeout, in seconds, is first tried on a tenth of the rows."""
TRIAL_GROWTH = 7
"""A conservative lower bound on the time ratio for ten times the rows."""


class Result(NamedTuple):
    seconds: float
    """Including the encoding of the raw table. After a timeout, the timeout."""
    model_seconds: float
    """Without the encoding."""
    score: float | None = None
    timed_out: bool = False


def time_once(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _get_budget(budget, times):
    return max(budget, MIN_BUDGET) if len(times) < MIN_RUNS else budget


def time_best(function, budget, max_runs=MAX_RUNS):
    """Return the minimum time of the runs that fit in `budget` seconds, and the last result.

    There is at least one run, and `MIN_RUNS` if they are short, because the first incurs page faults. A run
    in which Numba compiled or loaded a kernel does not count.
    """
    from numba.core import event

    times = []
    while not times or (len(times) < max_runs and sum(times) + min(times) < _get_budget(budget, times)):
        with event.install_recorder("numba:compiler_lock") as compiler:
            seconds, result = time_once(function)
        if not compiler.buffer:
            times.append(seconds)
    return min(times), result


def fit_raw(library, table, job):
    """Fit from the raw table; return the functions that encode new rows and predict encoded ones."""
    X, encode = library.encode(table.X)
    return encode, library.fit(X, table, job)


def measure_fit(library, train, test, job, budget, notify=lambda: None, max_runs=MAX_RUNS):
    """Time a fit, and score it if there is a `test`. `notify` is called around each timed fit."""
    n_rows = min(WARM_UP_ROWS, WARM_UP_ELEMENTS // train.X.shape[1])
    sample = train.take(slice(None, None, -(-len(train.y) // n_rows)))
    fit_raw(library, sample, job._replace(n_trees=min(job.n_trees, 2)))
    encoding_seconds, (X, encode) = time_best(lambda: library.encode(train.X), budget / 4)

    def fit():
        notify()
        predict = library.fit(X, train, job)
        notify()
        return predict

    seconds, predict = time_best(fit, budget, max_runs)
    return Result(encoding_seconds + seconds, seconds, test and test.score(predict(encode(test.X))))


def run_in_subprocess(function, timeout=math.inf):
    """Return ``function(notify)`` from a forked child, or None if it fails.

    The child is killed if `timeout` seconds pass between its first two calls of `notify`. Baselines never run
    in the parent, because their OpenMP threads would not survive the next fork.
    """
    if "fork" not in multiprocessing.get_all_start_methods():
        return function(lambda: None)
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(lambda: sender.send(None))))
    child.start()
    sender.close()
    try:
        message = receiver.recv()
        if message is None and not receiver.poll(None if timeout == math.inf else timeout):
            return Result(timeout, timeout, timed_out=True)
        while message is None:
            message = receiver.recv()
        return message
    except EOFError:
        print("A baseline failed, and is omitted from this row.", file=sys.stderr)
        return None
    finally:
        child.kill()
        child.join()


def measure_baselines(candidates, train, test, job, budget, timeout, min_timeouts=None, max_runs=MAX_RUNS):
    """Return the `Result` of each baseline that supports `job`, by name.

    A baseline is killed only after `timeout` and its entry in `min_timeouts`, once it cannot be the fastest.
    So the fastest always finishes, and running the likeliest first saves time.
    """

    def measure(baseline, table, test, timeout):
        return run_in_subprocess(
            lambda notify: measure_fit(baseline, table, test, job, budget, notify, max_runs), timeout
        )

    def fails_trial(baseline, timeout):
        # Only sorting and unlimited depth are certain to scale at least linearly with the rows.
        if not TRIAL_TIMEOUT < timeout < math.inf or (job.depth and baseline.name != "scikit-learn"):
            return False
        trial = measure(baseline, train.take(slice(None, None, 10)), None, timeout / TRIAL_GROWTH)
        return trial is not None and trial.timed_out

    likely_fastest = "oneDAL" if job.depth is None or train.n_classes > 2 else "LightGBM"
    results = {}
    for baseline in sorted(candidates, key=lambda baseline: baseline.name != likely_fastest):
        if baseline.supports(train, job):
            fastest = min((result.seconds for result in results.values()), default=math.inf)
            baseline_timeout = max(timeout, TIMEOUT_MARGIN * fastest)
            min_timeout = (min_timeouts or {}).get(baseline.name, 0)
            if not min_timeout and fails_trial(baseline, baseline_timeout):
                results[baseline.name] = Result(baseline_timeout, baseline_timeout, timed_out=True)
            elif result := measure(baseline, train, test, max(baseline_timeout, min_timeout)):
                results[baseline.name] = result
    return results
