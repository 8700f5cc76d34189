"""Replaces nodes of an ONNX graph, and of its subgraphs, by rules."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.onnx_file import all_nodes
from duacompiler.runtime.protos import to_array, to_tensor

Rule = Callable[[onnx.NodeProto, "Editor"], None]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Editor:
    """A rule adds the nodes that replace one; the last takes over its outputs. It may add none."""

    def __init__(self, graph: onnx.GraphProto, rules: Mapping[tuple[str, str], Rule]) -> None:
        self._graph, self._rules = graph, rules
        self._names = Names(name for node in all_nodes(graph.node) for name in (*node.input, *node.output))
        self._types: ChainMap[str, onnx.TypeProto.Tensor] = ChainMap()
        self._stored: ChainMap[str, onnx.TensorProto] = ChainMap()
        self._added: list[onnx.NodeProto] = []
        self._stem = ""

    def apply(self) -> bool:
        """Whether any node was replaced."""
        return self._edit(self._graph)

    def _edit(self, graph: onnx.GraphProto) -> bool:
        stored = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {
            node.output[0]: attribute.t
            for node in graph.node
            for attribute in node.attribute
            if node.op_type == "Constant" and attribute.name == "value"
        }
        types = {k: helper.make_tensor_type_proto(t.data_type, t.dims).tensor_type for k, t in stored.items()}
        types |= {v.name: v.type.tensor_type for v in (*graph.output, *graph.value_info, *graph.input)}
        for value in graph.input:  # What is stored for an input is only its default.
            stored.pop(value.name, None)
        self._types, self._stored = self._types.new_child(types), self._stored.new_child(stored)
        nodes, changed = [], False
        for node in graph.node:
            changed |= sum(self._edit(a.g) for a in node.attribute if a.type == a.GRAPH) > 0
            self._added = []
            if rule := self._rules.get((node.domain, node.op_type)):
                self._stem = node.output[0]
                rule(node, self)
            if self._added:
                self._added[-1].output[:], changed = node.output, True
            nodes += self._added or [node]
        self._types, self._stored = self._types.parents, self._stored.parents
        if changed:
            graph.ClearField("node")
            graph.node.extend(nodes)
        return changed

    def add(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        output = self._names(f"{self._stem}/{op}")
        self._added.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def constant(self, value: Array) -> str:
        return self.add("Constant", value=to_tensor(value))

    def like(self, number: float | Array, *values: str) -> str:
        """A number in the element type that `values` share."""
        for value in values:
            if value in self._types and (kind := self._types[value].elem_type):
                with np.errstate(over="ignore"):
                    return self.constant(np.array(number).astype(helper.tensor_dtype_to_np_dtype(kind)))
        return self.add("CastLike", self.constant(np.array(number, np.float32)), values[0])

    def rank(self, value: str) -> int | None:
        known = self._types.get(value)
        return len(known.shape.dim) if known and known.HasField("shape") else None

    def stored(self, value: str) -> Array | None:
        return to_array(self._stored[value]) if value in self._stored else None
