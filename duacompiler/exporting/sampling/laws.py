"""Discrete laws, with probabilities that a 32-bit word can give exactly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from duacompiler.ir_schemas.base import Array

WORDS = 2**31  # The odd int32 values
# Up to this n·p·q the true Binomial law fits a table of 2048 cells. Beyond it, a grid of that size stands in.
EXACT_VARIANCE = 7000
BULK_CELLS = 2**14
EXACT_TRIALS = 64  # Each number of trials up to this has a table, which a file must hold.
_TRIAL_STEP = 2**0.25
ROOT_STEPS = 32  # Enough to tell the exact numbers of trials apart by their roots, however those are rounded
_BELL_VARIANCE = 200  # From here on a Binomial law hardly changes its shape.
_NEGLIGIBLE = 1e-15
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
def merged_law(copies: int, drop_rate: float) -> Discrete:
    """The law of the mean of `copies` independent filters that drop."""
    if copies == 0 or drop_rate == 0:
        return Discrete.of(np.array([float(copies > 0)]), np.ones(1))
    keep = 1 - drop_rate
    deviation = math.sqrt(copies * drop_rate * keep)
    if deviation**2 <= EXACT_VARIANCE:
        reach = int(7 * deviation) + 20
        mean = round(copies * keep)
        kept = np.arange(max(0, mean - reach), min(copies, mean + reach) + 1)
        ratios = (copies - kept[:-1]) / (kept[:-1] + 1) * (keep / drop_rate)
        logs = np.concatenate([[0], np.cumsum(np.log(ratios))])
        return Discrete.of(kept / copies, np.exp(logs - logs.max()))
    return bell_law(keep, deviation / copies, (drop_rate - keep) / deviation)


def bell_law(mean: float, deviation: float, skew: float) -> Discrete:
    """A law on a grid that is close to the normal one, with exactly this mean and deviation."""
    density = np.exp(-(_GRID**2) / 2 + skew * (_GRID**3 - 3 * _GRID) / 6)
    # Masses of whole cells, which together slightly overfill a bulk table, leave few weights to patch.
    cells, central = density * (1.0035 * BULK_CELLS / density.sum()), np.abs(_GRID) < 3
    cells[central] = np.diff(np.rint(np.cumsum(cells[central])), prepend=0)
    law = Discrete.of(_GRID, cells)
    centered = law.values - np.average(law.values, weights=law.masses)
    standard = centered / math.sqrt(np.average(centered**2, weights=law.masses))
    return Discrete(mean + standard * deviation, law.masses)


@lru_cache(maxsize=4096)
def survival_law(copies: int, drop_rate: float) -> Discrete:
    """The law of whether any of `copies` independent filters is on."""
    lost = drop_rate**copies
    return Discrete.of(np.array([0.0, 1.0]), np.array([lost, 1 - lost]))


@lru_cache(maxsize=4096)
def table_mean_law(copies: int, values: tuple[float, ...], chances: tuple[float, ...]) -> Discrete:
    """The law of the mean of `copies` independent filters with any table of outcomes."""
    if not copies:
        return merged_law(0, 0)
    one, weights = np.array(values), np.array(chances)
    mean = float(weights @ one)
    variance = float(weights @ (one - mean) ** 2)
    if copies * variance > EXACT_VARIANCE * np.ptp(one) ** 2:
        skew = float(weights @ (one - mean) ** 3) / variance**1.5 / math.sqrt(copies)
        return bell_law(mean, math.sqrt(variance / copies), skew)
    sums, weights = _sum_of(copies, values, chances)
    return Discrete.of(sums / copies, weights)


@lru_cache(maxsize=4096)
def _sum_of(copies: int, values: tuple[float, ...], chances: tuple[float, ...]) -> tuple[Array, Array]:
    """Sums that are closer than a table can tell apart are pooled, which keeps the mean and the variance."""
    if copies == 1:
        return np.array(values), np.array(chances)
    half = 1 << (copies - 1).bit_length() - 1
    (a, p), (b, q) = _sum_of(half, values, chances), _sum_of(copies - half, values, chances)
    sums, weights = np.add.outer(a, b).ravel(), np.outer(p, q).ravel()
    sums, weights = sums[weights > _NEGLIGIBLE], weights[weights > _NEGLIGIBLE]
    bins = np.rint((sums - sums.min()) / (np.ptp(sums) or 1) * (len(_GRID) - 1)).astype(np.int64)
    masses, moments = np.bincount(bins, weights), np.bincount(bins, weights * sums)
    pooled, masses, mean = (
        moments[masses > 0] / masses[masses > 0],
        masses[masses > 0],
        np.average(sums, weights=weights),
    )
    stretch = math.sqrt(weights @ (sums - mean) ** 2 / (masses @ (pooled - mean) ** 2 or 1))
    return mean + (pooled - mean) * stretch, masses / masses.sum()


@lru_cache(maxsize=1024)
def count_law(trials: int, drop_rate: float) -> Discrete:
    """The law of the number of filters that are on, among `trials`."""
    law = merged_law(trials, drop_rate)
    return Discrete(np.rint(law.values * trials).clip(0, trials), law.masses)


@cache
def normal_law() -> Discrete:
    return bell_law(0, 1, 0)


def trial_laws(most: int, chance: float) -> list[Discrete]:
    """The laws of the successes among 0 to `most` trials.

    If there can be more than `EXACT_TRIALS`, the laws have the mean 0 and the variance of one trial, and go
    on in steps of `_TRIAL_STEP`. The nearest one is then scaled to the true mean and variance.
    """
    if most <= EXACT_TRIALS:
        return [count_law(trials, 1 - chance) for trials in range(most + 1)]
    return [_standard_law(trials, chance) for trials in _trial_ladder(most, chance)]


def nearest_trial_laws(most: int, chance: float) -> Array:
    """Which of the `trial_laws` is nearest to `n` trials, at the place `⌊ROOT_STEPS·√n⌋` or else the last."""
    ladder = np.array(_trial_ladder(most, chance), np.float64)
    borders = ROOT_STEPS * np.sqrt((ladder[:-1] + ladder[1:]) / 2)
    return np.searchsorted(borders, np.arange(borders[-1] + 1) + 0.5)


def _trial_ladder(most: int, chance: float) -> list[int]:
    last = max(EXACT_TRIALS, min(most, _BELL_VARIANCE / (chance * (1 - chance))))
    steps = np.arange(1, 1 + math.ceil(math.log(last / EXACT_TRIALS, _TRIAL_STEP)))
    return [*range(EXACT_TRIALS + 1), *np.rint(EXACT_TRIALS * _TRIAL_STEP**steps).astype(int).tolist()]


@lru_cache(maxsize=4096)
def _standard_law(trials: int, chance: float) -> Discrete:
    law = merged_law(trials, 1 - chance)
    return Discrete((law.values - chance) * math.sqrt(trials), law.masses)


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
