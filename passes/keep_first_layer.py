"""The first layer as Theorem 15 of Manita et al. has it: without filters."""

from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.passes.base import Pass
from duacompiler.passes.chains import first_edges


class KeepFirstLayer(Pass):
    """Make reliable every layer that no other weighted layer feeds. Precondition: plain filters."""

    name = "keep-first-layer"

    def apply(self, model: Model) -> Model:
        self.plain_edges(model)
        first = {edge.name for edge in first_edges(model) if edge.droppable}
        if not first:
            raise self.refuse("the first layer is reliable already")
        result = map_edges(model, lambda edge: edge.replace(filters=None) if edge.name in first else edge)
        if not droppable_edges(result):
            raise self.refuse("the model has no other layer to filter")
        return result
