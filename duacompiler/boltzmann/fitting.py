"""`--fit`: a sparse machine for observations, scored beside simpler ones on rows that chose nothing."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import scipy

from duacompiler.boltzmann.growing import MAX_TERMS, Penalty, grown
from duacompiler.boltzmann.law import state_numbers
from duacompiler.boltzmann.observations import Observations, Sample, Split
from duacompiler.boltzmann.pseudolikelihood import Estimate, independent
from duacompiler.boltzmann.terms import machine
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.options.boltzmann import ALL_STATES_UP_TO
from duacompiler.passes.pairwise.algebra import log_weights

MAX_VARIABLES = 500
_COINCIDENCE = 1e-3


@dataclass(frozen=True)
class Scores:
    """Means over the scoring rows, in nats. The standard error is that of `fitted − pairwise`."""

    fitted: float
    pairwise: float
    independent: float
    standard_error: float

    def describe(self) -> str:
        return (
            f"{self.fitted:.3f}; pairwise {self.pairwise:.3f} (gain {self.fitted - self.pairwise:.3f} ± "
            f"{self.standard_error:.3f}), independent bits {self.independent:.3f}"
        )


@dataclass(frozen=True)
class Fit:
    """How a machine was fitted. The log-likelihood sums over all states, so only small machines have it."""

    order: int
    penalty: Penalty | None
    at_term_limit: bool
    drawn_from_table: bool
    fitted_observations: int
    scored_observations: int
    log_pseudo_likelihood: Scores
    log_likelihood: Scores | None

    @property
    def report(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> dict[str, str]:
        """The summary's lines, by their headings."""
        rows = "draws from the table" if self.drawn_from_table else "observations"
        fit = (
            f"up to order {self.order} on {self.fitted_observations:,} {rows}; scored on "
            f"{self.scored_observations:,} others, in nats each, where higher is better"
        )
        if self.at_term_limit:
            fit += f"; the search came near its limit of {MAX_TERMS:,} terms"
        facts = {"Fit": fit, "Score": f"log pseudo-likelihood {self.log_pseudo_likelihood.describe()}"}
        if self.log_likelihood:
            facts["Exact"] = f"log-likelihood {self.log_likelihood.describe()}"
        return facts


def fit_machine(observations: Observations, order: int) -> tuple[Polynomial, Fit]:
    names = observations.names
    if len(names) > MAX_VARIABLES:
        raise TooLargeError(
            f"the observations have {len(names):,} variables, past the limit of {MAX_VARIABLES} for --fit; "
            "keep fewer columns"
        )
    split = observations.split()
    copies = _copies(split.known)
    free = [i for i in range(len(names)) if i not in copies]
    reduced = Split(*(replace(part, bits=part.bits[free]) for part in vars(split).values()))
    fits: dict[int, tuple[Estimate, Penalty | None]] = {1: (independent(split.known), None)}
    for k, (estimate, penalty) in grown(reduced, {2, order} - {1}).items():
        fits[k] = _with_copies(estimate, free, copies, split.known), penalty
    (fitted, penalty), scoring = fits[order], split.scoring
    estimates = [fitted, fits[2][0], fits[1][0]]
    polynomials = [_polynomial(estimate, names) for estimate in estimates]
    exact = None
    if len(names) <= ALL_STATES_UP_TO:
        states = state_numbers(scoring.bits.T)
        exact = _scores(
            [scipy.special.log_softmax(log_weights(each))[states] for each in polynomials], scoring
        )
    pseudo = _scores([estimate.scores(scoring.bits) for estimate in estimates], scoring)
    full = len(fitted.terms) > 0.9 * MAX_TERMS
    sizes = split.known.size, scoring.size
    return polynomials[0], Fit(order, penalty, full, observations.is_law, *sizes, pseudo, exact)


def _scores(rows: list[Array], sample: Sample) -> Scores:
    fitted, pairwise, alone = map(sample.mean, rows)
    return Scores(fitted, pairwise, alone, sample.standard_error(rows[0] - rows[1]))


def _copies(sample: Sample) -> dict[int, int]:
    """Each column that repeats an earlier one or its opposite, in too many rows for a coincidence.

    Such columns predict each other whatever their biases, so the pseudo-likelihood cannot tell how often they
    are on. The first alone is fitted.
    """
    total = sample.weights.sum()
    on = np.clip(sample.bits @ sample.weights / total, 0, 1)
    surprise = total * (scipy.special.entr(on) + scipy.special.entr(1 - on))
    first: dict[bytes, int] = {}
    originals = {
        i: first.setdefault((sample.bits[i] ^ sample.bits[i, 0]).tobytes(), i)
        for i in np.flatnonzero(surprise > math.log(len(on) ** 2 / _COINCIDENCE)).tolist()
    }
    return {copy: original for copy, original in originals.items() if copy != original}


def _with_copies(estimate: Estimate, free: list[int], copies: dict[int, int], sample: Sample) -> Estimate:
    """A copy goes its own way at the odds of half an observation. The other columns keep their law."""
    bias = np.zeros(len(sample.bits))
    bias[free] = estimate.bias
    terms, theta = [tuple(free[i] for i in term) for term in estimate.terms], list(estimate.theta)
    for copy, original in copies.items():
        same = sample.bits[copy, 0] == sample.bits[original, 0]
        strength = math.log(2 * sample.weights.sum() + 1) * (1 if same else -1)
        bias[[copy, original]] -= strength
        terms.append((original, copy))
        theta.append(2 * strength)
    return Estimate(bias, terms, np.array(theta))


def _polynomial(estimate: Estimate, names: list[str]) -> Polynomial:
    terms = [*((i,) for i in range(len(names))), *estimate.terms]
    return machine(
        names,
        np.concatenate([estimate.bias, estimate.theta]),
        orders=np.array([len(term) for term in terms], np.int64),
        members=np.array([i for term in terms for i in term], np.int64),
    )
