"""Added units that leave a term behind when they are summed out.

Let `S` count the factors of a term that are on. A bit `w` with the log weight `w·(slope·S + bias)` leaves
`softplus(slope·S + bias)` when it is summed out. The slopes and biases here make that the term, but for a
quadratic in `S`, which couplings between the factors cancel. All coefficients are log weights.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from duacompiler.boltzmann.law import softplus
from duacompiler.ir_schemas.base import Array

LONGEST_SPIN_TERM = 6
_LONGEST_SOFT_BIT_TERM = 4
_NEWTON_STEPS = 6


class Summed(NamedTuple):
    """Terms of one order, as `Σ_u softplus(slope·S + biases[u]) + rest[0] + rest[1]·S + rest[2]·S(S − 1)/2`.

    Every array has the terms on its first axis, but `biases` and `rest` on their last. `grip` is about how
    far a term's units lower the log odds of flipping one of its variables.
    """

    rows: Array
    negated: Array
    slope: Array
    biases: Array
    rest: Array
    grip: Array


def spin_term(rows: Array, theta: Array) -> Summed:
    """`θ·Π s` for up to six spins, exactly. Three or four take one unit, and five or six take two."""
    k, negated = rows.shape[1], np.zeros(rows.shape, bool)
    if k < 3:
        return _direct(rows, negated, np.outer([(-1) ** k, -2 * (-1) ** k * (k > 0), 4 * (k == 2)], theta))
    size = np.abs(theta)
    negated[:, 0] = theta > 0  # The units leave a negative coefficient.
    slope, shifts = (_four_spin_slope(size), np.zeros((1, 1))) if k < 5 else _six_spin_units(size)
    return _soft(rows, negated, slope, shifts - k // 2 * slope, np.outer([-1, 1, -1], (-1) ** k * size))


def bit_term(rows: Array, negated: Array, theta: Array, leak: float) -> Iterator[Summed]:
    """`θ·Π z`, where `z` is `x` or `1 − x`. Exact up to order 4; beyond, a unit adds up to `leak`."""
    k = rows.shape[1]
    if k < 3:
        yield _direct(rows, negated, np.outer(np.arange(3) == k, theta))
        return
    if k == 3:
        slope = _four_spin_slope(np.abs(theta) / 8)
        yield _soft(rows, negated, slope, -(slope * (1 + (theta > 0)))[None])
        return
    # Terms of the sign that has no unit of its own are split by Π z = z1…z(k−1) − z1…z(k−1)·(1 − zk).
    soft = k <= _LONGEST_SOFT_BIT_TERM
    split = theta > 0 if soft else theta < 0
    turned, size = negated.copy(), np.abs(theta)
    turned[:, -1] ^= split
    if soft:
        slope = _four_bit_slope(size)
        yield _soft(rows, turned, slope, -1.5 * slope[None])
    else:
        yield _latch(rows, turned, size, leak)
    if split.any():
        yield from bit_term(rows[split, :-1], negated[split, :-1], theta[split], leak)


def _direct(rows: Array, negated: Array, rest: Array) -> Summed:
    none = np.zeros(len(rows))
    return Summed(rows, negated, none, np.zeros((0, len(rows))), rest, none)


def _soft(rows: Array, negated: Array, slope: Array, biases: Array, wanted: Array | float = 0.0) -> Summed:
    """`wanted` is the term where `S` is 0, 1 and 2, which fixes the quadratic."""
    left = wanted - softplus(np.arange(3)[:, None, None] * slope + biases).sum(axis=1)
    rest = np.stack([left[0], left[1] - left[0], left[2] - 2 * left[1] + left[0]])
    return Summed(rows, negated, slope, biases, rest, len(biases) * _log_cosh(slope / 4))


def _latch(rows: Array, negated: Array, size: Array, leak: float) -> Summed:
    """A unit that is on only while all factors are, after Edwards and Sokal (1988).

    It lets go with the probability `exp(−size)` however steep its slope, so the slope does not slow a chain.
    """
    k, odds = rows.shape[1], size + np.log(-np.expm1(-size))
    slope = np.maximum(odds - np.log(leak), 0)
    grip = size / (1 + 2.0 ** (k - 1) * np.exp(-size))  # Times about how often all factors are on.
    return Summed(rows, negated, slope, (odds - k * slope)[None], np.zeros((3, len(rows))), grip)


def _four_spin_slope(size: Array) -> Array:
    """`4v`, where `8·size = 4 ln cosh 2v − ln cosh 4v`. That is a quadratic equation in `cosh² 2v`."""
    return 2 * _arccosh_exp(2 * size + _arccosh_exp(4 * size) / 2)


def _four_bit_slope(size: Array) -> Array:
    """`2v`, where `ln cosh v(S − 3/2)` has the fourth difference `−size`. Its third is 0 by symmetry.

    With `1/(1 − q) = 2 cosh v − 1`, the equation is `q²(2 − q) = 1 − exp(−size)`.
    """
    goal = np.sqrt(-np.expm1(-size))
    q = goal / np.sqrt(2 - goal)
    for _ in range(_NEWTON_STEPS):
        root = np.sqrt(2 - q)
        q -= (q * root - goal) * root / (2 - 1.5 * q)
    log = size + np.log1p(q * (1 - q))  # −ln(1 − q), also where q rounds to 1.
    return 2 * _arccosh_exp(log + np.log1p(np.expm1(-log) / 2))


def _six_spin_units(size: Array) -> tuple[Array, Array]:
    """`4v` and `±2b`, where `ln cosh(vT + b) + ln cosh(vT − b)` has `−size` at order 6 and 0 at order 4.

    With `4·size = a − 2h` and `2 sinh h = tanh a`, they are given by `cosh 4v = exp(a + h)·cosh a` and
    `cosh 2b = (1 + exp(−h))·cosh 4v`.
    """
    a = 4 * size + 2 * np.arcsinh(np.tanh(np.cbrt(32 / 3 * size)) / 2)
    for _ in range(_NEWTON_STEPS):
        t = np.tanh(a)
        steepness = 1 - (1 - t * t) / np.sqrt(1 + t * t / 4)
        # Where the steepness is lost to rounding, the first guess is already right.
        a -= (a - 2 * np.arcsinh(t / 2) - 4 * size) * (a > 1e-4) / np.maximum(steepness, 1e-9)
    h = np.arcsinh(np.tanh(a) / 2)
    log = a + h + _log_cosh(a)
    return _arccosh_exp(log), np.outer([1, -1], _arccosh_exp(log + softplus(-h)))


def _arccosh_exp(x: Array) -> Array:
    return np.asarray(x + np.log1p(np.sqrt(-np.expm1(-2 * x))))


def _log_cosh(x: Array) -> Array:
    """For `x` of at least 0."""
    return np.asarray(x + np.log1p(np.expm1(-2 * x) / 2))
