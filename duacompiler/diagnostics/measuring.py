"""Measures any network on the held-out rows: its typical errors, its mean mode and its bias."""

from dataclasses import dataclass

import numpy as np

from duacompiler.checking.comparator import Comparator
from duacompiler.checking.criteria import Criterion
from duacompiler.checking.reference import Reference
from duacompiler.checking.requirement import Requirement
from duacompiler.checking.schedule import RunTime, affordable
from duacompiler.checking.trial import Draws
from duacompiler.exporting.exporter import export_model
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.network import Model
from duacompiler.ir_schemas.traversal import droppable_edges, has_ensembles
from duacompiler.runtime.draws import Steerable
from duacompiler.runtime.runner import Runner


def nominal_rates(model: Model) -> list[float]:
    """The drop rates, one for each layer. Empty under other faults, which no single rate describes."""
    laws = [edge.filter_blocks.law for edge in droppable_edges(model)]
    plain = all(type(law) is Independent and law.uniform for law in laws)
    return sorted({law.rate for law in laws}) if plain else []


@dataclass(frozen=True)
class Meter:
    comparator: Comparator
    rows: Reference
    requirement: Requirement
    criterion: Criterion
    run_time: RunTime

    @property
    def _some(self) -> Reference:
        return self.rows[: affordable(0.1, self.run_time.row, 32, 1000)]

    def draws(self, model: Model, label: str, seconds: float = 0.2) -> Draws:
        count = affordable(seconds, self.run_time.draw(model, "seeded", self.requirement.batch), 8, 200)
        return self.comparator.draws(
            export_model(model, "seeded"), self.rows, self.requirement.batch, count, label
        )

    def typical(self, errors: Array) -> Array:
        """The error that a share δ of the draws exceeds."""
        return np.asarray(np.quantile(errors, 1 - self.requirement.delta, axis=0, method="higher"))

    def mean_mode_errors(self, model: Model) -> dict[str, float]:
        return self._some.worst_errors(self.comparator.mean_mode(model, self._some))

    def bias(self, model: Model) -> float:
        """How far the network's center is from the source, as a multiple of the contract's limit."""
        rows = self._some
        if has_ensembles(model):
            network, rng = (
                Steerable.of(export_model(model, "seeded")),
                np.random.default_rng(self.comparator.seed),
            )
            runner = Runner(network.file, self.comparator.batching, self.comparator.provider)
            runs = [runner.run(rows.examples, network.draw(rng)) for _ in range(8)]
            outputs = runs[0] | {name: np.mean([y[name] for y in runs], axis=0) for name in rows.floats}
        else:
            outputs = self.comparator.mean_mode(model, rows)
        return self.criterion.score(outputs, rows)
