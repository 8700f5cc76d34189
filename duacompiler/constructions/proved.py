"""Shared replication with counts from a proof, which covers every input of a box at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from duacompiler.checking.requirement import Proved, Requirement, Shapes
from duacompiler.checking.schedule import Schedule
from duacompiler.constructions.base import Attempt, Counts, Sizing
from duacompiler.constructions.shared import SharedReplication
from duacompiler.ir_schemas.blocks import is_custom
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.sizing.calibration import Calibration
from duacompiler.sizing.proving.proof import Proof


@dataclass(frozen=True, kw_only=True)
class ProvedReplication(SharedReplication):
    covers_box = True

    def proof(self, plain: Model, copies: Counts | None, requirement: Requirement, shapes: Shapes) -> Proved:
        for edge in droppable_edges(plain):
            law = edge.filter_blocks.law
            if type(law) is not Independent or not law.uniform or is_custom(edge):
                raise DuacError(
                    f"--prove does not cover the filters of {edge.name!r}: it takes weights or units that "
                    "drop independently, at one rate in a layer. Drop --prove for a measured contract"
                )
        return Proved(requirement.delta, shapes)

    def without_proof(self) -> SharedReplication:
        return SharedReplication(first=self.first, center=self.center)

    def needs_rows(self, sized: bool) -> bool:
        return False

    def growth(self, requirement: Requirement) -> Sequence[float]:
        return (1,)

    def size(
        self, plain: Model, requirement: Requirement, calibration: Calibration, schedule: Schedule
    ) -> Sizing:
        assert calibration.domain and requirement.epsilon is not None
        proof = Proof(plain, calibration.domain, calibration.comparator.provider)
        model = proof.smallest(requirement.epsilon, requirement.delta, self.center)
        return Sizing([Attempt(model, requirement)])
