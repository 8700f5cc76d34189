"""A pairwise energy under the source's labels, and the way back from its samples."""

from collections.abc import Container, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from duacompiler.boltzmann.goals.base import Goal
from duacompiler.boltzmann.goals.choice import chosen_goal
from duacompiler.boltzmann.labels import plain, storable
from duacompiler.boltzmann.terms import LabelledTerms, polynomial_of, vartype_of
from duacompiler.boundary import guarded
from duacompiler.ir_schemas.base import prints
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.polynomial import Polynomial
from duacompiler.options.boltzmann import BoltzmannOptions, GoalName
from duacompiler.passes.pairwise.form import PairwiseForm

_DECODED_ELEMENTS = 2**24


@prints("goal", "vartype", "variables", "added")
class Qubo:
    """`E = offset + linear·v + Σ couplings · v[rows] · v[columns]` over `labels`, in the source's vartype.

    The source's `variables` come first, and `keeps` says what the `goal` keeps of the source. `penalties` has
    the strength of each added unit's gate, and 0 for a free unit and for the helper of a parity gate.
    """

    def __init__(
        self,
        polynomial: Polynomial,
        variables: Sequence[Hashable],
        goal: Goal,
        layered: PairwiseForm | None = None,
    ) -> None:
        reduced = goal.reduce(polynomial, layered)
        self.goal, self.keeps, self.warning = goal.name, reduced.keeps, reduced.warning
        self.vartype, self.variables = polynomial.vartype, list(variables)
        self._source, self._form, self._energy = polynomial, reduced.gates, reduced.energy.over(self.vartype)
        self.offset, self.linear = self._energy.offset, self._energy.linear
        self.rows, self.columns, self.couplings = (
            self._energy.rows,
            self._energy.columns,
            self._energy.couplings,
        )
        self.added = _fresh_labels(len(self.linear) - len(self.variables), self.variables)
        self.labels = [*self.variables, *self.added]
        self.penalties = np.pad(reduced.penalties, (0, len(self.added) - len(reduced.penalties)))

    @property
    def rounding(self) -> float:
        """About how far float64 can put an energy off, since the added terms must cancel in it."""
        return float((np.abs(self.linear).sum() + np.abs(self.couplings).sum() + abs(self.offset)) * 2.0**-53)

    @cached_property
    def gates(self) -> dict[Hashable, tuple[str, Hashable, Hashable]]:
        """For each gate: "and" if it is on when both operands are, "parity" if when they are equal.

        With negated operands, "and not" is on when only the first is, and "nor" when neither is.
        """
        if (form := self._form) is None:
            return {}
        negated = form.negated
        kinds = np.where(
            form.helpers >= 0, "parity", np.array(["and", "and not", "nor"])[negated.sum(axis=1)]
        )
        operands = np.where(negated[:, :1] > negated[:, 1:], form.operands[:, ::-1], form.operands)
        rows = zip(self.added, kinds.tolist(), operands.tolist(), strict=False)
        return {y: (kind, self.labels[a], self.labels[b]) for y, kind, (a, b) in rows}

    @cached_property
    def products(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """The source's variables that each gate is made of. For plain bits, the gate is their product."""
        members = [[i] for i in range(len(self.variables))]
        for a, b in self._form.operands.tolist() if self._form else ():
            members.append(sorted(members[a] + members[b]))
        added = zip(self.added, members[len(self.variables) :], strict=False)
        return {y: tuple(self.variables[i] for i in factors) for y, factors in added}

    @guarded
    def complete(self, sample: Mapping[Any, int]) -> dict[Hashable, int]:
        """A state of the source's variables, with the added units at their values of least energy."""
        self._require_variables(sample)
        x = np.array([[sample[label] for label in self.variables]])
        known = (self._form.units(x) if self._form else x)[0] > 0
        off = -1 if self.vartype == "SPIN" else 0
        state = np.pad(np.where(known, 1, off), (0, len(self.labels) - len(known)))
        state[len(known) :] = np.where(self._energy.fields(state)[len(known) :] < 0, 1, off)
        return dict(zip(self.labels, state.tolist(), strict=True))

    @guarded
    def decode(self, sampleset: Any) -> Any:
        """A `dimod.SampleSet` with the source's variables and true energies, and the same rows otherwise."""
        dimod = import_dimod("decode")
        if not isinstance(sampleset, dimod.SampleSet):
            raise DuacError(f"decode takes a dimod.SampleSet, not {type(sampleset).__name__}")
        labels, record = _dimod_labels(self.variables), sampleset.record
        self._require_variables(set(sampleset.variables))
        on = record.sample[:, [sampleset.variables.index(label) for label in labels]] > 0
        x = np.where(on, 1, -1 if self.vartype == "SPIN" else 0).astype(np.int8)
        size = self._source.coefficients.size if self._source.members is None else self._source.members.size
        batches = np.array_split(x, min(len(x), len(x) * size // _DECODED_ELEMENTS) or 1)
        energy = np.concatenate([0.0 - self._source.evaluate(batch) for batch in batches])
        others = {name: record[name] for name in record.dtype.names if name not in ("sample", "energy")}
        return dimod.SampleSet.from_samples(
            (x, labels), self.vartype, energy, dict(sampleset.info), sort_labels=False, **others
        )

    def _require_variables(self, present: Container[Hashable]) -> None:
        if missing := [label for label in self.variables if label not in present]:
            raise DuacError(f"the sample has no value for {missing[0]!r}")

    @guarded
    def to_dimod(self) -> Any:
        """The `dimod.BinaryQuadraticModel`."""
        labels = [*_dimod_labels(self.variables), *self.added]
        quadratic = (self.rows, self.columns, self.couplings)
        return import_dimod("to_dimod").BinaryQuadraticModel.from_numpy_vectors(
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
                "goal": self.goal,
                "variables": labels[: len(self.variables)],
                "products": {unit: plain(factors) for unit, factors in self.products.items()},
                "gates": {unit: plain(gate) for unit, gate in self.gates.items()},
            },
        }


def quadratize(
    terms: LabelledTerms,
    vartype: object = None,
    *,
    goal: GoalName | None = None,
    tolerance: float | None = None,
    reduction: str | None = None,
) -> Qubo:
    """A pairwise energy for the energy `terms`, built for the `goal`: "minimum", "law" or "small".

    `terms` maps tuples of labels to coefficients, or is a `dimod.BinaryPolynomial`, which brings its own
    `vartype`. The default is otherwise "BINARY". The keywords are those of `duac boltzmann`. The default goal
    is "minimum", or "small" if a `tolerance` or a `reduction` is given.
    """
    options = BoltzmannOptions(goal=goal, tolerance=tolerance, reduction=reduction)
    polynomial, labels = polynomial_of(terms, vartype_of(terms, vartype), -1)
    return Qubo(polynomial, labels, chosen_goal(options, "minimum" if tolerance is None else "small"))


def import_dimod(user: str) -> Any:
    try:
        import dimod
    except ImportError as error:
        raise DuacError(f"{user} needs dimod; run: pip install dimod") from error
    return dimod


def _dimod_labels(labels: list[Hashable]) -> list[Hashable]:
    """dimod's samplers fail to sort a NumPy integer beside a tuple, and an int is the same key."""
    return [int(label) if isinstance(label, np.integer) else label for label in labels]


def _fresh_labels(count: int, taken: list[Hashable]) -> list[str]:
    stems = {label.rstrip("0123456789") for label in taken if isinstance(label, str)}
    stem = "aux"
    while stem in stems:
        stem = "_" + stem
    return [f"{stem}{i}" for i in range(count)]
