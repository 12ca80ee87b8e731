"""Monotonic constraints. At a split on a constrained feature, the mean of the children's values bounds one
subtree from above and the other from below. Node values are clipped to the inherited bounds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.formulas import bind_formulas
from xptree.tree import Tree

UNBOUNDED = np.array([[-np.inf, np.inf]])


class ParentBounds(NamedTuple):
    """Per split: the (splits, 2) bounds on its node's value, and the direction of its feature as a float."""

    bounds: Array
    directions: Array


def compute_bounds(parents: ParentBounds | None, values: Array) -> Array:
    """Return the (nodes, 2) bounds of a level's nodes, from their `values` and their `parents`, if any."""
    ops = get_array_ops(values)
    xp, formulas = ops.xp, bind_formulas(ops.xp, "gini")
    if parents is None:
        return xp.broadcast_to(ops.to_device(UNBOUNDED), (values.shape[0], 2))
    min_value, max_value = parents.bounds[:, 0], parents.bounds[:, 1]
    middle = formulas.compute_middle_bound(values[0::2], values[1::2], min_value, max_value)
    left = formulas.compute_child_bounds(parents.directions, 0, middle, min_value, max_value)
    right = formulas.compute_child_bounds(parents.directions, 1, middle, min_value, max_value)
    return xp.reshape(xp.stack([*left, *right], axis=1), (-1, 2))


def clip_values(tree: Tree, directions: NDArray[np.int8]) -> NDArray[np.float64]:
    value, bounds, offsets = tree.value.copy(), UNBOUNDED, tree.depth_offsets
    for start, middle, stop in zip(offsets, offsets[1:], offsets[2:], strict=False):
        is_split, child_values = tree.n_children[start:middle] > 0, value[middle:stop, -1]
        parents = ParentBounds(bounds[is_split], directions[tree.feature[start:middle][is_split]])
        bounds = compute_bounds(parents, child_values)
        np.clip(child_values, *bounds.T, out=child_values)
    if value.shape[1] == 2:
        value[:, 0] = 1.0 - value[:, 1]
    return value
