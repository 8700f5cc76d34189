"""What a construction is, and how one is sized unless it says otherwise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from duacompiler.checking.requirement import Proved, Requirement, Shapes
from duacompiler.checking.schedule import Schedule
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.attach_filters import AttachFilters
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.gauge import Gauge, gauge_for
from duacompiler.sizing.search import LEAST_SCALE, Family, find_scale, scale_for_edges
from duacompiler.sizing.sensitivity import Sensitivity

# One count for all, or one for each layer or term.
Counts = int | tuple[int, ...]
_NEAR_ENOUGH = 1.02  # A later attempt may fall short of its size by this factor.
_FIRST_SCALE = 16.0  # Errors of 4 standard deviations
_LEAP = 1.7  # For each attempt that the risk does not allow, the last is this much larger, to be safe.
_LEAST_LEVEL = 1e-4  # Under a budget of edges, an ε of less than this share of the default would be rounding.


@dataclass(frozen=True)
class Attempt:
    """A network to check, and the requirement that it should meet."""

    model: Model
    requirement: Requirement


@dataclass(frozen=True)
class Sizing:
    """The networks to check in turn, each safer than the last, and what was measured to find them."""

    attempts: Iterable[Attempt]
    gauge: Gauge | None = None
    sensitivities: Sequence[Sensitivity] = ()


class Construction(ABC):
    """A way to make a network redundant. Only `build` must be defined; sizing then finds one count for all.

    `plain` is always the source with one copy of each filter, as `attach` returned it.
    """

    patience: ClassVar[float] = 1  # Times the usual seconds that draws may take, where more save many edges
    covers_box: ClassVar[bool] = False  # Whether it speaks of all of `--range`, even where there are data

    def __str__(self) -> str:
        """How a report names it."""
        return type(self).__name__

    @abstractmethod
    def build(self, plain: Model, copies: Counts) -> Model:
        """The network with the given counts."""

    def uniform(self, plain: Model, copies: int) -> Model:
        """One count for all weights, on the same kind of hardware. Reports compare with it."""
        return EdgeReplication(copies=copies)(plain)

    def family(self, gauge: Gauge) -> Family:
        """Networks by scale. `gauge` has the plain network, the rows, and what each block adds to errors."""
        return Family(lambda scale: self.build(gauge.plain, max(1, math.ceil(scale))))

    def attach(self, model: Model, filters: AttachFilters) -> Model:
        """The plain network. `filters` is what the options ask for, unless the model has its own."""
        return model if droppable_edges(model) else filters(model)

    def known_copies(self, plain: Model, requirement: Requirement) -> Counts | None:
        """Counts that meet the requirement without any sizing."""
        return None

    def proof(
        self, plain: Model, copies: Counts | None, requirement: Requirement, shapes: Shapes
    ) -> Proved | None:
        """What is proved of the network with `copies`, or else of the sized one, for inputs of `shapes`."""
        return None

    def without_proof(self) -> "Construction | None":
        """The measured construction that a report compares a proved one with."""
        return None

    def needs_rows(self, sized: bool) -> bool:
        """Whether rows must be set aside for calibration. `sized` says that no counts are given."""
        return sized

    def calibrated(self, plain: Model, requirement: Requirement, calibration: Calibration) -> Self:
        """The construction with whatever it takes from rows besides its counts."""
        return self

    def growth(self, requirement: Requirement) -> Sequence[float]:
        """A factor for each attempt that sizing can make, which `later_scale` turns into a scale."""
        return gauge_for(requirement).growth

    def first_scale(self, family: Family, gauge: Gauge) -> float:
        """The scale of the first attempt. This search takes the variance to fall about as 1/scale."""
        if gauge.rarely_faulty(family.build(LEAST_SCALE)):
            return LEAST_SCALE
        return find_scale(family, gauge.level, _FIRST_SCALE)

    def later_scale(self, family: Family, first: float, factor: float) -> float:
        """The scale of a later attempt: that with `factor` times the edges of the first."""
        return scale_for_edges(
            family, size_of(family.build(first)).edges * factor, first * factor, _NEAR_ENOUGH
        )

    def size(
        self, plain: Model, requirement: Requirement, calibration: Calibration, schedule: Schedule
    ) -> Sizing:
        """Finds the counts. Later attempts are built only if they are asked for."""
        gauge = gauge_for(requirement)(plain, requirement, calibration, schedule)
        family, steps, count = self.family(gauge), self.growth(requirement), len(schedule.risks)
        leap = _LEAP ** ((len(steps) - count) / max(1, count - 1))
        factors = [min(step * leap**k, steps[-1]) for k, step in enumerate(steps[:count])]
        if requirement.max_growth is not None:
            attempts = _loosening(family, gauge, requirement.max_growth, factors)
        else:
            first = self.first_scale(family, gauge)
            scales = (first if factor == 1 else self.later_scale(family, first, factor) for factor in factors)
            attempts = (Attempt(family.build(scale), requirement) for scale in scales)
        return Sizing(attempts, gauge, family.sensitivities)


def _loosening(family: Family, gauge: Gauge, growth: float, factors: Sequence[float]) -> Iterator[Attempt]:
    """Under a budget of edges the network stays, and ε grows by what more edges would have bought."""
    weights = sum(edge.weight.size for edge in droppable_edges(gauge.plain))
    model = family.build(scale_for_edges(family, growth * weights))
    level = max(gauge.level(model), _LEAST_LEVEL)
    for factor in factors:
        epsilon = {name: limit * level * math.sqrt(factor) for name, limit in gauge.epsilon.items()}
        yield Attempt(model, replace(gauge.requirement, epsilon=epsilon))
