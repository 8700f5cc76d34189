"""A quadratic energy in numbered units, and how one is put together."""

from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Vartype


@dataclass(frozen=True)
class Energy:
    """`E = offset + linear·v + Σ couplings · v[rows] · v[columns]`, with each pair once."""

    vartype: Vartype
    offset: float
    linear: Array
    rows: Array
    columns: Array
    couplings: Array

    def fields(self, v: Array) -> Array:
        """The slope of `E` in each unit, at the state `v`."""
        size = len(self.linear)
        pulls = np.bincount(self.rows, self.couplings * v[self.columns], size)
        return np.asarray(
            self.linear + pulls + np.bincount(self.columns, self.couplings * v[self.rows], size)
        )

    def over(self, vartype: Vartype) -> "Energy":
        """The same energy in bits, or in spins `s = 2x − 1`."""
        if vartype == self.vartype:
            return self
        scale, shift = (0.5, 0.5) if vartype == "SPIN" else (2.0, -1.0)
        offset = self.offset + shift * self.linear.sum() + shift**2 * self.couplings.sum()
        linear = scale * self.fields(np.full(len(self.linear), shift))
        return Energy(vartype, float(offset), linear, self.rows, self.columns, scale**2 * self.couplings)


def sums(places: Array, weights: Array) -> Array:
    """The total weight in each place, and 0 where only rounding is left of weights that cancel.

    An annealer sets its schedule by the smallest coefficient, so such a rest would waste most of its sweeps.
    """
    totals = np.bincount(places, weights)
    return np.where(np.abs(totals) > 2.0**-50 * np.bincount(places, np.abs(weights)), totals, 0.0)


class EnergySum:
    """Adds up terms in the units of one vartype. Units and weights are arrays that broadcast together.

    A factor that is `negated` is `1 − x` for a bit, and `−s` for a spin.
    """

    def __init__(self, vartype: Vartype, units: int) -> None:
        self.vartype, self.units, self.offset = vartype, units, 0.0
        none = np.zeros(0, np.int64)
        self._linear, self._pairs = [(none, np.zeros(0))], [(none, none, np.zeros(0))]

    def new_units(self, count: int) -> Array:
        self.units += count
        return np.arange(self.units - count, self.units)

    def add_linear(self, units: Array, weights: Array, negated: Array | None = None) -> None:
        units, weights = np.broadcast_arrays(units, weights)
        if negated is not None and negated.any():
            if self.vartype == "BINARY":
                self.offset += float((weights * negated).sum())
            weights = np.where(negated, -weights, weights)
        self._linear.append((units.ravel(), weights.ravel()))

    def add_pairs(
        self,
        a: Array,
        b: Array,
        weights: Array,
        a_negated: Array | None = None,
        b_negated: Array | None = None,
    ) -> None:
        """`a` and `b` must differ in every place."""
        a, b, weights = np.broadcast_arrays(a, b, weights)
        for negated, other, other_negated in ((a_negated, b, b_negated), (b_negated, a, None)):
            if negated is not None and negated.any():
                if self.vartype == "BINARY":
                    self.add_linear(other, weights * negated, other_negated)
                weights = np.where(negated, -weights, weights)
        self._pairs.append((a.ravel(), b.ravel(), weights.ravel()))

    def add(self, energy: Energy) -> None:
        """Adds an energy in the first units, of either vartype."""
        energy = energy.over(self.vartype)
        self.units, self.offset = max(self.units, len(energy.linear)), self.offset + energy.offset
        self.add_linear(np.arange(len(energy.linear)), energy.linear)
        self.add_pairs(energy.rows, energy.columns, energy.couplings)

    def total(self) -> Energy:
        units, weights = map(np.concatenate, zip(*self._linear, strict=True))
        linear = np.bincount(units, weights, self.units).astype(np.float64)
        a, b, weights = map(np.concatenate, zip(*self._pairs, strict=True))
        bits = self.units.bit_length()
        keys, places = np.unique(np.minimum(a, b) << bits | np.maximum(a, b), return_inverse=True)
        couplings = sums(places, weights)
        keys, couplings = keys[couplings != 0], couplings[couplings != 0]
        return Energy(self.vartype, self.offset, linear, keys >> bits, keys & ((1 << bits) - 1), couplings)
