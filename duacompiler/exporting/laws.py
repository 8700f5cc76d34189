"""Discrete laws, with probabilities that a 32-bit word can give exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.filters import FilterBlocks, Joint

WORDS = 2**31  # The odd int32 values
# Up to this n·p·q the true Binomial law fits a table of 2048 cells. Beyond it, a grid of that size stands in.
EXACT_VARIANCE = 7000
BULK_CELLS = 2**14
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


def is_coin(laws: Sequence[Discrete]) -> bool:
    """Whether there is just one law, on 0 and 1."""
    return len(laws) == 1 and np.array_equal(laws[0].values, [0, 1])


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
    density = np.exp(-(_GRID**2) / 2 + skew * (_GRID**3 - 3 * _GRID) / 6)
    # Masses of whole cells, which together slightly overfill a bulk table, leave few weights to patch.
    cells, central = density * (1.0035 * BULK_CELLS / density.sum()), np.abs(_GRID) < 3
    cells[central] = np.diff(np.rint(np.cumsum(cells[central])), prepend=0)
    law = Discrete.of(_GRID, cells)
    centered = law.values - np.average(law.values, weights=law.masses)
    standard = centered / math.sqrt(np.average(centered**2, weights=law.masses))
    return Discrete(keep + standard * (deviation / copies), law.masses)


@lru_cache(maxsize=1024)
def count_law(trials: int, drop_rate: float) -> Discrete:
    """The law of the number of filters that are on, among `trials`."""
    law = merged_law(trials, drop_rate)
    return Discrete(np.rint(law.values * trials).clip(0, trials), law.masses)


@cache
def gap_law(rate: float) -> Discrete:
    """The law of the distance from one success to the next, among trials that succeed at `rate`."""
    gaps = np.arange(1, math.ceil(math.log(WORDS) / rate))
    return Discrete.of(gaps, (1 - rate) ** gaps)


def classes(keys: Array) -> tuple[Array, Array | None]:
    """The distinct keys, and which of them each element has unless there is only one."""
    distinct, which = np.unique(keys, return_inverse=True)
    narrow = which.reshape(keys.shape).astype(np.min_scalar_type(len(distinct)))
    return distinct, narrow if len(distinct) > 1 else None


def block_laws(filters: FilterBlocks) -> tuple[list[Discrete], Array | None]:
    """The distinct laws of the blocks' merged filters, and which one each block has."""
    assert not isinstance(filters.law, Joint)
    rates, which_rate = classes(np.asarray(filters.law.drop_rate))
    ladder, rungs = filters.copies.ladder, filters.copies.rungs
    if which_rate is None:
        return [merged_law(count, float(rates[0]), filters.merge) for count in ladder], rungs
    pairs, which = classes(which_rate.astype(np.int64) * len(ladder) + (0 if rungs is None else rungs))
    laws = [merged_law(ladder[k % len(ladder)], float(rates[k // len(ladder)]), filters.merge) for k in pairs]
    return laws, which
