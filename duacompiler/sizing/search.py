"""Finds the scale of a family of networks at which draws land just inside a contract."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.sizing.sensitivity import Sensitivity

LEAST_SCALE = 1e-30  # Low enough for one copy of everything

# The tail is fitted to this many times the scores expected above the level; and however rare those are, to
# a share of all scores, up to a count. More make the fit steadier, and less true to the far tail.
_TAIL_MULTIPLE, _TAIL_PARTS, _TAIL_COUNT = 3, 3, 80
_SEEN_SCORES, _SEEN_SHARE = 10, 0.6  # With so many above the level, the score at this share of them caps it.
_RESAMPLES = 30

# Looser values here end the search sooner, and leave the network further from the least that passes.
_ROUNDS = 24
_NEAR = {False: (0.7, 1.4), True: (0.75, 1.25)}  # Levels from which to extrapolate, by `precise`
_NARROW = {False: 2, True: 1.3}  # The ratio of two scales between which there is no more to find
_ABOVE_SMALLEST = 1.1  # Nearer to the smallest network, the variance does not fall as 1/scale.
_STUCK, _LEAP = 0.02, 4  # If the edges move by less than this share, the scale moves by at least this factor.
_LONGEST_STEP = 1e3
# The search gives up if so many times the edges do not bring the level down to this share. A level beyond
# `_SATURATED` may not move at first, since the outputs are bounded.
_PROGRESS, _PATIENCE, _SATURATED, _SATURATED_PATIENCE = 0.85, 8, 10, 1e8
_GUESSES, _BUDGET_STEP = 6, 16


@dataclass(frozen=True)
class Family:
    """Networks that grow with a scale. By default, the variance is taken to be about ε²/scale.

    `sensitivities` are given where the counts by block are all that shapes the variance.
    """

    build: Callable[[float], Model]
    sensitivities: Sequence[Sensitivity] = ()

    @cached_property
    def smallest(self) -> int:
        """The edges of the network at any scale that is low enough."""
        return size_of(self.build(LEAST_SCALE)).edges


def tail_level(scores: Array, rate: float) -> float:
    """The score that a share `rate` of draws exceeds.

    Squared errors have a tail close to an exponential one. Fitting it to the largest scores is steadier
    than a quantile, and reaches rates too small to be seen.
    """
    squares = np.sort(scores)[::-1] ** 2
    least = min(len(squares) // _TAIL_PARTS, _TAIL_COUNT)
    top = min(len(squares) - 1, max(round(_TAIL_MULTIPLE * rate * len(squares)), least))
    if rate * len(squares) >= top or not np.isfinite(squares[0]):
        return float(np.sqrt(squares[min(int(rate * len(squares)), top)]))
    excess = np.mean(squares[:top]) - squares[top]
    fitted = squares[top] + excess * math.log((top + 0.5) / len(squares) / rate)
    # Rare drops give a few huge scores that spoil the fit. With draws enough, the scores seen cap it.
    seen = (
        squares[int(_SEEN_SHARE * rate * len(squares))] if rate * len(squares) >= _SEEN_SCORES else math.inf
    )
    return float(np.sqrt(min(fitted, seen)))


@np.errstate(invalid="ignore", divide="ignore")
def scale_error(scores: Array, rate: float) -> float:
    """The standard error of the scale that `tail_level` would call for, as a share of it, by resampling."""
    resamples = np.random.default_rng(0).choice(scores, (_RESAMPLES, len(scores)))
    squares = np.array([tail_level(resample, rate) for resample in resamples]) ** 2
    return float(np.nan_to_num(squares.std() / squares.mean()))


def find_scale(family: Family, level: Callable[[Model, bool], float], start: float) -> float:
    """The scale at which `level(model, precise)`, the error as a multiple of the limit, is 1.

    A few draws close in on it, and then many settle it. If more edges stop helping, as with the bias of a
    truncated expansion, this gives up and leaves the verdict to the check.
    """
    low, high, scale, precise = 0.0, math.inf, start, False
    mark_level, mark_edges, mark_scale, previous = math.inf, 0, start, 0
    for _ in range(_ROUNDS):
        try:
            model = family.build(scale)
        except TooLargeError:
            if previous <= _PATIENCE * mark_edges:
                raise
            return mark_scale
        found, edges = level(model, precise), size_of(model).edges
        if found <= 1 and edges <= family.smallest:
            if precise:
                return scale
            precise = True
            continue
        near, patience = _NEAR[precise], _PATIENCE if found < _SATURATED else _SATURATED_PATIENCE
        if found < _PROGRESS * mark_level:
            mark_level, mark_edges, mark_scale = found, edges, scale
        elif high == math.inf and found > near[1] and edges > mark_edges * patience:
            return scale
        low, high = (scale, high) if found > 1 else (low, scale)
        proposal = scale * float(np.clip(found**2, 1 / _LONGEST_STEP, _LONGEST_STEP))
        if precise and near[0] < found < near[1] and edges > _ABOVE_SMALLEST * family.smallest:
            return proposal
        if precise and high < _NARROW[precise] * low:
            return high
        if not precise and (near[0] < found < near[1] or high < _NARROW[precise] * low):
            precise, low, high = True, 0.0, math.inf
        elif abs(edges - previous) < _STUCK * edges:  # Nearly all blocks still have their one copy.
            proposal = max(proposal, _LEAP * scale) if found > 1 else min(proposal, scale / _LEAP)
        scale, previous = proposal if low < proposal < high else math.sqrt(low * high), edges
    return high if high < math.inf else scale


def scale_for_edges(family: Family, budget: float, start: float = 1.0, precision: float = 1.001) -> float:
    """A scale with at most `budget` edges, and within a factor of `precision` as many as can be."""
    if family.smallest > budget:
        raise TooLargeError(f"the smallest such network has {family.smallest:,} edges; raise --max-growth")
    low, high, scale = 0.0, math.inf, start
    for turn in count():
        edges = size_of(family.build(scale)).edges
        low, high = (scale, high) if edges <= budget else (low, scale)
        if high <= precision * low or edges <= budget <= precision * edges:
            break
        # Edges mostly grow as the scale does. Where they do not, the steps lengthen, and then they halve.
        guess = scale * (budget / edges / math.sqrt(precision)) ** (1 + turn // 2)
        if turn >= _GUESSES or not low < guess < high:
            guess = (
                scale * _BUDGET_STEP if high == math.inf else math.sqrt(low * high) or scale / _BUDGET_STEP
            )
        scale = guess
    return low
