"""Any edge's weight as matrices from inputs to outputs, which is how a grid or a crossbar holds it."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from duacompiler.ir_schemas.base import Array

if TYPE_CHECKING:
    from duacompiler.ir_schemas.network import Edge


@dataclass(frozen=True)
class Matrices:
    """A weight, reshaped to `split` and with its axes in `order`, reads as `shape`: groups, inputs, outputs.

    A convolution's inputs are its channels and kernel positions. A transposed one turns each input into a
    patch, so the kernel positions are among its outputs. The recurrent weights of each direction are a group.
    """

    weight: tuple[int, ...]
    split: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, edge: "Edge") -> "Matrices":
        weight, units = edge.weight.shape, edge.unit_axes
        if edge.is_conv:
            split = (edge.groups, weight[0] // edge.groups, math.prod(weight[1:]))
            order = (0, 2, 1) if edge.map == "conv" else (0, 1, 2)
            return cls(weight, split, order, (split[0], split[order[1]], split[order[2]]))
        groups, inputs = (units[:1], units[1:]) if len(units) > 1 and edge.op in _RECURRENT else ((), units)
        outputs = tuple(axis for axis in range(len(weight)) if axis not in units)
        g, i, o = (math.prod(weight[axis] for axis in axes) for axes in (groups, inputs, outputs))
        return cls(weight, weight, (*groups, *inputs, *outputs), (g, i, o))

    @property
    def turned(self) -> tuple[int, ...]:
        """The shape between the transposition and the matrices."""
        return tuple(self.split[axis] for axis in self.order)

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]

    def view(self, values: Array) -> Array:
        """Values that broadcast to the weight, as [groups, inputs, outputs]."""
        return (
            np.broadcast_to(values, self.weight).reshape(self.split).transpose(self.order).reshape(self.shape)
        )

    def back(self, values: Array) -> Array:
        """Values that broadcast to [groups, inputs, outputs], in the weight's shape."""
        return (
            np.broadcast_to(values, self.shape)
            .reshape(self.turned)
            .transpose(self.inverse)
            .reshape(self.weight)
        )


_RECURRENT = ("LSTM", "GRU", "RNN")
