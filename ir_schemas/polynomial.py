"""Higher-order edges: a polynomial in binary variables or spins."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from duacompiler.ir_schemas.base import Array, Node
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.subsets import bits_of

Vartype = Literal["BINARY", "SPIN"]
# For each order k: the terms' variables, as an array [terms, k] with ascending rows, and coefficients.
Terms = dict[int, tuple[Array, Array]]
# The same, with flags [terms, k] between the two for the factors that are `1 − x`.
Literals = dict[int, tuple[Array, Array, Array]]
_CACHED_FACTORS = 2**18


class Polynomial(Node):
    """Maps `x` [batch, n] to `H(x) = Σ_S θ_S Π_{i∈S} x_i` [batch]. Pairwise reduction lowers it.

    Term `t` multiplies the next `orders[t]` variables of `members`. Without those two the polynomial is a
    table: `coefficients[s]` belongs to the variables whose bits are set in `s`. Where `negated` flags a
    member, which only a bit can be, its factor is `1 − x`. So a clause is one term, however long.
    """

    kind: Literal["polynomial"] = "polynomial"
    variables: tuple[str, ...]
    vartype: Vartype = "BINARY"
    coefficients: Array
    orders: Array | None = None
    members: Array | None = None
    negated: Array | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        theta, orders, members = self.coefficients, self.orders, self.members
        if len(self.inputs) != 1 or len(self.outputs) != 1:
            raise ValueError("a polynomial has one input and one output")
        if theta.dtype != np.float64 or theta.ndim != 1 or not np.isfinite(theta).all():
            raise ValueError("a polynomial needs a finite float64 coefficient for each term")
        if (negated := self.negated) is not None:
            if members is None or negated.dtype != bool or negated.shape != members.shape:
                raise ValueError("negated needs a list of terms, and a bool for each member")
            if self.vartype == "SPIN":
                raise ValueError("only bits can be negated; for a spin, change the sign of the coefficient")
        if orders is None and members is None:
            if theta.size != 1 << len(self.variables):
                raise ValueError("a table needs a coefficient for each subset of its variables")
            return self
        if orders is None or members is None or orders.dtype != np.int64 or members.dtype != np.int64:
            raise ValueError("a list of terms needs int64 orders and members")
        in_range = np.all((orders >= 0) & (orders <= members.size))
        if orders.shape != theta.shape or not in_range or members.shape != (orders.sum(),):
            raise ValueError("the orders must split the members into one term for each coefficient")
        new_term = np.diff(np.repeat(np.arange(orders.size), orders)) > 0
        known = np.all((members >= 0) & (members < len(self.variables)))
        if not known or not np.all(new_term | (np.diff(members) > 0)):
            raise ValueError("each term must list variables of the polynomial, in ascending order")
        return self

    @property
    def is_table(self) -> bool:
        return self.members is None

    @property
    def has_negations(self) -> bool:
        return self.negated is not None and bool(self.negated.any())

    @property
    def term_count(self) -> int:
        return int(np.count_nonzero(self.coefficients))

    @property
    def order(self) -> int:
        present = np.flatnonzero(self.coefficients)
        return int(
            (np.bitwise_count(present) if self.orders is None else self.orders[present]).max(initial=0)
        )

    def terms(self) -> Terms:
        """The terms whose coefficient is not zero, for a polynomial without negated factors."""
        if self.has_negations:
            raise DuacError("the polynomial has negated factors, which terms() cannot show; use literals()")
        return self._grouped(self.members)

    def literals(self) -> Literals:
        """The terms whose coefficient is not zero, with their negations. Nothing is multiplied out."""
        flags = self._grouped(self.negated) if self.has_negations else {}
        return {
            k: (rows, flags[k][0] if flags else np.zeros(rows.shape, bool), theta)
            for k, (rows, theta) in self._grouped(self.members).items()
        }

    def _grouped(self, per_member: Array | None) -> Terms:
        present = np.flatnonzero(self.coefficients)
        if self.orders is None or per_member is None:
            flags = bits_of(present, len(self.variables))
            return by_order(flags.sum(axis=1), flags.nonzero()[1], self.coefficients[present])
        members = per_member[np.repeat(self.coefficients != 0, self.orders)]
        return by_order(self.orders[present], members, self.coefficients[present])

    def describe(self) -> str:
        kind = "spins" if self.vartype == "SPIN" else "binary variables"
        return f"{self.term_count:,} terms up to order {self.order} in {len(self.variables):,} {kind}"

    def evaluate(self, x: Array) -> Array:
        """`H` of each row of `x`, whose entries are 1 where a variable is on, and 0 or -1 where it is off."""
        values = np.where(np.asarray(x).T > 0, np.int8(1), np.int8(-1 if self.vartype == "SPIN" else 0))
        if self.is_table:
            half = len(values) // 2
            low, high = _all_products(values[:half]), _all_products(values[half:])
            return np.asarray((self.coefficients.reshape(len(high), -1) @ low * high).sum(axis=0))
        total, values = np.zeros(len(x)), np.ascontiguousarray(values)
        for rows, negated, theta in self.literals().values():
            step = max(1, _CACHED_FACTORS // max(1, rows[:1].size * len(x)))
            for some in (slice(start, start + step) for start in range(0, len(rows), step)):
                factors = values.take(rows[some].T, axis=0) ^ negated[some].T[..., None]
                total += theta[some] @ factors.prod(axis=0, dtype=np.int8)
        return total


def by_order(orders: Array, members: Array, coefficients: Array) -> Terms:
    starts = np.cumsum(orders) - orders
    chosen = {k: np.flatnonzero(orders == k) for k in np.flatnonzero(np.bincount(orders)).tolist()}
    return {k: (members[starts[t, None] + np.arange(k)], coefficients[t]) for k, t in chosen.items()}


def _all_products(values: Array) -> Array:
    products = np.ones((1, values.shape[1]))
    for value in values:
        products = np.concatenate([products, products * value])
    return products
