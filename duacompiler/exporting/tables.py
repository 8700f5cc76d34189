"""Discrete laws as tables that turn a 32-bit word into an outcome with two look-ups.

Words are odd. A word's top bits pick a cell, whose threshold is even. The word then takes the outcome
just before the cell if it is below the threshold, and the one just after if it is above. This is the alias
method, laid out so that the sign of a difference leads straight to the outcome.
"""

import heapq
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from duacompiler.ir_schemas.base import Array

WORDS = 2**31  # The odd int32 values
# Up to this n·p·q the true Binomial law fits a table of 2048 cells. Beyond it, a grid of that size stands in.
EXACT_VARIANCE = 7000
_GRID = np.linspace(-6, 6, 1015)


@dataclass(frozen=True, eq=False)
class Discrete:
    """Outcome `values[i]` has the probability `masses[i] / WORDS`."""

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
    return (words.astype(np.float32) * np.float32(cells / 2**32)).astype(np.int32) + cells // 2


def threshold(words_below: int) -> int:
    return 2 * words_below - 2**31


@lru_cache(maxsize=32)
def _cell_starts(cells: int) -> list[int]:
    """The words below each cell. Rounding makes cells uneven, and truncation doubles the middle one."""
    wanted = np.arange(cells + 1)
    low, high = np.zeros(cells + 1, np.int64), np.full(cells + 1, WORDS - 1)
    for _ in range(31):
        middle = (low + high) // 2
        reached = cell_of(2 * middle + 1 - 2**31, cells) >= wanted
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return [*low.tolist(), WORDS]


@lru_cache(maxsize=4096)
def lookup_table(law: Discrete, cells: int) -> tuple[Array, Array]:
    """Thresholds and outcomes that give every outcome exactly its mass. Cell `i` is at place `i + 1`.

    Cells two apart share the outcome between them, so the even cells form one chain and the odd another.
    """
    starts = _cell_starts(cells)
    widths = np.diff(starts).tolist()
    left = law.masses.tolist()
    # The three cells of unusual size go to the likeliest outcome.
    mode, unusual = int(law.masses.argmax()), (0, cells // 2, cells)
    left[mode] -= sum(widths[cell] for cell in unusual)
    usual = max(width for cell, width in enumerate(widths) if cell not in unusual)
    small = [i for i, mass in enumerate(left) if 0 < mass < usual]
    large = [(-mass, i) for i, mass in enumerate(left) if mass >= usual]
    heapq.heapify(large)
    outcomes, thresholds = np.full(cells + 3, mode), np.zeros(cells + 3, np.int32)

    held: int | None = None  # The outcome before this cell, while it is in neither queue.
    for cell in (*range(0, cells + 1, 2), *range(1, cells, 2)):
        width = widths[cell]
        taken = 0 if held is None or cell in unusual else min(width, left[held])
        following: int | None = None
        if taken == width:
            # This cell is covered, so the next may start with a rare outcome.
            following = small.pop() if small else held
        elif cell not in unusual:
            following = heapq.heappop(large)[1] if large else small.pop()
            left[following] -= width - taken
        if held is not None:
            left[held] -= taken
            if held != following and left[held] >= usual:
                heapq.heappush(large, (-left[held], held))
            elif held != following and left[held]:
                small.append(held)
        held = following
        outcomes[cell + 2] = mode if following is None else following
        thresholds[cell + 1] = threshold(starts[cell] + taken)
    assert not any(left), "the outcomes did not fit the cells"
    return thresholds, law.values[outcomes]
