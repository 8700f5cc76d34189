"""The invariant law `p ∝ exp(H)`: exactly, and from a Gibbs chain."""

from collections.abc import Callable

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.passes.pairwise.algebra import log_weights
from duacompiler.passes.pairwise.form import PairwiseForm


def state_numbers(x: Array) -> Array:
    """The index of each state in a table, with the first variable as the lowest bit."""
    return np.asarray((x > 0) @ (1 << np.arange(x.shape[-1])))


def softplus(x: Array) -> Array:
    """`ln(1 + exp(x))`, which a bit of log odds `x` leaves when summed out. `np.logaddexp` is far slower."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def invariant_law(polynomial: Polynomial) -> Array:
    """The probability of every state."""
    values = log_weights(polynomial)
    weights = np.exp(values - values.max())
    return np.asarray(weights / weights.sum())


def looked_up(table: Array) -> Callable[[Array], Array]:
    return lambda x: np.asarray(table[state_numbers(x)])


def gibbs(
    machine: Polynomial | PairwiseForm,
    samples: int,
    *,
    chains: int = 256,
    burn_in: int = 100,
    thin: int = 1,
    seed: int = 0,
) -> Array:
    """States [samples, n] of independent chains, as 0 and 1, or as -1 and 1 for spins.

    A sweep draws each variable in turn, given the others. A layered machine computes its added units anew for
    each flip. After `burn_in` sweeps, every `thin`-th sweep gives one state of each chain.
    """
    if min(samples, chains, thin) < 1 or burn_in < 0:
        raise DuacError("samples, chains and thin must be at least 1, and burn_in cannot be negative")
    log_weight: Callable[[Array], Array] = machine.evaluate
    if isinstance(machine, Polynomial) and machine.is_table:
        log_weight = looked_up(log_weights(machine))
    n = len(machine.variables) if isinstance(machine, Polynomial) else machine.variables
    random, chains = np.random.default_rng(seed), min(chains, samples)
    x = random.random((chains, n)) < 0.5
    current, kept = log_weight(x), []
    for sweep in range(1, burn_in + thin * -(-samples // chains) + 1):
        for i in range(n):
            x[:, i] ^= True
            flipped = log_weight(x)
            # Logistic noise lies below the gain with probability sigmoid(gain).
            taken = random.logistic(size=chains) < flipped - current
            x[:, i] ^= ~taken
            current = np.where(taken, flipped, current)
        if sweep > burn_in and (sweep - burn_in) % thin == 0:
            kept.append(x.astype(np.int8))
    states = np.concatenate(kept)[:samples]
    return 2 * states - 1 if machine.vartype == "SPIN" else states
