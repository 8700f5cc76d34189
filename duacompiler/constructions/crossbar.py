"""Crossbars whose faults are never seen: ranges, offsets and counts are sized together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from duacompiler.constructions.grid import GridReplication, layout_of, lifted, price_at, with_redundancy
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import Cells, Crossbar, can_center
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.scenarios import with_faults
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.lines import Layout, any_count
from duacompiler.sizing.ranges import Ranges
from duacompiler.sizing.search import Family

_ROUNDS = 3  # Of counts and ranges in turn. More shrink a network by about 1%.
_SCALE_STEP = 4  # Ranges change slowly with the scale, so one fit serves scales within this factor.


@dataclass(frozen=True, kw_only=True)
class BlindCrossbar(GridReplication):
    levels: int | None = None
    tile: tuple[int, int] | None = None

    def __str__(self) -> str:
        return ", ".join(["crossbar", *self.first.notes])

    def even(self, edge: Edge, rows: Array, columns: Array) -> Crossbar:
        """It gets the same kinds of scales as a sized one, with every weight taken to matter alike."""
        weights = Matrices.of(edge).view(edge.weight)
        ranges = Ranges.covering(weights, np.ones(weights.shape, np.float32), cells_of(edge), self.levels)
        for _ in range(_ROUNDS):
            ranges = ranges.narrowed(rows, columns)
        return self._crossbar(ranges, rows, columns, None)

    def _crossbar(self, ranges: Ranges, rows: Array, columns: Array, center: Array | None) -> Crossbar:
        return Crossbar(
            rows=rows,
            columns=columns,
            row_range=ranges.by_row,
            column_range=ranges.by_column,
            center=center,
            rest=ranges.faults.calmest,
            levels=self.levels,
            tile=self.tile,
        )

    def family(self, gauge: Gauge) -> Family:
        edges = droppable_edges(gauge.plain)
        found = weight_sensitivities(gauge, [edge.name for edge in edges if self.center and can_center(edge)])
        covering = [
            Ranges.covering(Matrices.of(edge).view(edge.weight), harm, cells_of(edge), self.levels)
            for edge, (harm, _) in zip(edges, found, strict=True)
        ]

        def layouts_of(ranges: Sequence[Ranges], copies: Sequence[float]) -> list[Layout]:
            variances = (r.variance(n) for r, n in zip(ranges, copies, strict=True))
            return [
                replace(layout_of(e, v, False), whole=any_count)
                for e, v in zip(edges, variances, strict=True)
            ]

        widest = layouts_of(covering, [1.0] * len(edges))
        unit_price = price_at(1, widest)

        @lru_cache(maxsize=2)
        def fitted(step: int) -> tuple[list[Ranges], list[Layout]]:
            ranges, layouts = covering, widest
            for _ in range(_ROUNDS):
                lines = [layout.at(unit_price / float(_SCALE_STEP) ** (2 * step)) for layout in layouts]
                ranges = [r.narrowed(at.rows, at.columns) for r, at in zip(ranges, lines, strict=True)]
                layouts = layouts_of(ranges, [at.rows.mean() * at.columns.mean() for at in lines])
            return ranges, layouts

        def build(scale: float) -> Model:
            ranges, layouts = fitted(round(math.log(scale, _SCALE_STEP)))
            lines = (layout.at(unit_price / scale**2, self.tile) for layout in layouts)
            parts = zip(edges, ranges, lines, (center for _, center in found), strict=True)
            return with_redundancy(
                gauge.plain, {e.name: self._crossbar(r, at.rows, at.columns, c) for e, r, at, c in parts}
            )

        return Family(build)


def cells_of(edge: Edge) -> Cells:
    if not isinstance(law := edge.filter_blocks.law, Cells):
        raise DuacError(f"{edge.name!r} has its own faults, {law.describe()}, which are not those of cells")
    return law


def weight_sensitivities(gauge: Gauge, centered: Sequence[str]) -> list[tuple[Array, Array | None]]:
    """By layer, as its matrices hold them: the mean squared gradient by each weight, and each input's offset.

    Those do not depend on the faults, so plain drops stand in.
    """
    stand_in = with_faults(gauge.plain, lambda filters: filters.replace(law=Independent(drop_rate=0.5)))
    found = []
    for s in lifted(gauge.sensitivities(centered, by_weight=True, plain=stand_in)):
        assert s.by_weight is not None
        view = Matrices.of(s.edge).view
        center = None if s.center is None else view(s.center[s.edge.input_units()])[..., 0].copy()
        found.append((view(s.by_weight).astype(np.float32, copy=False), center))
    return found
