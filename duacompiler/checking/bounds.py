"""Clopper–Pearson bounds, and the numbers of draws that they call for. `risk` is 1 − confidence."""

import math
from bisect import bisect_right

from scipy.special import betainc, betaincinv


def failure_bound(failures: int, draws: int, risk: float) -> float:
    """An upper bound on the failure probability, wrong with probability at most `risk`."""
    return 1.0 if failures >= draws else float(1 - betaincinv(draws - failures, failures + 1, risk))


def fewest_draws(delta: float, risk: float) -> int:
    """The draws that show a failure probability of at most `delta` if none of them fails."""
    return max(1, math.ceil(math.log(risk) / math.log1p(-delta)))


def allowed_failures(draws: int, delta: float, risk: float) -> int:
    """The most failures with which the bound is still at most `delta`; -1 if even none will not do."""
    return bisect_right(range(draws + 1), delta, key=lambda k: failure_bound(k, draws, risk)) - 1


def plausible_failures(draws: int, rate: float, risk: float) -> int:
    """The failures that a network which truly fails at `rate` exceeds with probability at most `risk`."""
    return bisect_right(range(draws), -risk, key=lambda k: -float(betainc(k + 1, draws - k, rate)))


def passing_rate(draws: int, delta: float, risk: float, chance: float = 0.95) -> float:
    """The true failure probability at which a check passes with probability `chance`."""
    return failure_bound(allowed_failures(draws, delta, risk), draws, chance)


def attempt_risks(rows: int, delta: float, risk: float, most: int) -> list[float]:
    """Splits the risk among as many attempts as `rows` can pass, with half on the first if possible."""
    least = (1 - delta) ** rows * (1 + 1e-9)
    attempts = most if least * most <= risk else max(1, int(risk / least))
    later = max(least, risk / 2 / max(1, attempts - 1))
    return [risk - later * (attempts - 1)] + [later] * (attempts - 1)
