"""The exact split search."""

from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import Array
from xptree.backends.array_api.gain_curve import score_thresholds
from xptree.backends.dispatch import BackendFactory
from xptree.criterion import Criterion
from xptree.estimators.criteria import create_parameters
from xptree.estimators.devices import use_device
from xptree.growth import Grower, Sample, TreeConfig
from xptree.growth.custom_criterion import prepare_criterion
from xptree.growth.training_data import build_training_data
from xptree.growth.weight_scaling import scale_tiny_weights
from xptree.kernels.types import Entries, TreeArrays
from xptree.ops.arguments import (
    Execution,
    check_arguments,
    document_operation,
    read_inputs,
    read_matrix,
    read_node_indices,
    read_numbers,
)
from xptree.table import compute_midpoints, convert_like_input
from xptree.tree import LEAF


class GainCurve(NamedTuple):
    threshold: Array
    gain: Array


class BestSplits(NamedTuple):
    feature: Array
    threshold: Array
    gain: Array
    missing_go_to_left: Array


@document_operation(returns="GainCurve")
def compute_gain_curve(x: Any, y: Any, criterion: str | Criterion, sample_weight: Any = None) -> GainCurve:
    """Return ``(threshold, gain)`` for every split ``x <= threshold``, in ascending order.

    A gain is the decrease in impurity per unit of weight, with the missing values on the better side. If
    there are any, the last threshold is infinity, which separates them from the others. A split that the
    criterion forbids, such as a side of zeros under Poisson, has the gain -inf.

    Examples
    --------
    >>> from xptree import ops
    >>> threshold, gain = ops.compute_gain_curve([1, 2, 3, 4], [0, 0, 1, 1], "gini")
    >>> threshold.tolist(), gain.round(3).tolist()
    ([1.5, 2.5, 3.5], [0.167, 0.5, 0.167])
    """
    check_arguments("compute_gain_curve", criterion=criterion)
    with use_device(x), np.errstate(under="ignore"):
        if (column := read_numbers("x", x)).ndim != 1:
            raise ValueError(f"x has the shape {tuple(column.shape)}; expected (n_samples,).")
        inputs = read_inputs(read_matrix(column[:, None]), y, sample_weight, criterion)
        target, params = prepare_criterion(inputs.target, create_parameters(criterion, inputs))
        sample, ops = scale_tiny_weights(inputs.sample)[0], inputs.sample.ops
        data = build_training_data(inputs.table, target, sample, params, 1.0)
        values, gain = score_thresholds(data, params, Entries(*sample))
        # As in a model, the host computes the thresholds.
        values = ops.to_host(values)
        thresholds = compute_midpoints(values[:-1], values[1:])
        return GainCurve(convert_like_input(thresholds, x), convert_like_input(gain[: len(thresholds)], x))


@document_operation(returns="BestSplits")
def find_best_splits(
    X: Any,
    y: Any,
    criterion: str | Criterion,
    node_indices: Any = None,
    sample_weight: Any = None,
    *,
    kernels: str = "auto",
    n_jobs: int | None = None,
) -> BestSplits:
    """Return each node's exact best split: `feature`, `threshold`, `gain` and `missing_go_to_left`.

    A sample goes left if ``X[:, feature] <= threshold``. The gain is the decrease in impurity per unit of the
    node's weight. Ties are broken as in the estimators. A node that is empty, pure or has no valid split gets
    the feature -1, the threshold NaN and the gain 0.

    Examples
    --------
    >>> from xptree import ops
    >>> X, y = [[0, 1], [1, 1], [5, 2], [5, 4]], [0, 1, 0, 1]
    >>> splits = ops.find_best_splits(X, y, "gini", node_indices=[0, 0, 1, 1])
    >>> splits.feature.tolist(), splits.threshold.tolist(), splits.gain.tolist()
    ([0, 1], [0.5, 3.0], [0.5, 0.5])
    """
    check_arguments("find_best_splits", criterion=criterion, kernels=kernels, n_jobs=n_jobs)
    with use_device(X), np.errstate(under="ignore"):
        inputs = read_inputs(read_matrix(X), y, sample_weight, criterion)
        config, values = TreeConfig(create_parameters(criterion, inputs, max_depth=1)), inputs.table.values
        sample = scale_tiny_weights(inputs.sample)[0]
        grouped, sizes = _group_by_node(sample, node_indices, values.shape[0])
        splits = BestSplits(*(np.full(len(sizes), value) for value in (-1, np.nan, 0.0, False)))
        if len(nodes := np.flatnonzero(sizes)):
            cost = 2 * values.shape[0] * values.shape[1]
            with Execution(kernels, n_jobs).open_thread_pool(values, cost) as (use_compiled, thread_pool):
                create_backend = BackendFactory(use_compiled, thread_pool, kernels == "auto").create_backend
                grower = Grower(inputs.table, inputs.target, sample, config, create_backend)
                _, stumps = grower.grow_arrays([grouped], np.zeros(len(nodes), np.int64), sizes=sizes[nodes])
            _write_splits(stumps, nodes, splits)
        return BestSplits(*(convert_like_input(field, X) for field in splits))


def _group_by_node(sample: Sample, node_indices: Any, row_count: int) -> tuple[Sample, Any]:
    """Return the included rows of `sample` in the order of their nodes, and the nodes' sizes on the host."""
    if node_indices is None:
        return sample, np.array([sample.size])
    ops = sample.ops
    node, node_count = read_node_indices(node_indices, row_count, ops)
    node = sample.take_rows(node)
    sizes = ops.to_host(ops.scatter_add(node, None, node_count + 1))[:-1]
    order = ops.argsort_keys(node, node_count.bit_length())[: int(sizes.sum())]
    return Sample(*Entries(*sample).take(order)), sizes


def _write_splits(stumps: TreeArrays, nodes: Any, splits: BestSplits) -> None:
    """Copy the split of each stump that has one to its element `nodes` of `splits`."""
    roots = stumps.tree_offsets[:-1]
    is_split = stumps.get_field("feature")[roots] != LEAF
    nodes, roots = nodes[is_split], roots[is_split]
    weight, impurity = stumps.get_field("weight"), stumps.get_field("impurity")
    decreases = (
        weight[child] / weight[roots] * (impurity[roots] - impurity[child])
        for child in (roots + 1, roots + 2)
    )
    splits.gain[nodes] = np.maximum(sum(decreases), 0.0)
    splits.feature[nodes], splits.threshold[nodes] = (
        stumps.get_field(name)[roots] for name in ("feature", "threshold")
    )
    splits.missing_go_to_left[nodes] = stumps.get_field("missing_branch")[roots] == 0
