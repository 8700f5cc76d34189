"""How long draws take, and so how many each check of a compile gets, and at what risk."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from duacompiler.checking.bounds import attempt_risks, fewest_draws
from duacompiler.checking.criteria import Plan
from duacompiler.checking.requirement import Proved, Requirement
from duacompiler.exporting.limits import check_limits, work_of
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import TooLargeError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import edges, walk
from duacompiler.runtime.manifest import FilterMode

# Rough seconds on a small CPU. An error in one moves only how many draws are run, and the stated cost.
_PER_ROW, _PER_PRODUCT, _PER_ELEMENT = 1e-6, 1.5e-11, 2e-9
_PER_CALL, _PER_NODE = 3e-5, 1e-6
_PER_DRAW, _PER_SAMPLE, _PER_FED_FILTER = 2e-4, 2.5e-9, 8e-9

_MOST_DRAWS = 2500  # More would shrink a network by little.
_SPARE_DRAWS = 1.5  # Times the fewest that can pass, so that one failure does not fail a check
_MOST_BODY_RUNS = 2**26
_FEW_BODIES = 2**10  # With no more than these, a long check is the user's own choice of draws.


def affordable(seconds: float, each: float, least: int, most: int) -> int:
    """How many things of a cost of `each` fit in `seconds`, within limits."""
    return int(np.clip(seconds / each, least, max(least, most)))


def least_draws(requirement: Requirement, proved: Proved | None, risk: float) -> int:
    return round(_SPARE_DRAWS * fewest_draws(requirement.draw_rate(proved), risk))


@dataclass(frozen=True)
class RunTime:
    """Estimated seconds. They come from sizes, never from a clock, so that results repeat."""

    row: float
    weights: int

    @classmethod
    def of(cls, source: Model, values: dict[str, Array], batched: bool) -> Self:
        """`values` are the outputs of the outermost edges, where known, for one example."""
        products = elements = 0.0
        for edge in edges(source.network):
            size = values[edge.outputs[0]].size if edge.outputs[0] in values else 0
            places = size / edge.units_out if edge.is_matrix or edge.is_conv else edge.map != "embedding"
            products += edge.weight.size * max(places, edge.map != "embedding")
            elements += size
        calls = 0 if batched else _PER_CALL + _PER_NODE * sum(1 for _ in walk(source.network))
        row = _PER_ROW + _PER_PRODUCT * products + _PER_ELEMENT * elements + calls
        return cls(row, sum(edge.weight.size for edge in edges(source.network)))

    def draw(self, model: Model, filters: FilterMode, batch: int) -> float:
        work, fed = work_of(model, filters), filters == "inputs"
        sampling = _PER_FED_FILTER * size_of(model).filters if fed else _PER_SAMPLE * work.samples
        running = batch * self.row * max(1, work.weights / self.weights)
        return _PER_DRAW + sampling + _PER_CALL * work.bodies + running


@dataclass(frozen=True)
class Schedule:
    """The checks of one compile. Sizing may read this: it holds the number of held-out rows, and no row."""

    requirement: Requirement
    proved: Proved | None
    run_time: RunTime
    filters: FilterMode
    rows: int
    independent_rows: int
    most_attempts: int
    given_draws: int | None
    patience: float = 1

    @property
    def risks(self) -> list[float]:
        """A share of the risk for each attempt. None can pass at less than flawless draws and rows leave."""
        by_draws = (1 - self.requirement.draw_rate(self.proved)) ** (self.given_draws or math.inf)
        by_rows = 0 if self.proved else (1 - self.requirement.row_rate) ** self.independent_rows
        return list(attempt_risks(max(by_draws, by_rows), self.requirement.risk, self.most_attempts))

    def draw_seconds(self, model: Model) -> float:
        batch = self.rows if self.requirement.by_class else self.requirement.batch
        return self.run_time.draw(model, "random" if self.filters == "mean" else self.filters, batch)

    def draws(self, model: Model) -> int:
        """More draws buy a smaller network, so a check takes as many as a few seconds allow."""
        least = least_draws(self.requirement, self.proved, min(self.risks))
        seconds = max(self.requirement.check_seconds, self.patience * Requirement.check_seconds)
        count = self.given_draws or affordable(seconds, self.draw_seconds(model), least, _MOST_DRAWS)
        bodies = check_limits(model, "seeded").bodies
        if bodies * count > _MOST_BODY_RUNS and bodies > _FEW_BODIES:
            raise TooLargeError(
                f"checking {count:,} draws of {bodies:,} copies, which run one by one, is past the limit of "
                f"{_MOST_BODY_RUNS:,} in all; use --method replicate, or a larger --epsilon"
            )
        return count

    def plan(self, model: Model, risk: float) -> Plan:
        check_limits(model, self.filters)
        asked, proved = self.requirement, self.proved.bound if self.proved else None
        may_stop = asked.binding and not (asked.by_class or self.proved or self.given_draws)
        return Plan(self.draws(model), asked.delta, risk, proved, may_stop)
