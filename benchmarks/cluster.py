"""Two one-thread Dask workers, against a fit in one process and xgboost.dask on the same cluster."""

from importlib.util import find_spec

from benchmarks import baselines, cluster_setup, report, tables
from benchmarks.cluster_setup import KINDS, distribute, distribute_table, open_cluster
from benchmarks.options import parse
from benchmarks.timing import time_best

N_WORKERS, DEPTH = 2, 10


def compare_fits(job, local, lazy, test, options):
    """Return one row of the report."""

    def measure(fit, table):
        # The first run also incurs page faults.
        fit(table.X, table, job)
        seconds, predict = time_best(lambda: fit(table.X, table, job), options.budget)
        predicted = predict(test.X) if table is local else predict(distribute(test.X)).compute()
        return seconds, f"{report.format_seconds(seconds)} ({test.score(predicted):.3f})"

    in_process, on_dask = measure(cluster_setup.XPTREE, local), measure(cluster_setup.XPTREE, lazy)
    row = job.n_trees, in_process[1], on_dask[1], measure(cluster_setup.XPTREE_DISTRIBUTED, lazy)[1]
    overhead = f"**{on_dask[0] / in_process[0]:.1f}x**"
    if "xgboost" not in options.peers or not find_spec("xgboost"):
        return *row, report.ABSENT, overhead, report.ABSENT
    xgboost = measure(cluster_setup.fit_xgboost_dask, lazy)
    return *row, xgboost[1], overhead, f"**{xgboost[0] / on_dask[0]:.1f}x**"


def main():
    options = parse(__doc__, rows=4_000_000, trees=8, budget=10.0, models=list(KINDS), peers=["xgboost"])
    train, test = tables.load_split("synthetic", options.rows)
    jobs = [baselines.make_job(kind, DEPTH, options.trees, train) for kind in map(KINDS.get, options.models)]
    # XGBoost's workers write to stdout, so the table is printed afterward.
    with open_cluster(N_WORKERS):
        lazy = distribute_table(train)
        rows = [compare_fits(job, train, lazy, test, options) for job in jobs]
    report.start_table(
        f"{train.title}, depth {DEPTH}, {N_WORKERS} workers",
        "The partitions are in the workers' memory, and the processes are warm. Held-out AUC in brackets. "
        "*Distributed* is xptree with `xptree.gather-limit` set below what one worker would need.",
        *("trees", "in process", "on Dask", "distributed", "xgboost.dask"),
        *("Dask over in process", "xgboost.dask over xptree"),
    )
    for row in rows:
        report.print_row(*row)


if __name__ == "__main__":
    main()
