"""Finds the scale of a family of networks at which draws land just inside a contract."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of

_ROUNDS = 24


@dataclass(frozen=True)
class Family:
    """Networks whose variance falls about as 1/scale. At a scale of 1 it is about ε²."""

    build: Callable[[float], Model]
    smallest: int  # The edges of the network at any scale that is low enough.


def tail_level(scores: Array, rate: float) -> float:
    """The score that a share `rate` of draws exceeds.

    Squared errors have a tail close to an exponential one. Fitting it to the largest scores is steadier
    than a quantile, and reaches rates too small to be seen.
    """
    squares = np.sort(scores)[::-1] ** 2
    top = min(len(squares) - 1, max(round(3 * rate * len(squares)), min(len(squares) // 3, 80)))
    if rate * len(squares) >= top or not np.isfinite(squares[0]):
        return float(np.sqrt(squares[min(int(rate * len(squares)), top)]))
    excess = np.mean(squares[:top]) - squares[top]
    fitted = squares[top] + excess * math.log((top + 0.5) / len(squares) / rate)
    # Rare drops give a few huge scores that spoil the fit. With draws enough, the scores seen cap it.
    seen = squares[int(0.6 * rate * len(squares))] if rate * len(squares) >= 10 else math.inf
    return float(np.sqrt(min(fitted, seen)))


def find_scale(family: Family, level: Callable[[Model, bool], float], start: float) -> float:
    """The scale at which `level(model, precise)`, the error as a multiple of the limit, is 1.

    A few draws close in on it, and then many settle it. If more edges stop helping, as with the bias of a
    truncated expansion, this gives up and leaves the verdict to the check.
    """
    low, high, scale, precise = 0.0, math.inf, start, False
    mark_level, mark_edges, previous = math.inf, 0, 0
    for _ in range(_ROUNDS):
        model = family.build(scale)
        found, edges = level(model, precise), size_of(model).edges
        if found <= 1 and edges <= family.smallest:
            if precise:
                return scale
            precise = True
            continue
        near = (0.8, 1.12) if precise else (0.7, 1.4)
        if found < 0.85 * mark_level:
            mark_level, mark_edges = found, edges
        elif high == math.inf and found > near[1] and edges > mark_edges * (8 if found < 10 else 1e8):
            return scale
        low, high = (scale, high) if found > 1 else (low, scale)
        proposal = scale * float(np.clip(found**2, 1e-3, 1e3))
        if precise and near[0] < found < near[1] and edges > 1.1 * family.smallest:
            return proposal
        if precise and high < 1.3 * low:
            return high
        if not precise and (near[0] < found < near[1] or high < 2 * low):
            precise, low, high = True, 0.0, math.inf
        elif abs(edges - previous) < 0.02 * edges:  # Nearly all blocks still have their one copy.
            proposal = max(proposal, 4 * scale) if found > 1 else min(proposal, scale / 4)
        scale, previous = proposal if low < proposal < high else math.sqrt(low * high), edges
    return high if high < math.inf else scale


def scale_for_edges(family: Family, budget: float) -> float:
    """The largest scale, to a thousandth, at which the network has at most `budget` edges."""
    if family.smallest > budget:
        raise TooLargeError(f"the smallest such network has {family.smallest:,} edges; raise --max-growth")
    low, high, scale = 0.0, math.inf, 1.0
    while high > 1.001 * low:
        edges = size_of(family.build(scale)).edges
        low, high = (scale, high) if edges <= budget else (low, scale)
        scale = scale * 16 if high == math.inf else math.sqrt(low * high) if low else scale / 16
    return low
