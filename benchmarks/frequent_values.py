"""Time a tree and a forest on continuous features in which some values are frequent."""

import numpy as np

from benchmarks import baselines, report
from benchmarks.options import parse
from benchmarks.tables import Table
from benchmarks.timing import measure_baselines, measure_fit

N_FEATURES = 36
TRANSFORMS = {
    "normal": lambda X, uniform: X,
    "sentinel-20": lambda X, uniform: np.where(uniform < 0.2, -999, X),
    "clipped": lambda X, uniform: X.clip(-1, 1),
    "zero-50": lambda X, uniform: np.where(uniform < 0.5, 0, X),
    "zero-70": lambda X, uniform: np.where(uniform < 0.7, 0, np.exp(X)),
    "zero-95": lambda X, uniform: np.where(uniform < 0.95, 0, np.exp(X)),
}
"""From normal features, and a uniform number per element. In `zero-50` the zeros are the median."""


def make_table(shape, n_rows):
    rng = np.random.default_rng(0)
    X = TRANSFORMS[shape](rng.standard_normal((n_rows, N_FEATURES), "f4"), rng.random((n_rows, N_FEATURES)))
    signal = np.tanh(X[:, :12])
    score = signal[:, 0] * signal[:, 1] + signal[:, 2:] @ np.linspace(1, 0.2, 10)
    score += rng.normal(0, score.std() / 2, n_rows)
    return Table(shape, X, (score > np.median(score)).astype(int), 2)


def main():
    options = parse(__doc__, shapes=list(TRANSFORMS), rows=500_000, trees=8, budget=1.0, cap=0.2, peers=None)
    selected = baselines.select_installed([baselines.LIGHTGBM, baselines.ONEDAL], options.peers)
    headings = "table", "model", "speedup", "xptree", *(baseline.name for baseline in selected)
    report.start_table("Frequent values", report.FIT_NOTE, *headings)
    for shape in options.shapes:
        table = make_table(shape, options.rows + 50_000)
        train, test = table.take(slice(options.rows)), table.take(slice(options.rows, None))
        jobs = {
            "tree of depth 10": baselines.make_job(baselines.TREE, 10, 1, train),
            f"{options.trees} full trees": baselines.make_job(
                baselines.RANDOM_FOREST, None, options.trees, train
            ),
        }
        for name, job in jobs.items():
            result = measure_fit(baselines.XPTREE, train, test, job, options.budget)
            results = measure_baselines(selected, train, test, job, options.budget, options.cap)
            fields = map(
                report.format_result, [result, *(results.get(baseline.name) for baseline in selected)]
            )
            report.print_row(shape, name, report.format_speedup(result, results.values()), *fields)


if __name__ == "__main__":
    main()
