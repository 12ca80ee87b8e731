"""Allocation of the fitted trees' arrays, and the call that fills them."""

import mmap
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.backends.numba.binned_data import BinnedData
from xptree.backends.numba.intrinsics.compiler import compile_kernel
from xptree.backends.numba.intrinsics.pointers import get_address
from xptree.backends.numba.intrinsics.struct_buffer import map_pages
from xptree.backends.numba.tree_arrays.buffers import REPLACED, Buffers, Chunk
from xptree.backends.numba.tree_arrays.numbering import number_nodes
from xptree.kernels.criteria import CRITERIA
from xptree.kernels.nodes import Nodes
from xptree.kernels.types import NODE_INDEX_BITS, UNNUMBERED, NumericSplits, TreeArrays, UnorderedNodes
from xptree.table.midpoint import DECIMAL_SCALES
from xptree.tree.model import CATEGORY_FIELDS, FIELDS

VECTOR_PADDING = 8
"""The elements past the last node or category that the kernel may access."""
SPARSE_VALUE_BYTES = 3 * mmap.PAGESIZE // 2
"""Most nodes hold few classes, so if one node's value is this large, many pages are never written."""


def compile_numbering_kernel(criterion: str, multi_output: bool) -> Any:
    return compile_kernel(number_nodes, MULTI_OUTPUT=multi_output, **CRITERIA[criterion])


def build_tree_arrays(grown: UnorderedNodes, table: BinnedData) -> TreeArrays:
    """See `Kernels.build_tree_arrays`."""
    params, n_trees = table.params, grown.n_trees
    # Compile first: after a failure, the Array API kernels need `grown` unmodified.
    kernel = compile_numbering_kernel(params.criterion, bool(params.n_classes_per_output))
    empty_leaves = [Nodes.create_leaves(1, params.n_sums)] if params.multiway else []
    chunks, _arrays = _describe_chunks(grown, empty_leaves)
    n_nodes = len(grown.locations) + sum(
        len(nodes.records)
        for nodes, first_id in zip(grown.chunks, grown.first_ids, strict=True)
        if first_id == UNNUMBERED
    )
    # A multiway split has at least two children, and may gain an empty leaf.
    n = n_nodes * (3 if params.multiway else 2) // 2 + VECTOR_PADDING
    n_categories = sum(len(nodes.categories) for nodes in grown.chunks) + VECTOR_PADDING
    widths = np.array(params.sum_widths)
    width = params.n_sums if params.n_classes else len(widths)
    category_counts = np.ascontiguousarray(table.data.n_categories, np.int32) if params.multiway else None
    out = Buffers.ctypes_type(
        *(get_address(chunks), get_address(grown.locations), n_trees, get_address(widths), len(widths)),
        *(params.n_sums, width, table.data.weighted, get_address(category_counts)),
        *(get_address(DECIMAL_SCALES) if grown.at_midpoints else 0, len(grown.chunks) << NODE_INDEX_BITS),
    )
    sizes = dict.fromkeys(FIELDS, n) | dict.fromkeys(CATEGORY_FIELDS, n_categories) | {"value": n * width}
    is_sparse = params.n_classes > 0 and 8 * width >= SPARSE_VALUE_BYTES
    fields = dict(zip(FIELDS, _allocate_arrays(out, sizes, is_sparse), strict=True))
    fields["value"] = fields["value"].reshape(n, width)
    if params.n_classes and not is_sparse:
        fields["value"].fill(0.0)
    sizes = dict.fromkeys(["tree_offsets", "category_offsets"], n_trees + 1) | {"depth_counts": n + 2}
    sizes |= dict.fromkeys(["split_nodes", "split_feature", "left_value", "right_value"], n // 2)
    tree_offsets, category_offsets, depth_counts, *splits = _allocate_arrays(out, sizes)
    kernel(get_address(out))
    lengths = dict.fromkeys(FIELDS, out.n_nodes) | dict.fromkeys(CATEGORY_FIELDS, out.n_categories)
    arrays = [fields[name][:length] for name, length in lengths.items()]
    numeric_splits = NumericSplits(*(array[: out.n_splits] for array in splits))
    depth_counts = depth_counts[: 2 * out.n_depths].reshape(-1, 2).copy()
    return TreeArrays(arrays, tree_offsets, category_offsets, numeric_splits, depth_counts)


def _describe_chunks(grown: UnorderedNodes, extra: list[Nodes]) -> tuple[Any, list[list[NDArray[Any]]]]:
    """Return the `Chunk` structs of `grown` and `extra`, and the arrays that must outlive them."""
    arrays = [[np.ascontiguousarray(array) for array in nodes] for nodes in grown.chunks + extra]
    for index, nodes, locations in grown.replacements:
        records = arrays[index][0]
        records["n_children"][nodes], records["n_rows"][nodes] = REPLACED, locations
    chunks = (Chunk.ctypes_type * len(arrays))()
    for index, first_id in enumerate(grown.first_ids + [UNNUMBERED] * len(extra)):
        chunks[index] = (*map(get_address, arrays[index]), len(arrays[index][-1]), first_id)
    return chunks, arrays


def _allocate_arrays(out: Any, sizes: dict[str, int], is_sparse: bool = False) -> list[NDArray[Any]]:
    """Point fields of `out` to arrays of the given `sizes` in one buffer, which is zeroed if `is_sparse`."""
    dtypes = {name: Buffers.pointer.fields[name][0].numpy_dtype for name in sizes}
    starts = [0, *accumulate(size * dtypes[name].itemsize + 63 & -64 for name, size in sizes.items())]
    buffer = map_pages(starts[-1], is_filled=False) if is_sparse else np.empty(starts[-1], np.uint8)
    arrays: list[NDArray[Any]] = []
    for (name, size), start in zip(sizes.items(), starts, strict=False):
        arrays.append(np.ndarray(size, dtypes[name], buffer, start))
        setattr(out, name, get_address(arrays[-1]))
    return arrays
