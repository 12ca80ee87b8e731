"""The structs and flags of the compiled search. `backend.workspace` allocates the buffers.

- An *entry* is a row of the current node, indexed from 0. Its *position* is its index in a `Block`.
- A *code* is a 16-bit integer that is non-decreasing in a feature's value; see `binning`.
- A feature's *rank* is its index among the features drawn for the node.
- A *local class* is an index among the classes present in the node. Regression has two local classes:
  targets up to the node's mean, and targets above it.
- A *channel* is one int64 statistic of a histogram. Each output has a weight channel per local class, then in
  regression a target sum channel per local class. With `counts_rows`, a last channel counts rows.
"""

from typing import Annotated, Any, get_type_hints

from xptree.backends.numba.intrinsics.pointers import define_record_pointer, define_struct, make_pointer_cast
from xptree.kernels.nodes import NODE
from xptree.kernels.types import GrowthParameters

# `compile_kernel` overrides these flags by name, and Numba removes the branches that they disable.
REGRESSION = False
LOGARITHMIC = False
ABSOLUTE = False
RANDOM = False
MULTI_OUTPUT = False
SPARSE = False

MISSING = 0xFFFF
"""The code of a missing value."""

Node = Annotated[Any, define_record_pointer("Node", NODE)]
as_node = make_pointer_cast(Node)

_parameters, ParametersCType = define_struct(
    "Parameters", {k: v for k, v in get_type_hints(GrowthParameters).items() if v in (int, float, bool)}
)
Parameters = Annotated[Any, _parameters]
