"""Gradients of a model's outputs at each of its edges, example by example, on any graph."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.dataflow import downstream, sources
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.traversal import holds_filters, reads
from duacompiler.sizing.gradients.derivatives import Step, layer_gradient, product_gradient
from duacompiler.sizing.windows import edge_windows

_HALF_FLOATS = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)  # Quicker than a cast


@dataclass(frozen=True)
class EdgeGradient:
    """An edge with its input `x` and the gradient `g` at its output. `exact` is false if `g` is a guess."""

    edge: Edge
    x: Array
    g: Array
    exact: bool

    def _weight(self) -> Array:
        weight = as_float32(self.edge.weight)
        return weight.T if self.edge.transposed else weight

    def _maps(self, values: Array) -> Array:
        """Values or gradients as one batch of feature maps."""
        maps = values.shape[1 - self.edge.weight.ndim :]
        return np.broadcast_to(values, (*self.g.shape[:3], *maps)).reshape(-1, *maps)

    @cached_property
    def at_input(self) -> Array:
        edge, weight = self.edge, self._weight()
        if edge.is_conv:
            windows = edge_windows(edge, self.x.shape, self.g.shape)
            move = windows.scatter if edge.map == "conv" else windows.gather
            return move(self._maps(self.g), weight).reshape(len(self.g), *self.x.shape)
        if edge.map == "dense":
            return product_gradient(self.g, self.x, weight[None], 0)
        return product_gradient(self.g, weight[None], self.x, 1)

    def at_weight(self, x: Array) -> Array:
        """The gradient by the weight, [probes, examples, *weight], had the input been `x`.

        An `x` with one channel, or one feature, gives a result that broadcasts to that shape.
        """
        edge, g = self.edge, self.g
        if edge.is_conv:
            windows = edge_windows(edge, x.shape, g.shape)
            pair = self._maps(g), self._maps(x)
            sums = windows.correlate(*(pair if edge.map == "conv" else pair[::-1]))
            sums = sums.reshape(*g.shape[:3], *sums.shape[1:])
            return sums[:, :, 0] if g.shape[2] == 1 else np.asarray(sums.sum(axis=2))
        if edge.map == "embedding":
            result = np.zeros((*g.shape[:2], *edge.weight.shape), np.float32)
            for probe, example in np.ndindex(g.shape[:2]):
                np.add.at(result[probe, example], x[example], g[probe, example])
            return result
        weight = self._weight()[None]
        if edge.map == "left":
            result = product_gradient(g, weight, x, 0)
        else:
            result = product_gradient(g, x, weight[:, : x.shape[-1]] if edge.is_matrix else weight, 1)
        return result.swapaxes(-1, -2) if edge.transposed else result


class Backward:
    """Where an operator has no rule, noise of the same size stands in for the gradient at its operands."""

    def __init__(self, model: Model, to_inputs: bool = False) -> None:
        self.model = model
        nodes = model.network.nodes
        starts = [name for node in filter(holds_filters, nodes) for name in node.outputs]
        self._inputs = [port.name for port in model.fed_inputs if to_inputs]
        self._noisy = downstream(model.network, starts + self._inputs)
        self._nodes = [node for node in nodes if not self._noisy.isdisjoint(node.outputs)]
        computed = {
            name
            for node in nodes
            if not (isinstance(node, Edge) and node.map == "operand")
            for name in node.outputs
        }
        used = {name for node in self._nodes for name in (*node.inputs, *node.outputs)}
        self.needs = sorted((computed & used) - {""})

    def at_inputs(
        self, values: Mapping[str, Array], seeds: dict[str, Array], rng: np.random.Generator
    ) -> dict[str, Array]:
        deque(self.run(values, seeds, rng), maxlen=0)
        return {name: seeds[name] for name in self._inputs if name in seeds}

    def run(
        self, values: Mapping[str, Array], gradients: dict[str, Array], rng: np.random.Generator
    ) -> Iterator[EdgeGradient]:
        """Yields the edges that can drop, last first. `values` holds the inputs and `needs`.

        `gradients` starts with those at the outputs, and is worked on in place.
        """
        guessed: set[str] = set()

        def add(name: str, gradient: Array, exact: bool) -> None:
            gradients[name] = gradients[name] + gradient if name in gradients else gradient
            if not exact:
                guessed.add(name)

        for node in reversed(self._nodes):
            for position, output in enumerate(node.outputs):
                if (g := gradients.pop(output, None)) is None:
                    continue
                exact = output not in guessed
                if isinstance(node, Edge):
                    if node.inputs:
                        found = EdgeGradient(node, values[node.inputs[0]], g, exact)
                        if node.droppable:
                            yield found
                        if node.inputs[0] in self._noisy and node.map != "embedding":
                            add(node.inputs[0], found.at_input, exact)
                    continue
                for name, gradient in self._through(node, position, g, values):
                    if gradient is None:
                        shape = (len(g), *values[name].shape)
                        size = np.sqrt(
                            np.sum(g.reshape(*shape[:2], -1) ** 2, axis=2) / max(1, values[name][0].size)
                        )
                        noise = rng.standard_normal(shape, np.float32)
                        add(name, noise * size.reshape(*shape[:2], *[1] * (len(shape) - 2)), False)
                    else:
                        add(name, gradient, exact)

    def _through(
        self, layer: AnyNode, position: int, g: Array, values: Mapping[str, Array]
    ) -> Iterator[tuple[str, Array | None]]:
        assert isinstance(layer, Layer)
        constants = self.model.constants
        operands = [
            as_float32(constants[name][None]) if name in constants else values.get(name)
            for name in layer.inputs
        ]
        step = Step(layer, operands, position, values[layer.outputs[position]], g, self.model.opsets)
        data = set(sources(layer))
        for slot, name in enumerate(dict.fromkeys(reads(layer)) if layer.graphs else layer.inputs):
            if name in data and name in self._noisy and name in values and values[name].dtype.kind in "fiu":
                yield name, layer_gradient(step, slot)


def as_float32(value: Array) -> Array:
    if value.dtype == np.float16:
        return _HALF_FLOATS.take(value.view(np.uint16))
    return value.astype(np.float32, copy=False) if value.dtype.kind == "f" else value
