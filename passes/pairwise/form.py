"""A polynomial as layers of gates under a quadratic form."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.polynomial import Vartype


class GateLayer(NamedTuple):
    """`u[units[g]] = relu(Σ_j weights[j, g] · u[sources[j, g]] + bias[g])`."""

    units: Array
    sources: Array
    weights: Array
    bias: Array


@dataclass(frozen=True)
class PairwiseForm:
    """`H = offset + linear·u + Σ couplings · u[rows] · u[columns]`, over units `u` that are 0 or 1.

    The variables are the first units. Added unit `g` is the product `a·b` of the earlier units `operands[g]`.
    Where `helpers[g]` names a unit `w = a·b` instead of -1, it is their parity `1 − a − b + 2w`: the bit of
    the product of two spins. Where `negated[g]` flags an operand of a product, the gate reads 1 minus it.
    `couplings` has one value per pair, or is a matrix [rows, columns].
    """

    method: str
    vartype: Vartype
    operands: Array
    helpers: Array
    offset: float
    linear: Array
    rows: Array
    columns: Array
    couplings: Array
    negated: Array

    @property
    def added_units(self) -> int:
        return len(self.operands)

    @property
    def variables(self) -> int:
        return len(self.linear) - self.added_units

    @cached_property
    def layers(self) -> list[GateLayer]:
        """Each added unit, in the first layer that has all it reads."""
        parity = self.helpers >= 0
        sources = np.vstack([self.operands.T, np.where(parity, self.helpers, self.operands[:, 0])])
        weights = np.where(parity, [[-1], [-1], [2]], [[1], [1], [0]]).astype(np.int8)
        weights[:2][self.negated.T] = -1
        bias = np.where(parity, 1, self.negated.sum(axis=1) - 1).astype(np.int8)
        done = np.arange(len(self.linear)) < self.variables
        waiting, layers = np.arange(self.added_units), []
        while waiting.size:
            ready = done[sources[:, waiting]].all(axis=0)
            gates, waiting = waiting[ready], waiting[~ready]
            units, width = self.variables + gates, 2 + parity[gates].any()
            layers.append(GateLayer(units, sources[:width, gates], weights[:width, gates], bias[gates]))
            done[units] = True
        return layers

    def pairs(self) -> tuple[Array, Array, Array]:
        """Rows, columns and couplings, with one entry for each connection."""
        if self.couplings.ndim == 1:
            return self.rows, self.columns, self.couplings
        rows, columns = self.couplings.nonzero()
        return self.rows[rows], self.columns[columns], self.couplings[rows, columns]

    def units(self, x: Array) -> Array:
        """All units [batch, units] for states `x` [batch, variables]."""
        u = np.empty((len(self.linear), len(x)), np.int8)
        u[: self.variables] = np.asarray(x).T > 0
        for layer in self.layers:
            drive = (layer.weights[..., None] * u[layer.sources]).sum(axis=0, dtype=np.int8)
            u[layer.units] = np.maximum(drive + layer.bias[:, None], 0)
        return u.T

    def evaluate(self, x: Array) -> Array:
        """`H` of each row of `x`, with the added units computed from it."""
        u = self.units(x).T
        left, right = u[self.rows], u[self.columns]
        if self.couplings.ndim == 1:
            quadratic = self.couplings @ (left * right)
        else:
            quadratic = (self.couplings @ right * left).sum(axis=0)
        return np.asarray(self.offset + self.linear @ u + quadratic)
