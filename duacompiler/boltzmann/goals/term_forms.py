"""Pairwise forms of one product. Its factors are the first units, and the least over the rest is the product.

A Metropolis sweep flips an undecided unit every time, so all such units keep in step, and go on blocking the
same moves of their factors. `LEAN` tips those ties a little, at no cost in exactness. `S` sums the factors.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from duacompiler.boltzmann.goals.energy import Energy, EnergySum
from duacompiler.ir_schemas.base import Array

LEAN = 1 / 16


@cache
def negative_product(k: int) -> Energy:
    """`−Π x`, after Freedman and Drineas (2005): one unit, which pays only when all factors are on."""
    return _in_sum(k, (0, 0, 0), *_all_on(k, 1))


@cache
def positive_product(k: int) -> Energy:
    """`+Π x`, after Ishikawa (2011): pairs bend the energy up, and a unit undoes the bend at two sums."""
    if k == 3:
        return _negated(_in_sum(3, (1, -1, 1), *_all_on(3, 1)), 3)
    steps = np.arange(1, (k + 1) // 2)
    slopes = np.where(2 * steps + 1 == k, 1.0, 2.0)
    return _in_sum(k, (0, 0, 1), 2 * steps * slopes - 1, slopes)


@cache
def clause(k: int) -> Energy:
    """`+Π x` with a unit for the bend at each sum, so that no barrier stands between states that cost 0."""
    if k == 3:
        return positive_product(3)
    steps = np.arange(1, k - 1)
    slopes = 1 + LEAN * (1 + (steps == 1))
    return _in_sum(k, (0, 0, 1 + LEAN), LEAN + slopes * steps, slopes)


@cache
def spin_product(k: int) -> Energy:
    """`−Π s`. Beyond four spins, parabolas through two counts each trace whether an odd number are off."""
    if k == 3:
        return _in_sum(3, (1, -2, 4), *_all_on(3, 8)).over("SPIN")
    if k == 4:
        return _four_spins()
    steps, bend = np.arange(1, k // 2 + 1), 1 + LEAN
    intercepts, slopes = 4 * (bend * (4 * steps - 1) - 1), np.full(len(steps), 8 * bend)
    return _negated(_in_sum(k, (-1, 2, 4 * bend), intercepts, slopes), k).over("SPIN")


def _four_spins() -> Energy:
    """One spin leaves `−|T|` for a weighted sum `T`. That is even, so it has the orders 0, 2 and 4 only."""
    total, scale, others = EnergySum("SPIN", 5), 1 / (1 - LEAN), np.arange(1, 4)
    total.offset = 3 * (1 + LEAN) * scale
    total.add_pairs(np.array(4), np.arange(4), 2 * scale * np.array([-1 - 2 * LEAN, 1, 1, 1]))
    total.add_pairs(np.array(0), others, np.array(-(1 + LEAN) * scale))
    total.add_pairs(others, np.roll(others, 1), np.array(1.0))
    return total.total()


def _all_on(k: int, gain: float) -> tuple[Array, Array]:
    return np.array([gain * ((1 + LEAN) * k - 1)]), np.array([gain * (1 + LEAN)])


def _in_sum(k: int, quadratic: tuple[float, float, float], intercepts: Array, slopes: Array) -> Energy:
    """`q0 + q1·S + q2·S(S − 1)/2 + Σ w_j (intercepts_j − slopes_j·S)`, in bits."""
    total, factors, (constant, single, pair) = EnergySum("BINARY", k), np.arange(k), quadratic
    units, total.offset = total.new_units(len(slopes)), constant
    total.add_linear(factors, np.array(single))
    if pair:
        a, b = np.triu_indices(k, 1)
        total.add_pairs(a, b, np.array(pair))
    total.add_linear(units, intercepts)
    total.add_pairs(units[:, None], factors, -slopes[:, None])
    return total.total()


def _negated(form: Energy, k: int) -> Energy:
    """The form with `1 − x` for each of its factors."""
    spins, signs = form.over("SPIN"), np.where(np.arange(len(form.linear)) < k, -1, 1)
    couplings = spins.couplings * signs[form.rows] * signs[form.columns]
    return replace(spins, linear=spins.linear * signs, couplings=couplings).over(form.vartype)
