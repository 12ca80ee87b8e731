"""Node records: integer sums, scales (see `quantization`) and splits. `statistics` derives the floats."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from xptree.array_ops import HOST_OPS, Array, ArrayOps, get_array_ops
from xptree.tree import ALL_BRANCHES, LEAF

NODE = np.dtype(
    [
        ("feature", np.int32),
        ("n_children", np.int32),
        ("first_child", np.int32),
        ("missing_branch", np.int32),  # ALL_BRANCHES if the node has no missing values
        ("n_categories", np.int32),
        ("first_category", np.int32),
        ("n_rows", np.int64),
        ("left_value", np.float64),  # the feature values adjacent to a threshold
        ("right_value", np.float64),  # NaN if only missing values go right
        ("weight_scale", np.float64),
        ("target_min", np.float64),
        ("target_range", np.float64),
        ("target_scale", np.float64),
    ]
)

WEIGHT, SUM, LOSS, MEDIAN, TARGET_MIN, TARGET_RANGE, TARGET_SCALE = range(7)
"""The columns of `Nodes.sums` for each regression output. The last four hold float bits, and exist only for
absolute error or multiple outputs. The record then has the maximum range and scale over the outputs."""

NODE_FIELDS = tuple(NODE.names or ())
TARGET_FIELDS = "target_min", "target_range", "target_scale"
LEAF_VALUES = {"feature": LEAF, "missing_branch": ALL_BRANCHES, "weight_scale": 1.0, "target_scale": 1.0}
"""The fields of a new leaf that are not 0."""


class Nodes(NamedTuple):
    records: Any
    """The fields of `NODE`: a structured array on the host, a dict of arrays on other devices."""
    sums: Array
    """(nodes, `GrowthParameters.n_sums`) int64 class weights or regression sums."""
    categories: Array = np.empty((0, 2), np.int32)
    """(category, branch) rows, indexed by ``first_category``."""

    @staticmethod
    def create_leaves(n_nodes: int, n_sums: int, ops: ArrayOps = HOST_OPS) -> "Nodes":
        if ops is HOST_OPS:
            records = np.zeros(n_nodes, NODE)
            for name, value in LEAF_VALUES.items():
                records[name] = value
            return Nodes(records, np.zeros((n_nodes, n_sums), np.int64))
        fields = {
            name: ops.full(n_nodes, LEAF_VALUES.get(name, 0.0 if NODE[name].kind == "f" else 0))
            for name in NODE_FIELDS
        }
        zeros = partial(ops.xp.zeros, dtype=ops.xp.int64, device=ops.device)
        return Nodes(fields, zeros((n_nodes, n_sums)), zeros((0, 2)))

    def select(self, node_indices: Array) -> "Nodes":
        if not isinstance(self.records, dict):
            records = self.records.take(node_indices)
            return Nodes(records, self.sums.take(node_indices, axis=0), self.categories)
        xp = get_array_ops(self.sums).xp
        fields = {name: xp.take(field, node_indices) for name, field in self.records.items()}
        return Nodes(fields, xp.take(self.sums, node_indices, axis=0), self.categories)

    def split_outputs(self, params: Any) -> "list[tuple[Nodes, Any]]":
        """Return single-output nodes and `GrowthParameters` for each of multiple outputs."""
        ops, outputs = get_array_ops(self.sums), []
        column_ranges = pairwise(accumulate(params.sum_widths, initial=0))
        for class_count, (start, stop) in zip(params.n_classes_per_output, column_ranges, strict=False):
            records, sums = self.records, self.sums[:, start:stop]
            if not class_count:
                records = records.copy()
                for column, name in enumerate(TARGET_FIELDS, TARGET_MIN):
                    records[name] = ops.reinterpret(sums[:, column], "float64")
            outputs.append((Nodes(records, sums), params.select_output(class_count)))
        return outputs

    @staticmethod
    def join(chunks: "Sequence[Nodes]") -> "Nodes":
        if len(chunks) == 1:
            return chunks[0]
        xp = get_array_ops(chunks[0].sums).xp
        if xp is np:
            records: Any = np.concatenate([chunk.records.view(f"V{NODE.itemsize}") for chunk in chunks]).view(
                NODE
            )
        else:
            records = {name: xp.concat([chunk.records[name] for chunk in chunks]) for name in NODE_FIELDS}
        categories = xp.concat([chunk.categories for chunk in chunks])
        if categories.shape[0]:
            starts = accumulate((chunk.categories.shape[0] for chunk in chunks), initial=0)
            shifted = [chunk.records["first_category"] + next(starts) for chunk in chunks]
            records["first_category"] = xp.concat(shifted)
        return Nodes(records, xp.concat([chunk.sums for chunk in chunks]), categories)

    def to_host(self) -> "Nodes":
        ops = get_array_ops(self.sums)
        if ops is HOST_OPS:
            return self
        records = np.empty(self.sums.shape[0], NODE)
        for name, field in self.records.items():
            records[name] = ops.to_host(field)
        return Nodes(records, ops.to_host(self.sums), ops.to_host(self.categories).astype(np.int32))

    def to_device(self, ops: ArrayOps) -> "Nodes":
        """On the device of `ops`, every integer is an int64."""
        if ops is HOST_OPS:
            return self
        fields = {
            name: ops.to_device(self.records[name].astype(NODE[name].kind + "8")) for name in NODE_FIELDS
        }
        return Nodes(fields, ops.to_device(self.sums), ops.to_device(self.categories.astype(np.int64)))
