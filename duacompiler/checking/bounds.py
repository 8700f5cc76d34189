"""Confidence bounds on rates and means, and the observations that they call for. `risk` is 1 − confidence."""

import math
from bisect import bisect_left, bisect_right

import numpy as np
import scipy  # It loads `special` on first use, which commands without a check are spared.

from duacompiler.ir_schemas.base import Array

_STAKES = np.array([1, 0.9, 0.7, 0.5, 0.3, 0.15, 0.05])  # The shares of their wealth that bettors stake
_STEPS = 2**20


def failure_bound(failures: int, draws: int, risk: float) -> float:
    """The Clopper–Pearson bound on the failure probability, wrong with probability at most `risk`."""
    return (
        1.0
        if failures >= draws
        else float(1 - scipy.special.betaincinv(draws - failures, failures + 1, risk))
    )


def fewest_draws(delta: float, risk: float) -> int:
    """The draws that show a failure probability of at most `delta` if none of them fails."""
    return max(1, math.ceil(math.log(risk) / math.log1p(-delta)))


def allowed_failures(draws: int, delta: float, risk: float) -> int:
    """The most failures with which the bound is still at most `delta`; -1 if even none will not do."""
    return bisect_right(range(draws + 1), delta, key=lambda k: failure_bound(k, draws, risk)) - 1


def plausible_failures(draws: int, rate: float, risk: float) -> int:
    """The failures that a network which truly fails at `rate` exceeds with probability at most `risk`."""
    return bisect_right(
        range(draws), -risk, key=lambda k: -float(scipy.special.betainc(k + 1, draws - k, rate))
    )


def passing_rate(draws: int, delta: float, risk: float, chance: float = 0.95) -> float:
    """The true failure probability at which a check passes with probability `chance`."""
    return failure_bound(allowed_failures(draws, delta, risk), draws, chance)


def mean_bound(losses: Array, risk: float, aim: float, observations: int | None = None) -> float:
    """An upper bound on the mean of independent losses of at most 1, wrong with probability at most `risk`.

    Bettors stake on each loss being below m. If the mean is m or more, they expect no gain, so they end up
    1/`risk` times as rich with probability at most `risk` (Waudby-Smith and Ramdas, 2024). The boldest
    gets enough of the start capital that losses of 0 show `aim` as soon as any bound could.
    With `observations`, this foresees the bound from that many losses like these.
    """
    values, counts = np.unique(losses, return_counts=True)
    size = observations or len(losses)
    boldest = float(np.clip((1 - aim) ** size / risk * (1 + 1e-9), 1 / len(_STAKES), 1))
    capital = np.array([boldest, *[(1 - boldest) / (len(_STAKES) - 1)] * (len(_STAKES) - 1)])

    def refuted(mean: float) -> bool:
        with np.errstate(divide="ignore"):
            gains = np.log(np.maximum(1 + np.outer(_STAKES, (mean - values) / (1 - mean)), 0))
            wealth = np.logaddexp.reduce(np.log(capital) + gains @ counts * (size / len(losses)))
        return bool(wealth >= -math.log(risk))

    low, high = (-1.0, aim) if refuted(aim) else (aim, 1.0)
    step = (high - low) / _STEPS
    return min(
        high, low + step * (1 + bisect_left(range(1, _STEPS), True, key=lambda k: refuted(low + step * k)))
    )


def attempt_risks(least: float, risk: float, most: int) -> list[float]:
    """Splits the risk among attempts that each need more than `least`, with half on the first if possible."""
    least *= 1 + 1e-9
    attempts = most if least * most <= risk else max(1, int(risk / least))
    later = max(least, risk / 2 / max(1, attempts - 1))
    return [risk - later * (attempts - 1)] + [later] * (attempts - 1)
