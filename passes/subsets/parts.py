"""The structure that saves terms in a subset expansion: affine blocks, sums of parts, and constant terms."""

from functools import cached_property
from itertools import chain

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.dataflow import downstream, sources
from duacompiler.ir_schemas.filters import Law
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model, Network
from duacompiler.ir_schemas.operators import is_affine, operator_of
from duacompiler.ir_schemas.traversal import droppable_edges, reads
from duacompiler.passes.chains import is_activation, readers

MAX_FLAGS = 2**28  # Terms times blocks


class Blocks:
    """All filter blocks of a network, numbered one identity after another. A set of them is a row of flags.

    The network reads its inputs, and the constants, from around it.
    """

    def __init__(self, network: Network, constants: dict[str, Array]) -> None:
        self.model = Model(network=network, constants=constants)
        self.edges = droppable_edges(self.model)
        self.filters = {edge.filter_blocks.identity: edge.filter_blocks for edge in self.edges}
        ends = np.cumsum([filters.blocks for filters in self.filters.values()]).tolist()
        self.spans = {
            name: slice(end - f.blocks, end)
            for (name, f), end in zip(self.filters.items(), ends, strict=True)
        }
        self.total: int = ends[-1]
        self.keep = np.concatenate(
            [np.broadcast_to(f.law.mean, f.shape).ravel() for f in self.filters.values()]
        )
        self.producers = {name: node for node in network.nodes for name in node.outputs}
        read = {*(port.name for port in network.outputs), *chain.from_iterable(map(sources, network.nodes))}
        self.inputs = [name for name in read if name not in self.producers and name not in constants]
        self.top = [edge for edge in self.edges if edge.outputs[0] in self.producers]

    def numbers(self, edge: Edge) -> Array:
        """The block of each weight of an edge."""
        span = self.spans[edge.filter_blocks.identity]
        return np.broadcast_to(
            edge.filter_blocks.spread(np.arange(span.start, span.stop).reshape(edge.filter_blocks.shape)),
            edge.grid,
        )

    def flags(self, *numbers: Array) -> Array:
        flags = np.zeros(self.total, bool)
        for some in numbers:
            flags[some] = True
        return flags

    def masks(self, terms: Array) -> dict[str, Array]:
        return {identity: terms[:, span] for identity, span in self.spans.items()}

    def laws(self, chosen: Array) -> list[tuple[Law, Array]]:
        return [(f.law, np.flatnonzero(chosen[self.spans[identity]])) for identity, f in self.filters.items()]

    def nonzero(self) -> Array:
        return self.flags(*(self.numbers(edge)[edge.weight != 0] for edge in self.edges))

    def _is_affine(self, values: list[str]) -> bool:
        """Whether the outputs are jointly affine in `values`."""
        changing = downstream(self.model.network, values)

        def keeps_affine(node: AnyNode) -> bool:
            if isinstance(node, Layer) and not node.graphs:
                return is_affine(node, changing)
            return changing.isdisjoint(reads(node)) or (isinstance(node, Edge) and node.map != "embedding")

        return all(map(keeps_affine, self.model.network.nodes))

    @cached_property
    def affine_edges(self) -> list[Edge]:
        """The edges in each of whose blocks the network is affine, with filters independent of all others."""
        identities = [edge.filter_blocks.identity for edge in self.edges]
        return [
            edge
            for edge in self.top
            if edge.filter_blocks.law.independent
            and identities.count(edge.filter_blocks.identity) == 1
            and self._is_affine([edge.outputs[0]])
        ]

    def is_constant(self, terms: Array) -> Array:
        """Which terms cut every path from the inputs to the outputs."""
        alive = np.array([terms[:, np.unique(self.numbers(edge))].any(axis=1) for edge in self.top], bool)
        patterns, which = np.unique(alive.reshape(len(self.top), len(terms)).T, axis=0, return_inverse=True)
        cuts = ([edge for edge, on in zip(self.top, pattern, strict=True) if not on] for pattern in patterns)
        return np.array([not self._reaches_outputs(self.inputs, cut) for cut in cuts])[which.ravel()]

    def _reaches_outputs(self, values: list[str], cut: list[Edge]) -> bool:
        network = self.model.network
        reached = downstream(network, values, {edge.name for edge in cut})
        return any(port.name in reached for port in network.outputs)

    def parts(self) -> list[Array] | None:
        """Sets of blocks with `Ψ = Ψ_∅ + Σ_part (Ψ_part − Ψ_∅)`, where the network is such a sum."""
        network = self.model.network
        later = {edge.name: downstream(network, edge.outputs) - {*edge.outputs} for edge in self.top}
        heads = [e for e in self.top if not any(other.outputs[0] in later[e.name] for other in self.top)]
        others = [edge.outputs[0] for edge in self.top if not any(edge is head for head in heads)]
        if len(self.top) < len(self.edges) or self._reaches_outputs(others, heads):
            return None
        if not self._is_affine([self._after_activations(head) for head in heads]):
            return None
        parts = [part for head in heads for part in self._parts_of(head, later)]
        if len(parts) * self.total > MAX_FLAGS:
            return None
        own = [self.flags(head_blocks) for head_blocks, *_ in parts]
        whole = [self.flags(*part) for part in parts]
        owners = np.sum(own, axis=0)
        # A part must switch on no weight of another part's head.
        if owners.max() > 1 or any(np.any(w & ~o & (owners > 0)) for w, o in zip(whole, own, strict=True)):
            return None
        return whole

    def _after_activations(self, edge: Edge) -> str:
        users, value = readers(self.model), edge.outputs[0]
        while len(users[value]) == 1 and (node := users[value][0]) and is_activation(node, self.model):
            value = node.outputs[0]
        return value

    def _parts_of(self, head: Edge, later: dict[str, set[str]]) -> list[list[Array]]:
        """For each part, the blocks of the head and then those of the edges below it."""
        below = [edge for edge in self.top if head.outputs[0] in later[edge.name]]
        numbers, rest = self.numbers(head), [self.numbers(edge) for edge in below]
        if not self._is_affine([head.outputs[0]]):
            rows = self._rows(head)
            return [[numbers, *rest]] if rows is None else [[row, *rest] for row in rows]
        feeder = self._feeder(head)
        if feeder is None or (rows := self._rows(feeder)) is None:
            return [[numbers, *rest]]
        rest = [self.numbers(edge) for edge in below if edge is not feeder]
        units = np.broadcast_to(head.input_units() // (head.units_in // feeder.units_out), head.weight.shape)
        return [[numbers[units == unit], row, *rest] for unit, row in enumerate(rows)]

    def _rows(self, edge: Edge) -> Array | None:
        """The blocks of each output unit."""
        if edge.is_matrix:
            return self.numbers(edge) if edge.transposed else self.numbers(edge).T
        return self.numbers(edge) if edge.map == "conv" else None

    def _feeder(self, head: Edge) -> Edge | None:
        """The edge whose output units each reach the head alone, as its input units or runs of them."""
        node, pooled, flattened = self.producers.get("".join(head.inputs)), False, False
        while isinstance(node, Layer):
            if node.op == "Flatten" and node.attributes.get("axis", 1) == 1 and not (pooled or flattened):
                flattened = True
            elif operator_of(node).role == "pool" and len(node.outputs) == 1:
                pooled = True
            elif not is_activation(node, self.model):
                return None
            node = self.producers.get(node.inputs[0])
        if not isinstance(node, Edge) or not node.droppable:
            return None
        if node.map == "conv":
            return node if (head.is_matrix if flattened else head.is_conv) else None
        return node if node.is_matrix and head.is_matrix and not (pooled or flattened) else None
