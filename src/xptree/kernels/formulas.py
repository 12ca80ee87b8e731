"""The shared formulas, bound to an array library and a criterion."""

from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from xptree.array_ops import Array, ArrayOps, get_array_ops
from xptree.kernels import bounds, constraints, criteria, logarithm, quantization, rng
from xptree.kernels.specialization import Specializer

FORMULA_MODULES = bounds, constraints, criteria, logarithm, quantization, rng
"""Their functions run on arrays, and are compiled by Numba and `cupyx.jit` (no tuple or keyword arguments).
A `Specializer` replaces their globals: `xp` and the flags of `CRITERIA`.
"""

MIN_EXPONENT = -1074
POWERS_OF_TWO = np.ldexp(1.0, np.arange(MIN_EXPONENT, 1024))


class ExtendedNamespace:
    """An Array API namespace plus the NumPy behavior that the formulas need beyond the standard."""

    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._powers_by_device: dict[str, Array] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def multiply(self, first: Array, second: Array) -> Array:
        if isinstance(first, int) and isinstance(second, int):
            return int(np.multiply(first, second, dtype=np.int64))
        return self._xp.multiply(first, second)

    def _get_powers(self, ops: ArrayOps) -> Array:
        if (device := str(ops.device)) not in self._powers_by_device:
            self._powers_by_device[device] = ops.to_device(POWERS_OF_TWO)
        return self._powers_by_device[device]

    def frexp(self, positive_values: Array) -> tuple[None, Array]:
        ops = get_array_ops(positive_values)
        counts = self._xp.searchsorted(self._get_powers(ops), ops.flatten(positive_values), side="right")
        return None, self._xp.reshape(ops.as_int64(counts), positive_values.shape) + MIN_EXPONENT

    def ldexp(self, mantissa: float, exponents: Array) -> Array:
        ops = get_array_ops(exponents)
        return mantissa * ops.gather(self._get_powers(ops), exponents - MIN_EXPONENT)


@cache
def bind_formulas(xp: Any, criterion: str) -> Any:
    """Return a namespace with every function of `FORMULA_MODULES` and the criterion's flags."""
    flags = criteria.CRITERIA[criterion]
    specialize = Specializer({"xp": xp if xp is np else ExtendedNamespace(xp), **flags})
    members = {name: member for module in FORMULA_MODULES for name, member in vars(module).items()}
    functions = {name: specialize(item) for name, item in members.items() if isinstance(item, FunctionType)}
    return SimpleNamespace(**flags, **functions)
