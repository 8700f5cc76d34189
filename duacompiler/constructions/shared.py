"""Shared replication: parallel copies of each block, as many as its effect on the outputs calls for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duacompiler.checking.requirement import Requirement
from duacompiler.checking.schedule import Schedule
from duacompiler.constructions.base import Attempt, Construction, Counts, Sizing
from duacompiler.constructions.first_layer import Replication
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import is_custom
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.centering import Centering
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.sizing.allocation import Allocation
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.gauge import Gauge
from duacompiler.sizing.search import Family
from duacompiler.sizing.sensitivity import Sensitivity, ideal_copies

# A gradient can vanish where larger noise still does harm: behind a saturated softmax, or in a branch that
# no example took. So no layer falls below this share of the usual count, which costs as much in edges.
LEAST_SHARE = 0.03
_NEAR_UNIFORM = 0.6  # From this share of its rough estimate on, the one count for all is sized precisely.


@dataclass(frozen=True, kw_only=True)
class SharedReplication(Replication):
    """With `center`, sizing also gives each input unit an offset, so that less passes through filters."""

    center: bool = True

    def __str__(self) -> str:
        return ", ".join(["shared replication", *self.first.notes])

    def build(self, plain: Model, copies: Counts) -> Model:
        return self.first.finish(EdgeReplication(copies=copies)(plain))

    def family(self, gauge: Gauge) -> Family:
        edges, gated = droppable_edges(gauge.plain), self.first.gated(gauge.plain)
        centered = {edge.name for edge in edges if self.center and not is_custom(edge)} - gated
        found = gauge.sensitivities(centered)
        ideal, total = _proportions(found, gated)
        allocation = Allocation(ideal)
        plain = Centering(offsets={s.edge.name: s.center for s in found if s.center is not None})(gauge.plain)

        def build(scale: float) -> Model:
            copies = allocation.at(scale * total)
            per_block = {edge.name: copies[edge.filter_blocks.identity] for edge in edges}
            return self.first.finish(EdgeReplication(per_block=per_block)(plain))

        return Family(build, () if gated else found)

    def size(
        self, plain: Model, requirement: Requirement, calibration: Calibration, schedule: Schedule
    ) -> Sizing:
        sizing = super().size(plain, requirement, calibration, schedule)
        if requirement.max_growth is not None or not sizing.sensitivities:
            return sizing
        return replace(sizing, attempts=self._or_uniform(sizing))

    def _or_uniform(self, sizing: Sizing) -> Iterator[Attempt]:
        """One count for all takes the place of the first attempt that is larger.

        It is the better network where the rows that gave the proportions missed the sensitive inputs.
        """
        attempts, gauge, uniform = iter(sizing.attempts), sizing.gauge, None
        assert gauge is not None
        family, weights = Construction.family(self, gauge), size_of(gauge.plain).edges
        for attempt in attempts:
            edges = size_of(attempt.model).edges
            copies = max(1, gauge.uniform_copies(sizing.sensitivities, attempt.model))
            if uniform is None and edges > max(1, _NEAR_UNIFORM * copies) * weights:
                uniform = gauge.sized_uniform(family, copies)
            if uniform and size_of(uniform).edges < edges:
                yield replace(attempt, model=uniform)
                break
            yield attempt
        yield from attempts


def _proportions(found: Sequence[Sensitivity], gated: set[str]) -> tuple[dict[str, Array], float]:
    """By identity of the filters, counts in the ideal proportions; and what scales their variance to ε²."""
    sharing: dict[str, list[Sensitivity]] = defaultdict(list)
    for s in found:
        sharing[s.edge.filter_blocks.identity].append(s)
    ideal, total = {}, 0.0
    for identity, (first, *others) in sharing.items():  # A block may span layers.
        sizes = sum((s.sizes for s in others), first.sizes)
        ideal[identity] = ideal_copies(sum((s.variance for s in others), first.variance), sizes)
        total += float(np.sum(ideal[identity] * sizes, dtype=np.float64))
    usual = (total or 1.0) / sum(s.edge.weight.size for s in found)
    for identity, layers in sharing.items():
        counts, present, edge = ideal[identity], np.any([s.present for s in layers], axis=0), layers[0].edge
        counts += present * np.float32(max(0, usual * (LEAST_SHARE if counts.any() else 1) - counts.mean()))
        if edge.name in gated or not edge.filter_blocks.law.independent:
            # Their copies share input filters, or one draw of all blocks, so all have one count.
            ideal[identity] = np.sqrt(np.mean(counts**2, keepdims=True))
        else:
            ideal[identity] = np.maximum(counts, present * np.finfo(np.float32).tiny)
    return ideal, total or 1.0
