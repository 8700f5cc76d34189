"""Finds a source's operators, constants and weights in a compiled file that has no digest of its source.

An export keeps the names of the source's values. It holds each reliable layer as it is, and each edge as
unnamed nodes that lead from the edge's input, its weight and its bias to its output.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Layer, Model
from duacompiler.ir_schemas.traversal import edges, walk
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import make_node, to_array, to_port

_IN_ENSEMBLE = "/subsets"  # The subset expansion adds this to the names of the values that it copies.
_PRODUCTS = ("Gemm", "MatMul", "Conv", "ConvTranspose")
_ROUNDING = 3e-7  # A centered bias and a widened matrix were computed, and then stored as float32.


def holds_network(compiled: OnnxFile, source: Model) -> bool:
    return _Export(compiled, source).matches()


def _equal(a: Array | None, b: Array) -> bool:
    if a is None or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return np.array_equal(a, b, equal_nan=a.dtype.kind in "fV")


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: attribute for attribute in node.attribute if attribute.type != attribute.GRAPH}


def _has_attributes(node: Any, expected: Layer | Edge) -> bool:
    return _attributes(node) == _attributes(make_node(expected.op, [], [], expected.attributes))


class _Export:
    def __init__(self, file: OnnxFile, source: Model) -> None:
        self.file, self.source, graph = file, source, file.proto.graph
        self.constants = {tensor.name: to_array(tensor) for tensor in graph.initializer} | file.arrays
        self.producers = {name: node for node in all_nodes(graph.node) for name in node.output if name}
        # A weight that was left reliable when the file was written stands in it as a plain constant.
        self.reliable = {
            edge.outputs[0]: edge.weight
            for edge in edges(source.network)
            if edge.map == "operand" and self._producer(edge.outputs) is None
        }

    def matches(self) -> bool:
        network, proto = self.source.network, self.file.proto
        if not (
            set(network.inputs) <= set(map(to_port, proto.graph.input))
            and network.outputs == tuple(map(to_port, proto.graph.output))
            and self.source.opsets == {entry.domain: entry.version for entry in proto.opset_import}
            and all(self._stands_for(port.name, port.name) for port in network.outputs)
        ):
            return False
        return all(
            self._has_edge(node) if isinstance(node, Edge) else isinstance(node, Layer) and self._has(node)
            for node in walk(network)
            if self.reliable.keys().isdisjoint(node.outputs)
        )

    def _producer(self, outputs: Iterable[str]) -> Any:
        name = next(filter(None, outputs))
        return self.producers.get(name + _IN_ENSEMBLE, self.producers.get(name))

    def _stands_for(self, found: str, name: str) -> bool:
        if (value := self.source.constants.get(name, self.reliable.get(name))) is not None:
            return _equal(self.constants.get(found), value)
        return found in (name, name + _IN_ENSEMBLE) and found not in self.constants

    def _all_stand_for(self, found: Iterable[str], names: Iterable[str]) -> bool:
        found, names = list(found), list(names)
        return len(found) == len(names) and all(map(self._stands_for, found, names))

    def _has(self, layer: Layer) -> bool:
        node = self._producer(layer.outputs)
        if node is None or (node.op_type, node.domain) != (layer.op, layer.domain):
            return False
        graphs = {a.name: a.g for a in node.attribute if a.type == a.GRAPH}
        return (
            _has_attributes(node, layer)
            and self._all_stand_for([*node.input, *node.output], layer.inputs + layer.outputs)
            and graphs.keys() == layer.graphs.keys()
            and all(
                self._all_stand_for(
                    [self._returned(value.name) for value in (*graphs[key].input, *graphs[key].output)],
                    [port.name for port in (*inner.inputs, *inner.outputs)],
                )
                for key, inner in layer.graphs.items()
            )
        )

    def _returned(self, name: str) -> str:
        """A subgraph hands on a value from around it through an unnamed Identity."""
        node = self.producers.get(name)
        return str(node.input[0]) if node and node.op_type == "Identity" and not node.name else name

    def _nodes_of(self, edge: Edge) -> list[Any]:
        """The nodes that compute an edge, last first. There are none if a foreign layer is among them."""
        if (last := self._producer(edge.outputs)) is None:
            return []
        halves = (f"{last.name}/plus", f"{last.name}/minus")  # Of a precomposed layer
        nodes, seen = [last], {name + suffix for name in edge.inputs for suffix in ("", _IN_ENSEMBLE)}
        for node in nodes:
            for name in node.input:
                if name in self.producers and name not in seen:
                    nodes.append(self.producers[name])
                    seen.update(nodes[-1].output)
        return nodes if all(not node.name or node.name.startswith(halves) for node in nodes[1:]) else []

    def _has_edge(self, edge: Edge) -> bool:
        nodes = self._nodes_of(edge)
        read = {name for node in nodes for name in node.input}
        as_stored = any(_equal(self.constants.get(name), edge.weight) for name in read)
        varying = {name for name in read if any(self._stands_for(name, x) for x in edge.inputs)}
        if edge.inputs and not varying:
            return False
        if edge.map not in ("dense", "left") and not edge.is_conv:
            return as_stored
        path = []
        while fresh := [n for n in nodes if n.output[0] not in varying and not varying.isdisjoint(n.input)]:
            path += fresh
            varying.update(node.output[0] for node in fresh)
        products = [node for node in path if node.op_type in _PRODUCTS]
        if not products or any((node.input[0] in varying) == (edge.map == "left") for node in products):
            return False
        if not as_stored:
            tiles = _tiles(edge, self.constants.get(products[0].input[1]))
            return bool(tiles) and self._has_bias(edge, path, tiles)
        return all(_is_oriented(edge, node, nodes) for node in products) and self._has_bias(edge, path, 1)

    def _has_bias(self, edge: Edge, path: list[Any], tiles: int) -> bool:
        def operands(slots: dict[str, int]) -> list[Array]:
            names = (name for n in path if n.op_type in slots for name in n.input[slots[n.op_type] :])
            return [self.constants[name] for name in names if name in self.constants]

        found, centers = operands({"Add": 1} | dict.fromkeys(_PRODUCTS, 2)), operands({"Sub": 1})
        expected, slack = edge.bias, np.zeros(1)
        if centers and not edge.has_border:
            center, bias = centers[0].ravel(), None if edge.bias is None else np.abs(edge.bias)
            if center.size != edge.units_in:
                return False
            expected = edge.replace(center=center).centered_bias()
            sizes = edge.replace(weight=np.abs(edge.weight), center=np.abs(center), bias=bias).centered_bias()
            slack = _ROUNDING * sizes
        if expected is None:
            return not found
        expected = np.tile(expected, tiles)
        return [b.shape for b in found] == [expected.shape] and bool(
            np.all(abs(found[0] - expected) <= slack)
        )


def _is_oriented(edge: Edge, product: Any, nodes: list[Any]) -> bool:
    """Whether the product takes the weight the way round, and with the windows, that the edge does."""
    if edge.is_conv:
        return (product.op_type == "Conv") == (edge.map == "conv") and _has_attributes(product, edge)
    if product.op_type == "Gemm":
        return any(attribute.i for attribute in product.attribute) == edge.transposed
    orders = ([i for a in n.attribute for i in a.ints] for n in nodes if n.op_type == "Transpose")
    return (
        product.op_type == "MatMul"
        and any(order in ([], [0, 1, 3, 2]) for order in orders) == edge.transposed
    )


def _tiles(edge: Edge, wide: Array | None) -> int:
    """Layers of copies without filters are one wider matrix. This is their number, or 0 for any other."""
    if wide is None or wide.ndim != 2 or not edge.is_matrix:
        return 0
    matrix = (edge.weight.T if edge.transposed else edge.weight).astype(np.float64)
    (sources, vertices), rest = np.divmod(wide.shape, matrix.shape)
    if rest.any():
        return 0
    same = np.allclose(wide, np.tile(matrix / sources, (sources, vertices)), rtol=_ROUNDING, atol=1e-44)
    return int(vertices) if same else 0
