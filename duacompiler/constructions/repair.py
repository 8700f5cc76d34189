"""Networks for chips that are tested and then repaired. Each more copy divides a weight's harm by 1/p."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from duacompiler.checking.requirement import Proved, Requirement, Shapes
from duacompiler.constructions.base import Construction, Counts
from duacompiler.constructions.crossbar import weight_sensitivities
from duacompiler.constructions.grid import GridReplication, with_redundancy
from duacompiler.constructions.max_merge import MaxMerge, exactness
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.filters import AnyRedundancy
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.redundancy import Copies, line_copies
from duacompiler.ir_schemas.repair import Compensation, Repaired
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.covariances import Covariance, covariances
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.lines import SteepLayout
from duacompiler.sizing.search import Family

# A loss that alone fails a draw can do no worse, so a weight's harm counts up to this, in units of ε².
_RUINOUS = 0.3
_MOST_COPIES = 255
_GRID_COUNTS = np.array([*range(13), 14, 16, 20, 24, 32, 48, 64])  # They have fewer than 256 products.


@dataclass(frozen=True, kw_only=True)
class Repair(GridReplication):
    """What the repairs share: the covariance of each layer's inputs, and a size that follows log(scale)."""

    patience = 3

    inputs: Mapping[str, Covariance] = field(default_factory=dict)
    solvers: Mapping[str, Compensation] = field(default_factory=dict)

    def needs_rows(self, sized: bool) -> bool:
        return True

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        found = covariances(plain, calibration, self.center)
        return replace(self, inputs=found, solvers={name: c.compensation for name, c in found.items()})

    def uniform(self, plain: Model, copies: int) -> Model:
        """Without a repair, which is what a user would have otherwise."""
        return Construction.uniform(self, plain, copies)

    def later_scale(self, family: Family, first: float, factor: float) -> float:
        """Each attempt asks for less variance, or for more edges where whole tiles would stay as they are."""
        edges, scale = size_of(family.build(first)).edges, first * factor**2
        if size_of(family.build(scale)).edges > edges:
            return scale
        return super().later_scale(family, first, factor)

    def offsets(self, edge: Edge) -> Array | None:
        return self.inputs[edge.name].center if edge.name in self.inputs else None

    def harms(self, gauge: Gauge) -> list[tuple[Array, Array]]:
        """By layer, the variance from an error of 1 in each weight, and the share that repair leaves."""
        edges = droppable_edges(gauge.plain)
        found = weight_sensitivities(gauge, [e.name for e in edges if self.offsets(e) is not None])
        left = (
            self.inputs[e.name].unexplained[..., None]
            if e.name in self.inputs
            else np.ones((1, 1, 1), np.float32)
            for e in edges
        )
        return [(harm, share) for (harm, _), share in zip(found, left, strict=True)]


@dataclass(frozen=True, kw_only=True)
class DropRepair(Repair):
    """With `grid`, whole rows and columns are repeated. Without, each weight has a count, which may be 0."""

    grid: bool = False

    def __str__(self) -> str:
        return ", ".join([f"{'grid' if self.grid else 'shared'} replication, repaired", *self.first.notes])

    def _repaired(self, edge: Edge, copies: Copies) -> Repaired:
        return Repaired(copies=copies, compensation=self.solvers.get(edge.name), center=self.offsets(edge))

    def even(self, edge: Edge, rows: Array, columns: Array) -> AnyRedundancy:
        repaired = self._repaired(edge, line_copies(edge, rows, columns))
        return repaired.replace(rows=rows, columns=columns) if self.grid else repaired

    def family(self, gauge: Gauge) -> Family:
        edges, layers = droppable_edges(gauge.plain), {}
        for edge, (harm, left) in zip(edges, self.harms(gauge), strict=True):
            whole = harm * Matrices.of(edge).view(edge.weight).astype(np.float32) ** 2
            losses = (loss / (1 + loss / np.float32(_RUINOUS)) for loss in (whole * left, whole))
            layers[edge.name] = (self._in_grid if self.grid else self._free)(edge, *losses)
        weights = sum(edge.weight.size for edge in edges)
        return Family(
            lambda scale: with_redundancy(
                gauge.plain, {k: at(1 / (scale * weights)) for k, at in layers.items()}
            )
        )

    def _free(self, edge: Edge, losses: Array, unaided: Array) -> Callable[[float], AnyRedundancy]:
        """A weight gets one more copy while that saves more variance than `price`.

        Weights without copies come in clusters, where none is left to make up for another, so the first copy
        is weighed against the `unaided` loss.
        """
        keep, back = edge.filter_blocks.law.mean.astype(np.float32), Matrices.of(edge).back
        with np.errstate(divide="ignore"):
            steps, worth = (
                -np.log(np.maximum(1 - keep, 1e-12)),
                np.log(np.ascontiguousarray(back(losses)) * keep),
            )
        first = np.ascontiguousarray(back(unaided)) * keep
        first.flat[first.argmax()] = np.inf  # A layer keeps an edge.

        def at(price: float) -> AnyRedundancy:
            counts = np.minimum(np.ceil((worth - np.float32(math.log(price))) / steps), _MOST_COPIES)
            rungs = np.maximum(counts, first > price).astype(np.uint8)
            return self._repaired(edge, Copies(ladder=tuple(range(int(rungs.max()) + 1)), rungs=rungs))

        return at

    def _in_grid(self, edge: Edge, losses: Array, unaided: Array) -> Callable[[float], AnyRedundancy]:
        rate = edge.filter_blocks.law.rate
        terms = (losses, lambda copies: rate**copies), (unaided - losses, lambda copies: copies == 0)
        layout = SteepLayout([(part.sum(axis=0), decay) for part, decay in terms], len(losses), _GRID_COUNTS)

        def at(price: float) -> AnyRedundancy:
            lines = layout.at(price)
            return self.even(edge, lines.rows, lines.columns)

        return at


@dataclass(frozen=True, kw_only=True)
class ProvedRepair(DropRepair):
    """Every weight keeps a working copy, by a union bound. Nothing is then left to make up for."""

    def needs_rows(self, sized: bool) -> bool:
        return False

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        return self

    def known_copies(self, plain: Model, requirement: Requirement) -> Counts:
        return MaxMerge().known_copies(plain, requirement)

    def proof(
        self, plain: Model, copies: Counts | None, requirement: Requirement, shapes: Shapes
    ) -> Proved | None:
        return exactness(self.build(plain, copies or 1), requirement)
