"""From terms as people write them to a polynomial in numbered variables."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from duacompiler.boltzmann.labels import names_of, natural
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.polynomial import Polynomial, Vartype, by_order
from duacompiler.passes.pairwise.algebra import collected

# A mapping from each term's labels to its coefficient, or a list of such pairs.
LabelledTerms = Mapping[Any, float] | Iterable[tuple[Iterable[Hashable], float]]
MAX_COEFFICIENT = 1e100


def machine(variables: Iterable[Hashable], coefficients: Array, **fields: Any) -> Polynomial:
    """The node of a Boltzmann machine, from `x` to `log_weight`."""
    return Polynomial(
        name="machine",
        inputs=("x",),
        outputs=("log_weight",),
        variables=names_of(variables),
        coefficients=coefficients,
        **fields,
    )


def parse_vartype(vartype: object) -> Vartype:
    """Takes a name, or dimod's `Vartype`."""
    name = str(getattr(vartype, "name", vartype)).strip().upper()
    if name not in ("BINARY", "SPIN"):
        raise DuacError(f"the vartype must be 'BINARY' or 'SPIN', not {vartype!r}")
    return "SPIN" if name == "SPIN" else "BINARY"


def vartype_of(terms: object, given: object) -> Vartype:
    """A `dimod.BinaryPolynomial` has its own vartype. Other terms are in bits, unless one is `given`."""
    own = getattr(terms, "vartype", None)
    found = [parse_vartype(vartype) for vartype in (own, given) if vartype is not None]
    if len(set(found)) > 1:
        raise DuacError(f"the polynomial is {found[0]}, but the vartype given is {found[1]}; leave that out")
    return found[0] if found else "BINARY"


def polynomial_of(
    terms: LabelledTerms, vartype: Vartype, sign: int, variables: Sequence[Hashable] | None = None
) -> tuple[Polynomial, list[Hashable]]:
    """`sign` times the sum of the terms, and its variables' labels: `variables`, or those used, sorted."""
    try:
        if isinstance(terms, Mapping):
            products, values = list(terms), list(terms.values())
        else:
            pairs = [(tuple(product), value) for product, value in terms]
            products, values = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        orders = np.fromiter(map(len, products), np.int64, len(products))
        factors = list(chain.from_iterable(products))
        used = set(factors)
    except (TypeError, ValueError) as error:
        raise DuacError(
            f"each term must be a tuple of labels with a coefficient, as in {{('a', 'b'): 1.5}}: {error}"
        ) from error
    labels = sorted(used, key=natural) if variables is None else list(variables)
    numbers = {label: i for i, label in enumerate(labels)}
    if len(numbers) < len(labels):
        twice = next(label for i, label in enumerate(labels) if numbers[label] != i)
        raise DuacError(f"the variable {twice!r} is listed twice")
    if unknown := used - numbers.keys():
        raise DuacError(f"a term uses {min(unknown, key=natural)!r}, which the variables do not list")
    members = np.fromiter(map(numbers.__getitem__, factors), np.int64, len(factors))
    orders, members = _without_repeats(orders, members, len(labels), vartype)
    groups = collected(by_order(orders, members, sign * _coefficients(products, values)).values())
    polynomial = machine(
        labels,
        np.concatenate([np.zeros(0), *(theta for _, theta in groups.values())]),
        vartype=vartype,
        orders=np.array(list(groups), np.int64).repeat([len(theta) for _, theta in groups.values()]),
        members=np.concatenate([members[:0], *(rows.ravel() for rows, _ in groups.values())]),
    )
    return polynomial, labels


def _coefficients(products: list[Any], values: list[Any]) -> Array:
    try:
        coefficients = np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError) as error:
        raise DuacError(f"each coefficient must be a real number: {error}") from error
    if not (fine := np.abs(coefficients) <= MAX_COEFFICIENT).all():
        term = int(fine.argmin())
        raise DuacError(
            f"the term {list(products[term])} has the coefficient {values[term]}; it must be finite, and at "
            f"most {MAX_COEFFICIENT:g} in size"
        )
    return coefficients


def _without_repeats(orders: Array, members: Array, variables: int, vartype: Vartype) -> tuple[Array, Array]:
    """Sorts each term, and applies `x·x = x` or `s·s = 1`."""
    bits = variables.bit_length()
    keys = np.sort(np.repeat(np.arange(len(orders)) << bits, orders) | members, kind="stable")
    if np.any(keys[1:] == keys[:-1]):
        keys, counts = np.unique(keys, return_counts=True)
        keys = keys[counts % 2 == 1] if vartype == "SPIN" else keys
        orders = np.bincount(keys >> bits, minlength=len(orders))
    return orders, keys & ((1 << bits) - 1)
