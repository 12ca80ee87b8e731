"""Inline SVG charts. Text and axes take the page's color, so they suit light and dark themes."""

import math
from collections.abc import Iterable
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xptree.export.formatting import choose_digits

WIDTH, HEIGHT = 360, 300
RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 24, 10, 42
CHARACTER_WIDTH = 7
"""All in the units of the view box, where the font size is 12."""
MIN_TICK_SPACING = 0.15
"""A fraction of the axis."""


class Axis(NamedTuple):
    title: str
    low: float
    high: float

    @classmethod
    def from_values(cls, title: str, values: NDArray[Any]) -> "Axis":
        """Return an axis with a margin around `values`, which is wide enough for distinct ticks."""
        low, high = float(values.min()), float(values.max())
        margin = max((high - low) * 0.04, abs(high) * 1e-14, 1e-300) if low < high else abs(high) / 2 or 1.0
        return cls(title, low - margin, high + margin)

    def list_ticks(self, min_spacing: float = MIN_TICK_SPACING) -> dict[float, str]:
        """Return the labels of the multiples of 1, 2 or 5 times a power of ten that are on the axis."""
        min_step = (self.high - self.low) * min_spacing
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
        ticks = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        digits = min(choose_digits(np.array([self.low, self.high])), 15)
        return {tick: f"{tick:,.{digits}g}" for tick in ticks.tolist()}


class Chart:
    def __init__(self, x_axis: Axis, y_axis: Axis) -> None:
        self._x_axis, self._y_axis, self._elements = x_axis, y_axis, list[str]()
        y_ticks = y_axis.list_ticks()
        self._left = 26 + CHARACTER_WIDTH * max(map(len, y_ticks.values()), default=0)
        self._right, self._bottom = WIDTH - RIGHT_MARGIN, HEIGHT - BOTTOM_MARGIN
        label_width = CHARACTER_WIDTH * (max(map(len, x_axis.list_ticks().values()), default=0) + 1)
        x_ticks = x_axis.list_ticks(max(label_width / (self._right - self._left), MIN_TICK_SPACING))
        for tick, label in x_ticks.items():
            self._add_path([self._format_points([tick] * 2, y_axis[1:])], 'class="grid"')
            self._add_text(label, f'x="{self._scale_x(tick):.1f}" y="{self._bottom + 16}"')
        for tick, label in y_ticks.items():
            self._add_path([self._format_points(x_axis[1:], [tick] * 2)], 'class="grid"')
            self._add_text(label, f'x="{self._left - 6}" y="{self._scale_y(tick) + 4:.1f}" class="end"')
        self._add_text(x_axis.title, f'x="{(self._left + self._right) / 2}" y="{HEIGHT - 6}"')
        self._add_text(
            y_axis.title, f'transform="translate(12 {(TOP_MARGIN + self._bottom) / 2})rotate(-90)"'
        )

    def add_reference_line(self, x: Any, y: Any) -> None:
        self._add_path([self._format_points(x, y)], 'class="reference"')

    def add_line(self, x: Any, y: Any, color: tuple[int, ...]) -> None:
        self._add_path([self._format_points(x, y)], f'class="line" stroke="rgb{color}"')

    def add_area(self, x: Any, y: Any, color: tuple[int, ...]) -> None:
        self._add_path([self._format_points(x, y)], f'fill="rgb{color}"')

    def add_markers(self, x: Any, y: Any, color: tuple[int, ...]) -> None:
        # A segment of length 0 with round caps is a dot.
        points = self._format_points(x, y).split()
        self._add_path((f"{point}h0" for point in points), f'class="markers" stroke="rgb{color}"')

    def render(self, description: str) -> str:
        attributes = f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(description)}"'
        return f"<svg {attributes}>{''.join(self._elements)}</svg>"

    def _scale_x(self, values: Any) -> Any:
        _, low, high = self._x_axis
        return self._left + (np.asarray(values) - low) / (high - low) * (self._right - self._left)

    def _scale_y(self, values: Any) -> Any:
        _, low, high = self._y_axis
        return self._bottom - (np.asarray(values) - low) / (high - low) * (self._bottom - TOP_MARGIN)

    def _format_points(self, x: Any, y: Any) -> str:
        """Omit a point that rounds to its predecessor, so that a curve's size is bounded by the chart's."""
        points = np.rint(2 * np.column_stack([self._scale_x(x), self._scale_y(y)])) / 2
        points = points[np.append(True, np.diff(points, axis=0).any(axis=1))]
        return " ".join(f"{x:g},{y:g}" for x, y in points.tolist())

    def _add_path(self, segments: Iterable[str], attributes: str) -> None:
        self._elements.append(f'<path d="M{"M".join(segments)}" {attributes}/>')

    def _add_text(self, text: str, attributes: str) -> None:
        self._elements.append(f"<text {attributes}>{escape(text)}</text>")
