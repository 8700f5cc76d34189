"""A compiled network beside two simpler ones, over a range of drop rates."""

from dataclasses import replace

import numpy as np

from duacompiler.explaining.explainer import Explainer, nominal_rates
from duacompiler.ir_schemas.filters import FilterBlocks, Independent
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import has_ensembles, map_filters
from duacompiler.passes.edge_replication import EdgeReplication

_RATES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9)


def sweep(explainer: Explainer, plain: Model, model: Model) -> list[dict[str, object]]:
    """The network, one count for all at its size, and the source, each at every rate."""
    copies = max(1, round(size_of(model).edges / size_of(plain).edges))
    networks = {
        "compiled": model,
        "plain replication of equal size": EdgeReplication(copies=copies)(plain),
        "source under plain dropout": EdgeReplication()(plain),
    }
    nominal = nominal_rates(plain)[-1]
    points = []
    for name, network in networks.items():
        if has_ensembles(network):  # The coefficients of an expansion are for its own rate alone.
            points.append(_point(explainer, name, nominal, network))
        else:
            rates = sorted({*_RATES, nominal})
            points += [_point(explainer, name, rate, _rescaled_for(network, rate)) for rate in rates]
    return points


def _point(explainer: Explainer, name: str, rate: float, network: Model) -> dict[str, object]:
    draws = explainer.draws(network, "other drop rates", 0.1)
    scores = replace(explainer.criterion, agreement=None).scores(draws.errors)
    error = explainer.typical(scores) if explainer.rows.floats else np.nan
    agreement, accuracy, _ = draws.shares.mean(axis=0)
    values = {"error": error, "agreement": agreement, "accuracy": accuracy}
    return {"network": name, "drop_rate": rate} | {
        key: None if np.isnan(value) else float(value) for key, value in values.items()
    }


def _rescaled_for(model: Model, rate: float) -> Model:
    """The network with the same copies, as it would be built for one drop rate in all layers."""

    def change(filters: FilterBlocks) -> FilterBlocks:
        input_rate, factor = filters.input_rate, (1 - filters.drop_rate) / (1 - rate)
        factor *= 1 if input_rate is None else (1 - input_rate) / (1 - rate)
        scale = filters.scale * (factor if filters.merge == "mean" else 1)
        return filters.replace(law=Independent(drop_rate=rate), scale=scale, input_rate=input_rate and rate)

    return model.replace(network=map_filters(model.network, change))
