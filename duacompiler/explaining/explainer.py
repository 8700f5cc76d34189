"""Measures any network on the held-out rows: its typical errors, its mean mode and its bias."""

from dataclasses import dataclass

import numpy as np

from duacompiler.checking.contract import Contract
from duacompiler.checking.criteria import Criterion
from duacompiler.checking.reference import Reference
from duacompiler.checking.trial import Draws
from duacompiler.checking.workbench import Workbench
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles, map_edges
from duacompiler.passes.edge_replication import EdgeReplication
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.runner import Outputs, Runner
from duacompiler.sizing.activations import Cost, affordable


def nominal_rates(model: Model) -> list[float]:
    return sorted({edge.filter_blocks.law.rate for edge in droppable_edges(model)})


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

    def typical(self, errors: Array) -> Array:
        """The error that a share δ of the draws exceeds."""
        return np.asarray(np.quantile(errors, 1 - self.contract.delta, axis=0, method="higher"))

    def unprotected(self, plain: Model) -> dict[str, object]:
        """The report's fields on plain dropout."""
        draws = self.draws(EdgeReplication()(plain), "plain dropout")
        return {
            "unprotected_error": self.rows.by_output(self.typical(draws.errors)),
            "unprotected_agreement": float(draws.shares[:, 0].mean()) if self.rows.watched else None,
        }

    def _mean_mode(self, model: Model) -> Outputs:
        file = export_model(map_edges(model, _one_vertex), "mean")
        return self.bench.outputs(file, self._some)

    def mean_mode_errors(self, model: Model) -> dict[str, float]:
        return self._some.worst_errors(self._mean_mode(model))

    def bias(self, model: Model) -> float:
        """How far the network's centre is from the source, as a multiple of the contract's limit."""
        rows = self._some
        if has_ensembles(model):
            network, rng = Steerable.of(export_model(model, "seeded")), np.random.default_rng(self.bench.seed)
            runner = Runner(network.file, self.bench.batching, self.bench.provider)
            runs = [runner.run(rows.examples, network.draw(rng)) for _ in range(8)]
            outputs = runs[0] | {name: np.mean([y[name] for y in runs], axis=0) for name in rows.floats}
        else:
            outputs = self._mean_mode(model)
        return self.criterion.score(outputs, rows)
