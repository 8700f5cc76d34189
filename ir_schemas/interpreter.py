"""A plain NumPy interpreter of the explicit network: the oracle that exports are tested against.

It visits every copy, vertex and term in turn, computes in float64, by each redundancy's NumPy meaning.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import AnyNode, Edge, Ensemble, Layer, Model, Network
from duacompiler.ir_schemas.traversal import edges

# Computes a layer that the interpreter does not know, from the values of its operands.
Evaluator = Callable[[Layer, Sequence[Array | None]], Sequence[Array]]

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Sum": lambda *terms: sum(terms),
}


def interpret(
    model: Model,
    inputs: Mapping[str, Array],
    filters: Mapping[str, Array] | None = None,
    evaluate: Evaluator | None = None,
) -> dict[str, Array]:
    """The outputs for one draw, or in mean mode without `filters`.

    `filters[identity]` is flat, in the order of an explicit export's input: by instance of the ensembles
    around the edge, then by block, then by copy. Filters on input units are `filters[identity + "/inputs"]`.
    """
    run = _Run(filters, evaluate)
    values = {name: _widen(value) for name, value in {**model.constants, **inputs}.items()}
    results = run.instance(model.network, values, {})
    for identity, flat in (filters or {}).items():
        if run.used.get(identity, 0) != flat.size:
            raise DuacError(f"{identity!r} has {run.used.get(identity, 0)} filters, not {flat.size}")
    return {port.name: value for port, value in zip(model.network.outputs, results, strict=True)}


def _widen(value: Array) -> Array:
    return value.astype(np.float64) if value.dtype.kind == "f" else value


def _own_edges(network: Network) -> list[Edge]:
    """The edges whose filters one instance of the network draws: those outside its ensembles."""
    return [
        edge
        for node in network.nodes
        if not isinstance(node, Ensemble)
        for edge in edges(Network(outputs=(), nodes=(node,)))
    ]


class _Run:
    def __init__(self, filters: Mapping[str, Array] | None, evaluate: Evaluator | None) -> None:
        self.filters, self.evaluate = filters, evaluate
        self.used: dict[str, int] = {}
        self.drawn: dict[str, Array] = {}

    def take(self, identity: str, count: int, mean: float) -> Array:
        if self.filters is None:
            return np.array([mean])
        start = self.used.get(identity, 0)
        self.used[identity] = start + count
        return self.filters[identity][start : start + count].astype(np.float64)

    def draw(self, edge: Edge, mask: Array | None) -> Array:
        """The merged filters of each block."""
        blocks = edge.filter_blocks
        counts = blocks.copies.dense(blocks.shape).ravel() * (1 if mask is None else mask)
        if blocks.reliable:
            return (counts > 0).reshape(blocks.shape).astype(np.float64)
        return blocks.redundancy.merge(
            edge, counts, lambda suffix, *more: self.take(blocks.identity + suffix, *more)
        )

    def instance(
        self, network: Network, outer: Mapping[str, Array], masks: Mapping[str, Array]
    ) -> list[Array]:
        firsts = {edge.filters.identity: edge for edge in _own_edges(network) if edge.filters}
        self.drawn |= {identity: self.draw(edge, masks.get(identity)) for identity, edge in firsts.items()}
        return self.network(network, ChainMap({}, dict(outer)))

    def network(self, network: Network, values: MutableMapping[str, Array]) -> list[Array]:
        for node in network.nodes:
            values.update(zip(node.outputs, self.node(node, values), strict=False))
        return [values[port.name] for port in network.outputs]

    def node(self, node: AnyNode, values: MutableMapping[str, Array]) -> Sequence[Array]:
        operands = [values[name] if name else None for name in node.inputs]
        if isinstance(node, Edge):
            return [self.edge(node, values[node.inputs[0]] if node.inputs else np.zeros(()))]
        if isinstance(node, Ensemble):
            return self.ensemble(node, values)
        if not isinstance(node, Layer):
            return [node.evaluate(values[node.inputs[0]])]
        if node.op == "If":
            return self.network(node.graphs["then_branch" if operands[0] else "else_branch"], values)
        if node.op in _FUNCTIONS and not node.domain:
            return [_FUNCTIONS[node.op](*operands)]
        return self.foreign(node, operands)

    def foreign(self, layer: Layer, operands: Sequence[Array | None]) -> list[Array]:
        if self.evaluate is None or layer.graphs:
            raise DuacError(f"the interpreter has no evaluator for {layer.op} ({layer.name!r})")
        return [_widen(value) for value in self.evaluate(layer, operands)]

    def ensemble(self, ensemble: Ensemble, values: Mapping[str, Array]) -> list[Array]:
        totals: list[Any] = [0.0] * len(ensemble.outputs)
        for term, (coefficient, count) in enumerate(zip(ensemble.coefficients, ensemble.counts, strict=True)):
            masks = {identity: mask[term] for identity, mask in ensemble.masks.items()}
            copies = 1 if self.filters is None else count
            for _ in range(copies):
                results = self.instance(ensemble.body, values, masks)
                totals = [t + coefficient / copies * y for t, y in zip(totals, results, strict=True)]
        return totals

    def edge(self, edge: Edge, x: Array) -> Array:
        weight = filtered = _widen(edge.weight)
        if blocks := edge.filters:
            filtered = blocks.redundancy.weights(edge, self.drawn[blocks.identity])
            edge = edge.model_copy(update={"bias": blocks.redundancy.bias(edge, filtered)})
        if edge.wiring is None:
            return self.affine(edge, x, filtered, weight)
        filtered = np.broadcast_to(filtered, edge.grid)
        below = np.split(x, x.shape[-1] // edge.units_in, axis=-1)
        vertices = []
        for vertex in range(edge.wiring.vertices):
            first = vertex * edge.wiring.sources if edge.wiring.tree else 0
            incoming = [
                self.affine(edge, below[first + source], filtered[vertex, source], weight)
                for source in range(edge.wiring.sources)
            ]
            vertices.append(np.mean(incoming, axis=0))
        return np.concatenate(vertices, axis=-1)

    def affine(self, edge: Edge, x: Array, filtered: Array, weight: Array) -> Array:
        per_unit = (-1, *[1] * (weight.ndim - 2))
        if edge.center is None:
            y = self.linear(edge, x, filtered)
        else:
            center = np.broadcast_to(edge.center.reshape(per_unit), x.shape).astype(np.float64)
            y = self.linear(edge, x - center, filtered) + self.linear(edge, center, weight)
        return y if edge.bias is None else np.asarray(y + edge.bias.reshape(per_unit))

    def linear(self, edge: Edge, x: Array, weight: Array) -> Array:
        if edge.is_conv:
            op = "Conv" if edge.map == "conv" else "ConvTranspose"
            layer = Layer(
                name=edge.name, op=op, inputs=("x", "w"), outputs=("y",), attributes=edge.attributes
            )
            return self.foreign(layer, [x, weight])[0]
        if edge.map in ("embedding", "operand"):
            return weight[x] if edge.map == "embedding" else weight
        matrix = weight.T if edge.transposed else weight
        return np.asarray(x @ matrix if edge.map == "dense" else matrix @ x)
