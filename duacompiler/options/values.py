"""Parsers of what users type or pass. Each raises ValueError with what it expected."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def number(expected: str, accepts: Callable[[float], bool]) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        try:
            result = float(value)
        except (ValueError, TypeError):
            result = math.nan
        if not (math.isfinite(result) and accepts(result)):
            raise ValueError(f"expected {expected}, not {value!r}")
        return result

    return parse


def whole(least: int, most: float = math.inf) -> Callable[[Any], int]:
    bounds = f"from {least} to {most:,}" if most < math.inf else f"from {least} on"
    check = number(f"a whole number {bounds}", lambda x: x.is_integer() and least <= x <= most)

    def parse(value: Any) -> int:
        rounded = int(check(value))
        # Floats round past 2^53, so digits and integers are taken as they are.
        exact = value.isdecimal() if isinstance(value, str) else hasattr(value, "__index__")
        return int(value) if exact else rounded

    return parse


finite = number("a finite number", lambda _: True)
positive = number("a positive number", lambda x: x > 0)
fraction = number("a number between 0 and 1, both excluded", lambda x: 0 < x < 1)


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def path(*suffixes: str) -> Callable[[Any], Path]:
    def parse(value: Any) -> Path:
        result = Path(os.fspath(value))
        if suffixes and result.suffix.lower() not in suffixes:
            raise ValueError(f"expected a {' or '.join(suffixes)} file, not {str(value)!r}")
        return result

    return parse


def paths(*suffixes: str) -> Callable[[Any], tuple[Path, ...]]:
    return lambda value: tuple(map(path(*suffixes), several(value)))


Interval = tuple[float, float]
Box = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class DropRates:
    default: Interval = (0.5, 0.5)
    by_layer: dict[str, Interval] = field(default_factory=dict)
    stated: bool = field(default=False, compare=False)  # Whether the user gave `default`


@dataclass(frozen=True)
class Epsilon:
    """An absolute error, or a share of what the weights move an output by."""

    value: float
    relative: bool

    def __str__(self) -> str:
        return f"{100 * self.value:.4g}%" if self.relative else f"{self.value:.4g}"


_rate = number("0, or a rate from 1e-7 to just below 1", lambda p: p == 0 or 1e-7 <= p <= 1 - 1e-7)


def interval(value: Any) -> Interval:
    """A rate, "LO..HI", or a pair of rates."""
    ends = [*map(_rate, re.split(r"(?<=\d)\s*\.\.\s*", value) if isinstance(value, str) else several(value))]
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise ValueError(f"expected a rate, or an interval LO..HI with its low end first, not {value!r}")
    return ends[0], ends[-1]


def tile(value: Any) -> tuple[int, int]:
    sizes = re.split(r"\s*[xX×]\s*", value.strip()) if isinstance(value, str) else several(value)
    if len(sizes) != 2:
        raise ValueError(f"expected rows and columns of cells, such as 128x128, not {value!r}")
    return whole(1, 2**20)(sizes[0]), whole(2, 2**20)(sizes[1])


def drop_rates(value: Any) -> DropRates:
    """A rate or an interval, "LAYER=" and one of those, a mapping from layers to them, or a list of all."""
    defaults: list[Interval] = []
    by_layer: dict[str, Interval] = {}
    for item in several(value):
        if isinstance(item, Mapping):
            by_layer |= {str(layer): interval(rate) for layer, rate in item.items()}
        elif isinstance(item, str) and "=" in item:
            layer, _, rate = item.rpartition("=")
            by_layer[layer] = interval(rate)
        else:
            defaults.append(interval(item))
    if len(set(defaults)) > 1:
        raise ValueError("several rates were given for all layers; write LO..HI for an interval, or LAYER=P")
    return DropRates(defaults[0] if defaults else DropRates.default, by_layer, bool(defaults))


def error_limit(value: Any) -> Epsilon:
    if isinstance(value, str) and value.strip().endswith("%"):
        return Epsilon(positive(value.strip()[:-1]) / 100, relative=True)
    return Epsilon(positive(value), relative=False)


def items(value: Any) -> list[Any]:
    """Text with commas, an array, a list or a single value, as a list."""
    if isinstance(value, str):
        return list(value.strip("[] ").split(","))
    return several(value.ravel().tolist() if hasattr(value, "ravel") else value)


def box(value: Any) -> Box:
    if isinstance(value, str) or len(value) != 2:
        raise ValueError("expected a low and a high end")
    low, high = (tuple(map(finite, items(end))) for end in value)
    size = max(len(low), len(high))
    if {len(low), len(high)} - {1, size}:
        raise ValueError(f"the low end has {len(low)} values and the high end {len(high)}")
    low, high = low * (size // len(low)), high * (size // len(high))
    if low == high or any(a > b for a, b in zip(low, high, strict=True)):
        raise ValueError("the low end must be below the high end")
    return low, high


def shapes(value: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(value, Mapping):
        if not all("=" in item for item in several(value)):
            raise ValueError("expected NAME=1,3,64,64")
        value = dict(item.rsplit("=", 1) for item in several(value))
    return {name: tuple(map(whole(0), items(shape))) for name, shape in value.items()}


def file_or_arrays(*suffixes: str) -> Any:
    """A file, or in the API the arrays themselves."""
    return lambda value: path(*suffixes)(value) if isinstance(value, str | Path) else value
