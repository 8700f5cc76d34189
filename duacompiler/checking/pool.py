"""Where the examples of a compile or a check come from, and how many each side gets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Sample
from duacompiler.data.dataset import Dataset
from duacompiler.data.splitting import Rows
from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples

LEAST_FOR_SIZING = 16
_MOST_BYTES = 2**27


@dataclass(frozen=True)
class Split:
    """`sizing` may shape the counts. `held` is for the check alone, and `dealt` says how its rows count."""

    sizing: Examples | None
    held: Examples
    dealt: tuple[Sample, ...] = ()


class Pool:
    """A user's examples in random order, or without them, inputs that stress the contract's box."""

    def __init__(
        self,
        ports: Sequence[Port],
        contract: Contract,
        data: Any,
        labels: Any,
        groups: Any,
        rng: np.random.Generator,
    ) -> None:
        self._rng, self.grouped = rng, groups is not None
        shapes: Mapping[str, tuple[int, ...]] = contract.shapes
        self._dataset = None
        if data is not None:
            self._dataset = Dataset(data, labels, ports, shapes, groups=groups, columns=contract.columns)
            marks = self._dataset.fingerprints()
            self._rows = Rows(marks, self._dataset.groups, contract.sizing_rows, rng)
            different = np.unique(np.array(marks), return_index=True)[1]
            self.probe = self._dataset.take(different[:7])
            shapes = {name: array.shape[1:] for name, array in self.probe.arrays.items()}
        else:
            shapes = {**contract.proved_shapes, **shapes}
        self.domain = None if contract.box is None else Domain.of(ports, contract.box, shapes)
        if not self._dataset:
            assert self.domain is not None
            self.probe = self.domain.sample(7, rng)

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

    def split(
        self, contract: Contract, most: int, sized: bool, refine: Callable[[Domain, Examples], None]
    ) -> Split:
        """At most `most` rows for the check unless it needs more, and if `sized`, twice that for sizing.

        `refine` may change made-up inputs in place, row by row.
        """
        risk, rate = 1 - contract.confidence, contract.row_rate
        batch = contract.batch if contract.agreement is None else 1
        needed = 1 if rate is None else max(fewest_draws(rate, risk), batch)
        # With these, four attempts can each pass at their share of the risk.
        ample = max(1 if rate is None else fewest_draws(rate, risk / 4) + 1, batch)
        most = min(most, max(128, _MOST_BYTES // self.probe.row_bytes))
        wanted = max(most, 2 * ample)
        if self._dataset is None:
            assert self.domain is not None
            rows = self.domain.sample(wanted + 2 * most * sized, self._rng)
            refine(self.domain, rows)
            return Split(rows[wanted:] if sized else None, rows[:wanted])
        distinct, groups, spare = self._rows.distinct, self._rows.groups, LEAST_FOR_SIZING * sized
        if distinct < needed + spare:
            raise DuacError(self._too_few(contract, distinct, needed, spare))
        share = groups // (3 if contract.agreement is None else 2) if sized else groups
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

    def _too_few(self, contract: Contract, distinct: int, needed: int, spare: int) -> str:
        have = f"{distinct:,} " + (
            "groups with examples of their own" if self.grouped else "distinct examples"
        )
        have += " that did not size the network" * bool(contract.sizing_rows)
        asked, remedy = f"delta = {contract.delta:g} with batches of {contract.batch}", "raise --delta"
        if contract.agreement is not None:
            asked, remedy = f"agreement {contract.agreement:g} on new inputs", "lower --agreement"
        return (
            f"the data have {have}, but {asked} at confidence {contract.confidence:g} "
            f"takes {needed + spare:,}"
            + f" ({needed:,} to check and {spare} to size)" * bool(spare)
            + f"; give more, {remedy}, or lower --confidence"
        )
