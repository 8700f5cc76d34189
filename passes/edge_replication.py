"""Edge replication (Manita et al., Definitions 11 and 12, Theorem 15).

A vertex with N incoming edges computes `σ((1/N) Σ_e ((W ⊘ E[F]) ⊙ F_e) h_e + b)`, so mean mode is the source.
"""

from typing import Literal

from pydantic import Field, PositiveInt

from duacompiler.ir_schemas.network import Edge, Model, Wiring
from duacompiler.ir_schemas.redundancy import Copies, Max
from duacompiler.ir_schemas.traversal import map_edges
from duacompiler.passes.base import Pass
from duacompiler.passes.chains import dense_chain

Topology = Literal["shared", "layered", "tree"]


class EdgeReplication(Pass):
    """Give each vertex `copies` incoming edges per weight, and scale the weights by 1/q.

    `copies` is one count, or one per filtered layer from the first on. In the `shared` topology, `per_block`
    gives named layers a count for each block, and `merge="max"` takes the largest copy instead of the mean.
    Precondition: plain filters, and for `tree` and `layered` a dense chain.
    """

    name = "edge-replication"

    copies: PositiveInt | tuple[PositiveInt, ...] = 1
    topology: Topology = "shared"
    merge: Literal["mean", "max"] = "mean"
    per_block: dict[str, Copies] = Field(default_factory=dict)

    def apply(self, model: Model) -> Model:
        names = [edge.name for edge in self.plain_edges(model)]
        counts = (self.copies,) * len(names) if isinstance(self.copies, int) else self.copies
        if len(counts) != len(names):
            raise self.refuse(f"{len(counts)} counts were given for {len(names)} filtered layers")
        if unknown := self.per_block.keys() - set(names):
            raise self.refuse(f"no filtered layer is named {min(unknown)!r}")
        levels = dict(zip(names, counts, strict=True))
        if self.topology == "shared":
            changed = {
                edge.name: self._parallel(edge, self.per_block.get(edge.name, Copies.of(levels[edge.name])))
                for edge in self.plain_edges(model)
            }
        elif self.per_block or self.merge == "max":
            raise self.refuse("counts per block and the max merge need the shared topology")
        else:
            changed = self._wired(dense_chain(model, f"the {self.topology} topology"), levels)
        return map_edges(model, lambda edge: changed.get(edge.name, edge))

    def _parallel(self, edge: Edge, copies: Copies) -> Edge:
        if edge.filters is None:
            return edge
        if self.merge == "mean":
            filters = edge.filters.averaged(copies)
        elif edge.filters.by_unit:
            filters = edge.filters.replace(redundancy=Max(copies=copies, scale=edge.filters.scale))
        else:
            raise self.refuse(f"the max merge needs node dropout, which {edge.name!r} does not have")
        return edge.replace(filters=filters)

    def _wired(self, chain: list[Edge], levels: dict[str, int]) -> dict[str, Edge]:
        changed, vertices = {}, 1
        for edge in reversed(chain):
            first, tree = edge is chain[0], self.topology == "tree"
            # A reliable layer needs no more sources than it takes to keep its vertices apart.
            fan_in = levels.get(edge.name, 1 if tree else vertices)
            # All edges into the first layer come from the one input, so they are parallel copies.
            wiring = Wiring(vertices=vertices, sources=1 if first else fan_in, tree=tree and not first)
            filters = self._parallel(edge, Copies.of(fan_in if first else 1)).filters
            if filters is not None:
                if filters.index is not None or not filters.law.uniform:
                    raise self.refuse(f"{edge.name!r} has custom filters, which need the shared topology")
                # In layers, a unit that drops is lost to every vertex that reads it.
                common = filters.by_unit and not tree
                filters = filters.replace(shape=(1 if common else vertices, wiring.sources, *filters.shape))
            changed[edge.name] = edge.replace(wiring=wiring, filters=filters)
            vertices = vertices * fan_in if tree else fan_in
        return changed
