"""What a draw must meet, and how held-out rows then speak of new inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from duacompiler.checking.bounds import (
    allowed_failures,
    failure_bound,
    fewest_draws,
    mean_bound,
    plausible_failures,
)
from duacompiler.checking.reference import Reference, Sample
from duacompiler.checking.trial import Draws
from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.runner import Outputs

_REFUTATION_RISK = 1e-6  # The chance that draws refute a sound proof
_STANDARD_ERRORS = 3
_ROW_NOISE = 3  # After n draws the means of rows are still noisy, which raises a bound by about this over n.
_EARLY_SHARE, _MOST_LOOKS, _WORTH_A_LOOK = 0.4, 4, 1.4  # A look must spare draws by the last factor.
_CUT_SHORT_MARGIN = 1.15  # Draws that were not run may be worse than all that were.


@dataclass(frozen=True)
class Plan:
    """`draws` must bound a failure rate by `delta`, or only be consistent with a `proved` bound on it.

    If it `may_stop`, the check also looks at the draws so far a few times, and ends once they suffice.
    """

    draws: int
    delta: float
    risk: float
    proved: float | None = None
    may_stop: bool = False

    def looks(self, observations: int) -> tuple[list[int], float]:
        """The counts at which to look early, and the risk of each look. The last one has what they leave."""
        early = _EARLY_SHARE * self.risk
        if not self.may_stop or observations < fewest_draws(self.delta, self.risk - early):
            return [], 0
        for number in range(_MOST_LOOKS, 0, -1):
            first = fewest_draws(self.delta, early / number)
            if (first << number - 1) * _WORTH_A_LOOK <= observations:
                return [first << k for k in range(number)], early / number
        return [], 0

    def allowed(self, observations: int) -> int:
        if self.proved is None:
            return allowed_failures(observations, self.delta, self.risk)
        return plausible_failures(observations, self.proved, _REFUTATION_RISK)


class Tail:
    """Counts the scores above 1 among the first `planned` draws, and keeps the largest few."""

    def __init__(self, plan: Plan, planned: int, scores: Callable[[Draws], Array]) -> None:
        self._looks, each = plan.looks(planned)
        self._early, self._risk = replace(plan, risk=each), plan.risk - each * len(self._looks)
        self.planned, self.allowed = planned, replace(plan, risk=self._risk).allowed(planned)
        self.seen = self.failures = 0
        self._scores, self._largest = scores, np.zeros(0)

    def add(self, draws: Draws) -> None:
        scores = self._scores(draws)[: self.planned - self.seen]
        self.seen += len(scores)
        self.failures += int(np.count_nonzero(scores > 1))
        self._largest = np.sort(np.concatenate([self._largest, scores]))[-self.allowed - 1 :]

    def settle(self) -> bool:
        """Takes a look if one is due, and says whether no more draws are needed.

        Each look has a risk of its own, so the bound holds wherever the draws end.
        """
        if self.seen < self.planned and self._looks and self._looks[0] <= self.seen:
            self._looks = [look for look in self._looks if look > self.seen]
            if self.failures <= (allowed := self._early.allowed(self.seen)):
                self.planned, self.allowed, self._risk = self.seen, allowed, self._early.risk
                self._largest = self._largest[-allowed - 1 :]
        return self.seen == self.planned

    @property
    def hopeless(self) -> bool:
        return self.failures > self.allowed

    @property
    def passed(self) -> bool:
        return not self.hopeless

    def verdict(self, level: float | None = None) -> tuple[int, float]:
        """The failures and the bound on their rate: at the limit, or at a `level` that these draws pass."""
        failures = self.failures if level is None else int(np.count_nonzero(self._largest > level))
        return failures, failure_bound(failures, self.seen, self._risk)

    def passing_level(self) -> float:
        """The least multiple of the limit that these draws pass; with a margin if they were cut short."""
        complete = self.seen == self.planned
        return float(self._largest[0] if complete else _CUT_SHORT_MARGIN * self._largest[-1])


class MeanLoss:
    """Bounds what the draws that were run lose on a new input, on average, from each row's mean loss."""

    def __init__(self, criterion: "Agreement", sample: Sample, risk: float) -> None:
        self._criterion, self._sample, self._risk = criterion, sample, risk
        self._draws, self._totals = 0, np.zeros(())
        self._squares = 0.0

    def add(self, draws: Draws) -> None:
        self._draws += len(draws)
        self._totals = self._totals + self._criterion.row_losses(draws)
        self._squares += float(np.sum(self._criterion.losses(draws) ** 2))

    def settle(self) -> bool:
        """This bound is for draws that the rows did not choose, so they never end early."""
        return False

    @property
    def hopeless(self) -> bool:
        """Whether more draws are unlikely to bring the bound down. Giving up early never passes a network."""
        mean = float(self._totals.mean()) / self._draws
        error = math.sqrt(max(0, self._squares / self._draws - mean**2) / self._draws)
        slack = 1 + _ROW_NOISE / self._draws
        return self.bound - _STANDARD_ERRORS * error > slack * self._criterion.allowed

    @property
    def bound(self) -> float:
        return mean_bound(self._sample.means(self._totals / self._draws), self._risk, self._criterion.allowed)

    @property
    def passed(self) -> bool:
        return self.bound <= self._criterion.allowed

    def passing_level(self) -> float:
        return self.bound / self._criterion.allowed


