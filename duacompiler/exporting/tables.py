"""Discrete laws as tables that turn a 32-bit word into an outcome with two look-ups.

A word's top bits pick a cell. The word then takes `outcomes[cell]` if it is at most `thresholds[cell]`, and
`outcomes[cell + 1]` if not. This is the alias method with the two outcomes side by side, which saves a pass.
"""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from duacompiler.ir_schemas.base import Array

WORDS = 2**32
# Up to this n·p·q the true Binomial law fits a table of 2048 cells. Beyond it, a grid of that size stands in.
EXACT_VARIANCE = 7000
_GRID = np.linspace(-6, 6, 1015)


@dataclass(frozen=True, eq=False)
class Discrete:
    """Outcome `values[i]` has the probability `masses[i] / 2^32`."""

    values: Array
    masses: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "Discrete":
        masses = np.rint(weights / weights.sum() * WORDS).astype(np.int64)
        masses[masses.argmax()] += WORDS - masses.sum()
        return cls(values[masses > 0], masses[masses > 0])

    @cached_property
    def cells(self) -> int:
        """The fewest cells that can hold this law: two per outcome, and a few to spare."""
        return 1 << (2 * len(self.values) + 7).bit_length()


@lru_cache(maxsize=4096)
def merged_law(copies: int, drop_rate: float, merge: str = "mean") -> Discrete:
    """The law of the mean, or the maximum, of `copies` independent filters."""
    if copies == 0 or drop_rate == 0:
        return Discrete.of(np.array([float(copies > 0)]), np.ones(1))
    if merge == "max":
        return Discrete.of(np.array([0.0, 1.0]), np.array([drop_rate**copies, 1 - drop_rate**copies]))
    keep = 1 - drop_rate
    deviation = math.sqrt(copies * drop_rate * keep)
    if deviation**2 <= EXACT_VARIANCE:
        reach = int(7 * deviation) + 20
        mean = round(copies * keep)
        kept = np.arange(max(0, mean - reach), min(copies, mean + reach) + 1)
        ratios = (copies - kept[:-1]) / (kept[:-1] + 1) * (keep / drop_rate)
        logs = np.concatenate([[0], np.cumsum(np.log(ratios))])
        return Discrete.of(kept / copies, np.exp(logs - logs.max()))
    skew = (drop_rate - keep) / deviation
    law = Discrete.of(_GRID, np.exp(-(_GRID**2) / 2 + skew * (_GRID**3 - 3 * _GRID) / 6))
    centered = law.values - np.average(law.values, weights=law.masses)
    standard = centered / math.sqrt(np.average(centered**2, weights=law.masses))
    return Discrete(keep + standard * (deviation / copies), law.masses)


def cell_of(words: Array, cells: int) -> Array:
    """The cell of each word, by the float32 arithmetic of the exported graph. There are `cells + 1`."""
    return (words.astype(np.float32) * np.float32(cells / WORDS)).astype(np.int32) + cells // 2


@lru_cache(maxsize=32)
def _cell_starts(cells: int) -> list[int]:
    """The first word of each cell. Rounding makes them uneven, and truncation doubles the middle one."""
    wanted = np.arange(cells + 1)
    low, high = np.full(cells + 1, -WORDS // 2), np.full(cells + 1, WORDS // 2 - 1)
    for _ in range(32):
        middle = (low + high) // 2
        reached = cell_of(middle, cells) >= wanted
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return [*low.tolist(), WORDS // 2]


@lru_cache(maxsize=4096)
def lookup_table(law: Discrete, cells: int) -> tuple[Array, Array]:
    """Thresholds and outcomes, `cells + 2` of each, that give every outcome exactly its mass."""
    starts = _cell_starts(cells)
    widths = np.diff(starts).tolist()
    left = law.masses.tolist()
    # The three cells of odd size go to the likeliest outcome.
    mode, odd = int(law.masses.argmax()), (0, cells // 2, cells)
    left[mode] -= sum(widths[cell] for cell in odd)
    usual = max(width for cell, width in enumerate(widths) if cell not in odd)
    small = [i for i, mass in enumerate(left) if 0 < mass < usual]
    large = [(-mass, i) for i, mass in enumerate(left) if mass >= usual]
    heapq.heapify(large)
    outcomes, thresholds = [mode], []

    def put_back(outcome: int) -> None:
        if left[outcome] >= usual:
            heapq.heappush(large, (-left[outcome], outcome))
        elif left[outcome]:
            small.append(outcome)

    held = None  # The outcome of the last position, while it is in neither queue.
    for cell, width in enumerate(widths):
        taken = 0 if held is None or cell in odd else min(width, left[held])
        following: int | None
        if cell in odd:
            following = mode
        elif taken == width:
            # This cell is covered, so the next may start with a rare outcome.
            following = small.pop() if small and cell + 1 not in odd else held
        else:
            following = heapq.heappop(large)[1] if large else small.pop()
            left[following] -= width - taken
        assert following is not None
        if held is not None:
            left[held] -= taken
            if held != following or cell in odd:
                put_back(held)
        held = None if cell in odd else following
        outcomes.append(following)
        thresholds.append(starts[cell] + taken - 1)
    assert not any(left), "the outcomes did not fit the cells"
    thresholds[0] = -WORDS // 2  # Both outcomes of the first cell are the mode.
    return np.array([*thresholds, 0], np.int32), law.values[outcomes]
