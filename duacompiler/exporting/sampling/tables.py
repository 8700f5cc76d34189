"""Tables that turn a word into an outcome. Words are odd, and a word's top bits pick a cell."""

import heapq
import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np

from duacompiler.exporting.sampling.laws import BULK_CELLS, WORDS, Discrete, gap_law
from duacompiler.ir_schemas.base import Array

_LEAST_PATCH_RATE = 0.003  # Rarer patches would save little, and need a larger table of gaps.
_SHARED_PATCH_RATE = 0.012  # Fewer patches need larger tables. Half or twice this is about as quick.


def cell_of(words: Array, cells: int) -> Array:
    """The cell of each word, by the float32 arithmetic of the exported graph. There are `cells + 1`."""
    return (words.astype(np.float32) * np.float32(cells / 2**32)).astype(np.int32) + cells // 2


def threshold(words_below: Array) -> Array:
    return np.asarray(2 * words_below - 2**31)


@lru_cache(maxsize=32)
def _cell_starts(cells: int) -> Array:
    """The words below each cell. Rounding makes cells uneven, and truncation doubles the middle one."""
    wanted = np.arange(cells + 1)
    low, high = np.zeros(cells + 1, np.int64), np.full(cells + 1, WORDS - 1)
    for _ in range(31):
        middle = (low + high) // 2
        reached = cell_of(2 * middle + 1 - 2**31, cells) >= wanted
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return np.append(low, WORDS)


@lru_cache(maxsize=4096)
def alias_table(law: Discrete, cells: int) -> tuple[Array, Array]:
    """Thresholds and outcomes that give every outcome exactly its mass. Cell `i` is at place `i + 1`.

    Thresholds are even. A word takes the outcome just before its cell if it is below the cell's threshold,
    and the one just after if it is above, so the sign of a difference leads straight to the outcome.
    Cells two apart share the outcome between them, so the even cells form one chain and the odd another.
    """
    starts = _cell_starts(cells)
    widths = np.diff(starts).tolist()
    left = law.masses.tolist()
    # The three cells of unusual size go to the likeliest outcome.
    mode, unusual = int(law.masses.argmax()), (0, cells // 2, cells)
    left[mode] -= sum(widths[cell] for cell in unusual)
    usual = int(np.delete(widths, unusual).max())
    small = [i for i, mass in enumerate(left) if 0 < mass < usual]
    large = [(-mass, i) for i, mass in enumerate(left) if mass >= usual]
    heapq.heapify(large)
    outcomes, below = [mode] * (cells + 3), [0] * (cells + 1)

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
        outcomes[cell + 2], below[cell] = mode if following is None else following, taken
    assert not any(left), "the outcomes did not fit the cells"
    return np.pad(threshold(starts[:-1] + below), 1).astype(np.int32), law.values[outcomes]


@dataclass(frozen=True, eq=False)
class Bulk:
    """A law as a mixture: the outcome of a word's cell, or with a chance of about `rate`, one from `rest`.

    The chance is exactly that of a success under `gap_law(rate)`.
    """

    outcomes: Array
    rate: float
    rest: Discrete


@lru_cache(maxsize=256)
def bulk_of(law: Discrete) -> Bulk:
    """With the fewest patches that `BULK_CELLS` cells allow."""
    rates = (_LEAST_PATCH_RATE * math.sqrt(2) ** step for step in count())
    return next(bulk for rate in rates if (bulk := _bulk(law, BULK_CELLS, rate)))


@lru_cache(maxsize=256)
def small_bulk_of(law: Discrete) -> Bulk:
    """With the fewest cells that `_SHARED_PATCH_RATE` allows, so that many laws fit the cache together."""
    return next(bulk for bits in count(6) if (bulk := _bulk(law, 2**bits, _SHARED_PATCH_RATE)))


def _bulk(law: Discrete, cells: int, rate: float) -> Bulk | None:
    """Whole cells give each outcome a little less than its mass, and `rest` makes up the difference."""
    widths, unusual = np.diff(_cell_starts(cells)), [0, cells // 2, cells]
    usual, mode, gaps = np.delete(np.arange(cells + 1), unusual), law.masses.argmax(), gap_law(rate)
    share = 1 - WORDS / float(gaps.values @ gaps.masses)
    room = law.masses / share
    room[mode] -= widths[unusual].sum()
    counts = (room // widths[usual].max()).astype(np.int64)
    if counts[mode] < 0 or counts.sum() < len(usual):
        return None
    outcomes = np.full(cells + 1, mode)
    outcomes[usual] = np.repeat(np.arange(len(counts)), counts)[: len(usual)]
    rest = law.masses - share * np.bincount(outcomes, widths, len(counts))
    return Bulk(law.values[outcomes], rate, Discrete.of(law.values, rest))
