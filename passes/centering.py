"""Centering: `W x = W (x − μ) + W μ`, so only what varies in an input passes through filters."""

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import edges, map_edges
from duacompiler.passes.base import Pass


class Centering(Pass):
    """Subtract `offsets[layer]` from each input unit of a layer, and add their share back reliably.

    Precondition: the layers named are dense or convolutional, and not wired as a tree or in layers.
    """

    name = "centering"

    offsets: dict[str, Array]

    def apply(self, model: Model) -> Model:
        if unknown := self.offsets.keys() - {edge.name for edge in edges(model.network)}:
            raise self.refuse(f"no weighted layer is named {min(unknown)!r}")
        return map_edges(model, lambda edge: edge.replace(center=self.offsets.get(edge.name, edge.center)))
