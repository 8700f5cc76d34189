"""Where a value comes from and where it goes, seen past the layers that only carry it."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from duacompiler.ir_schemas.network import AnyNode, Layer, Network
from duacompiler.ir_schemas.operators import data_inputs, operator_of
from duacompiler.ir_schemas.traversal import nested, walk


class Use(NamedTuple):
    node: AnyNode
    slot: int

    @property
    def op(self) -> str:
        return self.node.op if isinstance(self.node, Layer) else self.node.kind


def carries(use: Use) -> bool:
    """Whether the node only moves, reshapes or casts this operand."""
    layer = use.node
    return (
        isinstance(layer, Layer)
        and operator_of(layer).role in ("reshape", "move")
        and layer.inputs[use.slot] in data_inputs(layer)
    )


class Uses:
    def __init__(self, network: Network) -> None:
        self.producers: dict[str, AnyNode] = {}
        self._readers: dict[str, list[Use]] = defaultdict(list)
        self._returned = {port.name for port in network.outputs}
        for node in walk(network):
            self._returned.update(port.name for inner in nested(node) for port in inner.outputs)
            self.producers |= dict.fromkeys(filter(None, node.outputs), node)
            for slot, name in enumerate(node.inputs):
                if name:
                    self._readers[name].append(Use(node, slot))

    def direct(self, name: str) -> list[Use]:
        return self._readers.get(name, [])

    def is_returned(self, name: str) -> bool:
        """Whether a value is an output of its network."""
        return name in self._returned

    def ends(self, name: str, passes: Callable[[Use], bool] = carries) -> list[Use]:
        """The first uses of a value that `passes` does not see through."""
        found, waiting, seen = [], [name], {name}
        while waiting:
            for use in self.direct(waiting.pop()):
                if passes(use):
                    waiting += [output for output in use.node.outputs if output not in seen]
                    seen.update(use.node.outputs)
                else:
                    found.append(use)
        return found

    def origin(self, name: str) -> Layer | None:
        """The layer that made a value, before any reshape, cast or transposition."""
        while isinstance(layer := self.producers.get(name), Layer):
            if operator_of(layer).role != "reshape" and layer.op != "Transpose":
                return layer
            name = layer.inputs[0]
        return None
