"""A compiled network as it was built, beside two simpler ones, on hardware with other drop rates."""

import numpy as np

from duacompiler.explaining.explainer import Explainer, nominal_rates
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import with_true_rates
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.passes.edge_replication import EdgeReplication

_SHIFTS = (0.0004, 0.004, 0.04, 0.4)  # Shares of the way from the assumed rate to 0, and to 1


def sweep(explainer: Explainer, plain: Model, model: Model) -> list[dict[str, object]]:
    """The network, one count for all at its size, and the source. None is rescaled for the true rate."""
    copies = max(1, round(size_of(model).edges / size_of(plain).edges))
    networks = {
        "compiled": model,
        "plain replication of equal size": EdgeReplication(copies=copies)(plain),
        "source under plain dropout": EdgeReplication()(plain),
    }
    rate = nominal_rates(plain)[-1]
    shifts = sorted([0.0, *(way * share for way in (-rate, 1 - rate) for share in _SHIFTS)])
    return [
        _point(explainer, name, rate + shift, with_true_rates(network, shift))
        for name, network in networks.items()
        for shift in shifts
    ]


def _point(explainer: Explainer, name: str, rate: float, network: Model) -> dict[str, object]:
    draws = explainer.draws(network, "other drop rates", 0.1)
    error = explainer.typical(explainer.criterion.in_units(draws.errors)) if explainer.rows.floats else np.nan
    agreement, accuracy, _ = draws.shares.mean(axis=0)
    values = {"error": error, "agreement": agreement, "accuracy": accuracy}
    return {"network": name, "drop_rate": rate} | {
        key: None if np.isnan(value) else float(value) for key, value in values.items()
    }
