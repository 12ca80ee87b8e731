"""The description of a Treelite model's inputs and classes, which its checkpoint stores."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.export_model import ExportModel, to_python_scalar
from xptree.ranges import compute_offsets
from xptree.table import Column
from xptree.table.object_arrays import to_string

INTEGER_CATEGORIES, STRING_CATEGORIES = 1, 2
"""Values of Treelite's enum `CategoricalKind`."""


def format_attributes(model: ExportModel) -> str:
    """Return the JSON of ``treelite.Model.attributes``, which docs/export.md specifies."""
    schema = model.schema
    descriptions = list(map(_describe_column, schema.columns))
    for scores in schema.scores:
        values = [None if math.isnan(score) else int(score) for score in scores.values.tolist()]
        descriptions.append({"kind": "score", "source": scores.column_index, "scores": values})
    named = zip(model.feature_names, descriptions, strict=True)
    attributes: dict[str, Any] = {"features": [{"name": str(name), **fields} for name, fields in named]}
    if model.classes is not None:
        outputs = model.classes if model.n_outputs > 1 else [model.classes]
        attributes["classes"] = [list(map(_to_json_value, labels)) for labels in outputs]
    return json.dumps(attributes, allow_nan=False)


def _describe_column(column: Column) -> dict[str, Any]:
    description: dict[str, Any] = {"kind": column.kind}
    if column.kind == "category":
        description["categories"] = list(map(_to_json_value, column.levels))
    elif (cuts := column.cuts) is not None:
        integers = cuts.view(np.int64) if cuts.dtype.kind in "Mm" else cuts
        description |= {"dtype": str(cuts.dtype), "thresholds": integers.tolist()}
    return description


def _to_json_value(value: Any) -> Any:
    """Return a string, a boolean or a finite number as it is, and any other value as a string."""
    value = to_python_scalar(value)
    is_json = isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else to_string(value)


def encode_categorical_info(model: ExportModel) -> dict[str, NDArray[Any]]:
    """Return the header fields of ``treelite.Model.categorical_info``: integer and string categories."""
    all_categories = [column.levels for column in model.schema.features]
    kinds = [_get_categorical_kind(categories) if categories else 0 for categories in all_categories]
    if not any(kinds):
        return {}
    fields: dict[str, NDArray[Any]] = {"cat_kind": np.array(kinds, np.int8)}
    values: dict[str, list[Any]] = {}
    for prefix, kind in ("int", INTEGER_CATEGORIES), ("str", STRING_CATEGORIES):
        groups = [group if found == kind else () for group, found in zip(all_categories, kinds, strict=True)]
        values[prefix] = [category for group in groups for category in group]
        # The order of code points is also that of UTF-8 bytes.
        order = [code for group in groups for code in sorted(range(len(group)), key=group.__getitem__)]
        fields[f"{prefix}_sorted_idx"] = np.array(order, np.int32)
        fields[f"{prefix}_cat_feature_segments"] = compute_offsets(list(map(len, groups))).astype(np.int32)
    encoded = [category.encode() for category in values["str"]]
    return fields | {
        "int_cat_values": np.array(values["int"], np.int64),
        "str_cat_values": np.frombuffer(b"".join(encoded), np.uint8),
        "str_cat_offsets": compute_offsets(list(map(len, encoded))).astype(np.int32),
    }


def _get_categorical_kind(categories: tuple[Any, ...]) -> int:
    """Return 0 unless all `categories` are int64 values, or all are valid Unicode."""
    types = set(map(type, categories))
    if types == {int}:
        return INTEGER_CATEGORIES if min(categories) >= -(2**63) and max(categories) < 2**63 else 0
    if types == {str}:
        text = "".join(categories)
        return STRING_CATEGORIES * (text.encode(errors="replace").decode() == text)
    return 0
