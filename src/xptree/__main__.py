"""Fit a tree, score it on held-out rows and print it: ``python -m xptree [table.csv target]``."""

import argparse
import math
import sys
import time
from collections.abc import Sequence
from typing import Any

from sklearn.base import is_classifier
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from xptree import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from xptree.table.csv_file import read_csv_table
from xptree.table.errors import ColumnError, LocaleError

ESTIMATORS: dict[str, Any] = {"classification": DecisionTreeClassifier, "regression": DecisionTreeRegressor}

MAX_INFERRED_CLASSES = 20
"""An integer target with more distinct values than this is usually a count or a price."""
MIN_ROWS_FOR_TOTAL = 5
LOCALE_ADVICE = "correct the cell, or pass --decimal, --thousands, --date-format or --categorical COLUMN."


def parse_character(text: str) -> str:
    if len(character := text.replace(r"\t", "\t")) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character")
    return character


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m xptree",
        description="Fit a decision tree on three quarters of a table, score it on the rest and print it.",
    )
    parser.add_argument("table", nargs="?", help="a CSV file (default: scikit-learn's breast cancer table)")
    parser.add_argument("target", nargs="?", help="the column to predict")
    parser.add_argument("--task", choices=list(ESTIMATORS), help="default: inferred from the target")
    parser.add_argument("--max-depth", type=int, default=4, help="0 for no limit (default: %(default)s)")
    parser.add_argument(
        "--categorical", action="append", default=[], metavar="COLUMN", help="read this column as a category"
    )
    parser.add_argument("--report", metavar="PATH", help="also write an HTML page with the held-out results")
    group = parser.add_argument_group("format of the file")
    group.add_argument("--sep", type=parse_character, default=",", help=r"one character, or \t (default: ,)")
    group.add_argument("--no-header", action="store_true", help="name the columns x0, x1 and so on")
    group.add_argument("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    group.add_argument("--decimal", type=parse_character, default=".", help="the decimal mark (default: .)")
    group.add_argument("--thousands", type=parse_character, help="the mark between groups of digits")
    group.add_argument("--date-format", help="of dates that are not ISO 8601, such as %%d/%%m/%%Y")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    return parser


def load_table(options: argparse.Namespace) -> tuple[Any, Any, list[str]]:
    """Return X, y and the feature names of the CSV file, or of the example table if there is none."""
    if options.table is None:
        data = load_breast_cancer()
        return data.data, data.target_names[data.target], data.feature_names.tolist()
    X, y = read_csv_table(options.table, options.target, options)
    if unlabeled_count := int(y.isna().sum()):
        print(f"Leaving out {unlabeled_count:,} rows that have no {options.target}")
        X, y = X[y.notna()], y.dropna().infer_objects()
    if ends_with_total(y):
        print(f"Leaving out the last row, whose {options.target} is the total of the others")
        X, y = X.iloc[:-1], y.iloc[:-1]
    if y.dtype.kind == "f" and (y % 1 == 0).all() and y.abs().max() < 2**53:
        # pandas reads integers as floats if a value is missing.
        y = y.astype("int64")
    return X, y, list(X.columns)


def ends_with_total(y: Any) -> bool:
    """Return whether the last value of the Series `y` is the sum of the others, as in a spreadsheet."""
    if y.dtype.kind not in "iuf" or len(y) < MIN_ROWS_FOR_TOTAL:
        return False
    others, last = y.iloc[:-1], y.iloc[-1]
    return bool(abs(last) > 2 * others.abs().max() and math.isclose(last, others.sum(), rel_tol=1e-4))


def infer_task(y: Any) -> str:
    """Return the most likely task for `y`: class names, or a pandas Series without missing values."""
    is_continuous = y.dtype.kind in "iuf" and (y.nunique() > MAX_INFERRED_CLASSES or (y % 1 != 0).any())
    return "regression" if is_continuous else "classification"


def fit_and_report(model: Any, X: Any, y: Any, feature_names: list[str], report_path: str | None) -> None:
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    seconds = time.perf_counter() - start
    metric = "accuracy" if is_classifier(model) else "R^2"
    print(f"{type(model).__name__} fitted on {len(y_train):,} rows in {seconds:.2f} s")
    print(f"Depth {model.get_depth()}, {model.get_n_leaves():,} leaves")
    print(f"Held-out {metric} on {len(y_test):,} rows: {model.score(X_test, y_test):.3f}\n")
    print(export_text(model, feature_names=feature_names))
    if report_path is not None:
        model.describe(X_test, y_test, feature_names=feature_names).save(report_path)
        print(f"Saved the report to {report_path}")


def format_error(error: Exception) -> str:
    """Return the message of `error` in terms of the command's options instead of estimator arguments."""
    if not isinstance(error, ColumnError):
        return str(error)
    cause = error.__cause__
    detail = f"{cause.problem}: {LOCALE_ADVICE}" if isinstance(cause, LocaleError) else cause
    return f"Column {error.column_name!r}: {detail}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = create_parser()
    options = parser.parse_args(argv)
    try:
        X, y, feature_names = load_table(options)
        estimator = ESTIMATORS[options.task or infer_task(y)]
        categorical = [name for name in options.categorical if name != options.target]
        model = estimator(max_depth=options.max_depth or None, categorical_features=categorical)
        fit_and_report(model, X, y, feature_names, options.report)
    except (ImportError, LookupError, OSError, ValueError) as error:
        parser.exit(1, f"error: {format_error(error)}\n")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    main()
