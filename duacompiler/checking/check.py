"""Decides whether draws meet a contract, in memory that does not grow with their number."""

import numpy as np

from duacompiler.checking.criteria import Criterion, MeanLoss, Plan, Tail
from duacompiler.checking.reference import Reference
from duacompiler.checking.trial import Draws
from duacompiler.ir_schemas.base import Array

NORMS = (1, 2, 4)
_SAMPLE = 2000  # Draws whose scores a report keeps
_LEAST_BEFORE_STOP = 32  # Fewer would say too little about what could pass.


class Check:
    """The draws of a `plan` on held-out `rows`. Unless `binding`, nothing can fail, so none is skipped.

    `corners` holds the checks of all scenarios that were run, this one among them.
    """

    def __init__(self, criterion: Criterion, plan: Plan, rows: Reference, binding: bool = True) -> None:
        self.criterion, self.plan, self.binding = criterion, plan, binding
        self.batches = Tail(plan, plan.draws, criterion.scores)
        self.new_inputs = criterion.on_new_inputs(rows, plan)
        self._bounds: list[Tail | MeanLoss] = [self.batches, *self.new_inputs]
        self.corners = [self]
        self.sample_scores = np.zeros(0)
        self._powers = np.zeros((len(NORMS), len(criterion.epsilon)))
        self._shares = np.zeros(3)

    def add(self, draws: Draws) -> bool:
        """Counts some draws, and says whether more could still change the verdict."""
        for bound in self._bounds:
            bound.add(draws)
        self.sample_scores = np.concatenate([self.sample_scores, self.criterion.scores(draws)])[:_SAMPLE]
        with np.errstate(over="ignore"):
            self._powers += [(draws.errors**q).sum(axis=0) for q in NORMS]
        self._shares += draws.shares.sum(axis=0)
        settled = [bound.settle() for bound in self.new_inputs]
        if self.plan.may_stop and all(settled) and self.batches.settle():
            return False
        hopeless = not self._finite or any(bound.hopeless for bound in self._bounds)
        return not (self.binding and hopeless and self.batches.seen >= _LEAST_BEFORE_STOP)

    @property
    def _finite(self) -> bool:
        return bool(np.isfinite(self._powers[0]).all())

    @property
    def passed(self) -> bool:
        return self._finite and all(bound.passed for bound in self._bounds)

    def verdict(self, tail: Tail) -> tuple[int, float]:
        """The failures and the bound on their rate: at the limit, or without one, at the level reached."""
        return tail.verdict(None if self.binding else self.passing_level())

    def passing_level(self) -> float:
        return max(bound.passing_level() for bound in self._bounds) if self._finite else np.inf

    def norms(self) -> Array:
        """The L^q error of each float output, for each q of `NORMS`."""
        return np.asarray((self._powers / self.batches.seen) ** (1 / np.array(NORMS))[:, None])

    def shares(self) -> list[float | None]:
        """The means of `Draws.shares`."""
        return [None if np.isnan(total) else float(total / self.batches.seen) for total in self._shares]
