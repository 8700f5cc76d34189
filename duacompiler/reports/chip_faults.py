"""Whether a tested chip's faults are within those that its network was sized for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import scipy

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import AT_ZERO, ON, Cells
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.ir_schemas.wording import listed, printable
from duacompiler.reports.phrases import KINDS_SHOWN, percent
from duacompiler.runtime.manifest import FilterInput

LEVEL = 0.01  # The most chips that are called outside, of those whose faults come at the rates sized for
_Kind = tuple[str, int, tuple[float, float]]


@dataclass(frozen=True)
class FaultCount:
    """`faulty` of a layer's `total` cells or copies have this kind of fault."""

    layer: str
    kind: str
    faulty: int
    total: int
    sized_for: tuple[float, float]
    within: bool

    def __str__(self) -> str:
        rates = " to ".join(percent(end, 6) for end in sorted({*self.sized_for}))
        return f"{self.layer!r} has {percent(self.faulty / self.total)} {self.kind} (sized for {rates})"


def count_faults(
    inputs: tuple[FilterInput, ...], feeds: Mapping[str, Array], model: Model | None
) -> tuple[FaultCount, ...]:
    """An exact binomial test for each layer and kind, which share `LEVEL`.

    Too few faults count only without a repair, since such a network is scaled or checked for its rates.
    """
    layers = {edge.filter_blocks.identity: edge for edge in droppable_edges(model)} if model else {}
    found = []
    for entry in inputs:
        edge = layers.get(entry.identity)
        repairs = edge and edge.filter_blocks.redundancy.repairs
        for kind, faulty, (low, high) in _kinds(entry, edge, feeds[entry.name]):
            name = edge.name if edge else entry.identity
            found.append((name, kind, faulty, entry.size, (0.0 if repairs else low, high)))

    def within(faulty: int, total: int, rates: tuple[float, float]) -> bool:
        tails = scipy.special.bdtr(faulty, total, rates[0]), scipy.special.bdtrc(faulty - 1, total, rates[1])
        return bool(min(tails) >= LEVEL / (2 * len(found)))

    return tuple(FaultCount(*each, within(*each[2:])) for each in found)


def _kinds(entry: FilterInput, edge: Edge | None, states: Array) -> Iterator[_Kind]:
    law = edge and edge.filter_blocks.law
    if isinstance(law, Cells):
        yield "stuck at zero", int(np.count_nonzero(states == AT_ZERO)), law.at_zero
        yield "stuck on", int(np.count_nonzero(states == ON)), law.on
    elif law and law.uniform:
        rates = [corner.rate for corner in law.scenarios()]
        yield "failed", int(np.count_nonzero(states != 1)), (min(rates), max(rates))


def describe_counts(counts: tuple[FaultCount, ...]) -> str:
    if not counts:
        return "The chip's faults were not compared, since the file gives no rate for each layer"
    level = f"allowing for sampling error at the {percent(LEVEL)} level"
    if outside := [str(count) for count in counts if not count.within]:
        return printable(
            f"The chip's faults are NOT within those that the network was sized for, {level}: "
            f"{listed(outside, KINDS_SHOWN)}. Test it with `duac verify --fault-map`"
        )
    return f"The chip's faults are within those that the network was sized for, {level}"
