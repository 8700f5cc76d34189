"""A compiled network as it was built, beside two simpler ones, on hardware with other drop rates."""

import numpy as np

from duacompiler.diagnostics.measuring import Meter, nominal_rates
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import with_true_rates
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.reports.report import SweepPoint

_SHIFTS = (0.0004, 0.004, 0.04, 0.4)  # Shares of the way from the assumed rate to 0, and to 1


def sweep(meter: Meter, plain: Model, model: Model) -> list[SweepPoint]:
    """The network, one count for all at its size, and the source. None is rescaled for the true rate."""
    if not nominal_rates(plain):
        return []
    copies = max(1, round(size_of(model).edges / size_of(plain).edges))
    networks = {
        "compiled": model,
        "plain replication of equal size": EdgeReplication(copies=copies)(plain),
        "source under plain dropout": EdgeReplication()(plain),
    }
    rate = nominal_rates(plain)[-1]
    shifts = sorted([0.0, *(way * share for way in (-rate, 1 - rate) for share in _SHIFTS)])
    return [
        _point(meter, name, rate + shift, with_true_rates(network, shift))
        for name, network in networks.items()
        for shift in shifts
    ]


def _point(meter: Meter, name: str, rate: float, network: Model) -> SweepPoint:
    draws = meter.draws(network, "other drop rates", 0.1)
    typical = meter.typical(meter.criterion.in_units(draws.errors)) if meter.rows.floats else np.nan
    values = typical, *draws.shares.mean(axis=0)[:2]
    error, agreement, accuracy = (None if np.isnan(x) else float(x) for x in values)
    return SweepPoint(network=name, drop_rate=rate, error=error, agreement=agreement, accuracy=accuracy)
