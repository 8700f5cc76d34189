"""What becomes of the first layer under replication: it is replicated too, kept reliable, or precomposed."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from duacompiler.checking.requirement import Requirement
from duacompiler.checking.schedule import affordable
from duacompiler.constructions.base import Construction
from duacompiler.ir_schemas.network import Model
from duacompiler.passes.attach_filters import AttachFilters
from duacompiler.passes.chains import first_edges
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.passes.first_layer_precomposition import (
    FirstLayerPrecomposition,
    tanh_alpha,
    zeroth_activation,
)
from duacompiler.passes.keep_first_layer import KeepFirstLayer
from duacompiler.sizing.calibration import Calibration

_CURVATURE = 0.05  # The share of ε that a curved zeroth activation may take. Less makes weights larger.
_FIRST_GUESS = 1e-3  # The relative error of the zeroth activation from which α is refined
_ALPHA_ROUNDS, _ALPHA_ROWS = 3, (0.1, 32, 1000)
_WILD = 1e6  # A larger error says nothing of the right α.


@dataclass(frozen=True)
class FirstLayer:
    """The first layer is replicated as any other."""

    notes: ClassVar[tuple[str, ...]] = ()

    @property
    def needs_rows(self) -> bool:
        return False

    def attach(self, plain: Model) -> Model:
        return plain

    def gated(self, plain: Model) -> set[str]:
        """The layers whose copies get filters on their inputs too."""
        return set()

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        return self

    def finish(self, replicated: Model) -> Model:
        return replicated


class Kept(FirstLayer):
    notes = ("first layer kept",)

    def attach(self, plain: Model) -> Model:
        return KeepFirstLayer()(plain)


@dataclass(frozen=True)
class Precomposed(FirstLayer):
    notes = ("first layer precomposed",)

    activation: str = "relu"
    alpha: float | None = None

    @property
    def needs_rows(self) -> bool:
        return zeroth_activation(self.activation).curved and self.alpha is None

    def gated(self, plain: Model) -> set[str]:
        return {edge.name for edge in first_edges(plain)}

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        """With an α at which the curvature of the zeroth activation takes little of ε."""
        if not self.needs_rows:
            return self
        rows, (seconds, least, most) = calibration.rows(), _ALPHA_ROWS
        inputs = [x for x in rows.examples.arrays.values() if x.dtype.kind in "fiu"]
        alpha = tanh_alpha(_FIRST_GUESS, max(float(np.abs(x).max()) for x in inputs) or 1.0)
        rows = rows[: affordable(seconds, calibration.run_time.row, least, most)]
        for _ in range(_ALPHA_ROUNDS):
            model = replace(self, alpha=alpha).finish(EdgeReplication()(plain))
            errors = rows.errors(calibration.comparator.mean_mode(model, rows), slice(None))
            if (level := float(requirement.criterion(rows).in_units(errors).max())) <= _CURVATURE:
                break
            alpha *= math.sqrt(_CURVATURE / 2 / min(level, _WILD))  # The error goes as α².
        return replace(self, alpha=alpha)

    def finish(self, replicated: Model) -> Model:
        return FirstLayerPrecomposition(activation=self.activation, alpha=self.alpha)(replicated)


@dataclass(frozen=True, kw_only=True)
class Replication(Construction):
    """What the constructions share that replicate edges, whatever their topology."""

    first: FirstLayer = FirstLayer()

    def attach(self, model: Model, filters: AttachFilters) -> Model:
        return self.first.attach(super().attach(model, filters))

    def needs_rows(self, sized: bool) -> bool:
        return sized or self.first.needs_rows

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        return replace(self, first=self.first.calibrated(plain, requirement, calibration))
