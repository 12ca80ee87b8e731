"""Grow a decision tree from `xptree.ops`, level by level, on any Array API array."""

from array_api_compat import array_namespace
from sklearn.datasets import load_wine

from xptree import ops


def route_rows(X, nodes, splits):
    """Return each row's node in the next level, or -1 if it has reached a leaf."""
    xp = array_namespace(X)
    feature, threshold, missing_go_to_left = (
        xp.take(field, xp.clip(nodes, min=0))
        for field in (splits.feature, splits.threshold, splits.missing_go_to_left)
    )
    values = xp.take_along_axis(X, xp.clip(feature, min=0)[:, None], axis=1)[:, 0]
    is_right = xp.where(xp.isnan(values), ~missing_go_to_left, xp.astype(values, xp.float64) > threshold)
    first_child = 2 * xp.cumulative_sum(xp.astype(splits.feature >= 0, xp.int64)) - 2
    children = xp.take(first_child, xp.clip(nodes, min=0)) + xp.astype(is_right, xp.int64)
    return xp.where((nodes >= 0) & (feature >= 0), children, -1)


def grow_tree(X, y, criterion, max_depth):
    """Return the splits of each level, and the sums of the statistics of each level's nodes."""
    xp = array_namespace(X)
    statistics, one_bin = ops.compute_statistics(y, criterion), xp.zeros_like(X[:, :1], dtype=xp.uint8)
    nodes, all_splits, all_sums = xp.zeros_like(y, dtype=xp.int64), [], []
    while xp.any(nodes >= 0):
        all_sums.append(ops.build_histograms(one_bin, statistics, 1, nodes)[:, 0, 0, :])
        if len(all_splits) == max_depth:
            break
        all_splits.append(ops.find_best_splits(X, y, criterion, nodes))
        nodes = route_rows(X, nodes, all_splits[-1])
    return all_splits, all_sums


if __name__ == "__main__":
    wine = load_wine()
    levels, sums = grow_tree(wine.data, wine.target, "gini", max_depth=2)
    for depth, splits in enumerate(levels):
        for feature, threshold, counts in zip(splits.feature, splits.threshold, sums[depth], strict=True):
            print(f"depth {depth}: {counts} splits at {wine.feature_names[feature]} <= {threshold:g}")
