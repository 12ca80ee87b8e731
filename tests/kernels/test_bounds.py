"""No split inside a bin may gain more than the bin's bound, even one that isolates a single row."""

import numpy as np
import pytest

from xptree import DecisionTreeRegressor
from xptree.kernels.formulas import bind_formulas


def compute_loss(y, criterion):
    if criterion == "poisson":
        return (y * np.log(y / y.mean())).sum()
    return ((y - y.mean()) ** 2).sum()


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
def test_a_regression_bound_covers_every_order_of_its_rows(criterion):
    formulas, rng = bind_formulas(np, criterion), np.random.default_rng(0)
    for _ in range(400):
        y = rng.exponential(size=rng.integers(4, 40)) + 0.1
        start = rng.choice([0, 0, 1, len(y) - 3])
        stop, value = start + rng.integers(2, 4), y - y.min()
        before, inside, after = np.split(value, [start, stop])
        below, above = inside[inside <= value.mean()], inside[inside > value.mean()]
        outside, halves = (
            (float(len(a)), a.sum(), float(len(b)), b.sum()) for a, b in [(before, after), (below, above)]
        )
        gains = [
            compute_loss(y, criterion)
            - sum(compute_loss(side, criterion) for side in np.split(y, [index]) if len(side))
            for index in range(start, stop + 1)
        ]
        bound = formulas.compute_regression_bound(outside, halves, value.mean(), value.max(), y.min())
        assert max(gains) <= max(bound, gains[0], gains[-1]) + 1e-9


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
def test_best_split_may_isolate_a_row_whose_target_is_not_extreme(kernels):
    """Both features isolate it, so the first is selected, though only the second has a bin edge there."""
    rng = np.random.default_rng(0)
    n = 3000
    X, y = np.column_stack([rng.normal(size=n), np.zeros(n)]), np.zeros(n)
    first, *middle = np.argsort(X[:, 0])[[0, n // 3, n // 2]]
    X[first], y[first], y[middle] = (np.sort(X[:, 0])[1] - 1e-9, 1), 6, [-10, 10]
    tree = DecisionTreeRegressor(max_depth=1, kernels=kernels).fit(X, y).tree_
    assert (tree.feature[0], tree.n_node_samples[1]) == (0, 1)
