"""The gradient by each filter block of an edge: `A − μ·S` for a centering offset μ of its input unit."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import block_sums, block_units, is_custom, per_weight
from duacompiler.ir_schemas.network import Edge
from duacompiler.sizing.gradients.backward import EdgeGradient


class BlockGradients(Protocol):
    """Gradients for some probes and examples. Under dropconnect they still lack the factor `w`."""

    def moments(self, weights: Array) -> list[Array]:
        """Σ A², and for an edge that can be centered Σ A·S and Σ S², weighted by probe and example."""

    def variances(self, center: Array | None, factors: Array) -> Array:
        """`Σ_blocks factors · (A − μ·S)²`, by probe and example."""


@dataclass(frozen=True)
class _Factored:
    """A matrix that meets each example once: A is the outer product of `x` and `g`, and is never formed."""

    x: Array
    g: Array
    transposed: bool

    def moments(self, weights: Array) -> list[Array]:
        squares = np.einsum("kn,kno,kno->no", weights, self.g, self.g)
        sums = [(self.x**2).T @ squares, self.x.T @ squares, squares.sum(axis=0, keepdims=True)]
        return [total.T for total in sums] if self.transposed else sums

    def variances(self, center: Array | None, factors: Array) -> Array:
        x = self.x if center is None else self.x - center
        by_output = x**2 @ (factors.T if self.transposed else factors)
        return np.asarray(np.einsum("no,kno,kno->kn", by_output, self.g, self.g))


@dataclass(frozen=True)
class _Stored:
    a: Array
    s: Array | None
    units: Array

    def moments(self, weights: Array) -> list[Array]:
        pairs = [(self.a, self.a)] + ([] if self.s is None else [(self.a, self.s), (self.s, self.s)])
        if np.all(weights == 1):
            return [np.einsum("kn...,kn...->...", *pair) for pair in pairs]
        return [np.einsum("kn,kn...,kn...->...", weights, *pair) for pair in pairs]

    def variances(self, center: Array | None, factors: Array) -> Array:
        gradient = self.a if center is None or self.s is None else self.a - center[self.units] * self.s
        return np.asarray(np.square(gradient).reshape(*self.a.shape[:2], -1) @ factors.ravel())


def is_factored(edge: Edge, x_size: int) -> bool:
    return edge.is_matrix and per_weight(edge) and x_size == edge.units_in


def block_gradients(found: EdgeGradient) -> BlockGradients:
    edge, x, g = found.edge, found.x, found.g
    units, lead = block_units(edge), g.shape[:2]
    if is_factored(edge, x[0].size):
        return _Factored(x.reshape(len(x), -1), g.reshape(*lead, -1), edge.transposed)
    if is_custom(edge) or not (edge.is_matrix or edge.is_conv):
        a = found.at_weight(x)
        return _Stored(a if per_weight(edge) else block_sums(edge, a * edge.weight), None, units)
    unit_axis = x.ndim - 1 if edge.is_matrix else 2
    if per_weight(edge):
        ones = [edge.groups if axis == unit_axis else size for axis, size in enumerate(x.shape)]
        one_map = edge.map != "conv-transpose"  # Then all channels of a group have the same S.
        return _Stored(
            found.at_weight(x), found.at_weight(np.ones(ones if one_map else x.shape, np.float32)), units
        )
    # A unit's filter multiplies its input, so its gradient is that of the input, times the input.
    at_input = found.at_input
    others = tuple(axis + 1 for axis in range(1, x.ndim) if axis != unit_axis)
    a, s = (
        terms.sum(axis=others).reshape(*lead, *edge.filter_blocks.shape) for terms in (at_input * x, at_input)
    )
    return _Stored(a, s, units)
