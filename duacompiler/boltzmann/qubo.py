"""A pairwise machine whose added units are free, and held to their gates by penalties."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from duacompiler.boltzmann.labels import plain, storable
from duacompiler.boltzmann.terms import LabelledTerms, polynomial_of, vartype_of
from duacompiler.boundary import guarded
from duacompiler.ir_schemas.base import Array, prints
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.options.boltzmann import BoltzmannOptions
from duacompiler.passes.pairwise.algebra import collected
from duacompiler.passes.pairwise.form import PairwiseForm
from duacompiler.passes.pairwise.unit_sharing import pairwise_form

# A penalty is a sum of `weight · u_i · u_j` over a gate's units; a unit paired with itself is linear.
# With (a, b, y), ab − 2ay − 2by + 3y. With (a, b, z, w), (a + b + z − 1 − 2w)² without its constant 1.
_PRODUCT = {(0, 1): 1, (0, 2): -2, (1, 2): -2, (2, 2): 3}
_PARITY = {
    **dict.fromkeys([(0, 0), (1, 1), (2, 2)], -1),
    **dict.fromkeys([(0, 1), (0, 2), (1, 2)], 2),
    **dict.fromkeys([(0, 3), (1, 3), (2, 3)], -4),
    (3, 3): 8,
}


@prints("vartype", "variables", "added")
class Qubo:
    """`E = offset + linear·v + Σ couplings · v[rows] · v[columns]` over `labels`, in the source's vartype.

    The source's `variables` come first. Its minima are those of `E`, and the marginal of `exp(−E)` on them is
    within `tolerance` of the source's law in total variation. `penalties` has the strength of each added
    unit's gate, and 0 for the helper of a parity gate.
    """

    def __init__(self, form: PairwiseForm, variables: Sequence[Hashable], tolerance: float) -> None:
        self.form, self.vartype, self.variables = form, form.vartype, list(variables)
        self.added = _fresh_labels(form.added_units, self.variables)
        self.labels = [*self.variables, *self.added]
        self.penalties = _penalties(form, tolerance)
        self.offset, self.linear, pairs, self.couplings = _energy(form, self.penalties)
        self.rows, self.columns = pairs.T
        if self.vartype == "SPIN":
            self.couplings = self.couplings / 4
            self.offset += float(self.linear.sum() / 2 + self.couplings.sum())
            fields = np.bincount(pairs.ravel(), self.couplings.repeat(2), len(self.labels))
            self.linear = self.linear / 2 + fields

    @property
    def rounding(self) -> float:
        """About how far float64 can put an energy off, since the penalties must cancel in it."""
        return float((np.abs(self.linear).sum() + np.abs(self.couplings).sum() + abs(self.offset)) * 2.0**-53)

    @cached_property
    def gates(self) -> dict[Hashable, tuple[str, Hashable, Hashable]]:
        """For each added unit: "and" if it is on when both operands are, "parity" if when they are equal."""
        rows = zip(self.added, self.form.operands.tolist(), self.form.helpers.tolist(), strict=True)
        return {y: ("and" if w < 0 else "parity", self.labels[a], self.labels[b]) for y, (a, b), w in rows}

    @cached_property
    def products(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The source's variables that each added unit is made of. For bits, the unit is their product."""
        members = [[i] for i in range(len(self.variables))]
        for a, b in self.form.operands.tolist():
            members.append(sorted(members[a] + members[b]))
        added = zip(self.added, members[len(self.variables) :], strict=True)
        return {y: tuple(self.variables[i] for i in factors) for y, factors in added}

    @guarded
    def complete(self, sample: Mapping[Any, int]) -> dict[Hashable, int]:
        """A state of the source's variables, with the added units at the values that cost no penalty."""
        if missing := [label for label in self.variables if label not in sample]:
            raise DuacError(f"the sample has no value for {missing[0]!r}")
        bits = self.form.units(np.array([[sample[label] for label in self.variables]]))[0]
        return dict(
            zip(self.labels, (2 * bits - 1 if self.vartype == "SPIN" else bits).tolist(), strict=True)
        )

    @guarded
    def to_dimod(self) -> Any:
        """The `dimod.BinaryQuadraticModel`."""
        try:
            import dimod
        except ImportError as error:
            raise DuacError("to_dimod needs dimod; run: pip install dimod") from error
        # dimod's samplers fail to sort a NumPy integer beside a tuple, and an int is the same key.
        labels = [int(label) if isinstance(label, np.integer) else label for label in self.labels]
        quadratic = (self.rows, self.columns, self.couplings)
        return dimod.BinaryQuadraticModel.from_numpy_vectors(
            self.linear, quadratic, self.offset, self.vartype, variable_order=labels
        )

    def to_serializable(self) -> dict[str, Any]:
        """What `dimod.BinaryQuadraticModel.from_serializable` reads, with the added units under `info`."""
        labels = storable(self.labels)
        return {
            "type": "BinaryQuadraticModel",
            "version": {"bqm_schema": "3.0.0"},
            "use_bytes": False,
            "index_type": "int32",
            "bias_type": "float64",
            "num_variables": len(self.labels),
            "num_interactions": len(self.couplings),
            "variable_labels": labels,
            "variable_type": self.vartype,
            "offset": self.offset,
            "linear_biases": self.linear.tolist(),
            "quadratic_biases": self.couplings.tolist(),
            "quadratic_head": self.rows.tolist(),
            "quadratic_tail": self.columns.tolist(),
            "info": {
                "variables": labels[: len(self.variables)],
                "products": {unit: plain(factors) for unit, factors in self.products.items()},
                "gates": {unit: plain(gate) for unit, gate in self.gates.items()},
            },
        }


