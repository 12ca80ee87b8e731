"""Cross-validate random forests at their defaults: xptree and YDF on raw frames, scikit-learn on one-hot."""

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks import baselines, report, tables
from benchmarks.options import load_selected, parse
from benchmarks.timing import fit_raw

TABLES = dict.fromkeys([name for name in tables.REAL if name != "fashion-mnist"], 10_000)
NOISE_CATEGORIES = 1000


def cross_validate(library, table, options):
    job = baselines.Job(baselines.RANDOM_FOREST, None, options.trees)
    folds = (StratifiedKFold if table.n_classes else KFold)(options.folds, shuffle=True, random_state=0)
    scores = []
    for train, test in (map(table.take, fold) for fold in folds.split(table.y, table.y)):
        encode, predict = fit_raw(library, train, job)
        scores.append(test.score(predict(encode(test.X))))
    return np.mean(scores)


def add_text_column(table, codes):
    frame = pd.DataFrame(table.X).rename(columns=str)
    return table._replace(X=frame.assign(added=[f"level {code}" for code in codes]))


def print_scores(title, scores, differences):
    report.print_row(
        title, *(f"{score:.4f}" for score in scores), *(f"{difference:+.4f}" for difference in differences)
    )


def compare_accuracy(title, loaded_tables, selected, options):
    report.start_table(
        title,
        f"AUC or R² of {options.trees} trees, over {options.folds} folds. The last two columns are the "
        "change in xptree's score when an uninformative text column is added.",
        *("table", "xptree", *(baseline.name for baseline in selected)),
        *(f"minus {baseline.name}" for baseline in selected),
        "minus the best baseline",
        *(f"with {NOISE_CATEGORIES:,} random categories", "with an ID"),
    )
    all_scores, all_differences = [], []
    for table in loaded_tables:
        rng, n_rows = np.random.default_rng(0), len(table.y)
        xptree_score, *baseline_scores = scores = [
            cross_validate(library, table, options) for library in (baselines.XPTREE, *selected)
        ]
        differences = [
            xptree_score - score for score in (*baseline_scores, max(baseline_scores, default=np.nan))
        ] + [
            cross_validate(baselines.XPTREE, add_text_column(table, codes), options) - xptree_score
            for codes in (rng.integers(NOISE_CATEGORIES, size=n_rows), rng.permutation(n_rows))
        ]
        print_scores(table.title, scores, differences)
        all_scores.append(scores)
        all_differences.append(differences)
    if all_scores:
        print_scores("**mean**", np.mean(all_scores, axis=0), np.mean(all_differences, axis=0))
        print_scores("**minimum**", np.min(all_scores, axis=0), np.min(all_differences, axis=0))


def main():
    options = parse(__doc__, trees=100, folds=3, **dict.fromkeys(["tables", "tasks", "rows", "peers"]))
    selected = baselines.select_installed(
        [baselines.YDF_DEFAULTS, baselines.SCIKIT_LEARN_ONE_HOT], options.peers
    )
    compare_accuracy(
        "Accuracy of random forests", load_selected(options, TABLES, tables.load), selected, options
    )


if __name__ == "__main__":
    main()
