"""Decides whether draws meet a contract, in memory that does not grow with their number."""

import math
from dataclasses import dataclass, replace

import numpy as np

from duacompiler.checking.bounds import allowed_failures, failure_bound, plausible_failures
from duacompiler.checking.reference import Reference
from duacompiler.checking.trial import Draws
from duacompiler.ir_schemas.base import Array
from duacompiler.runtime.runner import Outputs

NORMS = (1, 2, 4)
_SAMPLE = 2000
_LEAST_BEFORE_STOP = 32
_REFUTATION_RISK = 1e-6


@dataclass(frozen=True)
class Criterion:
    """Scores each draw; a score above 1 fails. `epsilon` is in the order of the float outputs."""

    epsilon: Array
    agreement: float | None = None
    rows: int = 1

    @property
    def changes_allowed(self) -> float:
        """The rows that may change class. Half a row more keeps a score finite when none may."""
        assert self.agreement is not None
        return math.floor((1 - self.agreement) * self.rows + 1e-9) + 0.5

    def scores(self, errors: Array, shares: Array | None = None) -> Array:
        if self.agreement is not None and shares is not None:
            return np.asarray((np.rint((1 - shares[:, 0]) * self.rows) + 0.5) / self.changes_allowed)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(errors > 0, errors / self.epsilon, 0).max(axis=1, initial=0))

    def score(self, outputs: Outputs, rows: Reference) -> float:
        """The score of one network on all the rows."""
        agreeing = np.mean(rows.classes(outputs) == rows.own_classes) if rows.class_output else 1
        errors = rows.errors(outputs, slice(None)).max(axis=0, keepdims=True)
        return float(replace(self, rows=len(rows)).scores(errors, np.array([[agreeing]]))[0])


class _Tail:
    """Counts the scores above 1, and keeps the largest few."""

    def __init__(self, planned: int, allowed: int) -> None:
        self.planned, self.allowed = planned, allowed
        self.seen = self.failures = 0
        self._largest = np.zeros(0)

    def add(self, scores: Array) -> None:
        scores = scores[: self.planned - self.seen]
        self.seen += len(scores)
        self.failures += int(np.count_nonzero(scores > 1))
        self._largest = np.sort(np.concatenate([self._largest, scores]))[-self.allowed - 1 :]

    def above(self, level: float) -> int:
        """How many scores exceed a level that is no lower than the passing one."""
        return int(np.count_nonzero(self._largest > level))

    def passing_level(self) -> float:
        """The least multiple of the limit that these draws pass; with a margin if they were cut short."""
        return float(self._largest[0] if self.seen == self.planned else 1.15 * self._largest[-1])


class Check:
    """A check of `planned` draws on `rows` held-out rows.

    With `proved`, a bound on the failure probability that stands without it, the draws need only be
    consistent with that bound. Unless `binding`, there is nothing to fail and so no early stop.
    """

    def __init__(
        self,
        criterion: Criterion,
        planned: int,
        rows: int,
        delta: float,
        risk: float,
        *,
        binding: bool = True,
        proved: float | None = None,
    ) -> None:
        self.criterion, self.risk, self.binding = criterion, risk, binding

        def tail(draws: int) -> _Tail:
            if proved is None:
                return _Tail(draws, allowed_failures(draws, delta, risk))
            return _Tail(draws, plausible_failures(draws, proved, _REFUTATION_RISK))

        self.batches = tail(planned)
        # Draws that reuse rows speak only of those rows, so a second bound counts each row once.
        self.rows = tail(min(planned, rows)) if criterion.agreement is None else None
        self.sample = np.zeros((0, len(criterion.epsilon)))
        self.sample_scores = np.zeros(0)
        self._powers = np.zeros((len(NORMS), len(criterion.epsilon)))
        self._shares = np.zeros(3)

    def add(self, draws: Draws) -> bool:
        """Counts some draws, and says whether more could still change the verdict."""
        scores = self.criterion.scores(draws.errors, draws.shares)
        self.batches.add(scores)
        if self.rows:
            self.rows.add(self.criterion.scores(draws.row_errors))
        self.sample = np.concatenate([self.sample, draws.errors])[:_SAMPLE]
        self.sample_scores = np.concatenate([self.sample_scores, scores])[:_SAMPLE]
        with np.errstate(over="ignore"):
            self._powers += [(draws.errors**q).sum(axis=0) for q in NORMS]
        self._shares += draws.shares.sum(axis=0)
        return not self.binding or self.passed or self.batches.seen < _LEAST_BEFORE_STOP

    @property
    def passed(self) -> bool:
        finite = bool(np.isfinite(self._powers[0]).all())
        return finite and all(tail.failures <= tail.allowed for tail in (self.batches, self.rows) if tail)

    def verdict(self, tail: _Tail) -> tuple[int, float]:
        """The failures and the bound on their rate: at the limit, or without one, at the level reached."""
        failures = tail.failures if self.binding else tail.above(self.passing_level())
        return failures, failure_bound(failures, tail.seen, self.risk)

    def passing_level(self) -> float:
        if not np.isfinite(self._powers[0]).all():
            return np.inf
        return max(tail.passing_level() for tail in (self.batches, self.rows) if tail)

    def norms(self) -> Array:
        """The L^q error of each float output, for each q of `NORMS`."""
        return np.asarray((self._powers / self.batches.seen) ** (1 / np.array(NORMS))[:, None])

    def shares(self) -> list[float | None]:
        """The means of `Draws.shares`."""
        return [None if np.isnan(total) else float(total / self.batches.seen) for total in self._shares]
