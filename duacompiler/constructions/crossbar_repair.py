"""Crossbars that are tested and then repaired. Cells in excess of a weight's need absorb its faults."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.constructions.crossbar import BlindCrossbar, cells_of
from duacompiler.constructions.grid import with_redundancy
from duacompiler.constructions.repair import Repair
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.repair import RepairedCrossbar
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.lines import ANY_COUNTS, SteepLayout
from duacompiler.sizing.ranges import Ranges
from duacompiler.sizing.search import Family
from duacompiler.sizing.shortfalls import FILLS, MOST_PAIRS, shortfalls

_WIDTHS = 0.35, 0.5, 0.7, 1.0, 1.4, 2.0  # What a row's range may be, over the one that just holds its weights
_USUAL_FILL = 14  # The place in `FILLS` that stands for all weights while counts are chosen


@dataclass(frozen=True)
class _Layer:
    """`harm` is what an error of 1 in each weight adds to the variance, and `left` the share after repair."""

    edge: Edge
    harm: Array
    left: Array
    levels: int | None

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges.covering(
            Matrices.of(self.edge).view(self.edge.weight), self.harm, cells_of(self.edge), self.levels
        )

    @cached_property
    def _shortfalls(self) -> Array:
        return shortfalls(self.ranges.faults.at_zero[1], self.ranges.faults.on[1])

    def _rounding(self, pairs: Array) -> Array:
        return np.asarray((pairs > 0) / (12 * ((self.levels or np.inf) - 1) ** 2 * np.maximum(pairs, 1) ** 2))

    @cached_property
    def layout(self) -> SteepLayout:
        ranges, table = self.ranges, self._shortfalls
        by_size = self.harm * ranges.size**2
        by_range = self.harm * (ranges.by_row[..., None] * ranges.by_column[:, None]) ** 2

        def missed(column: Array) -> Callable[[Array], Array]:
            return lambda pairs: column[np.minimum(pairs, MOST_PAIRS).astype(int)]

        of_size = (table[:, _USUAL_FILL] - table[:, 0]) / FILLS[_USUAL_FILL] ** 2
        terms = [
            (by_size * self.left, missed(of_size)),
            (by_range * self.left, missed(table[:, 0])),
            (by_size, lambda pairs: ranges.faults.noise**2 / np.maximum(pairs, 1)),
            (by_range, self._rounding),
            # Inputs without rows go in clusters, where none is left to make up for another.
            (by_size * (1 - self.left), lambda pairs: pairs == 0),
        ]
        return SteepLayout([(part.sum(axis=0), decay) for part, decay in terms], len(self.harm), ANY_COUNTS)

    def row_ranges(self, rows: Array, columns: Array) -> Array:
        """A wide range leaves room for faults. But stuck pairs and rounding grow with it."""
        ranges, pairs = self.ranges, np.outer(rows.astype(np.float32), columns.astype(np.float32))
        first = np.minimum(pairs, MOST_PAIRS).astype(np.int32) * len(FILLS)
        reach = ranges.by_row[..., None] * ranges.by_column[:, None]
        places, by_range = ranges.size / reach / np.float32(FILLS[1]), self.harm * reach**2
        rounding, costs = np.sum(by_range * self._rounding(pairs), axis=2), []
        for width in _WIDTHS:
            missed = self._shortfalls.ravel()[first + (places / width + 0.5).astype(np.int32)]
            costs.append(width**2 * (np.sum(by_range * missed, axis=2) * self.left[..., 0] + rounding))
        return np.asarray(ranges.by_row * np.array(_WIDTHS, np.float32)[np.argmin(costs, axis=0)])


@dataclass(frozen=True, kw_only=True)
class CrossbarRepair(Repair):
    levels: int | None = None
    tile: tuple[int, int] | None = None

    def __str__(self) -> str:
        return ", ".join(["crossbar, repaired", *self.first.notes])

    def uniform(self, plain: Model, copies: int) -> Model:
        return BlindCrossbar(first=self.first, levels=self.levels, tile=self.tile).uniform(plain, copies)

    def _crossbar(self, layer: _Layer, rows: Array, columns: Array) -> RepairedCrossbar:
        return RepairedCrossbar(
            rows=rows,
            columns=columns,
            row_range=layer.row_ranges(rows, columns),
            column_range=layer.ranges.by_column,
            center=self.offsets(layer.edge),
            compensation=self.solvers.get(layer.edge.name),
            levels=self.levels,
            tile=self.tile,
        )

    def even(self, edge: Edge, rows: Array, columns: Array) -> RepairedCrossbar:
        alike = np.ones(Matrices.of(edge).shape, np.float32)
        return self._crossbar(_Layer(edge, alike, alike[..., :1], self.levels), rows, columns)

    def family(self, gauge: Gauge) -> Family:
        edges = droppable_edges(gauge.plain)
        layers = [_Layer(e, *harms, self.levels) for e, harms in zip(edges, self.harms(gauge), strict=True)]
        weights = sum(edge.weight.size for edge in edges)

        def at(layer: _Layer, scale: float) -> RepairedCrossbar:
            lines = layer.layout.at(1 / (scale * weights), self.tile)
            return self._crossbar(layer, lines.rows, lines.columns)

        return Family(lambda scale: with_redundancy(gauge.plain, {x.edge.name: at(x, scale) for x in layers}))
