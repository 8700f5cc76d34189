"""Finds the pairwise form of a polynomial that adds the fewest units."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.polynomial import Polynomial, Terms, Vartype
from duacompiler.passes.pairwise.algebra import MAX_TABLE_VARIABLES, spins_as_bits, theta_table
from duacompiler.passes.pairwise.covering import cover
from duacompiler.passes.pairwise.factoring import Factoring, Halves, Sets, TermByTerm, factor
from duacompiler.passes.pairwise.form import PairwiseForm

Method = Literal["auto", "halves", "cover", "terms"]
MAX_ORDER = 4096
MAX_FACTORS = 2**24  # The orders of all terms together, unless they are reduced as a table.
_MANY_TERMS = 2**17
# Up to this order, a product of spins takes fewer units as products of bits than as parity gates.
_SHORT_SPIN_TERM = 4
_RULES: dict[str, Callable[[Sets, int], Factoring]] = {
    "halves": lambda sets, n: factor(sets, n, Halves(n)),
    "cover": cover,
    "terms": lambda sets, n: factor(sets, n, TermByTerm()),
}


def pairwise_form(polynomial: Polynomial, method: Method = "auto") -> PairwiseForm:
    """`auto` takes the better of `halves` and `cover`, and `terms` is the paper's form."""
    n, count = len(polynomial.variables), polynomial.term_count
    if polynomial.has_negations:
        return _from_literals(polynomial, method)
    tabled = method in ("auto", "halves") and n <= MAX_TABLE_VARIABLES
    if tabled and n > 10 and count > min(2**n // 2, _MANY_TERMS):
        return _from_table(polynomial)
    _check_size(polynomial)
    best = _best_from_terms(polynomial.terms(), n, polynomial.vartype, method)
    table_units = 2 ** (n // 2) + 2 ** (n - n // 2) - n - 2 if tabled and n <= 16 else np.inf
    return _from_table(polynomial) if table_units < best.added_units else best


def _best_from_terms(terms: Terms, n: int, vartype: Vartype, method: Method) -> PairwiseForm:
    best = _from_terms(terms, n, vartype, "cover" if method == "auto" else method)
    sets = {k: rows for k, (rows, _) in terms.items() if k > 2}
    parities = {k: rows for k, rows in sets.items() if vartype == "SPIN" and k > _SHORT_SPIN_TERM}
    # Parity gates count twice, as each takes two units.
    if method == "auto" and sum(map(Halves(n).fewest_gates, (sets, parities))) <= best.added_units:
        best = min(_from_terms(terms, n, vartype, "halves"), best, key=lambda f: f.added_units)
    return best


def _from_literals(polynomial: Polynomial, method: Method) -> PairwiseForm:
    """Reduces with `x_i` as the variable `2i` and `1 − x_i` as `2i + 1`, then joins the two again."""
    _check_size(polynomial)
    n = len(polynomial.variables)
    terms = {k: (2 * rows + negated, theta) for k, (rows, negated, theta) in polynomial.literals().items()}
    form = _best_from_terms(terms, 2 * n, "BINARY", method)
    # What stood as unit `j` is `negated[j] + sign[j] · u[unit[j]]`.
    unit = np.concatenate([np.arange(n).repeat(2), n + np.arange(form.added_units)])
    negated = np.concatenate([np.tile([False, True], n), np.zeros(form.added_units, bool)])
    sign, rows, columns = 1 - 2 * negated, form.rows, form.columns
    linear = form.linear.copy()
    np.add.at(linear, rows, form.couplings * negated[columns])
    np.add.at(linear, columns, form.couplings * negated[rows])
    constant = form.linear[negated].sum() + form.couplings[negated[rows] & negated[columns]].sum()
    return replace(
        form,
        operands=unit[form.operands],
        negated=negated[form.operands],
        offset=form.offset + float(constant),
        linear=np.bincount(unit, sign * linear),
        rows=unit[rows],
        columns=unit[columns],
        couplings=form.couplings * sign[rows] * sign[columns],
    )


def _check_size(polynomial: Polynomial) -> None:
    members = polynomial.members
    factors = (
        np.bitwise_count(np.flatnonzero(polynomial.coefficients)).sum() if members is None else members.size
    )
    if factors > MAX_FACTORS:
        remedy = "use the auto or halves reduction" if polynomial.is_table else "split the problem"
        raise TooLargeError(
            f"the terms have {factors:,} factors, past the limit of {MAX_FACTORS:,}; {remedy}"
        )
    if polynomial.order > MAX_ORDER:
        raise TooLargeError(
            f"a term has {polynomial.order:,} variables, past the limit of {MAX_ORDER:,}; name the product "
            "of some of them as a variable"
        )


def _from_table(polynomial: Polynomial) -> PairwiseForm:
    """Every product within each half of the variables is a unit, so θ itself couples the two halves."""
    n = len(polynomial.variables)
    gates: list[Array] = [np.empty((0, 2), np.int64)]

    def products(first: int, end: int) -> Array:
        """The unit of each subset of these variables. The empty one has none."""
        if end - first < 2:
            return np.array([-1, *range(first, end)])
        middle = (first + end + 1) // 2
        low, high = products(first, middle), products(middle, end)
        units = np.empty((len(high), len(low)), np.int64)
        units[0], units[:, 0], inner = low, high, units[1:, 1:]
        inner[:] = n + sum(map(len, gates)) + np.arange(inner.size).reshape(inner.shape)
        gates.append(np.stack(np.meshgrid(low[1:], high[1:]), axis=-1).reshape(-1, 2))
        return units.ravel()

    columns, rows = products(0, (n + 1) // 2)[1:], products((n + 1) // 2, n)[1:]
    theta, operands = theta_table(polynomial).reshape(len(rows) + 1, -1), np.concatenate(gates)
    linear = np.zeros(n + len(operands))
    linear[rows], linear[columns] = theta[1:, 0], theta[0, 1:]
    helpers, offset = np.full(len(operands), -1), float(theta[0, 0])
    return PairwiseForm(
        "halves",
        polynomial.vartype,
        operands,
        helpers,
        offset,
        linear,
        rows,
        columns,
        theta[1:, 1:],
        np.zeros(operands.shape, bool),
    )


def _factored(terms: Terms, n: int, method: str) -> tuple[Array, Array, Array]:
    """The gates for the terms of two or more variables, each term's pair of units, and its coefficient."""
    higher = {k: term for k, term in terms.items() if k > 1}
    operands, pairs = _RULES[method]({k: rows for k, (rows, _) in higher.items()}, n)
    return operands, pairs, np.concatenate([np.zeros(0), *(theta for _, theta in higher.values())])


def _from_terms(terms: Terms, n: int, vartype: Vartype, method: str) -> PairwiseForm:
    long: Terms = {}
    if vartype == "SPIN":
        short = 2 if method == "terms" else _SHORT_SPIN_TERM
        long = {k: term for k, term in terms.items() if k > short}
        terms = spins_as_bits({k: term for k, term in terms.items() if k <= short})
    products, pairs, theta = _factored(terms, n, method)
    parities, spin_pairs, spin_theta = _factored(long, n, method)

    # After the products, each parity gate takes two units: its helper, then its result.
    helpers = n + len(products) + 2 * np.arange(len(parities))
    unit = np.concatenate([np.arange(n), helpers + 1])
    operands, spin_pairs = np.concatenate([products, unit[parities].repeat(2, axis=0)]), unit[spin_pairs]
    helper_of = np.full(len(operands), -1)
    helper_of[helpers + 1 - n] = helpers

    # θ s s' = 4θ z z' − 2θ z − 2θ z' + θ.
    linear = np.zeros(n + len(operands))
    np.add.at(linear, spin_pairs, -2 * spin_theta[:, None])
    if 1 in terms:
        np.add.at(linear, terms[1][0][:, 0], terms[1][1])
    offset = float(spin_theta.sum() + (terms[0][1].sum() if 0 in terms else 0))
    pairs, couplings = np.concatenate([pairs, spin_pairs]), np.concatenate([theta, 4 * spin_theta])
    (rows, columns), negated = pairs.T, np.zeros(operands.shape, bool)
    return PairwiseForm(
        method, vartype, operands, helper_of, offset, linear, rows, columns, couplings, negated
    )
