"""Single-line formatting of conditions, names and values."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xptree.export.conditions import Condition
from xptree.export.export_model import to_python_scalar
from xptree.table import Column

MAX_SHOWN_CATEGORIES = 10
"""Categories shown in one condition: about one line."""
MEAN_DIGITS = 6
_SET_DELIMITERS = frozenset(",{}")


def format_name(name: Any) -> str:
    """Quote and escape a name, category or label if it is blank or has unprintable characters."""
    text = str(name)
    return text if text.isprintable() and text.strip() else repr(text)


def format_threshold(value: Any, column: Column, decimals: int | None = None) -> str:
    """Return the shortest string that round-trips `value`, unless `decimals` rounds a number."""
    if column.kind == "number":
        return repr(value).removesuffix(".0") if decimals is None else f"{value:.{decimals}f}"
    return format_name(to_python_scalar(value)) + (" UTC" if column.zone else "")


def format_categories(categories: tuple[Any, ...], max_count: int | None = None) -> str:
    texts = [
        format_name(text) if _SET_DELIMITERS.isdisjoint(text) else repr(text)
        for text in map(str, categories[:max_count])
    ]
    if len(texts) < len(categories):
        texts.append(f"... {len(categories) - len(texts)} more")
    return "{" + ", ".join(texts) + "}"


def format_split(
    conditions: list[Condition],
    column: Column,
    decimals: int | None = None,
    max_categories: int | None = None,
    align: bool = False,
) -> list[str]:
    """Format each branch's condition without the feature name. `align` pads ``>`` to the width of ``<=``."""
    texts, threshold = [], ""
    for _, relation, operand, _, takes_missing, takes_other in conditions:
        if relation == "<=":
            # Reused for ">": formatting floats dominates the time of an export.
            threshold = format_threshold(operand, column, decimals)
            text = "<= " + threshold
        elif relation == ">":
            text = (">  " if align else "> ") + threshold
        elif relation == "not missing":
            text = "is not missing"
        elif not operand:
            texts.append("is missing (or other)" if takes_other else "is missing")
            continue
        elif len(operand) == 1:
            text = "= " + format_name(operand[0])
        else:
            text = "in " + format_categories(operand, max_categories)
        if takes_missing:
            text += " (or other, or missing)" if takes_other else " (or missing)"
        elif takes_other:
            text += " (or other)"
        texts.append(text)
    return texts


def choose_digits(means: NDArray[np.float64]) -> int:
    """Return enough significant digits for every integer part, and for means that share a large offset."""
    maximum, half_range = float(np.abs(means).max()), float(np.ptp(means / 2))
    if maximum == 0:
        return MEAN_DIGITS
    shared_digits = math.floor(math.log10(maximum / half_range / 2)) if half_range else 0
    integer_digits = math.floor(math.log10(maximum)) + 1
    return min(max(MEAN_DIGITS + max(shared_digits, 0), integer_digits), np.finfo(np.float64).precision + 2)
