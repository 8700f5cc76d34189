"""The form that anneals best: each term gets free units of its own, and needs no penalty."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from duacompiler.boltzmann.goals import term_forms
from duacompiler.boltzmann.goals.base import Goal, Reduced, own_couplings, with_terms
from duacompiler.boltzmann.goals.energy import Energy, EnergySum
from duacompiler.boltzmann.goals.negating import with_negations
from duacompiler.boltzmann.goals.small import Small
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.passes.pairwise.form import PairwiseForm

# The forms of spins and of positive terms grow with the square of the order, and gates only with the order.
MAX_ORDER = 12
MAX_COUPLINGS = 2**22
_Term = tuple[Array, Array, Array]


class Minimum(Goal):
    name = "minimum"

    def reduce(self, polynomial: Polynomial, layered: PairwiseForm | None = None) -> Reduced:
        small, n = Small(None, self.reduction), len(polynomial.variables)
        if _too_dense(polynomial):
            return small.reduce(polynomial, layered)
        literals, spins = polynomial.literals(), polynomial.vartype == "SPIN"
        if not (spins or polynomial.has_negations):
            literals = with_negations(literals, n)
        total, gated = EnergySum(polynomial.vartype, n), {}
        for k, term in list(literals.items()):
            if k > MAX_ORDER and (long := spins | (term[2] < 0)).any():
                gated[k], literals[k] = _chosen(term, long), _chosen(term, ~long)
        shared = small.reduce(with_terms(polynomial, gated)) if gated else None
        if shared:
            total.add(shared.energy)
        for k, (rows, negated, theta) in literals.items():
            if k > 2:
                for form, term in _forms((rows, negated, -theta), spins):
                    _add_form(total, form, *term)
            elif k == 2:
                total.add_pairs(rows[:, 0], rows[:, 1], -theta, negated[:, 0], negated[:, 1])
            elif k == 1:
                total.add_linear(rows[:, 0], -theta, negated[:, 0])
            else:
                total.offset -= float(theta.sum())
        return replace(shared, energy=total.total()) if shared else Reduced(total.total(), "every energy")


def _too_dense(polynomial: Polynomial) -> bool:
    """Whether most subsets have a term, as in a table, or the terms' own forms would be too large."""
    n = len(polynomial.variables)
    full = n > 4 and int(np.count_nonzero(polynomial.coefficients)) > 2 ** (n - 1)
    return full or own_couplings(polynomial, MAX_ORDER) > MAX_COUPLINGS


def _chosen(term: _Term, chosen: Array) -> _Term:
    rows, negated, theta = term
    return rows[chosen], negated[chosen], theta[chosen]


def _forms(term: _Term, spins: bool) -> Iterator[tuple[Energy, _Term]]:
    """Each form, with the terms of an energy that take it."""
    rows, negated, theta = term
    k = rows.shape[1]
    if spins:
        turned = (theta > 0)[:, None] & (np.arange(k) == 0)  # One spin takes on the sign of its term.
        term, choices = (rows, turned, theta), {term_forms.spin_product: theta != 0}
    else:
        clauses = negated.any(axis=1)
        choices = {
            term_forms.negative_product: theta < 0,
            term_forms.positive_product: (theta > 0) & ~clauses,
            term_forms.clause: (theta > 0) & clauses,
        }
    for form, chosen in choices.items():
        if chosen.any():
            yield form(k), _chosen(term, chosen)


def _add_form(total: EnergySum, form: Energy, rows: Array, negated: Array, theta: Array) -> None:
    """Adds `|θ|` times the form for each term, with new units."""
    count, own, size = len(rows), len(form.linear) - rows.shape[1], np.abs(theta)
    units = np.vstack([rows.T, total.new_units(count * own).reshape(count, own).T])
    flags = np.vstack([negated.T, np.zeros((own, count), bool)])
    total.offset += form.offset * float(size.sum())
    total.add_linear(units, np.outer(form.linear, size), flags)
    a, b = form.rows, form.columns
    total.add_pairs(units[a], units[b], np.outer(form.couplings, size), flags[a], flags[b])
