"""Finds a source's operators, constants and weights in a compiled file that has no digest of its source.

An export holds each reliable layer as it is, and each edge as unnamed nodes that lead from the edge's input,
its weight and its bias to its output. The comparison walks back from the outputs of both, in step.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.operators import PRODUCTS
from duacompiler.ir_schemas.traversal import walk
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import make_node, to_array, to_port

_IN_ENSEMBLE = "/subsets"  # The subset expansion adds this to the names of the values that it copies.
_HANDS_ON = ("Identity", "Cast")
_ROUNDING = 3e-7  # A centered bias and a widened matrix were computed, and then stored as float32.
Pair = tuple[str, str]  # A value of the export, and the value of the source that it must be


def holds_network(compiled: OnnxFile, spellings: Sequence[Model]) -> bool:
    """Each node may be in any of the source's spellings, since a file need not filter all that we do now."""
    network, proto = spellings[0].network, compiled.proto
    fed = {port for port in network.inputs if port.name not in spellings[0].constants}
    return (
        fed <= set(map(to_port, proto.graph.input))
        and network.outputs == tuple(map(to_port, proto.graph.output))
        and spellings[0].opsets == {entry.domain: entry.version for entry in proto.opset_import}
        and _Export(compiled, spellings).computes([(port.name, port.name) for port in network.outputs])
    )


def _equal(a: Array | None, b: Array) -> bool:
    if a is None or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return np.array_equal(a, b, equal_nan=a.dtype.kind in "fV")


def _attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: attribute for attribute in node.attribute if attribute.type != attribute.GRAPH}


def _has_attributes(node: Any, expected: Layer | Edge) -> bool:
    return _attributes(node) == _attributes(make_node(expected.op, [], [], expected.attributes))


class _Export:
    def __init__(self, file: OnnxFile, spellings: Sequence[Model]) -> None:
        graph = file.proto.graph
        self.constants = {tensor.name: to_array(tensor) for tensor in graph.initializer} | file.arrays
        self.producers = {name: node for node in all_nodes(graph.node) for name in node.output if name}
        self.known: dict[str, Array] = {}
        self.makers: defaultdict[str, list[AnyNode]] = defaultdict(list)
        for model in spellings:
            self.known = model.constants | self.known
            for node in walk(model.network):
                for name in node.outputs:
                    self.makers[name].append(node)

    def computes(self, pairs: list[Pair]) -> bool:
        seen = set(pairs)
        for found, name in pairs:
            if (operands := self._operands(found, name)) is None:
                return False
            pairs.extend(set(operands) - seen)
            seen.update(operands)
        return True

    def _operands(self, found: str, name: str) -> list[Pair] | None:
        """The pairs that remain to be compared, or None if the two values differ."""
        if found in self.constants or not (found and name):
            return [] if self._may_be(found, name) else None
        found = found + _IN_ENSEMBLE if found + _IN_ENSEMBLE in self.producers else found
        if (node := self.producers.get(found)) is None:  # An input, of the model or of a subgraph
            return [] if found.removesuffix(_IN_ENSEMBLE) == name and name not in self.makers else None
        for maker in self.makers.get(name, ()):
            operands = None
            if isinstance(maker, Edge):
                operands = self._as_edge(node, maker)
            elif isinstance(maker, Layer) and maker.outputs.index(name) == list(node.output).index(found):
                operands = self._as_layer(node, maker)
            if operands is not None:
                return operands
        return None

    def _may_be(self, found: str, name: str) -> bool:
        """What can be told of a pair without walking on."""
        handed = [e for e in self.makers.get(name, ()) if isinstance(e, Edge) and e.map == "operand"]
        if found in self.constants:  # A weight that the file leaves reliable is a plain constant in it.
            values = [self.known[name]] if name in self.known else [edge.weight for edge in handed]
            return any(_equal(self.constants[found], value) for value in values)
        if handed:
            last = self.producers.get(found)
            return last is not None and last.op_type in _HANDS_ON and self._as_edge(last, handed[0]) == []
        return bool(found) == bool(name) and (name not in self.known or name in self.makers)

    def _as_layer(self, node: Any, layer: Layer) -> list[Pair] | None:
        graphs = {a.name: a.g for a in node.attribute if a.type == a.GRAPH}
        if (node.op_type, node.domain, graphs.keys()) != (layer.op, layer.domain, layer.graphs.keys()):
            return None
        pairs = list(zip_longest(node.input, layer.inputs, fillvalue=""))
        for key, inner in layer.graphs.items():
            found = [self._returned(value.name) for value in (*graphs[key].input, *graphs[key].output)]
            pairs += zip_longest(found, (port.name for port in (*inner.inputs, *inner.outputs)), fillvalue="")
        fits = node.name and _has_attributes(node, layer) and all(self._may_be(*pair) for pair in pairs)
        return pairs if fits else None

    def _returned(self, name: str) -> str:
        """A subgraph hands on a value from around it through an unnamed Identity."""
        node = self.producers.get(name)
        return str(node.input[0]) if node and node.op_type == "Identity" and not node.name else name

    def _as_edge(self, last: Any, edge: Edge) -> list[Pair] | None:
        ends = {name + suffix for name in edge.inputs for suffix in ("", _IN_ENSEMBLE)}
        nodes = self._nodes_of(last, ends)
        reached = {name for node in nodes for name in node.input if name in ends}
        if len(reached) != len(edge.inputs) or not self._has_edge(edge, nodes, set(reached)):
            return None
        return list(zip(reached, edge.inputs, strict=True))

    def _nodes_of(self, last: Any, ends: set[str]) -> list[Any]:
        """The nodes that compute an edge, last first. There are none if a foreign layer is among them."""
        halves = (f"{last.name}/plus", f"{last.name}/minus")  # Of a precomposed layer
        nodes, seen = [last], set(ends)
        for node in nodes:
            for name in node.input:
                if name in self.producers and name not in seen:
                    nodes.append(self.producers[name])
                    seen.update(nodes[-1].output)
        return nodes if all(not node.name or node.name.startswith(halves) for node in nodes[1:]) else []

    def _has_edge(self, edge: Edge, nodes: list[Any], varying: set[str]) -> bool:
        as_stored = any(_equal(self.constants.get(name), edge.weight) for n in nodes for name in n.input)
        if edge.map not in ("dense", "left") and not edge.is_conv:
            return as_stored
        path = []
        while fresh := [n for n in nodes if n.output[0] not in varying and not varying.isdisjoint(n.input)]:
            path += fresh
            varying.update(node.output[0] for node in fresh)
        products = [node for node in path if node.op_type in PRODUCTS]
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

        found, centers = operands({"Add": 1} | dict.fromkeys(PRODUCTS, 2)), operands({"Sub": 1})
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
