"""What every goal takes and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from duacompiler.boltzmann.goals.energy import Energy
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Literals, Polynomial
from duacompiler.passes.pairwise.form import PairwiseForm
from duacompiler.passes.pairwise.unit_sharing import Method


@dataclass(frozen=True)
class Reduced:
    """An `energy` that stands for `−H`, in either vartype, and what it `keeps`, in words for the summary.

    Its units are the variables, then the added units of `gates`, which have the `penalties`, then free units.
    A free unit has no penalty and is coupled to no other free unit, so its field alone gives its best value.
    `warning` is a line for the summary.
    """

    energy: Energy
    keeps: str
    gates: PairwiseForm | None = None
    penalties: Array = field(default_factory=lambda: np.zeros(0))
    warning: str | None = None


@dataclass(frozen=True)
class Goal(ABC):
    """`tolerance` is the one asked for, if any, and `reduction` says how gates are shared."""

    name: ClassVar[str]

    tolerance: float | None = None
    reduction: Method = "auto"

    @abstractmethod
    def reduce(self, polynomial: Polynomial, layered: PairwiseForm | None = None) -> Reduced:
        """The pairwise energy of the log weight `polynomial`. `layered` is its form in gates, if at hand."""


def with_terms(polynomial: Polynomial, terms: Literals) -> Polynomial:
    """The polynomial in the same variables that has only these terms."""
    members, negated, theta = (np.concatenate(part, axis=None) for part in zip(*terms.values(), strict=True))
    orders = np.array(list(terms), np.int64).repeat([len(rows) for rows, _, _ in terms.values()])
    fields = {"coefficients": theta, "orders": orders, "members": members}
    return polynomial.model_copy(update=fields | {"negated": negated if negated.any() else None})


def own_couplings(polynomial: Polynomial, longest: int) -> float:
    """About how many couplings it takes to give each term of order 3 to `longest` units of its own."""
    present = np.flatnonzero(polynomial.coefficients)
    orders = np.bitwise_count(present) if polynomial.orders is None else polynomial.orders[present]
    return float(np.square(orders[(orders > 2) & (orders <= longest)], dtype=float).sum())
