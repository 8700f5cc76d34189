"""What simpler choices would give, and which layers cause a network's error."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from duacompiler.constructions.base import Attempt, Sizing
from duacompiler.diagnostics.measuring import Meter
from duacompiler.ir_schemas.network import Model
from duacompiler.sizing.sensitivity import Sensitivity, layer_variances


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


def error_shares(sensitivities: Sequence[Sensitivity], model: Model) -> dict[str, float]:
    variances = layer_variances(sensitivities, model)
    return {name: variance / (sum(variances.values()) or 1) for name, variance in variances.items()}


def rivals(sizing: Sizing, attempt: Attempt) -> Rivals:
    """The least edges for the network's variance, and the one count for all that meets its requirement."""
    found, gauge = sizing.sensitivities, sizing.gauge
    if not gauge or not (variance := sum(layer_variances(found, attempt.model).values())):
        return {}
    reach = sum(float(np.sum(s.ideal_copies() * s.sizes, dtype=np.float64)) for s in found)
    limits = attempt.requirement.epsilon or {}
    loosened = max((limit / gauge.epsilon[name] for name, limit in limits.items() if limit), default=1)
    copies = gauge.uniform_copies(found, attempt.model, loosened)
    return {
        "first_order_minimum_edges": reach**2 / variance,
        "uniform_copies": math.ceil(float(f"{max(copies, 1):.2g}")),
    }
