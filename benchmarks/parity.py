"""Time scikit-learn's less common options against scikit-learn, changing only the import."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import sklearn.ensemble
import sklearn.tree

import xptree
from benchmarks import report, tables
from benchmarks.options import parse
from benchmarks.timing import Result, run_in_subprocess, time_best

SMALL, LARGE = 5_000, 200_000
TEST_ROWS = 5_000
LARGE_DEPTH = 6
"""Fully grown trees on the large tables would take scikit-learn minutes."""
TIMEOUT_FACTOR = 3
"""scikit-learn's timeout is this multiple of xptree's time, or --cap if that is larger."""
WORDS, WORDS_PER_TEXT = 50_000, 60
NOTE = (
    "Time to fit in a warm process, with the held-out accuracy or R² in brackets. scikit-learn's forests use "
    "all cores; its single trees cannot. A fit marked > timed out."
)


def make_outputs(n_rows):
    """Four targets, which share half their signal."""
    X, target = tables.make_regression(n_rows)
    return X, target[:, None] + 2 * np.sin(2 * X[:, 12:16])


def make_multilabel(n_rows):
    X, outputs = make_outputs(n_rows)
    return X, outputs > np.median(outputs)


def make_texts(n_rows):
    """Counts of words under Zipf's law, scaled to unit length. A tenth of the words are informative."""
    rng = np.random.default_rng(0)
    words = (WORDS ** rng.random(n_rows * WORDS_PER_TEXT)).astype(np.int32) - 1
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), WORDS_PER_TEXT)
    X = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, words)), shape=(n_rows, WORDS))
    X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(X.indptr))
    score = X @ (rng.standard_normal(WORDS) * (rng.random(WORDS) < 0.1))
    return X, score + rng.normal(0, 0.3 * score.std(), n_rows) > np.median(score)


class Case(NamedTuple):
    make_table: Callable
    task: str
    parameters: dict


DIRECTIONS = [0] * 4 + [1] * 8 + [0] * 16
CASES = {
    "multi-output": Case(make_outputs, "Regressor", {}),
    "multi-label": Case(make_multilabel, "Classifier", {}),
    "monotonic": Case(tables.make_regression, "Regressor", {"monotonic_cst": DIRECTIONS}),
    "sparse": Case(make_texts, "Classifier", {}),
    "absolute-error": Case(tables.make_regression, "Regressor", {"criterion": "absolute_error"}),
    "adaboost": Case(tables.make_labels, "Classifier", {}),
}


def make_model(is_xptree, model_kind, case, depth, n_trees):
    trees, forests = (xptree, xptree) if is_xptree else (sklearn.tree, sklearn.ensemble)
    parameters = (
        case.parameters
        | {"max_depth": depth, "random_state": 0}
        | ({"kernels": "tuned"} if is_xptree else {})
    )
    if model_kind == "forest":
        forest = getattr(forests, "RandomForest" + case.task)
        return forest(n_trees, max_features="sqrt", n_jobs=-1, **parameters)
    tree = getattr(trees, "DecisionTree" + case.task)(**parameters)
    return tree if model_kind == "tree" else sklearn.ensemble.AdaBoostClassifier(tree, n_estimators=200)


def measure(model, train, test, budget, notify=lambda: None):
    def fit():
        notify()
        model.fit(*train)
        notify()

    seconds, _ = time_best(fit, budget)
    return Result(seconds, seconds, model.score(*test))


def compare_case(options, name, n_rows):
    case = CASES[name]
    X, y = case.make_table(n_rows + TEST_ROWS)
    train, test = (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])
    depth = 1 if name == "adaboost" else LARGE_DEPTH if n_rows > SMALL else None
    warm_up = make_model(True, "tree", case, depth, 1)
    warm_up.fit(X[:200], y[:200], np.full(200, 0.5) if name == "adaboost" else None).predict(X[:200])
    for model_kind in ["200 stumps"] if name == "adaboost" else ["tree", "forest"]:
        model, baseline = (
            make_model(is_xptree, model_kind, case, depth, options.trees) for is_xptree in (True, False)
        )
        xptree_result = measure(model, train, test, options.budget)
        baseline_result = run_in_subprocess(
            lambda notify, baseline=baseline: measure(baseline, train, test, options.budget, notify),
            max(options.cap, TIMEOUT_FACTOR * xptree_result.seconds),
        )
        report.print_row(
            name,
            f"{n_rows:,} x {X.shape[1]:,}",
            f"{options.trees} trees" if model_kind == "forest" else model_kind,
            report.format_depth(depth),
            report.format_speedup(xptree_result, [baseline_result]),
            report.format_result(xptree_result),
            report.format_result(baseline_result),
        )


def main():
    options = parse(__doc__, parts=list(CASES), rows=None, trees=10, budget=0.5, cap=4.0)
    headings = "option", "table", "model", "depth", "over scikit-learn", "xptree", "scikit-learn"
    report.start_table("scikit-learn's options", NOTE, *headings)
    for n_rows in [options.rows] if options.rows else [SMALL, LARGE]:
        for name in options.parts:
            compare_case(options, name, n_rows)


if __name__ == "__main__":
    main()
