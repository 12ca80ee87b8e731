"""The structs that describe the training data."""

from xptree.backends.numba.intrinsics.pointers import Float64s, Int32s, Int64s, Struct, Uint8s, Uint16s


class Matrix(Struct):
    """The float32 or float64 input matrix. Strides are in bytes."""

    values: Uint8s
    row_stride: int
    column_stride: int
    is_double: bool
    n_rows: int
    n_features: int


class FrequentValue(Struct):
    value: float
    code: int
    first_code: int  # lower values have codes up to this one
    n_codes: int  # what is added to the codes of higher values


class Feature(Struct):
    n_categories: int
    min_gap: float
    direction: float  # the monotonic constraint
    edges: Float64s  # if set, a code is the number of edges below the value, and replaces the value
    n_edges: int
    is_exact: bool  # each code has one value, which is more than `min_gap` from the next
    n_values: int  # the number of codes, if `is_exact`
    values: Float64s  # if set, the value of each code
    center: float  # estimated codes are computed from ``(value - center) * scale``
    scale: float
    frequent: FrequentValue  # ascending; only estimated codes have any
    n_frequent: int


class SparseMatrix(Struct):
    """The input matrix in both CSR and CSC form, and the parameters of `compute_sparse_code`."""

    row_starts: Int64s
    features: Int32s
    row_values: Uint8s
    feature_starts: Int64s
    rows: Int32s
    feature_values: Uint8s
    n_stored: int
    is_integer: bool
    min_bits: int
    shift: int


class Block(Struct):
    """The codes, weights and targets of some rows. The first block is the full table."""

    codes: Uint16s  # feature-major, `stride` elements apart
    stride: int
    size: int
    rows: Int32s  # the table row of each position; null in the first block
    counts: Int32s  # null if the entries have none, as is `weights`
    weights: Float64s
    labels: Uint16s
    targets: Float64s
    used_bytes: int  # of the arena, by this block and the previous ones
    is_exclusive: bool  # it holds exactly one node's rows, and is partitioned with that node
