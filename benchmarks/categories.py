"""Random forests on tables with columns of over 16 categories: accuracy, and time including the encoding.

The accuracy is at each library's defaults, with a `TargetEncoder` on the text columns for scikit-learn.
"""

from benchmarks import baselines, category_tables, encodings, report
from benchmarks.accuracy import compare_accuracy
from benchmarks.options import parse
from benchmarks.timing import measure_baselines, measure_fit

ACCURACY_ROWS = 12_000


def fit_target_encoded(X, table, job):
    encoded, encode = encodings.encode_target(X, table.y, table.n_classes)
    predict = baselines.fit_scikit_learn(encoded, table, job)
    return lambda rows: predict(encode(rows))


TARGET_ENCODED = baselines.SCIKIT_LEARN._replace(encode=encodings.encode_identity, fit=fit_target_encoded)


def compare_speed(options):
    selected = baselines.select_installed(baselines.ALL_BASELINES, options.peers)
    report.start_table(
        "Fit time on the held-out tables",
        f"{options.trees} trees of full depth. The baselines get category codes, which is their cheapest "
        f"encoding. {report.FIT_NOTE}",
        *("table", "xptree", *(baseline.name for baseline in selected), "speedup"),
    )
    for name in category_tables.HELD_OUT:
        table = category_tables.load(name, options.rows)
        job = baselines.make_job(baselines.RANDOM_FOREST, None, options.trees, table)
        result = measure_fit(baselines.XPTREE, table, None, job, options.budget)
        results = measure_baselines(selected, table, None, job, options.budget, options.cap)
        row = [results.get(baseline.name) for baseline in selected]
        report.print_row(
            table.title, *map(report.format_result, [result, *row]), report.format_speedup(result, row)
        )


def main():
    parts = ["tuning", "held-out", "speed"]
    options = parse(__doc__, parts=parts, trees=60, folds=3, budget=1.0, cap=2.0, rows=None, peers=None)
    for title, names in ("tuning", category_tables.TUNING), ("held-out", category_tables.HELD_OUT):
        if title in options.parts:
            selected = baselines.select_installed([TARGET_ENCODED, baselines.YDF_DEFAULTS], options.peers)
            loaded = (category_tables.load(name, options.rows or ACCURACY_ROWS) for name in names)
            compare_accuracy(f"Accuracy on the {title} tables", loaded, selected, options)
    if "speed" in options.parts:
        compare_speed(options)


if __name__ == "__main__":
    main()
