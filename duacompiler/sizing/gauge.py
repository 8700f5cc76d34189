"""Measures networks against a requirement, on calibration rows, which the check will never see."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import ClassVar

import numpy as np

from duacompiler.checking.bounds import fewest_draws, mean_bound, passing_rate
from duacompiler.checking.criteria import Agreement
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.schedule import Schedule, affordable
from duacompiler.checking.trial import Draws
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import scenarios
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.estimation import Sensitivities
from duacompiler.sizing.perturbation import Perturbation
from duacompiler.sizing.search import Family, find_scale, scale_error, tail_level
from duacompiler.sizing.sensitivity import Sensitivity, layer_variances

# Seconds, with the least and the most to run in them. More give steadier sizes, and a slower compile.
Budget = tuple[float, int, int]
_MOST_BATCHES = 16  # In one draw
_GRADIENT_BLENDS = 0.3, 64, 1000
_STEADY = 0.08  # Near the limit, a larger error of the scale is worth more draws.
_NEAR = 1.4  # A level within this factor of 1 is near the limit.

# Each of these trades edges for the chance that the first attempt passes.
_AIM = 0.8  # The share of the failure rate that a check would pass, at which sizing aims
_MOST_OF_DELTA = 0.4  # However long the check, sizing aims at no more of δ, so that another check passes too.
_ERROR_MARGIN = 1.02
_UNSEEN_ROWS = 8  # New inputs hold noisier ones than any of n rows: by about this over n.
_BOX_MARGIN = 1.3  # Real inputs in a box can be somewhat noisier than all that we make up.
_CLASS_MARGIN = 0.95  # Below 1, since later attempts are small steps up.

# Rough draws settle the one count for all. A few can miss a heavy tail, so a long step is measured again.
_UNIFORM_ROUNDS = 4
_MOST_COPIES, _MOST_LEVEL = 1e18, 1e3

_LEAST_TUNING_ROWS = 128  # Fewer are repeated, and get as many more blends.
_WORST = 0.2  # The share of draws on which single rows are compared with their batch
_LEAST_ROOM = 0.01  # The share of the allowed loss that counts as free, however few the held-out rows
_FAULTLESS_DRAWS, _FAULTLESS_LEVEL = 5, 0.5  # Where faults are rare, the median of so many draws has none.


def _is_near(level: float) -> bool:
    return 1 / _NEAR < level < _NEAR


class Gauge(ABC):
    """What a construction may ask about the network `plain`, which has one copy of each filter.

    The rows `fit` give the proportions of the counts, and the rows `tune` their scale.
    """

    # What each attempt multiplies the edges by, the safest last. Being fixed, no held-out row shapes a count.
    growth: ClassVar[tuple[float, ...]]
    rough_draws: ClassVar[Budget]
    precise_draws: ClassVar[Budget]

    def __init__(
        self, plain: Model, requirement: Requirement, calibration: Calibration, schedule: Schedule
    ) -> None:
        self.plain, self.requirement = plain, requirement
        self.calibration, self.schedule = calibration, schedule
        self.fit = calibration.rows(0, len(calibration) // 2)
        self.tune, self.margin = self._tuning()
        self.criterion = requirement.criterion(self.tune)
        self.epsilon = self.fit.by_output(self.criterion.epsilon)
        self._risk = schedule.risks[0]
        self._uniform: dict[float, float] = {}

    @abstractmethod
    def _tuning(self) -> tuple[Reference, float]:
        """The rows to draw on, and the factor by which to stay inside the limit."""

    @abstractmethod
    def _level(self, draws: Draws, rate: float, row_rate: float) -> float: ...

    def sensitivities(
        self, centered: Collection[str] = (), by_weight: bool = False, plain: Model | None = None
    ) -> list[Sensitivity]:
        """One for each layer. Those in `centered` may get offsets. See `Sensitivity` for `by_weight`.

        `plain` stands in for the gauge's own, with other filters on the same layers.
        """
        calibration, (seconds, least, most) = self.calibration, _GRADIENT_BLENDS
        by_margin = self.requirement.by_class
        estimator = Sensitivities(
            plain or self.plain,
            calibration.comparator,
            self.fit,
            self.epsilon,
            set(centered),
            by_margin,
            by_weight,
        )
        count = affordable(seconds, calibration.run_time.row, least, most)
        return estimator.estimate(self.fit.examples + calibration.blends(self.fit.examples, count))

    def perturbation(self) -> Perturbation:
        return Perturbation(self.plain, self.calibration.comparator, self.epsilon)

    def _rates(self, model: Model) -> tuple[float, float]:
        """The failure rates, of batches and of single rows, at which a network will pass its check."""
        delta, draws = self.requirement.delta, self.schedule.draws(model)
        rows = min(draws, max(self.schedule.independent_rows, fewest_draws(delta, self._risk)))
        batches, single = (_AIM * passing_rate(n, delta, self._risk) for n in (draws, rows))
        return min(_MOST_OF_DELTA * delta, batches), single

    def _draws(self, model: Model, batch: int | None, count: int, label: str, batches: int = 1) -> Draws:
        harshest = export_model(scenarios(model)[0], "seeded")
        return self.calibration.comparator.draws(harshest, self.tune, batch, count, label, batches)

    def level(self, model: Model, precise: bool = True) -> float:
        """The error that the aimed-at share of draws exceeds, as a multiple of the limit."""
        batch, rates = self.criterion.batch(self.requirement.batch), self._rates(model)
        run_time, batches = self.calibration.run_time, 1
        if batch:  # Where rows cost less than the draw, it runs more, so that rare ones are met often.
            spare = run_time.draw(model, "seeded", 0)
            batches = affordable(spare, batch * run_time.row, 1, min(_MOST_BATCHES, len(self.tune) // batch))
        each = run_time.draw(model, "seeded", batches * (batch or len(self.tune)))
        seconds, least, most = self.precise_draws if precise else self.rough_draws
        seconds *= self.schedule.patience
        count = affordable(seconds, each, least, most)
        draws = self._draws(model, batch, count, "sizing", batches)
        level = self.margin * self._level(draws, *rates)
        # A heavy tail leaves the level uncertain. Where it may be the last, it gets the time that is left.
        left = int(seconds / each) - count
        if precise and left >= count and _is_near(level):
            error = scale_error(self.criterion.scores(draws), rates[0])
            if error > _STEADY:
                more = min(left, round(count * ((2 * error / _STEADY) ** 2 - 1)))
                draws = Draws.joined([draws, self._draws(model, batch, more, "further sizing", batches)])
                level = self.margin * self._level(draws, *rates)
        return level

    def uniform_copies(self, found: Sequence[Sensitivity], sized: Model, loosened: float = 1) -> float:
        """About the one count for all that is within `loosened` times the limit, as `sized` is."""
        if loosened not in self._uniform:
            # Without centering, the variance is usually about twice as large.
            copies = 2 * sum(float(s.variance.sum(dtype=np.float64)) for s in found)
            copies /= sum(layer_variances(found, sized).values()) or 1
            for _ in range(_UNIFORM_ROUNDS):
                copies = min(max(copies, 1), _MOST_COPIES)
                model = EdgeReplication(copies=round(copies))(self.plain)
                level = self.level(model, False) / loosened / self.margin
                copies *= min(level, _MOST_LEVEL) ** 2
                if _is_near(level):
                    break
            self._uniform[loosened] = copies
        return self._uniform[loosened]

    def sized_uniform(self, family: Family, start: float) -> Model:
        """The member of a family with one count for all. `uniform_copies` then gives this better count."""
        scale = find_scale(family, self.level, start)
        self._uniform[1] = scale / self.margin**2
        return family.build(scale)

    def rarely_faulty(self, smallest: Model) -> bool:
        """Whether nearly all draws have no fault, and pass. A few more copies would only fail more often."""
        filters = [edge.filter_blocks for edge in droppable_edges(scenarios(self.plain)[0])]
        rate, row_rate = self._rates(smallest)
        # A fault need not harm the one row of a draw, so rows may take twice their rate.
        if not 0 < sum(f.blocks * f.law.rate for f in filters) <= min(rate, 2 * row_rate):
            return False
        errors = self._draws(smallest, None, _FAULTLESS_DRAWS, "one copy").errors
        return bool(np.median(self.criterion.in_units(errors)) < _FAULTLESS_LEVEL)


class ErrorGauge(Gauge):
    """For a limit on errors. Blends and a margin stand in for inputs that are noisier than any row."""

    growth = (1, 1.4, 3, 15, 300)
    rough_draws, precise_draws = (0.05, 4, 50), (0.7, 28, 600)

    def _tuning(self) -> tuple[Reference, float]:
        calibration = self.calibration
        rows = calibration.rows(len(self.fit))
        margin = (_ERROR_MARGIN + _UNSEEN_ROWS / len(rows)) * (_BOX_MARGIN if calibration.made_up else 1)
        repeated = rows[np.arange(max(len(rows), _LEAST_TUNING_ROWS)) % len(rows)]
        with suppress(DuacError):  # The source may be undefined between its examples.
            blends = calibration.blends(rows.examples, _LEAST_TUNING_ROWS**2 // len(repeated))
            rows = repeated + calibration.comparator.reference(blends)
        return rows, margin

    def _level(self, draws: Draws, rate: float, row_rate: float) -> float:
        scores = self.criterion.scores(draws)
        # Among the worst draws, how often a given row is that bad as well.
        bad = self.criterion.in_units(draws.row_errors) > np.quantile(scores, 1 - _WORST, method="lower")
        share = float(np.clip(np.mean(bad) / _WORST, 1 / self.requirement.batch, 1))
        return tail_level(scores, min(rate, row_rate / share))


class ClassGauge(Gauge):
    """For a limit on classes. They hang on a few rows near a tie, so all rows count, and steps are small."""

    growth = (1, 1.2, 1.45, 1.8, 2.3, 3.2, 6, 25)
    rough_draws, precise_draws = (0.15, 10, 150), (1.5, 48, 1500)

    def _tuning(self) -> tuple[Reference, float]:
        return self.calibration.rows(), _CLASS_MARGIN

    def _level(self, draws: Draws, rate: float, row_rate: float) -> float:
        criterion = self.criterion
        assert isinstance(criterion, Agreement)
        # What the bound on new inputs would exceed its least value by, over what it may.
        least, bound = (
            mean_bound(losses, self._risk, criterion.allowed, self.schedule.independent_rows)
            for losses in (np.zeros(1), criterion.row_losses(draws) / len(draws))
        )
        on_average = (bound - least) / max(criterion.allowed - least, _LEAST_ROOM * criterion.allowed)
        return max(tail_level(criterion.scores(draws), rate), on_average)


def gauge_for(requirement: Requirement) -> type[Gauge]:
    return ClassGauge if requirement.by_class else ErrorGauge
