"""Encoding of the attributes and trees that both model files and pickles store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.storage.codec import Codec
from xptree.storage.stored_names import TREE_FIELDS
from xptree.tree import Tree
from xptree.tree.model import compute_first_child

_FLOAT_FIELDS = frozenset({"threshold", "weight", "value", "impurity"})
_INTEGER_LIMITS = ((np.int8, 2**7), (np.int16, 2**15), (np.int32, 2**31))


def encode_state(attributes: dict[str, Any], trees: Sequence[Tree], codec: Codec) -> dict[str, Any]:
    encoded = {}
    for name, value in attributes.items():
        try:
            encoded[name] = codec.encode(value)
        except TypeError as error:
            raise TypeError(f"{name} cannot be saved: {error}. Use pickle instead.") from None
    return {"attributes": encoded, "trees": [_encode_tree(tree, codec) for tree in trees]}


def decode_state(state: dict[str, Any], codec: Codec) -> tuple[dict[str, Any], list[Tree]]:
    trees = [_decode_tree(indices, codec) for indices in state["trees"]]
    return {name: codec.decode(value) for name, value in state["attributes"].items()}, trees


def _encode_tree(tree: Tree, codec: Codec) -> dict[str, int]:
    """Return each field's index in `codec.arrays`. Integral values take the narrowest dtype."""
    indices = {}
    for name in TREE_FIELDS:
        array = getattr(tree, name)
        if name not in _FLOAT_FIELDS:
            array = _downcast_array(array, array.max(initial=0))
        elif name == "weight" and np.array_equal(downcast := _downcast_array(array, array[0]), array):
            array = downcast
        indices[name] = codec.add_array(array)
    return indices


def _downcast_array(array: NDArray[Any], maximum: float) -> NDArray[Any]:
    dtype = next((dtype for dtype, limit in _INTEGER_LIMITS if maximum < limit), array.dtype)
    return array.astype(dtype, copy=False)


def _decode_tree(indices: dict[str, int], codec: Codec) -> Tree:
    arrays = {}
    for name, index in indices.items():
        dtype = np.float64 if name in _FLOAT_FIELDS else np.int32
        arrays[name] = codec.arrays[index].astype(dtype, casting="safe", copy=False)
    return Tree(first_child=compute_first_child(arrays["n_children"]), **arrays)
