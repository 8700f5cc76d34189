"""The max merge: a unit is exact as long as one of its copies survives, so δ alone gives the counts."""

import math

import numpy as np

from duacompiler.checking.requirement import Proved, Requirement, Shapes
from duacompiler.constructions.base import Construction, Counts
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import scenarios
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.edge_replication import EdgeReplication


def loss_bound(model: Model) -> float:
    """The union bound on the chance that a draw differs from the source at all."""
    filters = [edge.filter_blocks for edge in droppable_edges(model)]
    return sum(f.redundancy.loss_bound(f) for f in filters)


def exactness(model: Model, requirement: Requirement) -> Proved | None:
    """The proof of a network that is the source itself in all but δ of draws, if it is."""
    bound = max(map(loss_bound, scenarios(model)))
    return Proved(bound, exact=True) if requirement.binding and bound <= requirement.delta else None


class MaxMerge(Construction):
    def __str__(self) -> str:
        return "shared replication, max merge"

    def build(self, plain: Model, copies: Counts) -> Model:
        return EdgeReplication(copies=copies, merge="max")(plain)

    def known_copies(self, plain: Model, requirement: Requirement) -> Counts:
        """`⌈ln(units/δ) / ln(1/p)⌉` for each layer: some copy of every unit then survives, but for δ."""
        filters = [edge.filter_blocks for edge in droppable_edges(scenarios(plain)[0])]
        if not all(f.law.only_drops and f.law.independent for f in filters):
            raise DuacError("--merge max is exact only where units drop independently; use --merge mean")
        reach = math.log(sum(f.blocks for f in filters) / requirement.delta)
        return tuple(math.ceil(reach / -math.log(1 - float(np.min(f.law.mean)))) for f in filters)

    def proof(
        self, plain: Model, copies: Counts | None, requirement: Requirement, shapes: Shapes
    ) -> Proved | None:
        return exactness(self.build(plain, copies or 1), requirement)
