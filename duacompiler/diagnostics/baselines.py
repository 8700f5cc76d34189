"""What simpler choices would give, and which layers cause a network's error."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from duacompiler.constructions.base import Attempt, Sizing
from duacompiler.diagnostics.measuring import Meter
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.sizing.sensitivity import Sensitivity

_ROUNDS = 3  # Of rough draws, which settle the one count for all to about two digits
_MOST_COPIES, _MOST_LEVEL = 1e18, 1e3


class Unprotected(TypedDict):
    unprotected_error: dict[str, float]
    unprotected_agreement: float | None


class Rivals(TypedDict, total=False):
    first_order_minimum_edges: float
    uniform_copies: int


def unprotected(meter: Meter, single: Model) -> Unprotected:
    """`single` is the source under its faults, with one copy of each weight."""
    draws = meter.draws(single, "plain dropout")
    return {
        "unprotected_error": meter.rows.by_output(meter.typical(draws.errors)),
        "unprotected_agreement": float(draws.shares[:, 0].mean()) if meter.rows.watched else None,
    }


def _variances(sensitivities: Sequence[Sensitivity], model: Model) -> dict[str, float]:
    """Each layer's first-order variance."""
    copies = {edge.name: edge.filter_blocks.copies for edge in droppable_edges(model)}
    return {
        s.edge.name: float(np.sum(s.variance / np.maximum(copies[s.edge.name].dense(s.variance.shape), 1)))
        for s in sensitivities
    }


def error_shares(sensitivities: Sequence[Sensitivity], model: Model) -> dict[str, float]:
    variances = _variances(sensitivities, model)
    return {name: variance / (sum(variances.values()) or 1) for name, variance in variances.items()}


def rivals(sizing: Sizing, attempt: Attempt) -> Rivals:
    """The least edges for the network's variance, and the one count for all that meets its requirement."""
    found, gauge = sizing.sensitivities, sizing.gauge
    if not gauge or not (variance := sum(_variances(found, attempt.model).values())):
        return {}
    reach = sum(float(np.sum(s.ideal_copies() * s.sizes, dtype=np.float64)) for s in found)
    # Without centering, the variance is usually about twice as large.
    copies = 2 * sum(float(s.variance.sum(dtype=np.float64)) for s in found) / variance
    limits = attempt.requirement.epsilon or {}
    loosened = max((limit / gauge.epsilon[name] for name, limit in limits.items() if limit), default=1)
    for _ in range(_ROUNDS):
        copies = min(max(copies, 1), _MOST_COPIES)
        level = (
            gauge.level(EdgeReplication(copies=round(copies))(gauge.plain), False) / loosened / gauge.margin
        )
        copies *= min(level, _MOST_LEVEL) ** 2
        if 0.5 < level < 2:
            break
    return {
        "first_order_minimum_edges": reach**2 / variance,
        "uniform_copies": math.ceil(float(f"{max(copies, 1):.2g}")),
    }
