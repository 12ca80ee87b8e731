"""An ONNX graph builder, and the encoding of its inputs as the feature matrix."""

from itertools import count
from typing import Any

import numpy as np

from xptree.export.export_model import ExportModel
from xptree.export.optional_imports import import_optional
from xptree.table import Column
from xptree.table.arrays import FLOAT64_INTEGER_LIMIT

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 18, ML_DOMAIN: 4}
IR_VERSION = 9
INT64 = np.iinfo(np.int64)


class Graph:
    """Builds a graph. A string operand names a value; any other operand becomes a constant."""

    def __init__(self, reserved: set[str]) -> None:
        onnx = import_optional("onnx", "onnx", "to_onnx")
        self._helper, self._from_array = onnx.helper, onnx.numpy_helper.from_array
        self._nodes, self._constants, self._inputs, self._outputs = (list[Any]() for _ in range(4))
        self._names = (name for number in count() if (name := f"t{number}") not in reserved)

    def __call__(self, operator: str, *operands: Any, domain: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.add_constant(value) for value in operands]
        result = next(self._names)
        self._nodes.append(self._helper.make_node(operator, names, [result], domain=domain, **attributes))
        return result

    def make_tensor(self, array: Any, name: str | None = None) -> Any:
        return self._from_array(np.asarray(array), name)

    def add_constant(self, array: Any) -> str:
        self._constants.append(self.make_tensor(array, name := next(self._names)))
        return name

    def add_cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=self._get_type(dtype))

    def add_lookup(self, operand: str, keys: Any, values: Any, default: int) -> str:
        arrays = {"keys": keys, "values": np.array(values, np.int64), "default": [default]}
        tensors: Any = {f"{name}_tensor": self.make_tensor(array) for name, array in arrays.items()}
        return self("LabelEncoder", operand, domain=ML_DOMAIN, **tensors)

    def add_input(self, name: str, dtype: Any, shape: list[int], doc_string: str) -> str:
        self._inputs.append(self._make_info(name, dtype, shape, doc_string))
        return name

    def add_output(self, name: str, value: str, dtype: Any, shape: list[int]) -> None:
        while name in (info.name for info in self._inputs):
            name += "_"
        self._nodes.append(self._helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._make_info(name, dtype, shape))

    def build_model(self, name: str) -> Any:
        helper = self._helper
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="xptree")

    def _make_info(self, name: str, dtype: Any, shape: list[int], doc_string: str = "") -> Any:
        return self._helper.make_tensor_value_info(name, self._get_type(dtype), ["rows", *shape], doc_string)

    def _get_type(self, dtype: Any) -> Any:
        return self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def encode_inputs(graph: Graph, model: ExportModel) -> str:
    """Declare the inputs, and return the (rows, features) float64 matrix as `Schema.read` does."""
    columns, names = model.schema.columns, list(map(str, model.column_names))
    if all(column.is_numeric for column in columns):
        return graph.add_input("X", np.float64, [len(columns)], f"The columns {names}; NaN where missing.")
    if len(set(names) - {""}) < len(names):
        raise ValueError("ONNX input names must be distinct and non-empty. Pass feature_names.")
    encoded = [_encode_column(graph, column, name) for column, name in zip(columns, names, strict=True)]
    for scores in model.schema.scores:
        codes = encoded[scores.column_index]
        indices = graph.add_cast(graph("Where", graph("IsNaN", codes), -1.0, codes), np.int64)
        encoded.append(graph.add_cast(graph("Gather", scores.padded_values, indices), np.float64))
    return graph("Concat", *(graph("Unsqueeze", column, [1]) for column in encoded), axis=1)


def _encode_column(graph: Graph, column: Column, name: str) -> str:
    if column.is_numeric:
        return graph.add_input(name, np.float64, [], "NaN where missing.")
    if (cuts := column.cuts) is None:
        return _encode_categories(graph, column, name)
    if cuts.dtype.kind == "u" and cuts.max(initial=0) > INT64.max:
        raise ValueError(f"Column {column.name!r} has a threshold beyond int64, the type that ONNX compares.")
    # The minimum int64 is NumPy's NaT.
    values = graph.add_input(name, np.int64, [], f"{cuts.dtype} as int64; {INT64.min} where missing.")
    # Binary search for the number of thresholds below each value.
    n_steps = len(cuts).bit_length()
    padded = np.append(cuts.astype(np.int64), np.full(2**n_steps - len(cuts), INT64.max))
    table, rank = graph.add_constant(padded), graph("Sub", values, values)
    for step in (2**power for power in reversed(range(n_steps))):
        is_above = graph("Greater", values, graph("Gather", table, graph("Add", rank, step - 1)))
        rank = graph("Where", is_above, graph("Add", rank, step), rank)
    return graph("Where", graph("Equal", values, INT64.min), np.nan, graph.add_cast(rank, np.float64))


def _encode_categories(graph: Graph, column: Column, name: str) -> str:
    categories: list[Any] = list(column.levels)
    key_codes = list(range(len(categories)))
    if column.level_type in (None, "number") and all(
        isinstance(category, float) or (isinstance(category, int) and abs(category) <= FLOAT64_INTEGER_LIMIT)
        for category in categories
    ):
        values = graph.add_input(name, np.float64, [], "A level; NaN where missing.")
        keys = np.array(categories or [np.nan], np.float64)
    else:
        values = graph.add_input(name, object, [], "A level as text, stripped; empty where missing.")
        variants = [column.category_index.list_variants(str(category)) for category in categories]
        key_codes = [code for code, forms in enumerate(variants) for _ in forms]
        keys = np.array([form for forms in variants for form in forms] or [""], object)
    codes = graph.add_lookup(values, keys, key_codes or [-1], -1)
    return graph("Where", graph("Less", codes, 0), np.nan, graph.add_cast(codes, np.float64))
