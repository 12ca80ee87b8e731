"""Time C4.5 against Weka's J48, ID3 against CART, and pruning."""

import sys

import sklearn.tree

import xptree
from benchmarks import encodings, j48, report, tables
from benchmarks.options import load_selected, parse
from benchmarks.timing import Result, time_best

ROWS = 100_000
TABLES = {"synthetic": ROWS, "adult": None, "diabetic": None}


def is_selected(options, baseline):
    return options.peers is None or baseline in options.peers


def measure_classifier(estimator, train, test, budget):
    """The `Result` of a default fit, scored by accuracy, and its number of leaves."""
    seconds, model = time_best(lambda: estimator(kernels="tuned").fit(train.X, train.y), budget)
    return Result(seconds, seconds, model.score(test.X, test.y)), model.get_n_leaves()


def format_tree(result, n_leaves):
    return report.format_result(result), f"{n_leaves:,}" if n_leaves else report.ABSENT


def compare_c45(options):
    has_j48 = is_selected(options, "j48") and j48.is_installed()
    if is_selected(options, "j48") and not has_j48:
        print("Skipping J48, which needs a JDK and Weka (set WEKA_JAR).", file=sys.stderr)
    report.start_table(
        "C4.5 with pruning",
        "Held-out accuracy in brackets. xptree starts from the raw table, J48 from loaded Instances.",
        *("table", "over J48", "xptree", "leaves", "J48", "leaves"),
    )
    for train, test in load_selected(options, TABLES):
        xptree_result = measure_classifier(xptree.C45Classifier, train, test, options.budget)
        baseline_result = j48.measure_j48(train, test, options.budget) if has_j48 else (None, None)
        speedup = report.format_speedup(xptree_result[0], [baseline_result[0]])
        report.print_row(train.title, speedup, *format_tree(*xptree_result), *format_tree(*baseline_result))


def compare_id3(options):
    report.start_table(
        "ID3 against CART",
        "Both fully grown, with held-out accuracy in brackets.",
        *("table", "ID3's time over CART's", "ID3", "leaves", "CART", "leaves"),
    )
    for train, test in load_selected(options, TABLES):
        id3, cart = (
            measure_classifier(estimator, train, test, options.budget)
            for estimator in (xptree.ID3Classifier, xptree.DecisionTreeClassifier)
        )
        ratio = f"**{id3[0].seconds / cart[0].seconds:.2f}**"
        report.print_row(train.title, ratio, *format_tree(*id3), *format_tree(*cart))


def measure_path(model, X, y, budget):
    seconds, path = time_best(lambda: model.cost_complexity_pruning_path(X, y), budget)
    return Result(seconds, seconds), len(path.ccp_alphas)


def compare_paths(options):
    report.start_table(
        "Cost-complexity pruning path",
        "`cost_complexity_pruning_path`, which in both libraries first grows the full tree.",
        *("table", "over scikit-learn", "xptree", "steps", "scikit-learn", "steps"),
    )
    for train, _ in load_selected(options, {"synthetic": ROWS}):
        xptree_result = measure_path(
            xptree.DecisionTreeClassifier(kernels="tuned"), train.X, train.y, options.budget
        )
        baseline_result = None, None
        if is_selected(options, "scikit-learn"):
            X, _ = encodings.encode_ordinal(train.X)
            baseline_result = measure_path(sklearn.tree.DecisionTreeClassifier(), X, train.y, options.budget)
        speedup = report.format_speedup(xptree_result[0], [baseline_result[0]])
        report.print_row(train.title, speedup, *format_tree(*xptree_result), *format_tree(*baseline_result))


def time_pruning(train, test, budget):
    model = xptree.DecisionTreeClassifier(kernels="tuned")
    fit, _ = time_best(lambda: model.fit(train.X, train.y), budget)
    prune, _ = time_best(lambda: model.prune(test.X, test.y), budget)
    simplify, _ = time_best(model.simplify, budget)
    path, _ = measure_path(model, train.X, train.y, budget)
    return model.tree_.node_count, (prune, simplify, max(path.seconds - fit, 0))


def report_pruning_growth(options):
    report.start_table(
        "Pruning against the size of the tree",
        "Fully grown trees, with a quarter as many validation rows. In brackets, microseconds per node.",
        *("training rows", "nodes", "`prune`", "`simplify`", "pruning path, minus the fit"),
    )
    rows = options.rows or ROWS
    for n_rows in rows // 4, rows, rows * 4:
        n_nodes, times = time_pruning(*tables.load_split("synthetic", n_rows), options.budget)
        fields = (f"{report.format_seconds(seconds)} ({seconds / n_nodes * 1e6:.2f})" for seconds in times)
        report.print_row(f"{n_rows:,}", f"{n_nodes:,}", *fields)


PARTS = {"c45": compare_c45, "id3": compare_id3, "path": compare_paths, "pruning": report_pruning_growth}


def main():
    options = parse(__doc__, parts=list(PARTS), budget=1.5, **dict.fromkeys(["tables", "rows", "peers"]))
    options.tasks = [tables.CLASSES]
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
