"""Where the examples of a compile or a check come from, and how they are dealt out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from duacompiler.checking.bounds import fewest_draws
from duacompiler.checking.contract import Contract
from duacompiler.data.dataset import Dataset
from duacompiler.data.stress import Domain
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.examples import Examples

LEAST_FOR_SIZING = 16
_MOST_BYTES = 2**27


@dataclass(frozen=True)
class Split:
    """`sizing` may shape the counts. `held` is for the check alone."""

    sizing: Examples | None
    held: Examples


class Pool:
    """A user's distinct examples in random order, or without them, inputs that stress the contract's box."""

    def __init__(
        self, ports: Sequence[Port], contract: Contract, data: Any, labels: Any, rng: np.random.Generator
    ) -> None:
        self._contract, self._rng = contract, rng
        shapes: Mapping[str, tuple[int, ...]] = contract.shapes
        self._dataset = None if data is None else Dataset(data, labels, ports, shapes)
        if self._dataset:
            self._order = rng.permutation(np.array(contract.unseen(self._dataset.distinct()), np.int64))
            self.probe = self._dataset.take(self._order[:7] if len(self._order) else np.arange(1))
            shapes = {name: array.shape[1:] for name, array in self.probe.arrays.items()}
        self.domain = None if contract.box is None else Domain.of(ports, contract.box, shapes)
        if not self._dataset:
            assert self.domain is not None
            self.probe = self.domain.sample(7, rng)

    @property
    def has_data(self) -> bool:
        return self._dataset is not None

    def split(self, most: int, sized: bool, refine: Callable[[Domain, Examples], None]) -> Split:
        """At most `most` rows for the check unless it needs more, and if `sized`, twice that for sizing.

        `refine` may change made-up inputs in place, row by row.
        """
        contract = self._contract
        risk = 1 - contract.confidence
        needed = max(fewest_draws(contract.delta, risk), contract.batch)
        # With these, four attempts can each pass at their share of the risk.
        ample = max(fewest_draws(contract.delta, risk / 4) + 1, contract.batch)
        most = min(most, max(128, _MOST_BYTES // self.probe.row_bytes))
        wanted = max(most, 2 * ample)
        if self._dataset is None:
            assert self.domain is not None
            rows = self.domain.sample(wanted + 2 * most * sized, self._rng)
            refine(self.domain, rows)
            return Split(rows[wanted:] if sized else None, rows[:wanted])
        size, spare = len(self._order), LEAST_FOR_SIZING * sized
        if size < needed + spare:
            unseen = " that did not size the network" * bool(contract.sizing_rows)
            raise DuacError(
                f"the data have {size:,} distinct examples{unseen}, but delta = {contract.delta:g} at "
                f"confidence {contract.confidence:g} with batches of {contract.batch} "
                f"takes {needed + spare:,}"
                + f" ({needed:,} to check and {spare} to size)" * sized
                + "; give more, or raise --delta or lower --confidence"
            )
        held_out = min(
            wanted,
            size - spare,
            max(ample, size // (3 if contract.agreement is None else 2)) if sized else size,
        )
        sizing = self._dataset.take(self._order[held_out:][: 2 * most]) if sized else None
        return Split(sizing, self._dataset.take(self._order[:held_out]))
