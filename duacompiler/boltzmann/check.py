"""Runs the exported network in onnxruntime, and compares it with the source."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from duacompiler.boltzmann.law import looked_up
from duacompiler.boltzmann.sources import Source
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.ir_schemas.subsets import bits_of
from duacompiler.options.boltzmann import ALL_STATES_UP_TO, DEFAULT_SAMPLES
from duacompiler.passes.pairwise.algebra import log_weights
from duacompiler.passes.pairwise.form import PairwiseForm
from duacompiler.passes.pairwise_reduction import is_large_table
from duacompiler.progress import progress
from duacompiler.runtime.session import Session

_BATCH_ELEMENTS = 2**20
_GROUP_STATES, _GROUP_BITS = 256, 2**23
_TABLE_BATCH = 2**15  # States in order have few different halves, so they take little memory.


@dataclass(frozen=True)
class Check:
    """`error` is the largest difference in log weight on `states` states."""

    states: int
    exhaustive: bool
    error: float


def check_network(session: Session, source: Source, form: PairwiseForm, samples: int | None) -> Check:
    n = form.variables
    exhaustive = samples is None and n <= ALL_STATES_UP_TO
    states = 2**n if exhaustive else samples or DEFAULT_SAMPLES
    expected: Callable[[Array], Array] = source.polynomial.evaluate
    if source.log_weights is not None:
        expected = looked_up(source.log_weights)
    elif n <= ALL_STATES_UP_TO:
        expected = looked_up(log_weights(source.polynomial))
    size = max(2, _BATCH_ELEMENTS // (len(form.linear) + len(form.rows)))
    if exhaustive and is_large_table(form):
        size = _TABLE_BATCH
    # Many states share one pass over the source's terms, though the network takes few at a time.
    group, errors = max(size, min(_GROUP_STATES, _GROUP_BITS // max(n, 1))), []
    with progress("Checking", states) as advance:
        for bits in (
            _all_states(n, states, group) if exhaustive else _sampled_states(source.polynomial, states, group)
        ):
            x = np.where(bits, 1.0, -1.0 if form.vartype == "SPIN" else 0.0)
            found = [session.run({"x": x[at : at + size]})["log_weight"] for at in range(0, len(x), size)]
            errors.append(np.abs(np.concatenate(found) - expected(bits)).max())
            advance(len(bits))
    return Check(states, exhaustive, float(np.max(errors)))


def _all_states(n: int, states: int, size: int) -> Iterator[Array]:
    for start in range(0, states, size):
        yield bits_of(np.arange(start, min(start + size, states)), n)


def _sampled_states(polynomial: Polynomial, states: int, size: int) -> Iterator[Array]:
    """From all off to all on. Long terms count only in states that are nearly all on.

    A long term with negations counts in none of these, so every second state turns one on, the longest first.
    """
    groups = polynomial.literals().values() if polynomial.has_negations else ()
    terms = chain.from_iterable(zip(rows, negated, strict=True) for rows, negated, _ in reversed(groups))
    random, densities = np.random.default_rng(0), np.linspace(0, 1, states)[:, None]
    for start in range(0, states, size):
        density = densities[start : start + size]
        bits = random.random((len(density), len(polynomial.variables))) < density
        for state, (row, negated) in zip(bits[1::2], terms, strict=False):
            state[row] = ~negated
        yield bits
