"""Time one CART tree against the baselines.

The portable kernels against scikit-learn, fully grown on a million rows, take too long for every run:
--parts portable --tables synthetic --depths full
"""

from benchmarks import baselines, report, tables
from benchmarks.options import choose_depths, load_selected, parse
from benchmarks.timing import measure_baselines, measure_fit

REAL_TABLES = ["adult", "diabetic", "flights", "letter", "diamonds", "california"]
TABLES = dict.fromkeys([*tables.SYNTHETIC, *REAL_TABLES]) | {"fashion-mnist": 10_000}
PORTABLE_ELEMENTS = 1_000_000
"""Unless tables are named, larger ones skip the portable kernels: scikit-learn would take minutes."""
TIMEOUT_FACTOR = 10
"""scikit-learn's timeout, as a multiple of the portable kernels' time."""


def includes_portable(options, table, depth):
    is_small = table.X.size <= PORTABLE_ELEMENTS
    is_headline = table.name == "synthetic" and depth is not None
    return "portable" in options.parts and (options.tables or is_small or is_headline)


def compare_fits(options, selected, train, test, depth):
    job = baselines.make_job(baselines.TREE, depth, 1, train)
    tuned = portable = None
    if "tuned" in options.parts:
        tuned = measure_fit(baselines.XPTREE, train, test, job, options.budget)
    if includes_portable(options, train, depth):
        portable = measure_fit(baselines.XPTREE_PORTABLE, train, test, job, options.budget)
    min_timeouts = {baselines.SCIKIT_LEARN.name: TIMEOUT_FACTOR * portable.seconds if portable else 0}
    results = measure_baselines(selected, train, test, job, options.budget, options.cap, min_timeouts)
    report.print_row(
        train.title,
        report.format_depth(depth),
        report.format_speedup(tuned, results.values()),
        report.format_result(tuned),
        *(report.format_result(results.get(baseline.name)) for baseline in selected),
        report.format_result(portable),
        report.format_speedup(portable, [results.get(baselines.SCIKIT_LEARN.name)]),
    )


def main():
    filters = dict.fromkeys(["tables", "tasks", "rows", "depths", "peers"])
    options = parse(__doc__, parts=["tuned", "portable"], budget=1.0, cap=0.2, **filters)
    fast = [baselines.LIGHTGBM, baselines.ONEDAL, baselines.XGBOOST] if "tuned" in options.parts else []
    selected = baselines.select_installed([*fast, baselines.SCIKIT_LEARN], options.peers)
    report.start_table(
        "One tree",
        report.FIT_NOTE,
        *("table", "depth", "speedup", "xptree"),
        *(baseline.name for baseline in selected),
        *("xptree portable", "portable over scikit-learn"),
    )
    for train, test in load_selected(options, TABLES):
        for depth in choose_depths(options, train):
            compare_fits(options, selected, train, test, depth)


if __name__ == "__main__":
    main()
