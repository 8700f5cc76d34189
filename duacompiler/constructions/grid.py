"""Grids: whole rows and columns are repeated, so that each layer is an ordinary wider one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duacompiler.constructions.base import Counts
from duacompiler.constructions.first_layer import Replication
from duacompiler.constructions.shared import LEAST_SHARE
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import per_weight
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.filters import AnyRedundancy
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.redundancy import Grid
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges
from duacompiler.passes.centering import Centering
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.lines import Layout, ladder_count
from duacompiler.sizing.search import Family
from duacompiler.sizing.sensitivity import Sensitivity, block_mass


@dataclass(frozen=True, kw_only=True)
class GridReplication(Replication):
    """With `center`, sizing also gives each input an offset, so that less passes through the grid."""

    center: bool = True

    def __str__(self) -> str:
        return ", ".join(["grid replication", *self.first.notes])

    def build(self, plain: Model, copies: Counts) -> Model:
        """Each row is repeated."""
        edges = droppable_edges(plain)
        counts = (copies,) * len(edges) if isinstance(copies, int) else copies
        if len(counts) != len(edges):
            raise DuacError(f"{len(counts)} counts were given for {len(edges)} filtered layers")
        if other := next((edge for edge in edges if not per_weight(edge)), None):
            raise DuacError(f"a grid needs a filter for each weight, which {other.name!r} does not have")
        shapes = (Matrices.of(edge).shape for edge in edges)
        lines = ((np.full(i, n), np.ones(o, np.int64)) for n, (_, i, o) in zip(counts, shapes, strict=True))
        return with_redundancy(plain, {e.name: self.even(e, *at) for e, at in zip(edges, lines, strict=True)})

    def even(self, edge: Edge, rows: Array, columns: Array) -> AnyRedundancy:
        """A layer with given counts, for which no rows were seen."""
        return Grid.of(edge, rows, columns)

    def uniform(self, plain: Model, copies: int) -> Model:
        return self.build(plain, copies)

    def family(self, gauge: Gauge) -> Family:
        found = lifted(
            gauge.sensitivities([edge.name for edge in droppable_edges(gauge.plain) if self.center])
        )
        plain = Centering(offsets={s.edge.name: s.center for s in found if s.center is not None})(gauge.plain)
        layouts = [
            # All taps of a channel get one count, so that the layer is a convolution with more channels.
            layout_of(s.edge, Matrices.of(s.edge).view(s.variance).sum(axis=0), tied=s.edge.map == "conv")
            for s in found
        ]

        def build(scale: float) -> Model:
            price = price_at(scale, layouts)
            lines = zip(found, (layout.at(price) for layout in layouts), strict=True)
            return with_redundancy(
                plain, {s.edge.name: Grid.of(s.edge, at.rows, at.columns) for s, at in lines}
            )

        return Family(build, found)


def layout_of(edge: Edge, variance: Array, tied: bool) -> Layout:
    view = Matrices.of(edge)
    present, taps = view.view(edge.weight).any(axis=(0, 2)), edge.weight[0, 0].size if tied else 1
    return Layout(variance, np.asarray(present), view.shape[0], taps, ladder_count)


def price_at(scale: float, layouts: Sequence[Layout]) -> float:
    """What one more copy is worth in variance, where all the variance is about 1/`scale`."""
    return float((scale * (sum(layout.reach for layout in layouts) or 1)) ** -2)


def lifted(found: Sequence[Sensitivity]) -> list[Sensitivity]:
    """The sensitivities, with no layer's counts far below the usual one. See `LEAST_SHARE`."""
    counts = [float(np.mean(s.ideal_copies(), dtype=np.float64)) for s in found]
    usual = float(np.average(counts, weights=[s.edge.weight.size for s in found])) or 1.0

    def lift(s: Sensitivity, count: float) -> Sensitivity:
        if count:
            return s.scaled(max(1, LEAST_SHARE * usual / count) ** 2)
        guess = Sensitivity(s.edge, block_mass(s.edge), None, np.ones(s.edge.weight.shape, np.float32))
        return guess.scaled((usual / (float(guess.ideal_copies().mean()) or 1)) ** 2)

    return list(map(lift, found, counts))


def with_redundancy(plain: Model, by_layer: Mapping[str, AnyRedundancy]) -> Model:
    def change(edge: Edge) -> Edge:
        if edge.name not in by_layer:
            return edge
        return edge.replace(filters=edge.filter_blocks.replace(redundancy=by_layer[edge.name]))

    return map_edges(plain, change)
