"""Prepares a fit for a user-defined `Criterion`."""

import numpy as np

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.custom_criterion import check_concavity, evaluate_statistics
from xptree.kernels.types import GrowthParameters


def prepare_criterion(target: Array, params: GrowthParameters) -> tuple[Array, GrowthParameters]:
    """Append a regression criterion's statistics to `target` as outputs, which every kernel can sum."""
    if (criterion := params.custom_criterion) is None:
        return target, params
    if params.n_classes:
        if params.has_bounds:
            for class_count in set(params.n_classes_per_output or [params.n_classes]):
                check_concavity(criterion, class_count)
        return target, params
    target = get_array_ops(target).to_host(target)
    statistics = evaluate_statistics(criterion, target)
    target = np.column_stack([target, statistics])
    return target, params._replace(
        n_classes_per_output=(0,) * target.shape[1], n_statistics=statistics.shape[1]
    )
