"""What a weight on a repaired crossbar still misses, for its number of pairs and its share of their range.

With `n` pairs, `L` faults pull against a weight: cells of its own side stuck at zero, and cells of the other
side stuck on. It then reaches at most `1 − L/n` of the range, and likewise at least `−1 + L/n`.
"""

import math
from functools import lru_cache

import numpy as np

from duacompiler.ir_schemas.base import Array

MOST_PAIRS = 64  # Beyond these, faults take a steady share of the range, so the shortfall stays as it is.
FILLS = np.linspace(0, 3, 97)


def _binomial(trials: int, chance: float) -> Array:
    return np.array(
        [math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in range(trials + 1)]
    )


@lru_cache(maxsize=16)
def shortfalls(at_zero: float, on: float) -> Array:
    """The mean squared shortfall, as a share of the range, by number of pairs and by place in `FILLS`."""
    table = [FILLS**2]
    for pairs in range(1, MOST_PAIRS + 1):
        chances = np.convolve(_binomial(pairs, at_zero), _binomial(pairs, on))
        reach = 1 - np.arange(len(chances))[:, None] / pairs
        table.append(chances @ (np.maximum(FILLS - reach, 0) ** 2 + np.maximum(-FILLS - reach, 0) ** 2))
    return np.array(table, np.float32)
