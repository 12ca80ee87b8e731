"""Rebinding of module globals, which lets one function body serve every backend and criterion."""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any


class Specializer:
    """Copies a function and its xptree callees with some globals replaced. `wrap` can compile each copy."""

    def __init__(self, constants: Mapping[str, Any], wrap: Callable[[FunctionType], Any] = lambda f: f):
        self._constants = constants
        self._wrap = wrap
        self._bound: dict[FunctionType, Any] = {}

    def __call__(self, function: Any) -> Any:
        if function not in self._bound:
            self._bound[function] = self._wrap(self.copy(function))
        return self._bound[function]

    def copy(self, function: Any) -> FunctionType:
        scope = {**function.__globals__, **self._constants}
        for name in function.__code__.co_names:
            callee = scope.get(name)
            # `co_names` includes attribute names, which may equal the function's name.
            is_other_function = isinstance(callee, FunctionType) and callee is not function
            if is_other_function and callee.__module__.startswith("xptree."):
                scope[name] = self(callee)
        copy = FunctionType(function.__code__, scope, function.__name__)
        copy.__dict__.update(function.__dict__)
        return copy
