"""Converts input tables, targets and weights to arrays."""

from xptree.table.arrays import convert_like_input, is_non_numpy_array, to_host
from xptree.table.column import Column
from xptree.table.read import Table, read_sparse_table, read_table
from xptree.table.schema import Schema
from xptree.table.sparse import is_sparse, matrix_to_host
from xptree.table.targets import match_labels, read_labels, read_targets, read_weights, split_outputs
from xptree.table.thresholds import compute_midpoints

__all__ = [
    "Column",
    "Schema",
    "Table",
    "compute_midpoints",
    "convert_like_input",
    "is_non_numpy_array",
    "is_sparse",
    "match_labels",
    "matrix_to_host",
    "read_labels",
    "read_sparse_table",
    "read_table",
    "read_targets",
    "read_weights",
    "split_outputs",
    "to_host",
]
