"""The rules that span several nodes. Each record checks its own fields when it is made."""

from collections import ChainMap

import numpy as np

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.network import Edge, Ensemble, Model, Network
from duacompiler.ir_schemas.traversal import nested


class InvalidModelError(DuacError):
    """The IR breaks one of its own rules."""


def verify(model: Model) -> None:
    """Raises `InvalidModelError`, naming the node, unless the model is well formed."""
    if "" not in model.opsets:
        raise InvalidModelError("the model has no opset for the default domain")
    network = model.network.replace(inputs=model.fed_inputs)
    _Verifier(model).network(network, ChainMap(dict.fromkeys(model.constants)), None)


def _draw(filters: FilterBlocks) -> list[object]:
    """What edges that read the same draw must agree on."""
    copies = filters.copies
    law = (value for value in dict(filters.law).values() if not isinstance(value, tuple))
    return [filters.shape, filters.law.kind, *law, copies.ladder, copies.rungs, filters.redundancy.kind]


class _Verifier:
    def __init__(self, model: Model) -> None:
        self.values = set(model.constants)
        self.nodes: set[str] = set()
        self.identities: dict[str, tuple[FilterBlocks, Ensemble | None]] = {}

    def network(self, network: Network, outer: "ChainMap[str, None]", ensemble: Ensemble | None) -> None:
        visible = outer.new_child()
        for port in network.inputs:
            self.define(port.name, visible, f"input {port.name!r}")
        for node in network.nodes:
            where = f"node {node.name!r}"
            if node.name in self.nodes:
                raise InvalidModelError(f"two nodes are named {node.name!r}")
            self.nodes.add(node.name)
            for name in node.inputs:
                if name and name not in visible:
                    raise InvalidModelError(f"{where} reads {name!r}, which no earlier node defines")
            for inner in nested(node):
                self.network(inner, visible, node if isinstance(node, Ensemble) else ensemble)
            if isinstance(node, Edge) and node.filters:
                self.filters(node.filters, ensemble, where)
            elif isinstance(node, Ensemble):
                self.masks(node, where)
            for name in filter(None, node.outputs):
                self.define(name, visible, where)
        for port in network.outputs:
            if port.name not in visible:
                raise InvalidModelError(f"no node defines the output {port.name!r}")

    def define(self, name: str, visible: "ChainMap[str, None]", where: str) -> None:
        if name in self.values:
            raise InvalidModelError(f"{where} defines {name!r} a second time")
        self.values.add(name)
        visible[name] = None

    def filters(self, filters: FilterBlocks, ensemble: Ensemble | None, where: str) -> None:
        first, owner = self.identities.setdefault(filters.identity, (filters, ensemble))
        if first is filters and owner is ensemble:
            return
        pairs = zip(_draw(first), _draw(filters), strict=True)
        same = all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs)
        if not same or owner is not ensemble or not filters.redundancy.shareable:
            raise InvalidModelError(
                f"{where} shares the filters {filters.identity!r}, but not their blocks, law and ensemble"
            )

    def masks(self, ensemble: Ensemble, where: str) -> None:
        for identity, mask in ensemble.masks.items():
            filters, owner = self.identities.get(identity, (None, None))
            if filters is None or owner is not ensemble or mask.shape[1] != filters.blocks:
                raise InvalidModelError(f"the mask {identity!r} of {where} fits no filters of its body")
            if not filters.single:
                raise InvalidModelError(f"{where} masks {identity!r}, whose blocks are replicated")
