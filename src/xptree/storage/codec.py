"""Type-preserving encoding of Python values as JSON and arrays. Decoding builds only allow-listed classes."""

import datetime as dt
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.storage.archive import ARRAY_KINDS
from xptree.storage.stored_names import RECORD_FIELDS

_JSON_TYPES = frozenset({type(None), bool, int, str})
_COLLECTIONS = {cls.__name__: cls for cls in (tuple, set, frozenset)}
_CONVERTERS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (repr, float),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    **{cls: (cls.isoformat, cls.fromisoformat) for cls in (dt.date, dt.time, dt.datetime)},
    dt.timedelta: (lambda x: [x.days, x.seconds, x.microseconds], lambda args: dt.timedelta(*args)),
    range: (lambda x: [x.start, x.stop, x.step], lambda args: range(*args)),
}
_DECODERS = {cls.__name__: decode for cls, (_, decode) in _CONVERTERS.items()}


class Codec:
    """Encodes a non-JSON value as ``{tag: content}``, and an array as its index in `arrays`.

    `records` maps the tags of `RECORD_FIELDS` to classes. With `for_pickle`, any other object is appended
    to `arrays` unchanged.
    """

    def __init__(self, records: Mapping[str, type], arrays: list[Any], for_pickle: bool = False) -> None:
        self._records, self._tags = records, {cls: tag for tag, cls in records.items()}
        self._for_pickle, self.arrays = for_pickle, arrays

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _JSON_TYPES or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return _map_elements(self.encode, value)
        if cls in _COLLECTIONS.values():
            return {cls.__name__: _map_elements(self.encode, value)}
        if cls in _CONVERTERS:
            return {cls.__name__: _CONVERTERS[cls][0](value)}
        if tag := self._tags.get(cls):
            names = RECORD_FIELDS[tag]
            fields = value if names is None else {name: getattr(value, name) for name in names}
            return {tag: {name: self.encode(field) for name, field in fields.items()}}
        if cls is dict:
            return {"dict": [_map_elements(self.encode, item) for item in value.items()]}
        return {"array": self.add_array(value)} if self._for_pickle else self._encode_object(value)

    def add_array(self, array: Any) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, np.random.RandomState):
            if (state := value.get_state(legacy=False))["bit_generator"] == "MT19937":
                return {"RandomState": self.encode(state)}
        elif isinstance(value, Mapping):
            return self.encode(dict(value))
        elif isinstance(value, np.generic):
            return {"scalar": self._encode_array(np.array([value]))}
        elif hasattr(value, "__array__"):
            return self._encode_array(np.asarray(value))
        raise TypeError(f"unsupported type {type(value).__name__}")

    def _encode_array(self, array: NDArray[Any]) -> Any:
        if array.dtype.kind in ARRAY_KINDS:
            return {"array": self.add_array(array)}
        if array.dtype.kind not in "OT":
            raise TypeError(f"unsupported dtype {array.dtype}")
        tag = "objects" if array.dtype.kind == "O" else "strings"
        return {tag: [list(array.shape), _map_elements(self.encode, array.ravel().tolist())]}

    def decode(self, value: Any) -> Any:
        if type(value) is list:
            return _map_elements(self.decode, value)
        if type(value) is not dict:
            return value
        ((tag, content),) = value.items()
        if tag == "array":
            array = self.arrays[content]
            # A view would keep the entire file in memory.
            return array if self._for_pickle else array.copy()
        if tag in _DECODERS:
            return _DECODERS[tag](content)
        if tag in self._records:
            return self._records[tag](**{name: self.decode(field) for name, field in content.items()})
        return _build_value(tag, self.decode(content))


def _map_elements(function: Callable[[Any], Any], values: Any) -> list[Any]:
    # Fast path: a column may have a million categories.
    return list(values if _JSON_TYPES.issuperset(map(type, values)) else map(function, values))


def _build_value(tag: str, content: Any) -> Any:
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](_require_list(content))
    if tag == "dict":
        return dict(map(_require_list, _require_list(content)))
    if tag == "scalar":
        return content[0]
    if tag in ("objects", "strings"):
        shape, elements = map(_require_list, content)
        array = np.fromiter(elements, object, len(elements)).reshape(shape)
        return array if tag == "objects" else array.astype(np.dtypes.StringDType())
    if tag == "RandomState":
        # NumPy does not bounds-check `pos`.
        if not 0 <= content["state"]["pos"] <= len(content["state"]["key"]) == 624:
            raise ValueError("Invalid RandomState: pos or key is out of range.")
        generator = np.random.RandomState(0)
        generator.set_state(content)
        return generator
    raise ValueError(f"Unknown type tag {tag!r}.")


def _require_list(content: Any) -> list[Any]:
    """Reject other iterables: a `range` of a few bytes could exhaust memory."""
    if type(content) is not list:
        raise ValueError(f"Expected a list, got {type(content).__name__}.")
    return content
