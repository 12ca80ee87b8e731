"""Time criteria written in Python against scikit-learn, and `xptree.ops` against NumPy loops."""

from functools import partial

import numpy as np

import xptree
from benchmarks import baselines, report, tables
from benchmarks.options import parse
from benchmarks.portable import time_alternately
from benchmarks.timing import fit_raw, time_once
from xptree import ops

BIN_COUNT = 256
NODE_COUNTS = 1, 32, 512
SAMPLED_ROWS = 20_000
"""The NumPy loop estimates its bin edges from as many rows as `bin_features`."""


class Tsallis(xptree.Criterion):
    def compute_impurity(self, sums, weight, xp):
        return 2 * (1 - xp.sum((sums / weight[..., None]) ** 1.5, axis=-1))


class ConcaveTsallis(Tsallis):
    is_concave = True


class Variance(xptree.Criterion):
    def compute_statistics(self, y, xp):
        return xp.stack([y, y * y], axis=1)

    def compute_impurity(self, sums, weight, xp):
        return sums[..., 1] / weight - (sums[..., 0] / weight) ** 2


def time_criteria(options):
    report.start_table(
        "Criteria in Python",
        "One run each, from the raw table. scikit-learn has its built-in Gini or squared error.",
        *("table", "model", "criterion", "speedup", "xptree", "scikit-learn"),
    )
    for name in options.tables:
        train, _ = tables.load_split(name, options.rows)
        for model in options.models:
            kind, depth = (baselines.TREE, 10) if model == "depth-10" else (baselines.RANDOM_FOREST, None)
            job = baselines.make_job(kind, depth, options.trees, train)
            baseline_seconds, _ = time_once(partial(fit_raw, baselines.SCIKIT_LEARN, train, job))
            for criterion in (ConcaveTsallis(), Tsallis()) if train.n_classes else (Variance(),):
                seconds, _ = time_once(
                    partial(baselines.fit_xptree, train.X, train, job, criterion=criterion)
                )
                times = map(report.format_seconds, (seconds, baseline_seconds))
                speedup = f"**{baseline_seconds / seconds:.1f}x**"
                report.print_row(train.title, model, type(criterion).__name__, speedup, *times)


def bin_with_numpy(X):
    edges = np.quantile(X[:: len(X) // SAMPLED_ROWS + 1], np.arange(1, BIN_COUNT) / BIN_COUNT, axis=0).T
    return np.array([np.searchsorted(*pair) for pair in zip(edges, X.T, strict=True)], np.uint8).T


def sum_with_bincount(codes, statistics, nodes, node_count):
    """The baseline gets contiguous columns, and computes each index once."""
    sums, offsets = np.empty((statistics.shape[1], codes.shape[1], node_count * BIN_COUNT)), nodes * BIN_COUNT
    columns = np.ascontiguousarray(statistics.T)
    for feature, feature_codes in enumerate(codes.T):
        index = offsets + feature_codes
        for channel, column in enumerate(columns):
            sums[channel, feature] = np.bincount(index, column, node_count * BIN_COUNT)
    return sums.reshape(-1, codes.shape[1], node_count, BIN_COUNT)


def split_with_bincount(codes, y, class_count, nodes, node_count):
    """Return each node's best Gini split among the bin edges, with one unweighted `bincount` per feature."""
    offsets, scores = (y * node_count + nodes) * BIN_COUNT, []
    for feature_codes in codes.T:
        counts = np.bincount(offsets + feature_codes, minlength=class_count * node_count * BIN_COUNT)
        left = counts.reshape(class_count, node_count, BIN_COUNT).cumsum(axis=2)
        sides = left, left[:, :, -1:] - left
        scores.append(sum((side**2).sum(axis=0) / np.maximum(side.sum(axis=0), 1) for side in sides))
    return np.hstack(scores).argmax(axis=1)


def format_comparison(function, baseline, budget):
    function()
    (seconds, baseline_seconds), _ = time_alternately([function, baseline], budget)
    return f"**{baseline_seconds / seconds:.1f}x** {report.format_seconds(seconds)}"


def time_operations(options):
    report.start_table(
        "xptree.ops",
        f"Speedup over a NumPy loop with {BIN_COUNT} bins, and xptree's time. Rows are assigned to nodes at "
        "random. `find_best_splits` is exact, and always starts from the values.",
        *(
            "table",
            "nodes",
            "`build_histograms`",
            "`find_best_splits`",
            "the same, if the loop is given the codes",
        ),
    )
    for name in options.tables:
        train, _ = tables.load_split(name, options.rows)
        if not train.n_classes or (X := np.asarray(train.X)).dtype == object:
            continue
        y, codes = train.y.astype(np.int64), ops.bin_features(X, kernels="tuned").codes
        statistics, compare = (
            ops.compute_statistics(y, "gini"),
            partial(format_comparison, budget=options.budget),
        )
        for node_count in NODE_COUNTS:
            nodes = np.random.default_rng(0).integers(node_count, size=len(y))
            indices = nodes if node_count > 1 else None
            split = partial(
                split_with_bincount, y=y, class_count=train.n_classes, nodes=nodes, node_count=node_count
            )
            find_splits = partial(ops.find_best_splits, X, y, "gini", indices, kernels="tuned")
            report.print_row(
                train.title,
                node_count,
                compare(
                    partial(ops.build_histograms, codes, statistics, BIN_COUNT, indices, kernels="tuned"),
                    partial(sum_with_bincount, codes, statistics, nodes, node_count),
                ),
                compare(find_splits, lambda split=split, X=X: split(bin_with_numpy(X))),
                compare(find_splits, partial(split, codes)),
            )
        binning = compare(partial(ops.bin_features, X, kernels="tuned"), partial(bin_with_numpy, X))
        print(f"\n`bin_features`, against `searchsorted`: {binning}\n")


def main():
    options = parse(
        __doc__,
        parts=["criteria", "operations"],
        tables=["synthetic", "synthetic-regression"],
        models=["depth-10", "forest"],
        rows=1_000_000,
        trees=10,
        budget=2.0,
    )
    for part, function in ("criteria", time_criteria), ("operations", time_operations):
        if part in options.parts:
            function(options)


if __name__ == "__main__":
    main()
