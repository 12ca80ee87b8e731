"""Sparse input. A feature's entries are those with a stored value, and a proxy entry for the zeros.

The proxy entry's index is the node's size; see `Histogram`.
"""

from typing import Any

from xptree.backends.numba.intrinsics.compiler import inline
from xptree.backends.numba.intrinsics.pointers import Int32s, as_int32s
from xptree.backends.numba.intrinsics.simd_ops import float32_to_bits, to_int64, where
from xptree.backends.numba.row_blocks import read_value
from xptree.backends.numba.state import ABSOLUTE, MISSING
from xptree.backends.numba.state.data import SparseMatrix
from xptree.backends.numba.state.search import NO_PROXY, Histogram
from xptree.backends.numba.state.thread import ThreadState

ZERO_CODE = 0x8000
MAX_CODE_OFFSET = 0x7FFE


@inline
def compute_sparse_code(matrix: SparseMatrix, value: float) -> Any:
    """The code's offset from `ZERO_CODE` is the integer itself, or else is linear in the float32 bits."""
    if matrix.is_integer:
        offset = to_int64(min(abs(value), MAX_CODE_OFFSET)) if value == value else 0
    else:
        bits = to_int64(float32_to_bits(abs(value))) - matrix.min_bits
        offset = min(max((bits >> matrix.shift) + 1, 1), MAX_CODE_OFFSET)
    code = where(value > 0.0, ZERO_CODE + offset, where(value < 0.0, ZERO_CODE - offset, ZERO_CODE))
    return where(value != value, MISSING, code)


def group_stored_values(state: ThreadState, features: Int32s, n_features: int) -> int:
    """Group the node's stored values by feature in ``state.sparse``, and return the number of groups."""
    matrix, cost = state.sparse.matrix, 0
    if n_features < state.n_features:
        for rank in range(n_features):
            cost += matrix.feature_starts[features[rank] + 1] - matrix.feature_starts[features[rank]] + 4
    else:
        cost = matrix.n_stored + 4 * n_features
    if cost < 4 * state.node.size * matrix.n_stored // state.matrix.n_rows:
        return group_from_csc(state, features, n_features)
    return group_from_csr(state, features, n_features)


@inline
def group_from_csc(state: ThreadState, features: Int32s, n_features: int) -> int:
    sparse, matrix, positions, n = state.sparse, state.sparse.matrix, state.node.positions, state.node.size
    rows, entry_by_row = matrix.rows, sparse.entry_by_row
    entries, indices, n_groups, n_values = sparse.entries, sparse.value_indices, 0, 0
    for i in range(n):
        entry_by_row[positions[i]] = i + 1
    for rank in range(n_features):
        start = n_values
        for index in range(matrix.feature_starts[features[rank]], matrix.feature_starts[features[rank] + 1]):
            entry = entry_by_row[rows[index]]
            entries[n_values], indices[n_values] = entry - 1, index
            n_values += entry > 0
        sparse.ranks[n_groups], sparse.ends[n_groups] = rank, n_values
        n_groups += n_values > start
    for i in range(n):
        entry_by_row[positions[i]] = 0
    sparse.values = matrix.feature_values
    return n_groups


@inline
def group_from_csr(state: ThreadState, features: Int32s, n_features: int) -> int:
    """A counting sort by rank."""
    node, sparse, matrix = state.node, state.sparse, state.sparse.matrix
    stored_features, rank_by_feature, cursors = matrix.features, sparse.rank_by_feature, sparse.cursors
    ranks, n_groups, n_values = sparse.ranks, 0, 0
    is_identity = n_features == state.n_features and not state.params.sample_features
    for rank in range(0 if is_identity else n_features):
        rank_by_feature[features[rank]] = rank + 1
    for i in range(node.size):
        for index in range(matrix.row_starts[node.positions[i]], matrix.row_starts[node.positions[i] + 1]):
            rank = stored_features[index] if is_identity else rank_by_feature[stored_features[index]] - 1
            if rank >= 0:
                ranks[n_groups] = rank
                n_groups += cursors[rank] == 0
                cursors[rank] += 1
    for group in range(n_groups):
        cursors[ranks[group]], n_values = n_values, n_values + cursors[ranks[group]]
        sparse.ends[group] = n_values
    for i in range(node.size if n_groups else 0):
        for index in range(matrix.row_starts[node.positions[i]], matrix.row_starts[node.positions[i] + 1]):
            rank = stored_features[index] if is_identity else rank_by_feature[stored_features[index]] - 1
            if rank >= 0:
                sparse.entries[cursors[rank]], sparse.value_indices[cursors[rank]] = i, index
                cursors[rank] += 1
    for group in range(n_groups):
        cursors[ranks[group]] = 0
    for rank in range(0 if is_identity else n_features):
        rank_by_feature[features[rank]] = 0
    sparse.values = matrix.row_values
    return n_groups


def load_sparse_feature(state: ThreadState, root: Histogram, group: int, is_dense: bool) -> None:
    """Set a group's values and codes by entry. `root` gets its entries, or all entries if `is_dense`."""
    sparse, n, itemsize = state.sparse, state.node.size, 8 if state.matrix.is_double else 4
    values, codes, entries = sparse.entry_values, sparse.entry_codes, sparse.feature_entries
    start = sparse.ends[group - 1] if group else 0
    size, is_dense = sparse.ends[group] - start, is_dense or ABSOLUTE
    for entry in range(0 if is_dense else n, n + 1):
        values[entry], codes[entry] = 0.0, ZERO_CODE
    for i in range(size):
        entry = sparse.entries[start + i]
        value = read_value(state.matrix, sparse.values + sparse.value_indices[start + i] * itemsize)
        entries[i], values[entry], codes[entry] = entry, value, compute_sparse_code(sparse.matrix, value)
    entries[size], root.proxy_entry, root.has_proxy_sums = n, NO_PROXY if is_dense else n, False
    root.entries, root.size = (as_int32s(0), n) if is_dense else (entries, size + (size < n))
