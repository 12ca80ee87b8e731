"""Float sums whose bits do not depend on the device or on the order of addition."""

from xptree.array_ops import Array, get_array_ops
from xptree.kernels.formulas import bind_formulas


def quantize_by_group(groups: Array, values: Array, group_count: int) -> tuple[Array, Array]:
    """Return `values` as int64 whose sums cannot overflow, and the float64 scale of each of the `groups`.

    Each value is rounded to 61 - log2(n) bits of the largest in its group, so integers add up exactly.
    """
    ops = get_array_ops(values)
    xp, magnitudes = ops.xp, ops.xp.abs(values)
    if is_single := group_count == 1 and values.shape[0] > 0:
        max_magnitudes = xp.max(magnitudes, keepdims=True)
    else:
        max_magnitudes = ops.scatter_max(groups, magnitudes, group_count)
    value_count = ops.full(1, float(values.shape[0]))
    scales = bind_formulas(xp, "gini").compute_weight_scale(max_magnitudes, value_count)
    return ops.as_int64(xp.round(values / (scales if is_single else ops.take(scales, groups)))), scales


def sum_by_group(groups: Array, values: Array | None, group_count: int) -> Array:
    """Return the sum of `values` (None for ones) for each of the int64 `groups`, computed in fixed point."""
    ops = get_array_ops(groups)
    if values is None or ops.xp.isdtype(values.dtype, "integral"):
        integers = None if values is None else ops.as_int64(values)
        return ops.as_float64(ops.scatter_add(groups, integers, group_count))
    quantized, scales = quantize_by_group(groups, values, group_count)
    return ops.as_float64(ops.scatter_add(groups, quantized, group_count)) * scales


def sum_values(values: Array) -> float:
    """Return the sum of a vector, added as a fixed binary tree."""
    xp, remainders = get_array_ops(values).xp, []
    while (half := values.shape[0] // 2) > 0:
        if values.shape[0] % 2:
            remainders.append(values[-1:])
        values = values[:half] + values[half : 2 * half]
    return float(get_array_ops(values).to_host(xp.concat([values, *remainders])).sum())
