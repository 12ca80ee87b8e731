"""The depth-first order in which the compiled kernels visit splits, as arrays of records.

A kernel *enters* each split in order, and computes its sides and reaches in the stack frame of its depth. It
*exits* a split after the last descendant, and then adds up its terms and stores its expectations in a *slot*.
The larger subtree of a split comes first and shares its slot, so the slots are logarithmic in number.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.backends.shap.splits import BinarySplits, interleave
from xptree.ranges import compute_offsets, expand_ranges
from xptree.tree.routing import ALL_BRANCHES, CATEGORY_BITS

NUMERIC, CONSTANT = -1, -1
MAX_MASK_CODE = 63
"""This bit of a `left_mask` stands for all codes from here on."""

SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("fraction", np.float64),
        ("edge_fraction", np.float64),  # The split's part of its parent's weight.
        ("cover", np.float64),
        ("feature", np.int32),  # An index into `Schedule.features`.
        ("category_split", np.int32),  # An index into `Schedule.category_splits`, or NUMERIC.
        ("parent", np.int32),
        ("depth", np.int32),  # 1 for a root. Frame 0 has sides and reaches of 1, and shifts of 0.
        ("previous_depth", np.int32),  # Of the last ancestor that tests the same column, or 0.
        ("first_output", np.int32),  # The split's range of `Schedule.outputs` ends at the next split's.
        ("edge_side", np.int16),  # The side of its parent that the split is on.
        ("previous_side", np.int16),
        ("missing_side", np.int16),
        ("slot", np.int16),
    ],
    align=True,
)
OUTPUT = np.dtype(
    [
        ("left_value", np.float64),
        ("right_value", np.float64),
        ("index", np.int32),
        # CONSTANT if all leaves of that child have `left_value`, which is otherwise 0.
        ("left_slot", np.int16),
        ("right_slot", np.int16),
    ],
    align=True,
)
CATEGORY_SPLIT = np.dtype(
    [
        ("left_mask", np.int64),  # A bit per code; 0 if the codes must be searched.
        ("start", np.int64),  # The range of `Schedule.codes` and `Schedule.branches`.
        ("stop", np.int64),
        ("pivot", np.int32),
        ("other_side", np.int32),
    ],
    align=True,
)


class Schedule(NamedTuple):
    splits: NDArray[Any]
    """`SPLIT` records, and a last one that has the depth of a root."""
    outputs: NDArray[Any]
    """An `OUTPUT` record for each split and output that varies among its leaves. Others have terms of 0."""
    category_splits: NDArray[Any]
    codes: NDArray[np.int32]
    branches: NDArray[np.int32]
    features: NDArray[np.int64]
    """The distinct features that the trees test."""
    columns: NDArray[np.int64]
    """Per element of `features`."""
    tree_offsets: NDArray[np.int64]
    """The range of `splits` of each tree that has any."""
    point_counts: NDArray[np.int64]
    points: NDArray[np.float64]
    scaled_weights: NDArray[np.float64]
    tree_count: int
    feature_count: int
    point_stride: int
    frame_count: int
    slot_count: int


def create_schedule(splits: BinarySplits) -> Schedule:
    count, edges, previous = len(splits.sources), splits.parent_edges, splits.previous_edges
    tree_offsets, positions, edge_slots = _order_splits(splits)
    order = np.empty(count, np.int64)
    order[positions] = np.arange(count)
    depths = np.repeat(np.arange(1, len(splits.depth_offsets)), np.diff(splits.depth_offsets))
    is_tested = np.bincount(splits.features) > 0
    features, feature_indices = np.flatnonzero(is_tested), (np.cumsum(is_tested) - 1)[splits.features]
    columns = np.empty(len(features), np.int64)
    columns[feature_indices] = splits.columns
    threshold = splits.routes.threshold[splits.sources]
    is_categorical = np.isnan(threshold)
    first_outputs, outputs = _list_outputs(splits, order, edge_slots)
    fields = {
        "threshold": threshold,
        "fraction": splits.fractions[::2],
        "edge_fraction": np.where(edges < 0, 1.0, splits.fractions[edges]),
        "cover": splits.covers,
        "feature": feature_indices,
        "category_split": np.where(is_categorical, np.cumsum(is_categorical) - 1, NUMERIC),
        "parent": positions[edges >> 1],
        "depth": depths,
        "previous_depth": np.where(previous < 0, 0, depths[previous >> 1]),
        "edge_side": 1 - 2 * (edges & 1),
        "previous_side": np.where(previous < 0, 1, 1 - 2 * (previous & 1)),
        "missing_side": _get_sides(splits.routes.missing_branch[splits.sources], splits.pivots),
        "slot": np.where(edges < 0, 0, edge_slots[edges]),
    }
    records = np.zeros(count + 1, SPLIT)
    for name, values in fields.items():
        records[name][:-1] = values[order]
    records["first_output"], records["depth"][-1] = first_outputs, 1
    return Schedule(
        records,
        outputs,
        *_describe_categories(splits, np.flatnonzero(is_categorical)),
        features,
        columns,
        tree_offsets,
        splits.point_counts,
        splits.points,
        splits.scaled_weights,
        tree_count=len(splits.point_counts),
        feature_count=len(features),
        point_stride=splits.points.shape[1],
        frame_count=len(splits.depth_offsets),
        slot_count=int(records["slot"].max()) + 1,
    )


def _get_sides(branches: NDArray[Any], pivots: NDArray[Any]) -> NDArray[Any]:
    return np.where(branches == ALL_BRANCHES, 0, np.where(branches < pivots, 1, -1))


def _order_splits(splits: BinarySplits) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the tree offsets, the position of each split, and the slot of each edge."""
    levels, parent_edges = splits.levels, splits.parent_edges
    sizes = np.zeros((len(parent_edges), 2), np.int64)
    for level in reversed(levels[1:]):
        sizes.ravel()[parent_edges[level]] = 1 + sizes[level, 0] + sizes[level, 1]
    tree_offsets = compute_offsets(1 + sizes[levels[0], 0] + sizes[levels[0], 1])
    starts_right = sizes[:, 1] > sizes[:, 0]
    slots = interleave(starts_right, ~starts_right).astype(np.int64)
    distances = 1 + slots * sizes[:, ::-1].ravel()
    positions = np.empty(len(parent_edges), np.int64)
    positions[levels[0]] = tree_offsets[:-1]
    for level in levels[1:]:
        edges = parent_edges[level]
        positions[level] = positions[edges >> 1] + distances[edges]
        slots[2 * level.start : 2 * level.stop] += slots[edges].repeat(2)
    return tree_offsets, positions, slots


