"""Monotonic bins for a scorecard: the information value and the time, beside optbinning."""

from functools import partial

import numpy as np

from benchmarks import encodings, report, tables
from benchmarks.options import load_selected, parse
from benchmarks.timing import time_best
from xptree import TreeDiscretizer

TABLES = dict.fromkeys(["german", "telco", "adult", "bank"])
MAX_BINS, MIN_BIN_SIZE = 5, 0.05


def fit_xptree(X, y):
    model = TreeDiscretizer(max_bins=MAX_BINS, min_bin_size=MIN_BIN_SIZE, monotonic="auto", kernels="tuned")
    return model.fit(X, y).transform


def fit_optbinning(X, y):
    from optbinning import BinningProcess

    names = list(X.columns)
    trends = {name: {"monotonic_trend": "auto_asc_desc"} for name in names}
    model = BinningProcess(names, max_n_bins=MAX_BINS, min_bin_size=MIN_BIN_SIZE, binning_fit_params=trends)
    model.fit(X, y)
    return lambda rows: model.transform(rows, metric="indices", metric_missing=MAX_BINS).to_numpy()


def compute_information_value(codes, y):
    """Return the sum over the columns of `codes`. A bin with one class gets half a row of each."""
    total = 0.0
    for column in codes.T.astype(int):
        counts = np.array([np.bincount(column[y == label], minlength=MAX_BINS + 1) for label in (0, 1)])
        counts = counts[:, counts.any(axis=0)]
        first, second = (counts + 0.5 * ~counts.all(axis=0)) / counts.sum(axis=1, keepdims=True)
        total += (second - first) @ np.log(second / first)
    return total


def main():
    options = parse(__doc__, budget=1.0, tables=None, rows=None)
    report.start_table(
        "Monotonic bins",
        f"At most {MAX_BINS} bins of at least {MIN_BIN_SIZE:.0%} of the rows, for each numeric column. The "
        "information value is summed over the columns: on the training rows (and on held-out ones).",
        *("table", "xptree", "optbinning", "xptree time", "optbinning time"),
    )
    for split in load_selected(options, TABLES, tables.load_split):
        is_text = np.isin(np.arange(split[0].X.shape[1]), encodings.find_text_columns(split[0].X))
        train, test = (table._replace(X=table.X.loc[:, ~is_text]) for table in split)
        values, times = [], []
        for fit in fit_xptree, fit_optbinning:
            fit(train.X, train.y)
            seconds, transform = time_best(partial(fit, train.X, train.y), options.budget)
            fitted, held_out = (
                compute_information_value(transform(rows.X), rows.y) for rows in (train, test)
            )
            values.append(f"{fitted:.3f} ({held_out:.3f})")
            times.append(report.format_seconds(seconds))
        report.print_row(train.title, *values, *times)


if __name__ == "__main__":
    main()
