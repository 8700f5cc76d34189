"""Measurements that put a compiled network in context: simpler rivals, mean mode, and other drop rates."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from duacompiler.checking.check import Criterion
from duacompiler.checking.contract import Contract
from duacompiler.checking.reference import Reference
from duacompiler.checking.trial import Draws
from duacompiler.checking.workbench import Workbench
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.filters import SMALLEST_RATE, FilterBlocks, Independent
from duacompiler.ir_schemas.network import Edge, Ensemble, Model
from duacompiler.ir_schemas.sizes import size_of
from duacompiler.ir_schemas.traversal import droppable_edges, map_edges, map_filters, walk
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.runner import Outputs, Runner
from duacompiler.sizing.activations import Cost, affordable
from duacompiler.sizing.constructions import max_merge_bound


def nominal_rates(model: Model) -> list[float]:
    laws = [edge.filters.law for edge in droppable_edges(model) if edge.filters]
    return sorted(
        {law.drop_rate for law in laws if isinstance(law, Independent) and isinstance(law.drop_rate, float)}
    )


def with_true_rates(model: Model, shift: float) -> Model:
    """The network as it was built, on hardware whose drop rates are all higher by `shift`."""

    def moved(rate: float) -> float:
        return float(np.clip(rate + shift, SMALLEST_RATE, 1 - SMALLEST_RATE))

    def change(filters: FilterBlocks) -> FilterBlocks:
        if filters.reliable:
            return filters
        law = Independent(drop_rate=moved(1 - float(filters.law.keep)))
        return filters.replace(law=law, input_rate=filters.input_rate and moved(filters.input_rate))

    return model.replace(network=map_filters(model.network, change))


def rescaled_for(model: Model, rate: float) -> Model:
    """The network with the same copies, as it would be built for one drop rate in all layers."""

    def change(filters: FilterBlocks) -> FilterBlocks:
        input_rate, factor = filters.input_rate, float(filters.law.keep) / (1 - rate)
        factor *= 1 if input_rate is None else (1 - input_rate) / (1 - rate)
        scale = filters.scale * (factor if filters.merge == "mean" else 1)
        return filters.replace(law=Independent(drop_rate=rate), scale=scale, input_rate=input_rate and rate)

    return model.replace(network=map_filters(model.network, change))


def _has_ensembles(model: Model) -> bool:
    return any(isinstance(node, Ensemble) for node in walk(model.network))


def _one_vertex(edge: Edge) -> Edge:
    """In mean mode all vertices of a level are equal."""
    if edge.wiring is None:
        return edge
    return edge.replace(
        wiring=None, filters=edge.filters and edge.filters.replace(shape=edge.filters.shape[2:])
    )


@dataclass(frozen=True)
class Explainer:
    bench: Workbench
    rows: Reference
    contract: Contract
    criterion: Criterion
    cost: Cost

    @property
    def _some(self) -> Reference:
        return self.rows[: affordable(0.1, self.cost.row, 32, 1000)]

    def draws(self, model: Model, label: str, seconds: float = 0.2) -> Draws:
        count = affordable(seconds, self.cost.draw(model, "seeded", self.contract.batch), 8, 400)
        return self.bench.draws(export_model(model, "seeded"), self.rows, self.contract.batch, count, label)

    def typical_errors(self, draws: Draws) -> dict[str, float]:
        """By output, the error that a share δ of the draws exceeds."""
        errors = np.quantile(draws.errors, 1 - self.contract.delta, axis=0, method="higher")
        return dict(zip(self.rows.floats, errors.tolist(), strict=True))

    def unprotected(self, plain: Model) -> Draws:
        return self.draws(EdgeReplication()(plain), "plain dropout")

    def sweep(self, plain: Model, model: Model) -> list[dict[str, object]]:
        """The network, one count for all at its size, and the source, each over a range of drop rates."""
        copies = max(1, round(size_of(model).edges / size_of(plain).edges))
        rivals = {"plain replication of equal size": copies, "source under plain dropout": 1}
        networks = {"compiled": model} | {
            name: EdgeReplication(copies=n)(plain) for name, n in rivals.items()
        }
        points: list[dict[str, object]] = []
        for name, network in networks.items():
            # The coefficients of an expansion are for its own rate alone.
            fixed, nominal = _has_ensembles(network), nominal_rates(plain)
            for rate in nominal[-1:] if fixed else sorted({0.02, 0.1, 0.3, 0.5, 0.7, 0.9, nominal[-1]}):
                draws = self.draws(network if fixed else rescaled_for(network, rate), "other drop rates", 0.1)
                scores = replace(self.criterion, agreement=None).scores(draws.errors)
                error = (
                    np.quantile(scores, 1 - self.contract.delta, method="higher")
                    if self.rows.floats
                    else np.nan
                )
                values = zip(
                    ("error", "agreement", "accuracy"), (error, *draws.shares.mean(axis=0)), strict=False
                )
                points.append(
                    {"network": name, "drop_rate": rate}
                    | {k: None if np.isnan(v) else float(v) for k, v in values}
                )
        return points

    def _mean_mode(self, model: Model) -> Outputs:
        file = export_model(map_edges(model, _one_vertex), "mean")
        return self.bench.outputs(file, self._some)

    def mean_mode_errors(self, model: Model) -> dict[str, float]:
        errors = self._some.errors(self._mean_mode(model), slice(None)).max(axis=0)
        return dict(zip(self.rows.floats, errors.tolist(), strict=True))

    def _bias(self, model: Model) -> float:
        """How far the network's centre is from the source, as a multiple of the contract's limit."""
        rows = self._some
        if _has_ensembles(model):
            network, rng = Steerable.of(export_model(model, "seeded")), np.random.default_rng(self.bench.seed)
            runner = Runner(network.file, self.bench.batching, self.bench.provider)
            runs = [runner.run(rows.examples, network.draw(rng)) for _ in range(8)]
            outputs = runs[0] | {name: np.mean([y[name] for y in runs], axis=0) for name in rows.floats}
        else:
            outputs = self._mean_mode(model)
        return self.criterion.score(outputs, rows)

    def tolerated_shift(self, model: Model, level: float, bound: float) -> tuple[float, float]:
        """An estimate of how far the true drop rates may fall below, and rise above, the nominal ones.

        The check left a margin of 1 − `level`. A wrong rate uses it up by its bias, which is measured, and
        by more noise. Where drops are rare, failures also grow with the rate, from their `bound`.
        """
        rates = np.array(nominal_rates(model))
        lowest, room = float(rates.min()), float(1 - rates.max())
        if self.contract.exact:

            def excess(shift: float) -> float:
                return max_merge_bound(model, shift) - self.contract.delta

            return -float(rates.max()), float(brentq(excess, 0, room)) if excess(0) < 0 else 0.0
        if not level < 1:
            return 0.0, 0.0
        step = 0.02 * room
        slope = self._bias(with_true_rates(model, step)) / step

        def spare(shift: float) -> float:
            noise = np.sqrt(np.max((rates + shift) * (1 - rates - shift) / (rates * (1 - rates))))
            return float(1 - level * noise - slope * abs(shift))

        ends = -min(lowest, step), min(step, lowest * max(0, self.contract.delta / bound - 1))
        low, high = (
            end if spare(end) >= 0 or not np.isfinite(slope) else float(brentq(spare, 0, end)) for end in ends
        )
        return (low, high) if np.isfinite(slope) else (0.0, 0.0)
