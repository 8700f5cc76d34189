"""Collects the nodes and constants of an ONNX graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Port
from duacompiler.ir_schemas.traversal import Names
from duacompiler.runtime.protos import make_node, onnx_type, to_value_info

# A value's name, or a constant. Python's integers and lists of them stand for int64.
Operand = str | Array | np.generic | int | Sequence[int]


class Builder:
    """One graph. Its subgraphs share its names, and keep their constants in it."""

    def __init__(self, names: Names, parent: "Builder | None" = None) -> None:
        self.names = names
        self.root: Builder = parent.root if parent else self
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = parent.constants if parent else {}
        self._known: dict[object, str] = parent._known if parent else {}
        # By an edge's output: the value that holds its measured gain
        self.gains: dict[str, str] = parent.gains if parent else {}

    def child(self) -> "Builder":
        return Builder(self.names, self)

    def name(self, operand: Operand) -> str:
        """The name of a value. Small constants are stored once per content, large ones once per array."""
        if isinstance(operand, str):
            return operand
        array = (
            np.asarray(operand)
            if isinstance(operand, np.ndarray | np.generic)
            else np.array(operand, np.int64)
        )
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= 256 else id(array)
        if key not in self._known:
            self._known[key] = self.names("duac_constant")
            self.constants[self._known[key]] = array
        return self._known[key]

    def add(
        self,
        op: str,
        operands: Sequence[Operand],
        outputs: Sequence[str],
        attributes: Mapping[str, object],
        domain: str = "",
    ) -> onnx.NodeProto:
        self.nodes.append(make_node(op, [self.name(x) for x in operands], outputs, attributes, domain))
        return self.nodes[-1]

    def __call__(self, op: str, *operands: Operand, **attributes: Any) -> str:
        """Adds a node with one output, and returns that output's name."""
        output = self.names(f"duac_{op}")
        self.add(op, operands, [output], attributes)
        return output

    def cast(self, value: Operand, dtype: DTypeLike) -> str:
        return self("Cast", value, to=onnx_type(dtype))

    def reshape(self, value: Operand, *shape: int) -> str:
        return self("Reshape", value, shape)

    def total(self, value: Operand) -> str:
        """The sum of all elements. Rows are summed first, since one long float32 sum drifts."""
        return self("ReduceSum", self("ReduceSum", value, [-1], keepdims=0), keepdims=0)

    def graph(self, name: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.GraphProto:
        return helper.make_graph(
            self.nodes, name, [*map(to_value_info, inputs)], [*map(to_value_info, outputs)]
        )
