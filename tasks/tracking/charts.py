"""The report's three charts, as SVG text. Importing a plotting library would add a second to every run."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np

WIDTH, RIGHT, ROW = 640, 600, 28
CURVE_POINTS = 200
BLUE, GREY, GRID, INK = "#2563eb", "#64748b", "#e2e8f0", "#1e293b"


def number(value: float) -> str:
    """About four significant digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def curve(steps: Sequence[float], values: Sequence[float], x_label: str) -> str:
    """A line through the points, or through the means of neighbouring ones if there are many."""
    groups = np.array_split(np.column_stack([steps, values]), min(len(steps), CURVE_POINTS))
    xs, ys = np.array([group.mean(0) for group in groups]).T
    left, top, bottom = 72, 16, 200
    x_ticks, x = _axis([*xs, 0], left, RIGHT)
    y_ticks, y = _axis(list(ys), bottom, top)
    points = " ".join(f"{x(step):.1f},{y(value):.1f}" for step, value in zip(xs, ys, strict=True))
    return _svg(
        bottom + 44,
        *(_line(left, y(tick), RIGHT, y(tick), GRID) for tick in y_ticks),
        *(_text(left - 8, y(tick) + 4, number(tick), "end") for tick in y_ticks),
        *(_text(x(tick), bottom + 18, number(tick), "middle") for tick in x_ticks),
        _text((left + RIGHT) / 2, bottom + 36, x_label, "middle"),
        f'<polyline points="{points}" fill="none" stroke="{BLUE}" stroke-width="2"/>',
        _dot(x(xs[-1]), y(ys[-1]), BLUE),
    )


def bars(seconds: Mapping[str, float]) -> str:
    """One bar for each stage."""
    left, longest = 100, max(seconds.values()) or 1.0
    parts = []
    for row, (name, value) in enumerate(seconds.items()):
        top, width = 12 + row * ROW, max(1.0, (RIGHT - left - 40) * value / longest)
        parts += [
            _text(left - 8, top + 14, name, "end"),
            f'<rect x="{left}" y="{top}" width="{width:.1f}" height="18" rx="2" fill="{BLUE}"/>',
            _text(left + width + 6, top + 14, f"{value:,.1f} s", "start"),
        ]
    return _svg(len(seconds) * ROW + 14, *parts)


def intervals(rows: Mapping[str, tuple[float, float, float]]) -> str:
    """A dot and its interval for each (low, value, high). The first row stands out."""
    left, bottom = 150, 12 + len(rows) * ROW
    ticks, x = _axis([bound for row in rows.values() for bound in row], left, RIGHT)
    parts = [_line(x(tick), 10, x(tick), bottom, GRID) for tick in ticks]
    parts += [_text(x(tick), bottom + 16, number(tick), "middle") for tick in ticks]
    for row, (name, (low, value, high)) in enumerate(rows.items()):
        middle, colour = 26 + row * ROW, GREY if row else BLUE
        parts += [
            _text(left - 16, middle + 4, name, "end"),
            _line(x(low), middle, x(high), middle, colour, 3),
            _dot(x(value), middle, colour),
        ]
    return _svg(bottom + 26, *parts)


def _axis(values: Sequence[float], start: float, end: float) -> tuple[list[float], Callable[[float], float]]:
    """Round ticks that enclose `values`, and the map from a value to its position."""
    low, high = min(values), max(values)
    # Any narrower and neighbouring ticks would print as the same number.
    span = max(high - low, 0.01 * max(abs(low), abs(high))) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if span / (unit * factor) <= 5)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    ticks = [index * step for index in range(first, last + 1)]
    return ticks, lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}" stroke-width="{width}"/>'


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" fill="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{INK}">{escape(text)}</text>'


def _svg(height: int, *parts: str) -> str:
    # The white card keeps a chart legible in the UIs' dark themes.
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" rx="6" fill="white"/>{"".join(parts)}</svg>'
    )
