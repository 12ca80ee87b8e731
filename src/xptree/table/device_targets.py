"""Reading labels, targets and weights onto the device of the table.

A valid vector that is already there is not copied to the host. Other input goes through `targets` on the
host, which also reports all errors.
"""

from numbers import Real
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_namespace
from numpy.typing import NDArray

from xptree.array_ops import HOST_OPS, Array, ArrayOps
from xptree.table.arrays import is_cuda_tensor, is_non_numpy_array
from xptree.table.targets import MAX_ABS_TARGET, read_labels, read_targets, read_weights


def _find_device_vector(data: Any, n_rows: int, ops: ArrayOps) -> Array | None:
    """Return `data` if it is a vector of `n_rows` real numbers on the device of `ops`."""
    if ops is HOST_OPS or not is_non_numpy_array(data) or tuple(data.shape) != (n_rows,):
        return None
    if is_cuda_tensor(data) and is_cupy_namespace(ops.xp) and data.device.index == ops.device.id:
        data = ops.xp.from_dlpack(data.detach())
    is_on_device = array_namespace(data) is ops.xp and data.device == ops.device
    if not is_on_device or getattr(data, "requires_grad", False):
        return None
    return data if ops.xp.isdtype(data.dtype, ("bool", "integral", "real floating")) else None


def read_device_labels(y: Any, n_rows: int, ops: ArrayOps) -> tuple[NDArray[Any], Array]:
    """Like `read_labels`. For a device vector, only the distinct labels are copied to the host."""
    xp, vector = ops.xp, _find_device_vector(y, n_rows, ops)
    if vector is not None:
        labels = xp.astype(vector, xp.uint8) if vector.dtype == xp.bool else vector
        is_integer = not xp.isdtype(labels.dtype, "real floating")
        if is_integer or bool(xp.all(xp.isfinite(labels) & (xp.floor(labels) == labels))):
            ascending = xp.sort(labels)
            distinct = xp.take(ascending, ops.nonzero(ops.mark_changes(ascending)))
            classes, _ = read_labels(xp.astype(distinct, vector.dtype, copy=False), distinct.shape[0])
            return classes, xp.astype(xp.searchsorted(distinct, labels), xp.int32)
    classes, codes = read_labels(y, n_rows)
    return classes, ops.to_device(codes)


def read_device_targets(y: Any, n_rows: int, ops: ArrayOps) -> Array:
    """Like `read_targets`."""
    if (vector := _find_device_vector(y, n_rows, ops)) is not None:
        targets = ops.xp.asarray(ops.as_float64(vector), copy=True)
        if bool(ops.xp.all(ops.xp.abs(targets) <= MAX_ABS_TARGET)):
            return targets
    return ops.to_device(read_targets(y, n_rows))


def read_device_weights(sample_weight: Any, n_rows: int, ops: ArrayOps) -> Array | None:
    """Like `read_weights`."""
    if isinstance(sample_weight, Real) and 0 < float(sample_weight) * n_rows < np.inf:
        return ops.full(n_rows, float(sample_weight))
    if (vector := _find_device_vector(sample_weight, n_rows, ops)) is not None:
        weights = ops.as_float64(vector)
        if bool(ops.xp.all(weights >= 0)) and 0 < float(ops.xp.sum(weights)) < np.inf:
            return weights
    return ops.to_device(read_weights(sample_weight, n_rows))