@dataclass(frozen=True)
class Criterion(ABC):
    """Scores each draw; a score above 1 fails. `epsilon` is the unit of error of each float output."""

    epsilon: Array

    @abstractmethod
    def scores(self, draws: Draws) -> Array: ...

    @abstractmethod
    def on_new_inputs(self, rows: Reference, plan: Plan) -> list[Tail] | list[MeanLoss]:
        """For each sample of the rows, a bound that must hold as well."""

    def batch(self, asked: int) -> int | None:
        """The rows of one draw, or None for all."""
        return asked

    def in_units(self, errors: Array) -> Array:
        """The largest error over the float outputs, each in units of its ε."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(errors > 0, errors / self.epsilon, 0).max(axis=-1, initial=0))

    @abstractmethod
    def score(self, outputs: Outputs, rows: Reference) -> float:
        """The score of one network on all the rows."""


class Closeness(Criterion):
    """Every float output is within its ε."""

    def scores(self, draws: Draws) -> Array:
        return self.in_units(draws.errors)

    def score(self, outputs: Outputs, rows: Reference) -> float:
        return float(self.in_units(rows.errors(outputs, slice(None))).max())

    def on_new_inputs(self, rows: Reference, plan: Plan) -> list[Tail]:
        """Draws that reuse rows speak only of those rows, so these bounds count each row once."""

        def tail(k: int, sample: Sample) -> Tail:
            planned = min(plan.draws, len(sample.leads))
            return Tail(plan, planned, lambda draws: self.in_units(draws.row_errors[:, k]))

        return [tail(*entry) for entry in enumerate(rows.samples)]


@dataclass(frozen=True)
class Agreement(Criterion):
    """At most a share `allowed` of the `rows` changes its class. Unless `new_inputs`, that is all."""

    allowed: float
    rows: int
    new_inputs: bool = True

    @property
    def changes_allowed(self) -> float:
        """The rows that may change class. Half a row more keeps a score finite when none may."""
        return math.floor(self.allowed * self.rows + 1e-9) + 0.5

    def losses(self, draws: Draws) -> Array:
        """The share of the rows that each draw loses."""
        return np.asarray(1 - draws.shares[:, 0])

    def row_losses(self, draws: Draws) -> Array:
        """What each row loses, summed over the draws."""
        return np.asarray(draws.changes[:, 0].sum(axis=0))

    def scores(self, draws: Draws) -> Array:
        return np.asarray(
            np.maximum(np.rint(self.losses(draws) * self.rows) + 0.5, 0.5) / self.changes_allowed
        )

    def score(self, outputs: Outputs, rows: Reference) -> float:
        return float(self.scores(Draws.scored(rows, outputs))[0])

    def batch(self, asked: int) -> None:
        return None

    def on_new_inputs(self, rows: Reference, plan: Plan) -> list[MeanLoss]:
        needed = self.new_inputs and plan.proved is None
        return [MeanLoss(self, sample, plan.risk) for sample in rows.samples if needed]


class Accuracy(Agreement):
    """Accuracy falls by at most `allowed`. A row that the source gets wrong can make up for another."""

    def losses(self, draws: Draws) -> Array:
        return np.asarray(draws.shares[:, 2] - draws.shares[:, 1])

    def row_losses(self, draws: Draws) -> Array:
        return np.asarray(draws.changes[:, 1].sum(axis=0))