def _list_outputs(
    splits: BinarySplits, order: NDArray[Any], edge_slots: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the offsets and the `OUTPUT` records of the splits in `order`."""
    values = splits.edge_values.copy()
    left, right = values[::2], values[1::2]
    for level in reversed(splits.levels[1:]):
        values[splits.parent_edges[level]] = np.where(left[level] == right[level], left[level], np.nan)
    positions, indices = np.nonzero((left != right).take(order, axis=0))
    outputs = np.empty(len(indices), OUTPUT)
    outputs["index"] = indices
    for side, name in enumerate(["left", "right"]):
        edges = 2 * order[positions] + side
        edge_values = values.take(edges * values.shape[1] + indices)
        varies = np.isnan(edge_values)
        outputs[f"{name}_value"] = np.where(varies, 0.0, edge_values)
        outputs[f"{name}_slot"] = np.where(varies, edge_slots[edges], CONSTANT)
    return compute_offsets(np.bincount(positions, minlength=len(order))), outputs


def _describe_categories(
    splits: BinarySplits, indices: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the `CATEGORY_SPLIT` records of the splits at `indices`, the codes and their branches."""
    routes, sources, pivots = splits.routes, splits.sources[indices], splits.pivots[indices]
    codes = routes.category_keys & (1 << CATEGORY_BITS) - 1
    source_counts = np.bincount(routes.category_keys >> CATEGORY_BITS, minlength=len(routes.threshold))
    starts, counts = compute_offsets(source_counts)[sources], source_counts[sources]
    other_sides = _get_sides(routes.other_branch[sources], pivots)
    records = np.zeros(len(indices), CATEGORY_SPLIT)
    records["start"], records["stop"] = starts, starts + counts
    records["pivot"], records["other_side"] = pivots, other_sides
    masked = np.flatnonzero((codes[starts + counts - 1] < MAX_MASK_CODE) & (other_sides != 0))
    owners, listed = masked.repeat(counts[masked]), expand_ranges(starts[masked], counts[masked])
    differs = (routes.category_branch[listed] < pivots[owners]) != (other_sides[owners] > 0)
    masks = np.zeros(len(indices), np.int64)
    np.add.at(masks, owners, differs << codes[listed])
    records["left_mask"][masked] = np.where(other_sides > 0, ~masks, masks)[masked]
    return records, codes.astype(np.int32), routes.category_branch


def find_side(schedule: Any, split: Any, value: Any) -> Any:
    """Return the side of one value at a split, by the rule of `route_values`. Both compilers accept this."""
    if value != value:
        return np.float64(split.missing_side)
    if split.category_split == NUMERIC:
        return np.float64(-1.0 if value > split.threshold else 1.0)
    record = schedule.category_splits[split.category_split]
    low = record.start
    high = record.stop - 1
    while low < high:
        middle = low + high >> 1
        if schedule.codes[middle] < value:
            low = middle + 1
        else:
            high = middle
    if schedule.codes[low] != value:
        return np.float64(record.other_side)
    return np.float64(1.0 if schedule.branches[low] < record.pivot else -1.0)
