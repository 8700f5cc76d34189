"""The source's law as the marginal, from added units that a single-flip sampler can move."""

from dataclasses import replace

import numpy as np

from duacompiler.boltzmann.goals.base import Goal, Reduced, own_couplings, with_terms
from duacompiler.boltzmann.goals.energy import EnergySum
from duacompiler.boltzmann.goals.small import Small
from duacompiler.boltzmann.goals.summed_units import LONGEST_SPIN_TERM, Summed, bit_term, spin_term
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.passes.pairwise.form import PairwiseForm

_LONGEST_BIT_TERM = 32  # A term of order k can take k²/2 couplings.
_MAX_COUPLINGS = 2**23
_SMALL_TABLE, _FULL_TABLE_UP_TO = 4, 8  # Full tables between these get gates if nothing would mix.
# Past this grip on one variable, Gibbs chains on random machines often need more than about 1,000 sweeps.
_MAX_GRIP = 11.0
_REMEDY = "draw from the law with duacompiler.gibbs"


class Law(Goal):
    name = "law"

    def reduce(self, polynomial: Polynomial, layered: PairwiseForm | None = None) -> Reduced:
        """A quarter of the tolerance goes to dropped terms, a quarter to leaks, and half to gates."""
        tolerance = self.tolerance or BoltzmannOptions().tolerance
        keeps, n = f"the law within {tolerance:g}", len(polynomial.variables)
        kept = _without_negligible(polynomial, tolerance / 4)
        full = kept.term_count > 2**n // 2

        def gated(cause: str) -> Reduced:
            reduced = Small(tolerance, self.reduction).reduce(polynomial, layered)
            return replace(reduced, keeps=keeps, warning=_frozen(cause))

        if (full and n > _FULL_TABLE_UP_TO) or own_couplings(kept, _LONGEST_BIT_TERM) > _MAX_COUPLINGS:
            return gated("there are too many terms for a unit each")

        terms, spins = kept.literals(), polynomial.vartype == "SPIN"
        longest = LONGEST_SPIN_TERM if spins else _LONGEST_BIT_TERM
        total, reduced = EnergySum("BINARY", n), None
        if long := {k: terms.pop(k) for k in list(terms) if k > longest}:
            reduced = Small(tolerance / 2, self.reduction).reduce(with_terms(polynomial, long))
            total.add(reduced.energy)
        leak = tolerance / 4 / max(sum(rows.size for rows, _, _ in terms.values()), 1)
        grips = np.zeros(n)
        for rows, negated, theta in terms.values():
            for summed in [spin_term(rows, theta)] if spins else bit_term(rows, negated, theta, leak):
                _subtract(total, summed)
                grips += np.bincount(summed.rows.ravel(), summed.grip.repeat(summed.rows.shape[1]), n)
        if reduced:
            cause = f"terms of more than {longest} {'spins' if spins else 'variables'} have no other form"
            return replace(reduced, energy=total.total(), keeps=keeps, warning=_frozen(cause))
        if grips.max(initial=0) <= _MAX_GRIP:
            return Reduced(total.total(), keeps)
        if full and n > _SMALL_TABLE and grips.max() > 2 * _MAX_GRIP:
            return gated("a unit for each term would be too strongly coupled as well")
        cause = f"the couplings around {polynomial.variables[grips.argmax()]} are too strong"
        warning = f"a single-flip sampler may not mix, as {cause}; {_REMEDY}"
        return Reduced(total.total(), keeps, warning=warning)


def _frozen(cause: str) -> str:
    return f"a single-flip sampler will not mix, as it cannot cross the gates ({cause}); {_REMEDY}"


def _without_negligible(polynomial: Polynomial, budget: float) -> Polynomial:
    """Drops higher terms that add up to less than `budget`, such as what rounding leaves in a table."""
    theta, orders = polynomial.coefficients, polynomial.orders
    if orders is None:
        orders = np.bitwise_count(np.arange(theta.size, dtype=np.uint32))
    negligible = (np.abs(theta) <= budget / max(theta.size, 1)) & (orders > 2)
    if not negligible.any():
        return polynomial
    return polynomial.model_copy(update={"coefficients": np.where(negligible, 0.0, theta)})


def _subtract(total: EnergySum, summed: Summed) -> None:
    """Adds the units and the quadratic to an energy, which is minus the log weight."""
    rows, negated, (constant, single, pair) = summed.rows, summed.negated, -summed.rest
    total.offset += float(constant.sum())
    total.add_linear(rows, single[:, None], negated)
    if pair.any():
        a, b = np.triu_indices(rows.shape[1], 1)
        total.add_pairs(rows[:, a], rows[:, b], pair[:, None], negated[:, a], negated[:, b])
    for bias in summed.biases:
        units = total.new_units(len(rows))
        total.add_linear(units, -bias)
        total.add_pairs(rows, units[:, None], -summed.slope[:, None], negated)
