"""Small SVG charts. Every piece of text is escaped here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duacompiler.reports import markup

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP = 720, 260, 64, 44, 30


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        low, high, at = (math.log(v) if self.log else v for v in (self.low, self.high, max(value, self.low)))
        return round(self.start + (self.end - self.start) * min(1, (at - low) / ((high - low) or 1)), 1)

    def ticks(self) -> list[float]:
        if self.log:
            first, last = math.ceil(math.log10(self.low) - 1e-9), math.floor(math.log10(self.high) + 1e-9)
            return [10.0**power for power in range(first, last + 1, 1 + (last - first) // 7)]
        rough = (self.high - self.low) / 6 or 1
        step = min(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** math.floor(math.log10(rough))) >= rough)
        return [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step + 1e-9) + 1)]


def _decades(values: Sequence[float], start: float, end: float) -> _Axis:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return _Axis(10.0**low, 10.0 ** max(high, low + 1), start, end, log=True)


def _text(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" class="{style}">{markup.text(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" class="{style}"/>'


def _svg(label: str, height: float, parts: list[str]) -> str:
    start = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{markup.text(label)}">'
    return start + "".join(parts) + "</svg>"


def _frame(
    x: _Axis, y: _Axis, x_label: str, y_label: str, marks: Mapping[float, str] | None = None
) -> list[str]:
    parts = [_text((x.start + x.end) / 2, y.start + 36, x_label), _text(4, 14, y_label, "start")]
    for tick in y.ticks():
        parts += [
            _line(x.start, y(tick), x.end, y(tick), "grid"),
            _text(x.start - 8, y(tick) + 4, f"{tick:g}", "end"),
        ]
    marks = marks or {tick: f"{tick:g}" for tick in x.ticks()}
    return parts + [_text(x(tick), y.start + 17, mark) for tick, mark in marks.items()]


def histogram(scores: Sequence[float], x_label: str, y_label: str) -> str:
    """Scores against their limit of 1. Those past three times the 99th percentile go in the last bar."""
    finite = [score for score in scores if math.isfinite(score)] or [1.0]
    top = 1.05 * max(1.1, min(max(finite), 3 * float(np.quantile(finite, 0.99))))
    width = 1 / round(50 / top) if top < 50 else top / 50
    counts = np.bincount(np.maximum(np.ceil(np.minimum(scores, top) / width) - 1, 0).astype(int))
    x, y = (
        _Axis(0, top + width, _LEFT, _WIDTH - 16),
        _Axis(0, max(6, 1.05 * counts.max()), _HEIGHT - _BOTTOM, _TOP),
    )
    parts = _frame(x, y, x_label, y_label)
    for k in np.flatnonzero(counts).tolist():
        left, right, style = x(k * width), x((k + 1) * width), "bad" if (k + 0.5) * width > 1 else "s0"
        size = f'width="{right - left - 1:.1f}" height="{y.start - y(counts[k]):.1f}"'
        parts.append(f'<rect x="{left}" y="{y(counts[k])}" {size} class="{style}"/>')
    return _svg(
        x_label,
        _HEIGHT,
        [*parts, _line(x(1), y.start, x(1), _TOP - 8, "limit"), _text(x(1), _TOP - 12, "limit")],
    )


def ranges(rows: Sequence[tuple[str, float, float, float]], label: str) -> str:
    """For each name a bar from its least to its most, and a dot at its mean, on a log scale."""
    x, bottom = _decades([1, *(max(1, row[3]) for row in rows)], 230, _WIDTH - 30), 22 * len(rows) + 6
    parts = [_text((x.start + x.end) / 2, bottom + 36, label)]
    for tick in x.ticks():
        parts += [_line(x(tick), 0, x(tick), bottom, "grid"), _text(x(tick), bottom + 17, f"{tick:g}")]
    for position, (name, least, mean, most) in enumerate(rows):
        y = 22 * position + 14
        parts.append(_text(x.start - 12, y + 4, name if len(name) <= 30 else "…" + name[-29:], "end"))
        parts += [
            _line(x(least), y, x(most), y, "span"),
            f'<circle cx="{x(mean)}" cy="{y}" r="5" class="s0"/>',
        ]
    return _svg(label, bottom + _BOTTOM, parts)


def curves(
    series: Mapping[str, Sequence[tuple[float, float]]],
    x_label: str,
    y_label: str,
    log: bool,
    band: tuple[float, float] | None = None,
) -> str:
    """Named curves. On a log scale, a line marks the limit of 1.

    With a `band`, which is shaded, x is to scale. Without one, the x values are evenly spaced.
    """
    places = sorted({place for points in series.values() for place, _ in points})
    values = [value for points in series.values() for _, value in points]
    at = {place: place if band else k for k, place in enumerate(places)}
    x = _Axis(0, at[places[-1]], _LEFT, _WIDTH - 30)
    y = _Axis(0, 100, _HEIGHT - _BOTTOM, _TOP + 12)
    y = _decades([1, *(max(value, 1e-3) for value in values)], y.start, y.end) if log else y
    parts = _frame(x, y, x_label, y_label, None if band else {at[p]: f"{p:.5g}" for p in places})
    if band:
        size = f'width="{x(band[1]) - x(band[0]) + 4:.1f}" height="{y.start - y.end}"'
        parts.append(f'<rect x="{x(band[0]) - 2:.1f}" y="{y.end}" {size} class="band"/>')
    parts += [_line(x.start, y(1), x.end, y(1), "limit")] * log
    for number, (name, points) in reversed(list(enumerate(series.items()))):  # The first lies on top.
        dots = [(x(at[place]), y(value)) for place, value in points]
        path = " ".join(f"{a},{b}" for a, b in dots)
        parts.append(f'<polyline points="{path}" class="s{number}"/>')
        parts += [f'<circle cx="{a}" cy="{b}" r="3.5" class="s{number}"/>' for a, b in dots]
        parts.append(_text(_LEFT + (0, 120, 420)[number], 32, f"● {name}", "start", f"s{number}"))
    return _svg(y_label, _HEIGHT, parts)
