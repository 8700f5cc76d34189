"""A compiled network as it was built, beside two simpler ones, on hardware with other fault rates."""

from bisect import bisect_right

import numpy as np

from duacompiler.checking.schedule import affordable
from duacompiler.constructions.base import Construction
from duacompiler.diagnostics.measuring import Meter, nominal_rates
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.crossbar import Cells, Crossbar, tile_count
from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.scenarios import with_true_rates
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges
from duacompiler.reports.report import SweepPoint

_SHIFTS = (0.0004, 0.004, 0.04, 0.4)  # Shares of the way from the assumed rate to 0, and to 1
_BEYOND = (0.25, 0.5, 1.0)  # Past an interval, as shares of its high end
_LEAST_REACH = 0.04
_DRAWS = 0.1, 10, 200  # The seconds that a point may take, and the least and the most of its draws


def covered_rates(model: Model) -> tuple[float, float] | None:
    """The fault rates that the faultiest layer was built for, if its chips measure their own gain."""
    laws = [edge.filter_blocks.law for edge in droppable_edges(model)]
    if nominal_rates(model) or not all(isinstance(law, Cells | Independent) and law.uniform for law in laws):
        return None
    rates = [corner.rate for corner in max(laws, key=lambda law: law.rate).scenarios()]
    return min(rates), max(rates)


def sweep(meter: Meter, construction: Construction, plain: Model, model: Model) -> list[SweepPoint]:
    """The network, one count for all in its area, and the source. None is built anew for the true rate."""
    if interval := covered_rates(model):
        low, assumed = interval
        reach = min(max(assumed, _LEAST_REACH), 0.75 * (1 - assumed))
        rates = {low / 2, low, (low + assumed) / 2, assumed, *(assumed + reach * s for s in _BEYOND)}
        names = "uniform copies of equal area", "unprotected source"
    elif nominal_rates(plain):
        assumed = nominal_rates(plain)[-1]
        rates = {assumed, *(assumed + way * share for way in (-assumed, 1 - assumed) for share in _SHIFTS)}
        names = "plain replication of equal size", "source under plain dropout"
    else:
        return []
    networks = {
        "compiled": model,
        names[0]: construction.uniform(plain, _copies_in_area(plain, model)),
        names[1]: construction.uniform(plain, 1),
    }
    return [
        _point(meter, name, rate, with_true_rates(network, rate - assumed))
        for name, network in networks.items()
        for rate in sorted(rates)
    ]


def _copies_in_area(plain: Model, model: Model) -> int:
    """The one count for all with about the network's edges, or the largest that fits in its tiles."""
    size = size_of(model)
    tiled = [
        (Matrices.of(edge).shape, built.tile)
        for edge in droppable_edges(model)
        if isinstance(built := edge.filter_blocks.redundancy, Crossbar) and built.tile
    ]
    if not size.tiles:
        return max(1, round(size.edges / size_of(plain).edges))

    def tiles(copies: int) -> int:
        return sum(g * tile_count(copies * inputs, outputs, tile) for (g, inputs, outputs), tile in tiled)

    return max(1, bisect_right(range(1, 2**62), size.tiles, key=tiles))


def _point(meter: Meter, name: str, rate: float, network: Model) -> SweepPoint:
    rows, requirement, criterion = meter.rows, meter.requirement, meter.criterion
    batch, (seconds, least, most) = criterion.batch(requirement.batch), _DRAWS
    count = affordable(seconds, meter.run_time.draw(network, "seeded", batch or len(rows)), least, most)
    draws = meter.comparator.draws(export_model(network, "seeded"), rows, batch, count, "other drop rates")
    typical = meter.typical(criterion.in_units(draws.errors)) if rows.floats else np.nan
    values = typical, *draws.shares.mean(axis=0)[:2]
    error, agreement, accuracy = (None if np.isnan(x) else float(x) for x in values)
    has_limit = requirement.by_class or requirement.epsilon
    return SweepPoint(
        network=name,
        drop_rate=rate,
        error=error,
        agreement=agreement,
        accuracy=accuracy,
        yield_=float(np.mean(criterion.scores(draws) <= 1)) if has_limit else None,
        draws=count,
    )
