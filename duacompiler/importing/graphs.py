"""Reads ONNX graphs as networks of plain layers, with one table of constants and unique names."""

from collections import ChainMap
from collections.abc import Iterator
from graphlib import TopologicalSorter
from heapq import heappop, heappush

import numpy as np
import onnx

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Attribute, Layer, Network, Port
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.onnx_file import node_reads
from duacompiler.runtime.protos import to_array, to_port

Scope = ChainMap[str, str]
_LITERAL_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": np.str_}


class GraphReader:
    """After `read`, `constants` holds every stored tensor and `ports` each type that inference found."""

    def __init__(self, arrays: dict[str, Array], interface: set[str]) -> None:
        self.constants: dict[str, Array] = {}
        self.ports: dict[str, Port] = {}
        self._arrays, self._interface = arrays, interface
        self._values, self._nodes = Names(interface), Names()

    def read(self, graph: onnx.GraphProto, outer: Scope | None = None) -> Network:
        top = outer is None
        scope: Scope = ChainMap() if outer is None else outer.new_child()

        def define(name: str) -> str:
            if name and not (top and name in self._interface):
                # Exports keep names that start with "duac_" for themselves.
                scope[name] = self._values("source_" + name if name.startswith("duac_") else name)
            return scope.setdefault(name, name)

        stored = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        stored |= {tensor.values.name: _dense(tensor) for tensor in graph.sparse_initializer}
        stored |= self._arrays if top else {}
        self.constants |= {define(name): array for name, array in stored.items()}
        inputs = [to_port(v).replace(name=define(v.name)) for v in graph.input if v.name not in stored]
        layers = []
        for node in _in_order(graph):
            if node.op_type == "Constant":
                self.constants[define(node.output[0])] = _constant(node.attribute[0])
                continue
            graphs = {a.name: self.read(a.g, scope) for a in node.attribute if a.type == a.GRAPH}
            attributes = {a.name: _attribute(a) for a in node.attribute if a.type != a.GRAPH}
            layers.append(
                Layer(
                    name=self._nodes(node.name or next(filter(None, node.output), node.op_type)),
                    op=node.op_type,
                    domain="" if node.domain == "ai.onnx" else node.domain,
                    inputs=tuple(scope.get(name, name) for name in node.input),
                    outputs=tuple(map(define, node.output)),
                    attributes={k: v for k, v in attributes.items() if not isinstance(v, tuple) or v},
                    graphs=graphs,
                )
            )
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.name in scope and value.type.tensor_type.elem_type:
                self.ports[scope[value.name]] = to_port(value)
        outputs = [to_port(value).replace(name=scope.get(value.name, value.name)) for value in graph.output]
        return Network(
            name=graph.name or "network", inputs=tuple(inputs), outputs=tuple(outputs), nodes=tuple(layers)
        )


def _in_order(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes, each after those it reads. onnxruntime accepts files that list them in any order."""
    producer = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    order: TopologicalSorter[int] = TopologicalSorter()
    for i, node in enumerate(graph.node):
        order.add(i, *{producer.get(name, i) for name in node_reads(node)} - {i})
    order.prepare()
    ready: list[int] = []
    while order.is_active():
        for i in order.get_ready():
            heappush(ready, i)
        order.done(first := heappop(ready))
        yield graph.node[first]


def _attribute(attribute: onnx.AttributeProto) -> Attribute:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return to_array(value)
    items = [
        v.decode() if isinstance(v, bytes) else v for v in (value if isinstance(value, list) else [value])
    ]
    if not all(isinstance(item, int | float | str) for item in items):
        raise DuacError(f"the attribute {attribute.name!r} has a type that duac does not read")
    result: Attribute = tuple(items) if isinstance(value, list) else items[0]
    return result


def _constant(attribute: onnx.AttributeProto) -> Array:
    if attribute.name == "sparse_value":
        return _dense(attribute.sparse_tensor)
    return np.asarray(_attribute(attribute), _LITERAL_TYPES.get(attribute.name.removesuffix("s")))


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense
