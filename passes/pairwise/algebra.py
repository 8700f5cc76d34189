"""The same polynomial in other forms: with like terms added up, in bits for spins, and as a table."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.polynomial import Polynomial, Terms
from duacompiler.ir_schemas.subsets import subset_bits, subset_sums
from duacompiler.passes.pairwise.factoring import distinct

MAX_TABLE_VARIABLES = 24


def require_table_size(variables: int, what: str, remedy: str) -> None:
    if variables > MAX_TABLE_VARIABLES:
        raise TooLargeError(
            f"{what} has {variables:,} variables, past the limit of {MAX_TABLE_VARIABLES} for a table of "
            f"all states; {remedy}"
        )


def collected(groups: Iterable[tuple[Array, Array]]) -> Terms:
    """Adds up like terms, sorts them, and drops those that cancel. Each group has terms of one order."""
    by_order = defaultdict(list)
    for rows, theta in groups:
        by_order[rows.shape[1]].append((rows, theta))
    terms = {}
    for k in sorted(by_order):
        rows, theta = map(np.concatenate, zip(*by_order[k], strict=True))
        rows, places = distinct(rows)
        theta = np.bincount(places, theta)
        if theta.any():
            terms[k] = rows[theta != 0], theta[theta != 0]
    return terms


def spins_as_bits(terms: Terms) -> Terms:
    """Substitutes `s = 2x − 1`, which makes 2^k terms of a term of order k."""
    return collected(
        (rows[:, kept], theta * 2.0 ** kept.sum() * (-1.0) ** (~kept).sum())
        for k, (rows, theta) in terms.items()
        for kept in subset_bits(k)
    )


def _by_subset(polynomial: Polynomial) -> Array:
    require_table_size(len(polynomial.variables), "the polynomial", "work with samples of its states")
    if polynomial.orders is None or polynomial.members is None:
        return polynomial.coefficients
    if polynomial.has_negations:
        return _multiplied_out(polynomial)
    term = np.repeat(np.arange(polynomial.orders.size), polynomial.orders)
    subsets = np.bincount(term, 1 << polynomial.members, polynomial.orders.size).astype(np.int64)
    return np.bincount(subsets, polynomial.coefficients, 1 << len(polynomial.variables))


def _multiplied_out(polynomial: Polynomial) -> Array:
    """A term goes to the subsets that it expands to or, if those are more, to the states where it counts."""
    n = len(polynomial.variables)
    theta, values = np.zeros((2,) * n), np.zeros((2,) * n)
    signs = [np.ones(())]
    for _ in range(n // 2):
        signs.append(np.stack([signs[-1], -signs[-1]]))
    for k, (rows, negated, coefficients) in polynomial.literals().items():
        for row, flags, coefficient in zip(rows.tolist(), negated.tolist(), coefficients, strict=True):
            expands = sum(flags) <= n - k
            place: list[int | slice] = [0 if expands else slice(None)] * n
            for i, flag in zip(row, flags, strict=True):
                place[n - 1 - i] = slice(None) if flag and expands else 1 - flag
            if expands:
                theta[tuple(place)] += coefficient * signs[sum(flags)]
            else:
                values[tuple(place)] += coefficient
    return np.asarray(theta.ravel() + subset_sums(values.ravel(), -1))


def log_weights(polynomial: Polynomial) -> Array:
    """`H` of every state, with the first variable as the lowest bit of the index."""
    if polynomial.vartype == "BINARY":
        return subset_sums(_by_subset(polynomial))
    values = _by_subset(polynomial).astype(np.float64)
    for bit in range(len(polynomial.variables)):
        without, within = values.reshape(-1, 2, 1 << bit).swapaxes(0, 1)
        without[:], within[:] = without - within, without + within
    return values


def theta_table(polynomial: Polynomial) -> Array:
    """The coefficient of every subset, for the polynomial written in bits."""
    if polynomial.vartype == "BINARY":
        return _by_subset(polynomial)
    return subset_sums(log_weights(polynomial), -1)
