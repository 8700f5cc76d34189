"""Which values are known without inputs, and which hold nothing but weights though they are not."""

from collections import ChainMap

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Layer, Model, Network
from duacompiler.ir_schemas.operators import RANDOM_OPERATORS, data_inputs
from duacompiler.ir_schemas.traversal import Names, walk
from duacompiler.runtime.session import evaluate


class Constants:
    """Computes a constant only when it is asked for, so a weight may stand behind any operators."""

    def __init__(self, model: Model) -> None:
        self.stored = dict(model.constants)
        self._values = ChainMap({}, self.stored)
        self.names = Names.of(model)
        self._opsets = model.opsets
        self._producers: dict[str, Layer] = {}
        self._weights = {name for name, value in self.stored.items() if _looks_like_weights(value)}
        for layer in walk(model.network):
            assert isinstance(layer, Layer)
            self._follow(layer)

    def _follow(self, layer: Layer) -> None:
        fixed = not layer.graphs and layer.op not in RANDOM_OPERATORS
        if fixed and all(name in self for name in layer.inputs if name):
            self._producers |= dict.fromkeys(filter(None, layer.outputs), layer)
        if body := layer.graphs.get("body"):
            pairs = zip(layer.inputs, body.inputs, strict=False)
            self._weights |= {port.name for name, port in pairs if name in self._weights}
        elif layer.op == "If":
            for position, name in enumerate(layer.outputs):
                if any(self._only_weights(branch, position) for branch in layer.graphs.values()):
                    self._weights.add(name)
        elif layer.op != "Gather" or layer.outputs[0] in self:  # Other look-ups become edges.
            sources = data_inputs(layer)
            fixed = all(name in self or name in self._weights for name in sources)
            if fixed and not self._weights.isdisjoint(sources):
                self._weights.update(layer.outputs)

    def _only_weights(self, branch: Network, position: int) -> bool:
        for layer in branch.nodes:
            assert isinstance(layer, Layer)
            self._follow(layer)
        return branch.outputs[position].name in self._weights

    def __contains__(self, name: str) -> bool:
        return name in self._values or name in self._producers

    def __getitem__(self, name: str) -> Array:
        if name not in self._values:
            layer = self._producers[name]
            operands = [self[operand] if operand else None for operand in layer.inputs]
            results = evaluate(layer, operands, self._opsets)
            self._values.update(zip(filter(None, layer.outputs), results, strict=True))
        return self._values[name]

    def hides_weights(self, name: str) -> bool:
        """Whether a value is made of stored weights alone, in a way that only a run decides."""
        return name in self._weights and name not in self

    def add(self, stem: str, value: Array) -> str:
        self.stored[name := self.names(stem)] = value
        return name


def _looks_like_weights(value: Array) -> bool:
    return (
        value.ndim >= 2
        and value.dtype.kind == "f"
        and value.size > 1
        and bool(np.any(value != value.flat[0]))
    )
