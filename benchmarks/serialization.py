"""Time files, text, dot, Treelite and contributions: ``python -m benchmarks.serialization``.

scikit-learn gets the same trees, through `to_sklearn`, so that both sides have equal work. Its side of
`to_treelite` is `treelite.sklearn.import_model`.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import joblib
import treelite.sklearn
from sklearn import tree as sklearn_tree

import xptree
from benchmarks import report, tables
from benchmarks.timing import time_best

BUDGET = 2.0
"""Seconds for the runs of one measurement."""


def compare_times(task, function, baseline_function):
    seconds, baseline_seconds = (time_best(call, BUDGET)[0] for call in (function, baseline_function))
    report.print_row(
        task,
        *map(report.format_seconds, (seconds, baseline_seconds)),
        f"**{baseline_seconds / seconds:.1f}x**",
    )


def count_nodes(converted):
    return sum(estimator.tree_.node_count for estimator in getattr(converted, "estimators_", [converted]))


def compare_files(forest):
    converted = xptree.to_sklearn(forest)
    with tempfile.TemporaryDirectory() as directory:
        # A new file each time: some file systems flush at once when a file is replaced.
        paths = (Path(directory, str(index)) for index in itertools.count())
        task = f"save {len(forest)} trees, {count_nodes(converted):,} nodes"
        compare_times(task, lambda: forest.save(next(paths)), lambda: joblib.dump(converted, next(paths)))
        forest.save(xptree_path := next(paths))
        joblib.dump(converted, baseline_path := next(paths))
        compare_times("load", partial(xptree.load, xptree_path), partial(joblib.load, baseline_path))
        size, baseline_size = (path.stat().st_size / 1e6 for path in (xptree_path, baseline_path))
    report.print_row(
        "file size", f"{size:.1f} MB", f"{baseline_size:.1f} MB", f"**{baseline_size / size:.1f}x**"
    )


def compare_texts(tree):
    converted = xptree.to_sklearn(tree)
    for name, options in ("export_text", {"max_depth": 1000}), ("export_graphviz", {"filled": True}):
        compare_times(
            f"{name}, {count_nodes(converted):,} nodes",
            partial(getattr(xptree, name), tree, **options),
            partial(getattr(sklearn_tree, name), converted, **options),
        )


def compare_treelite(forest):
    converted = xptree.to_sklearn(forest)
    compare_times(
        f"to_treelite, {count_nodes(converted):,} nodes",
        partial(xptree.to_treelite, forest),
        partial(treelite.sklearn.import_model, converted),
    )


def compare_contributions(title, model, X):
    predict = getattr(model, "predict_proba", model.predict)
    explain_seconds, predict_seconds = (
        time_best(partial(call, X), BUDGET)[0] for call in (model.explain, predict)
    )
    report.print_row(
        title,
        *map(report.format_seconds, (explain_seconds, predict_seconds)),
        f"**{explain_seconds / predict_seconds:.1f}**",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="to fit on, and as many to explain")
    n_rows = parser.parse_args().rows
    X, y = tables.make_labels(2 * n_rows)
    target = tables.make_regression(2 * n_rows)[1][:n_rows]
    X, X_new, y = X[:n_rows], X[n_rows:], y[:n_rows]
    options = {"kernels": "tuned", "random_state": 0}
    forest = xptree.RandomForestClassifier(**options).fit(X, y)
    tree = xptree.DecisionTreeClassifier(**options).fit(X, y)
    report.print_machine()
    note = f"Fitted on {n_rows:,} x {X.shape[1]}. Files are uncompressed, and in the page cache."
    report.start_table("Storing and printing", note, "task", "xptree", "scikit-learn", "over scikit-learn")
    compare_files(forest)
    compare_texts(tree)
    compare_treelite(forest)
    report.start_table("Contributions", f"{n_rows:,} new rows.", "model", "explain", "predict", "predictions")
    compare_contributions("100 full trees", forest, X_new)
    shallow = xptree.RandomForestRegressor(max_depth=10, max_features=0.3, **options).fit(X, target)
    compare_contributions("100 regression trees of depth 10", shallow, X_new)
    compare_contributions("one full tree", tree, X_new)


if __name__ == "__main__":
    main()
