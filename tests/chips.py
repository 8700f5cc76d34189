"""Simulates chips cell by cell, from the source's weights and a crossbar's arrays. It uses none of duacompiler."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

AT_ZERO, WORKS, ON = -1, 0, 1
RELIABLE = {
    "Identity": lambda x: x,
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Flatten": lambda x: x.reshape(len(x), -1),
}


def layer_names(arrays):
    return [key.removesuffix(".cells") for key in arrays if key.endswith(".cells")]


@dataclass(frozen=True)
class Fab:
    at_zero: float = 0
    on: float = 0
    noise: float = 0

    def fault_map(self, arrays, rng):
        chances = {name: rng.random(arrays[f"{name}.cells"].shape) for name in layer_names(arrays)}
        return {
            name: np.where(u < self.at_zero, AT_ZERO, np.where(u > 1 - self.on, ON, WORKS)).astype(np.int8)
            for name, u in chances.items()
        }

    def held(self, cells, states, rng):
        """What the cells really hold."""
        working = cells * (1 + self.noise * rng.standard_normal(cells.shape))
        return np.where(states == WORKS, working, states == ON)


def with_gain(arrays, fault_map):
    """The arrays of a chip that is not repaired: each layer makes up for its share of stuck cells."""
    keys = {f"{name}.column_scale": states for name, states in fault_map.items()}
    return arrays | {key: arrays[key] / np.mean(states == WORKS) for key, states in keys.items()}


def _layer(x, weight, name, arrays, held):
    """[..., groups, inputs] through the source's [groups, inputs, outputs], as the chip computes it."""
    if name not in held:
        return np.einsum("...gi,gio->...go", x, weight)
    groups, inputs, outputs = weight.shape
    rows, columns = arrays[f"{name}.rows"], arrays[f"{name}.columns"]
    cells = held[name].reshape(groups, 2, len(rows), len(columns))
    by_row, by_column = (arrays[f"{name}.{line}_scale"].reshape(groups, -1) for line in ("row", "column"))
    pairs = by_row[:, :, None] * by_column[:, None] * (cells[:, 0] - cells[:, 1])
    built = np.eye(inputs)[rows].T @ pairs @ np.eye(outputs)[columns]
    center = arrays.get(f"{name}.center", np.zeros(groups * inputs)).reshape(groups, inputs)
    return np.einsum("...gi,gio->...go", x - center, built) + np.einsum("gi,gio->go", center, weight)


def _patches(x, kernel, pads):
    """[N, height, width, channels × kernel positions]. A row that lies in the padding reads 0."""
    top, left, bottom, right = pads
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)]), kernel, (2, 3))
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(x), *windows.shape[2:4], -1)


class Source:
    """A chain of dense layers, convolutions with stride 1, and the operators of `RELIABLE`."""

    def __init__(self, model: onnx.ModelProto):
        tensors = {t.name: numpy_helper.to_array(t).astype(float) for t in model.graph.initializer}
        self._steps = [
            (n.op_type, n.name, {a.name: helper.get_attribute_value(a) for a in n.attribute}, *map(tensors.get, n.input[1:]))
            for n in model.graph.node
        ]  # fmt: skip

    def run(self, x, arrays=None, held=()):
        """The output where the cells hold `held`, by layer. The other layers are reliable."""
        for op, name, attributes, *stored in self._steps:
            if op == "Gemm":
                weight = stored[0].T if attributes.get("transB") else stored[0]
                x = _layer(x[:, None], weight[None], name, arrays, held)[:, 0] + sum(stored[1:])
            elif op == "Conv":
                groups, kernel = attributes.get("group", 1), stored[0]
                weight = kernel.reshape(groups, len(kernel) // groups, -1).swapaxes(1, 2)
                patches = _patches(x, kernel.shape[2:], attributes.get("pads", [0] * 4))
                y = _layer(patches.reshape(*patches.shape[:3], groups, -1), weight, name, arrays, held)
                x = (y.reshape(*y.shape[:3], -1) + sum(stored[1:])).transpose(0, 3, 1, 2)
            else:
                x = RELIABLE[op](x)
        return x


@dataclass(frozen=True)
class Chips:
    """`program(arrays, fault_map)` gives the arrays for one tested chip."""

    source: Source
    arrays: dict
    fab: Fab
    program: Callable = with_gain

    def run(self, x, rng, fault_map=None):
        """The output of a new chip, or of one with these faults and new noise."""
        fault_map = fault_map or self.fab.fault_map(self.arrays, rng)
        own = self.program(self.arrays, fault_map)
        held = {name: self.fab.held(own[f"{name}.cells"], states, rng) for name, states in fault_map.items()}
        return self.source.run(x, own, held)

    def mixed_up(self):
        """Chips that are each programmed for the faults of another."""
        rng = np.random.default_rng(99)
        return replace(self, program=lambda arrays, _: self.program(arrays, self.fab.fault_map(arrays, rng)))

    def outputs(self, x, count, seed=0):
        rng = np.random.default_rng(seed)
        return np.array([self.run(x, rng) for _ in range(count)])

    def errors(self, rows, batch, count, seed=0):
        """Each chip's largest error, on a batch of its own."""
        rng, wanted = np.random.default_rng(seed), self.source.run(rows)
        batches = (rng.choice(len(rows), batch, replace=False) for _ in range(count))
        return np.array([np.abs(self.run(rows[b], rng) - wanted[b]).max() for b in batches])

    def losses(self, rows, labels, count, seed=0):
        """The points of accuracy that each chip loses."""
        right = (self.outputs(rows, count, seed).argmax(-1) == labels).sum(axis=1)
        return 100 * ((self.source.run(rows).argmax(-1) == labels).sum() - right) / len(rows)
