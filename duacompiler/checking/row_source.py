"""Where the examples of a compile or a check come from, and how many each side gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.contract import Evidence
from duacompiler.checking.reference import Sample
from duacompiler.checking.requirement import Proved, Requirement
from duacompiler.data.dataset import Dataset
from duacompiler.data.splitting import Rows
from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.options.networks import CheckOptions
from duacompiler.runtime.examples import Examples

LEAST_FOR_SIZING = 16
_MOST_BYTES = 2**27
_PROBE_ROWS = 7  # Unlike the sizes of most axes, so that a batch axis shows
_LEAST_HELD = 128  # Rows for the check, however many bytes they take


@dataclass(frozen=True)
class Split:
    """`sizing` may shape the counts. `held` is for the check alone, and `dealt` says how its rows count."""

    sizing: Examples | None
    held: Examples
    dealt: tuple[Sample, ...] = ()


class RowSource:
    """A user's examples in random order, or without them, inputs that stress the requirement's box."""

    def __init__(
        self,
        ports: Sequence[Port],
        requirement: Requirement,
        options: CheckOptions,
        rng: np.random.Generator,
        earlier: Evidence | None = None,
    ) -> None:
        """`earlier` is the evidence of a compiled file, whose sizing rows are then set aside."""
        data, labels, groups, earlier = options.data, options.labels, options.groups, earlier or Evidence()
        self._rng, self.grouped, self._used = rng, groups is not None, earlier.sizing_rows
        shapes: Mapping[str, tuple[int, ...]] = requirement.shapes
        self._dataset = None
        if data is not None:
            self._dataset = Dataset(data, labels, ports, shapes, groups=groups, columns=earlier.columns)
            marks = self._dataset.fingerprints()
            self._rows = Rows(marks, self._dataset.groups, self._used, rng)
            different = np.unique(np.array(marks), return_index=True)[1]
            self.probe = self._dataset.take(different[:_PROBE_ROWS])
            shapes = {name: array.shape[1:] for name, array in self.probe.arrays.items()}
        else:
            shapes = {**(earlier.proved.shapes if earlier.proved else {}), **shapes}
        self.domain = None if requirement.box is None else Domain.of(ports, requirement.box, shapes)
        if not self._dataset:
            assert self.domain is not None
            self.probe = self.domain.sample(_PROBE_ROWS, rng)

    @property
    def has_data(self) -> bool:
        return self._dataset is not None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._dataset.columns if self._dataset else ()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input for one example."""
        return {name: array.shape[1:] for name, array in self.probe.arrays.items()}

    def most_held(self, requirement: Requirement, proved: Proved | None, most: int, sized: bool) -> int:
        """A bound on the rows that `split` would give the check. It makes none, but refuses too few."""
        wanted = self._counts(requirement, proved, most, sized)[-1]
        return min(wanted, self._dataset.size) if self._dataset else wanted

    def _counts(
        self, requirement: Requirement, proved: Proved | None, most: int, sized: bool
    ) -> tuple[int, int, int]:
        """`most` as memory limits it, the rows that are ample for the check, and those that it should get."""
        risk, rate = requirement.risk, None if proved else requirement.row_rate
        batch = 1 if requirement.by_class else requirement.batch
        needed, spare = 1 if rate is None else max(fewest_draws(rate, risk), batch), LEAST_FOR_SIZING * sized
        if self._dataset and self._rows.distinct < needed + spare:
            raise DuacError(self._too_few(requirement, self._rows.distinct, needed, spare))
        # With these, four attempts can each pass at their share of the risk.
        ample = max(1 if rate is None else fewest_draws(rate, risk / 4) + 1, batch)
        most = min(most, max(_LEAST_HELD, _MOST_BYTES // self.probe.row_bytes))
        return most, ample, max(most, 2 * ample)

    def split(self, requirement: Requirement, proved: Proved | None, most: int, sized: bool) -> Split:
        """At most `most` rows for the check unless it needs more, and if `sized`, twice that for sizing."""
        most, ample, wanted = self._counts(requirement, proved, most, sized)
        if self._dataset is None:
            assert self.domain is not None
            rows = self.domain.sample(wanted + 2 * most * sized, self._rng)
            return Split(rows[wanted:] if sized else None, rows[:wanted])
        distinct, groups, spare = self._rows.distinct, self._rows.groups, LEAST_FOR_SIZING * sized
        share = groups // requirement.held_parts if sized else groups
        held = min(wanted, groups - spare, max(ample, share))
        deal = self._rows.deal(held, min(ample, distinct - spare), wanted, 2 * most * sized)
        if sized and len(deal.sizing) < 2:
            raise DuacError("the groups share nearly all their rows, so none is left to size with; give more")
        extra = deal.distinct[~np.isin(deal.distinct, deal.occurring)]
        numbers = np.concatenate([deal.occurring, extra])
        places = np.arange(len(deal.occurring)), np.flatnonzero(np.isin(numbers, deal.distinct))
        dealt = [Sample(some, self._rows.group[numbers[some]]) for some in places]
        sizing = self._dataset.take(deal.sizing) if sized else None
        return Split(sizing, self._dataset.take(numbers), tuple(dealt[: 1 if np.array_equal(*places) else 2]))

    def _too_few(self, requirement: Requirement, distinct: int, needed: int, spare: int) -> str:
        have = f"{distinct:,} " + (
            "groups with examples of their own" if self.grouped else "distinct examples"
        )
        have += " that did not size the network" * bool(self._used)
        asked, remedy = requirement.wording
        return (
            f"the data have {have}, but {asked} at confidence {requirement.confidence:g} "
            f"takes {needed + spare:,}"
            + f" ({needed:,} to check and {spare} to size)" * bool(spare)
            + f"; give more, {remedy}, or lower --confidence"
        )