def quadratize(
    terms: LabelledTerms,
    vartype: object = None,
    *,
    tolerance: float | None = None,
    reduction: str | None = None,
) -> Qubo:
    """The pairwise energy with the same minima, and the same Boltzmann law, as the energy `terms`.

    `terms` maps tuples of labels to coefficients, or is a `dimod.BinaryPolynomial`, which brings its own
    `vartype`. The default is otherwise "BINARY". The keywords are those of `duac boltzmann`.
    """
    options = BoltzmannOptions(tolerance=tolerance, reduction=reduction)
    polynomial, labels = polynomial_of(terms, vartype_of(terms, vartype), -1)
    return Qubo(pairwise_form(polynomial, options.reduction), labels, options.tolerance)


def _fresh_labels(count: int, taken: list[Hashable]) -> list[str]:
    stems = {label.rstrip("0123456789") for label in taken if isinstance(label, str)}
    stem = "aux"
    while stem in stems:
        stem = "_" + stem
    return [f"{stem}{i}" for i in range(count)]


def _penalties(form: PairwiseForm, tolerance: float) -> Array:
    """More than breaking a gate can gain, by a margin that leaves all broken states `tolerance` of weight."""
    n, stakes = form.variables, form.stakes.astype(np.float64)
    for layer in reversed(form.layers):
        np.add.at(stakes, layer.sources[:2].ravel(), np.tile(stakes[layer.units], 2))
    parity = form.helpers >= 0
    gates = max(form.added_units - int(parity.sum()), 1)
    # A product gate can be broken in one way, and a parity gate in three.
    margin = np.log(np.where(parity, 3, 1) * gates) - math.log(math.log1p(tolerance))
    # Whole numbers cancel exactly. The factor keeps a margin beside stakes too large to add one to.
    penalties = np.ceil(stakes[n:] * (1 + 2.0**-40) + margin)
    penalties[form.helpers[parity] - n] = 0
    return np.asarray(penalties)


def _energy(form: PairwiseForm, penalties: Array) -> tuple[float, Array, Array, Array]:
    """`−H` with the penalties, in bits: the offset, the linear part, the pairs and their couplings."""
    rows, columns, couplings = form.pairs()
    linear, quadratic = -form.linear, [(rows, columns, -couplings)]
    units = np.vstack([form.operands.T, form.variables + np.arange(form.added_units), form.helpers])
    parity = form.helpers >= 0
    for chosen, shape in ((~parity & (penalties > 0), _PRODUCT), (parity, _PARITY)):
        ends, strength = units[:, chosen], penalties[chosen]
        for (i, j), weight in shape.items():
            if i == j:
                linear = linear + np.bincount(ends[i], weight * strength, len(linear))
            else:
                quadratic.append((ends[i], ends[j], weight * strength))
    merged = collected((np.column_stack([np.minimum(a, b), np.maximum(a, b)]), w) for a, b, w in quadratic)
    pairs, couplings = merged.get(2, (np.empty((0, 2), np.int64), np.zeros(0)))
    return float(penalties[parity].sum() - form.offset), linear, pairs, couplings
